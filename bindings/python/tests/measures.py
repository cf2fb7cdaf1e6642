"""A process's view of itself, for the scripts that tests run."""

import ctypes
import gc
import os
import time


class _MallocInfo(ctypes.Structure):
    _fields_ = (("numbers", ctypes.c_size_t * 10),)


def allocated_bytes():
    """What the core and Python's larger objects have from malloc."""
    gc.collect()
    read = ctypes.CDLL(None).mallinfo2
    read.restype = _MallocInfo
    numbers = read().numbers
    mapped, in_use = numbers[4], numbers[7]
    return mapped + in_use


def status(thread, name):
    try:
        with open(f"/proc/self/task/{thread}/status") as lines:
            return next(line.split()[1] for line in lines if line.startswith(f"{name}:"))
    except (FileNotFoundError, ProcessLookupError):
        return None


def switches(thread):
    return status(thread, "voluntary_ctxt_switches")


def resident_bytes():
    return int(status(os.getpid(), "VmRSS")) * 1024


def entries(folder):
    return len(os.listdir(f"/proc/self/{folder}"))


def eventually(condition):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)

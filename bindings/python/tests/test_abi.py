import ctypes
import os
import re
import sys

import pytest
from support import PREFIX, SDK, run, script

import rmqcore
from rmqcore import _abi, _errors, _messages, _native, _queue

HEADER = PREFIX / "include/rmqcore.h"
GENERATOR = [sys.executable, SDK / "tools/generate_abi.py"]
STRUCTS = {name: kind for name, kind in vars(_abi).items() if hasattr(kind, "_fields_")}


def test_the_generated_layer_matches_the_header():
    run(*GENERATOR, "--check", HEADER, _abi.__file__)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("uint64_t lifetime_ms;", "uint32_t lifetime_ms;", "stale"),
        ("#define RMQ_OK 0", "enum { RMQ_OK };", "cannot read"),
    ],
)
def test_a_changed_header_is_noticed(tmp_path, old, new, complaint):
    changed = tmp_path / "rmqcore.h"
    changed.write_text(HEADER.read_text().replace(old, new))
    result = run(*GENERATOR, "--check", changed, _abi.__file__, check=False)
    assert result.returncode == 1
    assert complaint in result.stderr


def test_sizes_offsets_and_constants_are_the_c_compilers(tmp_path):
    assert set(STRUCTS) == set(re.findall(r"^\} (\w+);", HEADER.read_text(), re.MULTILINE))
    facts = {name: value for name, value in vars(_abi).items() if name.startswith("RMQ_")}
    for name, kind in STRUCTS.items():
        facts[f"sizeof({name})"] = ctypes.sizeof(kind)
        for field, _ in kind._fields_:
            facts[f"offsetof({name}, {field})"] = getattr(kind, field).offset
            facts[f"sizeof((({name} *)0)->{field})"] = getattr(kind, field).size
    checks = (f'_Static_assert({fact} == {value}, "{fact}");\n' for fact, value in facts.items())
    (tmp_path / "facts.c").write_text("#include <rmqcore.h>\n" + "".join(checks))
    run("cc", "-std=c11", "-fsyntax-only", "-I", HEADER.parent, tmp_path / "facts.c")


@pytest.mark.parametrize("name", ["rmq_event_t", "rmq_message_v2_t", "rmq_delivery_t"])
def test_the_quick_readers_cover_whole_structs(name):
    assert _native.layout(STRUCTS[name]).size == ctypes.sizeof(STRUCTS[name])


def test_every_code_that_can_be_raised_has_a_public_class():
    codes = {value for name, value in vars(_abi).items() if name.startswith("RMQ_ERR_")}
    for code in codes - {_abi.RMQ_ERR_BUFFER_TOO_SMALL, _abi.RMQ_ERR_NO_VALUE}:
        kind = type(_errors.from_core(code, 0, 0, ""))
        assert (kind.code, getattr(rmqcore, kind.__name__)) == (code, kind)
    assert _errors.from_core(999, 0, 0, "from a newer core").code == 999


def test_an_event_of_an_unknown_kind_is_skipped():
    queue = _queue.Queue()
    unknown = bytes(_abi.rmq_event_t(size=56, kind=250, tag=7)) + bytes(8)
    event = _queue.Event(unknown, 0)
    assert (event.size, queue.dispatch(event)) == (len(unknown), None)


def test_a_receipt_is_read_from_its_event():
    sent, texts = _abi.rmq_sent_event_t(offset=7), b""
    fields = {"message_id": "01AB", "topic": "orders", "recall_handle": "v1"}
    for name, value in fields.items():
        setattr(sent, name, _abi.rmq_span_t(ctypes.sizeof(sent) + len(texts), len(value)))
        texts += value.encode() + b"\0"
    event = _queue.Event(bytes(8) + bytes(sent) + texts, 8)
    assert _messages.decode_receipt(event) == rmqcore.SendReceipt(offset=7, **fields)


def import_error(library):
    environment = os.environ | {"RMQCORE_LIBRARY": str(library)}
    return run(*script("import rmqcore"), env=environment, check=False).stderr.splitlines()[-1]


def test_a_missing_library_names_the_fix(tmp_path):
    error = import_error(tmp_path / "missing.so")
    assert re.fullmatch(
        r"ImportError: .* on Linux .*missing\.so cannot be read.*set RMQCORE_LIBRARY.*", error
    )


@pytest.mark.parametrize(
    ("image", "verdict"),
    [
        (b"MZ" + bytes(58) + b"\x40\0\0\0PE\0\0\x64\x86", "built for Windows x86-64"),
        (b"\xcf\xfa\xed\xfe\x0c\0\0\1", "built for macOS arm64"),
        (b"\x7fELF" + bytes(14) + b"\x3e\0", "built for Linux x86-64 with musl"),
        (
            b"\x7fELF" + bytes(14) + b"\xb7\0GLIBC_2.17\0GLIBC_2.3.4\0",
            "built for Linux arm64 with glibc 2.17 or later",
        ),
        (b"", "is not a shared library"),
    ],
    ids=["windows", "macos", "musl", "arm64", "empty"],
)
def test_a_library_for_another_platform_names_both(tmp_path, image, verdict):
    (tmp_path / "library").write_bytes(image)
    pattern = rf"ImportError: .* on Linux \S+ with glibc 2\.\d+: .*{verdict}; set RMQCORE_LIBRARY.*"
    assert re.fullmatch(pattern, import_error(tmp_path / "library"))


def test_an_older_library_is_refused(tmp_path):
    (tmp_path / "old.c").write_text("unsigned rmq_abi_version(void) { return 0; }\n")
    run("cc", "-shared", "-fPIC", "-o", tmp_path / "old.so", tmp_path / "old.c")
    assert "has ABI version 0, and this package needs" in import_error(tmp_path / "old.so")


def test_importing_starts_nothing():
    source = """
        import os, signal, sys
        def state():
            folders = "/proc/self/task", "/proc/self/fd"
            return *map(os.listdir, folders), signal.getsignal(signal.SIGINT)
        before = state()
        import rmqcore, rmqcore.aio, rmqcore.testing
        assert state() == before
        assert not {"pytest", "gevent", "opentelemetry"} & set(sys.modules)
    """
    run(*script(source))

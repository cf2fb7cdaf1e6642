"""The release's C examples, compiled with its header and with this one, on this library."""

import os
from signal import SIGINT

from cluster import cluster, consumes, sends
from support import PREFIX, build, release, running

# The name that a program linked with the release asks for.
LIBRARY = [f"-L{PREFIX}/lib", "-l:librmqcore.so.1"]
FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsanitize=address"]


def check(folder):
    config = release() / "examples/config"
    for header, prefix in {"old header": release(), "new header": PREFIX}.items():
        for source in (release() / "examples/c").glob("*.c"):
            compiler = [os.environ.get("CC", "cc"), *FLAGS, f"-I{prefix}/include"]
            build(*compiler, source, *LIBRARY, "-o", folder / source.stem)

        name = f"c, {header}:"
        sends(f"{name} hello", [folder / "hello", config], "sent {id}\n", {}, body="hello")
        consumes(f"{name} receive", [folder / "receive", config], "received {id}, 5 bytes\n", {})
        for kind, setting in {
            "producer": "server.max-body-size=4MB",
            "simple-consumer": "server.fifo=false",
            "push-consumer": "server.receive-batch-size=32",
        }.items():
            with (
                cluster(f"{name} session {kind}") as mock,
                running([folder / "session", kind, config], mock.variables) as session,
            ):
                session.wait_for("ready ")
                assert setting in session.finish(SIGINT).splitlines()

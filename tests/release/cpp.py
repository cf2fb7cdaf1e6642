"""The release's C++ examples, compiled with its headers and with these, on this library."""

import os
from signal import SIGINT

from c import LIBRARY
from cluster import cluster, consumes, sends
from support import PREFIX, build, release, running

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def check(folder):
    examples = release() / "bindings/cpp/examples"
    headers = [f"-I{release()}/include", f"-I{release()}/bindings/cpp/include"]
    for source in examples.glob("*.cpp"):
        compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-pthread", *headers]
        build(*compiler, source, *LIBRARY, "-o", folder / source.stem)
    play("cpp, old headers:", folder)

    # The release's own project, whose `find_package` asks for the release's version.
    build("cmake", "-S", examples, "-B", folder / "new", f"-DCMAKE_PREFIX_PATH={PREFIX}")
    build("cmake", "--build", folder / "new")
    play("cpp, new headers:", folder / "new")


def play(name, programs):
    sends(f"{name} hello", [programs / "hello"], "{id}\n", body="hello")
    message = {"body": "paid", "properties": {"source": "stdin"}, "trace_context": TRACE}
    sends(f"{name} send", [programs / "send"], "{id}\n", stdin="paid\n", **message)
    consumes(f"{name} receive", [programs / "receive"], "hello\n")
    consumes(f"{name} listen", [programs / "listen"], "trace \nhello\n", signal=SIGINT)
    with (
        cluster(f"{name} session") as mock,
        running([programs / "session", release() / "examples/config"], mock.variables) as session,
    ):
        session.wait_for("connected as ")
        # Its validator refuses the first.
        session.type_in("7\n0.2\n")
        session.wait_for("the rate is")
        assert session.finish().splitlines()[1:] == ["the rate is 0.2"]

"""How each program is built and started."""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .options import OURS, ROOT, Options
from .process import Process, RunFailed

HERE = ROOT / "benches/clients"
BUILD = HERE / "build"
# Ends the name of a client that runs with `batch.sends=true`.
BATCHING = "-batching"


class Programs:
    def __init__(self, options: Options, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.rmqctl = str(options.prefix / "bin/rmqctl")
        # Nothing else is inherited: a proxy or a ROCKETMQ_* variable would change the figures.
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(scratch),
            "TMPDIR": str(scratch),
            "LD_LIBRARY_PATH": str(options.prefix / "lib"),
            "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
            "DOTNET_LTTNG": "0",
        }
        for key in ("ACCESS_KEY", "SECRET_KEY"):
            if value := os.environ.get(f"RMQ_TEST_{key}"):
                self.env[f"ROCKETMQ_{key}"] = value
        if options.ca_file:
            self.env["ROCKETMQ_TLS_CA_FILE"] = options.ca_file
        # Java looks up the machine's name, and must not ask a name server.
        hosts = scratch / "hosts"
        hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n", encoding="utf-8")
        java = ["java", f"-Duser.home={scratch}", f"-Djdk.net.hosts.file={hosts}"]
        # Among the server's jars, the client would otherwise take up the broker's logging.
        logging = "-Drmq.logback.configurationFile=rmq.client.logback.xml"
        classic = [*java, logging, f"--class-path={BUILD}:{BUILD}/classic/*", "Classic"]
        tools, python = str(options.tools), HERE / "python"
        self._ready_made = {
            "floor": [tools, "floor", "1"],
            "floor-32": [tools, "floor", "32"],
            "rust": [tools, "sdk"],
        }
        self._to_build = {
            "c": [f"{BUILD}/c"],
            "cpp": [f"{BUILD}/cpp"],
            "go": [f"{BUILD}/go"],
            "csharp": [f"{BUILD}/dotnet", f"{HERE}/csharp/artifacts/bin/Client/release/Client.dll"],
            "python": [f"{BUILD}/python/bin/python", f"{python}/ours.py"],
            "official-java": [*java, f"--class-path={BUILD}:{BUILD}/official.jar", "Official"],
            "classic-java": [*classic, "proxy"],
            "classic-java-direct": [*classic, "direct"],
            "official-python": [
                f"{options.cache}/official-python/bin/python",
                f"{python}/official.py",
            ],
        }

    def build(self) -> None:
        wanted = [name for name in self.options.clients if name in self._to_build]
        places = [f"RMQCORE_PREFIX={self.options.prefix}", f"RMQCORE_CACHE={self.options.cache}"]
        command = ["make", "--silent", "-C", str(HERE), *places, *wanted]
        if wanted and subprocess.run(command, stdout=sys.stderr).returncode:
            raise RunFailed("a client program did not build; the reason is above")

    def env_of(self, name: str) -> dict[str, str]:
        env = dict(self.env)
        if name.endswith(BATCHING):
            env["ROCKETMQ_BATCH_SENDS"] = "true"
        if name.startswith("python"):
            env["PYTHONPATH"] = str(ROOT / "bindings/python/src")
            env["RMQCORE_LIBRARY"] = str(self.options.prefix / "lib/librmqcore.so.1")
        return env

    def client(
        self, name: str, endpoint: str, topic: str, under: Sequence[str] = (), **env: str
    ) -> Process:
        command = [*under, *(self._ready_made | self._to_build)[name.removesuffix(BATCHING)]]
        if name.removesuffix(BATCHING) in OURS:
            endpoint = f"{'https' if self.options.ca_file else 'http'}://{endpoint}"
        return Process(name, [*command, endpoint, topic], self.env_of(name) | env)

    def null_server(self) -> Process:
        return Process("the null server", [str(self.options.tools), "null-server"], self.env)

    def relay(self, upstream: str) -> Process:
        return Process("the relay", [str(self.options.tools), "relay", upstream], self.env)

    def gateway(self, upstream: str, under: Sequence[str] = ()) -> Process:
        ports = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]
        command = [*under, self.rmqctl, "gateway", "--json", "--upstream", upstream, *ports]
        return Process("the gateway", command, self.env)

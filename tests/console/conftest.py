"""A gateway with a live fleet on the mock cluster, and Chromium to look at it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

BIN = Path(os.environ["RMQCORE_PREFIX"], "bin")
# Otherwise Chromium calls its maker.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
OFFLINE.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")

expect.set_options(timeout=30_000)


class Site:
    """The processes of one test."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.listen = self.admin = "127.0.0.1:0"
        self.cluster = json.loads(self.run("rmqctl", "mock", "--json", "--listen", self.listen))[
            "listen"
        ]
        lag = f"endpoints=http://{self.cluster}\npull.endpoints={self.cluster}\n"
        (folder / "lag.properties").write_text(lag)

    def run(self, program, *arguments):
        """Starts it, and returns its first line."""
        command = [BIN / program, *arguments]
        self.processes.append(subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE))
        line = self.processes[-1].stdout.readline()
        assert b"ready" in line, command
        return line

    def start_gateway(self, *flags):
        """After the first time, on the same ports."""
        ports = ["--listen", self.listen, "--admin", self.admin, "--upstream", self.cluster]
        files = ["--state", "state", "--lag-config-file", "lag.properties"]
        ready = json.loads(self.run("rmqctl", "gateway", "--json", *ports, *files, *flags))
        self.gateway, self.listen, self.admin = self.processes[-1], ready["listen"], ready["admin"]
        self.url, self.endpoints = f"http://{self.admin}", f"http://{self.listen}"

    def start_fleet(self):
        self.run("fleet", self.endpoints)

    def rmqctl(self, *arguments):
        command = [BIN / "rmqctl", *arguments, "--json", "--admin", self.admin]
        return json.loads(subprocess.check_output(command, cwd=self.folder, timeout=30))

    def token(self, name, role):
        command = [BIN / "rmqctl", "token", "create", name, "--role", role, "--out", name]
        with (self.folder / "tokens").open("ab") as tokens:
            subprocess.run(command, cwd=self.folder, stdout=tokens, check=True)
        return (self.folder / name).read_text().strip()


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    for process in reversed(site.processes):
        process.kill()
        process.communicate()


@pytest.fixture
def fleet(site):
    site.start_gateway()
    site.start_fleet()
    return site


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium")
    assert path, "install Chromium (Debian: chromium)"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def errors():
    """What the browser has logged. A test takes out what it has caused on purpose."""
    logged = []
    yield logged
    assert logged == []


@pytest.fixture
def page(site, browser, errors):
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    page, urls = context.new_page(), []
    page.on("console", lambda it: it.type in ("error", "warning") and errors.append(it.text))
    page.on("pageerror", lambda it: errors.append(str(it)))
    page.on("dialog", lambda it: errors.append(f"a dialog: {it.message}"))
    context.on("request", lambda it: urls.append(it.url))
    yield page
    context.close()
    assert urls
    assert [url for url in urls if not url.startswith(f"{site.url}/")] == []

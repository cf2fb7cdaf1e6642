"""`make demo-console`."""

import re
import subprocess
import urllib.request
from pathlib import Path

DEMO = Path(__file__).resolve().parents[2] / "scripts/demo"


def test_the_demo_prints_the_address_of_a_console_with_a_fleet():
    with subprocess.Popen([DEMO, "console"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            url = next(filter(None, (re.search(r"http://\S+", line) for line in demo.stdout)))[0]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"9 clients" in direct.open(f"{url}clients", timeout=30).read()
        finally:
            demo.terminate()

import re
import sys
import typing
from datetime import timedelta

import pytest
from support import REPOSITORY, SDK, manual_sections, python_blocks, run

import rmqcore
from rmqcore import _options

MISTAKES = """
from rmqcore import ClientType, ConfigBuilder, Producer, PullConsumer, PushConsumer
from rmqcore import SimpleConsumer, aio

Producer(endpionts="localhost:8081")  # call-arg
Producer(group="billing")  # call-arg
Producer(max_attempts="three")  # arg-type
Producer(send_timeout=30)  # arg-type
Producer(compression="zstd")  # arg-type
Producer(tls={"ca_flie": "ca.pem"})  # arg-type
SimpleConsumer(gruop="billing")  # call-arg
PullConsumer(pull={"start": "middle"})  # arg-type
PushConsumer(listener=print, ssl_enabled="no")  # arg-type
aio.Producer(endpionts="localhost:8081")  # call-arg
aio.SimpleConsumer(topics=["orders"])  # call-arg
ConfigBuilder(ClientType.PRODUCER).options(endpionts="localhost:8081")  # call-arg
"""


def test_the_manuals_code_passes_mypy_and_mistakes_in_keywords_do_not(tmp_path):
    # Each block may use what the first one defines.
    first, *others = python_blocks("".join(manual_sections()))
    for number, block in enumerate(others):
        (tmp_path / f"block_{number}.py").write_text(first + block)
    (tmp_path / "mistakes.py").write_text(MISTAKES)
    mypy = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", SDK / "build/mypy-manual"]
    output = run(*mypy, "--python-version", "3.10", ".", cwd=tmp_path, check=False).stdout
    found = re.findall(r"^(\S+):(\d+): error: .*\[(.*)\]$", output, re.MULTILINE)
    lines = enumerate(MISTAKES.splitlines(), 1)
    expected = [("mistakes.py", str(at), line.split("# ")[1]) for at, line in lines if "#" in line]
    assert found == expected, output


def test_a_duration_is_typed_as_a_number_only_if_the_core_takes_one():
    hints = typing.get_type_hints(_options.Options)
    durations = {key: args for key in hints if timedelta in (args := typing.get_args(hints[key]))}
    assert "send_timeout" in durations
    for key, types in durations.items():
        role = "PRODUCER" if key in _options.ProducerOptions.__annotations__ else "PULL_CONSUMER"
        builder = rmqcore.ConfigBuilder(rmqcore.ClientType[role]).set("endpoints", "localhost:1")
        assert (builder.set(key, 20).check()["errors"] == []) == (int in types), key


def test_the_constructors_hints_can_be_read_at_run_time():
    for kind in (rmqcore.Producer, rmqcore.PushConsumer, rmqcore.SimpleConsumer):
        assert "options" in typing.get_type_hints(kind.__init__)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("| `send-rate` |", "| `send-pace` |", "stale"),
        ("| a path |", "| a URL |", "no Python type"),
    ],
)
def test_a_changed_option_table_is_noticed(tmp_path, old, new, complaint):
    changed = tmp_path / "configuration.md"
    changed.write_text((REPOSITORY / "docs/configuration.md").read_text().replace(old, new))
    generator = [sys.executable, SDK / "tools/generate_options.py", "--check"]
    assert complaint in run(*generator, changed, _options.__file__, check=False).stderr

#!/usr/bin/env python3
"""Plays the cases to one SDK's runner. README.md describes both."""

import argparse
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
FILES = str(HERE / "files")
# The protocol's Language enum.
LANGUAGES = {"c": 2, "cpp": 2, "csharp": 3, "go": 4, "python": 6}
USER_AGENT_FIELD = 7
CASE_SECONDS, PATIENCE_SECONDS = 120, 30


def read_cases(language):
    """Yields each case's name, variables, and steps with their arrows and expected answers."""
    files = ["configuration.txt", "behaviour.txt"]
    text = "".join("\n" + (HERE / name).read_text(encoding="utf-8") for name in files)
    text = text.replace("{files}", FILES).replace("{long}", "x" * 257)
    for block in text.split("\n== ")[1:]:
        name, *lines = filter(None, block.split("\n"))
        only = [line[2:].split() for line in lines if line.startswith("@ ")]
        variables = dict(line[2:].split("=", 1) for line in lines if line.startswith("$ "))
        steps = [line for line in lines if not line.startswith(("$ ", "@ "))]
        steps = [[*re.split(" (->|~>) ", line, maxsplit=1), "->", "ok"][:3] for line in steps]
        if all(language in languages for languages in only):
            yield name, variables, steps


def read_varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def split_user_agent(settings):
    """Returns the Settings without their user agent, and that agent's language."""
    rest, language, at = b"", None, 0
    while at < len(settings):
        key, body = read_varint(settings, at)
        number, body = read_varint(settings, body)
        end = body + number if key & 7 == 2 else body
        if key >> 3 == USER_AGENT_FIELD:
            language = settings[body + 1]
        else:
            rest += settings[at:end]
        at = end
    return rest, language


def comparable(step, answer, language):
    fields = answer.split("\t")
    if step == "settings" and fields[0] == "ok":
        settings, reported = split_user_agent(bytes.fromhex(fields[1]))
        fields[1] = settings.hex() if reported == LANGUAGES[language] else f"language {reported}"
    return " | ".join(fields).rstrip()


def matches(answer, expected):
    return answer.startswith(expected[:-1]) if expected.endswith(" | *") else answer == expected


def play(command, language, variables, steps):
    """Gives what went wrong."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ROCKETMQ_", "RMQ_HOST"))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=inherited | variables, **pipes) as runner:
        watchdog = threading.Timer(CASE_SECONDS, runner.kill)
        watchdog.daemon = True
        watchdog.start()

        def ask(step):
            runner.stdin.write(step.replace(" | ", "\t").encode() + b"\n")
            runner.stdin.flush()
            return comparable(step, runner.stdout.readline().decode().removesuffix("\n"), language)

        wrong = []
        for step, arrow, expected in steps:
            deadline = time.monotonic() + (PATIENCE_SECONDS if arrow == "~>" else 0)
            while not matches(got := ask(step), expected) and got and time.monotonic() < deadline:
                time.sleep(0.02)
            if not matches(got, expected):
                wrong.append(f"{step}\n  expected: {expected}\n  got:      {got or 'no answer'}")
            if not got:
                break
    watchdog.cancel()
    return wrong + [f"the runner ended with status {runner.returncode}"] * bool(runner.returncode)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--language", choices=LANGUAGES, required=True)
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()
    passed = failed = 0
    for name, variables, steps in read_cases(arguments.language):
        wrong = play(arguments.command, arguments.language, variables, steps)
        for problem in wrong:
            print(f"{name}: {problem}")
        passed, failed = passed + (not wrong), failed + bool(wrong)
    print(f"conformance: {passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())

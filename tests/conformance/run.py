#!/usr/bin/env python3
"""Plays cases.txt to one SDK's runner. README.md describes both."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
FILES = str(HERE / "files")
# The protocol's Language enum.
LANGUAGES = {"cpp": 2, "csharp": 3, "go": 4, "python": 6}
USER_AGENT_FIELD = 7


def read_cases():
    """Yields each case's name, variables, and steps with their expected answers."""
    text = (HERE / "cases.txt").read_text(encoding="utf-8")
    text = text.replace("{files}", FILES).replace("{long}", "x" * 257)
    for block in ("\n" + text).split("\n== ")[1:]:
        name, *lines = filter(None, block.split("\n"))
        variables = dict(line[2:].split("=", 1) for line in lines if line.startswith("$ "))
        steps = [line.partition(" -> ") for line in lines if not line.startswith("$ ")]
        yield name, variables, [(step, expected or "ok") for step, _, expected in steps]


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


def play(command, language, variables, steps):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ROCKETMQ_", "RMQ_HOST"))}
    script = "".join(step.replace(" | ", "\t") + "\n" for step, _ in steps)
    output = subprocess.run(
        command,
        input=script.encode(),
        env=inherited | variables,
        stdout=subprocess.PIPE,
        timeout=120,
        check=True,
    ).stdout
    answers = output.decode().removesuffix("\n").split("\n")
    return [
        comparable(step, answer, language) for (step, _), answer in zip(steps, answers, strict=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--language", choices=LANGUAGES, required=True)
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()
    passed = failed = 0
    for name, variables, steps in read_cases():
        answers = play(arguments.command, arguments.language, variables, steps)
        wrong = [(*step, got) for step, got in zip(steps, answers, strict=True) if got != step[1]]
        for step, expected, got in wrong:
            print(f"{name}: {step}\n  expected: {expected}\n  got:      {got}")
        passed, failed = passed + (not wrong), failed + bool(wrong)
    print(f"conformance: {passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())

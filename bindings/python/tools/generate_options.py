"""Writes the types of the keywords, from the option reference in docs/configuration.md."""

import argparse
import re
import sys
from pathlib import Path

PREAMBLE = """\
# Generated from the option table by tools/generate_options.py; `make generate` rewrites it.
# ruff: noqa: E501
# fmt: off

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Literal, TypedDict

from ._values import Filter, Option, Path
"""
ROW = re.compile(r"^\| (`.*?`) \| (.*?) \| (.*?) \|", re.MULTILINE)
# By the start of a row's Value column. The first that matches counts.
TYPES = {
    "true or false": "bool",
    "a whole number": "int",
    "a size": "int | str",
    "a duration": "timedelta | str",
    "a list of": "Sequence[str]",
    "a path": "Path",
    "a (topic name|group name|filter expression)|host:port|printable ASCII|text without": "str",
}
# The reference does not say that these also take a number of seconds. tests/test_typing.py checks.
TAKE_SECONDS = {"request-timeout", "await-duration"}
# Its type and its description, by keyword.
Fields = dict[str, tuple[str, str]]
# The keys whose names the application chooses are not in the table.
OPEN_TO_ALL: Fields = {
    "properties": ("Mapping[str, Option]", "The labels that the server and the gateway are told"),
    "custom": ("Mapping[str, Option]", "The application's own keys"),
}
OPEN_TO_CONSUMERS: Fields = {
    "subscriptions": ("Mapping[str, Filter | str]", "The filter of each topic to subscribe to"),
}


def annotation(value: str) -> str:
    if value.startswith("one of "):
        return f"Literal{value.removeprefix('one of ').split(', ')}".replace("'", '"')
    for start, kind in TYPES.items():
        if re.match(start, value):
            return kind
    sys.exit(f"no Python type is known for the value {value!r}; add it to TYPES")


def read_section(page: str, title: str, mappings: dict[str, Fields]) -> Fields:
    """Gives a section's keywords. The mappings that its dotted keys need go in `mappings`."""
    section = page.partition(f"\n### {title}\n")[2].partition("\n### ")[0]
    keywords: Fields = {}
    for names, meaning, value in ROW.findall(section):
        for name in re.findall(r"`(.*?)`", names):
            *parents, last = name.replace("-", "_").split(".")
            fields = keywords
            for depth, parent in enumerate(parents, 1):
                kind = "".join(map(str.title, parents[:depth])) + "Options"
                if kind not in mappings:
                    fields[parent] = kind, f"The keys under `{'.'.join(parents[:depth])}.`"
                fields = mappings.setdefault(kind, {})
            fields[last] = annotation(value) + " | int" * (name in TAKE_SECONDS), meaning
    if not keywords:
        sys.exit(f"cannot read the options under {title!r}")
    return keywords


def typed_dict(name: str, base: str, purpose: str, fields: Fields) -> str:
    lines = (f'    {key}: {kind} | None\n    """{doc}."""\n' for key, (kind, doc) in fields.items())
    return f'\n\nclass {name}({base}, total=False):\n    """{purpose}"""\n\n{"".join(lines)}'


def generate(page: str) -> str:
    mappings: dict[str, Fields] = {}
    common = read_section(page, "Every client", mappings) | OPEN_TO_ALL
    producer = read_section(page, "Producer", mappings)
    consumer = read_section(page, "Consumer", mappings) | OPEN_TO_CONSUMERS
    # Where both have a key, the producer's type is the wider.
    either = consumer | producer
    # A push consumer has a parameter of this name.
    del consumer["listener"]
    # A mapping is found before those inside it, and must be declared after them.
    classes = [(name, "TypedDict", "Dotted keys.", mappings[name]) for name in reversed(mappings)]
    classes += [
        ("ClientOptions", "TypedDict", "The keywords that every client takes.", common),
        ("ProducerOptions", "ClientOptions", "A producer's keywords.", producer),
        ("ConsumerOptions", "ClientOptions", "A consumer's keywords.", consumer),
        ("Options", "ClientOptions", "The keywords of `ConfigBuilder.options`.", either),
    ]
    return PREAMBLE + "".join(typed_dict(*each) for each in classes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the output is stale")
    parser.add_argument("reference", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    module = generate(arguments.reference.read_text("utf-8"))
    if not arguments.check:
        arguments.output.write_text(module, "utf-8")
    elif arguments.output.read_text("utf-8") != module:
        sys.exit(f"{arguments.output} is stale; run `make generate`")


if __name__ == "__main__":
    main()

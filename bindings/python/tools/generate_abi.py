"""Writes the ctypes declarations for rmqcore.h. It reads only the C that cbindgen writes."""

import argparse
import re
import sys
from pathlib import Path

PREAMBLE = """\
# Generated from rmqcore.h by tools/generate_abi.py; `make generate` rewrites it.
# ruff: noqa: E501
# fmt: off

import ctypes as c
from typing import Any
"""
DECLARATION = re.compile(
    r"""\s*(?P<comment>(?://[^\n]*\n\s*)*)(?:
        \#define\ (?P<constant>RMQ_\w+)\ (?P<value>-?\d+)\n
      | typedef\ struct\ \{(?P<fields>.*?)\n\}\ (?P<struct>\w+);
      | typedef\ (?P<base>\w+)\ (?P<alias>\w+);
      | (?P<result>[\w ]+[ *])(?P<function>rmq_\w+)\((?P<parameters>[^)]*)\);
      | \#ifdef\ __cplusplus.*?\#endif[^\n]*
      | \#include[^\n]*
    )""",
    re.VERBOSE | re.DOTALL,
)
VARIABLE = re.compile(r"(?P<type>.+[ *])(?P<name>\w+)(?:\[(?P<length>\d+)\])?")


def ctype(spelling: str) -> str:
    spelling = spelling.strip().removeprefix("const ")
    if spelling in ("char *", "void *"):
        return f"c.c_{spelling[:4]}_p"
    if spelling.endswith("*"):
        return f"c.POINTER({ctype(spelling[:-1])})"
    if spelling.startswith("rmq_"):
        return spelling
    if re.fullmatch(r"u?int\d+_t", spelling):
        return f"c.c_{spelling.removesuffix('_t')}"
    return {"char": "c.c_char", "size_t": "c.c_size_t"}[spelling]


def variable(declaration: str) -> tuple[str, str]:
    match = VARIABLE.fullmatch(declaration.strip())
    if match is None:
        sys.exit(f"cannot read the declaration {declaration!r}")
    return match["name"], ctype(match["type"]) + (f" * {n}" if (n := match["length"]) else "")


def structure(name: str, body: str) -> str:
    fields = map(variable, re.sub(r"//.*", "", body).split(";")[:-1])
    lines = "".join(f'        ("{field}", {kind}),\n' for field, kind in fields)
    return f"\n\nclass {name}(c.Structure):\n    _fields_ = (\n{lines}    )\n"


def function(match: re.Match[str]) -> str:
    parameters = [] if match["parameters"] == "void" else match["parameters"].split(",")
    types = ", ".join(variable(parameter)[1] for parameter in parameters)
    blocks = match["comment"].startswith("// Blocks")
    return f'    "{match["function"]}": ({blocks}, {ctype(match["result"])}, [{types}]),\n'


def generate(header: str) -> str:
    body = header.partition("#define RMQCORE_H\n")[2].partition("#endif  /* RMQCORE_H */")[0]
    constants = aliases = structures = functions = ""
    position = 0
    while match := DECLARATION.match(body, position):
        position = match.end()
        if match["constant"]:
            constants += f"{match['constant']} = {match['value']}\n"
        elif match["alias"]:
            aliases += f"{match['alias']} = {ctype(match['base'])}\n"
        elif match["struct"]:
            structures += structure(match["struct"], match["fields"])
        elif match["function"]:
            functions += function(match)
    if body[position:].strip() or not functions:
        sys.exit(f"cannot read the header from {body[position:].strip()[:200]!r}")
    return (
        f"{PREAMBLE}\n{constants}\n{aliases}{structures}\n\n"
        "# Whether each blocks, its result and its parameters.\n"
        f"FUNCTIONS: dict[str, tuple[bool, Any, list[Any]]] = {{\n{functions}}}\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the output is stale")
    parser.add_argument("header", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    module = generate(arguments.header.read_text("utf-8"))
    if not arguments.check:
        arguments.output.write_text(module, "utf-8")
    elif arguments.output.read_text("utf-8") != module:
        sys.exit(f"{arguments.output} is stale; run `make generate`")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Prints a C# file without the newer syntax that Doxygen cannot parse."""

import re
import sys
from pathlib import Path

TYPE = r"^( *)((?:public|internal|private)[\w ]* (?:class|struct|interface) (\w+)(?:<\w+>)?)"


def primary_constructor(match: re.Match[str]) -> str:
    """Moves it, and the comments on its parameters, into the type."""
    comments, indent, declaration, name, parameters, bases, body = match.groups("")
    bases = re.sub(r"\(.*\)", "", bases)
    notes = "".join(re.findall(r".*<param .*\n", comments))
    head = f"{comments.replace(notes, '')}{indent}{declaration}{bases}\n"
    return f"{head}{{\n{notes}public {name}({parameters}) {{ }}\n{'}' if body == ';' else ''}"


def simplify(code: str) -> str:
    def replace(pattern: str, replacement: str) -> None:
        nonlocal code
        code = re.sub(pattern, replacement, code, flags=re.MULTILINE)

    replace(r"^namespace (\S+);([\s\S]*)", r"namespace \1 {\2}\n")
    replace(r"^([\w ]+) record struct ", r"\1 struct ")
    replace(r"^( *(?:public|internal|private)[\w ]*) record ", r"\1 class ")
    with_parameters = rf"((?:^ *///.*\n)*){TYPE}\(([^)]*)\)(\s*:[^{{;]*?)?\s*([{{;])"
    code = re.sub(with_parameters, primary_constructor, code, flags=re.MULTILINE)
    replace(rf"{TYPE}( : \w+)?;", r"\1\2\4 { }")
    replace(r"^( +: (?:base|this)\((?:[^;\n]|\n {12})*?\)) =>[^;]*;", r"\1 { }")
    replace(r"\binit;", "set;")
    return code


if __name__ == "__main__":
    sys.stdout.write(simplify(Path(sys.argv[1]).read_text(encoding="utf-8")))

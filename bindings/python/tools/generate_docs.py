"""Writes the API reference with pdoc, into the folder that its argument names."""

import sys
import warnings
from pathlib import Path
from typing import Any

import pdoc
import pdoc.render

MODULES = ["rmqcore", "rmqcore.aio", "rmqcore.testing", "rmqcore.opentelemetry"]


def own_members(kind: Any) -> list[Any]:
    """pdoc would leave out what a class inherits from a private base, constructors too."""
    return [each for each in kind.members.values() if each.taken_from[0].startswith("rmqcore")]


def main() -> None:
    folder = Path(sys.argv[1])
    # A TypedDict does not record its bases.
    warnings.filterwarnings("ignore", "Cannot determine where")
    pdoc.doc.Class.own_members = property(own_members)
    pdoc.render.configure(show_source=False)
    pdoc.pdoc(*MODULES, output_directory=folder)
    if 'id="Producer.__init__"' not in (folder / "rmqcore.html").read_text("utf-8"):
        sys.exit("the reference lacks inherited members; adapt `own_members` to this pdoc")


if __name__ == "__main__":
    main()

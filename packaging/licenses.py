#!/usr/bin/env python3
"""Prints the licences of everything that is linked into the packages."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TARGETS = ("x86_64-unknown-linux-gnu", "aarch64-apple-darwin", "x86_64-pc-windows-gnu")
NOTICE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
# What Zig links in.
RUNTIMES = {
    "musl": "libc/musl/COPYRIGHT",
    "mingw-w64": "libc/mingw/COPYING",
    "LLVM's libunwind": "libunwind/LICENSE.TXT",
}
HEADING = """rmqcore's libraries and rmqctl contain the Rust standard library (MIT OR Apache-2.0)
and, depending on the platform, the following. A part that is offered under Apache-2.0 and comes
with no text of its own is used under the text in LICENSE.
"""


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=ROOT, text=True)


def main() -> None:
    zig = subprocess.check_output([ROOT / "packaging/zig", "env"], text=True)
    zig_lib = Path(re.findall(r'lib_dir = "(.*)"', zig)[0])
    targets = [f"--target={each}" for each in TARGETS]
    tree = cargo("tree", "--edges=normal,no-proc-macro", "--prefix=none", *targets)
    linked = set(re.findall(r"^(\S+) v(\S+)$", tree, re.MULTILINE))
    users_of_text = defaultdict(list)
    print(HEADING)
    for crate in json.loads(cargo("metadata", "--format-version=1"))["packages"]:
        if (crate["name"], crate["version"]) not in linked:
            continue
        name, folder = f"{crate['name']} {crate['version']}", Path(crate["manifest_path"]).parent
        files = [each for each in sorted(folder.iterdir()) if NOTICE.match(each.name)]
        if not files and "Apache-2.0" not in crate["license"]:
            name += f", by {', '.join(crate['authors'])} ({crate['repository']})"
        print(f"{name}: {crate['license']}")
        for file in filter(Path.is_file, files):
            users_of_text[file.read_text("utf-8").strip()].append(name)
    for name, path in RUNTIMES.items():
        users_of_text[(zig_lib / path).read_text("utf-8").strip()].append(name)
    for text, names in users_of_text.items():
        print("", "=" * 78, *names, "=" * 78, text, sep="\n")


if __name__ == "__main__":
    main()

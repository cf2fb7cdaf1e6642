"""Puts the core into the packages: built in a wheel, as source in an sdist."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

# Cargo reads the manifest only if the benchmarks that it names exist.
CORE_FILES = ["Cargo.toml", "Cargo.lock", "LICENSE", "build.rs", "benches", "proto", "src"]
MANUAL = "docs/python.md"


def core_folder(root: str) -> Path:
    """An sdist carries the core; a checkout has it two levels up."""
    carried = Path(root, "core")
    return carried if carried.is_dir() else Path(root).resolve().parents[1]


def build_library(core: Path) -> str:
    if shutil.which("cargo") is None:
        raise RuntimeError(
            "building rmqcore needs cargo: install Rust and a C compiler, "
            "or set RMQCORE_LIBRARY to a librmqcore.so that is already built"
        )
    command = ["cargo", "build", "--release", "--locked", "--no-default-features", "--lib"]
    command.append("--message-format=json-render-diagnostics")
    output = subprocess.run(command, cwd=core, check=True, stdout=subprocess.PIPE).stdout
    files = (file for line in output.splitlines() for file in json.loads(line).get("filenames", []))
    return next(str(file) for file in files if Path(file).name == "librmqcore.so")


class MetadataHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        core = core_folder(self.root)
        manifest = (core / "Cargo.toml").read_text("utf-8")
        metadata["version"] = re.findall(r'^version = "(.*)"', manifest, re.MULTILINE)[0]
        manual = (core / MANUAL).read_text("utf-8")
        metadata["readme"] = {"content-type": "text/markdown", "text": manual}


class BuildHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        core, included = core_folder(self.root), build_data["force_include"]
        if self.target_name == "sdist":
            included.update({str(core / name): f"core/{name}" for name in [*CORE_FILES, MANUAL]})
            return
        library = os.environ.get("RMQCORE_LIBRARY") or build_library(core)
        included[os.path.realpath(library)] = "rmqcore/librmqcore.so"
        build_data["extra_metadata"][str(core / "LICENSE")] = "LICENSE"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())

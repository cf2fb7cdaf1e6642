"""Puts the core into the packages: built in a wheel, as source in an sdist.

With RMQCORE_NATIVE, the folder that packaging/build-native fills, the wheel is that of
RMQCORE_PLATFORM. Otherwise it is for this machine alone, with RMQCORE_LIBRARY or what cargo builds.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.tags import platform_tags

# Cargo reads the manifest only if the benchmarks that it names exist.
CORE_FILES = ["Cargo.toml", "Cargo.lock", "build.rs", "benches", "proto", "src"]
# Without this, rustc makes no shared library for musl.
SHARED_ON_MUSL = """target.'cfg(target_env="musl")'.rustflags=['-Ctarget-feature=-crt-static']"""
MANUAL = "docs/python.md"
NOTICES = "THIRD-PARTY-LICENSES.txt"
# Each platform's wheel tag, and its library in RMQCORE_NATIVE.
PLATFORMS = {
    "linux-x86_64-gnu": ("manylinux_2_17_x86_64.manylinux2014_x86_64", "librmqcore.so.1"),
    "linux-aarch64-gnu": ("manylinux_2_17_aarch64.manylinux2014_aarch64", "librmqcore.so.1"),
    "linux-x86_64-musl": ("musllinux_1_2_x86_64", "librmqcore.so.1"),
    "linux-aarch64-musl": ("musllinux_1_2_aarch64", "librmqcore.so.1"),
    "windows-x86_64": ("win_amd64", "rmqcore.dll"),
    "macos-x86_64": ("macosx_11_0_x86_64", "librmqcore.1.dylib"),
    "macos-aarch64": ("macosx_11_0_arm64", "librmqcore.1.dylib"),
}


def core_folder(root: str) -> Path:
    """An sdist carries the core; a checkout has it two levels up."""
    carried = Path(root, "core")
    return carried if carried.is_dir() else Path(root).resolve().parents[1]


def library_name(tag: str) -> str:
    """What cargo calls the library, and what `_platform.py` looks for."""
    if tag.startswith("win"):
        return "rmqcore.dll"
    return "librmqcore.dylib" if tag.startswith("macosx") else "librmqcore.so"


def prebuilt(native: str, platform: str) -> tuple[str, str]:
    if platform not in PLATFORMS:
        raise ValueError(f"there is no platform {platform!r}; choose from {', '.join(PLATFORMS)}")
    tag, name = PLATFORMS[platform]
    library = os.path.join(native, platform, "lib", name)
    if not os.path.exists(library):
        raise FileNotFoundError(f"{library} is missing; packaging/build-native makes it")
    return tag, library


def build_library(core: Path, name: str) -> str:
    if shutil.which("cargo") is None:
        raise RuntimeError(
            "building rmqcore needs cargo: install Rust and a C compiler, "
            f"or set RMQCORE_LIBRARY to a {name} that is already built"
        )
    command = ["cargo", "build", "--release", "--locked", "--no-default-features", "--lib"]
    command += ["--message-format=json-render-diagnostics", "--config", SHARED_ON_MUSL]
    output = subprocess.run(command, cwd=core, check=True, stdout=subprocess.PIPE).stdout
    files = (file for line in output.splitlines() for file in json.loads(line).get("filenames", []))
    return next(str(file) for file in files if Path(file).name == name)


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
        native = os.environ.get("RMQCORE_NATIVE")
        licenses = {str(core / "LICENSE"): "LICENSE"}
        if native:
            licenses[os.path.join(native, NOTICES)] = NOTICES
        if self.target_name == "sdist":
            included.update({str(core / name): f"core/{name}" for name in [*CORE_FILES, MANUAL]})
            included.update({path: f"core/{name}" for path, name in licenses.items()})
            return
        if native:
            tag, library = prebuilt(native, os.environ.get("RMQCORE_PLATFORM", ""))
        else:
            # Nothing says that this build runs on any other Linux.
            tag = next(each for each in platform_tags() if not each.startswith(("many", "musl")))
            library = os.environ.get("RMQCORE_LIBRARY") or build_library(core, library_name(tag))
        included[os.path.realpath(library)] = f"rmqcore/{library_name(tag)}"
        build_data["extra_metadata"].update(licenses)
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{tag}"

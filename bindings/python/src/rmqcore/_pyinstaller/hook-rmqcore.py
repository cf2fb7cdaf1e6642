"""Bundles the core library. It is loaded by its path, which PyInstaller's analysis cannot see."""

from PyInstaller.utils.hooks import collect_dynamic_libs

binaries = collect_dynamic_libs("rmqcore")

#!/usr/bin/env bash
# Packs what has been built, with a native library for each platform: pack.sh DIST NATIVE PLATFORM...
set -euo pipefail
sdk=$(dirname "$0")
source "$sdk/runtimes.sh"
(($# > 2)) || die "name the platforms in PLATFORMS"
dist=$1 native=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for platform; do
    choose_runtime "$platform"
    built=$native/$platform/lib/$built
    [[ -e $built ]] || die "$built is missing; \`make packages-all\` at the root builds it"
    mkdir -p "$work/runtimes/$runtime/native"
    cp "$built" "$work/runtimes/$runtime/native/$packed"
done
# The tests' debug build has none.
[[ ! -e $native/THIRD-PARTY-LICENSES.txt ]] || cp "$native/THIRD-PARTY-LICENSES.txt" "$work"

for project in src hosting; do
    "${DOTNET:-dotnet}" pack "$sdk/$project" --no-build -v quiet -m:1 -p:RmqCoreNative="$work" -o "$dist"
done

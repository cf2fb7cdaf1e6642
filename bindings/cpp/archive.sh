#!/usr/bin/env bash
# Makes each platform's archive for C and C++: archive.sh DIST NATIVE VERSION PLATFORM...
set -euo pipefail
source "$(dirname "$0")/../../packaging/platforms.sh"
(($# > 3)) || die "name the platforms in PLATFORMS"
dist=$(mkdir -p "$1" && cd "$1" && pwd) native=$2 version=$3
shift 3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for platform; do
    choose_platform "$platform"
    name=librmqcore-$version-$platform
    # Linux's is static, so musl's serves for glibc too.
    tools=$native/${platform/%-gnu/-musl}/bin
    for needed in "$native/$platform/lib/librmqcore.a" "$tools" "$native/THIRD-PARTY-LICENSES.txt"; do
        [[ -e $needed ]] || die "$needed is missing; \`make packages-all\` at the root builds it"
    done
    env -u DESTDIR -u RPATH RELOCATABLE=1 "$root/bindings/cpp/install.sh" "$native/$platform" "$work/$name"
    mkdir -p "$work/$name/bin"
    install "$tools"/rmqctl* "$work/$name/bin"

    if [[ $platform == windows-* ]]; then
        command -v zip >/dev/null || die "install zip"
        rm -f "$dist/$name.zip"
        (cd "$work" && zip -qrX "$dist/$name.zip" "$name")
    else
        tar -C "$work" --owner=0 --group=0 --numeric-owner -czf "$dist/$name.tar.gz" "$name"
    fi
done

#!/bin/sh
# Lays a folder from packaging/build-native out as an installed prefix: install.sh NATIVE_FOLDER PREFIX
#
# Only the shared library must be in that folder. The environment may set:
#   DESTDIR      a root that the files go under, and that none of them names
#   RPATH        the pkg-config file's flag for a run path; empty for none
#   RELOCATABLE  if not empty, the pkg-config file finds the prefix from its own place
set -eu
umask 022

die() {
    echo "install.sh: $*" >&2
    exit 1
}

[ $# = 2 ] || die "usage: install.sh NATIVE_FOLDER PREFIX"
native=$1 prefix=$2
case $prefix in /* | ?:*) ;; *) prefix=$PWD/$prefix ;; esac
sdk=$(dirname "$0") out=${DESTDIR:-}$prefix
root=$sdk/../..

# Installs those of the files that exist: MODE FOLDER FILE...
put() {
    mode=$1 folder=$out/$2
    shift 2
    for file; do
        [ -e "$file" ] || continue
        mkdir -p "$folder"
        install -m "$mode" "$file" "$folder"
    done
}

rpath='-Wl,-rpath,${libdir}'
if [ -e "$native/lib/librmqcore.so.1" ]; then
    put 755 lib "$native/lib/librmqcore.so.1"
    ln -sf librmqcore.so.1 "$out/lib/librmqcore.so"
elif [ -e "$native/lib/librmqcore.1.dylib" ]; then
    put 755 lib "$native/lib/librmqcore.1.dylib"
    ln -sf librmqcore.1.dylib "$out/lib/librmqcore.dylib"
elif [ -e "$native/lib/rmqcore.dll" ]; then
    rpath=
    put 755 bin "$native/lib/rmqcore.dll"
    put 644 lib "$native/lib/librmqcore.dll.a"
    # The same import library, under the name that MSVC looks for.
    install -m 644 "$native/lib/librmqcore.dll.a" "$out/lib/rmqcore.lib"
else
    die "$native/lib has no shared library; packaging/build-native makes one"
fi
put 644 lib "$native/lib/librmqcore.a"
put 755 bin "$native"/bin/*
put 644 include "$root/include/rmqcore.h"
put 644 include/rmqcore "$sdk"/include/rmqcore/*.hpp
put 644 include/rmqcore/detail "$sdk"/include/rmqcore/detail/*.hpp
put 644 lib/cmake/rmqcore "$sdk/cmake/rmqcore-target.cmake"
put 644 share/licenses/rmqcore "$root/LICENSE" "$native/../THIRD-PARTY-LICENSES.txt"

static_libs='-lpthread -ldl -lm'
if [ -e "$native/static-libs" ]; then
    # The compiler adds libc and the unwinder itself, and `-static` would not find libgcc_s.
    static_libs=$(tr -d '\r' <"$native/static-libs" | tr ' ' '\n' | grep -vx -e -lc -e -lgcc_s | xargs)
fi
version=$(sed -n 's/^version = "\(.*\)".*/\1/p' "$root/Cargo.toml")
[ -z "${RELOCATABLE:-}" ] || prefix='${pcfiledir}/../..'

# TEMPLATE FOLDER
fill_in() {
    mkdir -p "$out/$2"
    sed -e "s|@PREFIX@|$(printf %s "$prefix" | sed 's/[\\&|]/\\&/g')|" -e "s|@VERSION@|$version|" \
        -e "s|@RPATH@|${RPATH-$rpath}|" -e "s|@STATIC_LIBS@|$static_libs|" \
        "$1" >"$out/$2/$(basename "$1" .in)"
}
fill_in "$root/rmqcore.pc.in" lib/pkgconfig
fill_in "$sdk/cmake/rmqcore-config.cmake.in" lib/cmake/rmqcore
fill_in "$sdk/cmake/rmqcore-config-version.cmake.in" lib/cmake/rmqcore

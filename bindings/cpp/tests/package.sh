#!/bin/sh
# Builds the examples as a user would, outside the checkout, and installs them under build/.
#   package.sh installed STAGE   with find_package, from a package moved after its installation
#   package.sh fetched           with FetchContent, from the repository's last commit
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R examples "$work/source"

configure() {
    cmake -S "$work/source" -B "$work/build" --log-level=WARNING "$@"
}

if [ "$1" = installed ]; then
    result=build/examples
    mkdir -p "$work/native/lib"
    ln -s "$2/lib/librmqcore.so.1" "$work/native/lib"
    DESTDIR="$work/root" RPATH= ./install.sh "$work/native" /opt/rmqcore
    prefix="$work/moved here"
    mv "$work/root/opt/rmqcore" "$prefix"
    libs=$(PKG_CONFIG_PATH="$prefix/lib/pkgconfig" pkg-config --libs rmqcore | xargs)
    [ "$libs" = "-L/opt/rmqcore/lib -lrmqcore" ] || { echo "pkg-config gives $libs"; exit 1; }

    mkdir "$work/newer"
    cat >"$work/newer/CMakeLists.txt" <<'END'
cmake_minimum_required(VERSION 3.16)
project(newer NONE)
find_package(rmqcore 99 QUIET)
if(rmqcore_FOUND OR NOT rmqcore_CONSIDERED_VERSIONS)
  message(FATAL_ERROR "the version file did not refuse a request for a later release")
endif()
END
    cmake -S "$work/newer" -B "$work/newer/build" -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
    configure -DCMAKE_PREFIX_PATH="$prefix"
else
    result=build/fetched
    # This tests the CMake files, so the core needs no optimisation.
    export CARGO_PROFILE_RELEASE_OPT_LEVEL=0
    configure -DRMQCORE_GIT_URL="file://$(git rev-parse --show-toplevel)" \
        -DRMQCORE_GIT_TAG="$(git rev-parse HEAD)"
fi

MAKEFLAGS= MAKELEVEL= cmake --build "$work/build" --parallel 2
rm -rf "$result"
cmake --install "$work/build" --prefix "$PWD/$result" >/dev/null

#!/usr/bin/env bash
# Uses each platform's archive as a user would, outside the checkout: platforms.sh DIST VERSION PLATFORM...
set -euo pipefail
shopt -s inherit_errexit
source "$(dirname "$0")/../../../packaging/platforms.sh"
(($# > 2)) || die "name the platforms in PLATFORMS"
dist=$1 version=$2
shift 2
for tool in cmake pkg-config unzip llvm-nm llvm-readobj rustc; do
    command -v $tool >/dev/null || die "install $tool (Debian's llvm has the llvm- tools)"
done

work=$(mktemp -d) mock=
trap '[[ -z $mock ]] || kill $mock; rm -rf "$work"' EXIT
cd "$work"
examples=$root/bindings/cpp/examples
warnings=(-Wall -Wextra -Werror)

compile() { "$root/packaging/cross-cc" "$platform" "$@"; }
run() { LIBRARIES=$prefix/lib:$prefix/bin timeout 120 "$root/tests/platforms/on" "$platform" "$@"; }

# Fails, with the program's output, unless it succeeds and prints "N passed".
passes() {
    local status=0
    "$@" >output 2>&1 || status=$?
    ((status == 0)) && grep -q '^[1-9][0-9]* passed' output && return
    tail -n 5 output >&2
    die "$platform: ${*: -1} failed, with status $status"
}

unpack() {
    local name=librmqcore-$version-$platform
    case $platform in
    windows-*) unzip -q "$dist/$name.zip" && exe=.exe ;;
    *) tar -xzf "$dist/$name.tar.gz" && exe= ;;
    esac
    prefix=$work/$name
    export PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig
    ls "$prefix"/share/licenses/rmqcore/{LICENSE,THIRD-PARTY-LICENSES.txt} "$prefix/bin/rmqctl$exe" >/dev/null
}

defined() { llvm-nm --defined-only --just-symbol-name --quiet "$@" | grep -v -e ':$' -e '^$'; }

check_symbols() {
    local mark='' exported strays
    case $platform in
    windows-*) exported=$(llvm-readobj --coff-exports "$prefix/bin/rmqcore.dll" | sed -n 's/^ *Name: \(.\)/\1/p') ;;
    # Zig's linker, unlike Apple's, adds these four. There a program binds each name to its own library.
    macos-*) mark=_ exported=$(defined -g "$prefix/lib/librmqcore.dylib" |
        grep -v -e EMPTY_PANIC -e _dso_handle -e _mh_dylib_header -e _rust_eh_personality) ;;
    *) exported=$(defined -D "$prefix/lib/librmqcore.so") ;;
    esac
    diff <(sed -n "s/^[a-z0-9_]\+ \(char \*\)\?\(rmq_[a-z0-9_]*\)(.*/$mark\2/p" "$prefix/include/rmqcore.h" | sort) \
        <(sort <<<"$exported") >&2 || die "$platform: the shared library does not export just the header's functions"
    defined -g "$prefix/lib/librmqcore.a" >symbols
    strays=$(sed "/^${mark}rmq_/d" symbols | sed -n 1,10p)
    [[ -z $strays ]] || die "$platform: the static archive defines $strays"
}

# What the static archive needs after it.
private_libs() { pkg-config --static --libs rmqcore | sed 's/.*-lrmqcore//'; }

build_c() {
    # GCC and Clang add their unwinder unasked, and Zig does not.
    local dynamic='' needs="$(private_libs) -lunwind"
    case $platform in
    *-musl) dynamic=-dynamic ;;
    # Apple's frameworks come only with a Mac, so their symbols are left to the loader.
    macos-*) needs=-Wl,-undefined,dynamic_lookup ;;
    esac
    compile cc "${warnings[@]}" $(pkg-config --cflags rmqcore) -c "$root/tests/platforms/smoke.c" -o smoke.o
    compile cc smoke.o -pthread $(pkg-config --libs rmqcore) $dynamic -o "shared$exe"
    compile cc smoke.o -pthread "$prefix/lib/librmqcore.a" $needs -o "static$exe"
    llvm-readobj --needed-libs "shared$exe" | grep -c rmqcore >/dev/null || die "$platform: -lrmqcore took the archive"
}

# The packaged rmqctl, as both the cluster and its clients. Linux's is musl's.
check_rmqctl() {
    local platform=${platform/%-gnu/-musl} rmqctl=$prefix/bin/rmqctl$exe address tries
    if [[ $platform == linux-* ]]; then
        llvm-readobj --needed-libs --program-headers "$rmqctl" >headers
        ! grep -e PT_INTERP -e '\.so' headers || die "$platform: rmqctl is not static"
    fi
    : >mock.json
    "$root/tests/platforms/on" "$platform" "$rmqctl" mock --listen 127.0.0.1:0 --json >mock.json &
    mock=$!
    for ((tries = 0; tries < 300; tries++)); do grep -q ready mock.json && break || sleep 0.2; done
    address=$(sed -n 's/.*"listen":"\([^"]*\)".*/\1/p' mock.json)
    [[ -n $address ]] || die "$platform: rmqctl mock did not start"
    local settings=(--set "endpoints=http://$address" --set log-level=warn)
    echo hello | run "$rmqctl" send "${settings[@]}" --topic orders >/dev/null
    run "$rmqctl" receive "${settings[@]}" --set group=billing --set topic=orders --count 1 >received
    [[ $(tr -d '\r' <received) == hello ]] || die "$platform: rmqctl received $(<received)"
    kill $mock
    wait $mock || true
    mock=
}

# With this machine's own compilers.
check_host() {
    mkdir project
    cp "$examples/unit_test.cpp" project
    cat >project/CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.16)
project(app CXX)
find_package(rmqcore REQUIRED)
add_library(code OBJECT unit_test.cpp)
target_link_libraries(code PRIVATE rmqcore::rmqcore)
foreach(target rmqcore static)
  add_executable(with_${target} $<TARGET_OBJECTS:code>)
  target_link_libraries(with_${target} PRIVATE rmqcore::${target})
endforeach()
END
    cmake -S project -B build -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
    MAKEFLAGS='' MAKELEVEL='' cmake --build build >/dev/null
    passes timeout 120 build/with_rmqcore
    passes timeout 120 build/with_static
    "${CXX:-c++}" -std=c++17 -pthread project/unit_test.cpp $(pkg-config --cflags --libs rmqcore) -o with_pkg_config
    passes timeout 120 ./with_pkg_config

    rustc --crate-type staticlib -O "$root/tests/platforms/neighbour.rs" -o libneighbour.a
    local order
    for order in "$prefix/lib/librmqcore.a libneighbour.a" "libneighbour.a $prefix/lib/librmqcore.a"; do
        "${CC:-cc}" "$root/tests/platforms/neighbour.c" -I"$prefix/include" $order $(private_libs) -o neighbour
        passes timeout 120 ./neighbour
    done
}

for platform; do
    choose_platform "$platform"
    unpack
    check_symbols
    cxx=(c++ -std=c++17 "${warnings[@]}" -I"$prefix/include" "$examples/unit_test.cpp")
    build_c
    if [[ $platform == macos-* ]]; then
        compile "${cxx[@]}" -c -o unit_test.o
        echo "$platform: C links, shared and static, and C++ compiles; nothing was run"
        continue
    fi

    passes run "./shared$exe"
    passes run "./static$exe"
    check_rmqctl
    result="C, shared and static, and rmqctl passed"
    case $platform in
    linux-x86_64-gnu)
        check_host
        result+="; so did C++ through CMake and pkg-config, and the archive beside another Rust library"
        ;;
    windows-*)
        # Its macros, such as min and max, must not break the headers.
        compile "${cxx[@]}" -include windows.h $(pkg-config --libs rmqcore) -o unit_test.exe
        passes run ./unit_test.exe
        result+="; so did C++"
        ;;
    linux-x86_64-musl)
        compile "${cxx[@]}" -c -o unit_test.o
        result+="; C++ compiles"
        ;;
    esac
    echo "$platform: $result"
done

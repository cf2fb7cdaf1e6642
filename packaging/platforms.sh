# The platforms that packages are built for, and the pinned tools that build them. Scripts source this.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${RMQCORE_CACHE:-$root/.cache}

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Sets `rust_target` and `zig_target`.
choose_platform() {
    local cpu=${1#*-}
    cpu=${cpu%%-*}
    case $1 in
    linux-x86_64-gnu | linux-aarch64-gnu) rust_target=$cpu-unknown-linux-gnu zig_target=$cpu-linux-gnu.2.17 ;;
    linux-x86_64-musl | linux-aarch64-musl) rust_target=$cpu-unknown-linux-musl zig_target=$cpu-linux-musl ;;
    macos-x86_64 | macos-aarch64) rust_target=$cpu-apple-darwin zig_target=$cpu-macos.11.0 ;;
    windows-x86_64) rust_target=$cpu-pc-windows-gnu zig_target=$cpu-windows-gnu ;;
    *) die "there is no platform $1; docs/platforms.md lists them" ;;
    esac
}

# Installs conda-forge's packages in a folder of the cache, unless they are there: FOLDER ARGUMENT...
fetch_conda() {
    local prefix=$cache/$1
    shift
    [[ -e $prefix/fetched ]] && return
    command -v micromamba >/dev/null || die "install micromamba, to have this fetched from conda-forge: $*"
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
    touch "$prefix/fetched"
}

# Puts Zig and cargo-zigbuild on PATH.
use_zig() {
    local prefix=$cache/zig-0.15.2-0.24.0
    if [[ ! -e $prefix/fetched ]]; then
        python3 -m venv "$prefix"
        "$prefix/bin/pip" install --quiet --disable-pip-version-check ziglang==0.15.2 cargo-zigbuild==0.24.0
        ln -sf "$prefix"/lib/python*/site-packages/ziglang/zig "$prefix/bin/zig"
        touch "$prefix/fetched"
    fi
    export PATH=$prefix/bin:$PATH ZIG_GLOBAL_CACHE_DIR=$prefix/cache CARGO_ZIGBUILD_CACHE_DIR=$prefix/cache
}

#!/usr/bin/env bash
# Uses the packages as a user would, in a new project outside the checkout: platforms.sh DIST PLATFORM...
set -euo pipefail
source "$(dirname "$0")/../runtimes.sh"
(($# > 1)) || die "name the platforms in PLATFORMS"
dist=$1 dotnet=${DOTNET:-dotnet} sdk=$root/bindings/csharp
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export NUGET_PACKAGES=$work/packages
unset LD_LIBRARY_PATH

quietly() { "$@" >log 2>&1 || { cat log >&2 && die "failed: $*"; }; }

# Fails unless the program's output has this text, and it succeeds if that says so: TEXT COMMAND...
says() {
    (timeout 120 "${@:2}" || [[ $1 != passed* ]]) >log 2>&1 || { cat log >&2 && die "failed: ${*:2}"; }
    grep -qF "$1" log || { cat log >&2 && die "expected \"$1\" from: ${*:2}"; }
}

# It lists no feed, so nothing can come from anywhere but DIST.
cp "$sdk"/{global.json,nuget.config} .
quietly "$dotnet" nuget add source "$dist" --configfile nuget.config
for project in app hosted; do quietly "$dotnet" new console -o $project --no-restore; done
quietly "$dotnet" add app package RmqCore
quietly "$dotnet" add hosted package RmqCore.Hosting
cp "$sdk/tests/Smoke/Program.cs" app
# Another runtime's launcher would come from a feed, and its program must start here to find no library.
build=(-m:1 -c Release -p:UseAppHost=false -p:PlatformTarget=AnyCPU)
quietly "$dotnet" publish app "${build[@]}" -o portable
quietly "$dotnet" build hosted "${build[@]}" -o with-hosting
ls with-hosting/{RmqCore.Hosting.dll,runtimes} packages/rmqcore/*/{LICENSE,THIRD-PARTY-LICENSES.txt} >/dev/null

for platform; do
    choose_runtime "$platform"
    quietly "$dotnet" publish app "${build[@]}" -r "$runtime" --self-contained false -o "$runtime"
    cmp "$runtime/$packed" "portable/runtimes/$runtime/native/$packed"
    result="publishing for $runtime takes its library; nothing was run"
    case $platform in
    linux-x86_64-gnu)
        says "passed on linux-x64" "$dotnet" portable/app.dll
        says "passed on linux-x64" "$dotnet" "$runtime/app.dll"
        result="passed, portable and published for $runtime"
        ;;
    windows-x86_64)
        fetch_conda dotnet-8.0.15-windows --platform win-64 --no-deps dotnet-runtime=8.0.15
        says "passed on win-x64" "$root/tests/platforms/on" "$platform" \
            "$cache/dotnet-8.0.15-windows/dotnet/dotnet.exe" portable/app.dll
        result="passed under Wine"
        ;;
    esac
    [[ $platform == linux-x86_64-gnu ]] ||
        says "librmqcore.so cannot be loaded for linux-x64" "$dotnet" "$runtime/app.dll"
    echo "$platform: $result"
done

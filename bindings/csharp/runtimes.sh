# What .NET calls each platform. Scripts source this.
source "$(dirname "${BASH_SOURCE[0]}")/../../packaging/platforms.sh"

# Sets `runtime`, and the library's names as `built` and as `packed`: choose_runtime PLATFORM
choose_runtime() {
    choose_platform "$1"
    local cpu=x64
    [[ $1 == *-x86_64* ]] || cpu=arm64
    case $1 in
    *-gnu) runtime=linux-$cpu built=librmqcore.so.1 packed=librmqcore.so ;;
    *-musl) runtime=linux-musl-$cpu built=librmqcore.so.1 packed=librmqcore.so ;;
    macos-*) runtime=osx-$cpu built=librmqcore.1.dylib packed=librmqcore.dylib ;;
    windows-*) runtime=win-$cpu built=rmqcore.dll packed=librmqcore.dll ;;
    esac
}

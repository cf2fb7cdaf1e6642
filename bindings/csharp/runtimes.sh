# What .NET calls each platform. Scripts source this.
source "$(dirname "${BASH_SOURCE[0]}")/../../packaging/platforms.sh"

# Sets `runtime`, and `library`, the file's name in the package: choose_runtime PLATFORM
choose_runtime() {
    choose_platform "$1"
    local cpu=x64
    [[ $1 == *-x86_64* ]] || cpu=arm64
    case $1 in
    *-gnu) runtime=linux-$cpu library=librmqcore.so ;;
    *-musl) runtime=linux-musl-$cpu library=librmqcore.so ;;
    macos-*) runtime=osx-$cpu library=librmqcore.dylib ;;
    windows-*) runtime=win-$cpu library=rmqcore.dll ;;
    esac
}

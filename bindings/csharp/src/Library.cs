using System.Reflection;
using System.Runtime.InteropServices;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>The native library, which is loaded on first use.</summary>
public static class Library
{
    internal static readonly string SdkVersion =
        typeof(Library).Assembly.GetCustomAttribute<AssemblyInformationalVersionAttribute>()!.InformationalVersion;

    /// <summary>The native library's release, such as <c>0.1.0</c>.</summary>
    /// <exception cref="DllNotFoundException">The library is missing or too old.</exception>
    public static unsafe string Version
    {
        get
        {
            Load();
            return Marshal.PtrToStringUTF8((nint)Native.rmq_library_version())!;
        }
    }

    private static (string File, string SearchPath) Names =>
        OperatingSystem.IsWindows() ? ("librmqcore.dll", "PATH")
        : OperatingSystem.IsMacOS() ? ("librmqcore.dylib", "DYLD_LIBRARY_PATH")
        : ("librmqcore.so", "LD_LIBRARY_PATH");

    private static string Fix =>
        "`make packages-all` packs it for linux-x64, linux-arm64, linux-musl-x64, linux-musl-arm64, win-x64, osx-x64 and osx-arm64, "
        + "and `make packages` for one of them. Install a package that has this runtime and publish for it, "
        + $"or put {Names.File} beside the application or name its folder in {Names.SearchPath}.";

    internal static void Load()
    {
        if (!Environment.Is64BitProcess)
        {
            throw new PlatformNotSupportedException($"RmqCore needs a 64-bit process, and this one is {RuntimeInformation.RuntimeIdentifier}. Build for x64 or arm64.");
        }

        uint found;
        try
        {
            found = Native.rmq_abi_version();
        }
        catch (Exception error) when (error is DllNotFoundException or BadImageFormatException)
        {
            throw new DllNotFoundException($"{Names.File} cannot be loaded for {RuntimeInformation.RuntimeIdentifier}. {Fix}", error);
        }

        if (found < Native.RMQ_ABI_VERSION)
        {
            throw new DllNotFoundException($"{Names.File} has ABI version {found}, and {Native.RMQ_ABI_VERSION} or later is needed. {Fix}");
        }
    }

    internal static unsafe rmq_user_agent_t UserAgent(Arena arena) =>
        new() { size = (uint)sizeof(rmq_user_agent_t), language = arena.Text("csharp"), version = arena.Text(SdkVersion) };
}

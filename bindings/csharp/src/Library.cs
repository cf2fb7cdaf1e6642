using System.Reflection;
using System.Runtime.InteropServices;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>The native library, which is loaded on first use.</summary>
public static class Library
{
    private const string Fix = "The RmqCore package carries it for the platform that it was packed on; "
        + "elsewhere, put librmqcore.so beside the application or name its folder in LD_LIBRARY_PATH.";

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

    internal static void Load()
    {
        if (!OperatingSystem.IsLinux() || !Environment.Is64BitProcess)
        {
            throw new PlatformNotSupportedException("RmqCore needs 64-bit Linux.");
        }

        uint found;
        try
        {
            found = Native.rmq_abi_version();
        }
        catch (DllNotFoundException error)
        {
            throw new DllNotFoundException($"librmqcore.so cannot be loaded for {RuntimeInformation.RuntimeIdentifier}. {Fix}", error);
        }

        if (found < Native.RMQ_ABI_VERSION)
        {
            throw new DllNotFoundException($"librmqcore.so has ABI version {found}, and {Native.RMQ_ABI_VERSION} or later is needed. {Fix}");
        }
    }

    internal static unsafe rmq_user_agent_t UserAgent(Arena arena) =>
        new() { size = (uint)sizeof(rmq_user_agent_t), language = arena.Text("csharp"), version = arena.Text(SdkVersion) };
}

using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace RmqCore.Interop;

/// <summary>Turns the core's return codes into exceptions.</summary>
internal static unsafe class Errors
{
    [ThreadStatic]
    private static rmq_error_t[]? t_detail;

    /// <summary>What this thread's last call filled in. It is 4 KiB, so each thread keeps one.</summary>
    public static ref rmq_error_t Detail => ref (t_detail ??= [new() { size = (uint)sizeof(rmq_error_t) }])[0];

    public static ref rmq_error_t NoDetail => ref Unsafe.NullRef<rmq_error_t>();

    public static void Check(int code)
    {
        if (code != Native.RMQ_OK)
        {
            throw Last();
        }
    }

    public static RmqException Last()
    {
        fixed (rmq_error_t* detail = &Detail)
        {
            return From(detail->code, detail->rocketmq_code, detail->flags, Marshal.PtrToStringUTF8((nint)detail->message)!);
        }
    }

    public static RmqException From(int code, int rocketMqCode, uint flags, string message) =>
        new((ErrorCode)code, message, rocketMqCode, (flags & Native.RMQ_FLAG_RETRIABLE) != 0);
}

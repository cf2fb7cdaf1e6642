using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Text;
using System.Text.Json;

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

/// <summary>Reads what the core writes into a caller's buffer.</summary>
internal static class Results
{
    public delegate int Writer(Span<byte> buffer, nuint capacity, out nuint length);

    /// <summary>Null if the key has no value.</summary>
    public static byte[]? Bytes(Writer write)
    {
        Span<byte> buffer = stackalloc byte[1024];
        nuint length;
        int code;
        while ((code = write(buffer, (nuint)buffer.Length, out length)) == Native.RMQ_ERR_BUFFER_TOO_SMALL)
        {
            buffer = new byte[length + 1];
        }

        if (code == Native.RMQ_ERR_NO_VALUE)
        {
            return null;
        }

        Errors.Check(code);
        return buffer[..(int)length].ToArray();
    }

    public static string? Text(Writer write) => Bytes(write) is { } bytes ? Encoding.UTF8.GetString(bytes) : null;

    public static JsonElement Json(Writer write) => Parse(Bytes(write));

    public static JsonElement Parse(ReadOnlySpan<byte> json)
    {
        var reader = new Utf8JsonReader(json);
        return JsonElement.ParseValue(ref reader);
    }

    public static string Text(this JsonElement json, string name) => json.GetProperty(name).GetString()!;

    public static T[] List<T>(this JsonElement json, string name, Func<JsonElement, T> read) =>
        json.GetProperty(name).EnumerateArray().Select(read).ToArray();

    public static string[] Texts(this JsonElement json, string name) => json.List(name, item => item.GetString()!);

    public static Dictionary<string, string> TextsByName(this JsonElement json) =>
        json.EnumerateObject().ToDictionary(entry => entry.Name, entry => entry.Value.GetString()!);
}

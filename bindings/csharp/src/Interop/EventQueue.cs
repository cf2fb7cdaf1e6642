using System.Buffers;
using System.Runtime.InteropServices;
using System.Text;

namespace RmqCore.Interop;

/// <summary>One of the core's queues, with the buffer that its only reader polls into.</summary>
internal sealed class EventQueue
{
    [ThreadStatic]
    private static EventQueue? t_idle;

    // Words, since the core wants the buffer aligned.
    private readonly ulong[] _buffer;

    public EventQueue(int bufferSize)
    {
        _buffer = new ulong[bufferSize / sizeof(ulong)];
        // All clients share one queue, which the sends that wait in one producer must not fill. The core bounds those.
        Errors.Check(Native.rmq_queue_new(uint.MaxValue, out QueueHandle handle));
        Handle = handle;
    }

    public delegate void Visitor(EventView view);

    public QueueHandle Handle { get; }

    /// <summary>An empty queue for a blocking call. A thread keeps one, which is finalized after the thread has ended.</summary>
    public static EventQueue RentForThisThread()
    {
        EventQueue events = t_idle ?? new(bufferSize: 1 << 10);
        t_idle = null;
        return events;
    }

    public void ReturnToThisThread() => t_idle = this;

    /// <summary>Visits as many events as one poll gives.</summary>
    /// <returns>False if there was none.</returns>
    public bool Poll(int timeoutMs, Visitor visit) => Poll(timeoutMs, visit, _buffer);

    private bool Poll(int timeoutMs, Visitor visit, ulong[] words)
    {
        Span<byte> buffer = MemoryMarshal.AsBytes(words.AsSpan());
        int code = Native.rmq_queue_poll(Handle, timeoutMs, buffer, (nuint)buffer.Length, out nuint length);
        if (code == Native.RMQ_ERR_BUFFER_TOO_SMALL)
        {
            ulong[] larger = ArrayPool<ulong>.Shared.Rent((int)(length / sizeof(ulong)));
            bool found = Poll(0, visit, larger);
            ArrayPool<ulong>.Shared.Return(larger);
            return found;
        }

        Errors.Check(code);
        for (Span<byte> rest = buffer[..(int)length]; !rest.IsEmpty;)
        {
            int size = (int)new EventView(rest).Head.size;
            visit(new EventView(rest[..size]));
            rest = rest[size..];
        }

        return length > 0;
    }
}

/// <summary>Copies what it needs out of an event, whose memory is about to be reused.</summary>
internal delegate T Decoder<out T>(EventView view);

/// <summary>An event or a delivery: a struct, followed by the bytes that its spans point to.</summary>
internal readonly ref struct EventView(ReadOnlySpan<byte> bytes)
{
    private readonly ReadOnlySpan<byte> _bytes = bytes;

    public ref readonly rmq_event_t Head => ref As<rmq_event_t>();

    public ref readonly T As<T>()
        where T : unmanaged => ref MemoryMarshal.AsRef<T>(_bytes);

    public EventView At(uint offset) => new(_bytes[(int)offset..]);

    public ReadOnlySpan<T> Array<T>(rmq_span_t span)
        where T : unmanaged => MemoryMarshal.Cast<byte, T>(_bytes[(int)span.offset..])[..(int)span.len];

    public ReadOnlySpan<byte> Bytes(rmq_span_t span) => _bytes.Slice((int)span.offset, (int)span.len);

    public string Text(rmq_span_t span) => Encoding.UTF8.GetString(Bytes(span));

    public string? OptionalText(rmq_span_t span) => span.offset == 0 ? null : Text(span);

    public RmqException Error() => Errors.From(Head.code, Head.rocketmq_code, Head.flags, Text(Head.data));
}

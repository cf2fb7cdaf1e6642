using System.Runtime.InteropServices;
using System.Text;

namespace RmqCore.Interop;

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

using System.Collections.ObjectModel;
using System.Text;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>
/// A message to send. A message group, a delivery time, a priority, a lite topic and a transaction exclude each other,
/// and must suit the topic's type. A send copies it before it returns, unless a send hook awaits first.
/// </summary>
public sealed record Message
{
    /// <summary>A message of any bytes, at least one, for the producer's only configured topic.</summary>
    public Message(ReadOnlyMemory<byte> body) => Body = body;

    /// <summary>A message of text, sent as UTF-8, for the producer's only configured topic.</summary>
    public Message(string body) => Body = Encoding.UTF8.GetBytes(body);

    /// <summary>A message of any bytes, at least one.</summary>
    public Message(string topic, ReadOnlyMemory<byte> body) => (Topic, Body) = (topic, body);

    /// <summary>A message of text, sent as UTF-8.</summary>
    public Message(string topic, string body) => (Topic, Body) = (topic, Encoding.UTF8.GetBytes(body));

    /// <summary>Where it goes. Null means the producer's only configured topic.</summary>
    public string? Topic { get; init; }

    /// <summary>What it carries.</summary>
    public ReadOnlyMemory<byte> Body { get; init; }

    /// <summary>What a tag filter matches.</summary>
    public string? Tag { get; init; }

    /// <summary>What an operator can look it up by.</summary>
    public IReadOnlyList<string> Keys { get; init; } = [];

    /// <summary>What an SQL filter matches.</summary>
    public IReadOnlyDictionary<string, string> Properties { get; init; } = ReadOnlyDictionary<string, string>.Empty;

    /// <summary>By convention a W3C <c>traceparent</c>, such as <c>Activity.Id</c>.</summary>
    public string? TraceContext { get; init; }

    /// <summary>Makes it a FIFO message, in order with the others of this group.</summary>
    public string? MessageGroup { get; init; }

    /// <summary>Makes it a delayed message, due at this time.</summary>
    public DateTimeOffset? DeliverAt { get; init; }

    /// <summary>Makes it a priority message; higher comes first.</summary>
    public int? Priority { get; init; }

    /// <summary>Makes it a lite message, for this lite topic of <see cref="Topic"/>.</summary>
    public string? LiteTopic { get; init; }

    internal unsafe int Submit(ClientHandle client, uint flags, Arena arena, QueueHandle queue, ulong tag)
    {
        fixed (byte* body = Body.Span)
        {
            rmq_message_v2_t whole = ToNative(arena, body, flags);
            return Native.rmq_client_enqueue_async(client, in whole.message, out _, queue, tag);
        }
    }

    internal unsafe rmq_message_v2_t ToNative(Arena arena, byte* pinnedBody, uint flags)
    {
        ArgumentOutOfRangeException.ThrowIfNegative(Priority ?? 0, nameof(Priority));
        (int keyCount, int propertyCount) = (Keys.Count, Properties.Count);
        var message = new rmq_message_t
        {
            size = (uint)sizeof(rmq_message_v2_t),
            flags = flags | (Priority is null ? 0 : Native.RMQ_MESSAGE_HAS_PRIORITY),
            topic = arena.OptionalText(Topic),
            body = new() { ptr = pinnedBody, len = (nuint)Body.Length },
            tag = arena.OptionalText(Tag),
            message_group = arena.OptionalText(MessageGroup),
            trace_context = arena.OptionalText(TraceContext),
            keys = arena.Allocate<rmq_str_t>(keyCount),
            properties = arena.Allocate<rmq_pair_t>(propertyCount),
            deliver_at_ms = DeliverAt is { } due ? RoundUp(due) : 0,
            priority = (uint)(Priority ?? 0),
        };

        // Through spans, so that a collection that grows meanwhile throws rather than overruns.
        var keys = new Span<rmq_str_t>(message.keys, keyCount);
        foreach (string key in Keys)
        {
            keys[(int)message.key_count++] = arena.Text(key, nameof(Keys));
        }

        var properties = new Span<rmq_pair_t>(message.properties, propertyCount);
        foreach (KeyValuePair<string, string> property in Properties)
        {
            properties[(int)message.property_count++] = arena.Pair(property);
        }

        return new() { message = message, lite_topic = arena.OptionalText(LiteTopic) };
    }

    // Never early, and never zero, which would mean that it is not delayed.
    private static long RoundUp(DateTimeOffset due)
    {
        long milliseconds = due.ToUnixTimeMilliseconds() + Math.Sign(due.UtcTicks % TimeSpan.TicksPerMillisecond);
        return milliseconds == 0 ? 1 : milliseconds;
    }
}

/// <summary>The server's confirmation of a message.</summary>
public sealed class SendReceipt
{
    /// <summary>An empty receipt, for a fake producer to fill in.</summary>
    public SendReceipt()
    {
    }

    internal SendReceipt(EventView view, rmq_span_t messageId, rmq_span_t topic, long offset, rmq_span_t recallHandle) =>
        (MessageId, Topic, Offset, RecallHandle) = (view.Text(messageId), view.Text(topic), offset, view.OptionalText(recallHandle));

    /// <summary>The id that consumers see.</summary>
    public string MessageId { get; init; } = "";

    /// <summary>The topic that stores it.</summary>
    public string Topic { get; init; } = "";

    /// <summary>Its position in its queue.</summary>
    public long Offset { get; init; }

    /// <summary>For a delayed message, what <see cref="Producer.RecallAsync"/> takes.</summary>
    public string? RecallHandle { get; init; }

    internal byte[] Transaction { get; private init; } = [];

    /// <summary>The id and the topic.</summary>
    public override string ToString() => $"message {MessageId} of {Topic}";

    internal static SendReceipt Read(EventView view)
    {
        ref readonly rmq_sent_event_t sent = ref view.As<rmq_sent_event_t>();
        return new(view, sent.message_id, sent.topic, sent.offset, sent.recall_handle) { Transaction = view.Bytes(sent.transaction).ToArray() };
    }
}

using System.Collections.ObjectModel;
using System.Text;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>A message that has arrived. It owns its memory, and a test of a listener can make one.</summary>
public sealed class ReceivedMessage
{
    private static string s_lastBroker = "";

    /// <summary>The id that the sender was given. It is the same in every delivery.</summary>
    public string MessageId { get; init; } = "";

    /// <summary>Where it was sent.</summary>
    public string Topic { get; init; } = "";

    /// <summary>What it carries, checked against its digest and inflated.</summary>
    public ReadOnlyMemory<byte> Body { get; init; }

    /// <summary>The body, read as UTF-8.</summary>
    public string Text => Encoding.UTF8.GetString(Body.Span);

    /// <inheritdoc cref="Message.Tag"/>
    public string? Tag { get; init; }

    /// <inheritdoc cref="Message.Keys"/>
    public IReadOnlyList<string> Keys { get; init; } = [];

    /// <inheritdoc cref="Message.Properties"/>
    public IReadOnlyDictionary<string, string> Properties { get; init; } = ReadOnlyDictionary<string, string>.Empty;

    /// <inheritdoc cref="Message.TraceContext"/>
    public string? TraceContext { get; init; }

    /// <summary>The group of a FIFO message.</summary>
    public string? MessageGroup { get; init; }

    /// <summary>When a delayed message was due.</summary>
    public DateTimeOffset? DeliverAt { get; init; }

    /// <summary>The priority of a priority message.</summary>
    public int? Priority { get; init; }

    /// <summary>The lite topic of a lite message.</summary>
    public string? LiteTopic { get; init; }

    /// <summary>For a dead letter, the topic that it was sent to. Only a pull consumer learns it from a stock server.</summary>
    public string? OriginalTopic { get; init; }

    /// <summary>For a dead letter, the id that its sender was given.</summary>
    public string? OriginalMessageId { get; init; }

    /// <summary>When the broker stored it, if that is known.</summary>
    public DateTimeOffset? StoredAt { get; init; }

    /// <summary>When it was sent, if that is known.</summary>
    public DateTimeOffset? BornAt { get; init; }

    /// <summary>The host that sent it, if that is known.</summary>
    public string? BornHost { get; init; }

    /// <summary>1 on the first delivery.</summary>
    public int DeliveryAttempt { get; init; }

    /// <summary>The name of the broker that it came from.</summary>
    public string Broker { get; init; } = "";

    /// <summary>The number of its queue on that broker.</summary>
    public int QueueId { get; init; }

    /// <summary>Its position in that queue.</summary>
    public long QueueOffset { get; init; }

    /// <summary>Its topic, broker and queue number, as a <see cref="PullConsumer"/> takes them.</summary>
    public TopicQueue Queue => new(Topic, Broker, QueueId);

    /// <summary>For a push listener, its consumer's <see cref="RmqClient.ClosingToken"/>. Elsewhere it never fires.</summary>
    public CancellationToken ClosingToken { get; init; }

    internal byte[] Receipt { get; set; } = [];

    /// <summary>The id and the topic.</summary>
    public override string ToString() => $"message {string.Concat(MessageId.Select(static c => char.IsControl(c) ? '?' : c))} of {Topic}";

    internal static ReceivedMessage ReadOne(EventView view) => ReadOne(view, CancellationToken.None);

    internal static ReceivedMessage ReadOne(EventView view, CancellationToken closing) =>
        Read(view.At(view.As<rmq_messages_event_t>().deliveries.offset), closing);

    internal static IReadOnlyList<ReceivedMessage> ReadAll(EventView view, CancellationToken closing)
    {
        rmq_span_t deliveries = view.As<rmq_messages_event_t>().deliveries;
        var messages = new ReceivedMessage[deliveries.len];
        for (uint index = 0, offset = deliveries.offset; index < deliveries.len; index++)
        {
            EventView delivery = view.At(offset);
            messages[index] = Read(delivery, closing);
            offset += delivery.As<rmq_delivery_t>().size;
        }

        return messages;
    }

    internal static unsafe ReceivedMessage[] ReadAll(BatchHandle batch, nuint count)
    {
        if (count == 0)
        {
            return [];
        }

        rmq_delivery_t* delivery;
        Errors.Check(Native.rmq_batch_get(batch, 0, &delivery));
        var messages = new ReceivedMessage[count];
        for (int index = 0; index < messages.Length; index++, delivery = (rmq_delivery_t*)((byte*)delivery + delivery->size))
        {
            messages[index] = Read(new EventView(new ReadOnlySpan<byte>(delivery, (int)delivery->size)), CancellationToken.None);
        }

        return messages;
    }

    private static ReceivedMessage Read(EventView view, CancellationToken closing)
    {
        ref readonly rmq_delivery_t delivery = ref view.As<rmq_delivery_t>();
        string[] texts = Texts(view, delivery.properties);
        Dictionary<string, string>? properties = null;
        for (int index = 0; index < texts.Length; index += 2)
        {
            (properties ??= new(texts.Length / 2))[texts[index]] = texts[index + 1];
        }

        return new()
        {
            MessageId = view.Text(delivery.message_id),
            Topic = view.Text(delivery.topic),
            Body = view.Bytes(delivery.body).ToArray(),
            Tag = view.OptionalText(delivery.tag),
            Keys = Texts(view, delivery.keys),
            Properties = properties?.AsReadOnly() ?? ReadOnlyDictionary<string, string>.Empty,
            TraceContext = view.OptionalText(delivery.trace_context),
            MessageGroup = view.OptionalText(delivery.message_group),
            DeliverAt = Time(delivery.deliver_at_ms),
            Priority = delivery.priority < 0 ? null : delivery.priority,
            LiteTopic = view.OptionalText(delivery.lite_topic),
            OriginalTopic = view.OptionalText(delivery.original_topic),
            OriginalMessageId = view.OptionalText(delivery.original_message_id),
            StoredAt = Time(delivery.stored_at_ms),
            BornAt = Time(delivery.born_at_ms),
            BornHost = view.OptionalText(delivery.born_host),
            DeliveryAttempt = (int)delivery.delivery_attempt,
            Broker = BrokerName(view.Bytes(delivery.broker)),
            QueueId = delivery.queue_id,
            QueueOffset = delivery.queue_offset,
            ClosingToken = closing,
            Receipt = view.Bytes(delivery.receipt).ToArray(),
        };
    }

    // Messages come in runs from one broker, so they can share one string.
    private static string BrokerName(ReadOnlySpan<byte> name)
    {
        string last = s_lastBroker;
        return Ascii.Equals(name, last) ? last : s_lastBroker = Encoding.UTF8.GetString(name);
    }

    private static string[] Texts(EventView view, rmq_span_t array)
    {
        ReadOnlySpan<rmq_span_t> spans = view.Array<rmq_span_t>(array);
        string[] texts = spans.IsEmpty ? [] : new string[spans.Length];
        for (int index = 0; index < texts.Length; index++)
        {
            texts[index] = view.Text(spans[index]);
        }

        return texts;
    }

    // The sender chose the time, so it may be one that .NET cannot hold.
    private static DateTimeOffset? Time(long milliseconds) =>
        milliseconds <= 0 ? null : DateTimeOffset.FromUnixTimeMilliseconds(Math.Min(milliseconds, DateTimeOffset.MaxValue.ToUnixTimeMilliseconds()));
}

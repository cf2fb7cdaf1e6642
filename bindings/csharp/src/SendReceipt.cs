using RmqCore.Interop;

namespace RmqCore;

/// <summary>The server's confirmation of a message.</summary>
public sealed class SendReceipt
{
    internal SendReceipt(EventView view, rmq_span_t messageId, rmq_span_t topic, long offset, rmq_span_t recallHandle) =>
        (MessageId, Topic, Offset, RecallHandle) = (view.Text(messageId), view.Text(topic), offset, view.OptionalText(recallHandle));

    /// <summary>The id that consumers see.</summary>
    public string MessageId { get; }

    /// <summary>The topic that stores it.</summary>
    public string Topic { get; }

    /// <summary>Its position in its queue.</summary>
    public long Offset { get; }

    /// <summary>For a delayed message, what <see cref="Producer.RecallAsync"/> takes.</summary>
    public string? RecallHandle { get; }

    internal byte[] Transaction { get; private init; } = [];

    /// <summary>The id and the topic.</summary>
    public override string ToString() => $"message {MessageId} of {Topic}";

    internal static SendReceipt Read(EventView view)
    {
        ref readonly rmq_sent_event_t sent = ref view.As<rmq_sent_event_t>();
        return new(view, sent.message_id, sent.topic, sent.offset, sent.recall_handle) { Transaction = view.Bytes(sent.transaction).ToArray() };
    }
}

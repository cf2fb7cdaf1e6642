using RmqCore.Diagnostics;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>What all kinds of consumer offer.</summary>
public abstract class Consumer : RmqClient, IConsumer
{
    private protected Consumer(Config config)
        : base(config) => Instrumentation = new(ClientId, config.Get("group"), Notifier);

    private protected Instrumentation Instrumentation { get; }

    /// <summary>
    /// Handles a message from a receive or a poll under a <c>process</c> span that continues the sender's trace, and records
    /// its metrics. It acks nothing. For a push listener, <see cref="ConfigBuilder.EnableTelemetry"/> does this.
    /// </summary>
    /// <param name="message">What has arrived.</param>
    /// <param name="handler">If it throws, the span has failed, and so has this call.</param>
    /// <param name="cancellationToken">Passed to the handler.</param>
    public Task ProcessAsync(ReceivedMessage message, Func<ReceivedMessage, CancellationToken, Task> handler, CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(message);
        ArgumentNullException.ThrowIfNull(handler);
        return Instrumentation.ProcessAsync(message, HandleAsync, cancellationToken);

        async Task<ConsumeOutcome> HandleAsync(ReceivedMessage passed, CancellationToken token)
        {
            await handler(passed, token).ConfigureAwait(false);
            return ConsumeOutcome.Success;
        }
    }

    /// <inheritdoc cref="Update.Subscribe"/>
    public Task SubscribeAsync(string topic, Filter? filter = null, CancellationToken cancellationToken = default) =>
        UpdateAsync([Update.Subscribe(topic, filter)], cancellationToken);

    /// <inheritdoc cref="Update.Unsubscribe"/>
    public Task UnsubscribeAsync(string topic, CancellationToken cancellationToken = default) =>
        UpdateAsync([Update.Unsubscribe(topic)], cancellationToken);

    /// <summary>Adds a lite topic to a push or simple consumer that has <c>lite=true</c>.</summary>
    /// <param name="liteTopic">Its name within the consumer's topic.</param>
    /// <param name="from">Moves the whole group's offset in that lite topic. It cannot be a time.</param>
    /// <param name="cancellationToken">Ends the wait.</param>
    public Task SubscribeLiteAsync(string liteTopic, Position? from = null, CancellationToken cancellationToken = default)
    {
        from ??= Position.Committed;
        return RunAsync(
            (arena, queue, tag) => Native.rmq_client_subscribe_lite_async(Handle, arena.Text(liteTopic), from.Kind, from.Value, queue, tag), cancellationToken);
    }

    /// <summary>Stops consuming a lite topic.</summary>
    public Task UnsubscribeLiteAsync(string liteTopic, CancellationToken cancellationToken = default) =>
        RunAsync((arena, queue, tag) => Native.rmq_client_unsubscribe_lite_async(Handle, arena.Text(liteTopic), queue, tag), cancellationToken);

    /// <summary>The lite topics that it subscribes to now.</summary>
    public IReadOnlyList<string> GetLiteTopics() =>
        Results.Text((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_client_get_lite_topics(Handle, buffer, size, out length))!
            .Split('\n', StringSplitOptions.RemoveEmptyEntries);
}

/// <summary>The language of a filter.</summary>
public enum FilterType
{
    /// <summary>Tags joined by <c>||</c>, or <c>*</c> for all.</summary>
    Tag = (int)Native.RMQ_FILTER_TAG,

    /// <summary>A condition on the message's properties.</summary>
    Sql92 = (int)Native.RMQ_FILTER_SQL92,
}

/// <summary>Which of a topic's messages a consumer gets.</summary>
public sealed record Filter
{
    private Filter(FilterType type, string expression) => (Type, Expression) = (type, expression);

    /// <summary>The language of the expression.</summary>
    public FilterType Type { get; }

    /// <summary>What the server evaluates.</summary>
    public string Expression { get; }

    /// <summary>Every message.</summary>
    public static Filter All { get; } = Tag("*");

    /// <summary>Messages with one of these tags, as in <c>paid || shipped</c>.</summary>
    public static Filter Tag(string expression) => new(FilterType.Tag, expression);

    /// <summary>Messages whose properties meet a condition, as in <c>amount > 100</c>.</summary>
    public static Filter Sql92(string expression) => new(FilterType.Sql92, expression);
}

using System.Collections.Immutable;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>A listener's result for a message. <see cref="ConsumeOutcome"/> has these and more.</summary>
public enum ConsumeResult
{
    /// <summary>It is nacked: redelivered by the group's retry policy, until it goes to the dead-letter queue.</summary>
    Failure,

    /// <summary>It is acknowledged.</summary>
    Success,
}

/// <summary>Consumes one message. If it throws, the exception is logged and that message has failed.</summary>
/// <param name="message">What has arrived.</param>
/// <param name="cancellationToken">Fires when the client has closed, and so no longer waits for the result.</param>
public delegate Task<ConsumeResult> MessageListener(ReceivedMessage message, CancellationToken cancellationToken);

/// <summary>Wraps each call of the listener.</summary>
/// <param name="message">What has arrived.</param>
/// <param name="next">Calls the later hooks and the listener.</param>
/// <param name="cancellationToken">The listener's token. A hook may pass on another, such as one with a deadline.</param>
public delegate Task<ConsumeResult> ConsumeHook(ReceivedMessage message, MessageListener next, CancellationToken cancellationToken);

/// <inheritdoc cref="MessageListener"/>
public delegate Task<ConsumeOutcome> OutcomeListener(ReceivedMessage message, CancellationToken cancellationToken);

/// <inheritdoc cref="ConsumeHook"/>
public delegate Task<ConsumeOutcome> OutcomeHook(ReceivedMessage message, OutcomeListener next, CancellationToken cancellationToken);

/// <summary>Consumes a batch, and returns an outcome for each message, in order. If it throws, the exception is logged and all have failed.</summary>
/// <param name="messages">Up to <c>listener.batch-size</c>, or what has arrived in <c>listener.batch-wait</c>.</param>
/// <param name="cancellationToken">Fires when the client has closed, and so no longer waits for the outcomes.</param>
public delegate Task<IReadOnlyList<ConsumeOutcome>> BatchListener(IReadOnlyList<ReceivedMessage> messages, CancellationToken cancellationToken);

/// <summary>
/// Fetches by itself, and calls a listener on the thread pool, up to <c>consumption-thread-count</c> times at
/// once. It runs until it is closed, even if nothing refers to it.
/// </summary>
public sealed class PushConsumer : Consumer, IPushConsumer
{
    private ImmutableArray<OutcomeHook> _hooks = [];

    /// <summary>Makes a consumer. Nothing connects until <see cref="RmqClient.StartAsync"/>.</summary>
    public PushConsumer(Config config, MessageListener listener)
        : this(config)
    {
        ArgumentNullException.ThrowIfNull(listener);
        OutcomeListener converted = async (message, token) => await listener(message, token).ConfigureAwait(false);
        // Without hooks the conversion is skipped, since it costs a task for each message.
        ServeEach(async message => Answer.From(_hooks.IsEmpty
            ? await listener(message, Ended).ConfigureAwait(false)
            : await ConsumeHooks.Run(_hooks, converted, message, Ended).ConfigureAwait(false)));
    }

    /// <inheritdoc cref="PushConsumer(Config, MessageListener)"/>
    public PushConsumer(Action<ConfigBuilder> configure, MessageListener listener)
        : this(ConfigBuilder.Build(ClientType.PushConsumer, configure), listener)
    {
    }

    /// <inheritdoc cref="PushConsumer(Config, MessageListener)"/>
    public PushConsumer(Config config, OutcomeListener listener)
        : this(config)
    {
        ArgumentNullException.ThrowIfNull(listener);
        ServeEach(async message => Answer.From(await ConsumeHooks.Run(_hooks, listener, message, Ended).ConfigureAwait(false)));
    }

    /// <inheritdoc cref="PushConsumer(Config, MessageListener)"/>
    public PushConsumer(Action<ConfigBuilder> configure, OutcomeListener listener)
        : this(ConfigBuilder.Build(ClientType.PushConsumer, configure), listener)
    {
    }

    private PushConsumer(Config config)
        : base(Config.Require(ClientType.PushConsumer, config))
    {
        if (config.HasTelemetry)
        {
            AddOutcomeHook(Instrumentation.ProcessAsync);
        }
    }

    /// <summary>Makes a consumer and starts it.</summary>
    public static Task<PushConsumer> ConnectAsync(Config config, MessageListener listener, CancellationToken cancellationToken = default) =>
        StartNewAsync(new PushConsumer(config, listener), cancellationToken);

    /// <inheritdoc cref="ConnectAsync(Config, MessageListener, CancellationToken)"/>
    public static Task<PushConsumer> ConnectAsync(Action<ConfigBuilder> configure, MessageListener listener, CancellationToken cancellationToken = default) =>
        StartNewAsync(new PushConsumer(configure, listener), cancellationToken);

    /// <inheritdoc cref="ConnectAsync(Config, MessageListener, CancellationToken)"/>
    public static Task<PushConsumer> ConnectAsync(Config config, OutcomeListener listener, CancellationToken cancellationToken = default) =>
        StartNewAsync(new PushConsumer(config, listener), cancellationToken);

    /// <inheritdoc cref="ConnectAsync(Config, MessageListener, CancellationToken)"/>
    public static Task<PushConsumer> ConnectAsync(Action<ConfigBuilder> configure, OutcomeListener listener, CancellationToken cancellationToken = default) =>
        StartNewAsync(new PushConsumer(configure, listener), cancellationToken);

    /// <summary>Makes a consumer whose listener takes batches. Nothing connects until <see cref="RmqClient.StartAsync"/>.</summary>
    public static PushConsumer CreateBatched(Config config, BatchListener listener)
    {
        ArgumentNullException.ThrowIfNull(listener);
        var consumer = new PushConsumer(config);
        consumer.ServeBatches(listener);
        return consumer;
    }

    /// <inheritdoc cref="CreateBatched(Config, BatchListener)"/>
    public static PushConsumer CreateBatched(Action<ConfigBuilder> configure, BatchListener listener) =>
        CreateBatched(ConfigBuilder.Build(ClientType.PushConsumer, configure), listener);

    /// <summary>Makes a consumer whose listener takes batches, and starts it.</summary>
    public static Task<PushConsumer> ConnectBatchedAsync(Config config, BatchListener listener, CancellationToken cancellationToken = default) =>
        StartNewAsync(CreateBatched(config, listener), cancellationToken);

    /// <inheritdoc cref="ConnectBatchedAsync(Config, BatchListener, CancellationToken)"/>
    public static Task<PushConsumer> ConnectBatchedAsync(Action<ConfigBuilder> configure, BatchListener listener, CancellationToken cancellationToken = default) =>
        StartNewAsync(CreateBatched(configure, listener), cancellationToken);

    /// <summary>
    /// Like <see cref="AddOutcomeHook"/>, for a hook that sees every outcome but a success as <see cref="ConsumeResult.Failure"/>.
    /// If it returns that failure, the listener's outcome stands.
    /// </summary>
    public void AddConsumeHook(ConsumeHook hook)
    {
        ArgumentNullException.ThrowIfNull(hook);
        AddOutcomeHook(ConsumeHooks.Convert(hook));
    }

    /// <summary>
    /// Wraps every call of the listener from now on. The first hook added is the outermost. For a batch it is called
    /// for each message, and <c>next</c> completes once the listener has had the whole batch.
    /// </summary>
    public void AddOutcomeHook(OutcomeHook hook)
    {
        ArgumentNullException.ThrowIfNull(hook);
        ImmutableInterlocked.Update(ref _hooks, all => all.Add(hook));
    }

    private void ServeEach(Func<ReceivedMessage, Task<Answer>> respond) =>
        Serve(Native.RMQ_EVENT_CONSUME, "the listener", view => ReceivedMessage.ReadOne(view, ClosingToken), respond);

    private void ServeBatches(BatchListener listener) =>
        Serve(Native.RMQ_EVENT_CONSUME_BATCH, "the listener", view => ReceivedMessage.ReadAll(view, ClosingToken), async messages =>
            Answer.From(await ConsumeHooks.RunBatch(_hooks, listener, messages, Ended).ConfigureAwait(false)));
}

using System.Collections.Immutable;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>A listener's result for a message.</summary>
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

/// <summary>
/// Fetches by itself, and calls a listener on the thread pool, for up to <c>consumption-thread-count</c> messages at
/// once. It runs until it is closed, even if nothing refers to it.
/// </summary>
public sealed class PushConsumer : Consumer
{
    private readonly MessageListener _listener;
    private ImmutableArray<ConsumeHook> _hooks = [];

    /// <summary>Makes a consumer. Nothing connects until <see cref="RmqClient.StartAsync"/>.</summary>
    public PushConsumer(Config config, MessageListener listener)
        : base(Config.Require(ClientType.PushConsumer, config))
    {
        ArgumentNullException.ThrowIfNull(listener);
        _listener = listener;
        Serve(Native.RMQ_EVENT_CONSUME, "the listener", ReceivedMessage.ReadOne, async message =>
            Answer.From(await RunHooks(message, _hooks, 0, Ended).ConfigureAwait(false)));
    }

    /// <inheritdoc cref="PushConsumer(Config, MessageListener)"/>
    public PushConsumer(Action<ConfigBuilder> configure, MessageListener listener)
        : this(ConfigBuilder.Build(ClientType.PushConsumer, configure), listener)
    {
    }

    /// <summary>Makes a consumer and starts it.</summary>
    public static Task<PushConsumer> ConnectAsync(Config config, MessageListener listener, CancellationToken cancellationToken = default) =>
        StartNewAsync(new PushConsumer(config, listener), cancellationToken);

    /// <inheritdoc cref="ConnectAsync(Config, MessageListener, CancellationToken)"/>
    public static Task<PushConsumer> ConnectAsync(Action<ConfigBuilder> configure, MessageListener listener, CancellationToken cancellationToken = default) =>
        StartNewAsync(new PushConsumer(configure, listener), cancellationToken);

    /// <summary>Wraps every call of the listener from now on. The first hook added is the outermost.</summary>
    public void AddConsumeHook(ConsumeHook hook)
    {
        ArgumentNullException.ThrowIfNull(hook);
        ImmutableInterlocked.Update(ref _hooks, all => all.Add(hook));
    }

    private Task<ConsumeResult> RunHooks(ReceivedMessage message, ImmutableArray<ConsumeHook> all, int index, CancellationToken token) =>
        index < all.Length ? RunHook(message, all, index, token) : _listener(message, token);

    // A separate method, so that a call without hooks allocates no closure.
    private Task<ConsumeResult> RunHook(ReceivedMessage message, ImmutableArray<ConsumeHook> all, int index, CancellationToken token) =>
        all[index](message, (passed, inner) => RunHooks(passed, all, index + 1, inner), token);
}

using System.Collections.Immutable;
using RmqCore.Diagnostics;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>
/// Wraps each send. To keep a FIFO group's order, call <paramref name="next"/> before the first <c>await</c>. Await its
/// task and never block on it, for the messages of one <see cref="Producer.SendManyAsync"/> leave only when all have passed.
/// </summary>
/// <param name="message">What the application sends.</param>
/// <param name="next">Sends it, or a changed copy.</param>
public delegate Task<SendReceipt> SendHook(Message message, Func<Message, Task<SendReceipt>> next);

/// <summary>Sends messages. One is enough for an application.</summary>
public sealed class Producer : RmqClient, IProducer
{
    private ImmutableArray<SendHook> _hooks = [];

    /// <summary>Makes a producer. Nothing connects until <see cref="RmqClient.StartAsync"/>.</summary>
    public Producer(Config config)
        : base(Config.Require(ClientType.Producer, config))
    {
        if (config.HasTelemetry)
        {
            var instrumentation = new Instrumentation(ClientId, group: null, Notifier);
            AddSendHook((message, next) => instrumentation.SendAsync(message.Topic ?? OnlyTopic(), message, next));
        }
    }

    /// <inheritdoc cref="Producer(Config)"/>
    public Producer(Action<ConfigBuilder> configure)
        : this(ConfigBuilder.Build(ClientType.Producer, configure))
    {
    }

    /// <summary>Makes a producer and starts it.</summary>
    public static Task<Producer> ConnectAsync(Config config, CancellationToken cancellationToken = default) =>
        StartNewAsync(new Producer(config), cancellationToken);

    /// <inheritdoc cref="ConnectAsync(Config, CancellationToken)"/>
    public static Task<Producer> ConnectAsync(Action<ConfigBuilder> configure, CancellationToken cancellationToken = default) =>
        StartNewAsync(new Producer(configure), cancellationToken);

    /// <summary>Wraps every send from now on. The first hook added is the outermost.</summary>
    public void AddSendHook(SendHook hook)
    {
        ArgumentNullException.ThrowIfNull(hook);
        ImmutableInterlocked.Update(ref _hooks, all => all.Add(hook));
    }

    /// <summary>
    /// Sends a message, first waiting its turn if the buffer is full. Messages of one FIFO group leave in the order of
    /// these calls, whether or not each is awaited.
    /// </summary>
    /// <param name="message">What to send.</param>
    /// <param name="cancellationToken">Ends the wait, and withdraws the message if it has not left yet.</param>
    /// <returns>The receipt, once the server has stored the message.</returns>
    public Task<SendReceipt> SendAsync(Message message, CancellationToken cancellationToken = default) =>
        Submit(message, 0, cancellationToken);

    /// <summary>The blocking form of <see cref="SendAsync"/>.</summary>
    public SendReceipt Send(Message message, CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(message);
        if (_hooks.IsEmpty)
        {
            return Sending(message, 0, cancellationToken).Run();
        }

        // A hook's await would come back to this thread's context or scheduler, which this call blocks.
        bool wouldDeadlock = SynchronizationContext.Current is not null || TaskScheduler.Current != TaskScheduler.Default;
        return (wouldDeadlock ? SendFromPoolAsync(message, cancellationToken) : SendAsync(message, cancellationToken)).GetAwaiter().GetResult();
    }

    /// <summary>
    /// Sends messages, many at a time, and waits for them all. After one has failed, the rest of its FIFO group are not
    /// sent. Later sends do not overtake these.
    /// </summary>
    /// <returns>A receipt for each, in the same order.</returns>
    /// <exception cref="SendManyException">Some failed. It tells which, and has the others' receipts.</exception>
    public async Task<IReadOnlyList<SendReceipt>> SendManyAsync(IEnumerable<Message> messages, CancellationToken cancellationToken = default)
    {
        ImmutableArray<SendHook> hooks = _hooks;
        var batch = new SendBatch(Sender(0, cancellationToken), Notifier);
        Task<SendReceipt>[] sends = Array.ConvertAll(Arguments.Each(messages), message => batch.Add(message, send => RunHooks(message, hooks, 0, send)));
        Task<SendBatch.Outcome[]> call = RunAsync((arena, queue, tag) => batch.Submit(Handle, arena, queue, tag), SendBatch.Read, cancellationToken);
        await batch.CompleteAsync(call).ConfigureAwait(false);
        await ((Task)Task.WhenAll(sends)).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        // This throws if the call has failed as a whole.
        await call.ConfigureAwait(false);
        return SendBatch.Receipts(sends, cancellationToken);
    }

    /// <summary>Sends a half message, which stays invisible until its transaction is committed. It needs a transaction checker.</summary>
    /// <seealso cref="RmqClient.SetTransactionChecker"/>
    public async Task<Transaction> SendInTransactionAsync(Message message, CancellationToken cancellationToken = default)
    {
        SendReceipt receipt = await Submit(message, Native.RMQ_MESSAGE_TRANSACTIONAL, cancellationToken).ConfigureAwait(false);
        return new(receipt, (resolution, token) => RunAsync(
            (arena, queue, tag) => Native.rmq_client_end_transaction_async(Handle, arena.Bytes(receipt.Transaction), Answer.From(resolution).Kind, queue, tag),
            token));
    }

    /// <summary>Takes back a delayed message before it is due, by the topic and the recall handle of its receipt.</summary>
    public Task RecallAsync(string topic, string recallHandle, CancellationToken cancellationToken = default) =>
        RunAsync((arena, queue, tag) => Native.rmq_client_recall_async(Handle, arena.Text(topic), arena.Text(recallHandle), queue, tag), cancellationToken);

    /// <summary>Waits until every earlier send has succeeded or failed, those that wait for room included.</summary>
    public Task FlushAsync(CancellationToken cancellationToken = default) =>
        RunAsync((_, queue, tag) => Native.rmq_client_flush_async(Handle, queue, tag), cancellationToken);

    private static Task<SendReceipt> RunHooks(Message message, ImmutableArray<SendHook> all, int index, Func<Message, Task<SendReceipt>> send)
    {
        ArgumentNullException.ThrowIfNull(message);
        return index < all.Length ? all[index](message, changed => RunHooks(changed, all, index + 1, send)) : send(message);
    }

    /// <summary>Where a message without a topic goes, or null if the core will refuse it.</summary>
    private string? OnlyTopic()
    {
        try
        {
            return Get("topics")?.Split(',') is [{ Length: > 0 } topic] ? topic : null;
        }
        catch (ObjectDisposedException)
        {
            return null;
        }
    }

    private Task<SendReceipt> SendFromPoolAsync(Message message, CancellationToken cancellationToken) =>
        Task.Run(() => SendAsync(message, cancellationToken), cancellationToken);

    private Task<SendReceipt> Submit(Message message, uint flags, CancellationToken cancellationToken)
    {
        ArgumentNullException.ThrowIfNull(message);
        return _hooks.IsEmpty
            ? Sending(message, flags, cancellationToken).RunAsync()
            : RunHooks(message, _hooks, 0, Sender(flags, cancellationToken));
    }

    private Func<Message, Task<SendReceipt>> Sender(uint flags, CancellationToken cancellationToken) =>
        message => Sending(message, flags, cancellationToken).RunAsync();

    private Operation<SendReceipt> Sending(Message message, uint flags, CancellationToken cancellationToken) =>
        new(Handle, (arena, queue, tag) => message.Submit(Handle, flags, arena, queue, tag), SendReceipt.Read, cancellationToken);
}

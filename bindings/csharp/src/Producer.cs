using System.Collections.Concurrent;
using System.Collections.Immutable;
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
public sealed class Producer : RmqClient
{
    private readonly SendLine _line;
    private readonly TimeSpan _closeTimeout;

    // The core's flush and close know only of those messages of a batch that have entered the buffer.
    private readonly ConcurrentDictionary<Task, bool> _batches = new();
    private ImmutableArray<SendHook> _hooks = [];

    /// <summary>Makes a producer. Nothing connects until <see cref="RmqClient.StartAsync"/>.</summary>
    public Producer(Config config)
        : base(Config.Require(ClientType.Producer, config))
    {
        _line = new(Handle, () => RunAsync((_, queue, tag) => Native.rmq_client_wait_for_room_async(Handle, queue, tag), CancellationToken.None));
        _closeTimeout = config.GetDuration("close-timeout");
    }

    /// <inheritdoc cref="Producer(Config)"/>
    public Producer(Action<ConfigBuilder> configure)
        : this(ConfigBuilder.Build(ClientType.Producer, configure))
    {
    }

    private protected override long UnsentMessages => GetStatistics().BufferedMessages + (_line?.Length ?? 0);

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
        if (_hooks.IsEmpty && _line.IsClear && Sending(message, 0, cancellationToken) is var send && send.TryRunHere())
        {
            return send.Task.GetAwaiter().GetResult();
        }

        // A hook's await would come back to this thread's context or scheduler, which this call blocks.
        bool wouldComeBack = SynchronizationContext.Current is not null || TaskScheduler.Current != TaskScheduler.Default;
        return (wouldComeBack ? SendFromPoolAsync(message, cancellationToken) : SendAsync(message, cancellationToken)).GetAwaiter().GetResult();
    }

    /// <summary>
    /// Sends messages, many at a time, and waits for them all. After one has failed, the rest of its FIFO group are not
    /// sent. Later sends may overtake these until the task has completed.
    /// </summary>
    /// <returns>A receipt for each, in the same order.</returns>
    /// <exception cref="SendManyException">Some failed. It tells which, and has the others' receipts.</exception>
    public async Task<IReadOnlyList<SendReceipt>> SendManyAsync(IEnumerable<Message> messages, CancellationToken cancellationToken = default)
    {
        ImmutableArray<SendHook> hooks = _hooks;
        var batch = new SendBatch(Sender(0, cancellationToken), Notices);
        Task<SendReceipt>[] sends = Array.ConvertAll(Arguments.Each(messages), message => batch.Add(message, send => RunHooks(message, hooks, 0, send)));
        Task<SendBatch.Outcome[]> call = _line.Submit(
            new Operation<SendBatch.Outcome[]>(Handle, (arena, queue, tag) => batch.Submit(Handle, arena, queue, tag), SendBatch.Read, cancellationToken), isSend: true);
        _batches[call] = true;
        await batch.SettleAsync(call).ConfigureAwait(false);
        _batches.TryRemove(call, out _);
        await ((Task)Task.WhenAll(sends)).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        // This throws if the call has failed as a whole.
        await call.ConfigureAwait(false);
        return SendBatch.Receipts(sends, cancellationToken);
    }

    /// <summary>Sends a message that stays hidden until its transaction is committed.</summary>
    /// <seealso cref="RmqClient.SetTransactionChecker"/>
    public async Task<Transaction> SendInTransactionAsync(Message message, CancellationToken cancellationToken = default) =>
        new(this, await Submit(message, Native.RMQ_MESSAGE_TRANSACTIONAL, cancellationToken).ConfigureAwait(false));

    /// <summary>Takes back a delayed message before it is due, by the topic and the recall handle of its receipt.</summary>
    public Task RecallAsync(string topic, string recallHandle, CancellationToken cancellationToken = default) =>
        RunAsync((arena, queue, tag) => Native.rmq_client_recall_async(Handle, arena.Text(topic), arena.Text(recallHandle), queue, tag), cancellationToken);

    /// <summary>Waits until every earlier send has succeeded or failed, those that wait for room included.</summary>
    public Task FlushAsync(CancellationToken cancellationToken = default) =>
        Task.WhenAll(
            _line.Submit(new Operation<bool>(Handle, (_, queue, tag) => Native.rmq_client_flush_async(Handle, queue, tag), static _ => true, cancellationToken), isSend: false),
            EndOf(Task.WhenAll(_batches.Keys)).WaitAsync(cancellationToken));

    private protected override Task FinishWorkAsync() => _line.Close() || !_batches.IsEmpty ? DrainAndCloseAsync() : base.FinishWorkAsync();

    private static Task<SendReceipt> RunHooks(Message message, ImmutableArray<SendHook> all, int index, Func<Message, Task<SendReceipt>> send)
    {
        ArgumentNullException.ThrowIfNull(message);
        return index < all.Length ? all[index](message, changed => RunHooks(changed, all, index + 1, send)) : send(message);
    }

    private static async Task EndOf(Task task) => await task.ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);

    /// <summary>The core's close knows nothing of the sends that wait for room, so they go first, and the two share one deadline.</summary>
    private async Task DrainAndCloseAsync()
    {
        using var deadline = new CancellationTokenSource(_closeTimeout);
        try
        {
            long failedBefore = GetStatistics().SendFailures;
            int dismissed = await _line.DrainAsync(deadline.Token).ConfigureAwait(false);
            await EndOf(Task.WhenAll(_batches.Keys)).WaitAsync(deadline.Token).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            Task closing = base.FinishWorkAsync();
            await EndOf(closing).WaitAsync(deadline.Token).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            Statistics after = GetStatistics();
            long unsent = dismissed + after.BufferedMessages + after.SendFailures - failedBefore;
            if (unsent > 0 || _batches.Keys.Any(batch => !batch.IsCompleted))
            {
                throw deadline.IsCancellationRequested
                    ? new RmqException(ErrorCode.Timeout, $"closed with {Math.Max(unsent, 1)} or more messages not known to be sent (`close-timeout` ran out)")
                    : new RmqException(ErrorCode.Unavailable, $"closed with {unsent} messages not sent (the result of each has the cause)");
            }

            await (closing.IsCompleted ? closing : Task.CompletedTask).ConfigureAwait(false);
        }
        catch (ObjectDisposedException)
        {
            throw new RmqException(ErrorCode.Cancelled, "the producer was aborted while sends waited for room in its buffer");
        }
    }

    private Task<SendReceipt> SendFromPoolAsync(Message message, CancellationToken cancellationToken) =>
        Task.Run(() => SendAsync(message, cancellationToken), cancellationToken);

    private Task<SendReceipt> Submit(Message message, uint flags, CancellationToken cancellationToken)
    {
        ArgumentNullException.ThrowIfNull(message);
        return _hooks.IsEmpty
            ? _line.Submit(Sending(message, flags, cancellationToken), isSend: true)
            : RunHooks(message, _hooks, 0, Sender(flags, cancellationToken));
    }

    private Func<Message, Task<SendReceipt>> Sender(uint flags, CancellationToken cancellationToken) =>
        message => _line.Submit(Sending(message, flags, cancellationToken), isSend: true);

    private Operation<SendReceipt> Sending(Message message, uint flags, CancellationToken cancellationToken) =>
        new(Handle, (arena, queue, tag) => message.Submit(Handle, flags, arena, queue, tag), SendReceipt.Read, cancellationToken);
}

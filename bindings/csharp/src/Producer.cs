using System.Collections.Immutable;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>Wraps each send. To keep a FIFO group's order, call <paramref name="next"/> before the first <c>await</c>.</summary>
/// <param name="message">What the application sends.</param>
/// <param name="next">Sends it, or a changed copy.</param>
public delegate Task<SendReceipt> SendHook(Message message, Func<Message, Task<SendReceipt>> next);

/// <summary>Sends messages. One is enough for an application.</summary>
public sealed class Producer : RmqClient
{
    private readonly SendLine _line;
    private readonly TimeSpan _closeTimeout;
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
        RunHooks(message, 0, _hooks, 0, cancellationToken);

    /// <summary>The blocking form of <see cref="SendAsync"/>.</summary>
    public SendReceipt Send(Message message, CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(message);
        Task<SendReceipt> sent = _hooks.IsEmpty && _line.IsClear && Sending(message, 0, cancellationToken) is var send && send.TryRunHere()
            ? send.Task
            : SendAsync(message, cancellationToken);
        return sent.GetAwaiter().GetResult();
    }

    /// <summary>Sends messages, many at a time, and waits for them all.</summary>
    /// <returns>A receipt for each, in the same order.</returns>
    /// <exception cref="SendManyException">Some failed. It tells which, and has the others' receipts.</exception>
    public async Task<IReadOnlyList<SendReceipt>> SendManyAsync(IEnumerable<Message> messages, CancellationToken cancellationToken = default)
    {
        Task<SendReceipt>[] sends = Array.ConvertAll(messages.ToArray(), message => SendAsync(message, cancellationToken));
        await ((Task)Task.WhenAll(sends)).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        var receipts = new SendReceipt[sends.Length];
        var failures = new SortedList<int, RmqException>();
        for (int index = 0; index < sends.Length; index++)
        {
            if (sends[index].Exception?.InnerException is RmqException failure)
            {
                failures.Add(index, failure);
            }
            else
            {
                receipts[index] = await sends[index].ConfigureAwait(false);
            }
        }

        return failures.Count == 0 ? receipts : throw new SendManyException(failures, receipts);
    }

    /// <summary>Sends a message that stays hidden until its transaction is committed.</summary>
    /// <seealso cref="RmqClient.SetTransactionChecker"/>
    public async Task<Transaction> SendInTransactionAsync(Message message, CancellationToken cancellationToken = default) =>
        new(this, await RunHooks(message, Native.RMQ_MESSAGE_TRANSACTIONAL, _hooks, 0, cancellationToken).ConfigureAwait(false));

    /// <summary>Takes back a delayed message before it is due, by the topic and the recall handle of its receipt.</summary>
    public Task RecallAsync(string topic, string recallHandle, CancellationToken cancellationToken = default) =>
        RunAsync((arena, queue, tag) => Native.rmq_client_recall_async(Handle, arena.Text(topic), arena.Text(recallHandle), queue, tag), cancellationToken);

    /// <summary>Waits until every earlier send has succeeded or failed, those that wait for room included.</summary>
    public Task FlushAsync(CancellationToken cancellationToken = default) =>
        _line.Submit(new Operation<bool>(Handle, (_, queue, tag) => Native.rmq_client_flush_async(Handle, queue, tag), static _ => true, cancellationToken), isSend: false);

    private protected override Task FinishWorkAsync() => _line.Close() ? DrainAndCloseAsync() : base.FinishWorkAsync();

    /// <summary>The core's close knows nothing of the sends that wait for room, so they go first, and the two share one deadline.</summary>
    private async Task DrainAndCloseAsync()
    {
        using var deadline = new CancellationTokenSource(_closeTimeout);
        try
        {
            long failedBefore = GetStatistics().SendFailures;
            int dismissed = await _line.DrainAsync(deadline.Token).ConfigureAwait(false);
            Task closing = base.FinishWorkAsync();
            await closing.WaitAsync(deadline.Token).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            Statistics after = GetStatistics();
            long unsent = dismissed + after.BufferedMessages + after.SendFailures - failedBefore;
            if (unsent > 0)
            {
                throw deadline.IsCancellationRequested
                    ? new RmqException(ErrorCode.Timeout, $"closed with {unsent} messages not known to be sent (`close-timeout` ran out)")
                    : new RmqException(ErrorCode.Unavailable, $"closed with {unsent} messages not sent (the result of each has the cause)");
            }

            await (closing.IsCompleted ? closing : Task.CompletedTask).ConfigureAwait(false);
        }
        catch (ObjectDisposedException)
        {
            throw new RmqException(ErrorCode.Cancelled, "the producer was aborted while sends waited for room in its buffer");
        }
    }

    private Task<SendReceipt> RunHooks(Message message, uint flags, ImmutableArray<SendHook> all, int index, CancellationToken cancellationToken)
    {
        ArgumentNullException.ThrowIfNull(message);
        return index < all.Length
            ? all[index](message, changed => RunHooks(changed, flags, all, index + 1, cancellationToken))
            : _line.Submit(Sending(message, flags, cancellationToken), isSend: true);
    }

    private Operation<SendReceipt> Sending(Message message, uint flags, CancellationToken cancellationToken) =>
        new(Handle, (arena, queue, tag) => message.Submit(Handle, flags, arena, queue, tag), static view => new SendReceipt(view), cancellationToken);
}

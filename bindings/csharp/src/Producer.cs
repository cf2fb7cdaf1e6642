using System.Collections.Immutable;
using System.Globalization;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>Wraps each send. To keep a FIFO group's order, call <paramref name="next"/> before the first <c>await</c>.</summary>
/// <param name="message">What the application sends.</param>
/// <param name="next">Sends it, or a changed copy.</param>
public delegate Task<SendReceipt> SendInterceptor(Message message, Func<Message, Task<SendReceipt>> next);

/// <summary>Sends messages. One is enough for an application.</summary>
public sealed class Producer : RmqClient
{
    private readonly SendLine _line;
    private ImmutableArray<SendInterceptor> _interceptors = [];

    /// <summary>Makes a producer. Nothing connects until <see cref="RmqClient.StartAsync"/>.</summary>
    public Producer(Config config)
        : base(Config.Require(ClientType.Producer, config)) =>
        _line = new(Handle, () => RunAsync((_, queue, tag) => Native.rmq_client_wait_for_room_async(Handle, queue, tag), CancellationToken.None));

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

    /// <summary>Wraps every send from now on. The first interceptor added is the outermost.</summary>
    public void AddInterceptor(SendInterceptor interceptor)
    {
        ArgumentNullException.ThrowIfNull(interceptor);
        ImmutableInterlocked.Update(ref _interceptors, all => all.Add(interceptor));
    }

    /// <summary>
    /// Sends a message, first waiting its turn if the buffer is full. Messages of one FIFO group leave in the order of
    /// these calls, whether or not each is awaited.
    /// </summary>
    /// <param name="message">What to send.</param>
    /// <param name="cancellationToken">Ends the wait, and withdraws the message if it has not left yet.</param>
    /// <returns>The receipt, once the server has stored the message.</returns>
    public Task<SendReceipt> SendAsync(Message message, CancellationToken cancellationToken = default) =>
        Intercept(message, 0, _interceptors, 0, cancellationToken);

    /// <summary>The blocking form of <see cref="SendAsync"/>.</summary>
    public SendReceipt Send(Message message, CancellationToken cancellationToken = default) =>
        SendAsync(message, cancellationToken).GetAwaiter().GetResult();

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
    public async Task<Transaction> BeginTransactionAsync(Message message, CancellationToken cancellationToken = default) =>
        new(this, await Intercept(message, Native.RMQ_MESSAGE_TRANSACTIONAL, _interceptors, 0, cancellationToken).ConfigureAwait(false));

    /// <summary>Takes back a delayed message before it is due, by the topic and the recall handle of its receipt.</summary>
    public Task RecallAsync(string topic, string recallHandle, CancellationToken cancellationToken = default) =>
        RunAsync((arena, queue, tag) => Native.rmq_client_recall_async(Handle, arena.Text(topic), arena.Text(recallHandle), queue, tag), cancellationToken);

    /// <summary>Waits until every earlier send has succeeded or failed, those that wait for room included.</summary>
    public Task FlushAsync(CancellationToken cancellationToken = default) =>
        RunInTurnAsync((_, queue, tag) => Native.rmq_client_flush_async(Handle, queue, tag), static _ => true, isSend: false, cancellationToken);

    private protected override async Task FinishWorkAsync()
    {
        RmqException? early = _line.Close() ? await DrainLineAsync().ConfigureAwait(false) : null;
        try
        {
            await base.FinishWorkAsync().ConfigureAwait(false);
        }
        catch (RmqException late) when (early is not null)
        {
            throw new RmqException(early.Code, $"{early.Message}; then {late.Message}");
        }

        if (early is not null)
        {
            throw early;
        }
    }

    /// <summary>Reads a duration as the core writes it: a whole number and one unit.</summary>
    private static TimeSpan ReadDuration(string text)
    {
        int unit = text.AsSpan().IndexOfAnyExceptInRange('0', '9');
        double milliseconds = text[unit..] switch { "h" => 3.6e6, "m" => 6e4, "s" => 1e3, "ms" => 1, "us" => 1e-3, _ => 1e-6 };
        return TimeSpan.FromMilliseconds(long.Parse(text[..unit], CultureInfo.InvariantCulture) * milliseconds);
    }

    /// <summary>Lets the waiting sends into the buffer, and returns what was lost meanwhile, which the core's close does not count.</summary>
    private async Task<RmqException?> DrainLineAsync()
    {
        try
        {
            long failedBefore = GetStatistics().SendFailures;
            int dismissed = await _line.DrainAsync(ReadDuration(Get("close-timeout")!)).ConfigureAwait(false);
            long unsent = dismissed + GetStatistics().SendFailures - failedBefore;
            (ErrorCode code, string why) = dismissed > 0
                ? (ErrorCode.Timeout, "`close-timeout` ran out")
                : (ErrorCode.Unavailable, "the result of each has the cause");
            return unsent == 0 ? null : new(code, $"{unsent} messages were not sent while the close waited for room in the buffer ({why})");
        }
        catch (ObjectDisposedException)
        {
            throw new RmqException(ErrorCode.Cancelled, "the producer was aborted while sends waited for room in its buffer");
        }
    }

    private Task<SendReceipt> Intercept(Message message, uint flags, ImmutableArray<SendInterceptor> all, int index, CancellationToken cancellationToken)
    {
        ArgumentNullException.ThrowIfNull(message);
        return index < all.Length
            ? all[index](message, changed => Intercept(changed, flags, all, index + 1, cancellationToken))
            : RunInTurnAsync((arena, queue, tag) => message.Submit(Handle, flags, arena, queue, tag), static view => new SendReceipt(view), isSend: true, cancellationToken);
    }

    private Task<T> RunInTurnAsync<T>(Submission submit, Decoder<T> decode, bool isSend, CancellationToken cancellationToken)
    {
        var operation = new Operation<T>(Handle, submit, decode, cancellationToken);
        _line.Submit(operation, isSend);
        return operation.Task;
    }
}

using System.Runtime.CompilerServices;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>Receives and acknowledges on request. A message that is not acknowledged comes again.</summary>
/// <param name="config">Nothing connects until <see cref="RmqClient.StartAsync"/>.</param>
public sealed class SimpleConsumer(Config config) : Consumer(Config.Require(ClientType.SimpleConsumer, config)), ISimpleConsumer
{
    /// <summary>Makes a consumer. Nothing connects until <see cref="RmqClient.StartAsync"/>.</summary>
    public SimpleConsumer(Action<ConfigBuilder> configure)
        : this(ConfigBuilder.Build(ClientType.SimpleConsumer, configure))
    {
    }

    /// <summary>Makes a consumer and starts it.</summary>
    public static Task<SimpleConsumer> ConnectAsync(Config config, CancellationToken cancellationToken = default) =>
        StartNewAsync(new SimpleConsumer(config), cancellationToken);

    /// <inheritdoc cref="ConnectAsync(Config, CancellationToken)"/>
    public static Task<SimpleConsumer> ConnectAsync(Action<ConfigBuilder> configure, CancellationToken cancellationToken = default) =>
        StartNewAsync(new SimpleConsumer(configure), cancellationToken);

    /// <summary>Receives from whichever topic and broker has messages first, or none after <c>await-duration</c>.</summary>
    /// <param name="maxMessages">The most to return.</param>
    /// <param name="invisibleDuration">How long they are invisible to other consumers, in place of <c>invisible-duration</c>.</param>
    /// <param name="cancellationToken">Ends the wait.</param>
    public Task<IReadOnlyList<ReceivedMessage>> ReceiveAsync(
        int maxMessages, TimeSpan? invisibleDuration = null, CancellationToken cancellationToken = default) =>
        Receiving(maxMessages, invisibleDuration, cancellationToken).RunAsync();

    /// <summary>The blocking form of <see cref="ReceiveAsync"/>.</summary>
    public IReadOnlyList<ReceivedMessage> Receive(int maxMessages, TimeSpan? invisibleDuration = null, CancellationToken cancellationToken = default) =>
        Receiving(maxMessages, invisibleDuration, cancellationToken).Run();

    /// <summary>Receives again and again, for <c>await foreach</c>, until a receive throws.</summary>
    /// <param name="maxMessages">The most to receive at once.</param>
    /// <param name="invisibleDuration">How long they are invisible to other consumers, in place of <c>invisible-duration</c>.</param>
    /// <param name="cancellationToken">Ends the wait.</param>
    public async IAsyncEnumerable<ReceivedMessage> ReceiveAllAsync(
        int maxMessages, TimeSpan? invisibleDuration = null, [EnumeratorCancellation] CancellationToken cancellationToken = default)
    {
        while (true)
        {
            foreach (ReceivedMessage message in await ReceiveAsync(maxMessages, invisibleDuration, cancellationToken).ConfigureAwait(false))
            {
                yield return message;
            }
        }
    }

    /// <summary>Tells the server that a message is done.</summary>
    public Task AckAsync(ReceivedMessage message, CancellationToken cancellationToken = default) => Acking(message, cancellationToken).RunAsync();

    /// <summary>The blocking form of <see cref="AckAsync"/>.</summary>
    public void Ack(ReceivedMessage message, CancellationToken cancellationToken = default) => Acking(message, cancellationToken).Run();

    /// <summary>Tells the server that messages are done, in as few RPCs as possible.</summary>
    /// <exception cref="BatchException">Some failed, and the others were acknowledged.</exception>
    public Task AckManyAsync(IEnumerable<ReceivedMessage> messages, CancellationToken cancellationToken = default) =>
        Acking(messages, cancellationToken).RunAsync();

    /// <summary>The blocking form of <see cref="AckManyAsync"/>.</summary>
    public void AckMany(IEnumerable<ReceivedMessage> messages, CancellationToken cancellationToken = default) => Acking(messages, cancellationToken).Run();

    /// <summary>Keeps a message invisible for this long from now; zero nacks it, so that it is redelivered at once. The same object can then be acknowledged, or changed again.</summary>
    public Task ChangeInvisibleDurationAsync(ReceivedMessage message, TimeSpan duration, CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(message);
        ulong invisible = Arguments.Milliseconds(duration);
        return RunAsync(
            (arena, queue, tag) => Native.rmq_client_change_invisible_async(Handle, arena.Bytes(message.Receipt), invisible, queue, tag),
            view => message.Receipt = view.Bytes(view.Head.data).ToArray(),
            cancellationToken);
    }

    /// <summary>Moves a message to the group's dead-letter queue now, in place of an ack.</summary>
    public Task DeadLetterAsync(ReceivedMessage message, CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(message);
        return RunAsync((arena, queue, tag) => Native.rmq_client_dead_letter_async(Handle, arena.Bytes(message.Receipt), queue, tag), cancellationToken);
    }

    private static SortedList<int, RmqException> ReadFailures(EventView view)
    {
        var failures = new SortedList<int, RmqException>();
        foreach (rmq_failure_t failure in view.Array<rmq_failure_t>(view.As<rmq_acked_event_t>().failures))
        {
            failures.Add((int)failure.index, Errors.From(failure.code, failure.rocketmq_code, failure.flags, view.Text(failure.message)));
        }

        return failures;
    }

    private Operation<IReadOnlyList<ReceivedMessage>> Receiving(int maxMessages, TimeSpan? invisibleDuration, CancellationToken cancellationToken)
    {
        ArgumentOutOfRangeException.ThrowIfNegative(maxMessages);
        // The core would take zero as "use `invisible-duration`".
        ArgumentOutOfRangeException.ThrowIfLessThanOrEqual(invisibleDuration ?? TimeSpan.MaxValue, TimeSpan.Zero, nameof(invisibleDuration));
        ulong invisible = Arguments.Milliseconds(invisibleDuration ?? TimeSpan.Zero);
        return new(
            Handle,
            (_, queue, tag) => Native.rmq_client_receive_async(Handle, (uint)maxMessages, invisible, queue, tag),
            static view => ReceivedMessage.ReadAll(view, CancellationToken.None),
            cancellationToken);
    }

    private Operation<bool> Acking(ReceivedMessage message, CancellationToken cancellationToken)
    {
        ArgumentNullException.ThrowIfNull(message);
        return Acking([message], static failures => failures[0], cancellationToken);
    }

    private Operation<bool> Acking(IEnumerable<ReceivedMessage> messages, CancellationToken cancellationToken)
    {
        ReceivedMessage[] all = Arguments.Each(messages);
        return Acking(all, failures => new BatchException(failures, all.Length), cancellationToken);
    }

    private Operation<bool> Acking(ReceivedMessage[] messages, Func<SortedList<int, RmqException>, RmqException> report, CancellationToken cancellationToken) =>
        new(
            Handle,
            (arena, queue, tag) => Native.rmq_client_ack_async(
                Handle, Array.ConvertAll(messages, message => arena.Bytes(message.Receipt)), (nuint)messages.Length, queue, tag),
            view => view.Head.code == Native.RMQ_OK ? true : throw report(ReadFailures(view)),
            cancellationToken);
}

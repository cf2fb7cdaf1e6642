using System.Diagnostics.CodeAnalysis;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>
/// Reads queues by offset, and acks nothing. It reads all queues of the topics that it subscribes to, until
/// <see cref="AssignAsync"/> chooses them. It needs a <c>group</c> only to commit.
/// </summary>
/// <param name="config">Nothing connects until <see cref="RmqClient.StartAsync"/>.</param>
public sealed class PullConsumer(Config config) : Consumer(Config.Require(ClientType.PullConsumer, config)), IPullConsumer
{
    /// <summary>Makes a consumer. Nothing connects until <see cref="RmqClient.StartAsync"/>.</summary>
    public PullConsumer(Action<ConfigBuilder> configure)
        : this(ConfigBuilder.Build(ClientType.PullConsumer, configure))
    {
    }

    /// <summary>Makes a consumer and starts it.</summary>
    public static Task<PullConsumer> ConnectAsync(Config config, CancellationToken cancellationToken = default) =>
        StartNewAsync(new PullConsumer(config), cancellationToken);

    /// <inheritdoc cref="ConnectAsync(Config, CancellationToken)"/>
    public static Task<PullConsumer> ConnectAsync(Action<ConfigBuilder> configure, CancellationToken cancellationToken = default) =>
        StartNewAsync(new PullConsumer(configure), cancellationToken);

    /// <summary>A topic's readable queues.</summary>
    public Task<IReadOnlyList<TopicQueue>> GetQueuesAsync(string topic, CancellationToken cancellationToken = default)
    {
        // The core would take an empty name as a request for the assignment.
        ArgumentException.ThrowIfNullOrEmpty(topic);
        return ListAsync(topic, cancellationToken);
    }

    /// <summary>The queues that it reads now.</summary>
    public Task<IReadOnlyList<TopicQueue>> GetAssignmentAsync(CancellationToken cancellationToken = default) => ListAsync("", cancellationToken);

    /// <summary>Reads exactly these queues from now on. Subscriptions then only give the filters.</summary>
    public Task AssignAsync(IEnumerable<TopicQueue> queues, CancellationToken cancellationToken = default)
    {
        TopicQueue[] all = Arguments.Each(queues);
        return RunAsync((arena, queue, tag) => Native.rmq_client_assign_async(Handle, ToNative(arena, all), (nuint)all.Length, queue, tag), cancellationToken);
    }

    /// <summary>Returns the next messages and moves the positions past them, or returns none once the wait is over.</summary>
    /// <param name="maxMessages">The most to return.</param>
    /// <param name="wait">How long to wait for a message, in place of <c>await-duration</c>.</param>
    /// <param name="cancellationToken">Ends the wait. A cancelled poll has moved no position.</param>
    /// <exception cref="RmqException">
    /// An expired position is reported once, as <see cref="ErrorCode.OffsetOutOfRange"/>, and a corrupt message as
    /// <see cref="ErrorCode.InvalidMessage"/>. The next poll goes on after either.
    /// </exception>
    public async Task<IReadOnlyList<ReceivedMessage>> PollAsync(int maxMessages, TimeSpan? wait = null, CancellationToken cancellationToken = default)
    {
        ArgumentOutOfRangeException.ThrowIfNegative(maxMessages);
        long waitMs = wait is { } given ? (long)Arguments.Milliseconds(given, nameof(wait)) : -1;
        cancellationToken.ThrowIfCancellationRequested();
        if (Take(maxMessages) is { Length: > 0 } ready)
        {
            return ready;
        }

        // The wait takes no messages, and nothing can be cancelled after it, so none is lost.
        await RunAsync((_, queue, tag) => Native.rmq_client_wait_for_messages_async(Handle, waitMs, queue, tag), cancellationToken).ConfigureAwait(false);
        return Take(maxMessages);
    }

    /// <summary>Moves the position of every queue that it reads.</summary>
    public Task SeekAsync(Position position, CancellationToken cancellationToken = default) => SeekSomeOrAllAsync(null, position, cancellationToken);

    /// <summary>Moves the positions of these queues.</summary>
    public Task SeekAsync(IEnumerable<TopicQueue> queues, Position position, CancellationToken cancellationToken = default) =>
        SeekSomeOrAllAsync(Arguments.Each(queues), position, cancellationToken);

    /// <summary>Pauses every queue that it reads.</summary>
    public void Pause() => Errors.Check(Native.rmq_client_pause(Handle, null, Native.RMQ_ALL_QUEUES));

    /// <summary>Keeps polls from returning messages of these queues until they are resumed.</summary>
    public void Pause(IEnumerable<TopicQueue> queues)
    {
        TopicQueue[] all = Arguments.Each(queues);
        using var arena = Arena.Rent();
        Errors.Check(Native.rmq_client_pause(Handle, ToNative(arena, all), (nuint)all.Length));
    }

    /// <summary>Resumes every queue that it reads.</summary>
    public void Resume() => Errors.Check(Native.rmq_client_resume(Handle, null, Native.RMQ_ALL_QUEUES));

    /// <summary>Reads these queues again, from their positions.</summary>
    public void Resume(IEnumerable<TopicQueue> queues)
    {
        TopicQueue[] all = Arguments.Each(queues);
        using var arena = Arena.Rent();
        Errors.Check(Native.rmq_client_resume(Handle, ToNative(arena, all), (nuint)all.Length));
    }

    /// <summary>Commits the positions of all queues that it reads as the group's offsets.</summary>
    public Task CommitAsync(CancellationToken cancellationToken = default) =>
        RunAsync((_, queue, tag) => Native.rmq_client_commit_async(Handle, null, Native.RMQ_ALL_QUEUES, queue, tag), cancellationToken);

    /// <summary>Commits these offsets for the group. Each is that of the next message to read.</summary>
    public Task CommitAsync(IEnumerable<KeyValuePair<TopicQueue, long>> offsets, CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(offsets);
        return RunAsync(
            (arena, queue, tag) =>
            {
                rmq_topic_queue_t[] given = [.. offsets.Select(each => each.Key.ToNative(arena) with { offset = each.Value })];
                return Native.rmq_client_commit_async(Handle, given, (nuint)given.Length, queue, tag);
            },
            cancellationToken);
    }

    /// <summary>The offset that the next poll reads a queue from.</summary>
    public Task<long> GetPositionAsync(TopicQueue queue, CancellationToken cancellationToken = default) =>
        GetOffsetAsync(queue, Position.Current, cancellationToken);

    /// <summary>The group's committed offset in a queue, or null if it has none.</summary>
    public async Task<long?> GetCommittedAsync(TopicQueue queue, CancellationToken cancellationToken = default) =>
        await GetOffsetAsync(queue, Position.Committed, cancellationToken).ConfigureAwait(false) is >= 0 and var offset ? offset : null;

    /// <summary>The offset of a queue's oldest message, and the offset that its next message will get.</summary>
    public async Task<(long Beginning, long End)> GetBoundsAsync(TopicQueue queue, CancellationToken cancellationToken = default) =>
        (await GetOffsetAsync(queue, Position.Beginning, cancellationToken).ConfigureAwait(false),
            await GetOffsetAsync(queue, Position.End, cancellationToken).ConfigureAwait(false));

    /// <summary>The offset of a queue's first message that was stored at or after a time.</summary>
    public Task<long> GetOffsetAtAsync(TopicQueue queue, DateTimeOffset time, CancellationToken cancellationToken = default) =>
        GetOffsetAsync(queue, Position.Time(time), cancellationToken);

    private static rmq_topic_queue_t[]? ToNative(Arena arena, TopicQueue[]? queues) =>
        queues is null ? null : Array.ConvertAll(queues, queue => queue.ToNative(arena));

    private Task<IReadOnlyList<TopicQueue>> ListAsync(string topic, CancellationToken cancellationToken) =>
        RunAsync((arena, queue, tag) => Native.rmq_client_get_queues_async(Handle, arena.Text(topic), queue, tag), TopicQueue.ReadAll, cancellationToken);

    private Task SeekSomeOrAllAsync(TopicQueue[]? queues, Position position, CancellationToken cancellationToken)
    {
        ArgumentNullException.ThrowIfNull(position);
        return RunAsync(
            (arena, queue, tag) => Native.rmq_client_seek_async(Handle, ToNative(arena, queues), (nuint?)queues?.Length ?? Native.RMQ_ALL_QUEUES, position.Kind, position.Value, queue, tag),
            cancellationToken);
    }

    private Task<long> GetOffsetAsync(TopicQueue queue, Position position, CancellationToken cancellationToken)
    {
        ArgumentNullException.ThrowIfNull(queue);
        return RunAsync(
            (arena, events, tag) => Native.rmq_client_get_offset_async(Handle, queue.ToNative(arena), position.Kind, position.Value, events, tag),
            static view => view.As<rmq_offset_event_t>().offset,
            cancellationToken);
    }

    /// <summary>Takes what the core has fetched, without blocking.</summary>
    private ReceivedMessage[] Take(int maxMessages)
    {
        int code = Native.rmq_client_poll(Handle, (uint)maxMessages, 0, out BatchHandle batch, out nuint count);
        using (batch)
        {
            Errors.Check(code);
            return ReceivedMessage.ReadAll(batch, count);
        }
    }
}

/// <summary>One queue of a topic. It compares by value, so it can be a dictionary's key.</summary>
[SuppressMessage("Naming", "CA1711", Justification = "It is the name in the other SDKs.")]
public sealed record TopicQueue
{
    /// <summary>Names a queue.</summary>
    public TopicQueue(string topic, string broker, int id) => (Topic, Broker, Id) = (topic, broker, id);

    /// <summary>The topic.</summary>
    public string Topic { get; }

    /// <summary>The broker's name.</summary>
    public string Broker { get; }

    /// <summary>The queue's number on that broker.</summary>
    public int Id { get; }

    internal static IReadOnlyList<TopicQueue> ReadAll(EventView view)
    {
        var queues = new List<TopicQueue>();
        foreach (rmq_listed_queue_t listed in view.Array<rmq_listed_queue_t>(view.As<rmq_queues_event_t>().queues))
        {
            queues.Add(new(view.Text(listed.topic), view.Text(listed.broker), listed.id));
        }

        return queues;
    }

    internal rmq_topic_queue_t ToNative(Arena arena) => new() { topic = arena.Text(Topic), broker = arena.Text(Broker), id = Id };
}

/// <summary>Where in a queue or a lite topic to read from.</summary>
public sealed record Position
{
    private Position(uint kind, long value = 0) => (Kind, Value) = (kind, value);

    /// <summary>The group's committed offset.</summary>
    public static Position Committed { get; } = BeforeCommitted(0);

    /// <summary>The oldest message that the broker still has.</summary>
    public static Position Beginning { get; } = new(Native.RMQ_POSITION_BEGINNING);

    /// <summary>After the newest message.</summary>
    public static Position End { get; } = new(Native.RMQ_POSITION_END);

    internal static Position Current { get; } = new(Native.RMQ_POSITION_CURRENT);

    internal uint Kind { get; }

    internal long Value { get; }

    /// <summary>This many messages before the group's committed offset.</summary>
    public static Position BeforeCommitted(long count) => new(Native.RMQ_POSITION_COMMITTED, count);

    /// <summary>The message at this offset.</summary>
    public static Position Offset(long offset) => new(Native.RMQ_POSITION_OFFSET, offset);

    /// <summary>The first message stored in or after this millisecond.</summary>
    public static Position Time(DateTimeOffset time) => new(Native.RMQ_POSITION_TIME, time.ToUnixTimeMilliseconds());
}

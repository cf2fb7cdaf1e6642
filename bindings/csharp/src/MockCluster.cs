using RmqCore.Interop;

namespace RmqCore;

/// <summary>
/// A RocketMQ cluster in memory, on a loopback port, for tests. Topics and groups appear when they are first used.
/// No call waits for a client, and all are thread-safe.
/// </summary>
public sealed unsafe class MockCluster : IDisposable
{
    private readonly MockHandle _handle;

    /// <summary>Starts a cluster.</summary>
    /// <exception cref="DllNotFoundException">The native library is missing or too old.</exception>
    public MockCluster(MockOptions? options = null)
    {
        Library.Load();
        options ??= new();
        var given = new rmq_mock_options_t
        {
            size = (uint)sizeof(rmq_mock_options_t),
            flags = options.AutoCreateTopics ? 0 : Native.RMQ_MOCK_NO_AUTO_CREATE,
            brokers = Arguments.Count(options.Brokers),
            port = Arguments.Count(options.Port),
            max_bytes = Arguments.Size(options.MaxBytes),
        };
        Errors.Check(Native.rmq_mock_start(given, out _handle));
        Endpoints = Results.Text((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_mock_get_endpoints(_handle, buffer, size, out length))!;
    }

    /// <summary>The value for a client's <c>endpoints</c>, and for a pull consumer's <c>pull.endpoints</c> too.</summary>
    public string Endpoints { get; }

    /// <summary>Declares a topic that takes one type of message. A topic that was not declared takes every type.</summary>
    /// <param name="name">The topic.</param>
    /// <param name="messageType"><c>normal</c> (the default), <c>fifo</c>, <c>delay</c>, <c>transaction</c>, <c>lite</c> or <c>priority</c>.</param>
    /// <param name="queues">How many it has on each broker. Zero means four.</param>
    public void CreateTopic(string name, string? messageType = null, int queues = 0)
    {
        using var arena = Arena.Rent();
        var topic = new rmq_mock_topic_t
        {
            size = (uint)sizeof(rmq_mock_topic_t),
            queues = Arguments.Count(queues),
            message_type = arena.OptionalText(messageType),
        };
        Errors.Check(Native.rmq_mock_create_topic(_handle, arena.Text(name), topic));
    }

    /// <summary>Declares a consumer group, or changes it. Clients learn of it when they connect.</summary>
    public void CreateGroup(string name, MockGroup? options = null)
    {
        options ??= new();
        using var arena = Arena.Rent();
        var group = new rmq_mock_group_t
        {
            size = (uint)sizeof(rmq_mock_group_t),
            flags = (options.IsFifo ? Native.RMQ_MOCK_GROUP_FIFO : 0) | (options.IsExclusive ? Native.RMQ_MOCK_GROUP_EXCLUSIVE : 0),
            max_attempts = Arguments.Count(options.MaxAttempts),
            backoff_ms = checked((uint)Arguments.Milliseconds(options.Backoff)),
        };
        Errors.Check(Native.rmq_mock_create_group(_handle, arena.Text(name), group));
    }

    /// <summary>What a topic holds, in the order stored, and then what is delayed. Dead letters are in the topic <c>%DLQ%GROUP</c>.</summary>
    public IReadOnlyList<ReceivedMessage> GetMessages(string topic) => Read(topic, group: null);

    /// <summary>The messages of a topic that a group has not yet acked, dead-lettered, committed or filtered out.</summary>
    public IReadOnlyList<ReceivedMessage> GetBacklog(string topic, string group)
    {
        // The core would take an empty name as a request for all messages.
        ArgumentException.ThrowIfNullOrEmpty(group);
        return Read(topic, group);
    }

    /// <summary>
    /// Moves the cluster's clock on: delayed messages come due, retries and expired deliveries become visible, and open
    /// transactions are checked. Clients' own timers are not affected.
    /// </summary>
    public void Advance(TimeSpan duration) => Errors.Check(Native.rmq_mock_advance(_handle, Arguments.Milliseconds(duration)));

    /// <summary>Has RPCs fail or wait. Of several faults that match an RPC, the oldest applies.</summary>
    public void Inject(MockFault fault)
    {
        ArgumentNullException.ThrowIfNull(fault);
        using var arena = Arena.Rent();
        var given = new rmq_mock_fault_t
        {
            size = (uint)sizeof(rmq_mock_fault_t),
            flags = fault.LoseReply ? Native.RMQ_MOCK_FAULT_LOSE_REPLY : 0,
            rpc = arena.Text(fault.Rpc),
            topic = arena.OptionalText(fault.Topic),
            rocketmq_code = fault.RocketMqCode,
            times = Arguments.Count(fault.Times),
            delay_ms = Arguments.Milliseconds(fault.Delay),
        };
        Errors.Check(Native.rmq_mock_inject(_handle, given));
    }

    /// <summary>Removes all faults, and lets the RPCs that they delay go on.</summary>
    public void ClearFaults() => Errors.Check(Native.rmq_mock_clear_faults(_handle));

    /// <summary>Takes the proxy down: connections break, and new ones are closed. Messages and the groups' progress stay.</summary>
    public void StopProxy() => Errors.Check(Native.rmq_mock_stop_proxy(_handle));

    /// <summary>Brings the proxy back, on the same port.</summary>
    public void ResumeProxy() => Errors.Check(Native.rmq_mock_resume_proxy(_handle));

    /// <summary>Takes the proxy down and brings it back.</summary>
    public void RestartProxy()
    {
        StopProxy();
        ResumeProxy();
    }

    /// <summary>Ends the cluster, and frees its port. Close its clients first.</summary>
    public void Dispose() => _handle.Dispose();

    private ReceivedMessage[] Read(string topic, string? group)
    {
        using var arena = Arena.Rent();
        int code = Native.rmq_mock_get_messages(_handle, arena.Text(topic), arena.OptionalText(group), out BatchHandle batch, out nuint count);
        using (batch)
        {
            Errors.Check(code);
            return ReceivedMessage.ReadAll(batch, count);
        }
    }
}

/// <summary>How to start a <see cref="MockCluster"/>. Zero is each number's default.</summary>
public sealed record MockOptions
{
    /// <summary>Up to 26. The default is one.</summary>
    public int Brokers { get; init; }

    /// <summary>If false, a topic that was not declared is not found.</summary>
    public bool AutoCreateTopics { get; init; } = true;

    /// <summary>On 127.0.0.1. The default is a free one.</summary>
    public int Port { get; init; }

    /// <summary>The memory for messages, past which the oldest expire. The default is 64 MiB.</summary>
    public long MaxBytes { get; init; }
}

/// <summary>A consumer group on a <see cref="MockCluster"/>. Zero is a stock broker's value.</summary>
public sealed record MockGroup
{
    /// <summary>Each queue is handed out in order.</summary>
    public bool IsFifo { get; init; }

    /// <summary>A lite topic's newest subscriber evicts the last.</summary>
    public bool IsExclusive { get; init; }

    /// <summary>How often a message is delivered before it becomes a dead letter. The default is 17.</summary>
    public int MaxAttempts { get; init; }

    /// <summary>One wait before every retry, in place of the steps from a second to two hours.</summary>
    public TimeSpan Backoff { get; init; }
}

/// <summary>What a <see cref="MockCluster"/> does to an RPC: a delay, and then an error or a lost reply.</summary>
public sealed record MockFault
{
    /// <summary>A fault for the RPC of this name, such as <c>SendMessage</c>, <c>ReceiveMessage</c> or <c>AckMessage</c>.</summary>
    public MockFault(string rpc) => Rpc = rpc;

    /// <summary>The RPC's name in RocketMQ's protocol.</summary>
    public string Rpc { get; init; }

    /// <summary>If given, only RPCs for this topic.</summary>
    public string? Topic { get; init; }

    /// <summary>If not zero, the RPC is refused with this code, such as 42900, 50001 or 40300.</summary>
    public int RocketMqCode { get; init; }

    /// <summary>Real time, which clearing the faults cuts short.</summary>
    public TimeSpan Delay { get; init; }

    /// <summary>The RPC is carried out, and then fails as on a broken connection.</summary>
    public bool LoseReply { get; init; }

    /// <summary>How many RPCs it applies to. Zero means all, until the faults are cleared.</summary>
    public int Times { get; init; }
}

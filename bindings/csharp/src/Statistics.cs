using System.Text.Json;

namespace RmqCore;

/// <summary>A client's counters and gauges at one moment.</summary>
public sealed class Statistics
{
    internal Statistics(JsonElement json) => All = json.EnumerateObject().ToDictionary(entry => entry.Name, entry => entry.Value.GetInt64());

    /// <summary>Every number by the core's name for it, such as <c>send_failures</c>, for a metrics exporter.</summary>
    public IReadOnlyDictionary<string, long> All { get; }

    /// <summary>Proxies that hold this client's Settings now.</summary>
    public long Connections => All["connections"];

    /// <summary>Connections lost.</summary>
    public long Disconnects => All["disconnects"];

    /// <summary>Messages that the server stored.</summary>
    public long Sent => All["sent"];

    /// <summary>Messages that were accepted for sending and then failed.</summary>
    public long SendFailures => All["send_failures"];

    /// <summary>Send attempts after the first.</summary>
    public long SendRetries => All["send_retries"];

    /// <summary>SendMessage RPCs, each of which may carry several messages.</summary>
    public long SendCalls => All["send_calls"];

    /// <summary>Messages in the producer's buffer.</summary>
    public long BufferedMessages => All["buffered_messages"];

    /// <summary>The size of the buffered messages.</summary>
    public long BufferedBytes => All["buffered_bytes"];

    /// <summary>Messages that wait for room in the producer's buffer.</summary>
    public long WaitingMessages => All["waiting_messages"];

    /// <summary>Messages that arrived, corrupt ones included.</summary>
    public long Received => All["received"];

    /// <summary>Messages whose body failed its digest or could not be inflated.</summary>
    public long Corrupt => All["corrupt"];

    /// <summary>Deliveries acknowledged.</summary>
    public long Acked => All["acked"];

    /// <summary>Listener calls that succeeded.</summary>
    public long Consumed => All["consumed"];

    /// <summary>Listener calls that failed.</summary>
    public long ConsumeFailures => All["consume_failures"];

    /// <summary>Messages that this client moved to the dead-letter queue.</summary>
    public long DeadLettered => All["dead_lettered"];

    /// <summary>Messages that a consumer holds.</summary>
    public long CachedMessages => All["cached_messages"];

    /// <summary>The size of the cached messages.</summary>
    public long CachedBytes => All["cached_bytes"];
}

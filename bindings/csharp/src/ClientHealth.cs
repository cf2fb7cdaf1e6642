using RmqCore.Interop;

namespace RmqCore;

/// <summary>Whether a client can do its work now.</summary>
public enum ClientHealthStatus
{
    /// <summary>It is connected, and nothing has failed lately.</summary>
    Healthy = (int)Native.RMQ_HEALTH_HEALTHY,

    /// <summary>It reaches only some proxies, or a send, poll or pull has failed in the last ten seconds.</summary>
    Degraded = (int)Native.RMQ_HEALTH_DEGRADED,

    /// <summary>It has not started, is closing or closed, or reaches no proxy.</summary>
    Unhealthy = (int)Native.RMQ_HEALTH_UNHEALTHY,
}

/// <summary>What <see cref="RmqClient.GetHealth"/> gives.</summary>
public sealed record ClientHealth
{
    /// <summary>The level.</summary>
    public ClientHealthStatus Status { get; init; } = ClientHealthStatus.Healthy;

    /// <summary>Why it is not healthy. Empty if it is.</summary>
    public string Reason { get; init; } = "";
}

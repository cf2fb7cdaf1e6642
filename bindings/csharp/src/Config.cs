using RmqCore.Interop;

namespace RmqCore;

/// <summary>What a client does.</summary>
public enum ClientType
{
    /// <summary>It sends.</summary>
    Producer = (int)Native.RMQ_CLIENT_PRODUCER,

    /// <summary>It receives and acknowledges on request.</summary>
    SimpleConsumer = (int)Native.RMQ_CLIENT_SIMPLE_CONSUMER,

    /// <summary>It fetches by itself, and calls a listener.</summary>
    PushConsumer = (int)Native.RMQ_CLIENT_PUSH_CONSUMER,

    /// <summary>It reads queues by offset.</summary>
    PullConsumer = (int)Native.RMQ_CLIENT_PULL_CONSUMER,
}

/// <summary>A checked configuration. It never changes, and any number of clients may be made from it.</summary>
public sealed class Config : IDisposable
{
    internal Config(ConfigHandle handle, Action<LogRecord> logger, bool hasTelemetry)
    {
        (Handle, Logger, HasTelemetry) = (handle, logger, hasTelemetry);
        Errors.Check(Native.rmq_config_get_client_type(handle, out uint clientType));
        ClientType = (ClientType)clientType;
    }

    /// <summary>The type of client that it is for.</summary>
    public ClientType ClientType { get; }

    internal ConfigHandle Handle { get; }

    internal Action<LogRecord> Logger { get; }

    internal bool HasTelemetry { get; }

    /// <summary>The value of a key, or null if it has none. A secret is masked.</summary>
    /// <param name="key">In any spelling, such as <c>request-timeout</c>, <c>properties.app</c> or <c>custom.rate</c>.</param>
    /// <exception cref="RmqException">There is no such key.</exception>
    public string? Get(string key)
    {
        using var arena = Arena.Rent();
        rmq_str_t name = arena.Text(key);
        return Results.Text((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_config_get(Handle, name, buffer, size, out length));
    }

    /// <summary>Where the value of a key came from, such as a file and line, or null if it has none.</summary>
    public string? GetSource(string key)
    {
        using var arena = Arena.Rent();
        rmq_str_t name = arena.Text(key);
        return Results.Text((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_config_get_source(Handle, name, buffer, size, out length));
    }

    /// <summary>Every value with its origin, and the warnings, as <c>rmqctl config show --json</c> gives them.</summary>
    public string ToJson() =>
        Results.Text((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_config_to_json(Handle, buffer, size, out length))!;

    /// <summary>The protobuf bytes of the <c>Settings</c> that such a client sends.</summary>
    public byte[] EncodeSettings()
    {
        using var arena = Arena.Rent();
        rmq_user_agent_t agent = Library.UserAgent(arena);
        return Results.Bytes((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_config_encode_settings(Handle, agent, buffer, size, out length))!;
    }

    /// <summary>Frees it sooner than the garbage collector would. Clients made from it are not affected.</summary>
    public void Dispose() => Handle.Dispose();

    internal TimeSpan GetDuration(string key)
    {
        using var arena = Arena.Rent();
        Errors.Check(Native.rmq_config_get_duration_ms(Handle, arena.Text(key), out ulong milliseconds));
        return TimeSpan.FromMilliseconds(milliseconds);
    }

    internal static Config Require(ClientType wanted, Config config)
    {
        ArgumentNullException.ThrowIfNull(config);
        return config.ClientType == wanted
            ? config
            : throw new ArgumentException($"A {wanted} needs a configuration built for ClientType.{wanted}, not {config.ClientType}.", nameof(config));
    }
}

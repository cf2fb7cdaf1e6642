using Microsoft.Extensions.Configuration;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Logging;

namespace RmqCore.Hosting;

/// <summary>Sets up a hosted client where that takes other services.</summary>
/// <typeparam name="TClient">The client's class.</typeparam>
public sealed class RocketMqClientBuilder<TClient>
    where TClient : RmqClient
{
    private Action<IServiceProvider, ConfigBuilder>? _configure;
    private Action<IServiceProvider, TClient>? _beforeStart;

    internal RocketMqClientBuilder()
    {
    }

    /// <summary>Adds to the configuration, after <c>IConfiguration</c> and any earlier call.</summary>
    public RocketMqClientBuilder<TClient> Configure(Action<IServiceProvider, ConfigBuilder> configure)
    {
        ArgumentNullException.ThrowIfNull(configure);
        _configure += configure;
        return this;
    }

    /// <summary>Runs just before the client starts, to add hooks, a transaction checker or a credential provider.</summary>
    public RocketMqClientBuilder<TClient> BeforeStart(Action<IServiceProvider, TClient> prepare)
    {
        ArgumentNullException.ThrowIfNull(prepare);
        _beforeStart += prepare;
        return this;
    }

    internal Config BuildConfig(IServiceProvider services, ClientType type, string? name)
    {
        ILogger logger = services.GetRequiredService<ILogger<TClient>>();
        using var builder = new ConfigBuilder(type);
        builder.LoadPairs(services.GetRequiredService<IConfiguration>().GetSection("RocketMQ").AsEnumerable())
            .LogTo(record => logger.ClientRecord((LogLevel)record.Severity, record.Exception, record.ClientId, record.Message));
        if (name is not null)
        {
            builder.SetName(name);
        }

        _configure?.Invoke(services, builder);
        return builder.Build();
    }

    internal void Prepare(IServiceProvider services, IRmqClient client)
    {
        // A test may have put a fake in its place.
        if (client is TClient real)
        {
            _beforeStart?.Invoke(services, real);
        }
    }
}

internal static partial class Log
{
    [LoggerMessage(EventId = 1, Message = "[{ClientId}] {Text}")]
    public static partial void ClientRecord(this ILogger logger, LogLevel level, Exception? exception, string clientId, string text);
}

using Microsoft.Extensions.DependencyInjection.Extensions;
using Microsoft.Extensions.Diagnostics.HealthChecks;
using RmqCore;
using RmqCore.Hosting;

namespace Microsoft.Extensions.DependencyInjection;

/// <summary>
/// Adds RocketMQ clients to a host, which starts and stops them. Each takes its options from the <c>RocketMQ</c> section
/// of <c>IConfiguration</c>, and logs to <c>ILogger</c>.
/// </summary>
public static class RocketMqExtensions
{
    /// <summary>Adds a singleton <see cref="IProducer"/> and <see cref="Producer"/>. It starts before the other hosted services, and closes after them.</summary>
    /// <param name="services">The host's services.</param>
    /// <param name="configure">Adds to what <c>IConfiguration</c> gives.</param>
    /// <param name="name">For one of several: its service key, and the NAME in <c>RocketMQ:Producers:NAME</c>.</param>
    public static RocketMqClientBuilder<Producer> AddRocketMqProducer(
        this IServiceCollection services, Action<ConfigBuilder>? configure = null, string? name = null) =>
        Add<IProducer, Producer>(services, ClientType.Producer, configure, name, (_, config) => new Producer(config));

    /// <summary>
    /// Adds a singleton <see cref="IPushConsumer"/> and <see cref="PushConsumer"/>, which gives each message to a handler in a
    /// scope of its own. It starts after the other hosted services, and drains before they stop.
    /// </summary>
    /// <typeparam name="THandler">It is added as a scoped service, unless it is registered already.</typeparam>
    /// <param name="services">The host's services.</param>
    /// <param name="configure">Adds to what <c>IConfiguration</c> gives.</param>
    /// <param name="name">For one of several: its service key, and the NAME in <c>RocketMQ:Consumers:NAME</c>.</param>
    public static RocketMqClientBuilder<PushConsumer> AddRocketMqPushConsumer<THandler>(
        this IServiceCollection services, Action<ConfigBuilder>? configure = null, string? name = null)
        where THandler : class, IMessageHandler
    {
        services.TryAddScoped<THandler>();
        return Add<IPushConsumer, PushConsumer>(services, ClientType.PushConsumer, configure, name, (provider, config) =>
            new PushConsumer(config, (message, token) => HandleAsync<THandler>(provider, message, token)));
    }

    /// <summary>Adds a check that gives the worst status among the host's clients. It makes no RPC.</summary>
    /// <param name="checks">What <c>AddHealthChecks</c> returns.</param>
    /// <param name="name">The check's name.</param>
    /// <param name="failureStatus">What to report for an unhealthy client, in place of <see cref="HealthStatus.Unhealthy"/>.</param>
    /// <param name="tags">For an endpoint to choose checks by.</param>
    public static IHealthChecksBuilder AddRocketMq(
        this IHealthChecksBuilder checks, string name = "rocketmq", HealthStatus? failureStatus = null, IEnumerable<string>? tags = null) =>
        checks.AddCheck<RocketMqHealthCheck>(name, failureStatus, tags ?? []);

    private static RocketMqClientBuilder<TClient> Add<TService, TClient>(
        IServiceCollection services, ClientType type, Action<ConfigBuilder>? configure, string? name, Func<IServiceProvider, Config, TClient> create)
        where TService : class, IRmqClient
        where TClient : RmqClient, TService
    {
        ArgumentNullException.ThrowIfNull(services);
        var builder = new RocketMqClientBuilder<TClient>().Configure((_, config) => configure?.Invoke(config));
        var entry = new HostedClient(typeof(TService), name, builder.Prepare);
        if (services.Any(service => service.ServiceType == typeof(TClient) && Equals(service.ServiceKey, name)))
        {
            throw new InvalidOperationException($"The RocketMQ {entry} is registered already. Give each a name of its own.");
        }

        // A null key makes an ordinary service.
        services.AddKeyedSingleton(name, (provider, _) =>
        {
            using Config config = builder.BuildConfig(provider, type, name);
            return create(provider, config);
        });
        services.AddKeyedSingleton(name, (provider, _) => (TService)HostedClient.Resolve(provider, typeof(TClient), name));
        services.AddSingleton(entry).AddHostedService<RocketMqLifetime>();
        return builder;
    }

    private static async Task<ConsumeOutcome> HandleAsync<THandler>(IServiceProvider provider, ReceivedMessage message, CancellationToken token)
        where THandler : IMessageHandler
    {
        AsyncServiceScope scope = provider.CreateAsyncScope();
        await using (scope.ConfigureAwait(false))
        {
            return await scope.ServiceProvider.GetRequiredService<THandler>().HandleAsync(message, token).ConfigureAwait(false);
        }
    }
}

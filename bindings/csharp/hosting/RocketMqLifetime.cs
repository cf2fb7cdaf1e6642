using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Hosting;

namespace RmqCore.Hosting;

/// <summary>A client that was added to the host.</summary>
/// <param name="Service">The interface that it is registered as.</param>
/// <param name="Name">Its service key, if it has one.</param>
/// <param name="Prepare">Runs just before it starts.</param>
internal sealed record HostedClient(Type Service, string? Name, Action<IServiceProvider, IRmqClient> Prepare)
{
    public bool IsProducer => Service == typeof(IProducer);

    public IRmqClient Resolve(IServiceProvider services) => (IRmqClient)Resolve(services, Service, Name);

    public static object Resolve(IServiceProvider services, Type type, string? name) =>
        name is null ? services.GetRequiredService(type) : services.GetRequiredKeyedService(type, name);

    public override string ToString() => $"{(IsProducer ? "producer" : "consumer")} {Name}".TrimEnd();
}

/// <summary>Starts and stops all of a host's clients.</summary>
/// <remarks>
/// The host runs each phase for every service before the next phase: starting, start, started, and then stopping, stop,
/// stopped. Ordinary services, the web server among them, act in start and stop. Producers take the outermost phases and
/// consumers the innermost. So, whatever the order of registration, a producer is open whenever a request, a background
/// service or a handler runs, and a handler runs only while the other services do.
/// </remarks>
internal sealed class RocketMqLifetime : IHostedLifecycleService
{
    private readonly IServiceProvider _services;
    private readonly CancellationToken _stopping;
    private readonly (HostedClient Entry, IRmqClient Client)[] _producers, _consumers;

    public RocketMqLifetime(IServiceProvider services, IHostApplicationLifetime application, IEnumerable<HostedClient> entries)
    {
        (_services, _stopping) = (services, application.ApplicationStopping);
        // The container disposes in reverse order of creation, so producers close last even if the host is never stopped.
        _producers = [.. entries.Where(entry => entry.IsProducer).Select(entry => (entry, entry.Resolve(services)))];
        _consumers = [.. entries.Where(entry => !entry.IsProducer).Select(entry => (entry, entry.Resolve(services)))];
    }

    public Task StartingAsync(CancellationToken cancellationToken) => StartAllAsync(_producers, cancellationToken);

    public Task StartAsync(CancellationToken cancellationToken) => Task.CompletedTask;

    public Task StartedAsync(CancellationToken cancellationToken) => StartAllAsync(_consumers, cancellationToken);

    public Task StoppingAsync(CancellationToken cancellationToken) => Task.WhenAll(_consumers.Select(each => each.Client.StopAsync(cancellationToken)));

    public Task StopAsync(CancellationToken cancellationToken) => Task.CompletedTask;

    // Others may have used up the host's timeout, and an abort would lose accepted messages. `close-timeout` bounds this.
    public Task StoppedAsync(CancellationToken cancellationToken) => Task.WhenAll(_producers.Select(each => each.Client.StopAsync(CancellationToken.None)));

    private async Task StartAllAsync((HostedClient Entry, IRmqClient Client)[] clients, CancellationToken cancellationToken)
    {
        Array.ForEach(clients, each => each.Entry.Prepare(_services, each.Client));
        try
        {
            await Task.WhenAll(clients.Select(each => each.Client.StartAsync(cancellationToken))).ConfigureAwait(false);
        }
        catch (OperationCanceledException) when (_stopping.IsCancellationRequested)
        {
            // A signal during start-up is an ordinary stop. Throwing would abort the process.
        }
    }
}

using System.Runtime.CompilerServices;

namespace RmqCore.Interop;

/// <summary>As the process exits, flushes the producers and lets each client's last records reach its logger.</summary>
internal static class ExitHook
{
    private static readonly ConditionalWeakTable<RmqClient, object?> Clients = [];

    static ExitHook() => AppDomain.CurrentDomain.ProcessExit += (_, _) => CloseAll([.. Clients.Select(entry => entry.Key)]);

    public static void Add(RmqClient client) => Clients.Add(client, null);

    private static void CloseAll(RmqClient[] clients)
    {
        // All begin before the first wait, so that together they take one close-timeout.
        (Producer, Task)[] closes = [.. clients.OfType<Producer>().Select(producer => (producer, producer.BeginClose()))];
        foreach ((Producer producer, Task close) in closes)
        {
            close.ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing).GetAwaiter().GetResult();
            if (close.Exception?.InnerException is RmqException unfinished)
            {
                producer.ReportUnfinished(unfinished);
            }
        }

        // Each flush has a timer of its own, but that needs a thread pool that still has threads.
        Task.WaitAll(Array.ConvertAll(clients, client => client.Notifier.FlushAsync()), clients.Select(client => client.Notifier.CallbackTimeout).DefaultIfEmpty().Max());
    }
}

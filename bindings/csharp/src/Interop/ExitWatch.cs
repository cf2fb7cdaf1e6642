using System.Runtime.CompilerServices;

namespace RmqCore.Interop;

/// <summary>Lets each client's last records reach its logger as the process exits.</summary>
internal static class ExitWatch
{
    private static readonly ConditionalWeakTable<RmqClient, object?> Clients = [];

    static ExitWatch() => AppDomain.CurrentDomain.ProcessExit += (_, _) => Flush([.. Clients.Select(entry => entry.Key)]);

    public static void Add(RmqClient client) => Clients.Add(client, null);

    // Each flush has a timer of its own, but that needs a thread pool that still has threads.
    private static void Flush(RmqClient[] clients) =>
        Task.WaitAll(Array.ConvertAll(clients, client => client.LogAtExitAsync()), clients.Select(client => client.Notices.Patience).DefaultIfEmpty().Max());
}

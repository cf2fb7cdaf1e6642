using System.Runtime.CompilerServices;

namespace RmqCore.Interop;

/// <summary>Lets each client's last records reach its logger as the process exits.</summary>
internal static class ExitWatch
{
    private static readonly ConditionalWeakTable<RmqClient, object?> Clients = [];

    static ExitWatch() =>
        AppDomain.CurrentDomain.ProcessExit += (_, _) => Task.WaitAll(Clients.Select(entry => entry.Key.LogAtExitAsync()).ToArray(), Notices.Patience);

    public static void Add(RmqClient client) => Clients.Add(client, null);
}

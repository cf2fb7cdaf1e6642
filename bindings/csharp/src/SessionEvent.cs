using System.Text.Json;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>Something that happened to a client. Match on the nested types, and expect more of them in later releases.</summary>
public abstract record SessionEvent
{
    private SessionEvent()
    {
    }

    internal static SessionEvent Read(EventView view)
    {
        JsonElement json = Results.Parse(view.Bytes(view.Head.data));
        return json.Text("event") switch
        {
            "ready" => new Ready(json.Text("client_id")),
            "connected" => new Connected(json.Text("address")),
            "disconnected" => new Disconnected(json.Text("address"), json.Text("reason")),
            "server-settings" => new ServerSettings(json.GetProperty("values").TextsByName()),
            "route-changed" => new RouteChanged(json.Text("topic")),
            "command" => new Command(json.Text("command")),
            "reloaded" => new Reloaded(ReloadResult.Read(json)),
            "reload-failed" => new ReloadFailed(json.Text("reason")),
            "closed" => new Closed(),
            var name => new Other(name, json.GetRawText()),
        };
    }

    /// <summary>Start-up has succeeded.</summary>
    public sealed record Ready(string ClientId) : SessionEvent;

    /// <summary>A proxy has accepted the Settings on a new connection.</summary>
    public sealed record Connected(string Address) : SessionEvent;

    /// <summary>That connection has ended, and the client is redialling.</summary>
    public sealed record Disconnected(string Address, string Reason) : SessionEvent;

    /// <summary>The <c>server.*</c> values have arrived or changed; these are all of them.</summary>
    public sealed record ServerSettings(IReadOnlyDictionary<string, string> Values) : SessionEvent;

    /// <summary>A topic's route has arrived or changed.</summary>
    public sealed record RouteChanged(string Topic) : SessionEvent;

    /// <summary>The server sent <c>stack-trace</c>, <c>verify-message</c>, <c>check-transaction</c> or <c>reconnect</c>.</summary>
    public sealed record Command(string Name) : SessionEvent;

    /// <summary>The files were read again.</summary>
    public sealed record Reloaded(ReloadResult Result) : SessionEvent;

    /// <summary>The files could not be used, and every value stays as it was.</summary>
    public sealed record ReloadFailed(string Reason) : SessionEvent;

    /// <summary>The client has closed.</summary>
    public sealed record Closed : SessionEvent;

    /// <summary>An event that has no type of its own in this release.</summary>
    public sealed record Other(string Name, string Json) : SessionEvent;
}

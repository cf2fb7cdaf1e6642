using System.Collections.ObjectModel;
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
            "ready" => new Ready { ClientId = json.Text("client_id") },
            "connected" => new Connected { Address = json.Text("address") },
            "disconnected" => new Disconnected { Address = json.Text("address"), Reason = json.Text("reason") },
            "gateway-connected" => new GatewayConnected { Address = json.Text("address") },
            "gateway-disconnected" => new GatewayDisconnected { Address = json.Text("address"), Reason = json.Text("reason") },
            "server-settings" => new ServerSettings { Values = json.GetProperty("values").TextsByName() },
            "route-changed" => new RouteChanged { Topic = json.Text("topic") },
            "command" => new Command { Name = json.Text("command") },
            "reloaded" => new Reloaded { Result = ReloadResult.Read(json) },
            "reload-failed" => new ReloadFailed { Reason = json.Text("reason") },
            "lite-topic-evicted" => new LiteTopicEvicted { LiteTopic = json.Text("lite_topic") },
            "closed" => new Closed(),
            var name => new Other { Name = name, Json = json.GetRawText() },
        };
    }

    /// <summary>Start-up has succeeded.</summary>
    public sealed record Ready : SessionEvent
    {
        /// <summary>The id that the server knows the client by.</summary>
        public string ClientId { get; init; } = "";
    }

    /// <summary>A proxy has accepted the Settings on a new connection.</summary>
    public sealed record Connected : SessionEvent
    {
        /// <summary>The proxy's host and port.</summary>
        public string Address { get; init; } = "";
    }

    /// <summary>That connection has ended, and the client is reconnecting.</summary>
    public sealed record Disconnected : SessionEvent
    {
        /// <summary>The proxy's host and port.</summary>
        public string Address { get; init; } = "";

        /// <summary>Why it ended.</summary>
        public string Reason { get; init; } = "";
    }

    /// <summary>A gateway in <c>control.endpoints</c> has accepted the Settings on a new connection.</summary>
    public sealed record GatewayConnected : SessionEvent
    {
        /// <summary>The gateway's host and port.</summary>
        public string Address { get; init; } = "";
    }

    /// <summary>That connection has ended, and the client is reconnecting. Messaging goes on.</summary>
    public sealed record GatewayDisconnected : SessionEvent
    {
        /// <summary>The gateway's host and port.</summary>
        public string Address { get; init; } = "";

        /// <summary>Why it ended.</summary>
        public string Reason { get; init; } = "";
    }

    /// <summary>The <c>server.*</c> values have arrived or changed.</summary>
    public sealed record ServerSettings : SessionEvent
    {
        /// <summary>All of them.</summary>
        public IReadOnlyDictionary<string, string> Values { get; init; } = ReadOnlyDictionary<string, string>.Empty;
    }

    /// <summary>A topic's route has arrived or changed.</summary>
    public sealed record RouteChanged : SessionEvent
    {
        /// <summary>The topic.</summary>
        public string Topic { get; init; } = "";
    }

    /// <summary>The server has sent a command.</summary>
    public sealed record Command : SessionEvent
    {
        /// <summary><c>stack-trace</c>, <c>verify-message</c>, <c>check-transaction</c> or <c>reconnect</c>.</summary>
        public string Name { get; init; } = "";
    }

    /// <summary>The files were read again.</summary>
    public sealed record Reloaded : SessionEvent
    {
        /// <summary>What that changed.</summary>
        public ReloadResult Result { get; init; } = new();
    }

    /// <summary>The files could not be used, and every value stays as it was.</summary>
    public sealed record ReloadFailed : SessionEvent
    {
        /// <summary>What is wrong with them.</summary>
        public string Reason { get; init; } = "";
    }

    /// <summary>Another consumer of an exclusive group has taken a lite topic, so this one no longer subscribes to it.</summary>
    public sealed record LiteTopicEvicted : SessionEvent
    {
        /// <summary>The lite topic.</summary>
        public string LiteTopic { get; init; } = "";
    }

    /// <summary>The client has closed.</summary>
    public sealed record Closed : SessionEvent;

    /// <summary>An event that has no type of its own in this release.</summary>
    public sealed record Other : SessionEvent
    {
        /// <summary>The core's name for it.</summary>
        public string Name { get; init; } = "";

        /// <summary>All of its fields.</summary>
        public string Json { get; init; } = "";
    }
}

using System.Text.Json;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>Where a topic's queues are.</summary>
/// <param name="Topic">The topic.</param>
/// <param name="Queues">Its queues.</param>
public sealed record Route(string Topic, IReadOnlyList<QueueRoute> Queues)
{
    internal static Route Read(JsonElement json) => new(json.Text("topic"), json.List("queues", QueueRoute.Read));
}

/// <summary>One queue of a topic.</summary>
/// <param name="Broker">The broker's name.</param>
/// <param name="BrokerId">0 for a master.</param>
/// <param name="Id">The queue's number on that broker.</param>
/// <param name="IsReadable">Whether it can be consumed.</param>
/// <param name="IsWritable">Whether it can be sent to.</param>
/// <param name="Endpoints">The proxies that serve it, as the key <c>endpoints</c> spells them.</param>
/// <param name="MessageTypes">The types of message that it takes.</param>
public sealed record QueueRoute(
    string Broker, int BrokerId, int Id, bool IsReadable, bool IsWritable, string Endpoints, IReadOnlyList<string> MessageTypes)
{
    internal static QueueRoute Read(JsonElement json) => new(
        json.Text("broker"),
        json.GetProperty("broker_id").GetInt32(),
        json.GetProperty("id").GetInt32(),
        json.GetProperty("readable").GetBoolean(),
        json.GetProperty("writable").GetBoolean(),
        json.Text("endpoints"),
        json.Texts("message_types"));
}

using System.Diagnostics.CodeAnalysis;
using System.Text.Json;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>Where a topic's queues are.</summary>
public sealed record Route
{
    /// <summary>The topic.</summary>
    public string Topic { get; init; } = "";

    /// <summary>Its queues.</summary>
    public IReadOnlyList<MessageQueue> Queues { get; init; } = [];

    internal static Route Read(JsonElement json) => new() { Topic = json.Text("topic"), Queues = json.List("queues", MessageQueue.Read) };
}

/// <summary>One queue of a topic on one broker replica.</summary>
[SuppressMessage("Naming", "CA1711", Justification = "It is RocketMQ's name, and that of the other SDKs.")]
public sealed record MessageQueue
{
    /// <summary>The broker's name.</summary>
    public string Broker { get; init; } = "";

    /// <summary>0 for a master.</summary>
    public int BrokerId { get; init; }

    /// <summary>The queue's number on that broker.</summary>
    public int Id { get; init; }

    /// <summary>Whether it can be consumed.</summary>
    public bool IsReadable { get; init; }

    /// <summary>Whether it can be sent to.</summary>
    public bool IsWritable { get; init; }

    /// <summary>The proxies that serve it, as the key <c>endpoints</c> spells them.</summary>
    public string Endpoints { get; init; } = "";

    /// <summary>The types of message that it takes.</summary>
    public IReadOnlyList<string> MessageTypes { get; init; } = [];

    internal static MessageQueue Read(JsonElement json) => new()
    {
        Broker = json.Text("broker"),
        BrokerId = json.GetProperty("broker_id").GetInt32(),
        Id = json.GetProperty("id").GetInt32(),
        IsReadable = json.GetProperty("readable").GetBoolean(),
        IsWritable = json.GetProperty("writable").GetBoolean(),
        Endpoints = json.Text("endpoints"),
        MessageTypes = json.Texts("message_types"),
    };
}

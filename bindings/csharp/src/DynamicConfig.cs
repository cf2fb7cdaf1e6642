using System.Text.Json;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>One change to a running client, for <see cref="RmqClient.UpdateAsync"/>.</summary>
public sealed class Update
{
    private readonly uint _kind;
    private readonly string _key;
    private readonly string _value;

    private Update(uint kind, string key, string value = "") => (_kind, _key, _value) = (kind, key, value);

    /// <summary>Overrides a dynamic key.</summary>
    public static Update Set(string key, ConfigValue value) => new(Native.RMQ_UPDATE_SET, key, value.Text);

    /// <summary>Drops an override, so that the next layer's value is in force again.</summary>
    public static Update Delete(string key) => new(Native.RMQ_UPDATE_DELETE, key);

    /// <summary>Removes a client property, whichever layer gives it.</summary>
    public static Update RemoveProperty(string key) => new(Native.RMQ_UPDATE_REMOVE_PROPERTY, key);

    /// <summary>Subscribes to a topic, or changes its filter.</summary>
    public static Update Subscribe(string topic, Filter? filter = null) =>
        new(filter?.Type == FilterType.Sql92 ? Native.RMQ_UPDATE_SUBSCRIBE_SQL92 : Native.RMQ_UPDATE_SUBSCRIBE_TAG, topic, (filter ?? Filter.All).Expression);

    /// <summary>Ends a subscription, whichever layer gives it.</summary>
    public static Update Unsubscribe(string topic) => new(Native.RMQ_UPDATE_UNSUBSCRIBE, topic);

    internal rmq_update_t ToNative(Arena arena) => new() { kind = _kind, key = arena.Text(_key, "key"), value = arena.Text(_value, "value") };
}

/// <summary>The value in force of a key has changed. Secrets are masked.</summary>
public sealed record Change
{
    /// <summary>The key.</summary>
    public string Key { get; init; } = "";

    /// <summary>Null if it had none.</summary>
    public string? OldValue { get; init; }

    /// <summary>Null if it now has none.</summary>
    public string? NewValue { get; init; }

    /// <summary>Where the new value came from or, if there is none, the old one.</summary>
    public string Source { get; init; } = "";

    internal static Change Read(EventView view)
    {
        rmq_key_event_t change = view.As<rmq_key_event_t>();
        return new()
        {
            Key = view.Text(change.key),
            OldValue = view.OptionalText(change.old_value),
            NewValue = view.OptionalText(change.new_value),
            Source = view.Text(change.source),
        };
    }
}

/// <summary>A key that can change while the client runs.</summary>
public sealed record DynamicKey
{
    /// <summary>The key.</summary>
    public string Key { get; init; } = "";

    /// <summary>Whether the application registered it.</summary>
    public bool IsCustom { get; init; }

    /// <summary>Whether an operator may set it.</summary>
    public bool IsOperatorSettable { get; init; }

    internal static DynamicKey Read(JsonElement json) => new()
    {
        Key = json.Text("key"),
        IsCustom = json.GetProperty("custom").GetBoolean(),
        IsOperatorSettable = json.GetProperty("operator_settable").GetBoolean(),
    };
}

/// <summary>What reading the files again did.</summary>
public sealed record ReloadResult
{
    /// <summary>The keys that have new values.</summary>
    public IReadOnlyList<string> Changed { get; init; } = [];

    /// <summary>The keys that changed in a file, but are not dynamic.</summary>
    public IReadOnlyList<string> NeedsRestart { get; init; } = [];

    internal static ReloadResult Read(JsonElement json) => new() { Changed = json.Texts("changed"), NeedsRestart = json.Texts("needs_restart") };
}

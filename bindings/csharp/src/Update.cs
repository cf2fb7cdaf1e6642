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
/// <param name="Key">The key.</param>
/// <param name="OldValue">Null if it had none.</param>
/// <param name="NewValue">Null if it now has none.</param>
/// <param name="Source">Where the new value came from.</param>
public sealed record Change(string Key, string? OldValue, string? NewValue, string? Source)
{
    internal static Change Read(EventView view)
    {
        rmq_key_event_t change = view.As<rmq_key_event_t>();
        return new(view.Text(change.key), view.OptionalText(change.old_value), view.OptionalText(change.new_value), view.OptionalText(change.source));
    }
}

/// <summary>A key that can change while the client runs.</summary>
/// <param name="Key">The key.</param>
/// <param name="IsCustom">Whether the application registered it.</param>
/// <param name="IsOperatorSettable">Whether an operator may set it.</param>
public sealed record DynamicKey(string Key, bool IsCustom, bool IsOperatorSettable)
{
    internal static DynamicKey Read(JsonElement json) =>
        new(json.Text("key"), json.GetProperty("custom").GetBoolean(), json.GetProperty("operator_settable").GetBoolean());
}

/// <summary>What reading the files again did.</summary>
/// <param name="Changed">The keys that have new values.</param>
/// <param name="NeedsRestart">The keys that changed in a file, but are not dynamic.</param>
public sealed record ReloadResult(IReadOnlyList<string> Changed, IReadOnlyList<string> NeedsRestart)
{
    internal static ReloadResult Read(JsonElement json) => new(json.Texts("changed"), json.Texts("needs_restart"));
}

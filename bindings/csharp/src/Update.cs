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

namespace RmqCore;

/// <summary>What both kinds of consumer offer.</summary>
public abstract class Consumer : RmqClient
{
    private protected Consumer(Config config)
        : base(config)
    {
    }

    /// <inheritdoc cref="Update.Subscribe"/>
    public Task SubscribeAsync(string topic, Filter? filter = null, CancellationToken cancellationToken = default) =>
        UpdateAsync([Update.Subscribe(topic, filter)], cancellationToken);

    /// <inheritdoc cref="Update.Unsubscribe"/>
    public Task UnsubscribeAsync(string topic, CancellationToken cancellationToken = default) =>
        UpdateAsync([Update.Unsubscribe(topic)], cancellationToken);
}

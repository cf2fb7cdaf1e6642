using RmqCore.Interop;

namespace RmqCore;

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

namespace RmqCore.Interop;

/// <summary>Marks the flow of control inside a client's callback, where a close must not wait for that callback.</summary>
internal sealed class CallbackScope : IDisposable
{
    private static readonly AsyncLocal<CallbackScope?> Current = new();
    private volatile Notices? _owner;

    public CallbackScope(Notices owner)
    {
        _owner = owner;
        Current.Value = this;
    }

    public static bool IsInside(Notices owner) => Current.Value?._owner == owner;

    // A task that the callback started keeps this scope, but is outside the callback from here on.
    public void Dispose() => _owner = null;
}

using System.Collections.Concurrent;

namespace RmqCore.Interop;

/// <summary>
/// A client's logger and listeners, each with a serial dispatcher of its own. It holds the client's handle only weakly, so that
/// a client that was never disposed can be collected.
/// </summary>
internal sealed class Notifier
{
    private readonly ConcurrentDictionary<ulong, Watch> _watches = new();
    private readonly WeakReference<ClientHandle> _client;
    private readonly string _clientId;
    private readonly Action<LogRecord> _logger;
    private readonly SerialDispatcher _logDispatcher;
    private readonly WatchHandle _logWatch;
    private readonly Lazy<SerialDispatcher> _listenerDispatcher;

    public Notifier(ClientHandle client, string clientId, Action<LogRecord> logger, TimeSpan callbackTimeout)
    {
        // Tracking resurrection lets the handle's finalizer read the log level for its warning.
        (_client, _clientId, _logger, CallbackTimeout) = (new(client, trackResurrection: true), clientId, logger, callbackTimeout);
        (_logDispatcher, _listenerDispatcher) = (new(DecodeLog), new(() => new(DecodeForListener)));
        Errors.Check(Native.rmq_client_watch(client, Native.RMQ_EVENT_LOG, _logDispatcher.Queue, 0, out _logWatch));
    }

    public delegate int Subscriber(QueueHandle queue, ulong tag, out WatchHandle watch);

    /// <summary><c>callback-timeout</c>: a callback that runs longer counts as stuck.</summary>
    public TimeSpan CallbackTimeout { get; }

    public IDisposable Subscribe<T>(ClientHandle client, Subscriber subscribe, Decoder<T> decode, Func<T, Task> listener)
    {
        ArgumentNullException.ThrowIfNull(listener);
        bool isHeld = false;
        // Holding the client keeps Stop from running meanwhile.
        client.DangerousAddRef(ref isHeld);
        var watch = new Watch(this, view =>
        {
            T notice = decode(view);
            return () => listener(notice);
        });
        try
        {
            _watches[watch.Tag] = watch;
            Errors.Check(subscribe(_listenerDispatcher.Value.Queue, watch.Tag, out WatchHandle handle));
            watch.Handle = handle;
            return watch;
        }
        catch
        {
            watch.Dispose();
            throw;
        }
        finally
        {
            client.DangerousRelease();
        }
    }

    /// <summary>Logs a warning or an error of the SDK's own, if <c>log-level</c> allows it now.</summary>
    public void Log(LogSeverity severity, string message, Exception? exception = null)
    {
        if (IsWanted(severity))
        {
            _logDispatcher.Post(() => Write(severity, message, exception));
        }
    }

    public void WarnOfCollection() => Log(LogSeverity.Warning, "the client was never disposed, and is aborted now that nothing refers to it");

    /// <summary>Waits until the listeners and the logger have caught up, for at most <c>callback-timeout</c>.</summary>
    public async Task FlushAsync() =>
        await Task.WhenAll(_logDispatcher.FlushAsync(), _listenerDispatcher.IsValueCreated ? _listenerDispatcher.Value.FlushAsync() : Task.CompletedTask)
            .WaitAsync(CallbackTimeout).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);

    public void Stop()
    {
        _logWatch.Dispose();
        _logDispatcher.Stop();
        foreach (Watch watch in _watches.Values)
        {
            watch.Handle?.Dispose();
        }

        if (_listenerDispatcher.IsValueCreated)
        {
            _listenerDispatcher.Value.Stop();
        }
    }

    private bool IsWanted(LogSeverity severity)
    {
        try
        {
            return !_client.TryGetTarget(out ClientHandle? client)
                || Native.rmq_client_get_log_level(client, out uint level) != Native.RMQ_OK
                || level >= (severity == LogSeverity.Error ? Native.RMQ_LOG_ERROR : Native.RMQ_LOG_WARN);
        }
        catch (ObjectDisposedException)
        {
            return true;
        }
    }

    private Func<Task>? DecodeLog(EventView view)
    {
        if (view.Head.kind is not (Native.RMQ_EVENT_LOG or Native.RMQ_EVENT_OVERFLOW))
        {
            return null;
        }

        string message = view.Text(view.Head.data);
        LogSeverity severity = (view.Head.kind == Native.RMQ_EVENT_LOG ? view.As<rmq_log_event_t>().level : Native.RMQ_LOG_WARN) switch
        {
            Native.RMQ_LOG_ERROR => LogSeverity.Error,
            Native.RMQ_LOG_WARN => LogSeverity.Warning,
            Native.RMQ_LOG_INFO => LogSeverity.Information,
            Native.RMQ_LOG_DEBUG => LogSeverity.Debug,
            _ => LogSeverity.Trace,
        };
        return () => Write(severity, message, null);
    }

    private Task Write(LogSeverity severity, string message, Exception? exception)
    {
        using var scope = new CallbackScope(this);
        var record = new LogRecord { Severity = severity, ClientId = _clientId, Message = message, Exception = exception };
        try
        {
            _logger(record);
        }
        catch (Exception error)
        {
            LogRecord.WriteToStandardError(record with { Severity = LogSeverity.Error, Message = $"the logger threw on: {message}", Exception = error });
        }

        return Task.CompletedTask;
    }

    private Func<Task>? DecodeForListener(EventView view)
    {
        if (view.Head.kind == Native.RMQ_EVENT_OVERFLOW)
        {
            Log(LogSeverity.Warning, $"the listeners have fallen behind: {view.Text(view.Head.data)}");
        }

        ulong tag = view.Head.tag;
        Func<Task>? call = view.Head.kind is Native.RMQ_EVENT_CHANGE or Native.RMQ_EVENT_SESSION
            ? _watches.GetValueOrDefault(tag)?.Decode(view)
            : null;
        return call is null ? null : () => _watches.ContainsKey(tag) ? NotifyAsync(call) : Task.CompletedTask;
    }

    private async Task NotifyAsync(Func<Task> call)
    {
        using var scope = new CallbackScope(this);
        try
        {
            await call().ConfigureAwait(false);
        }
        catch (Exception error)
        {
            Log(LogSeverity.Error, "a listener threw", error);
        }
    }

    private sealed class Watch(Notifier owner, Decoder<Func<Task>> decode) : IDisposable
    {
        public ulong Tag { get; } = Dispatcher.NewTag();

        public Decoder<Func<Task>> Decode => decode;

        public WatchHandle? Handle { get; set; }

        public void Dispose()
        {
            owner._watches.TryRemove(Tag, out _);
            Handle?.Dispose();
        }
    }
}

/// <summary>Marks the flow of control inside a client's callback, where a close must not wait for that callback.</summary>
internal sealed class CallbackScope : IDisposable
{
    private static readonly AsyncLocal<CallbackScope?> Current = new();
    private volatile Notifier? _owner;

    public CallbackScope(Notifier owner)
    {
        _owner = owner;
        Current.Value = this;
    }

    public static bool IsInside(Notifier owner) => Current.Value?._owner == owner;

    // A task that the callback started keeps this scope, but is outside the callback from here on.
    public void Dispose() => _owner = null;
}

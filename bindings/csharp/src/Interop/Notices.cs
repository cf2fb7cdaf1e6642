using System.Collections.Concurrent;

namespace RmqCore.Interop;

/// <summary>
/// A client's logger and listeners, each on a lane of its own. It holds the client's handle only weakly, so that
/// a client that was never disposed can be collected.
/// </summary>
internal sealed class Notices
{
    private readonly ConcurrentDictionary<ulong, Watch> _watches = new();
    private readonly WeakReference<ClientHandle> _client;
    private readonly string _clientId;
    private readonly Action<LogRecord> _logger;
    private readonly Lane _logLane;
    private readonly WatchHandle _logWatch;
    private readonly Lazy<Lane> _listenerLane;

    public Notices(ClientHandle client, string clientId, Action<LogRecord> logger, TimeSpan patience)
    {
        (_client, _clientId, _logger, Patience) = (new(client), clientId, logger, patience);
        (_logLane, _listenerLane) = (new(DecodeLog), new(() => new(DecodeForListener)));
        Errors.Check(Native.rmq_client_watch(client, Native.RMQ_EVENT_LOG, _logLane.Queue, 0, out _logWatch));
    }

    public delegate int Subscriber(QueueHandle queue, ulong tag, out WatchHandle watch);

    /// <summary>How long the application's code may take before it is taken to be stuck.</summary>
    public TimeSpan Patience { get; }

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
            Errors.Check(subscribe(_listenerLane.Value.Queue, watch.Tag, out WatchHandle handle));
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

    /// <summary>Logs something that the core cannot know.</summary>
    public void Log(LogSeverity severity, string message, Exception? exception = null) =>
        _logLane.Post(() => IsWanted(severity) ? Write(severity, message, exception) : Task.CompletedTask);

    public void WarnOfCollection() => Log(LogSeverity.Warning, "the client was never disposed, and is aborted now that nothing refers to it");

    /// <summary>Waits until the listeners and the logger have caught up, or are taken to be stuck.</summary>
    public async Task FlushAsync() =>
        await Task.WhenAll(_logLane.FlushAsync(), _listenerLane.IsValueCreated ? _listenerLane.Value.FlushAsync() : Task.CompletedTask)
            .WaitAsync(Patience).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);

    public void Stop()
    {
        _logWatch.Dispose();
        _logLane.Stop();
        foreach (Watch watch in _watches.Values)
        {
            watch.Handle?.Dispose();
        }

        if (_listenerLane.IsValueCreated)
        {
            _listenerLane.Value.Stop();
        }
    }

    private bool IsWanted(LogSeverity severity)
    {
        try
        {
            using Config? config = _client.TryGetTarget(out ClientHandle? client) ? Config.InForce(client, _logger) : null;
            return config?.Get("log-level") switch { "off" => false, "error" => severity == LogSeverity.Error, _ => true };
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

    private sealed class Watch(Notices owner, Decoder<Func<Task>> decode) : IDisposable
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

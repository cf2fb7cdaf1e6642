using RmqCore.Interop;

namespace RmqCore;

/// <summary>
/// What every client offers: its life, its configuration while it runs, and the server's questions. All members are
/// thread-safe. Failures are <see cref="RmqException"/>, and <see cref="ObjectDisposedException"/> once it is disposed.
/// </summary>
public abstract partial class RmqClient : IAsyncDisposable, IDisposable
{
    private readonly Action<LogRecord> _logger;
    private readonly CancellationTokenSource _ended = new();
    private readonly Lazy<Task> _closing;
    private readonly Lazy<Task> _disposing;
    private volatile bool _hasCloseThrown;

    private protected RmqClient(Config config)
    {
        ArgumentNullException.ThrowIfNull(config);
        using var arena = Arena.Rent();
        Errors.Check(Native.rmq_client_new(config.Handle, Library.UserAgent(arena), out ClientHandle handle));
        (Handle, _logger, _closing, _disposing) = (handle, config.Logger, new(CloseOnceAsync), new(DisposeOnceAsync));
        ClientId = Results.Text((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_client_get_id(handle, buffer, size, out length))!;
        Notices = new Notices(handle, ClientId, _logger, config.GetDuration("callback-timeout"));
        (handle.Forgotten, handle.Released) = (Notices.WarnOfCollection, Notices.Stop);
        ExitWatch.Add(this);
    }

    /// <summary>The id that the server knows this client by.</summary>
    public string ClientId { get; }

    internal ClientHandle Handle { get; }

    internal Notices Notices { get; }

    /// <summary>Fires when nothing waits for the application's answers any more.</summary>
    private protected CancellationToken Ended => _ended.Token;

    /// <summary>
    /// Has the server accept the Settings and fetches the routes, within <c>startup-timeout</c>. After a failure it
    /// may be called again.
    /// </summary>
    public Task StartAsync(CancellationToken cancellationToken = default) =>
        RunAsync((_, queue, tag) => Native.rmq_client_start_async(Handle, queue, tag), cancellationToken);

    /// <summary>
    /// Flushes or drains, tells the server and disconnects, within <c>close-timeout</c>. It is legal in any state and
    /// more than once. Inside one of this client's callbacks it only begins the close.
    /// </summary>
    /// <param name="cancellationToken">Ends the wait. The close goes on.</param>
    /// <exception cref="RmqException">Work was left unfinished. The client is closed all the same, and every later close throws it again.</exception>
    public async Task CloseAsync(CancellationToken cancellationToken = default)
    {
        try
        {
            await UnlessInCallback(_closing.Value).WaitAsync(cancellationToken).ConfigureAwait(false);
        }
        catch (RmqException)
        {
            _hasCloseThrown = true;
            throw;
        }
    }

    /// <summary>
    /// Disposes of the client at once, without closing it: the server is not told, unsent messages are lost, and calls
    /// under way fail as <see cref="ErrorCode.Cancelled"/>.
    /// </summary>
    public void Abort()
    {
        Handle.Dispose();
        _ = _ended.CancelAsync();
    }

    /// <summary>Closes the client and frees it. Unfinished work is logged, unless <see cref="CloseAsync"/> has thrown it.</summary>
    public ValueTask DisposeAsync()
    {
        GC.SuppressFinalize(this);
        return new(UnlessInCallback(_disposing.Value));
    }

    /// <summary>The blocking form of <see cref="DisposeAsync"/>.</summary>
    public void Dispose()
    {
        GC.SuppressFinalize(this);
        UnlessInCallback(_disposing.Value).GetAwaiter().GetResult();
    }

    /// <summary>The protobuf bytes of the <c>Settings</c> that the client sends now.</summary>
    public byte[] GetSettings() =>
        Results.Bytes((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_client_get_settings(Handle, buffer, size, out length))!;

    /// <summary>The gRPC metadata for one call under this client's id, signed now. Treat it as a secret.</summary>
    public IReadOnlyDictionary<string, string> GetSignedHeaders() =>
        Results.Text((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_client_get_headers(Handle, buffer, size, out length))!
            .Split('\n', StringSplitOptions.RemoveEmptyEntries)
            .Select(line => line.Split(": ", 2))
            .ToDictionary(parts => parts[0], parts => parts[1]);

    /// <summary>The client's totals and levels.</summary>
    public Statistics GetStatistics() =>
        new(Results.Json((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_client_get_statistics(Handle, buffer, size, out length)));

    /// <summary>A topic's route, which is fetched if the client does not have it.</summary>
    public Task<Route> GetRouteAsync(string topic, CancellationToken cancellationToken = default) =>
        RunAsync(
            (arena, queue, tag) => Native.rmq_client_get_route_async(Handle, arena.Text(topic), queue, tag),
            static view => Route.Read(Results.Parse(view.Bytes(view.Head.data))),
            cancellationToken);

    /// <summary>Begins a close whose task needs neither the thread pool nor the application's callbacks.</summary>
    internal Task BeginClose() => RunAsync((_, queue, tag) => Native.rmq_client_close_async(Handle, queue, tag), CancellationToken.None);

    /// <summary>Logs what a close left unfinished, unless the application has heard of it.</summary>
    internal void ReportUnfinished(RmqException unfinished)
    {
        if (!_hasCloseThrown)
        {
            Notices.Log(LogSeverity.Warning, unfinished.Message);
        }
    }

    private protected static async Task<T> StartNewAsync<T>(T client, CancellationToken cancellationToken)
        where T : RmqClient
    {
        try
        {
            await client.StartAsync(cancellationToken).ConfigureAwait(false);
            return client;
        }
        catch
        {
            await client.Notices.FlushAsync().WaitAsync(cancellationToken).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            client.Abort();
            throw;
        }
    }

    internal Task RunAsync(Submission submit, CancellationToken cancellationToken) => RunAsync(submit, static _ => true, cancellationToken);

    private protected Task<T> RunAsync<T>(Submission submit, Decoder<T> decode, CancellationToken cancellationToken) =>
        new Operation<T>(Handle, submit, decode, cancellationToken).RunAsync();

    private Task UnlessInCallback(Task closing) => CallbackScope.IsInside(Notices) ? Task.CompletedTask : closing;

    private async Task CloseOnceAsync()
    {
        Handle.Forgotten = null;
        try
        {
            await BeginClose().ConfigureAwait(false);
        }
        catch (ObjectDisposedException)
        {
            // It was aborted, which leaves nothing to close.
        }
        finally
        {
            _ = _ended.CancelAsync();
            await Notices.FlushAsync().ConfigureAwait(false);
        }
    }

    private async Task DisposeOnceAsync()
    {
        try
        {
            await _closing.Value.ConfigureAwait(false);
        }
        catch (RmqException unfinished)
        {
            ReportUnfinished(unfinished);
            await Notices.FlushAsync().ConfigureAwait(false);
        }
        finally
        {
            Abort();
        }
    }
}

using RmqCore.Interop;

namespace RmqCore;

/// <summary>
/// What every client offers: start and close, dynamic configuration, and the server's commands. All members are
/// thread-safe. Failures are <see cref="RmqException"/>, and <see cref="ObjectDisposedException"/> once it is disposed.
/// </summary>
public abstract class RmqClient : IRmqClient
{
    private readonly Action<LogRecord> _logger;
    private readonly bool _hasTelemetry;
    private readonly CancellationTokenSource _closeBegun = new();
    private readonly CancellationTokenSource _ended = new();
    private readonly Lazy<Task> _closing;
    private readonly Lazy<Task> _disposing;
    private volatile bool _hasCloseThrown;

    private protected RmqClient(Config config)
    {
        ArgumentNullException.ThrowIfNull(config);
        using var arena = Arena.Rent();
        Errors.Check(Native.rmq_client_new(config.Handle, Library.UserAgent(arena), out ClientHandle handle));
        (Handle, _logger, _hasTelemetry, _closing, _disposing) = (handle, config.Logger, config.HasTelemetry, new(CloseOnceAsync), new(DisposeOnceAsync));
        ClientId = Results.Text((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_client_get_id(handle, buffer, size, out length))!;
        Notifier = new Notifier(handle, ClientId, _logger, config.GetDuration("callback-timeout"));
        (handle.Finalizing, handle.Released) = (Notifier.WarnOfCollection, Notifier.Stop);
        ExitHook.Add(this);
    }

    /// <summary>The id that the server knows this client by.</summary>
    public string ClientId { get; }

    /// <summary>Fires when a close begins, or at an abort. A listener's own token fires only once the close has ended.</summary>
    public CancellationToken ClosingToken => _closeBegun.Token;

    internal ClientHandle Handle { get; }

    internal Notifier Notifier { get; }

    /// <summary>Fires once the client has closed or been aborted, when the core no longer waits for callbacks.</summary>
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
    /// Closes the client and frees it, for a host's shutdown. Unlike <see cref="CloseAsync"/> it never throws, which
    /// would abort a host's process: unfinished work is logged.
    /// </summary>
    /// <param name="cancellationToken">Cuts the close short, as <see cref="Abort"/> does.</param>
    public async Task StopAsync(CancellationToken cancellationToken = default)
    {
        Task disposing = UnlessInCallback(_disposing.Value);
        await disposing.WaitAsync(cancellationToken).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        if (!disposing.IsCompleted)
        {
            Notifier.Log(LogSeverity.Warning, "the shutdown's deadline came before the close had ended, so the client is aborted; keep `close-timeout` below that deadline");
            Abort();
        }

        await disposing.ConfigureAwait(false);
    }

    /// <summary>
    /// Waits until a close begun elsewhere has ended, or the client has been aborted. It begins no close, and does not
    /// report the close's result.
    /// </summary>
    /// <param name="cancellationToken">Ends the wait.</param>
    public async Task WaitClosedAsync(CancellationToken cancellationToken = default)
    {
        try
        {
            await RunAsync((_, queue, tag) => Native.rmq_client_wait_closed_async(Handle, queue, tag), cancellationToken).ConfigureAwait(false);
        }
        catch (Exception error) when (error is ObjectDisposedException or RmqException { Code: ErrorCode.Cancelled })
        {
            // The client was aborted or disposed, before or during the wait.
        }
    }

    /// <summary>
    /// Disposes of the client at once, without closing it: the server is not told, unsent messages are lost, and calls
    /// under way fail as <see cref="ErrorCode.Cancelled"/>.
    /// </summary>
    public void Abort()
    {
        Handle.Dispose();
        _ = _closeBegun.CancelAsync();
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

    /// <summary>The gRPC metadata for one RPC under this client's id, signed now. Treat it as a secret.</summary>
    public IReadOnlyDictionary<string, string> GetSignedHeaders() =>
        Results.Text((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_client_get_headers(Handle, buffer, size, out length))!
            .Split('\n', StringSplitOptions.RemoveEmptyEntries)
            .Select(line => line.Split(": ", 2))
            .ToDictionary(parts => parts[0], parts => parts[1]);

    /// <summary>The client's counters and gauges.</summary>
    public Statistics GetStatistics() =>
        new(Results.Json((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_client_get_statistics(Handle, buffer, size, out length)));

    /// <summary>Whether the client can do its work now. It makes no RPC, so a probe may call it often, even once the client is disposed.</summary>
    public ClientHealth GetHealth()
    {
        try
        {
            uint status = 0;
            string reason = Results.Text((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_client_get_health(Handle, out status, buffer, size, out length))!;
            return new() { Status = (ClientHealthStatus)status, Reason = reason };
        }
        catch (ObjectDisposedException)
        {
            return new() { Status = ClientHealthStatus.Unhealthy, Reason = "the client is disposed" };
        }
    }

    /// <summary>A topic's route, which is fetched if the client does not have it.</summary>
    public Task<Route> GetRouteAsync(string topic, CancellationToken cancellationToken = default) =>
        RunAsync(
            (arena, queue, tag) => Native.rmq_client_get_route_async(Handle, arena.Text(topic), queue, tag),
            static view => Route.Read(Results.Parse(view.Bytes(view.Head.data))),
            cancellationToken);

    /// <summary>A snapshot of the values in force, the server's <c>server.*</c> included.</summary>
    public Config GetConfig()
    {
        Errors.Check(Native.rmq_client_get_config(Handle, out ConfigHandle config));
        return new Config(config, _logger, _hasTelemetry);
    }

    /// <summary>The value in force of a key, or null if it has none. A secret is masked.</summary>
    public string? Get(string key)
    {
        using Config config = GetConfig();
        return config.Get(key);
    }

    /// <summary>The keys that can change.</summary>
    public IReadOnlyList<DynamicKey> GetDynamicKeys() =>
        Results.Json((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_client_get_dynamic_keys(Handle, buffer, size, out length))
            .EnumerateArray().Select(DynamicKey.Read).ToArray();

    /// <summary>The values set at run time and not deleted since. Secrets are masked.</summary>
    public IReadOnlyDictionary<string, string> GetOverrides() =>
        Results.Json((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_client_get_overrides(Handle, buffer, size, out length))
            .TextsByName();

    /// <summary>Makes a <c>custom.</c> key dynamic. A key is registered once.</summary>
    public Task RegisterAsync(string key, CancellationToken cancellationToken = default) =>
        RunAsync((arena, queue, tag) => Native.rmq_client_register_async(Handle, arena.Text(key), new QueueHandle(), 0, queue, tag), cancellationToken);

    /// <inheritdoc cref="RegisterAsync(string, Func{string, CancellationToken, Task{bool}}, CancellationToken)"/>
    public Task RegisterAsync(string key, Func<string, bool> validator, CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(validator);
        return RegisterAsync(key, (value, _) => Task.FromResult(validator(value)), cancellationToken);
    }

    /// <summary>Makes a <c>custom.</c> key dynamic, and has its values checked, the one already loaded too.</summary>
    /// <param name="key">It is registered once.</param>
    /// <param name="validator">
    /// Refuses a value by returning false, by throwing, which gives the reason, or by outlasting <c>callback-timeout</c>.
    /// Its token fires then, or when the client has closed.
    /// </param>
    /// <param name="cancellationToken">Ends the wait.</param>
    public async Task RegisterAsync(string key, Func<string, CancellationToken, Task<bool>> validator, CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(validator);
        ulong validatorTag = AddRequestHandler(
            $"the validator of {key}",
            static view => view.Text(view.As<rmq_key_event_t>().new_value),
            WithTimeout<string>(async (value, token) =>
                await validator(value, token).ConfigureAwait(false) ? Answer.Ok() : Answer.Failed("the validator returned false")));
        try
        {
            await RunAsync(
                (arena, queue, tag) => Native.rmq_client_register_async(Handle, arena.Text(key), queue, validatorTag, queue, tag),
                cancellationToken).ConfigureAwait(false);
        }
        // A cancelled registration may still take effect.
        catch (Exception error) when (error is not OperationCanceledException)
        {
            Dispatcher.Remove(validatorTag);
            throw;
        }
    }

    /// <summary>Makes all of the changes or, if a rule, a validator or the server refuses one, none.</summary>
    public Task UpdateAsync(IEnumerable<Update> updates, CancellationToken cancellationToken = default) =>
        RunAsync(
            (arena, queue, tag) =>
            {
                rmq_update_t[] given = Array.ConvertAll(Arguments.Each(updates), update => update.ToNative(arena));
                return Native.rmq_client_update_async(Handle, given, (nuint)given.Length, queue, tag);
            },
            cancellationToken);

    /// <inheritdoc cref="Update.Set"/>
    public Task SetAsync(string key, ConfigValue value, CancellationToken cancellationToken = default) =>
        UpdateAsync([Update.Set(key, value)], cancellationToken);

    /// <inheritdoc cref="Update.Delete"/>
    public Task DeleteAsync(string key, CancellationToken cancellationToken = default) => UpdateAsync([Update.Delete(key)], cancellationToken);

    /// <summary>Makes the client properties exactly these, and tells the server.</summary>
    public Task ReplacePropertiesAsync(IEnumerable<KeyValuePair<string, string>> properties, CancellationToken cancellationToken = default) =>
        RunAsync(
            (arena, queue, tag) =>
            {
                rmq_pair_t[] given = arena.Pairs(properties);
                return Native.rmq_client_replace_properties_async(Handle, given, (nuint)given.Length, queue, tag);
            },
            cancellationToken);

    /// <summary>Swaps the keys together. If the server refuses them, the old ones stay.</summary>
    public Task SetCredentialsAsync(Credentials credentials, CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(credentials);
        return RunAsync((arena, queue, tag) => Native.rmq_client_set_credentials_async(Handle, credentials.ToNative(arena), queue, tag), cancellationToken);
    }

    /// <summary>Reads the files again and applies what is dynamic, all or nothing.</summary>
    public Task<ReloadResult> ReloadAsync(CancellationToken cancellationToken = default) =>
        RunAsync(
            (_, queue, tag) => Native.rmq_client_reload_async(Handle, queue, tag),
            static view => ReloadResult.Read(Results.Parse(view.Bytes(view.Head.data))),
            cancellationToken);

    /// <inheritdoc cref="OnChange(string, Func{Change, Task})"/>
    public IDisposable OnChange(string key, Action<Change> listener) => OnChange(key, AsAsync(listener));

    /// <summary>
    /// Follows a dynamic, registered or <c>server.*</c> key. A client calls its change and event listeners one at a time, in order.
    /// </summary>
    /// <returns>What ends the calls when it is disposed. If it is dropped, they go on.</returns>
    public IDisposable OnChange(string key, Func<Change, Task> listener)
    {
        using var arena = Arena.Rent();
        rmq_str_t name = arena.Text(key);
        return Notifier.Subscribe(
            Handle,
            (QueueHandle queue, ulong tag, out WatchHandle watch) => Native.rmq_client_listen(Handle, name, queue, tag, out watch),
            Change.Read,
            listener);
    }

    /// <inheritdoc cref="OnEvent(Func{SessionEvent, Task})"/>
    public IDisposable OnEvent(Action<SessionEvent> listener) => OnEvent(AsAsync(listener));

    /// <summary>Follows what happens to the client. A client calls its change and event listeners one at a time, in order.</summary>
    /// <returns>What ends the calls when it is disposed. If it is dropped, they go on.</returns>
    public IDisposable OnEvent(Func<SessionEvent, Task> listener) =>
        Notifier.Subscribe(
            Handle,
            (QueueHandle queue, ulong tag, out WatchHandle watch) =>
                Native.rmq_client_watch(Handle, Native.RMQ_EVENT_SESSION, queue, tag, out watch),
            SessionEvent.Read,
            listener);

    /// <summary>Has the keys fetched at start-up, before they expire and when the server refuses them. If that fails, the last ones stay.</summary>
    /// <param name="provider">Its token fires after <c>callback-timeout</c>, or when the client has closed.</param>
    public void SetCredentialProvider(Func<CancellationToken, Task<Credentials>> provider)
    {
        ArgumentNullException.ThrowIfNull(provider);
        ServeWithTimeout(Native.RMQ_EVENT_CREDENTIALS, "the credential provider", static _ => true, async (_, token) =>
            Answer.Ok() with { Credentials = await provider(token).ConfigureAwait(false) });
    }

    /// <summary>
    /// Gives the text for an operator who asks for the client's stack trace. .NET cannot read other threads' stacks,
    /// so without this the answer is the core's own state.
    /// </summary>
    /// <param name="provider">Its token fires after <c>callback-timeout</c>, or when the client has closed.</param>
    public void SetStackTraceProvider(Func<CancellationToken, Task<string>> provider)
    {
        ArgumentNullException.ThrowIfNull(provider);
        ServeWithTimeout(Native.RMQ_EVENT_STACK_TRACE, "the stack trace provider", static _ => true, async (_, token) =>
            Answer.Ok(await provider(token).ConfigureAwait(false)));
    }

    /// <summary>Answers an operator who has a message consumed as a test. Without this, a push consumer's listener does.</summary>
    /// <param name="verifier">Its token fires after <c>callback-timeout</c>, or when the client has closed.</param>
    public void SetMessageVerifier(MessageListener verifier)
    {
        ArgumentNullException.ThrowIfNull(verifier);
        ServeWithTimeout(Native.RMQ_EVENT_VERIFY_MESSAGE, "the message verifier", ReceivedMessage.ReadOne, async (message, token) =>
            Answer.From(await verifier(message, token).ConfigureAwait(false)));
    }

    /// <summary>Answers the server when it finds a transaction that was never ended. A producer needs one to send in a transaction.</summary>
    /// <param name="checker">Its token fires after <c>callback-timeout</c>, or when the client has closed.</param>
    public void SetTransactionChecker(Func<ReceivedMessage, CancellationToken, Task<TransactionResolution>> checker)
    {
        ArgumentNullException.ThrowIfNull(checker);
        ServeWithTimeout(Native.RMQ_EVENT_CHECK_TRANSACTION, "the transaction checker", ReceivedMessage.ReadOne, async (message, token) =>
            Answer.From(await checker(message, token).ConfigureAwait(false)));
    }

    /// <summary>Begins a close whose task needs neither the thread pool nor the application's callbacks.</summary>
    internal Task BeginClose()
    {
        Task close = RunAsync((_, queue, tag) => Native.rmq_client_close_async(Handle, queue, tag), CancellationToken.None);
        // The core is told first, so that a listener that returns early is not given the next message.
        _ = _closeBegun.CancelAsync();
        return close;
    }

    /// <summary>Logs what a close left unfinished, unless <see cref="CloseAsync"/> has thrown it.</summary>
    internal void ReportUnfinished(RmqException unfinished)
    {
        if (!_hasCloseThrown)
        {
            Notifier.Log(LogSeverity.Warning, unfinished.Message);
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
            await client.Notifier.FlushAsync().WaitAsync(cancellationToken).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            client.Abort();
            throw;
        }
    }

    internal Task RunAsync(Submission submit, CancellationToken cancellationToken) => RunAsync(submit, static _ => true, cancellationToken);

    private protected Task<T> RunAsync<T>(Submission submit, Decoder<T> decode, CancellationToken cancellationToken) =>
        new Operation<T>(Handle, submit, decode, cancellationToken).RunAsync();

    private Task UnlessInCallback(Task closing) => CallbackScope.IsInside(Notifier) ? Task.CompletedTask : closing;

    private async Task CloseOnceAsync()
    {
        Handle.Finalizing = null;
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
            await Notifier.FlushAsync().ConfigureAwait(false);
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
            await Notifier.FlushAsync().ConfigureAwait(false);
        }
        finally
        {
            Abort();
        }
    }

    private protected void Serve<T>(uint kind, string name, Decoder<T> decode, Func<T, Task<Answer>> respond) =>
        Errors.Check(Native.rmq_client_serve(Handle, kind, Dispatcher.Queue, AddRequestHandler(name, decode, respond)));

    private static Func<T, Task> AsAsync<T>(Action<T> listener)
    {
        ArgumentNullException.ThrowIfNull(listener);
        return notice =>
        {
            listener(notice);
            return Task.CompletedTask;
        };
    }

    private void ServeWithTimeout<T>(uint kind, string name, Decoder<T> decode, Func<T, CancellationToken, Task<Answer>> respond) =>
        Serve(kind, name, decode, WithTimeout(respond));

    private Func<T, Task<Answer>> WithTimeout<T>(Func<T, CancellationToken, Task<Answer>> respond) =>
        async argument =>
        {
            using var deadline = CancellationTokenSource.CreateLinkedTokenSource(Ended);
            deadline.CancelAfter(Notifier.CallbackTimeout);
            return await respond(argument, deadline.Token).ConfigureAwait(false);
        };

    /// <summary>The dispatcher holds the handler, and so this client, until the client has closed.</summary>
    private ulong AddRequestHandler<T>(string name, Decoder<T> decode, Func<T, Task<Answer>> respond)
    {
        ulong tag = Dispatcher.NewTag();
        Dispatcher.Add(tag, new RequestHandler<T>(Notifier, name, decode, respond));
        Ended.UnsafeRegister(static tag => Dispatcher.Remove((ulong)tag!), tag);
        return tag;
    }
}

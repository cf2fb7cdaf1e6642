using RmqCore.Interop;

namespace RmqCore;

// The application's code, which the client calls.
public abstract partial class RmqClient
{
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
        return Notices.Subscribe(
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
        Notices.Subscribe(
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
        ServeInTime(Native.RMQ_EVENT_CREDENTIALS, "the credential provider", static _ => true, async (_, token) =>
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
        ServeInTime(Native.RMQ_EVENT_STACK_TRACE, "the stack trace provider", static _ => true, async (_, token) =>
            Answer.Ok(await provider(token).ConfigureAwait(false)));
    }

    /// <summary>Answers an operator who has a message consumed as a test. Without this, a push consumer's listener does.</summary>
    /// <param name="verifier">Its token fires after <c>callback-timeout</c>, or when the client has closed.</param>
    public void SetMessageVerifier(MessageListener verifier)
    {
        ArgumentNullException.ThrowIfNull(verifier);
        ServeInTime(Native.RMQ_EVENT_VERIFY_MESSAGE, "the message verifier", ReceivedMessage.ReadOne, async (message, token) =>
            Answer.From(await verifier(message, token).ConfigureAwait(false)));
    }

    /// <summary>Answers the server when it finds a transaction that was never ended. A producer needs one to send in a transaction.</summary>
    /// <param name="checker">Its token fires after <c>callback-timeout</c>, or when the client has closed.</param>
    public void SetTransactionChecker(Func<ReceivedMessage, CancellationToken, Task<TransactionResolution>> checker)
    {
        ArgumentNullException.ThrowIfNull(checker);
        ServeInTime(Native.RMQ_EVENT_CHECK_TRANSACTION, "the transaction checker", ReceivedMessage.ReadOne, async (message, token) =>
            Answer.From(await checker(message, token).ConfigureAwait(false)));
    }

    private protected void Serve<T>(uint kind, string name, Decoder<T> decode, Func<T, Task<Answer>> respond) =>
        Errors.Check(Native.rmq_client_serve(Handle, kind, Dispatcher.Queue, AddResponder(name, decode, respond)));

    private static Func<T, Task> AsAsync<T>(Action<T> listener)
    {
        ArgumentNullException.ThrowIfNull(listener);
        return notice =>
        {
            listener(notice);
            return Task.CompletedTask;
        };
    }

    private void ServeInTime<T>(uint kind, string name, Decoder<T> decode, Func<T, CancellationToken, Task<Answer>> respond) =>
        Serve(kind, name, decode, InTime(respond));

    private Func<T, Task<Answer>> InTime<T>(Func<T, CancellationToken, Task<Answer>> respond) =>
        async question =>
        {
            using var deadline = CancellationTokenSource.CreateLinkedTokenSource(Ended);
            deadline.CancelAfter(Notices.Patience);
            return await respond(question, deadline.Token).ConfigureAwait(false);
        };

    /// <summary>The dispatcher holds the responder, and so this client, until the client has closed.</summary>
    private ulong AddResponder<T>(string name, Decoder<T> decode, Func<T, Task<Answer>> respond)
    {
        ulong tag = Dispatcher.NewTag();
        Dispatcher.Add(tag, new Responder<T>(Notices, name, decode, respond));
        Ended.UnsafeRegister(static tag => Dispatcher.Remove((ulong)tag!), tag);
        return tag;
    }
}

namespace RmqCore.Interop;

/// <summary>Runs the application's callback for each of the core's requests of one kind, and answers with its result.</summary>
/// <param name="notifier">The client's logger.</param>
/// <param name="name">What the log calls the application's code.</param>
/// <param name="decode">Reads the request.</param>
/// <param name="respond">Runs the application's code.</param>
internal sealed class RequestHandler<T>(Notifier notifier, string name, Decoder<T> decode, Func<T, Task<Answer>> respond) : IEventReceiver
{
    public void Receive(EventView view)
    {
        (ulong request, T argument) = (view.Head.request, decode(view));
        if (view.Head.kind is Native.RMQ_EVENT_CONSUME or Native.RMQ_EVENT_CONSUME_BATCH)
        {
            ThreadPool.UnsafeQueueUserWorkItem(
                static call => _ = call.self.AnswerAsync(call.request, call.argument), (self: this, request, argument), preferLocal: false);
            return;
        }

        // The core caps the claimed requests, so stuck callbacks cannot pile up. Any other error means that this one has expired.
        int claim = Native.rmq_request_claim(request);
        if (claim == Native.RMQ_OK)
        {
            // These requests are rare, and a callback that blocks must not starve the thread pool.
            _ = Task.Factory.StartNew(
                () => AnswerAsync(request, argument), CancellationToken.None, TaskCreationOptions.LongRunning, TaskScheduler.Default);
        }
        else if (claim == Native.RMQ_ERR_QUEUE_FULL)
        {
            notifier.Log(LogSeverity.Warning, $"{name} was not called: {Errors.Last().Message}");
        }
    }

    // Always answers, however late: that is what frees the claim.
    private async Task AnswerAsync(ulong request, T argument)
    {
        using var scope = new CallbackScope(notifier);
        try
        {
            (await respond(argument).ConfigureAwait(false)).Give(request);
        }
        catch (Exception error)
        {
            string subject = argument switch
            {
                ReceivedMessage message => $" on {message}",
                IReadOnlyList<ReceivedMessage> batch => $" on a batch of {batch.Count} that starts with {batch[0]}",
                _ => "",
            };
            notifier.Log(LogSeverity.Error, $"{name} threw{subject}", error);
            Answer.Failed(error.Message).Give(request);
        }
    }
}

/// <summary>The application's answer to one of the core's requests.</summary>
internal readonly record struct Answer(uint Kind, string? Detail = null, Credentials? Credentials = null, rmq_consume_result_t[]? Results = null)
{
    public static Answer Ok(string? detail = null) => new(Native.RMQ_ANSWER_OK, detail);

    public static Answer Failed(string? reason = null) => new(Native.RMQ_ANSWER_FAILED, reason);

    public static Answer From(ConsumeOutcome outcome) => outcome.Kind == OutcomeKind.Success ? Ok() : From([outcome]);

    public static Answer From(IEnumerable<ConsumeOutcome> outcomes) => Ok() with { Results = [.. outcomes.Select(static outcome => outcome.ToNative())] };

    public static Answer From(TransactionResolution resolution) => resolution switch
    {
        TransactionResolution.Commit => new(Native.RMQ_ANSWER_COMMIT),
        TransactionResolution.Rollback => new(Native.RMQ_ANSWER_ROLLBACK),
        _ => Failed(),
    };

    public void Give(ulong request)
    {
        using var arena = Arena.Rent();
        int code = this switch
        {
            { Results: not null } => Native.rmq_request_answer_results(request, Results, (nuint)Results.Length),
            { Credentials: not null } => Native.rmq_request_answer_credentials(request, Credentials.ToNative(arena)),
            _ => Native.rmq_request_answer(request, Kind, arena.OptionalText(Detail)),
        };
        // An invalid handle means that the request has expired, which is harmless.
        if (code != Native.RMQ_ERR_INVALID_HANDLE)
        {
            Errors.Check(code);
        }
    }
}

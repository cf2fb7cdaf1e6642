namespace RmqCore.Interop;

/// <summary>Puts one kind of the core's requests to the application, and gives the core the answer.</summary>
/// <param name="notices">The client's logger.</param>
/// <param name="name">What the log calls the application's code.</param>
/// <param name="decode">Reads the question.</param>
/// <param name="respond">Runs the application's code.</param>
internal sealed class Responder<T>(Notices notices, string name, Decoder<T> decode, Func<T, Task<Answer>> respond) : IRecipient
{
    // The core gives up on a late answer and asks again, so stuck calls would pile up.
    private const int MaxCalls = 64;

    private int _calls;

    public void Receive(EventView view)
    {
        (ulong request, T question) = (view.Head.request, decode(view));
        int calls = Interlocked.Increment(ref _calls);
        if (view.Head.kind == Native.RMQ_EVENT_CONSUME)
        {
            ThreadPool.UnsafeQueueUserWorkItem(
                static call => _ = call.self.AnswerAsync(call.request, call.question), (self: this, request, question), preferLocal: false);
        }
        else if (calls <= MaxCalls)
        {
            // These are rare, and one that blocks must not starve the thread pool.
            _ = Task.Factory.StartNew(
                () => AnswerAsync(request, question), CancellationToken.None, TaskCreationOptions.LongRunning, TaskScheduler.Default);
        }
        else
        {
            Interlocked.Decrement(ref _calls);
            Answer.Failed($"{MaxCalls} earlier calls of {name} have not returned").Give(request);
        }
    }

    private async Task AnswerAsync(ulong request, T question)
    {
        using var scope = new CallbackScope(notices);
        try
        {
            (await respond(question).ConfigureAwait(false)).Give(request);
        }
        catch (Exception error)
        {
            notices.Log(LogSeverity.Error, question is ReceivedMessage message ? $"{name} threw on {message}" : $"{name} threw", error);
            Answer.Failed(error.Message).Give(request);
        }
        finally
        {
            Interlocked.Decrement(ref _calls);
        }
    }
}

namespace RmqCore.Interop;

/// <summary>Calls one of the core's <c>_async</c> functions, and returns its code.</summary>
internal delegate int Submission(Arena arena, QueueHandle queue, ulong tag);

internal interface IOperation
{
    CancellationToken Token { get; }

    /// <returns>False if the producer's buffer is full, in which case nothing has happened.</returns>
    bool TrySubmit();

    void Fail(Exception error);
}

/// <summary>One asynchronous call, from its submission to its only completion.</summary>
internal sealed class Operation<T>(ClientHandle client, Submission submit, Decoder<T> decode, CancellationToken token)
    : TaskCompletionSource<T>(TaskCreationOptions.RunContinuationsAsynchronously), IOperation, IRecipient
{
    private readonly ulong _tag = Dispatcher.NewTag();
    private CancellationTokenRegistration _cancellation;

    public CancellationToken Token => token;

    public bool TrySubmit()
    {
        try
        {
            token.ThrowIfCancellationRequested();
            Dispatcher.Add(_tag, this);
            using var arena = Arena.Rent();
            int code = submit(arena, Dispatcher.Queue, _tag);
            if (code == Native.RMQ_ERR_BUFFER_FULL)
            {
                Dispatcher.Remove(_tag);
                return false;
            }

            Errors.Check(code);
            WatchToken();
        }
        catch (Exception error)
        {
            Dispatcher.Remove(_tag);
            Fail(error);
        }

        return true;
    }

    public void Fail(Exception error)
    {
        bool cancelled = token.IsCancellationRequested
            && error is OperationCanceledException or RmqException { Code: ErrorCode.Cancelled };
        _ = cancelled ? TrySetCanceled(token) : TrySetException(error);
    }

    public void Receive(EventView view)
    {
        Dispatcher.Remove(_tag);
        try
        {
            if (view.Head.kind == Native.RMQ_EVENT_DONE && view.Head.code != Native.RMQ_OK)
            {
                Fail(view.Error());
            }
            else
            {
                TrySetResult(decode(view));
            }
        }
        catch (Exception error)
        {
            Fail(error);
        }

        lock (this)
        {
            _cancellation.Unregister();
        }

        // Until now the client's finalizer would have aborted this call.
        GC.KeepAlive(client);
    }

    private void WatchToken()
    {
        if (!token.CanBeCanceled)
        {
            return;
        }

        lock (this)
        {
            if (!Task.IsCompleted)
            {
                _cancellation = token.UnsafeRegister(static tag => _ = Native.rmq_queue_cancel(Dispatcher.Queue, (ulong)tag!), _tag);
            }
        }
    }
}

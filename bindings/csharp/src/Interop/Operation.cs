namespace RmqCore.Interop;

/// <summary>Calls one of the core's <c>_async</c> functions, and returns its code.</summary>
internal delegate int Submission(Arena arena, QueueHandle queue, ulong tag);

/// <summary>One asynchronous call, from its submission to its only completion.</summary>
internal sealed class Operation<T>(ClientHandle client, Submission submit, Decoder<T> decode, CancellationToken token)
    : TaskCompletionSource<T>(TaskCreationOptions.RunContinuationsAsynchronously), IEventReceiver
{
    private readonly ulong _tag = Dispatcher.NewTag();
    private CancellationTokenRegistration _cancellation;

    public Task<T> RunAsync()
    {
        Dispatcher.Add(_tag, this);
        if (!TrySubmit(Dispatcher.Queue))
        {
            Dispatcher.Remove(_tag);
        }

        return Task;
    }

    /// <summary>Waits for the completion on this thread, so that no other thread is woken.</summary>
    public T Run()
    {
        var own = EventQueue.RentForThisThread();
        TrySubmit(own.Handle);
        while (!Task.IsCompleted)
        {
            own.Poll(Timeout.Infinite, Complete);
        }

        own.ReturnToThisThread();
        return Task.GetAwaiter().GetResult();
    }

    public void Receive(EventView view)
    {
        Dispatcher.Remove(_tag);
        Complete(view);
    }

    private void Fail(Exception error)
    {
        bool cancelled = token.IsCancellationRequested
            && error is OperationCanceledException or RmqException { Code: ErrorCode.Cancelled };
        _ = cancelled ? TrySetCanceled(token) : TrySetException(error);
    }

    /// <returns>False if the operation has failed at once.</returns>
    private bool TrySubmit(QueueHandle queue)
    {
        try
        {
            token.ThrowIfCancellationRequested();
            using var arena = Arena.Rent();
            Errors.Check(submit(arena, queue, _tag));
        }
        catch (Exception error)
        {
            Fail(error);
            return false;
        }

        if (token.CanBeCanceled)
        {
            WatchToken(queue);
        }

        return true;
    }

    private void WatchToken(QueueHandle queue)
    {
        lock (this)
        {
            if (!Task.IsCompleted)
            {
                _cancellation = token.UnsafeRegister(_ => _ = Native.rmq_queue_cancel(queue, _tag), null);
            }
        }
    }

    private void Complete(EventView view)
    {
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

        if (token.CanBeCanceled)
        {
            lock (this)
            {
                _cancellation.Unregister();
            }
        }

        // Until now the client's finalizer would have aborted this call.
        GC.KeepAlive(client);
    }
}

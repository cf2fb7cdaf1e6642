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
        Dispatcher.Add(_tag, this);
        bool? accepted = Offer(Dispatcher.Queue);
        if (accepted != true)
        {
            Dispatcher.Remove(_tag);
        }

        return accepted != false;
    }

    /// <summary>Submits it and waits for its completion on this thread, so that no other thread is woken.</summary>
    /// <inheritdoc cref="TrySubmit"/>
    public bool TryRunHere()
    {
        var own = EventQueue.RentForThisThread();
        bool? accepted = Offer(own.Handle);
        while (accepted == true && !Task.IsCompleted)
        {
            own.Poll(Timeout.Infinite, Complete);
        }

        own.ReturnToThisThread();
        return accepted != false;
    }

    /// <summary>For any call but a send, which may have to wait for room.</summary>
    public Task<T> RunAsync()
    {
        TrySubmit();
        return Task;
    }

    /// <inheritdoc cref="RunAsync"/>
    public T Run()
    {
        TryRunHere();
        return Task.GetAwaiter().GetResult();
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
        Complete(view);
    }

    /// <returns>Whether the buffer had room, or null if the operation has failed.</returns>
    private bool? Offer(QueueHandle queue)
    {
        try
        {
            token.ThrowIfCancellationRequested();
            using var arena = Arena.Rent();
            int code = submit(arena, queue, _tag);
            if (code == Native.RMQ_ERR_BUFFER_FULL)
            {
                return false;
            }

            Errors.Check(code);
        }
        catch (Exception error)
        {
            Fail(error);
            return null;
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

namespace RmqCore.Interop;

/// <summary>Where a producer's calls wait, first come first served, while the core's buffer is full.</summary>
internal sealed class SendLine(ClientHandle client, Func<Task> waitForRoom)
{
    private const int MaxWaiters = 1_000_000;

    private readonly LinkedList<Waiter> _waiters = new();
    private readonly TaskCompletionSource _drained = new(TaskCreationOptions.RunContinuationsAsynchronously);
    private volatile bool _isServing;
    private volatile bool _isClosed;

    public int Length
    {
        get
        {
            lock (_waiters)
            {
                return _waiters.Count;
            }
        }
    }

    /// <summary>Whether a send may go straight to the core.</summary>
    public bool IsClear => !_isServing && !_isClosed;

    public Task<T> Submit<T>(Operation<T> operation, bool isSend)
    {
        if (_isServing || (_isClosed && isSend) || !operation.TrySubmit())
        {
            Join(operation, isSend);
        }

        return operation.Task;
    }

    /// <summary>Refuses sends from now on, and tells whether any call still waits.</summary>
    public bool Close()
    {
        lock (_waiters)
        {
            _isClosed = true;
            NoteIfDrained();
            return _waiters.Count > 0;
        }
    }

    /// <summary>After <see cref="Close"/>, waits for the line to empty. Fails what is left, and returns how many sends that was.</summary>
    public async Task<int> DrainAsync(CancellationToken deadline)
    {
        await _drained.Task.WaitAsync(deadline).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        lock (_waiters)
        {
            int sends = _waiters.Count(waiter => waiter.IsSend);
            while (_waiters.First is { } first)
            {
                Dismiss(first, new RmqException(ErrorCode.Closed, "the producer was closed, and `close-timeout` ran out before its buffer had room"));
            }

            return sends;
        }
    }

    private void Join<T>(Operation<T> operation, bool isSend)
    {
        lock (_waiters)
        {
            if (Refusal(isSend) is { } refusal)
            {
                operation.Fail(refusal);
                return;
            }

            LinkedListNode<Waiter> place = _waiters.AddLast(new Waiter(operation, isSend));
            place.ValueRef.Cancellation = operation.Token.UnsafeRegister(
                (_, token) => Dismiss(place, new OperationCanceledException(token)), null);
            if (!_isServing)
            {
                _isServing = true;
                ThreadPool.UnsafeQueueUserWorkItem(static line => _ = line.ServeAsync(), this, preferLocal: false);
            }
        }
    }

    private Exception? Refusal(bool isSend)
    {
        if (_isClosed && isSend)
        {
            return client.IsClosed ? new ObjectDisposedException(nameof(Producer)) : new RmqException(ErrorCode.Closed, "the producer is closed");
        }

        return _waiters.Count < MaxWaiters
            ? null
            : new RmqException(ErrorCode.BufferFull, $"{MaxWaiters} calls already wait for room in the buffer; await some before sending more", isRetriable: true);
    }

    private async Task ServeAsync()
    {
        while (Admit() is { } first)
        {
            try
            {
                await waitForRoom().ConfigureAwait(false);
            }
            catch (Exception error)
            {
                Dismiss(first, error);
            }
        }
    }

    /// <summary>Submits as many as fit, and returns the first that does not.</summary>
    private LinkedListNode<Waiter>? Admit()
    {
        lock (_waiters)
        {
            while (client.IsClosed && _waiters.First is { } left)
            {
                Dismiss(left, new RmqException(ErrorCode.Cancelled, "the producer was aborted before its buffer had room"));
            }

            while (_waiters.First is { } first && first.Value.Operation.TrySubmit())
            {
                Remove(first);
            }

            _isServing = _waiters.Count > 0;
            return _waiters.First;
        }
    }

    private void Dismiss(LinkedListNode<Waiter> place, Exception error)
    {
        lock (_waiters)
        {
            if (place.List is not null)
            {
                Remove(place);
                place.Value.Operation.Fail(error);
            }
        }
    }

    private void Remove(LinkedListNode<Waiter> place)
    {
        _waiters.Remove(place);
        place.Value.Cancellation.Unregister();
        NoteIfDrained();
    }

    private void NoteIfDrained()
    {
        if (_isClosed && _waiters.Count == 0)
        {
            _drained.TrySetResult();
        }
    }

    private record struct Waiter(IOperation Operation, bool IsSend, CancellationTokenRegistration Cancellation = default);
}

namespace RmqCore.Interop;

/// <summary>Where a producer's calls wait, first come first served, while the core's buffer is full.</summary>
internal sealed class SendLine(Func<Task> waitForRoom)
{
    private readonly LinkedList<Waiter> _waiters = new();
    private volatile bool _isServing;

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

    public void Submit(IOperation operation)
    {
        if (!_isServing && operation.TrySubmit())
        {
            return;
        }

        lock (_waiters)
        {
            LinkedListNode<Waiter> place = _waiters.AddLast(new Waiter(operation));
            place.ValueRef.Cancellation = operation.Token.UnsafeRegister(
                (_, token) => Dismiss(place, new OperationCanceledException(token)), null);
            if (!_isServing)
            {
                _isServing = true;
                ThreadPool.UnsafeQueueUserWorkItem(static line => _ = line.ServeAsync(), this, preferLocal: false);
            }
        }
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
    }

    private record struct Waiter(IOperation Operation, CancellationTokenRegistration Cancellation = default);
}

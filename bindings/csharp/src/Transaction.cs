namespace RmqCore;

/// <summary>What became of the work that a transactional message announces.</summary>
public enum TransactionResolution
{
    /// <summary>It is not known yet, and the server asks again.</summary>
    Unknown,

    /// <summary>Deliver the message.</summary>
    Commit,

    /// <summary>Discard the message.</summary>
    Rollback,
}

/// <summary>A half message: stored, but invisible to consumers until it is committed. If it is never ended, the server asks a transaction checker.</summary>
/// <param name="receipt">The server's confirmation.</param>
/// <param name="end">Commits or rolls back. A fake producer passes its own.</param>
public sealed class Transaction(SendReceipt receipt, Func<TransactionResolution, CancellationToken, Task> end)
{
    /// <summary>The server's confirmation of the half message.</summary>
    public SendReceipt Receipt { get; } = receipt;

    /// <summary>Has the message delivered.</summary>
    public Task CommitAsync(CancellationToken cancellationToken = default) => end(TransactionResolution.Commit, cancellationToken);

    /// <summary>Has the message discarded.</summary>
    public Task RollbackAsync(CancellationToken cancellationToken = default) => end(TransactionResolution.Rollback, cancellationToken);
}

using RmqCore.Interop;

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
public sealed class Transaction
{
    private readonly Producer _producer;

    internal Transaction(Producer producer, SendReceipt receipt) => (_producer, Receipt) = (producer, receipt);

    /// <summary>The server's confirmation of the half message.</summary>
    public SendReceipt Receipt { get; }

    /// <summary>Has the message delivered.</summary>
    public Task CommitAsync(CancellationToken cancellationToken = default) => EndAsync(Native.RMQ_ANSWER_COMMIT, cancellationToken);

    /// <summary>Has the message discarded.</summary>
    public Task RollbackAsync(CancellationToken cancellationToken = default) => EndAsync(Native.RMQ_ANSWER_ROLLBACK, cancellationToken);

    private Task EndAsync(uint resolution, CancellationToken cancellationToken) =>
        _producer.RunAsync(
            (arena, queue, tag) => Native.rmq_client_end_transaction_async(_producer.Handle, arena.Bytes(Receipt.Transaction), resolution, queue, tag),
            cancellationToken);
}

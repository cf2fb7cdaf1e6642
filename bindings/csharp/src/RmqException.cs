namespace RmqCore;

/// <summary>A failure reported by the core or the server. Its message names the cause and the likely fix.</summary>
/// <param name="code">Why the call failed.</param>
/// <param name="message">The cause and the likely fix.</param>
/// <param name="rocketMqCode">The server's code, or 0.</param>
/// <param name="isRetriable">Whether the same call may succeed later.</param>
/// <param name="innerException">What the application's own code threw, if that is the cause.</param>
public class RmqException(ErrorCode code, string message, int rocketMqCode = 0, bool isRetriable = false, Exception? innerException = null)
    : Exception(message, innerException)
{
    /// <summary>Why the call failed.</summary>
    public ErrorCode Code { get; } = code;

    /// <summary>The server's <c>apache.rocketmq.v2.Code</c>, or 0.</summary>
    public int RocketMqCode { get; } = rocketMqCode;

    /// <summary>Whether the same call may succeed later.</summary>
    public bool IsRetriable { get; } = isRetriable;
}

/// <summary>Some of a call's messages failed, and the others succeeded. The codes are those of the first failure.</summary>
public class BatchException : RmqException
{
    /// <summary>Sums up at least one failure, each by its position among <paramref name="total"/> messages.</summary>
    public BatchException(IDictionary<int, RmqException> failures, int total)
        : this(new SortedList<int, RmqException>(failures), total)
    {
    }

    private BatchException(SortedList<int, RmqException> failures, int total)
        : base(
            failures.Values[0].Code,
            $"{failures.Count} of {total} messages failed, first that at index {failures.Keys[0]}: {failures.Values[0].Message}",
            failures.Values[0].RocketMqCode,
            failures.Values[0].IsRetriable,
            failures.Values[0].InnerException) => Failures = failures;

    /// <summary>Each failure, by its message's position in the call.</summary>
    public IReadOnlyDictionary<int, RmqException> Failures { get; }
}

/// <summary>Some of the messages given to <see cref="Producer.SendManyAsync"/> failed.</summary>
public sealed class SendManyException : BatchException
{
    /// <summary>Sums up at least one failure, each by its position in <paramref name="receipts"/>.</summary>
    public SendManyException(IDictionary<int, RmqException> failures, IReadOnlyList<SendReceipt?> receipts)
        : base(failures, receipts.Count) => Receipts = receipts;

    /// <summary>A receipt for each message, or null where it failed.</summary>
    public IReadOnlyList<SendReceipt?> Receipts { get; }
}

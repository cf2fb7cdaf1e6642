using RmqCore.Interop;

namespace RmqCore;

/// <summary>Which <see cref="ConsumeOutcome"/> a listener has returned. Expect more in later releases.</summary>
public enum OutcomeKind
{
    /// <inheritdoc cref="ConsumeOutcome.Failure"/>
    Failure,

    /// <inheritdoc cref="ConsumeOutcome.Success"/>
    Success,

    /// <inheritdoc cref="ConsumeOutcome.RetryAfter"/>
    RetryAfter,

    /// <inheritdoc cref="ConsumeOutcome.Suspend"/>
    Suspend,

    /// <inheritdoc cref="ConsumeOutcome.DeadLetter"/>
    DeadLetter,
}

/// <summary>A listener's result for a message, which may carry a delay. A <see cref="ConsumeResult"/> converts to it, and the default is a failure.</summary>
public readonly record struct ConsumeOutcome
{
    private ConsumeOutcome(OutcomeKind kind, TimeSpan delay = default)
    {
        ArgumentOutOfRangeException.ThrowIfLessThan(delay, TimeSpan.Zero);
        (Kind, Delay) = (kind, delay);
    }

    /// <inheritdoc cref="ConsumeResult.Failure"/>
    public static ConsumeOutcome Failure { get; } = new(OutcomeKind.Failure);

    /// <inheritdoc cref="ConsumeResult.Success"/>
    public static ConsumeOutcome Success { get; } = new(OutcomeKind.Success);

    /// <summary>It goes to the dead-letter queue now.</summary>
    public static ConsumeOutcome DeadLetter { get; } = new(OutcomeKind.DeadLetter);

    /// <summary>Which outcome it is.</summary>
    public OutcomeKind Kind { get; }

    /// <summary>The delay of a retry or a suspension, and otherwise zero.</summary>
    public TimeSpan Delay { get; }

    /// <summary>The same result.</summary>
    public static implicit operator ConsumeOutcome(ConsumeResult result) => result == ConsumeResult.Success ? Success : Failure;

    /// <summary>It has failed, and is redelivered after this delay in place of the group's backoff.</summary>
    public static ConsumeOutcome RetryAfter(TimeSpan delay) => new(OutcomeKind.RetryAfter, delay);

    /// <summary>It is redelivered after this delay, without using up its attempts. Its lite topic or FIFO message group is paused meanwhile.</summary>
    public static ConsumeOutcome Suspend(TimeSpan delay) => new(OutcomeKind.Suspend, delay);

    internal rmq_consume_result_t ToNative() => new()
    {
        answer = Kind switch
        {
            OutcomeKind.Success => Native.RMQ_ANSWER_OK,
            OutcomeKind.RetryAfter => Native.RMQ_ANSWER_RETRY_AFTER,
            OutcomeKind.Suspend => Native.RMQ_ANSWER_SUSPEND,
            OutcomeKind.DeadLetter => Native.RMQ_ANSWER_DEAD_LETTER,
            _ => Native.RMQ_ANSWER_FAILED,
        },
        delay_ms = Arguments.Milliseconds(Delay),
    };
}

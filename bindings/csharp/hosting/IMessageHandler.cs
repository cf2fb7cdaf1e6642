namespace RmqCore.Hosting;

/// <summary>A hosted consumer's listener. It is resolved from a new scope for each message, which is disposed before the ack.</summary>
public interface IMessageHandler
{
    /// <summary>Consumes one message. If it throws, the exception is logged and that message has failed.</summary>
    /// <param name="message">What has arrived. Its <see cref="ReceivedMessage.ClosingToken"/> fires as soon as the host begins to stop.</param>
    /// <param name="cancellationToken">Fires when the consumer no longer waits for the result.</param>
    Task<ConsumeOutcome> HandleAsync(ReceivedMessage message, CancellationToken cancellationToken);
}

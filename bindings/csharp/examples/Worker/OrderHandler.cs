using RmqCore;
using RmqCore.Hosting;

namespace Worker;

/// <summary>An order is acked only once its invoice is stored, so a failure or a shutdown loses neither.</summary>
public sealed class OrderHandler(Payments payments, IProducer producer) : IMessageHandler
{
    public async Task<ConsumeOutcome> HandleAsync(ReceivedMessage message, CancellationToken cancellationToken)
    {
        if (Order.Parse(message.Body) is not { } order)
        {
            return ConsumeOutcome.DeadLetter;
        }

        await payments.ChargeAsync(order, cancellationToken);
        await producer.SendAsync(new Message($"invoice for {order.Id}"), cancellationToken);
        return ConsumeOutcome.Success;
    }
}

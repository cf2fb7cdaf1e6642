namespace Worker;

/// <summary>Stands for a payment provider. An order can be delivered twice, so a real one takes its id as an idempotency key.</summary>
public sealed class Payments(ILogger<Payments> logger)
{
    public async Task ChargeAsync(Order order, CancellationToken cancellationToken)
    {
        logger.LogInformation("Charging {Cents} cents for order {Order}", order.Cents, order.Id);
        await Task.Delay(TimeSpan.FromMilliseconds(300), cancellationToken);
    }
}

namespace Tests.Offline;

public static class Listeners
{
    /// <summary>The overloads for <see cref="OutcomeListener"/> must make none of these ambiguous.</summary>
    public static async Task EveryShapeOfListenerCompiles()
    {
        static Task<ConsumeResult> Method(ReceivedMessage message, CancellationToken token) => Task.FromResult(ConsumeResult.Success);
        using Config config = new ConfigBuilder(ClientType.PushConsumer).At(Gateway.Endpoint).Set("group", "workers").Subscribe("orders").Build();
        await using PushConsumer method = new(config, Method),
            awaiting = new(config, async (message, token) => await Method(message, token)),
            throwing = new(config, (_, _) => throw new IOException()),
            throwingLater = new(config, async (_, _) => throw await Task.FromResult(new IOException()));
    }

    public static Task ANegativeDelayIsRefused() =>
        Throws<ArgumentOutOfRangeException>(() => Task.FromResult(ConsumeOutcome.RetryAfter(Timeout.InfiniteTimeSpan)));

    public static async Task AnAbortFiresTheClosingToken()
    {
        await using Producer producer = Gateway.NewProducer();
        True(!producer.ClosingToken.IsCancellationRequested);
        producer.Abort();
        True(producer.ClosingToken.IsCancellationRequested);
    }
}

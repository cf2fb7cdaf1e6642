namespace Tests.Slow;

public static class Bounds
{
    public static async Task AStuckLoggerAndListenerDoNotGrowTheProcess() => (await Scenarios.StartAsync("stuck", Gateway.Endpoint)).Succeeded();

    public static async Task AMillionSendsWaitForRoomAndTheNextIsRefused()
    {
        using var relay = new Relay(Gateway.Endpoint);
        await using Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).Set("buffer.max-messages", 1));
        relay.Stall();
        using var cancel = new CancellationTokenSource();
        var message = new Message("waiting");
        for (int count = 0; count <= 1 << 20; count++)
        {
            True(!producer.SendAsync(message, cancel.Token).IsCompleted);
        }

        await Fails(ErrorCode.BufferFull, () => producer.SendAsync(message));
        await cancel.CancelAsync();
        producer.Abort();
    }
}

using RmqCore;

namespace Examples;

/// <summary>Runs a real producer on the mock cluster, as a unit test would.</summary>
internal static class Testing
{
    public static async Task RunAsync()
    {
        using var cluster = new MockCluster();
        await using var producer = await Producer.ConnectAsync(config => config.Set("endpoints", cluster.Endpoints));

        cluster.Inject(new MockFault("SendMessage") { RocketMqCode = 50001, Times = 2 });
        await producer.SendAsync(new Message("orders", "hello"));

        ReceivedMessage stored = cluster.GetMessages("orders").Single();
        Console.WriteLine($"stored {stored.Text} after {producer.GetStatistics().SendRetries} retries");
    }
}

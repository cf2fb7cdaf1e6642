using RmqCore;

namespace Examples;

/// <summary>Reads a topic by offset.</summary>
internal static class Pull
{
    /// <summary>Replays the last hour, and commits its progress.</summary>
    public static async Task ReplayAsync()
    {
        await using var consumer = await PullConsumer.ConnectAsync(config => config.LoadExternal());
        await consumer.SeekAsync(Position.Time(DateTimeOffset.UtcNow.AddHours(-1)));
        while (await consumer.PollAsync(maxMessages: 100, wait: TimeSpan.FromSeconds(5)) is { Count: > 0 } messages)
        {
            foreach (ReceivedMessage message in messages)
            {
                Console.WriteLine($"replayed {message.Text} from {message.Broker}");
            }

            await consumer.CommitAsync();
        }
    }

    /// <summary>Prints what is sent from now on, until one message has come.</summary>
    public static async Task BroadcastAsync()
    {
        using var stopping = new CancellationTokenSource();
        await using var consumer = await PullConsumer.ConnectAsync(config => config.LoadExternal().Set("pull.start", "end"));
        while (!stopping.IsCancellationRequested)
        {
            foreach (ReceivedMessage message in await consumer.PollAsync(100, cancellationToken: stopping.Token))
            {
                Handle(message);
            }
        }

        void Handle(ReceivedMessage message)
        {
            Console.WriteLine($"heard {message.Text}");
            stopping.Cancel();
        }
    }
}

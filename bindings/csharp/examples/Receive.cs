using RmqCore;

namespace Examples;

/// <summary>Receives and acknowledges one message.</summary>
internal static class Receive
{
    public static async Task RunAsync()
    {
        await using var consumer = await SimpleConsumer.ConnectAsync(config => config.LoadExternal());
        await foreach (ReceivedMessage message in consumer.ReceiveAllAsync(maxMessages: 1))
        {
            Console.WriteLine($"received {message.Text}");
            await consumer.AckAsync(message);
            break;
        }
    }
}

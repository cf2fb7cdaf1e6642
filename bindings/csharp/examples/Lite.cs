using RmqCore;

namespace Examples;

/// <summary>Sends to a lite topic, and receives from it.</summary>
internal static class Lite
{
    public static async Task RunAsync()
    {
        await using var producer = await Producer.ConnectAsync(config => config.LoadExternal());

        await using var consumer = await SimpleConsumer.ConnectAsync(config => config.LoadExternal().Set("lite", true));
        await consumer.SubscribeLiteAsync("session-42");
        await producer.SendAsync(new Message("hello") { LiteTopic = "session-42" });

        await foreach (ReceivedMessage message in consumer.ReceiveAllAsync(maxMessages: 1))
        {
            Console.WriteLine($"received {message.Text} in {message.LiteTopic}");
            await consumer.AckAsync(message);
            break;
        }
    }
}

using RmqCore;

namespace Examples;

/// <summary>Sends one message.</summary>
internal static class Send
{
    public static async Task RunAsync()
    {
        await using var producer = await Producer.ConnectAsync(config => config.LoadExternal());
        SendReceipt receipt = await producer.SendAsync(new Message("hello") { Tag = "greeting" });
        Console.WriteLine($"sent {receipt.MessageId}");
    }
}

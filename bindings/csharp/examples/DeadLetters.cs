using RmqCore;

namespace Examples;

/// <summary>Lists the first dead letters of the group <c>billing</c>.</summary>
internal static class DeadLetters
{
    public static async Task RunAsync()
    {
        await using var reader = await PullConsumer.ConnectAsync(config => config.LoadExternal().Subscribe("%DLQ%billing"));
        foreach (ReceivedMessage letter in await reader.PollAsync(maxMessages: 100))
        {
            Console.WriteLine($"{letter.OriginalMessageId} of {letter.OriginalTopic}: {letter.Text}");
        }
    }
}

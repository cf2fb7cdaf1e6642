using RmqCore;

namespace Examples;

/// <summary>Consumes with a listener until one message has come.</summary>
internal static class Push
{
    public static async Task RunAsync()
    {
        var done = new TaskCompletionSource(TaskCreationOptions.RunContinuationsAsynchronously);
        await using var consumer = await PushConsumer.ConnectAsync(
            config => config.LoadExternal(),
            async (message, cancellationToken) =>
            {
                await Console.Out.WriteLineAsync($"consumed {message.Text}");
                done.TrySetResult();
                return ConsumeResult.Success;
            });
        await done.Task;
    }
}

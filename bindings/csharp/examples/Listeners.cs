using RmqCore;

namespace Examples;

/// <summary>Push listeners that do more than ack or nack one message. Each runs until it has done some work.</summary>
internal static class Listeners
{
    private static readonly TaskCompletionSource Done = new(TaskCreationOptions.RunContinuationsAsynchronously);

    public static async Task OutcomesAsync()
    {
        await using var consumer = await PushConsumer.ConnectAsync(
            config => config.LoadExternal(),
            async (message, cancellationToken) =>
            {
                try
                {
                    await SaveAsync([message], cancellationToken);
                    return ConsumeOutcome.Success;
                }
                catch (TimeoutException)
                {
                    return ConsumeOutcome.RetryAfter(TimeSpan.FromSeconds(30));
                }
                catch (FormatException)
                {
                    return ConsumeOutcome.DeadLetter;
                }
            });
        await Done.Task;
    }

    public static async Task BatchAsync()
    {
        await using var consumer = await PushConsumer.ConnectBatchedAsync(
            config => config.LoadExternal().Set("listener.batch-size", 100),
            async (messages, cancellationToken) =>
            {
                await SaveAsync(messages, cancellationToken);
                return [.. messages.Select(_ => ConsumeOutcome.Success)];
            });
        await Done.Task;
    }

    public static async Task ClosingAsync()
    {
        await using var consumer = await PushConsumer.ConnectAsync(
            config => config.LoadExternal(),
            async (message, cancellationToken) =>
            {
                while (!await RunNextStepAsync(message, cancellationToken))
                {
                    if (message.ClosingToken.IsCancellationRequested)
                    {
                        return ConsumeOutcome.Suspend(TimeSpan.FromSeconds(1));
                    }
                }

                return ConsumeOutcome.Success;
            });
        await Done.Task;
        // This throws if the listener outlasts the close.
        await consumer.CloseAsync();
        Console.WriteLine("stopped between steps");
    }

    private static async Task SaveAsync(IReadOnlyList<ReceivedMessage> messages, CancellationToken cancellationToken)
    {
        await Console.Out.WriteLineAsync($"saved {string.Join(", ", messages.Select(message => message.Text))}".AsMemory(), cancellationToken);
        Done.TrySetResult();
    }

    /// <summary>Stands for a long job.</summary>
    /// <returns>Whether the job is finished, which this one never is.</returns>
    private static async Task<bool> RunNextStepAsync(ReceivedMessage message, CancellationToken cancellationToken)
    {
        Done.TrySetResult();
        await Task.Delay(100, cancellationToken);
        return false;
    }
}

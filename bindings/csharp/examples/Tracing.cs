using System.Diagnostics;
using RmqCore;

namespace Examples;

/// <summary>Links a send's span to its consumer's. OpenTelemetry exports both after AddSource("orders").</summary>
internal static class Tracing
{
    public static async Task RunAsync()
    {
        using var source = new ActivitySource("orders");
        using var sampler = new ActivityListener
        {
            ShouldListenTo = candidate => candidate == source,
            Sample = (ref ActivityCreationOptions<ActivityContext> _) => ActivitySamplingResult.AllDataAndRecorded,
            ActivityStopped = span => Console.WriteLine($"{span.OperationName} {span.TraceId}"),
        };
        ActivitySource.AddActivityListener(sampler);

        string order = Guid.NewGuid().ToString();
        var done = new TaskCompletionSource(TaskCreationOptions.RunContinuationsAsynchronously);
        await using var producer = new Producer(config => config.LoadExternal());
        await using var consumer = new PushConsumer(config => config.LoadExternal(), (message, _) =>
        {
            if (message.Text == order)
            {
                done.TrySetResult();
            }

            return Task.FromResult(ConsumeResult.Success);
        });

        producer.AddSendHook(async (message, next) =>
        {
            using Activity? span = source.StartActivity("send", ActivityKind.Producer);
            SendReceipt receipt = await next(message with { TraceContext = span?.Id });
            span?.SetTag("messaging.message.id", receipt.MessageId);
            return receipt;
        });
        consumer.AddOutcomeHook(async (message, next, token) =>
        {
            using Activity? span = source.StartActivity("process", ActivityKind.Consumer, message.TraceContext);
            ConsumeOutcome outcome = await next(message, token);
            span?.SetTag("messaging.rocketmq.outcome", outcome.Kind);
            return outcome;
        });

        await Task.WhenAll(producer.StartAsync(), consumer.StartAsync());
        await producer.SendAsync(new Message(order) { Tag = "traced" });
        await done.Task;
    }
}

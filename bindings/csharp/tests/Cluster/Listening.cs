using System.Collections.Concurrent;
using System.Diagnostics;

namespace Tests.Cluster;

public static class Listening
{
    public static async Task OutcomesTakeEffectThroughBothKindsOfHook()
    {
        ClusterFixture fixture = await ClusterFixture.CreateAsync(group: ":retries");
        List<SendReceipt> receipts = await fixture.SendAsync("dead", "retry", "suspend", "overruled");
        // Longer than the group's own backoff.
        TimeSpan delay = TimeSpan.FromSeconds(6);
        var clock = Stopwatch.StartNew();
        ConcurrentQueue<(string Text, TimeSpan At)> calls = new();
        ConcurrentQueue<string> outcomes = new(), results = new();
        await using var consumer = new PushConsumer(config => fixture.Configure(config), async (message, _) =>
        {
            await Task.Yield();
            calls.Enqueue((message.Text, clock.Elapsed));
            if (calls.Count(call => call.Text == message.Text) > 1)
            {
                return ConsumeResult.Success;
            }

            return message.Text switch
            {
                "retry" => ConsumeOutcome.RetryAfter(delay),
                "suspend" => ConsumeOutcome.Suspend(delay),
                _ => ConsumeOutcome.DeadLetter,
            };
        });
        consumer.AddOutcomeHook(async (message, next, token) =>
        {
            ConsumeOutcome outcome = await next(message, token);
            outcomes.Enqueue($"{message.Text} {message.DeliveryAttempt} {outcome.Kind}");
            return outcome;
        });
        consumer.AddConsumeHook(async (message, next, token) =>
        {
            ConsumeResult result = await next(message, token);
            results.Enqueue($"{message.Text} {result}");
            return message.Text == "overruled" ? ConsumeResult.Success : result;
        });
        await consumer.StartAsync();
        await Until(() => outcomes.Count == 6);
        Sequence(["dead 1 DeadLetter", "overruled 1 Success", "retry 1 RetryAfter", "retry 2 Success", "suspend 1 Success", "suspend 1 Suspend"], outcomes.Order());
        Sequence(["dead Failure", "overruled Failure", "retry Failure", "retry Success", "suspend Failure", "suspend Success"], results.Order());
        foreach (string text in new[] { "retry", "suspend" })
        {
            True(calls.Last(call => call.Text == text).At - calls.First(call => call.Text == text).At > delay * 0.9);
        }

        await fixture.ExpectDeadLetterAsync("dead", receipts[0]);
    }

    public static async Task ASimpleConsumerDeadLetters()
    {
        ClusterFixture fixture = await ClusterFixture.CreateAsync();
        SendReceipt receipt = (await fixture.SendAsync("poison")).Single();
        await using SimpleConsumer consumer = await SimpleConsumer.ConnectAsync(config => fixture.Configure(config));
        await consumer.DeadLetterAsync((await TopicFixture.ReceiveAsync(consumer, 1, ack: false)).Single());
        await fixture.ExpectDeadLetterAsync("poison", receipt);
    }

    public static Task EachMessageOfABatchGetsItsOwnOutcome() => ConsumeBatchAsync(isHooked: false);

    public static Task HooksSeeEachMessageOfABatchAndMayLeaveOneOut() => ConsumeBatchAsync(isHooked: true);

    public static async Task AnExceptionOrAWrongCountFailsTheWholeBatch()
    {
        Func<IReadOnlyList<ConsumeOutcome>>[] faults = [() => throw new IOException("on purpose"), () => [ConsumeOutcome.Success]];
        await Task.WhenAll(faults.SelectMany(fault => new[] { FailAsync(fault, isHooked: false), FailAsync(fault, isHooked: true) }));

        static async Task FailAsync(Func<IReadOnlyList<ConsumeOutcome>> fault, bool isHooked)
        {
            ClusterFixture fixture = await ClusterFixture.CreateAsync(group: ":retries");
            await fixture.SendAsync("a", "b");
            ConcurrentQueue<string> seen = new();
            ConcurrentQueue<LogRecord> logs = new();
            await using PushConsumer consumer = PushConsumer.CreateBatched(config => FullBatches(fixture, config, 2).LogTo(logs.Enqueue), (messages, _) =>
            {
                messages.ToList().ForEach(message => seen.Enqueue($"{message.Text} {message.DeliveryAttempt}"));
                return Task.FromResult(seen.Count == 2 ? fault() : [ConsumeOutcome.Success, ConsumeOutcome.Success]);
            });
            if (isHooked)
            {
                consumer.AddOutcomeHook((message, next, token) => next(message, token));
            }

            await consumer.StartAsync();
            await Until(() => seen.Count == 4 && logs.Any(log => log.Severity >= LogSeverity.Warning));
            Sequence(["a 1", "a 2", "b 1", "b 2"], seen.Order());
        }
    }

    public static async Task AListenerLearnsOfACloseAndStillFinishes()
    {
        ClusterFixture fixture = await ClusterFixture.CreateAsync();
        await fixture.SendAsync("long");
        var entered = new Signal();
        await using PushConsumer consumer = await PushConsumer.ConnectAsync(config => fixture.Configure(config).Set("close-timeout", "1h"), async (message, token) =>
        {
            True(!message.ClosingToken.IsCancellationRequested);
            entered.Set();
            await Task.Delay(Timeout.Infinite, message.ClosingToken).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            token.ThrowIfCancellationRequested();
            return ConsumeResult.Success;
        });
        await entered.Task;
        await consumer.CloseAsync().WaitAsync(Promptly);
        Equal(1, consumer.GetStatistics().Acked);
    }

    private static ConfigBuilder FullBatches(ClusterFixture fixture, ConfigBuilder config, int size) =>
        fixture.Configure(config).Set("listener.batch-size", size).Set("listener.batch-wait", "10s");

    private static async Task ConsumeBatchAsync(bool isHooked)
    {
        ClusterFixture fixture = await ClusterFixture.CreateAsync(group: ":retries");
        List<SendReceipt> receipts = await fixture.SendAsync("dead", "fails", "skipped", "works");
        ConcurrentQueue<string> batches = new(), hooked = new();
        await using PushConsumer consumer = PushConsumer.CreateBatched(config => FullBatches(fixture, config, 4), async (messages, _) =>
        {
            await Task.Yield();
            batches.Enqueue(string.Join(", ", messages.Select(message => $"{message.Text} {message.DeliveryAttempt}").Order()));
            return [.. messages.Select(message => (message.Text, message.DeliveryAttempt) switch
            {
                ("dead", _) => ConsumeOutcome.DeadLetter,
                ("fails", 1) => ConsumeOutcome.Failure,
                _ => ConsumeOutcome.Success,
            })];
        });
        if (isHooked)
        {
            consumer.AddOutcomeHook(async (message, next, token) =>
            {
                await Task.Yield();
                ConsumeOutcome outcome = message.Text == "skipped" ? ConsumeOutcome.Success : await next(message, token);
                hooked.Enqueue($"{message.Text} {outcome.Kind}");
                // A second call reaches the listener alone.
                return message.Text == "works" ? await next(message, token) : outcome;
            });
        }

        await consumer.StartAsync();
        await fixture.ExpectDeadLetterAsync("dead", receipts[0]);
        // The redelivery and these fill the second batch, unless it has waited too long for them.
        await fixture.SendAsync("x", "y", "z");
        await Until(() => consumer.GetStatistics().Consumed == 6);
        string[] first = isHooked ? ["dead 1, fails 1, works 1", "works 1"] : ["dead 1, fails 1, skipped 1, works 1"];
        Sequence(first, batches.Take(first.Length));
        Sequence(["fails 2", "x 1", "y 1", "z 1"], batches.Skip(first.Length).SelectMany(batch => batch.Split(", ")).Order());
        Sequence(isHooked ? ["dead DeadLetter", "fails Failure", "skipped Success", "works Success"] : [], hooked.Take(4).Order());
    }
}

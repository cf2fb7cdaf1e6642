using System.Collections.Concurrent;

namespace Tests.RocketMq;

public static class Consuming
{
    public static async Task AMessageKeepsItsNewestReceipt()
    {
        var fixture = new TopicFixture("normal-3", "group-6");
        await fixture.SendAsync("slow");
        await using SimpleConsumer consumer = await fixture.ConsumerAsync();
        ReceivedMessage first = (await TopicFixture.ReceiveAsync(consumer, 1, ack: false)).Single();
        await consumer.ChangeInvisibleDurationAsync(first, TimeSpan.FromHours(1));
        // With the old receipt, the change above would hold.
        await consumer.ChangeInvisibleDurationAsync(first, TimeSpan.FromSeconds(1));
        ReceivedMessage again = (await TopicFixture.ReceiveAsync(consumer, 1, ack: false)).Single();
        Equal((first.MessageId, 2), (again.MessageId, again.DeliveryAttempt));
        await consumer.AckAsync(again);
    }

    public static async Task AZeroInvisibleDurationRedelivers()
    {
        var fixture = new TopicFixture("normal-5", "group-4");
        await fixture.SendAsync("again");
        await using SimpleConsumer consumer = await SimpleConsumer.ConnectAsync(config => fixture.Configure(config).Set("invisible-duration", "1h"));
        ReceivedMessage first = (await TopicFixture.ReceiveAsync(consumer, 1, ack: false)).Single();
        await Throws<ArgumentOutOfRangeException>(() => consumer.ChangeInvisibleDurationAsync(first, TimeSpan.FromTicks(-1)));
        await consumer.ChangeInvisibleDurationAsync(first, TimeSpan.Zero);
        Equal(first.MessageId, (await TopicFixture.ReceiveAsync(consumer, 1)).Single().MessageId);
    }

    public static async Task AckManyTellsWhichFailed()
    {
        var fixture = new TopicFixture("normal-3", "group-7");
        await fixture.SendAsync("a", "b");
        await using SimpleConsumer consumer = await fixture.ConsumerAsync();
        List<ReceivedMessage> messages = await TopicFixture.ReceiveAsync(consumer, 2, ack: false);
        using var relay = new Relay(TopicFixture.Endpoint);
        await using SimpleConsumer cutOff = await SimpleConsumer.ConnectAsync(config => config
            .At(relay.Endpoint).Set("group", fixture.Group).Subscribe(fixture.Topic, Filter.Tag(fixture.Tag)).Set("close-timeout", "10ms").LogTo(_ => { }));
        await cutOff.SetAsync("request-timeout", "50ms");
        relay.Stall();
        BatchException error = await Throws<BatchException>(() => cutOff.AckManyAsync(messages));
        Sequence([0, 1], error.Failures.Keys);
        await Fails(error.Code, () => cutOff.AckAsync(messages[0]));
        await fixture.SendAsync("c");
        await Task.Factory.StartNew(
            () =>
            {
                consumer.AckMany(messages);
                consumer.Ack(Enumerable.Repeat(1, 10).SelectMany(count => consumer.Receive(count)).First());
            },
            TaskCreationOptions.LongRunning);
        Equal(3, consumer.GetStatistics().Acked);
    }

    public static async Task SubscriptionsChangeWhileRunningAndATokenEndsAReceive()
    {
        TopicFixture before = new("normal-3", "group-8"), after = new("normal-4", "group-8");
        await using SimpleConsumer consumer = await before.ConsumerAsync();
        await consumer.SubscribeAsync(after.Topic, Filter.Sql92($"TAGS = '{after.Tag}'"));
        await consumer.UnsubscribeAsync(before.Topic);
        await before.SendAsync("unwanted");
        await after.SendAsync("wanted");
        Equal("wanted", (await TopicFixture.ReceiveAsync(consumer, 1)).Single().Text);

        await consumer.SetAsync("await-duration", TimeSpan.FromHours(1));
        using var cancel = new CancellationTokenSource(TimeSpan.FromSeconds(1));
        await Throws<OperationCanceledException>(() => consumer.ReceiveAsync(1, TimeSpan.FromMinutes(1), cancel.Token));
    }

    public static async Task AListenerThatThrowsFailsOnlyThatMessage()
    {
        var fixture = new TopicFixture("normal-4", "retry-group-1");
        ConcurrentQueue<string> outcomes = new();
        ConcurrentQueue<LogRecord> logs = new();
        ConcurrentQueue<CancellationToken> tokens = new();
        using var hooksOwn = new CancellationTokenSource();
        await using var consumer = new PushConsumer(config => fixture.Configure(config).LogTo(logs.Enqueue), async (message, token) =>
        {
            tokens.Enqueue(token);
            await Task.Yield();
            return (message.Text, message.DeliveryAttempt) switch
            {
                ("throws", 1) => throw new IOException("on purpose"),
                ("fails", 1) => ConsumeResult.Failure,
                _ => ConsumeResult.Success,
            };
        });
        consumer.AddConsumeHook(async (message, next, _) =>
        {
            ConsumeResult result = await next(message, hooksOwn.Token);
            outcomes.Enqueue($"{message.Text} {message.DeliveryAttempt} {result}");
            return result;
        });
        await consumer.StartAsync();
        IReadOnlyList<SendReceipt> receipts = await fixture.SendAsync("throws", "fails", "works");
        await Until(() => consumer.GetStatistics().Consumed == 3);
        Sequence(["fails 1 Failure", "fails 2 Success", "throws 2 Success", "works 1 Success"], outcomes.Order());
        Sequence([hooksOwn.Token], tokens.Distinct());
        await Until(() => logs.Any(log => log.Exception is IOException && log.Message.Contains(receipts[0].MessageId)));
    }

    public static async Task AListenerMayCallAndCloseItsConsumer()
    {
        var fixture = new TopicFixture("normal-4", "group-9");
        var returned = new Signal();
        PushConsumer? consumer = null;
        consumer = new PushConsumer(config => fixture.Configure(config).Set("close-timeout", "1h"), async (message, cancellationToken) =>
        {
            await consumer!.GetRouteAsync(message.Topic, cancellationToken);
            await consumer.CloseAsync(cancellationToken);
            returned.Set();
            return ConsumeResult.Success;
        });
        await consumer.StartAsync();
        await fixture.SendAsync("last");
        await returned.Task;
        await consumer.CloseAsync().WaitAsync(Promptly);
        Equal(1, consumer.GetStatistics().Acked);
        await consumer.DisposeAsync();
    }

    public static async Task AListenerThatOutlastsTheCloseIsCancelled()
    {
        var fixture = new TopicFixture("normal-4", "group-10");
        Signal entered = new(), cancelled = new();
        await using PushConsumer consumer = await PushConsumer.ConnectAsync(
            config => fixture.Configure(config).Set("close-timeout", "200ms").LogTo(_ => { }),
            async (_, cancellationToken) =>
            {
                entered.Set();
                await Task.Delay(Timeout.Infinite, cancellationToken).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
                cancelled.Set();
                return ConsumeResult.Failure;
            });
        await fixture.SendAsync("endless");
        await entered.Task;
        await Throws<RmqException>(() => consumer.CloseAsync());
        await cancelled.Task;
    }

    public static async Task AVerifierAnswersInPlaceOfTheListener()
    {
        var fixture = new TopicFixture("normal-3", "group-11");
        var consumed = new Signal();
        await using PushConsumer consumer = await PushConsumer.ConnectAsync(config => fixture.Configure(config), (_, _) =>
        {
            consumed.Set();
            return Task.FromResult(ConsumeResult.Failure);
        });
        consumer.SetMessageVerifier((message, _) => Task.FromResult(message.Text == "verify" ? ConsumeResult.Success : ConsumeResult.Failure));
        SendReceipt receipt = (await fixture.SendAsync("verify")).Single();
        await consumed.Task;
        string[] command = ["verify-message", fixture.Group, consumer.ClientId, fixture.Topic, receipt.MessageId];
        Contains("CR_SUCCESS", (await Child.RunAsync($"{Child.Repository}/scripts/rocketmq", command)).Succeeded().Output);
    }
}

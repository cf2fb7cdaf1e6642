using System.Collections.Concurrent;

namespace Tests.Cluster;

public static class LiteTopics
{
    public static async Task SubscriptionsChangeWhileRunning()
    {
        ClusterFixture fixture = await ClusterFixture.CreateAsync("LITE", ":lite=TOPIC");
        await fixture.SendAsync([Lite("b", "skipped"), Lite("b", "b1")]);
        await using SimpleConsumer consumer = await SimpleConsumer.ConnectAsync(config => fixture.Configure(config).Set("lite", true).Set("lite-topics", "a"));
        await fixture.SendAsync([Lite("a", "a0")]);
        ReceivedMessage first = (await TopicFixture.ReceiveAsync(consumer, 1)).Single();
        Equal(("a", "a0"), (first.LiteTopic, first.Text));
        True(first.Broker.StartsWith("broker-") && first.StoredAt >= first.BornAt);

        await Throws<RmqException>(() => consumer.SubscribeLiteAsync("b", Position.Time(DateTimeOffset.UtcNow)));
        await consumer.SubscribeLiteAsync("b", Position.Offset(1));
        Sequence(["a", "b"], consumer.GetLiteTopics().Order());
        Equal("b1", (await TopicFixture.ReceiveAsync(consumer, 1)).Single().Text);

        await consumer.UnsubscribeLiteAsync("a");
        Sequence(["b"], consumer.GetLiteTopics());
        await fixture.SendAsync([Lite("a", "unwanted"), Lite("b", "b2")]);
        Equal("b2", (await TopicFixture.ReceiveAsync(consumer, 1)).Single().Text);
    }

    public static async Task TheNewestSubscriberEvictsTheLast()
    {
        ClusterFixture fixture = await ClusterFixture.CreateAsync("LITE", ":lite=TOPIC:exclusive");
        var consumed = new ConcurrentQueue<string>();
        Task<PushConsumer> ConnectAsync(string name) => PushConsumer.ConnectAsync(config => fixture.Configure(config).Set("lite", true), (message, _) =>
        {
            consumed.Enqueue($"{name} {message.Text}");
            return Task.FromResult(ConsumeResult.Success);
        });
        await using PushConsumer older = await ConnectAsync("older"), newer = await ConnectAsync("newer");
        var events = new ConcurrentQueue<SessionEvent>();
        older.OnEvent(events.Enqueue);
        await older.SubscribeLiteAsync("room");
        await newer.SubscribeLiteAsync("room");
        await Until(() => events.Contains(new SessionEvent.LiteTopicEvicted { LiteTopic = "room" }));
        Sequence([], older.GetLiteTopics());
        await using Producer producer = await fixture.ProducerAsync();
        await producer.SendAsync(Lite("room", "hello"));
        // A message sent in the moment of an eviction may be delivered only with the next one.
        using var deadline = new CancellationTokenSource(Promptly);
        while (!consumed.Contains("newer hello"))
        {
            await Task.Delay(200);
            await producer.SendAsync(Lite("room", "next"), deadline.Token);
        }

        True(consumed.All(line => line.StartsWith("newer ")));
    }

    public static async Task ASuspensionPausesItsLiteTopicAndUsesNoAttempts()
    {
        ClusterFixture fixture = await ClusterFixture.CreateAsync("LITE", ":fifo:retries:lite=TOPIC");
        await fixture.SendAsync([Lite("room", "first"), Lite("room", "second")]);
        var calls = new ConcurrentQueue<string>();
        await using PushConsumer consumer = await PushConsumer.ConnectAsync(
            config => fixture.Configure(config).Set("lite", true).Set("lite-topics", "room"),
            (message, _) =>
            {
                calls.Enqueue(message.Text);
                // The group allows three attempts.
                return Task.FromResult(calls.Count <= 3 ? ConsumeOutcome.Suspend(TimeSpan.FromSeconds(1)) : ConsumeOutcome.Success);
            });
        await Until(() => calls.Contains("second"));
        Sequence(["first", "first", "first", "first", "second"], calls);
    }

    private static Message Lite(string liteTopic, string body) => new(body) { LiteTopic = liteTopic };
}

using System.Collections.Concurrent;

namespace Tests.RocketMq;

public static class Producing
{
    public static async Task EveryFieldArrives()
    {
        var fixture = new TopicFixture("normal-1", "group-1");
        await using Producer producer = await fixture.ProducerAsync();
        await using SimpleConsumer consumer = await fixture.ConsumerAsync();
        // Larger than the buffer that events are polled into.
        byte[] body = new byte[1 << 20];
        new Random(1).NextBytes(body);
        Message sent = fixture.Message("") with
        {
            Body = body,
            Keys = ["k1", "键"],
            Properties = new Dictionary<string, string> { ["region"] = "华东 🚀", ["amount"] = "7" },
            TraceContext = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        };
        SendReceipt receipt = await producer.SendAsync(sent);
        ReceivedMessage received = (await TopicFixture.ReceiveAsync(consumer, 1, ack: false)).Single();
        await consumer.AckAsync(received);

        Equal((receipt.MessageId, receipt.Topic, receipt.Offset), (received.MessageId, received.Topic, received.QueueOffset));
        True(received.Body.Span.SequenceEqual(body));
        Equal((sent.Tag, sent.TraceContext, 1), (received.Tag, received.TraceContext, received.DeliveryAttempt));
        Sequence(sent.Keys, received.Keys.Order(StringComparer.Ordinal));
        Sequence([], sent.Properties.Except(received.Properties));
        True(received is { MessageGroup: null, DeliverAt: null, Priority: null, BornHost.Length: > 0 } && receipt.RecallHandle is null);
        True(received.BornAt > DateTimeOffset.UtcNow.AddHours(-1) && received.BornAt <= DateTimeOffset.UtcNow);
        Equal((1L, 1L), (producer.GetStatistics().Sent, consumer.GetStatistics().Acked));
    }

    public static async Task SendManyTellsWhichFailed()
    {
        var fixture = new TopicFixture("normal-2", "group-2");
        await using Producer producer = await fixture.ProducerAsync();
        SendManyException error = await Throws<SendManyException>(() => producer.SendManyAsync(new[] { "a", "", "c" }.Select(fixture.Message)));
        Equal((1, ErrorCode.InvalidMessage), (error.Failures.Keys.Single(), error.Code));
        SendReceipt blocking = await Task.Factory.StartNew(() => producer.Send(fixture.Message("d")), TaskCreationOptions.LongRunning);

        await using SimpleConsumer consumer = await fixture.ConsumerAsync();
        Sequence(
            [error.Receipts[0]!.MessageId, error.Receipts[2]!.MessageId, blocking.MessageId],
            (await TopicFixture.ReceiveAsync(consumer, 3)).OrderBy(message => message.Text).Select(message => message.MessageId));
    }

    public static async Task SendManyKeepsTheReceiptWhenAHookThrowsAfterTheSend()
    {
        var fixture = new TopicFixture("normal-2", "group-2");
        var logged = new Signal();
        await using Producer producer = await Producer.ConnectAsync(config => fixture.Configure(config).LogTo(log =>
        {
            if (log.Exception is IOException)
            {
                logged.Set();
            }
        }));
        producer.AddSendHook(async (message, next) => throw new IOException($"could not trace {await next(message)}"));
        Equal(fixture.Topic, (await producer.SendManyAsync([fixture.Message("stored")]))[0].Topic);
        await logged.Task;
    }

    public static async Task SendManyHoldsBackTheRestOfAFailedGroup()
    {
        var fixture = new TopicFixture("fifo-1", "fifo-group-1");
        await using Producer producer = await fixture.ProducerAsync();
        SendManyException error = await Throws<SendManyException>(() => producer.SendManyAsync(
            new[] { "first", "", "after the gap" }.Select(body => fixture.Message(body) with { MessageGroup = fixture.Tag })));
        Sequence([1, 2], error.Failures.Keys);
        Equal((fixture.Topic, 1L), (error.Receipts[0]!.Topic, producer.GetStatistics().Sent));
    }

    public static async Task AServerRefusalCarriesItsCode()
    {
        await using Producer producer = await new TopicFixture("normal-2", "group-2").ProducerAsync();
        RmqException error = await Fails(ErrorCode.TopicNotFound, () => producer.SendAsync(new Message("csharp-absent", "x")));
        Equal((40402, false), (error.RocketMqCode, error.IsRetriable));
    }

    public static async Task BackpressureKeepsFifoOrderAndFlushWaitsForAll()
    {
        var fixture = new TopicFixture("fifo-1", "fifo-group-1");
        await using Producer producer = await Producer.ConnectAsync(config => fixture.Configure(config).Set("buffer.max-messages", 3));
        string[] bodies = [.. Enumerable.Range(0, 60).Select(index => $"{index}")];
        var sends = new List<Task<SendReceipt>>();
        foreach (string body in bodies)
        {
            sends.Add(producer.SendAsync(fixture.Message(body) with { MessageGroup = fixture.Tag }));
            // Later senders arrive as room turns up, and must not take it.
            await (sends.Count % 10 == 0 ? sends[^8] : Task.CompletedTask);
        }

        await producer.FlushAsync();
        True(sends.All(send => send.IsCompletedSuccessfully));
        await using SimpleConsumer consumer = await fixture.ConsumerAsync();
        List<ReceivedMessage> received = await TopicFixture.ReceiveAsync(consumer, bodies.Length);
        Sequence(bodies, received.Select(message => message.Text));
        Equal(fixture.Tag, received[0].MessageGroup);
    }

    public static async Task FlushAndCloseCoverAFifoSendManyAndSendsThatWaitForRoom()
    {
        var fixture = new TopicFixture("fifo-2", "fifo-group-1");
        await using Producer producer = await Producer.ConnectAsync(config => fixture.Configure(config).Set("buffer.max-messages", 2).Set("close-timeout", Promptly));
        Message message = fixture.Message("x") with { MessageGroup = fixture.Tag };
        async Task<long> SentByTheEndOf(Func<CancellationToken, Task> end)
        {
            _ = producer.SendManyAsync(Enumerable.Repeat(message, 9));
            _ = producer.SendAsync(message);
            await end(CancellationToken.None).WaitAsync(Promptly);
            return producer.GetStatistics().Sent;
        }

        Equal(10, await SentByTheEndOf(producer.FlushAsync));
        Equal(20, await SentByTheEndOf(producer.CloseAsync));
    }

    public static async Task ALaterSendDoesNotOvertakeASendMany()
    {
        var fixture = new TopicFixture("fifo-2", "fifo-group-1");
        await using Producer producer = await Producer.ConnectAsync(config => fixture.Configure(config).Set("buffer.max-messages", 2));
        Message message = fixture.Message("x") with { MessageGroup = fixture.Tag };
        Task<IReadOnlyList<SendReceipt>> earlier = producer.SendManyAsync(Enumerable.Repeat(message, 10));
        SendReceipt later = await producer.SendAsync(message);
        True((await earlier)[^1].Offset < later.Offset);
    }

    public static async Task ADelayedMessageArrivesUnlessRecalled()
    {
        var fixture = new TopicFixture("delay-1", "group-3");
        await using Producer producer = await fixture.ProducerAsync();
        await using SimpleConsumer consumer = await fixture.ConsumerAsync();
        var due = DateTimeOffset.FromUnixTimeSeconds(DateTimeOffset.UtcNow.ToUnixTimeSeconds() + 12).ToOffset(TimeSpan.FromHours(8));
        SendReceipt recalled = await producer.SendAsync(fixture.Message("recalled") with { DeliverAt = due });
        await producer.RecallAsync(recalled.Topic, recalled.RecallHandle!);
        // Part of a millisecond rounds up, so that it is never early.
        await producer.SendAsync(fixture.Message("kept") with { DeliverAt = due.AddSeconds(2).AddTicks(-1) });
        ReceivedMessage received = (await TopicFixture.ReceiveAsync(consumer, 1)).Single();
        Equal(("kept", due.AddSeconds(2)), (received.Text, received.DeliverAt));
    }

    public static async Task APriorityArrivesEvenIfZero()
    {
        var fixture = new TopicFixture("priority-1", "group-4");
        await using Producer producer = await fixture.ProducerAsync();
        await producer.SendManyAsync([fixture.Message("low") with { Priority = 0 }, fixture.Message("high") with { Priority = 2 }]);
        await using SimpleConsumer consumer = await fixture.ConsumerAsync();
        Sequence([0, 2], (await TopicFixture.ReceiveAsync(consumer, 2)).Select(message => message.Priority).Order());
    }

    public static async Task TransactionsEndByCommitRollbackOrTheChecker()
    {
        var fixture = new TopicFixture("transaction-1", "group-5");
        await using var producer = new Producer(config => fixture.Configure(config).LogTo(_ => { }));
        int checks = 0;
        producer.SetTransactionChecker((message, _) => Task.FromResult(
            message.Tag != fixture.Tag ? TransactionResolution.Rollback
            : message.Text != "abandoned" ? TransactionResolution.Unknown
            : Interlocked.Increment(ref checks) == 1 ? throw new IOException("the database is down")
            : TransactionResolution.Commit));
        await producer.StartAsync();
        await (await producer.SendInTransactionAsync(fixture.Message("rolled back"))).RollbackAsync();
        await (await producer.SendInTransactionAsync(fixture.Message("committed"))).CommitAsync();
        Transaction abandoned = await producer.SendInTransactionAsync(fixture.Message("abandoned"));
        await Throws<OperationCanceledException>(() => abandoned.RollbackAsync(new CancellationToken(canceled: true)));
        await using SimpleConsumer consumer = await fixture.ConsumerAsync();
        // A busy broker asks again before it has recorded the answer, and then delivers twice.
        Sequence(["abandoned", "committed"], (await TopicFixture.ReceiveAsync(consumer, 2)).Select(message => message.Text).Distinct().Order());
        True(checks >= 2);
    }

    public static async Task ATransactionWithoutACheckerIsRefused()
    {
        var fixture = new TopicFixture("transaction-3", "group-5");
        await using Producer producer = await fixture.ProducerAsync();
        Contains("checker", (await Fails(ErrorCode.InvalidState, () => producer.SendInTransactionAsync(fixture.Message("x")))).Message);
    }

    public static async Task HooksNestAndSeeEachResult()
    {
        var fixture = new TopicFixture("normal-2", "group-2");
        await using Producer producer = await fixture.ProducerAsync();
        var seen = new ConcurrentQueue<string>();
        foreach (string name in new[] { "outer", "inner" })
        {
            producer.AddSendHook(async (message, next) =>
            {
                Task<SendReceipt> sending = next(message with { TraceContext = name });
                await Task.WhenAny(sending);
                seen.Enqueue($"{name} {message.TraceContext} {sending.Status}");
                return await sending;
            });
        }

        await producer.SendAsync(fixture.Message("x"));
        await Fails(ErrorCode.InvalidMessage, () => producer.SendAsync(fixture.Message("")));
        Sequence(["inner outer RanToCompletion", "outer  RanToCompletion", "inner outer Faulted", "outer  Faulted"], seen);
    }
}

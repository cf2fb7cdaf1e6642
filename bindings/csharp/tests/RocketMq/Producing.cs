using System.Collections.Concurrent;

namespace Tests.RocketMq;

public static class Producing
{
    public static async Task EveryFieldArrives()
    {
        var stage = new Stage("normal-1", "group-1");
        await using Producer producer = await stage.ProducerAsync();
        await using SimpleConsumer consumer = await stage.ConsumerAsync();
        // Larger than the buffer that events are polled into.
        byte[] body = new byte[1 << 20];
        new Random(1).NextBytes(body);
        Message sent = stage.Message("") with
        {
            Body = body,
            Keys = ["k1", "键"],
            Properties = new Dictionary<string, string> { ["region"] = "华东 🚀", ["amount"] = "7" },
            TraceContext = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        };
        SendReceipt receipt = await producer.SendAsync(sent);
        ReceivedMessage received = (await Stage.ReceiveAsync(consumer, 1, ack: false)).Single();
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
        var stage = new Stage("normal-2", "group-2");
        await using Producer producer = await stage.ProducerAsync();
        SendManyException error = await Throws<SendManyException>(() => producer.SendManyAsync(new[] { "a", "", "c" }.Select(stage.Message)));
        Equal((1, ErrorCode.InvalidMessage), (error.Failures.Keys.Single(), error.Code));
        SendReceipt blocking = await Task.Factory.StartNew(() => producer.Send(stage.Message("d")), TaskCreationOptions.LongRunning);

        await using SimpleConsumer consumer = await stage.ConsumerAsync();
        Sequence(
            [error.Receipts[0]!.MessageId, error.Receipts[2]!.MessageId, blocking.MessageId],
            (await Stage.ReceiveAsync(consumer, 3)).OrderBy(message => message.Text).Select(message => message.MessageId));
    }

    public static async Task SendManyKeepsTheReceiptWhenAHookThrowsAfterTheSend()
    {
        var stage = new Stage("normal-2", "group-2");
        var logged = new Signal();
        await using Producer producer = await Producer.ConnectAsync(config => stage.Configure(config).LogTo(log =>
        {
            if (log.Exception is IOException)
            {
                logged.Set();
            }
        }));
        producer.AddSendHook(async (message, next) => throw new IOException($"could not trace {await next(message)}"));
        Equal(stage.Topic, (await producer.SendManyAsync([stage.Message("stored")]))[0].Topic);
        await logged.Task;
    }

    public static async Task SendManyHoldsBackTheRestOfAFailedGroup()
    {
        var stage = new Stage("fifo-1", "fifo-group-1");
        await using Producer producer = await stage.ProducerAsync();
        SendManyException error = await Throws<SendManyException>(() => producer.SendManyAsync(
            new[] { "first", "", "after the gap" }.Select(body => stage.Message(body) with { MessageGroup = stage.Tag })));
        Sequence([1, 2], error.Failures.Keys);
        Equal((stage.Topic, 1L), (error.Receipts[0]!.Topic, producer.GetStatistics().Sent));
    }

    public static async Task AServerRefusalCarriesItsCode()
    {
        await using Producer producer = await new Stage("normal-2", "group-2").ProducerAsync();
        RmqException error = await Fails(ErrorCode.TopicNotFound, () => producer.SendAsync(new Message("csharp-absent", "x")));
        Equal((40402, false), (error.RocketMqCode, error.IsRetriable));
    }

    public static async Task BackpressureKeepsFifoOrderAndFlushWaitsForAll()
    {
        var stage = new Stage("fifo-1", "fifo-group-1");
        await using Producer producer = await Producer.ConnectAsync(config => stage.Configure(config).Set("buffer.max-messages", 3));
        string[] bodies = [.. Enumerable.Range(0, 60).Select(index => $"{index}")];
        var sends = new List<Task<SendReceipt>>();
        foreach (string body in bodies)
        {
            sends.Add(producer.SendAsync(stage.Message(body) with { MessageGroup = stage.Tag }));
            // Later senders arrive as room turns up, and must not take it.
            await (sends.Count % 10 == 0 ? sends[^8] : Task.CompletedTask);
        }

        await producer.FlushAsync();
        True(sends.All(send => send.IsCompletedSuccessfully));
        await using SimpleConsumer consumer = await stage.ConsumerAsync();
        List<ReceivedMessage> received = await Stage.ReceiveAsync(consumer, bodies.Length);
        Sequence(bodies, received.Select(message => message.Text));
        Equal(stage.Tag, received[0].MessageGroup);
    }

    public static async Task FlushAndCloseCoverAFifoSendManyAndSendsThatWaitForRoom()
    {
        var stage = new Stage("fifo-2", "fifo-group-1");
        await using Producer producer = await Producer.ConnectAsync(config => stage.Configure(config).Set("buffer.max-messages", 2).Set("close-timeout", Promptly));
        Message message = stage.Message("x") with { MessageGroup = stage.Tag };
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
        var stage = new Stage("fifo-2", "fifo-group-1");
        await using Producer producer = await Producer.ConnectAsync(config => stage.Configure(config).Set("buffer.max-messages", 2));
        Message message = stage.Message("x") with { MessageGroup = stage.Tag };
        Task<IReadOnlyList<SendReceipt>> earlier = producer.SendManyAsync(Enumerable.Repeat(message, 10));
        SendReceipt later = await producer.SendAsync(message);
        True((await earlier)[^1].Offset < later.Offset);
    }

    public static async Task ADelayedMessageArrivesUnlessRecalled()
    {
        var stage = new Stage("delay-1", "group-3");
        await using Producer producer = await stage.ProducerAsync();
        await using SimpleConsumer consumer = await stage.ConsumerAsync();
        var due = DateTimeOffset.FromUnixTimeSeconds(DateTimeOffset.UtcNow.ToUnixTimeSeconds() + 12).ToOffset(TimeSpan.FromHours(8));
        SendReceipt recalled = await producer.SendAsync(stage.Message("recalled") with { DeliverAt = due });
        await producer.RecallAsync(recalled.Topic, recalled.RecallHandle!);
        // Part of a millisecond rounds up, so that it is never early.
        await producer.SendAsync(stage.Message("kept") with { DeliverAt = due.AddSeconds(2).AddTicks(-1) });
        ReceivedMessage received = (await Stage.ReceiveAsync(consumer, 1)).Single();
        Equal(("kept", due.AddSeconds(2)), (received.Text, received.DeliverAt));
    }

    public static async Task APriorityArrivesEvenIfZero()
    {
        var stage = new Stage("priority-1", "group-4");
        await using Producer producer = await stage.ProducerAsync();
        await producer.SendManyAsync([stage.Message("low") with { Priority = 0 }, stage.Message("high") with { Priority = 2 }]);
        await using SimpleConsumer consumer = await stage.ConsumerAsync();
        Sequence([0, 2], (await Stage.ReceiveAsync(consumer, 2)).Select(message => message.Priority).Order());
    }

    public static async Task TransactionsEndByCommitRollbackOrTheChecker()
    {
        var stage = new Stage("transaction-1", "group-5");
        await using var producer = new Producer(config => stage.Configure(config).LogTo(_ => { }));
        int checks = 0;
        producer.SetTransactionChecker((message, _) => Task.FromResult(
            message.Tag != stage.Tag ? TransactionResolution.Rollback
            : message.Text != "abandoned" ? TransactionResolution.Unknown
            : Interlocked.Increment(ref checks) == 1 ? throw new IOException("the database is down")
            : TransactionResolution.Commit));
        await producer.StartAsync();
        await (await producer.SendInTransactionAsync(stage.Message("rolled back"))).RollbackAsync();
        await (await producer.SendInTransactionAsync(stage.Message("committed"))).CommitAsync();
        Transaction abandoned = await producer.SendInTransactionAsync(stage.Message("abandoned"));
        await Throws<OperationCanceledException>(() => abandoned.RollbackAsync(new CancellationToken(canceled: true)));
        await using SimpleConsumer consumer = await stage.ConsumerAsync();
        // A busy broker asks again before it has recorded the answer, and then delivers twice.
        Sequence(["abandoned", "committed"], (await Stage.ReceiveAsync(consumer, 2)).Select(message => message.Text).Distinct().Order());
        True(checks >= 2);
    }

    public static async Task ATransactionWithoutACheckerIsRefused()
    {
        var stage = new Stage("transaction-3", "group-5");
        await using Producer producer = await stage.ProducerAsync();
        Contains("checker", (await Fails(ErrorCode.InvalidState, () => producer.SendInTransactionAsync(stage.Message("x")))).Message);
    }

    public static async Task HooksNestAndSeeEachResult()
    {
        var stage = new Stage("normal-2", "group-2");
        await using Producer producer = await stage.ProducerAsync();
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

        await producer.SendAsync(stage.Message("x"));
        await Fails(ErrorCode.InvalidMessage, () => producer.SendAsync(stage.Message("")));
        Sequence(["inner outer RanToCompletion", "outer  RanToCompletion", "inner outer Faulted", "outer  Faulted"], seen);
    }
}

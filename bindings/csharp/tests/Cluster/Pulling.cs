using static Tests.Support.ClusterFixture;

namespace Tests.Cluster;

public static class Pulling
{
    private static readonly TimeSpan Briefly = TimeSpan.FromMilliseconds(500);

    public static async Task AMessageKeepsItsFieldsAndNamesItsQueueWithoutAGroup()
    {
        ClusterFixture fixture = await CreateAsync();
        var sent = new Message("é") { Tag = "wanted", Keys = ["k1", "k2"], Properties = new Dictionary<string, string> { ["a"] = "1" }, TraceContext = "trace" };
        SendReceipt receipt = (await fixture.SendAsync([new Message("other") { Tag = "other" }, sent]))[1];
        await using PullConsumer consumer = await PullConsumer.ConnectAsync(config => config.LoadEnvironment(Connection!));
        await consumer.SubscribeAsync(fixture.Topic, Filter.Tag("wanted"));
        ReceivedMessage got = (await PollAsync(consumer, 1)).Single();
        Equal((receipt.MessageId, receipt.Offset, "é", "wanted", "trace", "1"), (got.MessageId, got.QueueOffset, got.Text, got.Tag, got.TraceContext, got.Properties["a"]));
        Sequence(sent.Keys, got.Keys);
        True(got.StoredAt >= got.BornAt && got is { LiteTopic: null, OriginalTopic: null, OriginalMessageId: null });
        HashSet<TopicQueue> queues = [new(fixture.Topic, "broker-a", 0), new(fixture.Topic, "broker-b", 0)];
        True(queues.SetEquals(await consumer.GetQueuesAsync(fixture.Topic)) && queues.SetEquals(await consumer.GetAssignmentAsync()) && queues.Contains(got.Queue));
        Contains("group", (await Throws<RmqException>(() => consumer.CommitAsync())).Message);
        await consumer.UnsubscribeAsync(fixture.Topic);
        Sequence([], await consumer.GetAssignmentAsync());
    }

    public static async Task SeeksAndCommitsMoveThroughAQueue()
    {
        ClusterFixture fixture = await CreateAsync("FIFO");
        await fixture.SendAsync(Enumerable.Range(0, 4).Select(index => new Message($"{index}") { MessageGroup = "one queue" }));
        await using PullConsumer consumer = await fixture.PullConsumerAsync();
        List<ReceivedMessage> all = await PollAsync(consumer, 4);
        TopicQueue queue = all[0].Queue;
        Equal((0L, 4L), await consumer.GetBoundsAsync(queue));
        Equal(null, await consumer.GetCommittedAsync(queue));
        await consumer.CommitAsync();
        Equal(4, await consumer.GetCommittedAsync(queue));
        await consumer.CommitAsync(new Dictionary<TopicQueue, long> { [queue] = 3 });
        await Fails(ErrorCode.OffsetOutOfRange, () => consumer.CommitAsync([new(queue, 5)]));
        await Fails(ErrorCode.OffsetOutOfRange, () => consumer.SeekAsync([queue], Position.Offset(5)));

        DateTimeOffset time = all[2].StoredAt!.Value;
        int atTime = all.FindIndex(message => message.StoredAt == time);
        Equal(atTime, await consumer.GetOffsetAtAsync(queue, time));
        (Position, int)[] seeks = [(Position.Offset(1), 1), (Position.Time(time), atTime), (Position.Committed, 3), (Position.BeforeCommitted(1), 2), (Position.End, 4)];
        foreach ((Position position, int offset) in seeks)
        {
            await consumer.SeekAsync([queue], position);
            Equal(offset, await consumer.GetPositionAsync(queue));
            Sequence(all[offset..].Select(message => message.Text), (await PollAsync(consumer, 4 - offset)).Select(message => message.Text));
        }

        await consumer.SeekAsync(Position.Beginning);
        Equal("0", (await consumer.PollAsync(1, Promptly)).Single().Text);
        Equal(1, await consumer.GetPositionAsync(queue));
    }

    public static async Task OnlyAssignedQueuesThatAreNotPausedAreRead()
    {
        ClusterFixture fixture = await CreateAsync();
        await fixture.SendAsync("a", "b");
        await using PullConsumer consumer = await fixture.PullConsumerAsync();
        IReadOnlyList<TopicQueue> queues = await consumer.GetQueuesAsync(fixture.Topic);
        consumer.Pause([queues[0]]);
        Equal(queues[1], (await PollAsync(consumer, 1)).Single().Queue);
        Sequence([], await consumer.PollAsync(10, Briefly));
        consumer.Resume([queues[0]]);
        Equal(queues[0], (await PollAsync(consumer, 1)).Single().Queue);

        await consumer.AssignAsync([queues[1]]);
        Sequence([queues[1]], await consumer.GetAssignmentAsync());
        await consumer.SeekAsync(Position.Beginning);
        Equal(queues[1], (await PollAsync(consumer, 1)).Single().Queue);
        Sequence([], await consumer.PollAsync(10, Briefly));
    }

    public static async Task AnEmptyListMeansNoQueue()
    {
        ClusterFixture fixture = await CreateAsync();
        await fixture.SendAsync("a", "b");
        await using PullConsumer consumer = await fixture.PullConsumerAsync();
        consumer.Pause([]);
        TopicQueue queue = (await PollAsync(consumer, 2))[0].Queue;
        await consumer.SeekAsync([], Position.Beginning);
        await consumer.CommitAsync([]);
        Equal((1L, (long?)null), (await consumer.GetPositionAsync(queue), await consumer.GetCommittedAsync(queue)));

        consumer.Pause();
        await consumer.SeekAsync(Position.Beginning);
        consumer.Resume([]);
        Sequence([], await consumer.PollAsync(10, Briefly));
        consumer.Resume();
        await PollAsync(consumer, 2);
        await consumer.AssignAsync([]);
        Sequence([], await consumer.GetAssignmentAsync());
        await Throws<ArgumentNullException>(() => consumer.SeekAsync(null!, Position.End));
    }

    public static async Task ACancelledPollLeavesNoGap()
    {
        ClusterFixture fixture = await CreateAsync();
        await using PullConsumer consumer = await fixture.PullConsumerAsync();
        using var first = new CancellationTokenSource();
        Task waiting = consumer.PollAsync(1, TimeSpan.FromHours(1), first.Token);
        await first.CancelAsync();
        Equal(first.Token, (await Throws<OperationCanceledException>(() => waiting)).CancellationToken);

        string[] bodies = [.. Enumerable.Range(100, 60).Select(index => $"{index}")];
        Task sending = fixture.SendAsync(bodies);
        var got = new List<string>();
        using var deadline = new CancellationTokenSource(Promptly);
        // The cancellations race with the arrivals.
        for (int round = 0; got.Count < bodies.Length && !deadline.IsCancellationRequested; round++)
        {
            using var cancel = new CancellationTokenSource(round % 8);
            try
            {
                got.AddRange((await consumer.PollAsync(3, cancellationToken: cancel.Token)).Select(message => message.Text));
            }
            catch (OperationCanceledException)
            {
            }
        }

        await sending;
        Sequence(bodies, got.Order());
    }

    public static async Task ACloseOrAnAbortEndsAPoll()
    {
        ClusterFixture fixture = await CreateAsync();
        await using PullConsumer closed = await fixture.PullConsumerAsync(), aborted = await fixture.PullConsumerAsync();
        Task first = closed.PollAsync(1, TimeSpan.FromHours(1)), second = aborted.PollAsync(1, TimeSpan.FromHours(1));
        await closed.CloseAsync();
        await Fails(ErrorCode.Closed, () => first);
        aborted.Abort();
        await Fails(ErrorCode.Cancelled, () => second);
        await Throws<ObjectDisposedException>(() => aborted.PollAsync(1));
    }
}

using System.Collections.Concurrent;

namespace Tests.Offline;

/// <summary>What an application's tests use. The conformance suite covers more of the mock.</summary>
public static class Mocking
{
    public static async Task TheOptionsReachTheCluster()
    {
        using var cluster = new MockCluster(new() { Brokers = 3, AutoCreateTopics = false, MaxBytes = 1 << 20 });
        cluster.CreateTopic("orders", queues: 2);
        await using Producer producer = await cluster.ProducerAsync();
        Equal(6, (await producer.GetRouteAsync("orders")).Queues.Count);
        await Fails(ErrorCode.TopicNotFound, () => producer.GetRouteAsync("undeclared"));
        await producer.SendManyAsync(Enumerable.Repeat(new Message(new byte[300 << 10]), 6));
        Equal(3, cluster.GetMessages("orders").Count);
        await Throws<RmqException>(() => Task.FromResult(new MockCluster(new() { Port = int.Parse(cluster.Endpoints.Split(':')[^1]) })));
    }

    public static async Task BadArgumentsAndADisposedClusterThrow()
    {
        await Fails(ErrorCode.InvalidArgument, () => Task.FromResult(new MockCluster(new() { Brokers = 27 })));
        await Throws<ArgumentOutOfRangeException>(() => Task.FromResult(new MockCluster(new() { Brokers = -1 })));
        var cluster = new MockCluster();
        await Fails(ErrorCode.InvalidArgument, () => Task.Run(() => cluster.CreateTopic("orders", "sideways")));
        await Throws<ArgumentException>(() => Task.FromResult(cluster.GetBacklog("orders", "")));
        cluster.Dispose();
        cluster.Dispose();
        await Throws<ObjectDisposedException>(() => Task.FromResult(cluster.GetMessages("orders")));
    }

    public static async Task ALostReplyStoresTwiceAndARestartKeepsBoth()
    {
        using var cluster = new MockCluster();
        await using Producer producer = await cluster.ProducerAsync();
        cluster.Inject(new("SendMessage") { Topic = "orders", LoseReply = true, Times = 1 });
        await producer.SendAsync(new Message("refunds", "once"));
        await producer.SendAsync(new Message("orders", "twice"));
        cluster.RestartProxy();
        await Until(() => producer.GetStatistics().Disconnects > 0);
        await producer.SendAsync(new Message("orders", "later"));
        Sequence(["once"], cluster.Bodies("refunds"));
        Sequence(["twice", "twice", "later"], cluster.Bodies("orders"));
    }

    public static async Task AnExclusiveGroupEvicts()
    {
        using var cluster = new MockCluster();
        cluster.CreateGroup("billing", new() { IsExclusive = true });
        await using SimpleConsumer first = await SimpleConsumer.ConnectAsync(config => config.Consuming(cluster).Set("lite-topics", "session")),
            second = await SimpleConsumer.ConnectAsync(config => config.Consuming(cluster).Set("lite-topics", "session"));
        await Until(() => first.GetLiteTopics().Count == 0);
    }

    public static async Task HealthGivesAReasonFromBeforeTheStartUntilAfterDisposal()
    {
        using var cluster = new MockCluster();
        var producer = new Producer(config => config.At(cluster));
        True(producer.GetHealth() is { Status: ClientHealthStatus.Unhealthy, Reason.Length: > 0 });
        await producer.StartAsync();
        Equal(new ClientHealth(), producer.GetHealth());
        await producer.DisposeAsync();
        True(producer.GetHealth() is { Status: ClientHealthStatus.Unhealthy, Reason.Length: > 0 });
    }

    public static async Task AFailedListenersLogAndItsDeadLetterNameTheMessage()
    {
        using var cluster = new MockCluster();
        cluster.CreateGroup("billing", new() { MaxAttempts = 1, Backoff = TimeSpan.FromMilliseconds(10) });
        SendReceipt receipt = await cluster.SendAsync(new Message("poison"));
        var log = new ConcurrentQueue<LogRecord>();
        await using PushConsumer consumer = await PushConsumer.ConnectAsync(
            config => config.Consuming(cluster).LogTo(log.Enqueue), (_, _) => Task.FromException<ConsumeResult>(new IOException()));
        await cluster.DrainedAsync();
        await consumer.CloseAsync();
        Contains($"{receipt.MessageId} of orders", log.Single(record => record.Exception is IOException).Message);
        Child reader = await Child.ExampleAsync("dead-letters", new() { ["ROCKETMQ_ENDPOINTS"] = cluster.Endpoints, ["ROCKETMQ_PULL_ENDPOINTS"] = cluster.Endpoints });
        Equal($"{receipt.MessageId} of orders: poison\n", reader.Succeeded().Output);
    }

    public static async Task ATransactionIsCommittedOrRolledBack()
    {
        using var cluster = new MockCluster();
        await using Producer producer = await cluster.ProducerAsync();
        producer.SetTransactionChecker((_, _) => Task.FromResult(TransactionResolution.Unknown));
        await (await producer.SendInTransactionAsync(new Message("dropped"))).RollbackAsync();
        await (await producer.SendInTransactionAsync(new Message("kept"))).CommitAsync();
        Sequence(["kept"], cluster.Bodies("orders"));
    }

    public static async Task AFakeCanMakeAllThatAProducerReturns()
    {
        var receipt = new SendReceipt { MessageId = "id", Topic = "orders" };
        var ends = new List<TransactionResolution>();
        var transaction = new Transaction(receipt, (resolution, _) => Task.Run(() => ends.Add(resolution)));
        await transaction.CommitAsync();
        await transaction.RollbackAsync();
        Sequence([TransactionResolution.Commit, TransactionResolution.Rollback], ends);
        var partial = new SendManyException(new Dictionary<int, RmqException> { [1] = new(ErrorCode.Timeout, "late") }, [receipt, null]);
        Equal((ErrorCode.Timeout, "1 of 2 messages failed, first that at index 1: late"), (partial.Code, partial.Message));
    }

    public static void TheInterfacesHaveEveryCallButTheHooks()
    {
        foreach (Type client in new[] { typeof(Producer), typeof(Consumer), typeof(PushConsumer), typeof(SimpleConsumer), typeof(PullConsumer) })
        {
            Type contract = client.GetInterface($"I{client.Name}")!;
            Sequence([], client.GetMethods().Where(method => method.DeclaringType == client && !method.IsStatic && !method.Name.EndsWith("Hook"))
                .Except(client.GetInterfaceMap(contract).TargetMethods));
        }
    }
}

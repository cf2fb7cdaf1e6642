namespace Tests.Support;

/// <summary>A new topic and group for one test, on a cluster-mode RocketMQ with ACL and TLS.</summary>
internal sealed class ClusterFixture
{
    private ClusterFixture()
    {
    }

    public string Topic { get; } = $"csharp-topic-{Guid.NewGuid():N}";

    public string Group { get; } = $"csharp-group-{Guid.NewGuid():N}";

    /// <summary>The same configuration, for another process.</summary>
    public Dictionary<string, string?> Variables => new(Connection)
    {
        ["ROCKETMQ_PRODUCER_TOPICS"] = Topic,
        ["ROCKETMQ_CONSUMER_GROUP"] = Group,
        ["ROCKETMQ_CONSUMER_TOPIC"] = Topic,
    };

    public static Dictionary<string, string?> Connection => new()
    {
        ["ROCKETMQ_ENDPOINTS"] = Child.Variable("RMQ_TEST_ENDPOINT"),
        ["ROCKETMQ_TLS_CA_FILE"] = Child.Variable("RMQ_TEST_CA_FILE"),
        ["ROCKETMQ_ACCESS_KEY"] = Child.Variable("RMQ_TEST_ACCESS_KEY"),
        ["ROCKETMQ_SECRET_KEY"] = Child.Variable("RMQ_TEST_SECRET_KEY"),
        ["ROCKETMQ_STARTUP_TIMEOUT"] = "60s",
        ["ROCKETMQ_REQUEST_TIMEOUT"] = "20s",
    };

    /// <param name="type">The topic's type. It has one queue on each of the two brokers.</param>
    /// <param name="group">The group's options, as <c>scripts/rocketmq create</c> takes them. TOPIC stands for the topic.</param>
    public static async Task<ClusterFixture> CreateAsync(string type = "NORMAL", string group = "")
    {
        // Without this, the script would look for a server in its default folder.
        Child.Variable("RMQ_SERVER_DIR");
        var fixture = new ClusterFixture();
        string[] create = ["create", "--topic", $"{fixture.Topic}:{type}:1", "--group", fixture.Group + group.Replace("TOPIC", fixture.Topic)];
        (await Child.RunAsync($"{Child.Repository}/scripts/rocketmq", create)).Succeeded();
        return fixture;
    }

    public static async Task<List<ReceivedMessage>> PollAsync(PullConsumer consumer, int count)
    {
        using var deadline = new CancellationTokenSource(Promptly);
        var messages = new List<ReceivedMessage>();
        while (messages.Count < count)
        {
            messages.AddRange(await consumer.PollAsync(100, cancellationToken: deadline.Token));
        }

        return messages;
    }

    public ConfigBuilder Configure(ConfigBuilder config) => config.LoadEnvironment(Variables!);

    public Task<Producer> ProducerAsync() => Producer.ConnectAsync(config => Configure(config));

    public Task<PullConsumer> PullConsumerAsync() => PullConsumer.ConnectAsync(config => Configure(config));

    public Task<List<SendReceipt>> SendAsync(params string[] bodies) => SendAsync(bodies.Select(body => new Message(body)));

    /// <summary>Sends one at a time, so that the messages take the queues in turn.</summary>
    public async Task<List<SendReceipt>> SendAsync(IEnumerable<Message> messages)
    {
        await using Producer producer = await ProducerAsync();
        var receipts = new List<SendReceipt>();
        foreach (Message message in messages)
        {
            receipts.Add(await producer.SendAsync(message));
        }

        return receipts;
    }

    /// <summary>Checks that the dead-letter queue comes to hold this message, and no other.</summary>
    public async Task ExpectDeadLetterAsync(string body, SendReceipt receipt)
    {
        await using PullConsumer reader = await PullConsumer.ConnectAsync(config => config.LoadEnvironment(Connection!));
        using var deadline = new CancellationTokenSource(Promptly);
        // The broker makes the topic for its first dead letter.
        while (true)
        {
            try
            {
                await reader.AssignAsync(await reader.GetQueuesAsync($"%DLQ%{Group}"));
                break;
            }
            catch (RmqException) when (!deadline.IsCancellationRequested)
            {
                await Task.Delay(200);
            }
        }

        ReceivedMessage letter = (await PollAsync(reader, 1)).Single();
        Equal((body, Topic, receipt.MessageId), (letter.Text, letter.OriginalTopic, letter.OriginalMessageId));
    }
}

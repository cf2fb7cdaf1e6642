namespace Tests.Support;

/// <summary>One test's topic and group on the real RocketMQ. A tag of its own tells its messages from all others.</summary>
internal sealed class TopicFixture(string topic, string group)
{
    public static string Endpoint => Child.Variable("RMQ_TEST_ENDPOINT");

    public string Topic { get; } = $"csharp-{topic}";

    public string Group { get; } = $"csharp-{group}";

    public string Tag { get; } = Guid.NewGuid().ToString("N");

    /// <summary>The same configuration, for another process.</summary>
    public Dictionary<string, string?> Variables => new()
    {
        ["ROCKETMQ_ENDPOINTS"] = Endpoint,
        ["ROCKETMQ_TLS_CA_FILE"] = Child.Variable("RMQ_TEST_CA_FILE"),
        ["ROCKETMQ_STARTUP_TIMEOUT"] = "60s",
        ["ROCKETMQ_REQUEST_TIMEOUT"] = "20s",
        ["ROCKETMQ_PRODUCER_TOPICS"] = Topic,
        ["ROCKETMQ_CONSUMER_GROUP"] = Group,
        ["ROCKETMQ_CONSUMER_TOPIC"] = Topic,
    };

    public static async Task<List<ReceivedMessage>> ReceiveAsync(SimpleConsumer consumer, int count, bool ack = true)
    {
        using var deadline = new CancellationTokenSource(Promptly);
        var messages = new List<ReceivedMessage>();
        while (messages.Count < count)
        {
            IReadOnlyList<ReceivedMessage> batch = await consumer.ReceiveAsync(32, cancellationToken: deadline.Token);
            messages.AddRange(batch);
            await consumer.AckManyAsync(ack ? batch : []);
        }

        return messages;
    }

    public Message Message(string body) => new(Topic, body) { Tag = Tag };

    public ConfigBuilder Configure(ConfigBuilder config) => config.LoadEnvironment(Variables!).Set("consumer.tag", Tag);

    public Task<Producer> ProducerAsync() => Producer.ConnectAsync(config => Configure(config));

    public Task<SimpleConsumer> ConsumerAsync() => SimpleConsumer.ConnectAsync(config => Configure(config));

    public async Task<IReadOnlyList<SendReceipt>> SendAsync(params string[] bodies)
    {
        await using Producer producer = await ProducerAsync();
        return await producer.SendManyAsync(bodies.Select(Message));
    }
}

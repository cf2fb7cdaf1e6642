using System.Collections.Concurrent;

namespace Tests;

/// <summary>The steps of tests/conformance that run clients on the mock cluster.</summary>
internal sealed class ConformanceBehaviour : IAsyncDisposable
{
    private readonly List<Task<SendReceipt>> _submitted = [];
    private readonly ConcurrentQueue<ReceivedMessage> _heard = [];
    private MockCluster _mock = null!;
    private Producer _producer = null!;
    private Consumer _consumer = null!;
    private IReadOnlyList<ReceivedMessage> _received = [];

    public string Endpoints => _mock.Endpoints;

    private SimpleConsumer Simple => (SimpleConsumer)_consumer;

    public async ValueTask DisposeAsync()
    {
        await FreeAsync(_consumer);
        await FreeAsync(_producer);
        _mock?.Dispose();
    }

    /// <returns>The step's values, or null if it is not one of these.</returns>
    public async Task<IEnumerable<string>?> PlayAsync(string[] step, ConfigBuilder builder)
    {
        switch (step)
        {
            case ["mock-messages", var topic]:
                return _mock.GetMessages(topic).Select(message => message.Text);
            case ["mock-backlog", var topic, var group]:
                return _mock.GetBacklog(topic, group).Select(message => message.Text);
            case ["results"]:
                string[] results = await Task.WhenAll(_submitted.Select(ResultAsync));
                _submitted.Clear();
                return results;
            case ["receive", var count]:
                return Attempts(_received = await Simple.ReceiveAsync(int.Parse(count)));
            case ["receive-within", var ms]:
                return Attempts(_received = await Simple.ReceiveAsync(1, cancellationToken: After(ms)));
            case ["heard"]:
                return Attempts(_heard);
            case ["health", var role]:
                return [Client(role).GetHealth().Status.ToString().ToLowerInvariant()];
        }

        if (Act(step, builder) is not { } acting)
        {
            return null;
        }

        await acting;
        return [];
    }

    private static IEnumerable<string> Attempts(IEnumerable<ReceivedMessage> messages) => messages.Select(message => $"{message.Text}@{message.DeliveryAttempt}");

    private static TimeSpan Duration(string ms) => TimeSpan.FromMilliseconds(long.Parse(ms));

    private static CancellationToken After(string ms) => new CancellationTokenSource(Duration(ms)).Token;

    private static ValueTask FreeAsync(RmqClient? client) => client?.DisposeAsync() ?? default;

    private static Task Do(Action action)
    {
        action();
        return Task.CompletedTask;
    }

    private static async Task<string> ResultAsync(Task<SendReceipt> send)
    {
        try
        {
            await send;
            return "sent";
        }
        catch (RmqException error)
        {
            return $"{(int)error.Code}";
        }
    }

    private RmqClient Client(string role) => role == "producer" ? _producer : _consumer;

    private Task? Act(string[] step, ConfigBuilder builder) => step switch
    {
        ["mock"] => Do(() => _mock = new()),
        ["mock-topic", var name, var type] => Do(() => _mock.CreateTopic(name, type)),
        ["mock-group", var name, var kind, var attempts, var backoff] =>
            Do(() => _mock.CreateGroup(name, new() { IsFifo = kind == "fifo", MaxAttempts = int.Parse(attempts), Backoff = Duration(backoff) })),
        ["mock-fault", var rpc, var code, var delay, var times] =>
            Do(() => _mock.Inject(new(rpc) { RocketMqCode = int.Parse(code), Delay = Duration(delay), Times = int.Parse(times) })),
        ["mock-clear"] => Do(_mock.ClearFaults),
        ["mock-stop"] => Do(_mock.StopProxy),
        ["mock-resume"] => Do(_mock.ResumeProxy),
        ["mock-advance", var ms] => Do(() => _mock.Advance(Duration(ms))),
        ["producer", .. var flags] => StartProducerAsync(builder.Build(), flags is ["throwing-hook"]),
        ["simple-consumer"] => StartConsumerAsync(new SimpleConsumer(builder.Build())),
        ["push-consumer", .. var flags] => StartConsumerAsync(NewPushConsumer(builder.Build(), flags is ["throwing-hook"])),
        ["send", var topic, var body, .. var group] => _producer.SendAsync(new Message(topic, body) { MessageGroup = group.FirstOrDefault() }),
        ["send-within", var ms, var topic, var body] => _producer.SendAsync(new Message(topic, body), After(ms)),
        ["submit", var topic, var body] => Do(() => _submitted.Add(_producer.SendAsync(new Message(topic, body)))),
        ["flush"] => _producer.FlushAsync(),
        ["ack"] => Simple.AckManyAsync(_received),
        ["close", var role] => Client(role).CloseAsync(),
        _ => null,
    };

    private async Task StartProducerAsync(Config config, bool hasThrowingHook)
    {
        await FreeAsync(_producer);
        _producer = new Producer(config);
        if (hasThrowingHook)
        {
            _producer.AddSendHook((_, _) => throw new ThrownException());
        }

        await _producer.StartAsync();
    }

    private async Task StartConsumerAsync(Consumer consumer)
    {
        await FreeAsync(_consumer);
        await (_consumer = consumer).StartAsync();
    }

    private PushConsumer NewPushConsumer(Config config, bool hasThrowingHook)
    {
        var consumer = new PushConsumer(config, ListenAsync);
        if (hasThrowingHook)
        {
            consumer.AddOutcomeHook((_, _, _) => throw new ThrownException());
        }

        return consumer;
    }

    private async Task<ConsumeOutcome> ListenAsync(ReceivedMessage message, CancellationToken token)
    {
        _heard.Enqueue(message);
        string[] script = message.Text.Split(',');
        string action = script[Math.Min(_heard.Count(earlier => earlier.Text == message.Text), script.Length) - 1];
        if (action == "await-close")
        {
            await Task.Delay(Timeout.Infinite, message.ClosingToken).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        }

        return action switch
        {
            "success" or "await-close" => ConsumeOutcome.Success,
            "failure" => ConsumeOutcome.Failure,
            "dead-letter" => ConsumeOutcome.DeadLetter,
            "retry" => ConsumeOutcome.RetryAfter(TimeSpan.FromHours(1)),
            "suspend" => ConsumeOutcome.Suspend(TimeSpan.FromHours(1)),
            "throw" => throw new ThrownException(),
            _ => throw new InvalidDataException($"Unknown action: {action}"),
        };
    }

    /// <summary>What a hook or the listener throws when the case says so.</summary>
    public sealed class ThrownException : Exception;
}

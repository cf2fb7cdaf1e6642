using System.Diagnostics;

namespace Tests.Offline;

public static class Telemetry
{
    private const string TraceId = "0af7651916cd43dd8448eb211c80319c", SpanId = "b7ad6b7169203331", TraceParent = $"00-{TraceId}-{SpanId}-01";

    public static async Task ATraceAndItsBaggageRunFromASendToAListener()
    {
        using var cluster = new MockCluster();
        using var recorder = new Recorder();
        string topic = recorder.Topic;
        await using Producer producer = await Producer.ConnectAsync(config => config.At(cluster).Set("topics", topic).EnableTelemetry());
        Activity? current = null;
        await using PushConsumer consumer = await PushConsumer.ConnectAsync(config => config.Consuming(cluster, topic).EnableTelemetry(), async (_, _) =>
        {
            await Task.Yield();
            current = Activity.Current;
            return ConsumeResult.Success;
        });

        using Activity root = new Activity("checkout") { TraceStateString = "vendor=1" }.AddBaggage("tenant", "old").AddBaggage("tenant", "a, b=é+").Start();
        var own = new Dictionary<string, string> { ["region"] = "eu" };
        SendReceipt receipt = await producer.SendAsync(new Message("hello") { Tag = "paid", Keys = ["k1", "k2"], MessageGroup = "account-7", Properties = own });
        Equal((root, 1), (Activity.Current, own.Count));
        await cluster.DrainedAsync(topic);

        Activity send = recorder.Spans.Single(span => span.Kind == ActivityKind.Producer), process = recorder.Spans.Single(span => span.Kind == ActivityKind.Consumer);
        Equal(($"send {topic}", root.TraceId, root.SpanId), (send.DisplayName, send.TraceId, send.ParentSpanId));
        Equal(($"process {topic}", root.TraceId, send.SpanId, "vendor=1"), (process.DisplayName, process.TraceId, process.ParentSpanId, process.TraceStateString));
        Equal((process, "a, b=é+"), (current, process.GetBaggageItem("tenant")));
        ReceivedMessage stored = cluster.GetMessages(topic).Single();
        Equal(send.Id, stored.TraceContext);
        Sequence(["baggage=tenant=a%2C%20b%3D%C3%A9%2B", "region=eu", $"traceparent={send.Id}", "tracestate=vendor=1"], stored.Properties.Select(each => $"{each.Key}={each.Value}").Order());

        string[] sending = ["system=rocketmq", "operation.name=send", "operation.type=send", $"destination.name={topic}"];
        string[] processing = [.. sending.Select(tag => tag.Replace("=send", "=process")), "consumer.group.name=billing"];
        string[] message = [$"message.id={receipt.MessageId}", "rocketmq.message.tag=paid", "rocketmq.message.keys=k1 k2", "rocketmq.message.group=account-7"];
        HasExactly([.. sending, .. message, $"client.id={producer.ClientId}"], send.TagObjects);
        HasExactly([.. processing, .. message, $"client.id={consumer.ClientId}"], process.TagObjects);
        foreach ((string name, string unit, string[] tags) in new[]
        {
            ("client.sent.messages", "{message}", sending), ("client.operation.duration", "s", sending),
            ("client.consumed.messages", "{message}", processing), ("process.duration", "s", processing),
        })
        {
            var measured = recorder.Measurements.Single(each => each.Name == $"messaging.{name}");
            True(measured.Unit == unit && (unit == "s" ? measured.Value is > 0 and < 90 : measured.Value == 1), $"{measured} is in {unit}");
            HasExactly(tags, measured.Tags);
        }
    }

    public static async Task FailuresHaveAnErrorType()
    {
        using var cluster = new MockCluster();
        using var recorder = new Recorder();
        cluster.CreateGroup("billing", new() { Backoff = TimeSpan.FromMilliseconds(10) });
        await using Producer producer = await Producer.ConnectAsync(config => config.At(cluster).EnableTelemetry());
        cluster.Inject(new("SendMessage") { RocketMqCode = 40300, Times = 1 });
        await Throws<RmqException>(() => producer.SendAsync(new Message(recorder.Topic, "refused")));
        await producer.SendAsync(new Message(recorder.Topic, "hello"));
        await using PushConsumer consumer = await PushConsumer.ConnectAsync(
            config => config.Consuming(cluster, recorder.Topic).EnableTelemetry(),
            (message, _) => Task.FromResult(message.DeliveryAttempt switch
            {
                1 => throw new IOException(),
                2 => ConsumeOutcome.Failure,
                3 => ConsumeOutcome.RetryAfter(TimeSpan.FromMilliseconds(10)),
                _ => ConsumeOutcome.DeadLetter,
            }));
        await cluster.DrainedAsync(recorder.Topic);

        string?[] expected = ["RMQ_ERR_UNAUTHORIZED", null, "System.IO.IOException", "failure", "retry_after", "dead_letter"];
        Sequence(expected, recorder.Spans.Select(span => span.GetTagItem("error.type")));
        Sequence(expected.Select(type => type is null ? ActivityStatusCode.Unset : ActivityStatusCode.Error), recorder.Spans.Select(span => span.Status));
        Sequence(expected, recorder.Measurements.Where(each => each.Unit == "s").Select(each => each.Tags.GetValueOrDefault("error.type")));
        Sequence(expected, recorder.Measurements.Where(each => each.Unit != "s").Select(each => each.Tags.GetValueOrDefault("error.type")));
    }

    public static Task AFaultySamplerOrProcessorFailsNoMessage() => Task.WhenAll(new[] { false, true }.Select(async inSampler =>
    {
        using var cluster = new MockCluster();
        var destination = new KeyValuePair<string, object?>("messaging.destination.name", $"faulty-{inSampler}");
        using var faulty = new ActivityListener
        {
            ShouldListenTo = source => source.Name == RmqTelemetry.Name,
            Sample = (ref ActivityCreationOptions<ActivityContext> options) =>
                !options.Tags!.Contains(destination) ? ActivitySamplingResult.None : inSampler ? throw new IOException() : ActivitySamplingResult.AllData,
            ActivityStopped = span => _ = span.TagObjects.Contains(destination) ? throw new IOException() : 0,
        };
        ActivitySource.AddActivityListener(faulty);
        var logged = new Signal();
        await using Producer producer = await Producer.ConnectAsync(config => config.At(cluster).EnableTelemetry().LogTo(record =>
        {
            if (record.Exception is IOException)
            {
                logged.Set();
            }
        }));
        SendReceipt receipt = await producer.SendAsync(new Message($"faulty-{inSampler}", "hello"));
        await logged.Task;
        await using var consumer = new PullConsumer(config => config.At(cluster).Set("log-level", "off"));
        string? handled = null;
        await consumer.ProcessAsync(cluster.GetMessages(receipt.Topic).Single(), (message, _) => Task.FromResult(handled = message.MessageId));
        Equal(receipt.MessageId, handled);
    }));

    public static async Task EachMessageOfAListAndOfABatchHasItsOwnSpan()
    {
        using var cluster = new MockCluster();
        using var recorder = new Recorder();
        await using Producer producer = await Producer.ConnectAsync(config => config.At(cluster).EnableTelemetry());
        var due = DateTimeOffset.FromUnixTimeMilliseconds(1_700_000_000_000);
        await producer.SendManyAsync(Enumerable.Repeat(new Message(recorder.Topic, "hello") { DeliverAt = due }, 3));
        Activity[] sends = [.. recorder.Spans];
        True(sends.All(span => span.ParentSpanId == default && Equals(span.GetTagItem("messaging.rocketmq.message.delivery_timestamp"), 1_700_000_000_000)));
        True(cluster.GetMessages(recorder.Topic).All(message => message.Properties.Keys.SequenceEqual(["traceparent"])));
        await using PushConsumer consumer = await PushConsumer.ConnectBatchedAsync(
            config => config.Consuming(cluster, recorder.Topic).EnableTelemetry(),
            (messages, _) => Task.FromResult<IReadOnlyList<ConsumeOutcome>>([.. messages.Select(_ => ConsumeOutcome.Success)]));
        await cluster.DrainedAsync(recorder.Topic);
        Sequence(sends.Select(span => $"{span.SpanId}").Order(), recorder.Spans.Skip(3).Select(span => $"{span.ParentSpanId}").Order());
    }

    public static async Task ProcessReadsThePropertyThenTheFieldAndIgnoresWhatIsMalformed()
    {
        using var cluster = new MockCluster();
        using var recorder = new Recorder();
        await using var consumer = new PullConsumer(config => config.At(cluster));
        async Task<Activity> ProcessAsync(string property, string? field)
        {
            Activity? current = null;
            var properties = new Dictionary<string, string> { ["traceparent"] = property, ["baggage"] = " a = 1 ;meta=x,,junk,=2,b=%zz" };
            await consumer.ProcessAsync(new() { Topic = recorder.Topic, Properties = properties, TraceContext = field }, (_, _) => Task.FromResult(current = Activity.Current));
            return current!;
        }

        Equal(SpanId, $"{(await ProcessAsync(TraceParent, TraceParent.Replace("b7ad", "1111"))).ParentSpanId}");
        Equal(SpanId, $"{(await ProcessAsync("junk", TraceParent)).ParentSpanId}");
        Activity orphan = await ProcessAsync("junk", "junk");
        Equal(default, orphan.ParentSpanId);
        Sequence(["a=1", "b=%zz"], orphan.Baggage.Select(item => $"{item.Key}={item.Value}").Order());
        await Throws<IOException>(() => consumer.ProcessAsync(new() { Topic = recorder.Topic }, (_, _) => throw new IOException()));
        Equal((4, ActivityStatusCode.Error, null), (recorder.Spans.Count, recorder.Spans.Last().Status, Activity.Current));
    }

    public static async Task TheContextPassesThroughAProcessThatRecordsNothing()
    {
        using var cluster = new MockCluster();
        await using Producer producer = await Producer.ConnectAsync(config => config.At(cluster).EnableTelemetry());
        await using var consumer = new SimpleConsumer(config => config.Consuming(cluster));
        var properties = new Dictionary<string, string> { ["traceparent"] = TraceParent, ["baggage"] = "tenant=acme" };
        await consumer.ProcessAsync(new() { Topic = "orders", Properties = properties }, (_, token) => producer.SendAsync(new Message("next"), token));
        IReadOnlyDictionary<string, string> sent = cluster.GetMessages("orders").Single().Properties;
        Equal(("tenant=acme", TraceId, "01"), (sent["baggage"], sent["traceparent"].Split('-')[1], sent["traceparent"].Split('-')[3]));
    }

    public static async Task PropagationNeverFailsASend()
    {
        using var cluster = new MockCluster();
        await using Producer producer = await Producer.ConnectAsync(config => config.At(cluster).EnableTelemetry());
        using Activity root = new Activity("checkout") { TraceStateString = "a=\u0001" }
            .AddBaggage("huge", new string('x', 20_000)).AddBaggage("", "x").AddBaggage("none", null).AddBaggage("odd\u0002", "\ud800").AddBaggage("big", new string('x', 4000)).Start();
        await producer.SendAsync(new Message("stale") { Properties = new Dictionary<string, string> { ["tracestate"] = "last=hop" } });
        await producer.SendAsync(new Message("large") { Properties = new Dictionary<string, string> { ["p"] = new('x', 15_000) } });
        await producer.SendAsync(new Message("many") { Properties = Enumerable.Range(0, 128).ToDictionary(index => $"p{index}", _ => "x") });
        IReadOnlyList<ReceivedMessage> stored = cluster.GetMessages("orders");
        Sequence(["baggage traceparent", "traceparent", ""], stored.Select(message => string.Join(' ', message.Properties.Keys.Where(key => key[0] != 'p').Order())));
        True(stored.All(message => message.TraceContext == root.Id));
    }

    public static async Task ThePeerPrintsItsSpan()
    {
        using var cluster = new MockCluster();
        await cluster.SendAsync(new Message("traced", "hello") { Properties = new Dictionary<string, string> { ["traceparent"] = TraceParent, ["baggage"] = "tenant=acme" } });
        string line = (await Scenarios.StartAsync("trace-peer", variables: new() { ["ROCKETMQ_ENDPOINTS"] = cluster.Endpoints })).Succeeded().Output;
        Contains($$"""{"spans":[{"name":"process traced","kind":"consumer","trace_id":"{{TraceId}}",""", line);
        Contains($"\"parent_id\":\"{SpanId}\"", line);
        Contains("""baggage":{"tenant":"acme"},"metrics":["messaging.client.consumed.messages","messaging.process.duration"]}""", line);
    }

    private static void HasExactly(string[] expected, IEnumerable<KeyValuePair<string, object?>> tags) =>
        Sequence(expected.Select(tag => $"messaging.{tag}").Order(), tags.Select(tag => $"{tag.Key}={(tag.Value is string[] list ? string.Join(' ', list) : tag.Value)}").Order());
}

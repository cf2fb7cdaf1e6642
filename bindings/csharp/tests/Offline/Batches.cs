using System.Collections.Concurrent;

namespace Tests.Offline;

// A standalone gateway stores no messages, so Unsupported tells that one has reached it.
public static class Batches
{
    private static Message InGroup(string? group, string body) => new(body) { MessageGroup = group, Keys = [$"key-{body}"] };

    public static async Task AFailureLeavesNoGapInAGroup()
    {
        await using Producer producer = Gateway.NewProducer();
        await producer.StartAsync();
        var seen = new ConcurrentQueue<string>();
        producer.AddSendHook(async (message, next) =>
        {
            Task<SendReceipt> sending = message.Keys[0] == "key-secret" ? throw new RmqException(ErrorCode.Rejected, "no key to encrypt with") : next(message);
            await Task.WhenAny(sending);
            seen.Enqueue(message.Keys[0]);
            return await sending;
        });
        SendManyException error = await Throws<SendManyException>(() => producer.SendManyAsync(
            [InGroup("a", ""), InGroup("a", "next"), InGroup("b", "secret"), InGroup("b", "next"), InGroup(null, "apart")]));
        Sequence([false, false, false, false, true], error.Failures.Values.Select(failure => failure.Code == ErrorCode.Unsupported));
        Equal("no key to encrypt with", error.Failures[2].Message);
        Sequence(["key-", "key-apart", "key-next", "key-next"], seen.Order(StringComparer.Ordinal));
        Sequence([], await producer.SendManyAsync([]));
    }

    public static async Task WhateverAHookThrowsFailsOneMessageAndHidesNoOtherResult()
    {
        foreach (Exception thrown in new Exception[] { new IOException("no key"), new OperationCanceledException("no key in time") })
        {
            await using Producer producer = Gateway.NewProducer();
            await producer.StartAsync();
            producer.AddSendHook(async (message, next) => message.Keys[0] == "key-secret" ? throw thrown : await next(message));
            SendManyException error = await Throws<SendManyException>(() => producer.SendManyAsync(
                [InGroup("a", "secret"), InGroup("a", "next"), InGroup(null, "apart")]));
            Sequence([ErrorCode.InvalidMessage, ErrorCode.InvalidMessage, ErrorCode.Unsupported], error.Failures.Values.Select(failure => failure.Code));
            Equal(thrown, error.Failures[0].InnerException);
        }
    }

    public static async Task AMessageThatIsDueAtTheEpochIsStillADelayedOne()
    {
        await using Producer producer = Gateway.NewProducer();
        await producer.StartAsync();
        await Fails(ErrorCode.InvalidMessage, () => producer.SendAsync(InGroup("excludes a delay", "x") with { DeliverAt = DateTimeOffset.UnixEpoch }));
    }

    public static async Task AHookMayPassAMessageOnLateOrTwice()
    {
        await using Producer producer = Gateway.NewProducer();
        await producer.StartAsync();
        producer.AddSendHook(async (message, next) =>
        {
            await (message.Keys[0] == "key-late" ? Task.Delay(1) : Task.WhenAny(next(message with { Body = default })));
            return await next(message);
        });
        SendManyException error = await Throws<SendManyException>(() => producer.SendManyAsync([InGroup(null, "late"), InGroup(null, "twice")]));
        Sequence([ErrorCode.Unsupported, ErrorCode.Unsupported], error.Failures.Values.Select(failure => failure.Code));
    }

    public static async Task FlushAndCloseWaitForABatchLargerThanTheBuffer()
    {
        await using Producer producer = Gateway.NewProducer(config => config.Set("buffer.max-messages", 1));
        await producer.StartAsync();
        Message[] messages = [.. Enumerable.Repeat(new Message("one of many"), 10)];
        _ = producer.SendManyAsync(messages);
        await producer.FlushAsync().WaitAsync(Promptly);
        Equal(10, producer.GetStatistics().SendFailures);

        Task sending = producer.SendManyAsync(messages);
        await producer.DisposeAsync();
        True((await Throws<SendManyException>(() => sending)).Failures.Values.All(failure => failure.Code == ErrorCode.Unsupported));
    }

    public static async Task ATokenEndsABatch()
    {
        using var relay = new Relay(Gateway.Endpoint);
        Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).Set("buffer.max-messages", 1).LogTo(_ => { }));
        relay.Stall();
        using var brief = new CancellationTokenSource(50);
        Task sending = producer.SendManyAsync([new Message("buffered"), new Message("waiting")], brief.Token);
        await Throws<OperationCanceledException>(() => sending);
        True(sending.IsCanceled);
        producer.Abort();
    }
}

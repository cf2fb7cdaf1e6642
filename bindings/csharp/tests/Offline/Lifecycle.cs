using System.Collections.Concurrent;

namespace Tests.Offline;

public static class Lifecycle
{
    public static async Task ABareSessionGivesSettingsHeadersRoutesAndEvents()
    {
        using Config config = new ConfigBuilder(ClientType.Producer).At(Gateway.Endpoint).Build();
        await using var session = new Session(config);
        var events = new ConcurrentQueue<SessionEvent>();
        session.OnEvent(events.Enqueue);
        await session.StartAsync();
        Equal(session.ClientId, session.GetSignedHeaders()["x-mq-client-id"]);
        True(session.GetSettings().AsSpan().IndexOf("orders"u8) > 0);
        True((await session.GetRouteAsync("orders")).Queues[0] is { IsWritable: true, Endpoints.Length: > 0, MessageTypes.Count: > 0 });
        Equal(1, session.GetStatistics().Connections);

        await session.ReplacePropertiesAsync(new Dictionary<string, string> { ["owner"] = "bare-session" });
        Equal("bare-session", (await Gateway.FindAsync(session.ClientId)).GetProperty("properties").GetProperty("owner").GetString());
        await session.CloseAsync();
        await Until(() => events.LastOrDefault() is SessionEvent.Closed);
        True(events.Contains(new SessionEvent.Ready { ClientId = session.ClientId }) && events.Contains(new SessionEvent.Connected { Address = Gateway.Endpoint }));
        True(events.OfType<SessionEvent.ServerSettings>().First().Values.Count > 0);
    }

    public static async Task EveryStatisticHasAProperty()
    {
        await using Producer producer = Gateway.NewProducer();
        Statistics statistics = producer.GetStatistics();
        Equal(statistics.All.Count, typeof(Statistics).GetProperties().Count(property => property.GetValue(statistics) is 0L));
    }

    public static async Task ATokenEndsAStartThatGetsNoAnswer()
    {
        using var silent = new Relay(Gateway.Endpoint, stalled: true);
        using var cancel = new CancellationTokenSource();
        Task starting = Producer.ConnectAsync(config => config.At(silent.Endpoint), cancel.Token);
        await silent.Accepted.Task;
        await cancel.CancelAsync();
        Equal(cancel.Token, (await Throws<OperationCanceledException>(() => starting)).CancellationToken);
        True(starting.IsCanceled);
    }

    public static async Task AStartThatTimesOutIsRetriable()
    {
        using var silent = new Relay(Gateway.Endpoint, stalled: true);
        RmqException error = await Throws<RmqException>(() => Producer.ConnectAsync(config => config.At(silent.Endpoint).Set("startup-timeout", "50ms")));
        True(error.IsRetriable);
        Contains(silent.Endpoint, error.Message);
    }

    public static async Task CloseIsLegalInAnyStateAndDisposeEndsAllCalls()
    {
        Producer producer = Gateway.NewProducer();
        await Task.WhenAll(producer.CloseAsync(), producer.CloseAsync());
        await Fails(ErrorCode.Closed, () => producer.StartAsync());
        Equal(0, producer.GetStatistics().Sent);
        producer.Dispose();
        await producer.DisposeAsync();
        await producer.CloseAsync();
        await Throws<ObjectDisposedException>(() => producer.SendAsync(new Message("late")));
        await Throws<ObjectDisposedException>(() => Task.FromResult(producer.OnEvent(_ => { })));
    }

    public static async Task WaitClosedBeginsNoCloseAndDoesNotReportItsFailure()
    {
        using var relay = new Relay(Gateway.Endpoint);
        Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).Set("close-timeout", "100ms").LogTo(_ => { }));
        Task closed = producer.WaitClosedAsync();
        using var brief = new CancellationTokenSource(50);
        await Throws<OperationCanceledException>(() => producer.WaitClosedAsync(brief.Token));
        relay.Stall();
        Task unsent = producer.SendAsync(new Message("unsent"));
        True(!closed.IsCompleted && !unsent.IsCompleted);
        await Fails(ErrorCode.Timeout, () => producer.CloseAsync());
        await closed.WaitAsync(Promptly);
        await producer.WaitClosedAsync().WaitAsync(Promptly);
        await producer.DisposeAsync();
        await producer.WaitClosedAsync().WaitAsync(Promptly);
    }

    public static async Task AnAbortEndsWaitClosed()
    {
        Producer producer = Gateway.NewProducer();
        Task closed = producer.WaitClosedAsync();
        producer.Abort();
        await closed.WaitAsync(Promptly);
    }

    public static async Task ACancelledCloseGoesOnUntilAborted()
    {
        using var relay = new Relay(Gateway.Endpoint);
        Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).Set("buffer.max-messages", 1).LogTo(_ => { }));
        relay.Stall();
        Task buffered = producer.SendAsync(new Message("buffered"));
        await Throws<OperationCanceledException>(() => producer.CloseAsync(new CancellationToken(canceled: true)));
        Equal(1, producer.GetStatistics().BufferedMessages);
        producer.Abort();
        await Fails(ErrorCode.Cancelled, () => buffered);
        await producer.DisposeAsync().AsTask().WaitAsync(Promptly);
    }

    public static async Task AnAbortCancelsEverySendThatWaitsForRoom()
    {
        using var relay = new Relay(Gateway.Endpoint);
        Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).Set("buffer.max-messages", 1).LogTo(_ => { }));
        relay.Stall();
        Task[] sends = [.. Enumerable.Range(0, 4).Select(_ => producer.SendAsync(new Message("unsent")))];
        Equal(3, producer.GetStatistics().WaitingMessages);
        producer.Abort();
        foreach (Task send in sends)
        {
            await Fails(ErrorCode.Cancelled, () => send);
        }
    }

    public static async Task ATokenEndsASendWhetherBufferedOrWaitingForRoom()
    {
        using var relay = new Relay(Gateway.Endpoint);
        await using Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).Set("buffer.max-messages", 1));
        relay.Stall();
        using CancellationTokenSource first = new(), second = new();
        Task buffered = producer.SendAsync(new Message("buffered"), first.Token);
        Task waiting = producer.SendAsync(new Message("waiting"), second.Token);
        Task last = producer.SendAsync(new Message("last"));
        await second.CancelAsync();
        await Throws<OperationCanceledException>(() => waiting);
        True(!buffered.IsCompleted);
        await first.CancelAsync();
        await Throws<OperationCanceledException>(() => buffered);
        relay.Resume();
        // A standalone gateway stores no messages.
        await Fails(ErrorCode.Unsupported, () => last);
    }

    public static async Task DisposeLogsWhatItCouldNotSend()
    {
        using var relay = new Relay(Gateway.Endpoint);
        var logs = new ConcurrentQueue<LogRecord>();
        Producer producer = await Producer.ConnectAsync(config => config
            .At(relay.Endpoint).Set("buffer.max-messages", 1).Set("close-timeout", "100ms").LogTo(logs.Enqueue));
        relay.Stall();
        Task[] sends = [producer.SendAsync(new Message("buffered")), producer.SendAsync(new Message("waiting"))];
        await producer.DisposeAsync();
        RmqException unfinished = await Throws<RmqException>(() => producer.CloseAsync());
        Equal(ErrorCode.Timeout, unfinished.Code);
        Contains("closed with 2 messages not sent", unfinished.Message);
        await Until(() => logs.Any(log => log.Severity >= LogSeverity.Warning && log.Message.Contains(unfinished.Message)));
        await Throws<RmqException>(() => Task.WhenAll(sends));
    }

    public static async Task ASecondCloseRepeatsTheFailureAndDisposeDoesNot()
    {
        using var relay = new Relay(Gateway.Endpoint);
        var logs = new ConcurrentQueue<LogRecord>();
        Producer producer = await Producer.ConnectAsync(config => config
            .At(relay.Endpoint).Set("buffer.max-messages", 1).Set("close-timeout", "100ms").LogTo(logs.Enqueue));
        relay.Stall();
        Task buffered = producer.SendAsync(new Message("buffered")), waiting = producer.SendAsync(new Message("waiting"));
        string failure = (await Fails(ErrorCode.Timeout, () => producer.CloseAsync())).Message;
        Equal(failure, (await Fails(ErrorCode.Timeout, () => producer.CloseAsync())).Message);
        await Fails(ErrorCode.Closed, () => buffered);
        await Fails(ErrorCode.Closed, () => waiting);
        await producer.DisposeAsync();
        True(!logs.Any(log => log.Message.Contains(failure)));
    }

    public static async Task CancellingASendThatWaitsForRoomWithdrawsIt()
    {
        using var relay = new Relay(Gateway.Endpoint);
        await using Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).Set("buffer.max-messages", 1));
        relay.Stall();
        using var cancel = new CancellationTokenSource();
        _ = producer.SendAsync(new Message("buffered"));
        Task waiting = producer.SendAsync(new Message("waiting"), cancel.Token);
        await cancel.CancelAsync();
        await Throws<OperationCanceledException>(() => waiting);
        relay.Resume();
        await producer.FlushAsync().WaitAsync(Promptly);
        Equal(1, producer.GetStatistics().SendCalls);
    }

    public static async Task ATokenOrAnAbortEndsABlockingSendWhetherBufferedOrWaitingForRoom()
    {
        using var relay = new Relay(Gateway.Endpoint);
        await using Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).Set("buffer.max-messages", 1).LogTo(_ => { }));
        relay.Stall();
        Task Send(CancellationToken token) => Task.Factory.StartNew(() => producer.Send(new Message("blocking"), token), TaskCreationOptions.LongRunning);
        Task aborted = Send(CancellationToken.None);
        await Until(() => producer.GetStatistics().BufferedMessages == 1);
        using var brief = new CancellationTokenSource(50);
        await Throws<OperationCanceledException>(() => Send(brief.Token));
        producer.Abort();
        await Fails(ErrorCode.Cancelled, () => aborted);

        using var cancel = new CancellationTokenSource();
        relay.Resume();
        await using Producer second = await Producer.ConnectAsync(config => config.At(relay.Endpoint).LogTo(_ => { }));
        relay.Stall();
        Task cancelled = Task.Factory.StartNew(() => second.Send(new Message("blocking"), cancel.Token), TaskCreationOptions.LongRunning);
        await Until(() => second.GetStatistics().BufferedMessages == 1);
        await cancel.CancelAsync();
        Equal(cancel.Token, (await Throws<OperationCanceledException>(() => cancelled)).CancellationToken);
        second.Abort();
    }

    public static async Task CloseLetsWaitingSendsReachTheServerAndRefusesNewOnes()
    {
        using var relay = new Relay(Gateway.Endpoint);
        await using Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).Set("buffer.max-messages", 1).LogTo(_ => { }));
        relay.Stall();
        Task[] sends = [.. Enumerable.Range(0, 5).Select(_ => producer.SendAsync(new Message("early")))];
        Task closing = producer.CloseAsync();
        // The close begins on the core's thread. Until then, an empty message is refused as invalid.
        await Until(() => producer.SendAsync(new Message("")).Exception?.InnerException is RmqException { Code: ErrorCode.Closed });
        relay.Resume();
        foreach (Task send in sends)
        {
            // Only the gateway gives this answer.
            await Fails(ErrorCode.Unsupported, () => send);
        }

        await Fails(ErrorCode.Unavailable, () => closing);
    }

    public static async Task CloseRacingCallsUnderForcedCollectionIsClean()
    {
        static async Task HammerAsync(Func<Task> call, Task closed)
        {
            while (!closed.IsCompleted)
            {
                await Task.Yield();
                try
                {
                    await call();
                }
                catch (Exception error) when (error is ObjectDisposedException or OperationCanceledException
                    or RmqException { Code: ErrorCode.Closed or ErrorCode.Cancelled or ErrorCode.Unsupported or ErrorCode.Timeout })
                {
                    await Task.Delay(1);
                }
            }
        }

        for (int round = 0; round < 15; round++)
        {
            Producer producer = Gateway.NewProducer(config => config.Set("buffer.max-messages", 1));
            await producer.StartAsync();
            await producer.RegisterAsync("custom.key", _ => true);
            var closed = new Signal();
            int calls = 0;
            Func<Task>[] kinds =
            [
                () => producer.SendAsync(new Message(new byte[10_000])),
                () => producer.SendAsync(new Message("x"), new CancellationTokenSource(1).Token),
                () => Task.Run(() => producer.Send(new Message("x"), new CancellationTokenSource(1).Token)),
                () => producer.SetAsync("custom.key", Interlocked.Increment(ref calls)),
                () => Task.Run(() => producer.OnChange("custom.key", _ => producer.GetStatistics()).Dispose()),
                () => Task.Run(() => GC.Collect(2, GCCollectionMode.Forced, blocking: true, compacting: true)).ContinueWith(_ => Task.Delay(10)).Unwrap(),
            ];
            Task hammering = Task.WhenAll(kinds.Select(call => HammerAsync(call, closed.Task)).ToArray());
            await Until(() => calls > 3);
            await (round % 3 == 0 ? Task.Run(producer.Abort) : Task.WhenAll(producer.DisposeAsync().AsTask(), Task.Run(producer.Dispose))).WaitAsync(Promptly);
            closed.Set();
            await hammering.WaitAsync(Promptly);
        }
    }

    public static async Task OnlyAClientThatWasNeverEndedWarnsWhenItIsCollected()
    {
        var logs = new ConcurrentQueue<LogRecord>();
        async Task<(string Id, WeakReference Client)> DropAsync(Func<Producer, Task> end)
        {
            Producer producer = Gateway.NewProducer(config => config.LogTo(logs.Enqueue));
            await end(producer);
            return (producer.ClientId, new(producer));
        }

        // A validator makes the dispatcher hold its client, until that has ended.
        Func<Producer, Task> Ending(Func<Producer, Task> end) => async producer =>
        {
            await producer.RegisterAsync("custom.key", _ => producer.ClientId != "");
            await end(producer);
        };

        (string Id, WeakReference Client)[] ended = await Task.WhenAll(
            DropAsync(Ending(producer => producer.CloseAsync())), DropAsync(Ending(producer => Task.Run(producer.Dispose))), DropAsync(Ending(producer => Task.Run(producer.Abort))));
        await Until(() => IsCollected(() => ended.All(each => !each.Client.IsAlive)));
        await DropAsync(producer => producer.SetAsync("log-level", "error"));
        string forgotten = (await DropAsync(_ => Task.CompletedTask)).Id;
        IEnumerable<string> warned = logs.Where(log => log.Message.Contains("never disposed")).Select(log => log.ClientId);
        await Until(() => IsCollected(warned.Any));
        Sequence([forgotten], warned);

        static bool IsCollected(Func<bool> holds)
        {
            GC.Collect();
            GC.WaitForPendingFinalizers();
            return holds();
        }
    }

    public static async Task AReleaseLeavesTheLastErrorIntact()
    {
        // Only a race puts a release between a failed call and the reading of its detail, so this reads it directly.
        await using Producer producer = Gateway.NewProducer();
        Config config = producer.GetConfig();
        Task<RmqException> failure = Throws<RmqException>(() => Task.FromResult(config.Get("no-such-key")));
        config.Dispose();
        var last = (RmqException)typeof(Library).Assembly.GetType("RmqCore.Interop.Errors")!.GetMethod("Last")!.Invoke(null, null)!;
        Equal((await failure).Message, last.Message);
    }
}

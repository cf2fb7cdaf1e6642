using System.Collections.Concurrent;

namespace Tests.Offline;

public static class Callbacks
{
    public static async Task AValidatorRefusesByFalseOrByThrowing()
    {
        var logs = new ConcurrentQueue<LogRecord>();
        await using Producer producer = Gateway.NewProducer(config => config.LogTo(logs.Enqueue));
        await producer.RegisterAsync("custom.size", value => int.Parse(value) > 0);
        await producer.SetAsync("custom.size", 3);
        await Fails(ErrorCode.PreconditionFailed, () => producer.SetAsync("custom.size", -3));
        Contains("correct format", (await Fails(ErrorCode.PreconditionFailed, () => producer.SetAsync("custom.size", "big"))).Message);
        await Fails(ErrorCode.AlreadyRegistered, () => producer.RegisterAsync("custom.size", _ => true));
        Equal("3", producer.Get("custom.size"));
        await Until(() => logs.Any(log => log is { Severity: LogSeverity.Error, Exception: FormatException }));
    }

    public static async Task LogLevelOffSilencesTheSdkToo()
    {
        var logs = new ConcurrentQueue<LogRecord>();
        await using Producer producer = Gateway.NewProducer(config => config.Set("log-level", "off").LogTo(logs.Enqueue));
        await producer.RegisterAsync("custom.size", value => int.Parse(value) > 0);
        await Fails(ErrorCode.PreconditionFailed, () => producer.SetAsync("custom.size", "big"));
        await producer.CloseAsync();
        Sequence([], logs);
    }

    public static async Task TheSdksRecordsFollowAChangeOfLogLevel()
    {
        var logs = new ConcurrentQueue<LogRecord>();
        await using Producer producer = Gateway.NewProducer(config => config.LogTo(logs.Enqueue));
        await producer.RegisterAsync("custom.word", word => throw new FormatException(word));
        foreach (string level in new[] { "off", "error", "off", "warn" })
        {
            await producer.SetAsync("log-level", level);
            await Fails(ErrorCode.PreconditionFailed, () => producer.SetAsync("custom.word", level));
        }

        await producer.CloseAsync();
        Sequence(["error", "warn"], logs.Select(log => log.Exception?.Message).OfType<string>());
    }

    public static async Task ListenersKeepTheirOrderThroughAwaitsAndThrows()
    {
        await using Producer producer = Gateway.NewProducer();
        await producer.RegisterAsync("custom.step");
        var heard = new ConcurrentQueue<Change>();
        producer.OnChange("custom.step", async change =>
        {
            await Task.Delay(heard.Count % 3);
            heard.Enqueue(change);
            throw new InvalidOperationException("on purpose");
        });
        GC.Collect();
        GC.WaitForPendingFinalizers();
        string[] steps = [.. Enumerable.Range(0, 50).Select(step => $"{step}")];
        foreach (string step in steps)
        {
            await producer.SetAsync("custom.step", step);
        }

        await producer.DeleteAsync("custom.step");
        await Until(() => heard.Count == 51);
        Sequence([.. steps, null], heard.Select(change => change.NewValue));
        Sequence([null, .. steps], heard.Select(change => change.OldValue));
    }

    public static async Task ADisposedListenerHearsNoMore()
    {
        await using Producer producer = Gateway.NewProducer();
        (int calls, var later) = (0, new Signal());
        producer.OnChange("max-attempts", _ => calls++).Dispose();
        producer.OnChange("max-attempts", _ => later.Set());
        await producer.SetAsync("max-attempts", 9);
        await later.Task;
        Equal(0, calls);
    }

    public static async Task AValidatorAndAListenerMayCallTheClient()
    {
        await using Producer producer = Gateway.NewProducer();
        await producer.StartAsync();
        await producer.RegisterAsync("custom.topic", async (topic, token) => (await producer.GetRouteAsync(topic, token)).Topic == producer.Get("topics"));
        producer.OnChange("custom.topic", _ => producer.SetAsync("max-attempts", 8));
        await producer.SetAsync("custom.topic", "orders").WaitAsync(Promptly);
        await Until(() => producer.Get("max-attempts") == "8");
    }

    public static async Task EveryKindOfCallbackMayDisposeOfTheClient()
    {
        foreach (string kind in new[] { "validator", "listener", "logger", "provider" })
        {
            var disposed = new Signal();
            Producer? producer = null;
            bool DisposeIn(string callback)
            {
                if (callback == kind)
                {
                    producer!.Dispose();
                    disposed.Set();
                }

                return true;
            }

            producer = Gateway.NewProducer(config => config.Set("custom.key", 1).LogTo(_ => DisposeIn("logger")));
            producer.OnEvent(_ => DisposeIn("listener"));
            producer.SetCredentialProvider(_ => Task.FromResult(new Credentials("user", $"{DisposeIn("provider")}")));
            Task calls = Task.WhenAll(producer.StartAsync(), producer.RegisterAsync("custom.key", _ => DisposeIn("validator")));
            await disposed.Task;
            await Task.WhenAny(calls).WaitAsync(Promptly);
            await producer.DisposeAsync().AsTask().WaitAsync(Promptly);
            await Throws<ObjectDisposedException>(() => producer.StartAsync());
        }
    }

    public static async Task AStuckLoggerOrValidatorBlocksNothingElse()
    {
        var release = new ManualResetEventSlim();
        Signal logging = new(), heard = new();
        Producer producer = Gateway.NewProducer(config => config.Set("callback-timeout", "100ms").LogTo(_ =>
        {
            logging.Set();
            release.Wait();
        }));
        await producer.StartAsync();
        await logging.Task;
        await producer.RegisterAsync("custom.stuck", _ => release.Wait(Timeout.Infinite));
        await Fails(ErrorCode.PreconditionFailed, () => producer.SetAsync("custom.stuck", 1));
        producer.OnChange("max-attempts", _ => heard.Set());
        await producer.SetAsync("max-attempts", 9);
        await heard.Task;
        await producer.DisposeAsync().AsTask().WaitAsync(Promptly);
        release.Set();
    }

    public static async Task AThrowingCallbackDoesNotWaitForAStuckLogger()
    {
        var release = new TaskCompletionSource();
        await using Producer producer = Gateway.NewProducer(config => config.LogTo(_ => release.Task.Wait()));
        try
        {
            await producer.RegisterAsync("custom.size", value => int.Parse(value) > 0);
            Contains("correct format", (await Fails(ErrorCode.PreconditionFailed, () => producer.SetAsync("custom.size", "big"))).Message);
        }
        finally
        {
            release.SetResult();
        }
    }

    public static async Task TheCoreCapsStuckValidatorCallsUntilTheyReturn()
    {
        var logs = new ConcurrentQueue<LogRecord>();
        await using Producer producer = Gateway.NewProducer(config => config.Set("callback-timeout", "20ms").LogTo(logs.Enqueue));
        (int calls, var release) = (0, new TaskCompletionSource<bool>());
        await producer.RegisterAsync("custom.stuck", (_, _) =>
        {
            Interlocked.Increment(ref calls);
            return release.Task;
        });
        async Task<bool> IsCappedAsync() => (await Throws<RmqException>(() => producer.SetAsync("custom.stuck", 1))).Message.Contains("have not returned");
        while (!await IsCappedAsync())
        {
            True(calls <= 256);
        }

        await Until(() => calls == 256);
        await Until(() => logs.Any(log => log.Severity == LogSeverity.Warning && log.Message.Contains("custom.stuck was not called: 256 earlier calls")));
        release.SetResult(false);
        while (calls == 256)
        {
            await IsCappedAsync();
        }
    }

    public static async Task ABlockingContinuationHoldsUpNoOtherCall()
    {
        await using Producer producer = Gateway.NewProducer();
        await producer.StartAsync()
            .ContinueWith(_ => True(producer.SetAsync("max-attempts", 2).Wait(Promptly)), TaskContinuationOptions.ExecuteSynchronously);
    }

    public static async Task ABlockingSendDoesNotWaitForAHookThatWaitsForItsThread()
    {
        await using Producer producer = Gateway.NewProducer();
        await producer.StartAsync();
        producer.AddSendHook(async (message, next) =>
        {
            await Task.Yield();
            return await next(message);
        });
        void Send() => producer.Send(new Message("blocking"));
        void SendAsAUserInterfaceWould()
        {
            SynchronizationContext.SetSynchronizationContext(new BusyContext());
            Send();
        }

        TaskScheduler oneAtATime = new ConcurrentExclusiveSchedulerPair().ExclusiveScheduler;
        await Fails(ErrorCode.Unsupported, () => Task.Factory.StartNew(SendAsAUserInterfaceWould, TaskCreationOptions.LongRunning));
        await Fails(ErrorCode.Unsupported, () => Task.Factory.StartNew(Send, CancellationToken.None, TaskCreationOptions.None, oneAtATime));
    }

    public static async Task CredentialsComeFromAProviderOrAreSwapped()
    {
        await using Producer provided = Gateway.NewProducer();
        int calls = 0;
        provided.SetCredentialProvider(async _ =>
        {
            await Task.Yield();
            return Interlocked.Increment(ref calls) == 1
                ? new Credentials("first", "secret") { Lifetime = TimeSpan.FromMilliseconds(100) }
                : new Credentials("second", "secret", "token");
        });
        await provided.StartAsync();
        await Until(() => provided.GetSignedHeaders()["authorization"].Contains("second"));
        Equal("token", provided.GetSignedHeaders()["x-mq-session-token"]);

        await using Producer swapped = Gateway.NewProducer();
        await swapped.SetCredentialsAsync(new Credentials("third", "secret"));
        Contains("third", swapped.GetSignedHeaders()["authorization"]);
    }

    public static async Task AProvidersTokenFiresAfterTheCallbackTimeout()
    {
        await using Producer producer = Gateway.NewProducer(config => config.Set("callback-timeout", "50ms"));
        Signal entered = new(), fired = new();
        producer.SetCredentialProvider(async token =>
        {
            entered.Set();
            await Task.Delay(Timeout.Infinite, token).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            fired.Set();
            throw new OperationCanceledException(token);
        });
        await RepeatUntilAsync(entered, () => Throws<RmqException>(() => producer.StartAsync()));
        await fired.Task;
    }

    public static async Task AValidatorsTokenFiresAfterTheCallbackTimeout()
    {
        await using Producer producer = Gateway.NewProducer(config => config.Set("callback-timeout", "50ms"));
        Signal entered = new(), fired = new();
        await producer.RegisterAsync("custom.slow", async (_, token) =>
        {
            entered.Set();
            await Task.Delay(Timeout.Infinite, token).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            fired.Set();
            return false;
        });
        await RepeatUntilAsync(entered, () => Fails(ErrorCode.PreconditionFailed, () => producer.SetAsync("custom.slow", 1)));
        await fired.Task;
    }

    public static async Task AnOperatorGetsTheProvidersStacksOrElseTheCoresState()
    {
        await using Producer producer = Gateway.NewProducer();
        await producer.StartAsync();
        Contains(producer.ClientId, await Gateway.AdminAsync("client", "stack", producer.ClientId));
        producer.SetStackTraceProvider(_ => Task.FromResult("at Orders.Place()"));
        Contains("at Orders.Place()", await Gateway.AdminAsync("client", "stack", producer.ClientId));
    }

    public static async Task AProviderThatThrowsFailsTheStart()
    {
        await using Producer producer = Gateway.NewProducer();
        producer.SetCredentialProvider(_ => throw new IOException("the vault is sealed"));
        Contains("the vault is sealed", (await Throws<RmqException>(() => producer.StartAsync())).Message);
    }

    /// <summary>On a busy machine a request may expire before it is claimed, and then its callback never runs.</summary>
    private static async Task RepeatUntilAsync(Signal entered, Func<Task> request)
    {
        Task done = entered.Task;
        do
        {
            await request();
        }
        while (!done.IsCompleted);
        await done;
    }

    /// <summary>The context of a thread that is blocked, and so never gets to what is posted.</summary>
    private sealed class BusyContext : SynchronizationContext
    {
        public override void Post(SendOrPostCallback callback, object? state)
        {
        }
    }
}

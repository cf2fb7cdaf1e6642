namespace Tests;

/// <summary>What a test runs in a process of its own.</summary>
internal static class Scenarios
{
    public static Task<Child> StartAsync(string name, string endpoint = "", Dictionary<string, string?>? variables = null, string? folder = null, TimeSpan? timeout = null) =>
        Child.FinishAsync(Start(name, endpoint, variables, folder), timeout);

    public static System.Diagnostics.Process Start(string name, string endpoint, Dictionary<string, string?>? variables = null, string? folder = null) =>
        Child.Start(Child.Dotnet, [typeof(Scenarios).Assembly.Location, "scenario", name, endpoint], variables, folder);

    public static async Task<int> RunAsync(string name, string[] arguments)
    {
        string endpoint = arguments[0];
        await (name switch
        {
            "load" => LoadAsync(),
            "exit-busy" => ExitBusyAsync(endpoint),
            "exit-unsent" => Task.WhenAll(Enumerable.Range(0, 4).Select(_ => LeaveUnsentAsync(endpoint, "500ms"))),
            "exit-interrupted" => InterruptExitAsync(endpoint),
            "exit-sending" => ExitSendingAsync(endpoint),
            "abort-unsent" => LeaveUnsentAsync(endpoint, "1h").ContinueWith(leaving => leaving.Result.Abort()),
            "many-waits" => ManyWaitsAsync(endpoint),
            "forget" => ForgetAsync(endpoint),
            "fleet-client" => FleetClientAsync(),
            "replay-client" => ReplayClient.RunAsync(),
            "trace-peer" => TracePeer.RunAsync(),
            "host-close-timeout" or "host-shutdown-timeout" => HostScenarios.StuckHandlerAsync(endpoint, name["host-".Length..]),
            "host-starting" => HostScenarios.StuckStartAsync(endpoint),
            "idle" => IdleAsync(endpoint),
            "blocking" => BlockingAsync(endpoint),
            "stuck" => StuckAsync(endpoint),
            "side-effects" => SideEffectsAsync(endpoint),
            "cycle" => CycleAsync(endpoint),
            _ => throw new ArgumentException($"Unknown scenario {name}"),
        });
        return 0;
    }

    /// <summary>The C# client of tests/fleet.</summary>
    private static async Task FleetClientAsync()
    {
        await using var producer = new Producer(config => config.LoadExternal());
        await producer.RegisterAsync("custom.rate", _ => true);
        producer.OnChange("custom.rate", change => Console.WriteLine($"now {change.NewValue}"));
        await producer.StartAsync();
        Console.WriteLine("ready");
        await Console.In.ReadToEndAsync();
    }

    private static async Task LoadAsync() =>
        Console.WriteLine((await Throws<DllNotFoundException>(() => Task.FromResult(new ConfigBuilder(ClientType.Producer)))).Message);

    private static async Task ExitBusyAsync(string endpoint)
    {
        Producer producer = await Producer.ConnectAsync(config => config.At(endpoint));
        var entered = new Signal();
        await producer.RegisterAsync("custom.stuck", _ =>
        {
            entered.Set();
            Thread.Sleep(Timeout.Infinite);
            return true;
        });
        _ = producer.SetAsync("custom.stuck", 1);
        await entered.Task;
    }

    private static async Task<Producer> LeaveUnsentAsync(string endpoint, string closeTimeout)
    {
        var relay = new Relay(endpoint);
        Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).Set("buffer.max-messages", 2).Set("close-timeout", closeTimeout));
        relay.Stall();
        for (int count = 0; count < 3; count++)
        {
            _ = producer.SendAsync(new Message("unsent"));
        }

        return producer;
    }

    private static async Task InterruptExitAsync(string endpoint)
    {
        Producer[] producers = await Task.WhenAll(LeaveUnsentAsync(endpoint, "1h"), LeaveUnsentAsync(endpoint, "1h"));
        _ = Task.Run(async () =>
        {
            await Until(() => producers.All(producer => producer.ClosingToken.IsCancellationRequested));
            await Child.RunAsync("sh", ["-c", $"kill -INT {Environment.ProcessId}"]);
        });
    }

    /// <summary>One FIFO group is sent one message at a time, so most are unsent at the exit.</summary>
    private static async Task ExitSendingAsync(string ending)
    {
        string tag = Child.Variable("TAG");
        async Task SendAndForgetAsync()
        {
            Producer producer = await Producer.ConnectAsync(config => config.LoadEnvironment().Set("close-timeout", Promptly));
            for (int count = 0; count < 20; count++)
            {
                _ = producer.SendAsync(new Message("unawaited") { Tag = tag, MessageGroup = tag });
            }
        }

        await Task.WhenAll(SendAndForgetAsync(), SendAndForgetAsync());
        GC.Collect();
        GC.WaitForPendingFinalizers();
        if (ending == "exit")
        {
            Environment.Exit(0);
        }
        else if (ending == "sigterm")
        {
            await Child.RunAsync("sh", ["-c", $"kill -TERM {Environment.ProcessId}"]);
            await Task.Delay(Timeout.Infinite);
        }
    }

    private static async Task ManyWaitsAsync(string endpoint)
    {
        using var relay = new Relay(endpoint);
        Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).Set("buffer.max-messages", 2500));
        relay.Stall();
        int before = ThisProcess.Threads;
        using var cancel = new CancellationTokenSource();
        Task[] waits = [.. Enumerable.Range(0, 5000).Select(_ => producer.SendAsync(new Message("waiting"), cancel.Token))];
        True(waits.All(wait => !wait.IsCompleted));
        True(ThisProcess.Threads < before + 20);
        await cancel.CancelAsync();
        await Throws<OperationCanceledException>(() => Task.WhenAll(waits));
        producer.Abort();
    }

    private static async Task ForgetAsync(string endpoint)
    {
        // What all clients share is opened by the first, and stays.
        await UseOnceAsync(endpoint);
        string?[] shared = ThisProcess.Sockets;
        string?[] whileAlive = await ConnectAndForgetAsync(endpoint);
        True(whileAlive.Except(shared).Any());
        await Until(() =>
        {
            GC.Collect();
            GC.WaitForPendingFinalizers();
            return !ThisProcess.Sockets.Except(shared).Any();
        });
    }

    private static async Task<string?[]> ConnectAndForgetAsync(string endpoint)
    {
        Producer producer = await Producer.ConnectAsync(config => config.At(endpoint));
        producer.OnEvent(_ => { });
        string?[] sockets = ThisProcess.Sockets;
        GC.KeepAlive(producer);
        return sockets;
    }

    private static async Task IdleAsync(string endpoint)
    {
        using var relay = new Relay(endpoint);
        Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).LogTo(_ => { }));
        producer.OnEvent(_ => { });
        await Until(IsQuiet);
        relay.Dispose();
        await Until(() => producer.GetStatistics().Connections == 0 && IsQuiet());
        producer.Abort();

        // A loaded machine can only lower the count. Polling every 50 ms would pass the limit.
        static bool IsQuiet()
        {
            long before = ThisProcess.WakeUps();
            Thread.Sleep(1000);
            return ThisProcess.WakeUps() - before < 20;
        }
    }

    private static async Task BlockingAsync(string endpoint)
    {
        await using Producer producer = await Producer.ConnectAsync(config => config.At(endpoint).LogTo(_ => { }));
        await Until(() => ThisProcess.WakeUps("rmqcore-events") > 0);
        long before = ThisProcess.WakeUps("rmqcore-events");
        for (int count = 0; count < 50; count++)
        {
            await Fails(ErrorCode.Unsupported, () => Task.FromResult(producer.Send(new Message("blocking"))));
        }

        True(ThisProcess.WakeUps("rmqcore-events") < before + 10);
    }

    private static async Task StuckAsync(string endpoint)
    {
        var release = new TaskCompletionSource();
        Producer producer = await Producer.ConnectAsync(config => config.At(endpoint).LogTo(_ => release.Task.Wait()));
        await producer.RegisterAsync("custom.heard");
        producer.OnChange("custom.heard", _ => release.Task);
        await producer.RegisterAsync("custom.logged", bool (string value) => throw new FormatException(value));
        // The exceptions that wait for the logger are bounded by their number, so small ones take the places.
        for (int count = 0; count < 1024; count++)
        {
            await Fails(ErrorCode.PreconditionFailed, () => producer.SetAsync("custom.logged", count));
        }

        // Each round makes 120 KB for the listener and 120 KB for the logger.
        async Task<long> FloodAsync(int rounds)
        {
            for (int round = 0; round < rounds; round++)
            {
                string value = new('v', 60_000 + (round % 2));
                await producer.SetAsync("custom.heard", value);
                await Fails(ErrorCode.PreconditionFailed, () => producer.SetAsync("custom.logged", value));
            }

            return ThisProcess.ResidentKiB();
        }

        long full = await FloodAsync(50), growth = await FloodAsync(100) - full;
        release.SetResult();
        True(growth < 5 << 10, $"{growth} KiB of growth is little");
    }

    private static async Task SideEffectsAsync(string endpoint)
    {
        static async Task<string> InheritedAsync() => (await Child.RunAsync("ls", ["/proc/self/fd"])).Succeeded().Output;
        string inherited = await InheritedAsync(), caught = ThisProcess.Status("SigCgt");
        using Config config = new ConfigBuilder(ClientType.Producer).At(endpoint).Set("log-level", "debug").Build();
        Equal(0, ThisProcess.LibraryThreads);
        await using Producer producer = await Producer.ConnectAsync(config);
        producer.OnEvent(_ => { });
        True(ThisProcess.LibraryThreads > 0);
        Equal((inherited, caught), (await InheritedAsync(), ThisProcess.Status("SigCgt")));
    }

    private static async Task CycleAsync(string endpoint)
    {
        async Task CyclesAsync(int count)
        {
            for (int cycle = 0; cycle < count; cycle++)
            {
                await UseOnceAsync(endpoint);
            }
        }

        // What all clients share is made by the first ones, and the runtime compiles their code again.
        await CyclesAsync(300);
        (long memory, int descriptors, int threads) = (ThisProcess.ResidentKiB(), ThisProcess.Descriptors, ThisProcess.Threads);
        await CyclesAsync(1000);
        await Until(() => ThisProcess.Descriptors <= descriptors + 4 && ThisProcess.Threads <= threads + 4 && ThisProcess.ResidentKiB() <= memory + 3072);
        Console.WriteLine($"added: {ThisProcess.Threads - threads} threads, {ThisProcess.Descriptors - descriptors} descriptors, {ThisProcess.ResidentKiB() - memory} KiB");
    }

    private static async Task UseOnceAsync(string endpoint)
    {
        await using Producer producer = await Producer.ConnectAsync(config => config.At(endpoint));
        await producer.RegisterAsync("custom.key", _ => true);
        producer.OnChange("custom.key", _ => { });
        await producer.SetAsync("custom.key", 1);
    }
}

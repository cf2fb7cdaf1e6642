namespace Tests;

/// <summary>What a test runs in a process of its own.</summary>
internal static class Scenarios
{
    public static Task<Child> StartAsync(string name, string endpoint = "", Dictionary<string, string?>? variables = null) =>
        Child.RunAsync(Child.Dotnet, [typeof(Scenarios).Assembly.Location, "scenario", name, endpoint], variables);

    public static async Task<int> RunAsync(string name, string[] arguments)
    {
        string endpoint = arguments[0];
        await (name switch
        {
            "load" => LoadAsync(),
            "exit-busy" => ExitBusyAsync(endpoint),
            "exit-unsent" => LeaveUnsentAsync(endpoint),
            "abort-unsent" => LeaveUnsentAsync(endpoint).ContinueWith(leaving => leaving.Result.Abort()),
            "many-waits" => ManyWaitsAsync(endpoint),
            "forget" => ForgetAsync(endpoint),
            "fleet-client" => FleetClientAsync(),
            "cycle" => CycleAsync(endpoint),
            _ => throw new ArgumentException($"Unknown scenario {name}"),
        });
        return 0;
    }

    private static int Count(string what) => Directory.GetFileSystemEntries($"/proc/self/{what}").Length;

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

    private static async Task<Producer> LeaveUnsentAsync(string endpoint)
    {
        var relay = new Relay(endpoint);
        Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).Set("buffer.max-messages", 2));
        relay.Stall();
        for (int count = 0; count < 3; count++)
        {
            _ = producer.SendAsync(new Message("unsent"));
        }

        return producer;
    }

    private static async Task ManyWaitsAsync(string endpoint)
    {
        using var relay = new Relay(endpoint);
        Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).Set("buffer.max-messages", 2500));
        relay.Stall();
        int before = Count("task");
        using var cancel = new CancellationTokenSource();
        Task[] waits = [.. Enumerable.Range(0, 5000).Select(_ => producer.SendAsync(new Message("waiting"), cancel.Token))];
        True(waits.All(wait => !wait.IsCompleted));
        True(Count("task") < before + 20);
        await cancel.CancelAsync();
        await Throws<OperationCanceledException>(() => Task.WhenAll(waits));
    }

    private static async Task ForgetAsync(string endpoint)
    {
        // What all clients share is opened by the first, and stays.
        await UseOnceAsync(endpoint);
        string?[] shared = Sockets();
        string?[] whileAlive = await ConnectAndForgetAsync(endpoint);
        True(whileAlive.Except(shared).Any());
        await Until(() =>
        {
            GC.Collect();
            GC.WaitForPendingFinalizers();
            return !Sockets().Except(shared).Any();
        });
    }

    private static async Task<string?[]> ConnectAndForgetAsync(string endpoint)
    {
        Producer producer = await Producer.ConnectAsync(config => config.At(endpoint));
        producer.OnEvent(_ => { });
        string?[] sockets = Sockets();
        GC.KeepAlive(producer);
        return sockets;
    }

    private static string?[] Sockets() =>
        [.. Directory.GetFileSystemEntries("/proc/self/fd").Select(path => new FileInfo(path).LinkTarget).Where(target => target?.StartsWith("socket:") == true)];

    private static async Task CycleAsync(string endpoint)
    {
        await UseOnceAsync(endpoint);
        (int descriptors, int threads, long memory) = (Count("fd"), Count("task"), GC.GetTotalMemory(forceFullCollection: true));
        for (int cycle = 0; cycle < 200; cycle++)
        {
            await UseOnceAsync(endpoint);
        }

        await Until(() => Count("fd") < descriptors + 20 && Count("task") < threads + 20 && GC.GetTotalMemory(true) < memory + (1 << 20));
    }

    private static async Task UseOnceAsync(string endpoint)
    {
        await using Producer producer = await Producer.ConnectAsync(config => config.At(endpoint));
        await producer.RegisterAsync("custom.key", _ => true);
        producer.OnChange("custom.key", _ => { });
        await producer.SetAsync("custom.key", 1);
    }
}

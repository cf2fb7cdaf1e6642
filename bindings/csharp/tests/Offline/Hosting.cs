using System.Collections.Concurrent;
using System.Diagnostics;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.AspNetCore.Http;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Diagnostics.HealthChecks;
using Microsoft.Extensions.Hosting;
using Microsoft.Extensions.Logging;

namespace Tests.Offline;

public static class Hosting
{
    public static async Task EachMessageHasAScopeAndAFailureIsLogged()
    {
        using var cluster = new MockCluster();
        cluster.CreateGroup("billing", new() { Backoff = TimeSpan.FromMilliseconds(10) });
        SendReceipt receipt = await cluster.SendAsync(new Message("hello"));
        var seen = new ConcurrentQueue<MemoryStream>();
        HostApplicationBuilder builder = Hosts.NewBuilder(cluster.Endpoints);
        builder.Services.AddScoped(_ => new MemoryStream()).AddHandler((scope, message, _) =>
        {
            seen.Enqueue(scope.GetRequiredService<MemoryStream>());
            return message.DeliveryAttempt == 1 ? throw new IOException() : Task.CompletedTask;
        });
        using IHost host = builder.Build();
        await host.StartAsync();
        await cluster.DrainedAsync();
        await host.StopAsync();

        // A disposed stream cannot be read.
        Sequence([false, false], seen.Distinct().Select(stream => stream.CanRead));
        var failure = host.Get<HostLog>().Records.Single(record => record.Error is IOException);
        Equal(("RmqCore.PushConsumer", LogLevel.Error), (failure.Category, failure.Level));
        Contains(receipt.MessageId, failure.Text);
    }

    public static async Task NamedClientsHaveTheirOwnOptions()
    {
        using var cluster = new MockCluster();
        HostApplicationBuilder builder = Hosts.NewBuilder(cluster.Endpoints);
        builder.Configuration["RocketMQ:Producer:Topics:0"] = "orders";
        builder.Configuration["RocketMQ:Producers:audit:Topics:0"] = "audit-log";
        builder.Services.AddRocketMqProducer(config => config.SetProperty("app", "shop"), "audit")
            .Configure((services, config) => config.SetProperty("env", services.GetRequiredService<IHostEnvironment>().EnvironmentName))
            .BeforeStart((_, producer) => producer.AddSendHook((message, next) => next(message with { Tag = "hooked" })));
        builder.Services.AddRocketMqProducer();
        Contains("producer audit is registered already", (await Throws<InvalidOperationException>(() => Task.FromResult(builder.Services.AddRocketMqProducer(name: "audit")))).Message);
        using IHost host = builder.Build();
        await host.StartAsync();
        await host.Get<IProducer>().SendAsync(new Message("order"));
        await host.Services.GetRequiredKeyedService<IProducer>("audit").SendAsync(new Message("entry"));
        Equal((null, "hooked"), (cluster.GetMessages("orders").Single().Tag, cluster.GetMessages("audit-log").Single().Tag));
        Producer audit = host.Services.GetRequiredKeyedService<Producer>("audit");
        Equal(("shop", "Production"), (audit.Get("properties.app"), audit.Get("properties.env")));
    }

    public static async Task AMisspeltOptionFailsTheStart()
    {
        using var cluster = new MockCluster();
        HostApplicationBuilder builder = Hosts.NewBuilder(cluster.Endpoints);
        builder.Configuration["RocketMQ:RequestTimeuot"] = "1s";
        builder.Services.AddRocketMqProducer();
        using IHost host = builder.Build();
        Contains("RequestTimeuot", (await Throws<RmqException>(() => host.StartAsync())).Message);
    }

    public static async Task AFakeTakesTheProducersPlace()
    {
        var calls = new List<string>();
        HostApplicationBuilder builder = Host.CreateEmptyApplicationBuilder(new());
        builder.Services.AddRocketMqProducer();
        builder.Services.AddSingleton(Fake.Of<IProducer>((name, _) =>
        {
            calls.Add(name);
            return Task.CompletedTask;
        }));
        using IHost host = builder.Build();
        await host.StartAsync();
        await host.StopAsync();
        Sequence(["StartAsync", "StopAsync"], calls);
    }

    public static async Task TheHealthCheckGivesTheWorstStatusAndItsReason()
    {
        using var cluster = new MockCluster();
        HostApplicationBuilder builder = Hosts.NewBuilder(cluster.Endpoints);
        builder.Services.AddHealthChecks().AddRocketMq();
        builder.Services.AddRocketMqProducer();
        builder.Services.AddHandler((_, _, _) => Task.CompletedTask);
        using IHost host = builder.Build();
        async Task<HealthReportEntry> CheckAsync() => (await host.Get<HealthCheckService>().CheckHealthAsync()).Entries["rocketmq"];
        await host.StartAsync();
        Equal(HealthStatus.Healthy, (await CheckAsync()).Status);
        cluster.Inject(new("SendMessage") { RocketMqCode = 40300 });
        await Throws<RmqException>(() => host.Get<IProducer>().SendAsync(new Message("orders", "refused")));
        HealthReportEntry degraded = await CheckAsync();
        Equal((HealthStatus.Degraded, $"producer: {host.Get<IProducer>().GetHealth().Reason}"), (degraded.Status, degraded.Description));
        await host.StopAsync();
        True(await CheckAsync() is { Status: HealthStatus.Unhealthy, Exception: null });
    }

    /// <summary>The producer is registered last, so the host's own order, and the container's, would end it first.</summary>
    public static Task AConsumerDrainsBeforeTheProducerCloses() => Task.WhenAll(new[] { "stop", "dispose" }.Select(async ending =>
    {
        using var cluster = new MockCluster();
        await cluster.SendAsync(new Message("order"));
        var entered = new Signal();
        HostApplicationBuilder builder = Hosts.NewBuilder(cluster.Endpoints);
        builder.Services.AddHandler(async (scope, message, token) =>
        {
            IProducer producer = scope.GetRequiredService<IProducer>();
            entered.Set();
            await Task.Delay(Timeout.Infinite, message.ClosingToken).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            await Task.Delay(200, producer.ClosingToken);
            await producer.SendAsync(new Message("invoices", "invoice"), token);
        });
        builder.Services.AddRocketMqProducer();
        using IHost host = builder.Build();
        await host.StartAsync();
        await entered.Task;
        await (ending == "stop" ? host.StopAsync() : ((IAsyncDisposable)host).DisposeAsync().AsTask());
        Sequence(["invoice"], cluster.Bodies("invoices"));
        Sequence([], cluster.GetBacklog("orders", "billing"));
    }));

    public static Task TheProducerOutlivesTheLastRequest() => Task.WhenAll(new[] { false, true }.Select(async stopsConcurrently =>
    {
        using var cluster = new MockCluster();
        WebApplicationBuilder builder = WebApplication.CreateEmptyBuilder(new()).At(cluster.Endpoints);
        builder.WebHost.UseKestrelCore().UseUrls("http://127.0.0.1:0");
        builder.Services.Configure<HostOptions>(options => options.ServicesStopConcurrently = stopsConcurrently).AddRocketMqProducer();
        await using WebApplication app = builder.Build();
        var entered = new Signal();
        app.Run(async context =>
        {
            IProducer producer = app.Get<IProducer>();
            entered.Set();
            await Task.Delay(Timeout.Infinite, app.Lifetime.ApplicationStopping).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            await Task.Delay(200, producer.ClosingToken);
            await context.Response.WriteAsync((await producer.SendAsync(new Message("orders", "last"))).MessageId);
        });
        await app.StartAsync();
        using var http = new HttpClient(new SocketsHttpHandler { UseProxy = false });
        Task<string> request = http.GetStringAsync(app.Urls.Single());
        await entered.Task;
        await app.StopAsync();
        Equal(await request, cluster.GetMessages("orders").Single().MessageId);
    }));

    public static async Task TheProducerFlushesAfterTheHostsTimeout()
    {
        using var cluster = new MockCluster();
        HostApplicationBuilder builder = Hosts.NewBuilder(cluster.Endpoints);
        builder.Services.AddRocketMqProducer();
        using IHost host = builder.Build();
        await host.StartAsync();
        cluster.Inject(new("SendMessage") { Delay = TimeSpan.FromMilliseconds(300) });
        _ = host.Get<IProducer>().SendAsync(new Message("orders", "accepted"));
        await host.StopAsync(new CancellationToken(canceled: true));
        Sequence(["accepted"], cluster.Bodies("orders"));
    }

    public static Task SigtermDuringALongHandlerTellsItAndExitsWithZero() => Task.WhenAll(
        new[] { ("close-timeout", "unfinished"), ("shutdown-timeout", "the shutdown's deadline came") }.Select(async each =>
        {
            using var cluster = new MockCluster();
            await cluster.SendAsync(new Message("long"));
            Child host = await TerminateAsync(Scenarios.Start($"host-{each.Item1}", cluster.Endpoints), "handling");
            Equal("closing\n", host.Succeeded().Output);
            Contains(each.Item2, host.Error);
            Equal(1, cluster.GetBacklog("orders", "billing").Count);
        }));

    public static async Task SigtermDuringTheStartExitsWithZero()
    {
        using var cluster = new MockCluster();
        cluster.StopProxy();
        (await TerminateAsync(Scenarios.Start("host-starting", cluster.Endpoints), "starting")).Succeeded();
    }

    public static async Task TheWorkerExampleSurvivesSigtermDuringItsStart()
    {
        using var cluster = new MockCluster();
        using var relay = new Relay(new Uri(cluster.Endpoints).Authority, stalled: true);
        Dictionary<string, string?> variables = new() { ["Urls"] = "http://127.0.0.1:0", ["RocketMQ__Endpoints"] = $"http://{relay.Endpoint}", ["RocketMQ__StartupTimeout"] = "1h" };
        Process worker = Child.Start(Child.Dotnet, ["Worker.dll"], variables, $"{Child.Sdk}/artifacts/bin/Worker/release");
        await Task.WhenAny(relay.Accepted.Task);
        Contains("Application is shutting down", (await Child.TerminateAsync(worker)).Succeeded().Output);
    }

    private static async Task<Child> TerminateAsync(Process process, string firstLine)
    {
        Task<string?> line = process.StandardOutput.ReadLineAsync();
        await Task.WhenAny(line, Task.Delay(Promptly));
        Child ended = await Child.TerminateAsync(process);
        Equal(firstLine, await line);
        return ended;
    }
}

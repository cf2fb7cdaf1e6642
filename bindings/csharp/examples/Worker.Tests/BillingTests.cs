using Microsoft.Extensions.Configuration;
using Microsoft.Extensions.Hosting;
using RmqCore;

namespace Worker.Tests;

/// <summary>Runs the worker's own services and settings on a new mock cluster for each test.</summary>
public sealed class BillingTests : IDisposable
{
    private const string ValidOrder = """{ "Id": "17", "Cents": 2500 }""";

    private readonly MockCluster _cluster = new();

    public async Task AnOrderIsInvoiced()
    {
        await HandleAsync(ValidOrder);
        AssertHolds("invoices", "invoice for 17");
    }

    public async Task AMalformedOrderBecomesADeadLetter()
    {
        await HandleAsync("not JSON");
        AssertHolds("%DLQ%billing", "not JSON");
        AssertHolds("invoices");
    }

    public async Task AnOrderWhoseInvoiceIsRefusedIsRetried()
    {
        _cluster.CreateGroup("billing", new() { Backoff = TimeSpan.FromMilliseconds(10) });
        _cluster.Inject(new MockFault("SendMessage") { Topic = "invoices", RocketMqCode = 40300, Times = 1 });
        await HandleAsync(ValidOrder);
        AssertHolds("invoices", "invoice for 17");
    }

    public void Dispose() => _cluster.Dispose();

    /// <summary>Sends an order, and runs the worker until it has nothing left to do.</summary>
    private async Task HandleAsync(string order)
    {
        await using var shop = await Producer.ConnectAsync(config => config.Set("endpoints", _cluster.Endpoints));
        await shop.SendAsync(new Message("orders", order));

        HostApplicationBuilder builder = Host.CreateEmptyApplicationBuilder(new());
        builder.Configuration.AddJsonFile(Path.Combine(AppContext.BaseDirectory, "appsettings.json"));
        builder.Configuration["RocketMQ:Endpoints"] = _cluster.Endpoints;
        builder.Services.AddBilling();
        using IHost host = builder.Build();
        await host.StartAsync();

        using var deadline = new CancellationTokenSource(TimeSpan.FromMinutes(1));
        while (_cluster.GetBacklog("orders", "billing").Count > 0)
        {
            await Task.Delay(10, deadline.Token);
        }

        await host.StopAsync();
    }

    private void AssertHolds(string topic, params string[] expected)
    {
        string[] actual = [.. _cluster.GetMessages(topic).Select(message => message.Text)];
        if (!actual.SequenceEqual(expected))
        {
            throw new InvalidOperationException($"{topic} holds [{string.Join(", ", actual)}], not [{string.Join(", ", expected)}]");
        }
    }
}

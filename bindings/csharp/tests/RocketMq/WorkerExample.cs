using System.Diagnostics;

namespace Tests.RocketMq;

public static class WorkerExample
{
    public static async Task SigtermInTheMiddleOfItsWorkLosesNothing()
    {
        const int Orders = 100;
        // Without this, the script would look for a server in its default folder.
        Child.Variable("RMQ_SERVER_DIR");
        string id = $"worker-{Guid.NewGuid():N}";
        TopicFixture orders = new($"{id}-orders", $"{id}-billing"), invoices = new($"{id}-invoices", $"{id}-audit");
        string[] create = ["create", "--topic", orders.Topic, "--topic", invoices.Topic, "--group", orders.Group, "--group", invoices.Group];
        (await Child.RunAsync($"{Child.Repository}/scripts/rocketmq", create)).Succeeded();
        using InstalledApp app = await InstalledApp.BuildAsync("examples/Worker");
        await orders.SendAsync([.. Enumerable.Range(0, Orders).Select(order => $$"""{"Id":"{{order}}","Cents":100}""")]);

        Process worker = app.Start(new()
        {
            ["Urls"] = "http://127.0.0.1:0",
            ["RocketMQ__Endpoints"] = TopicFixture.Endpoint,
            ["RocketMQ__Tls__CaFile"] = Child.Variable("RMQ_TEST_CA_FILE"),
            ["RocketMQ__StartupTimeout"] = "60s",
            ["RocketMQ__RequestTimeout"] = "20s",
            ["RocketMQ__CloseTimeout"] = "25s",
            ["RocketMQ__Producer__Topics__0"] = invoices.Topic,
            ["RocketMQ__Consumer__Topic"] = orders.Topic,
            ["RocketMQ__Consumer__Group"] = orders.Group,
            ["RocketMQ__Consumer__ConsumptionThreadCount"] = "2",
        });
        var output = new List<string>();
        string[] Charged() => [.. output.Where(line => line.Contains("Charging")).Select(line => line.Split(' ')[^1])];
        string probed;
        try
        {
            while (Charged().Length < 5 || !output.Any(line => line.Contains("Now listening on")))
            {
                output.Add(await worker.StandardOutput.ReadLineAsync().WaitAsync(Promptly) ?? throw new IOException($"The worker ended: {string.Join('\n', output)}"));
            }

            using var http = new HttpClient(new SocketsHttpHandler { UseProxy = false });
            probed = await http.GetStringAsync($"{output.Single(line => line.Contains("Now listening on")).Split(' ')[^1]}/ready");
        }
        finally
        {
            output.AddRange((await Child.TerminateAsync(worker)).Succeeded().Output.Split('\n'));
        }

        Equal("Healthy", probed);
        string[] charged = Charged();
        True(charged.Length < Orders, "the signal came before the work was done");
        await using SimpleConsumer audit = await SimpleConsumer.ConnectAsync(config => config.LoadEnvironment(invoices.Variables!)), next = await orders.ConsumerAsync();
        Sequence(charged.Order(), (await TopicFixture.ReceiveAsync(audit, charged.Length)).Select(invoice => invoice.Text.Split(' ')[^1]).Order());
        IEnumerable<string> left = (await TopicFixture.ReceiveAsync(next, Orders - charged.Length)).Select(order => order.Text.Split('"')[3]);
        Sequence(Enumerable.Range(0, Orders), charged.Concat(left).Select(int.Parse).Order());
    }
}

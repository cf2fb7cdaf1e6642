namespace Tests.RocketMq;

public static class Programs
{
    public static async Task TheInstalledPackageSends()
    {
        using InstalledApp app = await InstalledApp.BuildAsync();
        (await Child.FinishAsync(app.Start(new Stage("normal-5", "group-12").Variables, "from the package"))).Succeeded();
    }

    public static async Task TheSendReceiveAndPushExamplesRun()
    {
        Dictionary<string, string?> variables = new Stage("single-1", "group-12").Variables;
        foreach ((string example, string output) in new[] { ("receive", "received hello"), ("push", "consumed hello") })
        {
            Contains("sent ", (await Child.ExampleAsync("send", variables)).Succeeded().Output);
            Contains(output, (await Child.ExampleAsync(example, variables)).Succeeded().Output);
        }
    }

    public static async Task TheTransactionExampleRuns() =>
        Contains("committed ", (await Child.ExampleAsync("transaction", new Stage("transaction-2", "group-12").Variables)).Succeeded().Output);

    public static async Task TheTracingExampleLinksItsSpans()
    {
        string[] spans = (await Child.ExampleAsync("tracing", new Stage("normal-6", "fifo-group-2").Variables)).Succeeded().Output.Split('\n');
        True(spans.Contains(spans.Single(span => span.StartsWith("send ")).Replace("send ", "process ")));
    }
}

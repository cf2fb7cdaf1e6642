namespace Tests.RocketMq;

public static class Programs
{
    public static async Task TheInstalledPackageSends()
    {
        using InstalledApp app = await InstalledApp.BuildAsync();
        (await Child.FinishAsync(app.Start(new TopicFixture("normal-5", "group-12").Variables, "from the package"))).Succeeded();
    }

    public static async Task AnExitFlushesProducersThatWereNeverClosed()
    {
        foreach ((string ending, int exitCode) in new[] { ("return", 0), ("exit", 0), ("sigterm", 143) })
        {
            var fixture = new TopicFixture("exit", "exit");
            Equal(new Child(exitCode, "", ""), await Scenarios.StartAsync("exit-sending", ending, new(fixture.Variables) { ["TAG"] = fixture.Tag }));
            await using SimpleConsumer consumer = await fixture.ConsumerAsync();
            Equal(40, (await TopicFixture.ReceiveAsync(consumer, 40)).Count);
        }
    }

    public static async Task TheSendReceiveAndPushExamplesRun()
    {
        Dictionary<string, string?> variables = new TopicFixture("single-1", "group-12").Variables;
        foreach ((string example, string output) in new[] { ("receive", "received hello"), ("push", "consumed hello") })
        {
            Contains("sent ", (await Child.ExampleAsync("send", variables)).Succeeded().Output);
            Contains(output, (await Child.ExampleAsync(example, variables)).Succeeded().Output);
        }
    }

    public static async Task TheTransactionExampleRuns() =>
        Contains("committed ", (await Child.ExampleAsync("transaction", new TopicFixture("transaction-2", "group-12").Variables)).Succeeded().Output);
}

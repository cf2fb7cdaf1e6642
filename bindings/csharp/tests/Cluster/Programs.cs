namespace Tests.Cluster;

public static class Programs
{
    public static async Task TheReplayExampleAndClientRun()
    {
        ClusterFixture fixture = await ClusterFixture.CreateAsync();
        var message = new Message("é") { Tag = "tag", Keys = ["k1", "k2"], Properties = new Dictionary<string, string> { ["a"] = "é", ["B"] = "2" } };
        SendReceipt receipt = (await fixture.SendAsync([message])).Single();
        Child client = await Scenarios.StartAsync("replay-client", variables: new(fixture.Variables) { ["REPLAY_FROM_MS"] = "1" });
        string[] fields = client.Succeeded().Output.Split('\t');
        Sequence(["0", "0", receipt.MessageId, "tag", "k1 k2", "", "", "", ""], fields[2..11]);
        Sequence(["", "1", "B=2,a=é", "c3a9\n"], fields[14..]);
        Contains($" from {fields[1]}", (await Child.ExampleAsync("replay", fixture.Variables)).Succeeded().Output);
    }

    public static async Task TheBroadcastExampleHearsOnlyNewMessages()
    {
        ClusterFixture fixture = await ClusterFixture.CreateAsync();
        await fixture.SendAsync("old");
        await using Producer producer = await fixture.ProducerAsync();
        Task<Child> example = Child.ExampleAsync("broadcast", new(ClusterFixture.Connection) { ["ROCKETMQ_CONSUMER_TOPIC"] = fixture.Topic });
        // The example does not say when it has started.
        while (await Task.WhenAny(example, Task.Delay(200)) != example)
        {
            await producer.SendAsync(new Message("new"));
        }

        Sequence(["heard new"], (await example).Succeeded().Output.Trim().Split('\n').Distinct());
    }

    public static async Task TheLiteExampleRuns()
    {
        ClusterFixture fixture = await ClusterFixture.CreateAsync("LITE", ":lite=TOPIC");
        Equal("received hello in session-42\n", (await Child.ExampleAsync("lite", fixture.Variables)).Succeeded().Output);
    }

    public static Task TheListenerExamplesRun() => Task.WhenAll(
        new[] { ("outcomes", "saved hello"), ("batch", "saved hello"), ("closing", "stopped between steps") }.Select(async example =>
        {
            ClusterFixture fixture = await ClusterFixture.CreateAsync();
            await fixture.SendAsync("hello");
            Contains(example.Item2, (await Child.ExampleAsync(example.Item1, fixture.Variables)).Succeeded().Output);
        }));
}

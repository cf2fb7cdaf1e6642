namespace Tests;

/// <summary>Prints a topic from the time in REPLAY_FROM_MS to its present end, to be compared with the Java pull consumer.</summary>
internal static class ReplayClient
{
    public static async Task RunAsync()
    {
        await using PullConsumer consumer = await PullConsumer.ConnectAsync(config => config.LoadExternal());
        await consumer.SeekAsync(Position.Time(DateTimeOffset.FromUnixTimeMilliseconds(long.Parse(Child.Variable("REPLAY_FROM_MS")))));
        var ends = new Dictionary<TopicQueue, long>();
        foreach (TopicQueue queue in await consumer.GetAssignmentAsync())
        {
            ends[queue] = (await consumer.GetBoundsAsync(queue)).End;
        }

        // UTF-8, whatever the locale.
        await using var output = new StreamWriter(Console.OpenStandardOutput());
        foreach ((TopicQueue queue, long end) in ends)
        {
            while (await consumer.GetPositionAsync(queue) < end)
            {
                // A short wait, since a filter can move a position to the end without a message.
                foreach (ReceivedMessage message in await consumer.PollAsync(256, TimeSpan.FromMilliseconds(200)))
                {
                    output.WriteLine(Describe(message));
                }
            }
        }

        await consumer.CloseAsync();
    }

    private static string Describe(ReceivedMessage message) => string.Join(
        '\t',
        message.Topic,
        message.Broker,
        message.QueueId,
        message.QueueOffset,
        message.MessageId,
        message.Tag,
        string.Join(' ', message.Keys),
        message.MessageGroup,
        message.LiteTopic,
        message.Priority,
        message.TraceContext,
        message.BornHost,
        message.BornAt?.ToUnixTimeMilliseconds(),
        message.StoredAt?.ToUnixTimeMilliseconds(),
        message.DeliverAt?.ToUnixTimeMilliseconds(),
        message.DeliveryAttempt,
        string.Join(',', message.Properties.OrderBy(pair => pair.Key, StringComparer.Ordinal).Select(pair => $"{pair.Key}={pair.Value}")),
        Convert.ToHexString(message.Body.Span).ToLowerInvariant());
}

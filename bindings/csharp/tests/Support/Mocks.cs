using System.Reflection;

namespace Tests.Support;

/// <summary>Clients of a mock cluster. Consumers are in the group <c>billing</c>.</summary>
internal static class Mocks
{
    public static ConfigBuilder At(this ConfigBuilder config, MockCluster cluster) => config.At(cluster.Endpoints).LogTo(_ => { });

    public static ConfigBuilder Consuming(this ConfigBuilder config, MockCluster cluster, string topic = "orders") =>
        config.At(cluster).Set("group", "billing").Subscribe(topic);

    public static Task<Producer> ProducerAsync(this MockCluster cluster) => Producer.ConnectAsync(config => config.At(cluster));

    public static async Task<SendReceipt> SendAsync(this MockCluster cluster, Message message)
    {
        await using Producer producer = await cluster.ProducerAsync();
        return await producer.SendAsync(message);
    }

    public static IEnumerable<string> Bodies(this MockCluster cluster, string topic) => cluster.GetMessages(topic).Select(message => message.Text);

    public static Task DrainedAsync(this MockCluster cluster, string topic = "orders") => Until(() => cluster.GetBacklog(topic, "billing").Count == 0);
}

/// <summary>Fakes an interface, as a mocking library does.</summary>
internal class Fake : DispatchProxy
{
    private Func<string, object?[], object?> _answer = null!;

    public static T Of<T>(Func<string, object?[], object?> answer)
    {
        T fake = Create<T, Fake>();
        ((Fake)(object)fake!)._answer = answer;
        return fake;
    }

    protected override object? Invoke(MethodInfo? targetMethod, object?[]? args) => _answer(targetMethod!.Name, args!);
}

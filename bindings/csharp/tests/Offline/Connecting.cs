using System.Collections.Concurrent;
using System.Text.Json;

namespace Tests.Offline;

public static class Connecting
{
    public static async Task ASessionComesBackAfterItsConnectionIsCut()
    {
        using var relay = new Relay(Gateway.Endpoint);
        await using Producer producer = await Producer.ConnectAsync(config => config.At(relay.Endpoint).LogTo(_ => { }));
        var events = new ConcurrentQueue<SessionEvent>();
        producer.OnEvent(events.Enqueue);
        relay.Cut();
        await Until(() => events.SkipWhile(happened => happened is not SessionEvent.Disconnected).Any(happened => happened is SessionEvent.Connected));
        Equal("csharp", (await Gateway.FindAsync(producer.ClientId)).GetProperty("language").GetString());
        await Fails(ErrorCode.Unsupported, () => producer.SendAsync(new Message("reaches the gateway")));
    }

    public static async Task AGatewayBesideTheClusterHasEventsOfItsOwn()
    {
        using var relay = new Relay(Gateway.Endpoint);
        await using Producer producer = Gateway.NewProducer(config => config.Set("control.endpoints", $"http://{relay.Endpoint}"));
        var events = new ConcurrentQueue<SessionEvent>();
        producer.OnEvent(events.Enqueue);
        await producer.StartAsync();
        await Until(() => events.Contains(new SessionEvent.GatewayConnected { Address = relay.Endpoint }));
        relay.Cut();
        await Until(() => events.Any(happened => happened is SessionEvent.GatewayDisconnected { Reason.Length: > 0 }));
    }

    public static async Task OneLiveEndpointIsEnough()
    {
        using var relay = new Relay(Gateway.Endpoint);
        string closed = relay.Endpoint;
        relay.Dispose();
        foreach (string endpoints in new[] { $"{closed},{Gateway.Endpoint}", $"{Gateway.Endpoint},{closed}" })
        {
            await using Producer producer = await Producer.ConnectAsync(config => config.At(endpoints).LogTo(_ => { })).WaitAsync(Promptly);
            Equal(JsonValueKind.Object, (await Gateway.FindAsync(producer.ClientId)).ValueKind);
        }
    }

    public static async Task TlsIsTheDefaultAndAMismatchNamesTheAddressAndTheFix()
    {
        await using var producer = new Producer(config => config.Set("endpoints", Gateway.Endpoint).Set("startup-timeout", "1h").LogTo(_ => { }));
        string message = (await Fails(ErrorCode.Tls, () => producer.StartAsync())).Message;
        Contains(Gateway.Endpoint, message);
        Contains("ssl-enabled", message);
        await producer.CloseAsync().WaitAsync(Promptly);
    }

    public static async Task SecretsAreNeverShown()
    {
        var shown = new ConcurrentQueue<string?>();
        var credentials = new Credentials("user", "marker-2", "marker-3");
        await using Producer producer = Gateway.NewProducer(config => config
            .Set("access-key", "user").Set("secret-key", "marker-1").Set("log-level", "trace").LogTo(log => shown.Enqueue($"{log}")));
        producer.OnChange("secret-key", change => shown.Enqueue($"{change}"));
        await producer.StartAsync();
        await producer.SetCredentialsAsync(credentials);
        await producer.CloseAsync();
        string all = string.Concat(
            [.. shown, $"{credentials}", JsonSerializer.Serialize(credentials), producer.GetConfig().ToJson(), producer.Get("secret-key"), .. producer.GetOverrides().Values]);
        Contains("Key = secret-key", all);
        True(!all.Contains("marker-"));
    }

    public static void ClientsOfOneConfigHaveTheirOwnIds()
    {
        using Config config = new ConfigBuilder(ClientType.Producer).At(Gateway.Endpoint).Build();
        Session[] sessions = [.. Enumerable.Range(0, 10).Select(_ => new Session(config))];
        Array.ForEach(sessions, session => session.Abort());
        Equal(10, sessions.DistinctBy(session => session.ClientId).Count());
    }
}

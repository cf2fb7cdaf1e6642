using RmqCore;

namespace Examples;

/// <summary>Changes the configuration of a running bare session.</summary>
internal static class Dynamic
{
    public static async Task RunAsync()
    {
        using var builder = new ConfigBuilder(ClientType.Producer);
        using Config config = builder.LoadExternal().SetProperty("app", "order-service").Build();
        await using var session = await Session.ConnectAsync(config);

        await session.RegisterAsync("custom.batch-size", value => int.TryParse(value, out int size) && size > 0);
        session.OnChange("custom.batch-size", change => Console.WriteLine($"batch size: {change.NewValue}"));
        await session.UpdateAsync([
            Update.Set("custom.batch-size", 50),
            Update.Set("request-timeout", TimeSpan.FromSeconds(5)),
        ]);
    }
}

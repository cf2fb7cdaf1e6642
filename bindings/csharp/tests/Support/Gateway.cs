using System.Diagnostics;
using System.Text.Json;

namespace Tests.Support;

/// <summary>One standalone gateway for all tests.</summary>
internal static class Gateway
{
    private static readonly Lazy<(Process Process, JsonElement Addresses)> Running = new(() =>
    {
        Process process = Child.Start(Rmqctl, ["gateway", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--json"]);
        process.BeginErrorReadLine();
        JsonElement addresses = JsonSerializer.Deserialize<JsonElement>(process.StandardOutput.ReadLine()!);
        _ = process.StandardOutput.BaseStream.CopyToAsync(Stream.Null);
        return (process, addresses);
    });

    public static string Endpoint => Running.Value.Addresses.GetProperty("listen").GetString()!;

    private static string Rmqctl => $"{Child.Variable("RMQCORE_PREFIX")}/bin/rmqctl";

    public static Producer NewProducer(Action<ConfigBuilder>? configure = null) => new(config =>
    {
        config.At(Endpoint).LogTo(_ => { });
        configure?.Invoke(config);
    });

    public static async Task<string> AdminAsync(params string[] arguments) =>
        (await Child.RunAsync(Rmqctl, [.. arguments, "--admin", Running.Value.Addresses.GetProperty("admin").GetString()!])).Succeeded().Output;

    public static async Task<JsonElement> FindAsync(string? clientId) =>
        JsonSerializer.Deserialize<JsonElement[]>(await AdminAsync("clients", "--json"))!
            .SingleOrDefault(client => client.GetProperty("client_id").GetString() == clientId);

    public static void Stop()
    {
        if (Running.IsValueCreated)
        {
            Running.Value.Process.Kill();
        }
    }
}

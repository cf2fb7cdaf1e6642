using Microsoft.Extensions.Configuration;
using Microsoft.Extensions.Logging;
using RmqCore;

namespace Examples;

/// <summary>Takes its configuration from IConfiguration, and logs to ILogger.</summary>
internal static class Hosting
{
    public static async Task RunAsync()
    {
        IConfiguration configuration = new ConfigurationBuilder()
            .AddInMemoryCollection(new Dictionary<string, string?>
            {
                ["Logging:LogLevel:Default"] = "Information",
                ["RocketMQ:RequestTimeout"] = "5s",
                ["RocketMQ:Producer:Topics:0"] = "orders",
                ["RocketMQ:Producer:Topics:1"] = "refunds",
                ["RocketMQ:Properties:app"] = "order-service",
            })
            .Build();
        using ILoggerFactory loggers = LoggerFactory.Create(logging => logging.AddSimpleConsole());
        ILogger logger = loggers.CreateLogger("RmqCore");

        await using var producer = await Producer.ConnectAsync(config => config
            .LoadPairs(configuration.GetSection("RocketMQ").AsEnumerable())
            .LoadEnvironment()
            .LogTo(log => logger.Log((LogLevel)log.Severity, log.Exception, "{Message}", log.Message)));
        Console.WriteLine($"{producer.Get("properties.app")} sends to {producer.Get("topics")}");
    }
}

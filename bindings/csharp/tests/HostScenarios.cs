using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Hosting;
using Microsoft.Extensions.Logging;

namespace Tests;

/// <summary>Hosts that a test sends SIGTERM to, once they have printed their first line.</summary>
internal static class HostScenarios
{
    /// <param name="endpoints">The mock cluster.</param>
    /// <param name="deadline">Which gives up on the handler, which never ends: <c>close-timeout</c>, or the host's.</param>
    public static async Task StuckHandlerAsync(string endpoints, string deadline)
    {
        HostApplicationBuilder builder = NewBuilder(endpoints);
        if (deadline == "close-timeout")
        {
            builder.Configuration["RocketMQ:Consumer:CloseTimeout"] = "300ms";
        }
        else
        {
            builder.Services.Configure<HostOptions>(options => options.ShutdownTimeout = TimeSpan.FromMilliseconds(300));
        }

        var told = new Signal();
        builder.Services.AddRocketMqProducer();
        builder.Services.AddHandler((_, message, _) =>
        {
            message.ClosingToken.Register(told.Set);
            Console.WriteLine("handling");
            return Task.Delay(Timeout.Infinite);
        });
        await builder.Build().RunAsync();
        await told.Task;
        Console.WriteLine("closing");
    }

    public static Task StuckStartAsync(string endpoints)
    {
        HostApplicationBuilder builder = NewBuilder(endpoints);
        builder.Services.AddRocketMqProducer().BeforeStart((_, _) => Console.WriteLine("starting"));
        builder.Services.AddHandler((_, _, _) => Task.CompletedTask);
        return builder.Build().RunAsync();
    }

    private static HostApplicationBuilder NewBuilder(string endpoints)
    {
        HostApplicationBuilder builder = Hosts.NewBuilder(endpoints);
        builder.Logging.SetMinimumLevel(LogLevel.Warning).AddConsole(console => console.LogToStandardErrorThreshold = LogLevel.Trace);
        return builder;
    }
}

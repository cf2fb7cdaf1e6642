using System.Collections.Concurrent;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Hosting;
using Microsoft.Extensions.Logging;
using RmqCore.Hosting;

namespace Tests.Support;

/// <summary>Generic hosts for a mock cluster. Their consumers read <c>orders</c> in the group <c>billing</c>.</summary>
internal static class Hosts
{
    public static HostApplicationBuilder NewBuilder(string endpoints) => Host.CreateEmptyApplicationBuilder(new()).At(endpoints);

    public static T At<T>(this T builder, string endpoints)
        where T : IHostApplicationBuilder
    {
        builder.Configuration["RocketMQ:Endpoints"] = endpoints;
        builder.Configuration["RocketMQ:Consumer:Group"] = "billing";
        builder.Configuration["RocketMQ:Consumer:Topic"] = "orders";
        foreach (string timeout in new[] { "Request", "Startup", "Close", "Callback" })
        {
            builder.Configuration[$"RocketMQ:{timeout}Timeout"] = "1h";
        }

        builder.Services.AddSingleton<HostLog>().AddSingleton<ILoggerProvider>(services => services.GetRequiredService<HostLog>());
        return builder;
    }

    public static void AddHandler(this IServiceCollection services, Func<IServiceProvider, ReceivedMessage, CancellationToken, Task> handle) =>
        services.AddScoped(scope => new Handler((message, token) => handle(scope, message, token))).AddRocketMqPushConsumer<Handler>();

    public static T Get<T>(this IHost host)
        where T : notnull => host.Services.GetRequiredService<T>();

    public sealed class Handler(Func<ReceivedMessage, CancellationToken, Task> handle) : IMessageHandler
    {
        public async Task<ConsumeOutcome> HandleAsync(ReceivedMessage message, CancellationToken cancellationToken)
        {
            await handle(message, cancellationToken);
            return ConsumeOutcome.Success;
        }
    }
}

/// <summary>What a host has logged.</summary>
internal sealed class HostLog : ILoggerProvider
{
    public ConcurrentQueue<(string Category, LogLevel Level, string Text, Exception? Error)> Records { get; } = [];

    public ILogger CreateLogger(string categoryName) => new Logger(this, categoryName);

    public void Dispose()
    {
    }

    private sealed class Logger(HostLog log, string category) : ILogger
    {
        public IDisposable? BeginScope<TState>(TState state)
            where TState : notnull => null;

        public bool IsEnabled(LogLevel logLevel) => true;

        public void Log<TState>(LogLevel logLevel, EventId eventId, TState state, Exception? exception, Func<TState, Exception?, string> formatter) =>
            log.Records.Enqueue((category, logLevel, formatter(state, exception), exception));
    }
}

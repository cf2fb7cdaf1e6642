namespace Worker;

/// <summary>The worker's services, which its tests host too.</summary>
public static class Billing
{
    public static void AddBilling(this IServiceCollection services)
    {
        services.AddScoped<Payments>();
        services.AddRocketMqProducer(config => config.EnableTelemetry());
        services.AddRocketMqPushConsumer<OrderHandler>(config => config.EnableTelemetry());
        services.AddHealthChecks().AddRocketMq();
    }
}

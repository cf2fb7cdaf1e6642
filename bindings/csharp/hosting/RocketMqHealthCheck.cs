using Microsoft.Extensions.Diagnostics.HealthChecks;

namespace RmqCore.Hosting;

/// <summary>Reports the worst status among the host's clients, and why each that is not healthy is not.</summary>
internal sealed class RocketMqHealthCheck(IServiceProvider services, IEnumerable<HostedClient> entries) : IHealthCheck
{
    public Task<HealthCheckResult> CheckHealthAsync(HealthCheckContext context, CancellationToken cancellationToken = default)
    {
        (HostedClient Entry, ClientHealth Health)[] all = [.. entries.Select(entry => (entry, entry.Resolve(services).GetHealth()))];
        if (all.Length == 0)
        {
            return Task.FromResult(new HealthCheckResult(context.Registration.FailureStatus, "no client was added: call AddRocketMqProducer or AddRocketMqPushConsumer"));
        }

        HealthStatus status = all.Max(each => each.Health.Status) switch
        {
            ClientHealthStatus.Healthy => HealthStatus.Healthy,
            ClientHealthStatus.Degraded => HealthStatus.Degraded,
            _ => context.Registration.FailureStatus,
        };
        string[] reasons = [.. all.Where(each => each.Health.Status != ClientHealthStatus.Healthy).Select(each => $"{each.Entry}: {each.Health.Reason}")];
        return Task.FromResult(new HealthCheckResult(status, reasons.Length > 0 ? string.Join("; ", reasons) : null));
    }
}

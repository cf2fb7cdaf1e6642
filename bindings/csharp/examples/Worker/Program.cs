using Microsoft.AspNetCore.Builder;
using Worker;

// A worker that charges each order and sends its invoice. It serves HTTP only for the readiness probe.
WebApplicationBuilder builder = WebApplication.CreateSlimBuilder(args);
builder.Services.AddBilling();
WebApplication app = builder.Build();
app.MapHealthChecks("/ready");
CancellationToken stopping = app.Lifetime.ApplicationStopping;
try
{
    await app.RunAsync();
}
catch (OperationCanceledException) when (stopping.IsCancellationRequested)
{
    // Kestrel throws if the signal comes before it has started, as while the producer is still connecting.
}

using Microsoft.AspNetCore.Builder;
using Worker;

// A worker that charges each order and sends its invoice. It serves HTTP only for the readiness probe.
WebApplicationBuilder builder = WebApplication.CreateSlimBuilder(args);
builder.Services.AddBilling();
WebApplication app = builder.Build();
app.MapHealthChecks("/ready");
await app.RunAsync();

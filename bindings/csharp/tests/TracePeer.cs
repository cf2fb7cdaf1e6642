using System.Diagnostics;
using System.Text.Json;

namespace Tests;

/// <summary>The C# consumer in the trace that runs across languages. It prints what it recorded for one message, as a JSON line.</summary>
internal static class TracePeer
{
    public static async Task RunAsync()
    {
        using var recorder = new Recorder("traced");
        var baggage = new TaskCompletionSource<Dictionary<string, string?>>(TaskCreationOptions.RunContinuationsAsynchronously);
        await using PushConsumer consumer = await PushConsumer.ConnectAsync(
            config => config.LoadEnvironment().Set("group", "traced-csharp").Subscribe("traced").EnableTelemetry(),
            (_, _) =>
            {
                baggage.TrySetResult(Activity.Current!.Baggage.ToDictionary());
                return Task.FromResult(ConsumeResult.Success);
            });
        await baggage.Task.WaitAsync(Promptly);
        await consumer.CloseAsync();
        Console.WriteLine(JsonSerializer.Serialize(new
        {
            spans = recorder.Spans.Select(span => new
            {
                name = span.DisplayName,
                kind = span.Kind.ToString().ToLowerInvariant(),
                trace_id = span.TraceId.ToHexString(),
                span_id = span.SpanId.ToHexString(),
                parent_id = span.ParentSpanId == default ? "" : span.ParentSpanId.ToHexString(),
                attributes = span.TagObjects.ToDictionary(),
            }),
            baggage = await baggage.Task,
            metrics = recorder.Measurements.Select(measurement => measurement.Name).Distinct(),
        }));
    }
}

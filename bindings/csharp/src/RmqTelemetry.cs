namespace RmqCore;

/// <summary>What the OpenTelemetry SDK needs to export the spans and metrics of <see cref="ConfigBuilder.EnableTelemetry"/>.</summary>
public static class RmqTelemetry
{
    /// <summary>The name of the <c>ActivitySource</c> and of the <c>Meter</c>, for <c>AddSource</c> and <c>AddMeter</c>.</summary>
    public const string Name = "RmqCore";

    /// <summary>The conventions' bucket boundaries for the two durations, in seconds, for <c>AddView</c>. A .NET 8 histogram cannot carry its own.</summary>
    public static IReadOnlyList<double> DurationBuckets { get; } = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10];
}

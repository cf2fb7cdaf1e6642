using System.Collections.Concurrent;
using System.Diagnostics;
using System.Diagnostics.Metrics;

namespace Tests.Support;

/// <summary>Listens by name, as the OpenTelemetry SDK does. Listeners are global, so it keeps only one topic's spans and metrics.</summary>
internal sealed class Recorder : IDisposable
{
    private const string Destination = "messaging.destination.name";

    private readonly ActivityListener _activities;
    private readonly MeterListener _meters = new();

    public Recorder(string? topic = null)
    {
        Topic = topic ?? $"topic-{Guid.NewGuid():N}";
        _activities = new()
        {
            ShouldListenTo = source => source.Name == RmqTelemetry.Name,
            Sample = (ref ActivityCreationOptions<ActivityContext> options) => IsOurs(options.Tags!) ? ActivitySamplingResult.AllDataAndRecorded : ActivitySamplingResult.None,
            ActivityStopped = span =>
            {
                if (IsOurs(span.TagObjects))
                {
                    Spans.Enqueue(span);
                }
            },
        };
        ActivitySource.AddActivityListener(_activities);
        _meters.InstrumentPublished = (instrument, listener) =>
        {
            if (instrument.Meter.Name == RmqTelemetry.Name)
            {
                listener.EnableMeasurementEvents(instrument);
            }
        };
        _meters.SetMeasurementEventCallback<long>((instrument, value, tags, _) => Record(instrument, value, tags.ToArray()));
        _meters.SetMeasurementEventCallback<double>((instrument, value, tags, _) => Record(instrument, value, tags.ToArray()));
        _meters.Start();
    }

    public string Topic { get; }

    public ConcurrentQueue<Activity> Spans { get; } = [];

    public ConcurrentQueue<(string Name, string? Unit, double Value, Dictionary<string, object?> Tags)> Measurements { get; } = [];

    public void Dispose()
    {
        _activities.Dispose();
        _meters.Dispose();
    }

    private bool IsOurs(IEnumerable<KeyValuePair<string, object?>> tags) => tags.Contains(new(Destination, Topic));

    private void Record(Instrument instrument, double value, KeyValuePair<string, object?>[] tags)
    {
        if (IsOurs(tags))
        {
            Measurements.Enqueue((instrument.Name, instrument.Unit, value, tags.ToDictionary()));
        }
    }
}

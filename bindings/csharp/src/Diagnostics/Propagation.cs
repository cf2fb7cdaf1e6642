using System.Diagnostics;
using System.Text;

namespace RmqCore.Diagnostics;

/// <summary>
/// Carries the W3C trace context and baggage in a message. It does not use <see cref="DistributedContextPropagator"/>,
/// whose default in .NET 8 writes baggage as <c>Correlation-Context</c>, which other languages do not read.
/// </summary>
internal static class Propagation
{
    private const string TraceParent = "traceparent", TraceState = "tracestate", Baggage = "baggage";

    // What W3C Baggage requires a receiver to keep.
    private const int MaxBaggageItems = 64, MaxBaggageBytes = 8192;

    // A stock server refuses a message that has more.
    private const int MaxProperties = 128, MaxPropertyBytes = 16 << 10;

    /// <summary>A copy of the message with the activity's context. What would make the server refuse it is left out.</summary>
    public static Message Inject(Message message, Activity? activity)
    {
        if (activity is not { IdFormat: ActivityIdFormat.W3C, Id: { } traceParent })
        {
            return message;
        }

        // A forwarded message has the last hop's context, of which no part may be mixed with this one.
        var properties = message.Properties.Where(property => property.Key is not (TraceParent or TraceState)).ToDictionary();
        int room = MaxPropertyBytes - Size(message.Tag) - Size(message.MessageGroup) - message.Keys.Sum(Size)
            - properties.Sum(property => Size(property.Key) + Size(property.Value));
        foreach ((string name, string? value) in new[] { (TraceParent, traceParent), (TraceState, activity.TraceStateString), (Baggage, WriteBaggage(activity)) })
        {
            int size = Size(name) + Size(value);
            if (!string.IsNullOrWhiteSpace(value) && !value.Any(char.IsControl) && size <= room && properties.Count < MaxProperties)
            {
                properties[name] = value;
                room -= size;
            }
        }

        return message with { Properties = properties, TraceContext = traceParent };
    }

    /// <summary>The sender's context, or the default, and its baggage. Whatever is malformed is ignored.</summary>
    public static (ActivityContext Parent, List<KeyValuePair<string, string>> Baggage) Extract(ReceivedMessage message)
    {
        string? state = message.Properties.GetValueOrDefault(TraceState);
        _ = ActivityContext.TryParse(message.Properties.GetValueOrDefault(TraceParent), state, isRemote: true, out ActivityContext parent)
            || ActivityContext.TryParse(message.TraceContext, state, isRemote: true, out parent);
        return (parent, ReadBaggage(message.Properties.GetValueOrDefault(Baggage, "")));
    }

    private static int Size(string? text) => Encoding.UTF8.GetByteCount(text ?? "");

    private static string WriteBaggage(Activity activity)
    {
        var text = new StringBuilder();
        // The innermost activity's value for a key comes first.
        foreach ((string key, string? value) in activity.Baggage.DistinctBy(item => item.Key).Take(MaxBaggageItems))
        {
            if (!string.IsNullOrEmpty(key) && value is not null)
            {
                string item = $"{(text.Length > 0 ? "," : "")}{Uri.EscapeDataString(key)}={Uri.EscapeDataString(value)}";
                text.Append(text.Length + item.Length <= MaxBaggageBytes ? item : "");
            }
        }

        return text.ToString();
    }

    private static List<KeyValuePair<string, string>> ReadBaggage(string text) =>
        text.Split(',')
            // An item's metadata follows a semicolon, and an activity has no place for it.
            .Select(item => item.Split(';')[0].Split('=', 2, StringSplitOptions.TrimEntries))
            .Where(parts => parts is [{ Length: > 0 }, _])
            .Take(MaxBaggageItems)
            .Select(parts => KeyValuePair.Create(Uri.UnescapeDataString(parts[0]), Uri.UnescapeDataString(parts[1])))
            .ToList();
}

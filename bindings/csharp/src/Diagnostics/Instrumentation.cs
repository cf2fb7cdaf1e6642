using System.Diagnostics;
using System.Diagnostics.Metrics;
using System.Runtime.InteropServices;
using RmqCore.Interop;

namespace RmqCore.Diagnostics;

/// <summary>One client's hooks for spans and metrics, by OpenTelemetry's messaging conventions.</summary>
internal sealed class Instrumentation(string clientId, string? group, Notifier notifier)
{
    private static readonly ActivitySource Source = new(RmqTelemetry.Name, Library.SdkVersion);
    private static readonly Meter Meter = new(RmqTelemetry.Name, Library.SdkVersion);

    private static readonly Counter<long> Sent =
        Meter.CreateCounter<long>("messaging.client.sent.messages", "{message}", "Messages that a producer attempted to send.");

    private static readonly Histogram<double> SendDuration =
        Meter.CreateHistogram<double>("messaging.client.operation.duration", "s", "The duration of a send.");

    private static readonly Counter<long> Consumed =
        Meter.CreateCounter<long>("messaging.client.consumed.messages", "{message}", "Messages that were delivered to the application.");

    private static readonly Histogram<double> ProcessDuration =
        Meter.CreateHistogram<double>("messaging.process.duration", "s", "The duration of processing a message.");

    public async Task<SendReceipt> SendAsync(string? topic, Message message, Func<Message, Task<SendReceipt>> next)
    {
        TagList tags = MetricTags("send", topic);
        Activity? span = null;
        Guard(() => span = Source.StartActivity(topic is null ? "send" : $"send {topic}", ActivityKind.Producer, default(ActivityContext), tags));
        Describe(span, message.Tag, message.Keys, message.MessageGroup, message.DeliverAt);
        long start = Stopwatch.GetTimestamp();
        try
        {
            // Without a span of its own, the message still carries the caller's context.
            SendReceipt receipt = await next(Propagation.Inject(message, Activity.Current)).ConfigureAwait(false);
            span?.SetTag("messaging.message.id", receipt.MessageId);
            return receipt;
        }
        catch (Exception error)
        {
            Fail(span, ref tags, ErrorType(error), error.Message);
            throw;
        }
        finally
        {
            End(span, Sent, SendDuration, tags, start);
        }
    }

    public async Task<ConsumeOutcome> ProcessAsync(ReceivedMessage message, OutcomeListener next, CancellationToken token)
    {
        TagList tags = MetricTags("process", message.Topic);
        Activity? span = null;
        Guard(() => span = StartProcessing(message, tags));
        span?.SetTag("messaging.message.id", message.MessageId);
        Describe(span, message.Tag, message.Keys, message.MessageGroup, message.DeliverAt);
        long start = Stopwatch.GetTimestamp();
        try
        {
            ConsumeOutcome outcome = await next(message, token).ConfigureAwait(false);
            if (ErrorType(outcome.Kind) is { } type)
            {
                Fail(span, ref tags, type, description: null);
            }

            return outcome;
        }
        catch (Exception error)
        {
            Fail(span, ref tags, ErrorType(error), error.Message);
            throw;
        }
        finally
        {
            End(span, Consumed, ProcessDuration, tags, start);
        }
    }

    private static Activity? StartProcessing(ReceivedMessage message, TagList tags)
    {
        (ActivityContext parent, List<KeyValuePair<string, string>> baggage) = Propagation.Extract(message);
        string name = $"process {message.Topic}";
        Activity? span = Source.CreateActivity(name, ActivityKind.Consumer, parent, tags);
        if (span is null && (parent != default || baggage.Count > 0))
        {
            // Nothing listens. As in ASP.NET Core, a plain activity still passes the context on to logs and later sends.
            span = new Activity(name) { TraceStateString = parent.TraceState };
            if (parent != default)
            {
                span.SetParentId(parent.TraceId, parent.SpanId, parent.TraceFlags);
            }
        }

        baggage.ForEach(item => span?.SetBaggage(item.Key, item.Value));
        return span?.Start();
    }

    private static unsafe string ErrorType(Exception error) =>
        error is RmqException known ? Marshal.PtrToStringUTF8((nint)Native.rmq_error_name((int)known.Code))! : error.GetType().FullName!;

    private static string? ErrorType(OutcomeKind kind) => kind switch
    {
        OutcomeKind.Success or OutcomeKind.Suspend => null,
        OutcomeKind.RetryAfter => "retry_after",
        OutcomeKind.DeadLetter => "dead_letter",
        _ => "failure",
    };

    private static void Fail(Activity? span, ref TagList tags, string type, string? description)
    {
        span?.SetTag("error.type", type).SetStatus(ActivityStatusCode.Error, description);
        tags.Add("error.type", type);
    }

    private void End(Activity? span, Counter<long> messages, Histogram<double> duration, TagList tags, long start)
    {
        Guard(() =>
        {
            using (span)
            {
                messages.Add(1, tags);
                duration.Record(Stopwatch.GetElapsedTime(start).TotalSeconds, tags);
            }
        });
    }

    /// <summary>Samplers and span processors run inside these calls, and their faults must not change a message's result.</summary>
    private void Guard(Action record)
    {
        try
        {
            record();
        }
        catch (Exception error)
        {
            notifier.Log(LogSeverity.Error, "a telemetry listener threw", error);
        }
    }

    /// <summary>The attributes that have few values, which spans and metrics share.</summary>
    private TagList MetricTags(string operation, string? topic)
    {
        var tags = new TagList { { "messaging.system", "rocketmq" }, { "messaging.operation.name", operation }, { "messaging.operation.type", operation } };
        if (topic is not null)
        {
            tags.Add("messaging.destination.name", topic);
        }

        if (group is not null)
        {
            tags.Add("messaging.consumer.group.name", group);
        }

        return tags;
    }

    private void Describe(Activity? span, string? tag, IReadOnlyList<string> keys, string? messageGroup, DateTimeOffset? deliverAt)
    {
        if (span is { IsAllDataRequested: true })
        {
            // A null value sets nothing.
            span.SetTag("messaging.client.id", clientId)
                .SetTag("messaging.rocketmq.message.tag", tag)
                .SetTag("messaging.rocketmq.message.keys", keys.Count > 0 ? keys.ToArray() : null)
                .SetTag("messaging.rocketmq.message.group", messageGroup)
                .SetTag("messaging.rocketmq.message.delivery_timestamp", deliverAt?.ToUnixTimeMilliseconds());
        }
    }
}

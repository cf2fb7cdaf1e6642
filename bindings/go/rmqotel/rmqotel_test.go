package rmqotel_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
	"rmqcore.invalid/go/rmqotel"
	"rmqcore.invalid/go/rmqtest"
)

const (
	traceID, spanID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	parent          = "00-" + traceID + "-" + spanID + "-01"
	otherParent     = "00-11111111111111111111111111111111-2222222222222222-01"
)

var order = rmqcore.Message{Topic: "orders", Body: []byte("order")}

type fixture struct {
	*rmqtest.Cluster
	t         *testing.T
	spans     *tracetest.SpanRecorder
	metrics   *sdkmetric.ManualReader
	providers []rmqotel.Option
}

func setUp(t *testing.T, options ...sdktrace.TracerProviderOption) *fixture {
	t.Parallel()
	f := &fixture{Cluster: rmqtest.Start(t), t: t, spans: tracetest.NewSpanRecorder(), metrics: sdkmetric.NewManualReader()}
	f.providers = []rmqotel.Option{
		rmqotel.WithTracerProvider(sdktrace.NewTracerProvider(append(options, sdktrace.WithSpanProcessor(f.spans))...)),
		rmqotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(f.metrics))),
	}
	return f
}

func (f *fixture) options() rmqcore.Option {
	return rmqcore.WithOptions(f.Option(), rmqotel.Instrument(f.providers...), rmqcore.WithLogger(slog.New(slog.DiscardHandler)))
}

func (f *fixture) producer(options ...rmqcore.Option) *rmqcore.Producer {
	producer := Must(rmqcore.StartProducer(Context(f.t), append(options, f.options())...))
	f.t.Cleanup(producer.Abort)
	return producer
}

var billing = rmqcore.WithOptions(rmqcore.WithGroup("billing"), rmqcore.WithSubscription("orders", rmqcore.Filter{}))

// drain closes a started consumer once it has consumed everything, and gives its id.
func (f *fixture) drain(consumer *rmqcore.PushConsumer, err error) string {
	OK(f.t, err)
	f.AwaitConsumed("orders", "billing")
	OK(f.t, consumer.Close(Context(f.t)))
	return consumer.ClientID()
}

// points gives each metric's count for each set of attributes, as "NAME ATTRIBUTES".
func (f *fixture) points() map[string]int {
	var collected metricdata.ResourceMetrics
	OK(f.t, f.metrics.Collect(Context(f.t), &collected))
	counts := map[string]int{}
	for _, metric := range collected.ScopeMetrics[0].Metrics {
		switch data := metric.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				counts[metric.Name+" "+point.Attributes.Encoded(attribute.DefaultEncoder())] = int(point.Value)
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				Equal(f.t, fmt.Sprint(metric.Unit, point.Bounds), "s[0.005 0.01 0.025 0.05 0.075 0.1 0.25 0.5 0.75 1 2.5 5 7.5 10]")
				counts[metric.Name+" "+point.Attributes.Encoded(attribute.DefaultEncoder())] = int(point.Count)
			}
		}
	}
	return counts
}

func attributes(span sdktrace.ReadOnlySpan) map[string]any {
	values := map[string]any{}
	for _, attribute := range span.Attributes() {
		values[string(attribute.Key)] = attribute.Value.AsInterface()
	}
	return values
}

// checkout is the context of a request that came with a trace and baggage.
func checkout(t *testing.T) context.Context {
	ctx := propagation.TraceContext{}.Extract(Context(t), propagation.MapCarrier{"traceparent": parent, "tracestate": "shop=7"})
	return baggage.ContextWithBaggage(ctx, Must(baggage.Parse("tenant=acme")))
}

func TestATraceAndItsBaggageRunFromASendToAListener(t *testing.T) {
	f := setUp(t)
	producer := f.producer(rmqcore.WithTopics("orders"))
	message := rmqcore.Message{
		Body: []byte("order"), Tag: "paid", Keys: []string{"k1"}, MessageGroup: "account-7", Properties: map[string]string{"own": "1"},
	}
	receipt := Must(producer.Send(checkout(t), message))
	Equal(t, message.Properties, map[string]string{"own": "1"})
	heard := make(chan context.Context, 1)
	consumerID := f.drain(rmqcore.StartPushConsumer(Context(t), func(ctx context.Context, _ *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		heard <- ctx
		return rmqcore.ConsumeSuccess
	}, f.options(), billing))

	send, process, listening := f.spans.Ended()[0], f.spans.Ended()[1], Next(t, heard)
	Equal(t, []any{send.Name(), send.SpanKind(), send.Parent().SpanID().String()}, []any{"send orders", trace.SpanKindProducer, spanID})
	Equal(t, []any{process.Name(), process.SpanKind()}, []any{"process orders", trace.SpanKindConsumer})
	Equal(t, process.Parent(), send.SpanContext().WithRemote(true))
	Equal(t, trace.SpanContextFromContext(listening), process.SpanContext())
	Equal(t, baggage.FromContext(listening).String(), "tenant=acme")

	stored, sent := f.Messages("orders")[0], "00-"+traceID+"-"+send.SpanContext().SpanID().String()+"-01"
	Equal(t, stored.TraceContext, sent)
	Equal(t, stored.Properties, map[string]string{"own": "1", "traceparent": sent, "tracestate": "shop=7", "baggage": "tenant=acme"})

	want := map[string]any{
		"messaging.system":                 "rocketmq",
		"messaging.operation.name":         "send",
		"messaging.operation.type":         "send",
		"messaging.destination.name":       "orders",
		"messaging.message.id":             receipt.MessageID,
		"messaging.client.id":              producer.ClientID(),
		"messaging.rocketmq.message.tag":   "paid",
		"messaging.rocketmq.message.keys":  []string{"k1"},
		"messaging.rocketmq.message.group": "account-7",
	}
	Equal(t, attributes(send), want)
	want["messaging.operation.name"], want["messaging.operation.type"] = "process", "process"
	want["messaging.client.id"], want["messaging.consumer.group.name"] = consumerID, "billing"
	Equal(t, attributes(process), want)

	const shared = "messaging.destination.name=orders,messaging.operation.name=%[1]s,messaging.operation.type=%[1]s,messaging.system=rocketmq"
	sending, processing := fmt.Sprintf(shared, "send"), "messaging.consumer.group.name=billing,"+fmt.Sprintf(shared, "process")
	Equal(t, f.points(), map[string]int{
		"messaging.client.sent.messages " + sending:        1,
		"messaging.client.operation.duration " + sending:   1,
		"messaging.client.consumed.messages " + processing: 1,
		"messaging.process.duration " + processing:         1,
	})
}

func TestEveryWayOfSendingHasASpanAndAFailedOneItsError(t *testing.T) {
	f := setUp(t)
	ctx, producer, delayed := Context(t), f.producer(), order
	delayed.DeliverAt = time.Now().Add(time.Hour).Truncate(time.Millisecond)
	Must(Must(producer.SendAsync(ctx, delayed)).Wait(ctx))
	Must(producer.SendMany(ctx, []rmqcore.Message{order, order}))
	f.Inject(rmqcore.MockFault{RPC: "SendMessage", RocketMQCode: 40300})
	_, err := producer.Send(ctx, order)

	spans := f.spans.Ended()
	Equal(t, len(spans), 4)
	Equal(t, attributes(spans[0])["messaging.rocketmq.message.delivery_timestamp"], any(delayed.DeliverAt.UnixMilli()))
	Equal(t, spans[3].Status(), sdktrace.Status{Code: codes.Error, Description: err.Error()})
	Equal(t, attributes(spans[3])["error.type"], "RMQ_ERR_UNAUTHORIZED")
	const rest = "messaging.destination.name=orders,messaging.operation.name=send,messaging.operation.type=send,messaging.system=rocketmq"
	Equal(t, f.points()["messaging.client.sent.messages "+rest], 3)
	Equal(t, f.points()["messaging.client.sent.messages error.type=RMQ_ERR_UNAUTHORIZED,"+rest], 1)
}

func TestEachResultOfAListenerHasItsErrorType(t *testing.T) {
	f := setUp(t)
	f.CreateGroup("billing", rmqcore.MockGroup{Backoff: 10 * time.Millisecond})
	f.Send(order)
	results := make(chan rmqcore.ConsumeResult, 4)
	for _, result := range []rmqcore.ConsumeResult{
		rmqcore.ConsumeFailure, rmqcore.ConsumeRetryAfter(time.Millisecond), rmqcore.ConsumeSuspend(time.Millisecond), rmqcore.ConsumeDeadLetter,
	} {
		results <- result
	}
	f.drain(rmqcore.StartPushConsumer(Context(t), func(_ context.Context, message *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		if message.DeliveryAttempt == 1 {
			panic("out of ink")
		}
		return <-results
	}, f.options(), billing))
	var got []any
	for _, span := range f.spans.Ended() {
		kind := attributes(span)["error.type"]
		Equal(t, span.Status().Code == codes.Error, kind != nil)
		got = append(got, kind)
	}
	Equal(t, got, []any{"panic", "failure", "retry_after", nil, "dead_letter"})
}

func TestEachMessageOfABatchIsAChildOfItsOwnSendOrOfNothing(t *testing.T) {
	f := setUp(t)
	f.Send(rmqcore.Message{Topic: "orders", Body: []byte("traced"), Tag: "traced", TraceContext: parent}, order)
	f.drain(rmqcore.StartBatchPushConsumer(Context(t), func(_ context.Context, messages []*rmqcore.ReceivedMessage) []rmqcore.ConsumeResult {
		return slices.Repeat([]rmqcore.ConsumeResult{rmqcore.ConsumeSuccess}, len(messages))
	}, f.options(), billing))
	parents := map[any]string{}
	for _, span := range f.spans.Ended() {
		parents[attributes(span)["messaging.rocketmq.message.tag"]] = span.Parent().SpanID().String()
	}
	Equal(t, parents, map[any]string{"traced": spanID, nil: trace.SpanID{}.String()})
}

func TestProcessReadsThePropertyAndThenTheField(t *testing.T) {
	f := setUp(t)
	consumer := Must(rmqcore.NewPullConsumer(f.Option()))
	defer consumer.Abort()
	for i, message := range []*rmqcore.ReceivedMessage{
		{Properties: map[string]string{"traceparent": parent}, TraceContext: otherParent},
		{Properties: map[string]string{"traceparent": "nonsense", "baggage": "=;="}, TraceContext: parent},
		{TraceContext: parent},
		{TraceContext: parent[:len(parent)-2] + "03"},
	} {
		refusal := errors.New("no stock")
		Is(t, rmqotel.Process(Context(t), consumer, message, func(context.Context) error { return refusal }, f.providers...), refusal)
		span := f.spans.Ended()[i]
		Equal(t, span.Parent().SpanID().String(), spanID)
		Equal(t, span.Status(), sdktrace.Status{Code: codes.Error, Description: "no stock"})
		Equal(t, attributes(span)["error.type"], "*errors.errorString")
		Equal(t, attributes(span)["messaging.consumer.group.name"], nil)
	}
}

func TestAForwardedMessageLosesItsEarlierTrace(t *testing.T) {
	f := setUp(t)
	message := order
	message.Properties = map[string]string{"traceparent": otherParent, "tracestate": "old=1"}
	Must(f.producer().Send(Context(t), message))
	stored := f.Messages("orders")[0]
	Contains(t, stored.TraceContext, f.spans.Ended()[0].SpanContext().SpanID().String())
	Equal(t, stored.Properties, map[string]string{"traceparent": stored.TraceContext})
}

func TestWithNoSDKAMessageIsSentAsItIs(t *testing.T) {
	f := setUp(t)
	f.providers = nil
	Must(f.producer().Send(Context(t), order))
	stored := f.Messages("orders")[0]
	Equal(t, []any{stored.TraceContext, len(stored.Properties)}, []any{"", 0})
}

func TestAMessageWithNoRoomForPropertiesIsStillSentAndTraced(t *testing.T) {
	f := setUp(t)
	many := map[string]string{}
	for i := range 128 {
		many["p"+strconv.Itoa(i)] = "1"
	}
	for i, properties := range []map[string]string{many, {"p": strings.Repeat("x", 16<<10-10)}} {
		message := order
		message.Properties = properties
		Must(f.producer().Send(checkout(t), message))
		stored := f.Messages("orders")[i]
		Equal(t, stored.Properties, properties)
		Contains(t, stored.TraceContext, traceID)
	}
}

func TestAPropertyThatJustFitsIsAdded(t *testing.T) {
	f := setUp(t)
	message := order
	message.Tag, message.Keys = "t", []string{"k"}
	message.Properties = map[string]string{"p": strings.Repeat("x", 16<<10-len("tkp"+"traceparent"+parent))}
	Must(f.producer().Send(checkout(t), message))
	stored := f.Messages("orders")[0]
	Equal(t, []any{stored.Properties["traceparent"], len(stored.Properties)}, []any{stored.TraceContext, 2})
}

type brokenSampler struct{ sdktrace.Sampler }

func (brokenSampler) ShouldSample(sdktrace.SamplingParameters) sdktrace.SamplingResult {
	panic("a broken sampler")
}

func TestAPanicInTheSDKDoesNotFailASend(t *testing.T) {
	f := setUp(t, sdktrace.WithSampler(brokenSampler{sdktrace.AlwaysSample()}))
	Must(f.producer().Send(Context(t), order))
	Equal(t, len(f.Messages("orders")), 1)
}

func TestTheTracePeerReportsThroughTheGlobalProviders(t *testing.T) {
	f := setUp(t)
	Must(f.producer().Send(checkout(t), rmqcore.Message{Topic: "traced", Body: []byte("order")}))
	peer := exec.CommandContext(Context(t), "../build/tracepeer")
	peer.Env = append(os.Environ(), "ROCKETMQ_ENDPOINTS="+f.Endpoints())
	var report struct {
		Spans   []map[string]any
		Baggage map[string]string
		Metrics []string
	}
	OK(t, json.Unmarshal([]byte(Output(t, peer)), &report))
	span := report.Spans[0]
	Equal(t, []any{span["name"], span["kind"], span["trace_id"], span["parent_id"]},
		[]any{"process traced", "consumer", traceID, f.spans.Ended()[0].SpanContext().SpanID().String()})
	Equal(t, report.Baggage, map[string]string{"tenant": "acme"})
	Equal(t, report.Metrics, []string{"messaging.client.consumed.messages", "messaging.process.duration"})
}

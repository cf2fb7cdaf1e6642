//! The standard client metrics, as an OTLP receiver sees them.

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest as Export;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};
use opentelemetry_proto::tonic::metrics::v1::{metric::Data, number_data_point};
use rmqcore::wire::v2::{self, Code, telemetry_command::Command};
use rmqcore::{ClientType, ConsumeResult, Message, PushConsumer, ReceivedMessage, Session};

use crate::harness::{Fault, Proxy, Wait, endpoints, eventually, message, signature_is_valid};
use crate::support::*;

const QUICK_EXPORT: (&str, &str) = ("metrics.export-interval", "20ms");

/// Each point of an export made after now, as `name labels bounds count` or `name labels value`.
fn next_export(collector: &Proxy, session: &Session) -> Vec<String> {
    let count = collector.seen::<Export>().len() + 2;
    let export = collector.wait_for_count::<Export>(count).pop().unwrap();
    let scope = &export.resource_metrics[0].scope_metrics[0];
    assert_eq!(scope.scope.as_ref().unwrap().name, "org.apache.rocketmq.message");
    let labels = |attributes: &[KeyValue]| {
        let label = |label: &KeyValue| match &label.value.as_ref().unwrap().value {
            Some(Value::StringValue(value)) => format!("{}={value}", label.key),
            other => panic!("{other:?}"),
        };
        let all = attributes.iter().map(label).collect::<Vec<_>>().join(",");
        all.strip_prefix(&format!("client_id={},", session.client_id())).unwrap().to_owned()
    };
    let mut lines = Vec::new();
    for metric in &scope.metrics {
        let name = &metric.name;
        match metric.data.as_ref().unwrap() {
            Data::Histogram(histogram) => lines.extend(histogram.data_points.iter().map(|point| {
                assert_eq!(point.bucket_counts.len(), point.explicit_bounds.len() + 1);
                let bounds: Vec<_> = point.explicit_bounds.iter().map(f64::to_string).collect();
                format!("{name} {} {} {}", labels(&point.attributes), bounds.join("/"), point.count)
            })),
            Data::Gauge(gauge) => lines.extend(gauge.data_points.iter().map(|point| {
                let Some(number_data_point::Value::AsDouble(value)) = point.value else { panic!() };
                format!("{name} {} {value}", labels(&point.attributes))
            })),
            other => panic!("{other:?}"),
        }
    }
    lines
}

#[test]
fn a_producer_exports_each_attempt_to_where_the_server_says() {
    let (proxy, collector) = (Proxy::start(), Proxy::start());
    proxy.script(|script| script.metrics = Some(collector.address()));
    let producer = producer(&proxy, &[QUICK_EXPORT, ("access-key", "ak"), ("secret-key", "sk")]);
    proxy.fail_next::<v2::SendMessageRequest>(Fault::Status(Code::TooManyRequests));
    for _ in 0..2 {
        producer.send(Message::new("orders", "x")).wait().unwrap();
    }
    assert_eq!(
        next_export(&collector, &producer),
        [
            "rocketmq_send_cost_time topic=orders,invocation_status=success 1/5/10/20/50/200/500 2",
            "rocketmq_send_cost_time topic=orders,invocation_status=failure 1/5/10/20/50/200/500 1",
        ]
    );
    assert!(collector.seen::<Export>().iter().all(|it| !it.headers.contains_key("authorization")));
}

#[test]
fn only_a_proxy_or_a_trusted_collector_gets_the_signature() {
    for is_the_proxy in [true, false] {
        let (proxy, other) = (Proxy::start(), Proxy::start());
        let (collector, trusted) =
            if is_the_proxy { (&proxy, "".into()) } else { (&other, other.address()) };
        proxy.script(|script| script.metrics = Some(collector.address()));
        let keys =
            [("access-key", "ak"), ("secret-key", "sk"), ("metrics.trusted-endpoints", &trusted)];
        let _producer = producer(&proxy, &[&keys[..], &[QUICK_EXPORT]].concat());
        assert!(signature_is_valid(&collector.wait_for::<Export>(|_| true).headers, "ak", "sk"));
    }
}

#[test]
fn a_push_consumer_exports_latencies_and_its_cache() {
    let proxy = Proxy::start();
    proxy.script(|script| script.metrics = Some(proxy.address()));
    proxy.put(message("orders", "retried", "x"));
    proxy.put(message("orders", "stuck", "12345"));
    let listener = |message: ReceivedMessage| async move {
        match (message.message_id(), message.delivery_attempt()) {
            ("stuck", _) => std::future::pending().await,
            (_, 1) => ConsumeResult::Failure,
            _ => ConsumeResult::Success,
        }
    };
    let session = session(ClientType::PushConsumer, &proxy, &[QUICK_EXPORT]);
    let consumer = PushConsumer::from_session(session, listener).unwrap();
    eventually("the ack", || consumer.statistics().acked == 1);
    let labels = "consumer_group=billing,topic=orders";
    let process_bounds = "1/5/10/100/1000/10000/60000";
    assert_eq!(
        next_export(&proxy, &consumer),
        [
            format!("rocketmq_delivery_latency {labels} 1/5/10/20/50/200/500 3"),
            format!("rocketmq_await_time {labels} 1/5/20/100/1000/5000/10000 3"),
            format!("rocketmq_process_time {labels},invocation_status=success {process_bounds} 1"),
            format!("rocketmq_process_time {labels},invocation_status=failure {process_bounds} 1"),
            format!("rocketmq_consumer_cached_messages {labels} 1"),
            format!("rocketmq_consumer_cached_bytes {labels} 5"),
        ]
    );
}

#[test]
fn the_server_switches_the_export_on_and_off_while_the_client_runs() {
    let (proxy, collector) = (Proxy::start(), Proxy::start());
    let producer = producer(&proxy, &[QUICK_EXPORT, QUICK_HEARTBEAT]);
    let switch = |on: bool| {
        let metric = Some(v2::Metric { on, endpoints: Some(endpoints(&collector.address())) });
        proxy.command(Command::Settings(v2::Settings { metric, ..Default::default() }));
        eventually("the switch", || {
            value(&producer, "server.metrics-enabled") == Some(on.to_string())
        });
    };
    for _ in 0..2 {
        let before = collector.seen::<Export>().len();
        pass_heartbeats(&proxy, 6);
        // One may have been under way.
        assert!(collector.seen::<Export>().len() <= before + usize::from(before > 0));
        switch(true);
        collector.wait_for_count::<Export>(before + 3);
        switch(false);
    }
}

#[test]
fn a_failing_collector_is_reported_once_and_harms_nothing() {
    let (proxy, collector) = (Proxy::start(), Proxy::start());
    proxy.script(|script| script.metrics = Some(collector.address()));
    let producer = producer(&proxy, &[QUICK_EXPORT]);
    let logs = logs(&producer);
    collector.fail_all::<Export>(Fault::Grpc(tonic::Code::Unimplemented, "no OTLP here"));
    producer.send(Message::new("orders", "x")).wait().unwrap();
    collector.wait_for_count::<Export>(collector.seen::<Export>().len() + 3);
    assert_eq!(logs.all().iter().filter(|log| log.message.contains("no OTLP here")).count(), 1);
    collector.heal::<Export>();
    assert_eq!(next_export(&collector, &producer).len(), 1);
}

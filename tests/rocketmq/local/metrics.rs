//! The standard metrics, at the collector that the proxy's configuration names.

use std::collections::BTreeMap;
use std::convert::Infallible;

use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest as Export, ExportMetricsServiceResponse as Accepted,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use rmqcore::{ClientType, ConsumeResult, LogRecord, Producer};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tonic::server::{Grpc, UnaryService};

use crate::support::*;

const COLLECTOR: &str = "127.0.0.1:4317";

#[derive(Clone)]
struct Collector(mpsc::UnboundedSender<Export>);

impl UnaryService<Export> for Collector {
    type Response = Accepted;
    type Future = std::future::Ready<tonic::Result<tonic::Response<Accepted>>>;

    fn call(&mut self, request: tonic::Request<Export>) -> Self::Future {
        let _ = self.0.send(request.into_inner());
        std::future::ready(Ok(Accepted::default().into()))
    }
}

async fn serve(listener: TcpListener, collector: Collector) {
    while let Ok((stream, _)) = listener.accept().await {
        let collector = collector.clone();
        let service = hyper::service::service_fn(move |request: http::Request<_>| {
            let path = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";
            assert_eq!(request.uri().path(), path);
            let (collector, mut grpc) =
                (collector.clone(), Grpc::new(tonic_prost::ProstCodec::default()));
            async move { Ok::<_, Infallible>(grpc.unary(collector, request).await) }
        });
        let http2 = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        tokio::spawn(http2.serve_connection(TokioIo::new(stream), service));
    }
}

/// Each series as `name label=value...`, with its number of samples if it is a histogram.
fn series(export: Export) -> Vec<(String, Option<u64>)> {
    let mut all = Vec::new();
    let scopes = export.resource_metrics.into_iter().flat_map(|resource| resource.scope_metrics);
    for metric in scopes.flat_map(|scope| scope.metrics) {
        let name = |labels: Vec<KeyValue>| {
            let labels = labels.into_iter().map(|label| match label.value.unwrap().value {
                Some(Value::StringValue(value)) => format!("{}={value}", label.key),
                other => panic!("label {} is {other:?}", label.key),
            });
            let mut labels = Vec::from_iter(labels);
            labels.sort();
            format!("{} {}", metric.name, labels.join(" "))
        };
        match metric.data.unwrap() {
            Data::Histogram(h) => {
                all.extend(h.data_points.into_iter().map(|p| (name(p.attributes), Some(p.count))))
            }
            Data::Gauge(g) => {
                all.extend(g.data_points.into_iter().map(|p| (name(p.attributes), None)))
            }
            other => panic!("{other:?}"),
        }
    }
    all
}

#[tokio::test]
async fn an_otlp_receiver_gets_the_standard_metrics_even_if_it_starts_late() {
    let place = Place::new("rust-metrics");
    let config =
        |client_type| place.config(client_type).set("metrics.export-interval", "500ms").clone();
    let producer = Producer::new(config(ClientType::Producer).build().unwrap()).unwrap();
    let (warnings, mut logged) = mpsc::unbounded_channel();
    let log = move |record: &LogRecord| {
        if record.message.contains("metrics to") {
            let _ = warnings.send(record.message.clone());
        }
    };
    producer.on_log(log).unwrap().detach();
    producer.start().await.unwrap();
    let named = producer.config().get("server.metrics-endpoints").unwrap();
    assert_eq!(named.as_ref().map(|entry| entry.value()), Some(COLLECTOR), "see main.rs");
    let listening =
        Listening::start(&config(ClientType::PushConsumer), |_| ConsumeResult::Success).await;
    for body in ["1", "2", "3"] {
        producer.send(place.message(body)).await.unwrap();
    }

    let warning = in_time("a warning", logged.recv()).await.unwrap();
    assert!(
        warning.contains("metricCollectorAddress") && !warning.contains("`endpoints`"),
        "{warning}"
    );
    let (sender, mut exports) = mpsc::unbounded_channel();
    tokio::spawn(serve(TcpListener::bind(COLLECTOR).await.unwrap(), Collector(sender)));

    let sender = format!("client_id={}", producer.client_id());
    let receiver =
        format!("client_id={} consumer_group=rust-metrics", listening.consumer.client_id());
    let expected = [
        (format!("send_cost_time {sender} invocation_status=success"), Some(3)),
        (format!("delivery_latency {receiver}"), Some(3)),
        (format!("await_time {receiver}"), Some(3)),
        (format!("process_time {receiver} invocation_status=success"), Some(3)),
        (format!("consumer_cached_messages {receiver}"), None),
        (format!("consumer_cached_bytes {receiver}"), None),
    ]
    .map(|(name, samples)| (format!("rocketmq_{name} topic=rust-metrics"), samples));
    let mut latest = BTreeMap::new();
    let collect = async {
        while expected.iter().any(|(name, samples)| latest.get(name) != Some(samples)) {
            latest.extend(series(exports.recv().await.unwrap()));
        }
    };
    let finished = tokio::time::timeout(PATIENCE, collect).await;
    assert!(finished.is_ok(), "expected {expected:#?}, got {latest:#?}");
    listening.close().await;
}

//! The standard metrics as an OTLP request.

use std::collections::BTreeMap;
use std::sync::Arc;

use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{self as otlp, metric::Data, number_data_point};

use super::{ByOutcome, Counter, Histogram, Metrics, TopicMetrics};
use crate::config::{ClientType, Config};
use crate::error::Result;
use crate::runtime::lock;
use crate::transport::Rpc;

const SCOPE: &str = "org.apache.rocketmq.message";

impl Rpc for ExportMetricsServiceRequest {
    const PATH: &'static str = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";
    type Reply = ExportMetricsServiceResponse;

    /// OTLP reports failure through gRPC's own status.
    fn check(_: &Self::Reply) -> Result<()> {
        Ok(())
    }
}

impl Metrics {
    /// Cumulative values, so a failed export loses nothing.
    pub(crate) fn to_otlp(&self, client_id: &str, config: &Config) -> ExportMetricsServiceRequest {
        let mut labels = vec![label("client_id", client_id)];
        labels.extend(config.options().group.iter().map(|group| label("consumer_group", group)));
        let report = Report {
            topics: lock(&self.topics).clone(),
            labels,
            since: self.since.as_nanosecond() as u64,
            now: jiff::Timestamp::now().as_nanosecond() as u64,
        };
        let is_push = config.client_type() == ClientType::PushConsumer;
        let gauge = |name, level| report.gauge(name, level).filter(|_| is_push);
        let metrics = [
            report.histogram("rocketmq_send_cost_time", |it| outcomes(&it.send_cost_time)),
            report.histogram("rocketmq_delivery_latency", |it| vec![(None, &it.delivery_latency)]),
            report.histogram("rocketmq_await_time", |it| vec![(None, &it.await_time)]),
            report.histogram("rocketmq_process_time", |it| outcomes(&it.process_time)),
            gauge("rocketmq_consumer_cached_messages", |it| &it.cached_messages),
            gauge("rocketmq_consumer_cached_bytes", |it| &it.cached_bytes),
        ];
        let scope = otlp::ScopeMetrics {
            scope: Some(InstrumentationScope { name: SCOPE.to_owned(), ..Default::default() }),
            metrics: metrics.into_iter().flatten().collect(),
            ..Default::default()
        };
        let resource = otlp::ResourceMetrics {
            resource: Some(Default::default()),
            scope_metrics: vec![scope],
            ..Default::default()
        };
        ExportMetricsServiceRequest { resource_metrics: vec![resource] }
    }
}

/// Histograms of one topic, each with its `invocation_status`.
type Series<'a> = Vec<(Option<&'static str>, &'a Histogram)>;

struct Report {
    topics: BTreeMap<String, Arc<TopicMetrics>>,
    labels: Vec<KeyValue>,
    since: u64,
    now: u64,
}

impl Report {
    fn labels(&self, topic: &str, status: Option<&str>) -> Vec<KeyValue> {
        let status = status.map(|status| label("invocation_status", status));
        self.labels.iter().cloned().chain([label("topic", topic)]).chain(status).collect()
    }

    fn histogram(
        &self,
        name: &str,
        series: fn(&TopicMetrics) -> Series<'_>,
    ) -> Option<otlp::Metric> {
        let mut data_points = Vec::new();
        for (topic, metrics) in &self.topics {
            for (status, histogram) in series(metrics) {
                let bucket_counts: Vec<_> = histogram.buckets.iter().map(Counter::get).collect();
                data_points.push(otlp::HistogramDataPoint {
                    attributes: self.labels(topic, status),
                    start_time_unix_nano: self.since,
                    time_unix_nano: self.now,
                    count: bucket_counts.iter().sum(),
                    sum: Some(histogram.sum_micros.get() as f64 / 1000.0),
                    bucket_counts,
                    explicit_bounds: histogram.bounds.to_vec(),
                    ..Default::default()
                });
            }
        }
        data_points.retain(|point| point.count > 0);
        let aggregation_temporality = otlp::AggregationTemporality::Cumulative.into();
        (!data_points.is_empty()).then(|| {
            metric(name, Data::Histogram(otlp::Histogram { data_points, aggregation_temporality }))
        })
    }

    fn gauge(&self, name: &str, level: fn(&TopicMetrics) -> &Counter) -> Option<otlp::Metric> {
        let point = |(topic, metrics): (&String, &Arc<TopicMetrics>)| otlp::NumberDataPoint {
            attributes: self.labels(topic, None),
            time_unix_nano: self.now,
            value: Some(number_data_point::Value::AsDouble(level(metrics).get() as f64)),
            ..Default::default()
        };
        let data_points: Vec<_> = self.topics.iter().map(point).collect();
        (!data_points.is_empty()).then(|| metric(name, Data::Gauge(otlp::Gauge { data_points })))
    }
}

fn outcomes(histograms: &ByOutcome) -> Series<'_> {
    vec![(Some("success"), &histograms.success), (Some("failure"), &histograms.failure)]
}

fn metric(name: &str, data: Data) -> otlp::Metric {
    otlp::Metric { name: name.to_owned(), data: Some(data), ..Default::default() }
}

fn label(key: &str, value: &str) -> KeyValue {
    let value = Some(AnyValue { value: Some(any_value::Value::StringValue(value.to_owned())) });
    KeyValue { key: key.to_owned(), value, ..Default::default() }
}

//! The gateway as clients' OTLP endpoint. It passes their metrics on with each one's properties, and
//! with none of their headers: a signature can be replayed against the cluster.

use std::time::Duration;

use http::HeaderMap;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use tokio::sync::{Mutex, Semaphore};
use tonic::Status;

use crate::endpoint::Endpoints;
use crate::error::{Error, Result};
use crate::gateway::net::peek::fields;
use crate::gateway::net::{OTLP_FLAGS, Packet, Reader, Remote, Request, Response, grpc};
use crate::transport::{Connection, Connector, Rpc, STAGGER, race};
use crate::wire::v1::Client;

pub(super) const EXPORT_PATH: &str = <ExportMetricsServiceRequest as Rpc>::PATH;
const MAX_EXPORT_BYTES: usize = 1 << 20;
const MAX_RESOURCES: usize = 16;
const MAX_EXPORTS: usize = 8;
const MAX_WAITING_BYTES: usize = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) struct Collector {
    endpoints: Endpoints,
    connector: Connector,
    connection: Mutex<Option<Connection>>,
    turns: Semaphore,
    /// A permit for each byte of the exports that wait for a turn.
    waiting: Semaphore,
}

impl Collector {
    pub(crate) fn new(remote: &Remote) -> Result<Self> {
        let (endpoints, connector) =
            (remote.endpoints.clone(), remote.connector(None, &OTLP_FLAGS)?);
        Ok(Self {
            endpoints,
            connector,
            connection: Mutex::default(),
            turns: Semaphore::new(MAX_EXPORTS),
            waiting: Semaphore::new(MAX_WAITING_BYTES),
        })
    }

    /// `client` is the listed one whose id the caller has sent.
    pub(super) async fn export(
        &self,
        client: Option<&Client>,
        request: Request,
    ) -> tonic::Result<Response> {
        let client = client.ok_or_else(|| {
            Status::failed_precondition("the gateway lists no client with this id")
        })?;
        let packet = Reader::new(request.into_body()).only(MAX_EXPORT_BYTES).await?;
        // Each gets a copy of the properties, and decoding multiplies the size too.
        if fields(packet.payload(), 1).count() > MAX_RESOURCES {
            return Err(Status::resource_exhausted(format!(
                "an export has at most {MAX_RESOURCES} resources"
            )));
        }
        let full = |_| Status::unavailable("too many exports wait for the gateway's collector");
        let room = self.waiting.try_acquire_many(packet.payload().len() as u32).map_err(full)?;
        let _turn = self.turns.acquire().await;
        drop(room);
        let mut export: ExportMetricsServiceRequest = packet.decode()?;
        for metrics in &mut export.resource_metrics {
            let attributes = &mut metrics.resource.get_or_insert_default().attributes;
            attributes.retain(|attribute| !client.properties.contains_key(&attribute.key));
            attributes.extend(client.properties.iter().map(|(key, value)| KeyValue {
                key: key.clone(),
                value: Some(AnyValue { value: Some(any_value::Value::StringValue(value.clone())) }),
                ..Default::default()
            }));
        }
        let forward =
            async { self.connect().await?.call(HeaderMap::new(), &export, TIMEOUT).await };
        match tokio::time::timeout(2 * TIMEOUT, forward).await {
            Ok(Ok(reply)) => Ok(grpc::reply(Packet::of(&reply))),
            Ok(Err(error)) => Err(Status::unavailable(format!("the gateway's collector: {error}"))),
            Err(_) => Err(Status::unavailable("the gateway's collector gave no answer")),
        }
    }

    async fn connect(&self) -> Result<Connection> {
        let mut kept = self.connection.lock().await;
        if let Some(connection) = kept.as_ref().filter(|it| !it.is_spent()) {
            return Ok(connection.clone());
        }
        let attempts =
            self.endpoints.addresses().iter().map(|it| self.connector.connect(it, TIMEOUT));
        let mut failures = Vec::new();
        *kept = race(attempts.collect(), STAGGER, |error| failures.push(error)).await;
        kept.clone().ok_or_else(|| Error::of_all(&failures))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use http_body::Frame;

    use super::*;

    #[tokio::test]
    async fn exports_that_wait_for_a_turn_are_bounded_in_bytes() {
        let remote: Remote = "127.0.0.1:1".parse().unwrap();
        let (collector, client) = (Collector::new(&remote).unwrap(), Client::default());
        // With every turn taken, nothing connects.
        let _turns = collector.turns.try_acquire_many(MAX_EXPORTS as u32).unwrap();
        let frame = Packet::from_payload(&vec![0; MAX_EXPORT_BYTES]).into_frame();
        let bytes = frame.into_data().unwrap();
        let request = || Request::new(grpc::body(vec![Frame::data(bytes.clone())]));
        let mut waiting = Vec::new();
        for _ in 0..MAX_WAITING_BYTES / MAX_EXPORT_BYTES {
            let mut export = Box::pin(collector.export(Some(&client), request()));
            assert!(export.as_mut().now_or_never().is_none());
            waiting.push(export);
        }
        let refusal = || {
            let outcome = collector.export(Some(&client), request()).now_or_never();
            outcome.and_then(|outcome| outcome.err()).map(|status| status.code())
        };
        assert_eq!(refusal(), Some(tonic::Code::Unavailable));
        drop(waiting);
        assert_eq!(refusal(), None);
    }
}

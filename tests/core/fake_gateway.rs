//! A gateway that says whatever a test tells it to, for the client's half of the control stream.

use std::sync::{Arc, Mutex};

use rmqcore::wire::v1::control_service_server::{ControlService, ControlServiceServer};
use rmqcore::wire::v1::{self, control_request::Content as Said, control_response::Content};
use rmqcore::wire::v2::messaging_service_server::{MessagingService, MessagingServiceServer};
use rmqcore::wire::v2::{self, TelemetryCommand, telemetry_command::Command};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::{TcpListenerStream, UnboundedReceiverStream};
use tonic::codegen::BoxStream;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use crate::harness::{Wait, spawn, wait_for};
use crate::support::Record;

pub const OFFER: &str = "offer-1";

type Outlet<T> = Arc<Mutex<Option<UnboundedSender<Result<T, Status>>>>>;

#[derive(Clone)]
pub struct FakeGateway {
    pub address: String,
    /// Of every call.
    pub headers: Record<MetadataMap>,
    pub commands: Record<TelemetryCommand>,
    pub said: Record<Said>,
    /// What each new control stream gets at once.
    greeting: Option<v1::Overrides>,
    telemetry: Outlet<TelemetryCommand>,
    control: Outlet<v1::ControlResponse>,
}

pub fn overrides(revision: u64, values: &[(&str, &str)]) -> v1::Overrides {
    let values = values.iter().map(|(key, value)| (key.to_string(), value.to_string()));
    v1::Overrides { revision, values: values.collect(), candidates: Vec::new() }
}

impl FakeGateway {
    pub fn start(greeting: Option<v1::Overrides>) -> Self {
        let listener = async { tokio::net::TcpListener::bind("127.0.0.1:0").await }.wait().unwrap();
        let gateway = Self {
            address: listener.local_addr().unwrap().to_string(),
            headers: Record::new(),
            commands: Record::new(),
            said: Record::new(),
            greeting,
            telemetry: Outlet::default(),
            control: Outlet::default(),
        };
        let server = tonic::transport::Server::builder()
            .add_service(MessagingServiceServer::new(gateway.clone()))
            .add_service(ControlServiceServer::new(gateway.clone()));
        spawn(server.serve_with_incoming(TcpListenerStream::new(listener)));
        gateway
    }

    pub fn command(&self, command: Command) {
        send(&self.telemetry, TelemetryCommand { status: None, command: Some(command) });
    }

    pub fn tell(&self, content: Content) {
        send(&self.control, v1::ControlResponse { content: Some(content) });
    }

    /// Sends overrides, and returns the client's first report on them.
    pub fn impose(&self, revision: u64, values: &[(&str, &str)]) -> v1::OverridesReport {
        self.tell(Content::Overrides(overrides(revision, values)));
        self.report(|report| report.revision == revision)
    }

    pub fn report(&self, matches: impl Fn(&v1::OverridesReport) -> bool) -> v1::OverridesReport {
        match self.said.wait_for(|said| matches!(said, Said::Report(report) if matches(report))) {
            Said::Report(report) => report,
            _ => unreachable!(),
        }
    }

    pub fn answer(&self, id: u64) -> v1::ControlAnswer {
        match self.said.wait_for(|said| matches!(said, Said::Answer(answer) if answer.id == id)) {
            Said::Answer(answer) => answer,
            _ => unreachable!(),
        }
    }

    pub fn fail_streams(&self) {
        let telemetry = self.telemetry.lock().unwrap().take().unwrap();
        self.control.lock().unwrap().take();
        telemetry.send(Err(Status::unavailable("going down"))).unwrap();
    }
}

fn send<T>(outlet: &Outlet<T>, item: T) {
    let sender = wait_for("a stream", || outlet.lock().unwrap().clone());
    assert!(sender.send(Ok(item)).is_ok());
}

#[tonic::async_trait]
impl MessagingService for FakeGateway {
    async fn telemetry(
        &self,
        request: Request<Streaming<TelemetryCommand>>,
    ) -> Result<Response<BoxStream<TelemetryCommand>>, Status> {
        self.headers.push(request.metadata().clone());
        let (sender, replies) = unbounded_channel();
        *self.telemetry.lock().unwrap() = Some(sender.clone());
        let (mut inbound, commands) = (request.into_inner(), self.commands.clone());
        tokio::spawn(async move {
            while let Ok(Some(command)) = inbound.message().await {
                commands.push(command.clone());
                // A limit that would fail every send, if the client believed it.
                if let Some(Command::Settings(mut settings)) = command.command {
                    let publishing = v2::Publishing { max_body_size: 1, ..Default::default() };
                    settings.pub_sub = Some(v2::settings::PubSub::Publishing(publishing));
                    let command = Some(Command::Settings(settings));
                    let _ = sender
                        .send(Ok(TelemetryCommand { status: Some(v2::Status::ok()), command }));
                }
            }
        });
        let mut response: Response<BoxStream<_>> =
            Response::new(Box::pin(UnboundedReceiverStream::new(replies)));
        response.metadata_mut().insert(v1::CONTROL_OFFER_HEADER, OFFER.parse().unwrap());
        Ok(response)
    }

    async fn heartbeat(
        &self,
        request: Request<v2::HeartbeatRequest>,
    ) -> Result<Response<v2::HeartbeatResponse>, Status> {
        self.headers.push(request.metadata().clone());
        Ok(Response::new(v2::HeartbeatResponse { status: Some(v2::Status::ok()) }))
    }
}

#[tonic::async_trait]
impl ControlService for FakeGateway {
    async fn control(
        &self,
        request: Request<Streaming<v1::ControlRequest>>,
    ) -> Result<Response<BoxStream<v1::ControlResponse>>, Status> {
        self.headers.push(request.metadata().clone());
        let (sender, replies) = unbounded_channel();
        if let Some(greeting) = self.greeting.clone() {
            let _ = sender
                .send(Ok(v1::ControlResponse { content: Some(Content::Overrides(greeting)) }));
        }
        *self.control.lock().unwrap() = Some(sender);
        let (mut inbound, said) = (request.into_inner(), self.said.clone());
        tokio::spawn(async move {
            while let Ok(Some(request)) = inbound.message().await {
                request.content.into_iter().for_each(|content| said.push(content));
            }
        });
        Ok(Response::new(Box::pin(UnboundedReceiverStream::new(replies))))
    }
}

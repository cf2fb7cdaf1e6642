//! A client made of the generated stubs alone, which can say what no SDK would.

use std::net::SocketAddr;

use rmqcore::wire::v1::CONTROL_OFFER_HEADER;
use rmqcore::wire::v2::messaging_service_client::MessagingServiceClient;
use rmqcore::wire::v2::settings::PubSub;
use rmqcore::wire::v2::telemetry_command::Command;
use rmqcore::wire::v2::{self, Code, Resource, Settings, TelemetryCommand};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;

use super::{PATIENCE, channel};

pub fn resource(name: &str) -> Resource {
    Resource { name: name.to_owned(), ..Resource::default() }
}

pub fn endpoints(address: SocketAddr) -> v2::Endpoints {
    let address = v2::Address { host: address.ip().to_string(), port: address.port().into() };
    v2::Endpoints { scheme: v2::AddressScheme::IPv4.into(), addresses: vec![address] }
}

pub fn producer(topic: &str, properties: &[(&str, &str)]) -> Settings {
    let publishing = v2::Publishing { topics: vec![resource(topic)], ..Default::default() };
    let language = v2::Language::Golang.into();
    Settings {
        client_type: Some(v2::ClientType::Producer.into()),
        pub_sub: Some(PubSub::Publishing(publishing)),
        user_agent: Some(v2::Ua { language, version: "1.2.3".into(), ..Default::default() }),
        client_properties: properties.iter().map(|&(k, v)| (k.into(), v.into())).collect(),
        ..Settings::default()
    }
}

pub fn consumer(group: &str, topic: &str, properties: &[(&str, &str)]) -> Settings {
    let filter =
        v2::FilterExpression { r#type: v2::FilterType::Tag.into(), expression: "*".into() };
    let entry = v2::SubscriptionEntry { topic: Some(resource(topic)), expression: Some(filter) };
    let (group, subscriptions) = (Some(resource(group)), vec![entry]);
    let subscription = v2::Subscription { group, subscriptions, ..Default::default() };
    Settings {
        client_type: Some(v2::ClientType::SimpleConsumer.into()),
        pub_sub: Some(PubSub::Subscription(subscription)),
        ..producer(topic, properties)
    }
}

/// One connection, and the headers of its calls.
#[derive(Clone)]
pub struct RawClient {
    pub channel: Channel,
    pub headers: MetadataMap,
    address: SocketAddr,
}

impl RawClient {
    pub async fn connect(address: SocketAddr, id: &str) -> Self {
        Self::over(channel(address).await, address, id)
    }

    pub fn over(channel: Channel, address: SocketAddr, id: &str) -> Self {
        let client = Self { channel, headers: MetadataMap::new(), address };
        client.with("x-mq-client-id", id).with("x-mq-language", "GO")
    }

    pub fn with(mut self, header: &'static str, value: &str) -> Self {
        self.headers.insert(header, value.parse().unwrap());
        self
    }

    pub fn stub(&self) -> MessagingServiceClient<Channel> {
        MessagingServiceClient::new(self.channel.clone())
    }

    pub fn request<T>(&self, message: T) -> tonic::Request<T> {
        tonic::Request::from_parts(self.headers.clone(), Default::default(), message)
    }

    /// Opens Telemetry and sends `settings`, without waiting for the reply.
    pub async fn open(&self, settings: Settings) -> tonic::Result<Telemetry> {
        self.open_with(Some(settings)).await
    }

    pub async fn open_with(&self, settings: Option<Settings>) -> tonic::Result<Telemetry> {
        let (commands, outgoing) = mpsc::unbounded_channel();
        if let Some(settings) = settings {
            commands
                .send(TelemetryCommand { status: None, command: Some(Command::Settings(settings)) })
                .unwrap();
        }
        let request = self.request(UnboundedReceiverStream::new(outgoing));
        let response = self.stub().telemetry(request).await?;
        let offers = response.metadata().get_all(CONTROL_OFFER_HEADER).iter();
        let offers = Vec::from_iter(offers.map(|offer| offer.to_str().unwrap().to_owned()));
        assert!(offers.len() <= 1, "{offers:?}");
        Ok(Telemetry { commands, offer: offers.into_iter().next(), replies: response.into_inner() })
    }

    /// A stream whose Settings were accepted.
    pub async fn session(&self, settings: Settings) -> Telemetry {
        let mut telemetry = self.open(settings).await.unwrap();
        telemetry.settings().await;
        telemetry
    }

    pub async fn route(&self, topic: &str) -> tonic::Result<v2::QueryRouteResponse> {
        let (topic, endpoints) = (Some(resource(topic)), Some(endpoints(self.address)));
        let request = self.request(v2::QueryRouteRequest { topic, endpoints });
        Ok(self.stub().query_route(request).await?.into_inner())
    }

    pub async fn heartbeat(&self) -> Code {
        let client_type = v2::ClientType::Producer.into();
        let request = self.request(v2::HeartbeatRequest { group: None, client_type });
        self.stub().heartbeat(request).await.unwrap().into_inner().status.unwrap().code()
    }

    pub async fn terminate(&self) -> Code {
        let request = self.request(v2::NotifyClientTerminationRequest::default());
        let reply = self.stub().notify_client_termination(request).await;
        reply.unwrap().into_inner().status.unwrap().code()
    }

    pub async fn send(&self, topic: &str, body: &[u8]) -> tonic::Result<v2::Status> {
        let message = v2::Message {
            topic: Some(resource(topic)),
            system_properties: Some(v2::SystemProperties {
                message_id: "01".into(),
                ..Default::default()
            }),
            body: body.to_vec().into(),
            ..Default::default()
        };
        let request = self.request(v2::SendMessageRequest { messages: vec![message] });
        Ok(self.stub().send_message(request).await?.into_inner().status.unwrap())
    }
}

pub struct Telemetry {
    /// The token for a control stream.
    pub offer: Option<String>,
    commands: mpsc::UnboundedSender<TelemetryCommand>,
    replies: tonic::Streaming<TelemetryCommand>,
}

impl Telemetry {
    pub fn send(&self, status: Option<v2::Status>, command: Command) {
        self.commands.send(TelemetryCommand { status, command: Some(command) }).unwrap();
    }

    pub async fn next(&mut self) -> tonic::Result<Option<TelemetryCommand>> {
        tokio::time::timeout(PATIENCE, self.replies.message()).await.expect("a command or the end")
    }

    /// The next command, which must accept Settings.
    pub async fn settings(&mut self) -> Settings {
        match self.next().await {
            Ok(Some(TelemetryCommand { status, command: Some(Command::Settings(settings)) })) => {
                assert_eq!(status.unwrap().code(), Code::Ok);
                settings
            }
            other => panic!("expected Settings, got {other:?}"),
        }
    }

    /// The gRPC error that ends the stream next.
    pub async fn error(&mut self) -> tonic::Status {
        self.next().await.expect_err("the end of the stream")
    }

    pub async fn update(&mut self, settings: Settings) {
        self.send(None, Command::Settings(settings));
        self.settings().await;
    }

    /// The next command, which must be a status alone.
    pub async fn refusal(&mut self) -> v2::Status {
        match self.next().await {
            Ok(Some(TelemetryCommand { status: Some(status), command: None })) => status,
            other => panic!("expected a status, got {other:?}"),
        }
    }

    /// Half-closes the stream, and waits for the server to end its half.
    pub async fn close(self) {
        let Self { commands, mut replies, .. } = self;
        drop(commands);
        assert_eq!(replies.message().await.unwrap(), None);
    }
}

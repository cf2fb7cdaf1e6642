//! A consumer that makes each RPC by hand, with none of our client's care.

use std::time::Duration;

use rmqcore::wire::v2::messaging_service_client::MessagingServiceClient;
use rmqcore::wire::v2::receive_message_response::Content;
use rmqcore::wire::v2::{self, Code};
use rmqcore::{ClientType, Session};
use tonic::transport::{Channel, Endpoint};

use super::{Server, in_time, seconds};

pub struct Raw {
    /// It keeps the Settings on the proxy.
    session: Session,
    stub: MessagingServiceClient<Channel>,
    group: Option<v2::Resource>,
    topic: Option<v2::Resource>,
}

#[derive(Clone)]
pub struct Delivery {
    /// `BODY@ATTEMPT`.
    pub label: String,
    id: String,
    handle: String,
}

pub fn labels(deliveries: &[Delivery]) -> Vec<&str> {
    deliveries.iter().map(|it| &*it.label).collect()
}

impl Raw {
    pub async fn start(server: &Server, group: &str, topic: &str) -> Self {
        let mut config = server.config(ClientType::SimpleConsumer);
        let session =
            Session::new(config.set("group", group).set("topic", topic).build().unwrap()).unwrap();
        session.start().await.unwrap();
        let address =
            session.config().get("endpoints").unwrap().unwrap().value().replace("http://", "");
        let channel =
            Endpoint::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap();
        let resource = |name: &str| Some(v2::Resource { name: name.into(), ..Default::default() });
        Self {
            session,
            stub: MessagingServiceClient::new(channel),
            group: resource(group),
            topic: resource(topic),
        }
    }

    fn request<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        for (name, value) in self.session.signed_headers().unwrap() {
            let name: tonic::metadata::AsciiMetadataKey = name.parse().unwrap();
            request.metadata_mut().insert(name, value.parse().unwrap());
        }
        request.set_timeout(seconds(30));
        request
    }

    /// One poll of the shortest length.
    pub async fn poll(&self, batch_size: i32, invisible: Duration) -> (Code, Vec<Delivery>) {
        let broker = Some(v2::Broker { name: "broker-a".into(), ..Default::default() });
        let request = self.request(v2::ReceiveMessageRequest {
            group: self.group.clone(),
            message_queue: Some(v2::MessageQueue {
                topic: self.topic.clone(),
                id: -1,
                broker,
                ..Default::default()
            }),
            filter_expression: Some(v2::FilterExpression {
                r#type: v2::FilterType::Tag.into(),
                expression: "*".into(),
            }),
            batch_size,
            invisible_duration: invisible.try_into().ok(),
            long_polling_timeout: seconds(5).try_into().ok(),
            ..Default::default()
        });
        let mut replies = self.stub.clone().receive_message(request).await.unwrap().into_inner();
        let (mut code, mut deliveries) = (Code::Unspecified, Vec::new());
        while let Some(reply) = replies.message().await.unwrap() {
            match reply.content {
                Some(Content::Status(status)) => code = status.code(),
                Some(Content::Message(v2::Message {
                    system_properties: Some(system),
                    body,
                    ..
                })) => {
                    let label =
                        format!("{}@{}", str::from_utf8(&body).unwrap(), system.delivery_attempt());
                    deliveries.push(Delivery {
                        label,
                        handle: system.receipt_handle.unwrap(),
                        id: system.message_id,
                    });
                }
                _ => {}
            }
        }
        (code, deliveries)
    }

    /// The next batch that is not empty, invisible for a minute.
    pub async fn pop(&self, batch_size: i32) -> Vec<Delivery> {
        self.pop_for(batch_size, seconds(60)).await
    }

    pub async fn pop_for(&self, batch_size: i32, invisible: Duration) -> Vec<Delivery> {
        in_time(async {
            loop {
                match self.poll(batch_size, invisible).await {
                    (Code::Ok | Code::MessageNotFound, found) if found.is_empty() => {}
                    (Code::Ok, found) => return found,
                    (code, _) => panic!("{code:?}"),
                }
            }
        })
        .await
    }

    pub async fn assert_finds_nothing(&self) {
        assert_eq!(labels(&self.poll(32, seconds(60)).await.1), [""; 0]);
    }

    pub async fn ack(&self, Delivery { id, handle, .. }: &Delivery) -> Code {
        let entry = v2::AckMessageEntry {
            message_id: id.clone(),
            receipt_handle: handle.clone(),
            lite_topic: None,
        };
        let request = v2::AckMessageRequest {
            group: self.group.clone(),
            topic: self.topic.clone(),
            entries: vec![entry],
        };
        self.stub
            .clone()
            .ack_message(self.request(request))
            .await
            .unwrap()
            .into_inner()
            .status
            .unwrap()
            .code()
    }

    /// Gives the delivery with its new handle.
    pub async fn hide(&self, delivery: &Delivery, time: Duration, suspend: bool) -> Delivery {
        let request = self.request(v2::ChangeInvisibleDurationRequest {
            group: self.group.clone(),
            topic: self.topic.clone(),
            receipt_handle: delivery.handle.clone(),
            invisible_duration: time.try_into().ok(),
            message_id: delivery.id.clone(),
            suspend: Some(suspend),
            lite_topic: None,
        });
        let reply =
            self.stub.clone().change_invisible_duration(request).await.unwrap().into_inner();
        assert_eq!(reply.status.unwrap().code(), Code::Ok);
        Delivery { handle: reply.receipt_handle, ..delivery.clone() }
    }

    pub async fn nack(&self, delivery: &Delivery) {
        self.hide(delivery, Duration::ZERO, false).await;
    }
}

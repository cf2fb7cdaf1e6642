//! A push consumer's prefetch on a paused clock. No proxy is connected, so every RPC times out.

use tokio::time::sleep;

use std::sync::Mutex;

use super::*;
use crate::config::{ClientType, Filter};
use crate::consumer::sources::new_source;
use crate::runtime::lock;
use crate::session::{MessageQueue, Target, offline_cluster};
use crate::wire::v2;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

struct Scene {
    cluster: Arc<Cluster>,
    prefetch: Arc<Prefetch<Dispatcher>>,
    start: Instant,
    /// The messages that the listener was called with, and the warnings.
    calls: Arc<Mutex<Vec<String>>>,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl Scene {
    /// A consumer with one listener slot that has just popped `ids`. Each call takes `call_time`.
    async fn new(ids: &[&str], call_time: Duration) -> Self {
        let options = [("group", "g"), ("topic", "orders"), ("consumption-thread-count", "1")];
        let cluster = offline_cluster(ClientType::PushConsumer, &options);
        let (calls, warnings) = <(Arc<Mutex<Vec<_>>>, Arc<Mutex<Vec<_>>>)>::default();
        let (called, warned) = (calls.clone(), warnings.clone());
        cluster
            .client
            .reporter
            .logs
            .add(move |log| lock(&warned).push(log.message.clone()))
            .detach();
        let listener = AsyncCallback::non_blocking(move |message: ReceivedMessage| {
            lock(&called).push(message.message_id().to_owned());
            sleep(call_time).map(|()| ConsumeResult::Success)
        });
        let prefetch = Prefetch::new(&cluster.client, Dispatcher::new(Listener::Single(listener)));
        prefetch.start(&cluster);

        let queue = MessageQueue {
            broker: "broker".to_owned(),
            broker_id: 0,
            id: 0,
            readable: true,
            writable: true,
            endpoints: cluster.config().options().endpoints.clone(),
            message_types: Vec::new(),
        };
        let target = Target { queue, link: cluster.links.access.clone() };
        let (source, mut messages) =
            (&new_source("orders", &Filter::tag("*"), &target, false), Vec::new());
        for id in ids {
            let mut message = v2::Message::default();
            message.system_properties.get_or_insert_default().message_id = (*id).to_owned();
            messages.push(ReceivedMessage::decode(message, 0, source.origin.clone(), 1).await);
        }
        let arrival = Arrival { messages, source, invisible: MINUTE, is_fifo: false };
        prefetch.update(&cluster, |state| Dispatcher::accept(&prefetch, &cluster, state, arrival));
        Self { cluster, prefetch, start: Instant::now(), calls, warnings }
    }

    /// At this time since the pop: the messages held, and the listener's successes and failures.
    async fn at(&self, time: Duration) -> [u64; 3] {
        tokio::time::sleep_until(self.start + time).await;
        let totals = self.cluster.client.metrics.totals.snapshot();
        [totals.cached_messages, totals.consumed, totals.consume_failures]
    }
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_never_returns_has_failed_after_three_hours() {
    let scene = Scene::new(&["a"], 24 * HOUR).await;
    assert_eq!(scene.at(3 * HOUR - Duration::from_secs(1)).await, [1, 0, 0]);
    assert_eq!(scene.at(3 * HOUR + Duration::from_secs(1)).await, [1, 0, 1]);
    assert_eq!(scene.at(3 * HOUR + 6 * MINUTE).await, [0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn an_ack_is_retried_for_five_minutes_and_then_given_up_with_a_warning() {
    let scene = Scene::new(&["a"], Duration::ZERO).await;
    assert_eq!(scene.at(5 * MINUTE - Duration::from_secs(1)).await, [1, 1, 0]);
    assert_eq!(*lock(&scene.warnings), [""; 0]);
    assert_eq!(scene.at(5 * MINUTE + Duration::from_secs(10)).await, [0, 1, 0]);
    assert!(lock(&scene.warnings)[0].starts_with("message a may be delivered again"));
}

#[tokio::test(start_paused = true)]
async fn a_stuck_listener_lets_go_of_the_messages_behind_it_and_never_sees_them() {
    let scene = Scene::new(&["a", "b", "c"], HOUR).await;
    assert_eq!(scene.at(Duration::from_secs(20)).await, [3, 0, 0]);
    assert_eq!(scene.at(2 * MINUTE).await, [1, 0, 0]);
    assert_eq!(scene.at(2 * HOUR).await, [0, 1, 0]);
    assert_eq!(*lock(&scene.calls), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_close_starts_only_the_calls_that_it_expects_to_finish() {
    let scene = Scene::new(&["a", "b", "c", "d", "e"], Duration::from_secs(4)).await;
    // The second call has begun. The estimate for the third is 9 s, and for the fourth 13 s.
    scene.at(Duration::from_secs(5)).await;
    scene.prefetch.close(&scene.cluster, Instant::now() + Duration::from_secs(13)).await;
    assert_eq!(*lock(&scene.calls), ["a", "b", "c"]);
}

//! Admission on a paused clock, with the test in the sender's place.

use tokio::sync::mpsc;

use super::*;
use crate::config::ClientType;
use crate::producer::completion::{PendingSend, SendReceipt};
use crate::session::offline_cluster;

const SEND_TIMEOUT: Duration = Duration::from_secs(300);

impl MessageSink for mpsc::UnboundedSender<PendingMessage> {
    fn send(&self, message: PendingMessage) {
        let _ = mpsc::UnboundedSender::send(self, message);
    }

    fn flush(&self) {}
}

/// A producer whose buffer holds two messages.
struct Scene {
    cluster: Arc<Cluster>,
    admission: Arc<Admission>,
    sending: mpsc::UnboundedReceiver<PendingMessage>,
}

impl Scene {
    fn new() -> Self {
        let options = [("buffer.max-messages", "2"), ("send-timeout", "5m")];
        let cluster = offline_cluster(ClientType::Producer, &options);
        let (sink, sending) = mpsc::unbounded_channel();
        let admission = Arc::new(Admission::new(cluster.client.clone(), Box::new(sink)));
        Self { cluster, admission, sending }
    }

    fn submit(&self, group: Option<&str>) -> PendingSend {
        self.try_submit(group).unwrap()
    }

    fn try_submit(&self, group: Option<&str>) -> Result<PendingSend> {
        let topic = Arc::<str>::from("orders");
        let group = group.map(|group| (topic.clone(), group.to_owned()));
        let metrics = self.cluster.client.metrics.topic(&topic);
        let message = PreparedMessage { topic, metrics, size: 1, group, message: Box::default() };
        let (completion, pending) = PendingSend::new();
        self.admission.submit(&self.cluster, message, WhenFull::Wait, || Ok(completion))?;
        Ok(pending)
    }

    /// Confirms the oldest message that is sending, with its number as its offset.
    fn confirm_next(&mut self) {
        let mut message = self.sending.try_recv().unwrap();
        let (message_id, topic, recall_handle) = Default::default();
        let receipt =
            SendReceipt { message_id, topic, offset: message.number as i64, recall_handle };
        message.finish(Ok(Sent { receipt, handle: None }));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_room_fails_after_send_timeout_without_a_confirmation() {
    let (scene, start) = (Scene::new(), Instant::now());
    let [_first, _second, third] = [None; 3].map(|group| scene.submit(group));
    assert_eq!(third.await.unwrap_err().kind(), ErrorKind::BufferFull);
    assert_eq!((start.elapsed(), scene.sending.len()), (SEND_TIMEOUT, 2));
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_only_slow_keeps_its_queue_and_its_order_for_hours() {
    let mut scene = Scene::new();
    let sends = [None; 40].map(|group| scene.submit(group));
    for (send, number) in sends.into_iter().zip(1..) {
        sleep(SEND_TIMEOUT - Duration::from_secs(1)).await;
        scene.confirm_next();
        assert_eq!(send.await.unwrap().offset, number);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_fifo_message_fails_those_queued_or_waiting_behind_it_and_no_later_one() {
    let mut scene = Scene::new();
    let [_first, queued, waiting] = [Some("group"); 3].map(|group| scene.submit(group));
    assert_eq!(scene.sending.len(), 1);
    scene.sending.try_recv().unwrap().finish(Err(Error::new(ErrorKind::Server, "no disk")));
    for skipped in [queued, waiting] {
        assert!(skipped.await.unwrap_err().message().contains("an earlier message of its group"));
    }
    let later = scene.submit(Some("group"));
    scene.confirm_next();
    assert_eq!(later.await.unwrap().offset, 4);
}

#[tokio::test(start_paused = true)]
async fn a_close_waits_until_its_deadline_and_counts_what_waits_for_room() {
    let mut scene = Scene::new();
    let _sends = [None; 5].map(|group| scene.submit(group));
    scene.confirm_next();
    assert_eq!(scene.admission.unsent(), 4);
    let deadline = Instant::now() + Duration::from_secs(10);
    let error = scene.admission.clone().drain(scene.cluster.clone(), deadline).await.unwrap_err();
    assert!(error.message().starts_with("closed with 4 messages not sent"), "{error}");
    assert_eq!(Instant::now(), deadline);
}

#[tokio::test(start_paused = true)]
async fn a_send_that_loses_the_race_with_a_close_is_not_accepted() {
    let mut scene = Scene::new();
    let _sent = scene.submit(None);
    let deadline = Instant::now() + Duration::from_secs(10);
    let mut close = scene.admission.clone().drain(scene.cluster.clone(), deadline);
    assert!((&mut close).now_or_never().is_none());
    assert_eq!(scene.try_submit(None).err().map(|error| error.kind()), Some(ErrorKind::Closed));
    scene.confirm_next();
    close.await.unwrap();
}

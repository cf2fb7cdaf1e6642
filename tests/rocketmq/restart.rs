//! Killing the proxy and starting it again. No other test can share the server meanwhile.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::future::join_all;
use rmqcore::{ClientType, ConsumeResult, Event, Producer, SimpleConsumer};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Duration, sleep, timeout};

use crate::support::*;

#[tokio::test]
async fn settings_are_resent_within_five_seconds_of_the_port_opening() {
    let place = Place::new("rust-resend");
    let config = place.config(ClientType::PushConsumer);
    let mut listening = Listening::start(&config, |_| ConsumeResult::Success).await;
    let producer = place.producer().await;
    let (sender, mut accepted) = mpsc::unbounded_channel();
    for session in [&*producer, &*listening.consumer] {
        let sender = sender.clone();
        let listener = move |event: &Event| {
            if let Event::Connected { .. } = event {
                let _ = sender.send(Instant::now());
            }
        };
        session.on_event(listener).unwrap().detach();
    }

    server(&["kill", "proxy-a"]).await;
    let port_opens = async {
        while TcpStream::connect(variable("RMQ_TEST_ENDPOINT")).await.is_err() {
            sleep(Duration::from_millis(10)).await;
        }
        Instant::now()
    };
    let (_, opened_at) = tokio::join!(server(&["restart", "proxy-a"]), port_opens);
    for _ in 0..2 {
        let wait = in_time("accepted Settings", accepted.recv()).await.unwrap() - opened_at;
        println!("the proxy accepted the Settings {wait:?} after its port opened");
        assert!(wait < seconds(5));
    }

    let receipt = producer.send(place.message("after")).await.unwrap();
    assert_eq!(listening.next_call().await.0.message_id(), receipt.message_id);
    listening.close().await;
}

/// Like an application, it takes an outage in its stride.
async fn keep_receiving(
    consumer: SimpleConsumer,
    received: Arc<Mutex<BTreeSet<(String, String)>>>,
) {
    loop {
        match consumer.receive(32).await {
            Ok(messages) => {
                let seen =
                    messages.iter().map(|message| (message.message_id().to_owned(), text(message)));
                received.lock().unwrap().extend(seen);
                // One that fails comes again.
                let _ = consumer.ack_many(&messages).await;
            }
            Err(error) => assert!(error.is_retriable(), "{error}"),
        }
    }
}

#[tokio::test]
async fn through_a_crash_every_send_completes_once_and_every_confirmed_one_arrives() {
    const AT_LEAST: usize = 20_000;
    let place = Place::new("rust-crash");
    // A restarted broker may not have registered its topics again yet.
    let producer = Producer::new(place.config(ClientType::Producer).build().unwrap()).unwrap();
    eventually("the topic's route", async || producer.start().await.is_ok()).await;
    let mut config = place.config(ClientType::SimpleConsumer);
    let consumer = consumer(config.set("invisible-duration", "10s")).await;
    let received = Arc::default();
    let receiving = tokio::spawn(keep_receiving(consumer.clone(), Arc::clone(&received)));

    let started = Instant::now();
    let has_crashed = AtomicBool::new(false);
    let send = async {
        let mut pending = Vec::new();
        // However fast the machine is, sends are under way at the crash.
        while pending.len() < AT_LEAST || !has_crashed.load(Relaxed) {
            let message = place.message(pending.len().to_string());
            pending.push(producer.enqueue(message).await.unwrap());
            tokio::task::yield_now().await;
        }
        join_all(pending).await
    };
    let crash = async {
        while producer.statistics().sent < AT_LEAST as u64 / 4 {
            sleep(Duration::from_millis(10)).await;
        }
        server(&["kill", "proxy-a"]).await;
        has_crashed.store(true, Relaxed);
        server(&["restart", "proxy-a"]).await;
    };
    let (results, ()) = timeout(2 * PATIENCE, async { tokio::join!(send, crash) }).await.unwrap();

    let confirmed = results
        .iter()
        .enumerate()
        .filter_map(|(n, result)| Some((result.as_ref().ok()?.message_id.clone(), n.to_string())));
    let confirmed = BTreeSet::from_iter(confirmed);
    let (totals, count) = (producer.statistics(), confirmed.len() as u64);
    println!("sent in {:?}: {totals:?}", started.elapsed());
    assert_eq!((totals.sent, totals.send_failures), (count, results.len() as u64 - count));
    assert_eq!(BTreeSet::from_iter(confirmed.iter().map(|(id, _)| id)).len(), confirmed.len());
    assert_eq!((totals.buffered_messages, totals.buffered_bytes), (0, 0));
    assert!(totals.disconnects > 0);
    // An outage shorter than `send-timeout` fails no send.
    assert_eq!(results.iter().find(|result| result.is_err()), None);

    let missing = || confirmed.difference(&received.lock().unwrap()).count();
    let deadline = Instant::now() + PATIENCE;
    while missing() > 0 && Instant::now() < deadline && !receiving.is_finished() {
        sleep(Duration::from_millis(250)).await;
    }
    println!("received in {:?}: {:?}", started.elapsed(), consumer.statistics());
    assert_eq!(missing(), 0);
    receiving.abort();
    producer.close().await.unwrap();
    consumer.close().await.unwrap();
}

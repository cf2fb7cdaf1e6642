//! Only the application spends a message's delivery attempts.

use crate::scenario::*;
use crate::support::*;

/// Each good message came once, at attempt 1. Each poison message came at every attempt, and only
/// those are dead letters. Each message group came in the order sent.
async fn assert_no_attempt_is_wasted(scenario: Scenario) {
    let outcome = scenario.run(&mut Ours::default()).await;
    let mut wrong = outcome.attempts();
    wrong.retain(|body, attempts| {
        *attempts != Vec::from_iter(1..=if is_poison(body) { MAX_ATTEMPTS } else { 1 })
    });
    assert!(wrong.is_empty(), "attempts seen: {wrong:?}; dead letters: {:?}", outcome.dead_letters);
    let poison = outcome.sent.iter().map(body).filter(|body| is_poison(body));
    assert_eq!(outcome.dead_letters, poison.map(String::from).collect());

    for group in outcome.sent.iter().filter_map(|message| message.message_group()) {
        let members = outcome.sent.iter().filter(|message| message.message_group() == Some(group));
        let sent = Vec::from_iter(members.map(body));
        let mut seen = Vec::from_iter(outcome.deliveries.iter().map(|(body, _)| &**body));
        seen.retain(|body| sent.contains(body));
        seen.dedup();
        assert_eq!(seen, sent, "{group} is out of order");
    }
}

#[tokio::test]
async fn a_poison_message_takes_no_fifo_backlog_to_the_dead_letter_queue() {
    assert_no_attempt_is_wasted(FIFO_POISON).await;
}

#[tokio::test]
async fn a_slow_fifo_simple_consumer_sees_every_message_at_attempt_1() {
    assert_no_attempt_is_wasted(SLOW_FIFO_SIMPLE).await;
}

#[tokio::test]
async fn orderly_restarts_of_a_fifo_push_consumer_cost_no_attempt() {
    assert_no_attempt_is_wasted(FIFO_PUSH_RESTARTS).await;
}

/// A 5.3.3 broker counts an attempt for each message that a client releases.
#[tokio::test]
async fn a_slow_push_consumer_sees_attempt_1_even_on_an_old_broker() {
    assert_broker_b_is_old();
    assert_no_attempt_is_wasted(SLOW_PUSH).await;
}

#[tokio::test]
async fn a_push_consumer_dead_letters_only_what_its_listener_failed() {
    assert_no_attempt_is_wasted(PUSH_POISON).await;
}

#[tokio::test]
async fn a_fifo_push_consumer_dead_letters_only_what_its_listener_failed() {
    assert_no_attempt_is_wasted(FIFO_PUSH_POISON).await;
}

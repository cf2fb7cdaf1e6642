use std::time::Duration;

use super::{Client, MARKER, until};
use crate::config::{ClientType, Credentials, Filter, Update};
use crate::error::Error;
use crate::error::ErrorKind::{InvalidProperties, NotDynamic, PreconditionFailed, Rejected};
use crate::properties::ClientProperties;

#[tokio::test]
async fn a_dynamic_option_is_applied_then_committed() {
    let client = Client::producer("");
    let heard = client.record("request_timeout");
    client.dynamic.set("rocketmq.producer.requestTimeout", "PT0.5S").await.unwrap();
    client.dynamic.set("request-timeout", "500ms").await.unwrap();
    let committed = client.server.committed.lock().unwrap();
    assert_eq!((client.offers(), committed.len()), (1, 1));
    assert_eq!(committed[0].options().request_timeout, Duration::from_millis(500));
    assert_eq!(heard(), ["3s>500ms"]);
    let entry = client.dynamic.current().get("request-timeout").unwrap().unwrap();
    assert_eq!(
        (entry.source().to_string(), entry.overridden()[0].value()),
        ("runtime".into(), "3s")
    );
}

#[tokio::test]
async fn a_wrong_update_is_refused_before_the_server_hears_of_it() {
    let client = Client::producer("");
    for (update, kind, cause) in [
        (Update::set("endpoints", "a:1"), NotDynamic, "new client"),
        (Update::set("server.fifo", "true"), NotDynamic, "only the server"),
        (Update::set("tag", "a"), NotDynamic, "other client"),
        (Update::set("max-atempts", "1"), NotDynamic, "did you mean `max-attempts`"),
        (Update::unsubscribe("t"), NotDynamic, "producer"),
        (Update::set("max-attempts", "0"), PreconditionFailed, "from 1 to 100"),
        (Update::set("topics", "a b"), PreconditionFailed, "may hold only"),
        (Update::set("secret-key", "s"), PreconditionFailed, "needs `access-key`"),
        (Update::set("properties.1st", "x"), InvalidProperties, "1st"),
    ] {
        let error = client.dynamic.update([update]).await.unwrap_err();
        assert!(error.kind() == kind && error.message().contains(cause), "{error:?}");
    }
    assert_eq!((client.offers(), client.dynamic.overrides().len()), (0, 0));
}

#[tokio::test]
async fn the_servers_refusal_changes_nothing() {
    let client = Client::producer("topics=a");
    let (heard, refusal) = (client.record("topics"), Error::new(Rejected, "forbidden"));
    *client.server.refusal.lock().unwrap() = Some(refusal.clone());
    assert_eq!(client.dynamic.set("topics", "b").await, Err(refusal));
    assert_eq!((client.value("topics").unwrap().as_str(), heard()), ("a", vec![]));
    assert!(client.server.committed.lock().unwrap().is_empty());
}

#[tokio::test]
async fn what_changes_while_the_server_is_asked_survives_even_a_cancelled_caller() {
    let client = Client::producer("");
    client.dynamic.register("custom.n").await.unwrap();
    let fifo = client.record("server.fifo");
    let (gate, dynamic) = (client.server.gate.lock().await, client.dynamic.clone());
    let caller = tokio::spawn(async move { dynamic.set("topics", "t").await });
    until(|| client.offers() == 1).await;
    client.dynamic.set("custom.n", "1").await.unwrap();
    client.dynamic.set_server_values(vec![("server.fifo", "true".into())]);
    caller.abort();
    assert!(caller.await.unwrap_err().is_cancelled());
    assert_eq!(client.value("topics"), None);
    drop(gate);
    until(|| client.value("topics").is_some()).await;
    assert_eq!(["custom.n", "server.fifo"].map(|key| client.value(key).unwrap()), ["1", "true"]);
    client.dynamic.set_server_values(Vec::new());
    assert_eq!(fifo(), ["none>true", "true>none"]);
}

#[tokio::test]
async fn property_updates_also_hide_what_the_files_give() {
    let client = Client::producer("properties.app=a\nproperties.env=dev");
    let (dynamic, app) = (&client.dynamic, client.record("properties.app"));
    let only = ClientProperties::from_entries([("zone", "z")]).unwrap();
    dynamic.set("properties.extra", "1").await.unwrap();
    dynamic.update([Update::ReplaceProperties(only.clone())]).await.unwrap();
    assert_eq!(dynamic.current().properties(), &only);
    dynamic.delete("properties.app").await.unwrap();
    dynamic.update([Update::RemoveProperty("app".into())]).await.unwrap();
    assert_eq!(app(), ["a>none", "none>a", "a>none"]);
    assert_eq!(Vec::from_iter(dynamic.overrides().into_keys()), ["properties.zone"]);
}

#[tokio::test]
async fn subscriptions_come_and_go_whichever_way_they_were_given() {
    let client =
        Client::with_file(ClientType::PushConsumer, "topic=a\nsubscriptions.b.expression=x");
    let dynamic = &client.dynamic;
    let in_force = || Vec::from_iter(dynamic.current().options().subscriptions.clone());
    let unsubscribe = |topic: &str| Update::unsubscribe(topic);
    let subscribe = |topic: String| Update::subscribe(topic, Filter::sql92("n > 1"));
    dynamic.update([unsubscribe("a"), unsubscribe("b"), subscribe("c".into())]).await.unwrap();
    assert_eq!(in_force(), [("c".into(), Filter::sql92("n > 1"))]);
    assert_eq!(client.value("subscriptions.a.type"), None);
    let restore = Update::delete("subscriptions.a.expression");
    dynamic.update([unsubscribe("c"), restore, Update::set("tag", "paid")]).await.unwrap();
    assert_eq!(in_force(), [("a".into(), Filter::tag("paid"))]);

    let topics = || (0..5000).map(|n| format!("t{n}"));
    let churn = topics().flat_map(|topic| [subscribe(topic.clone()), unsubscribe(&topic)]);
    dynamic.update(churn).await.unwrap();
    let error = dynamic.update(topics().map(subscribe)).await.unwrap_err();
    assert!(error.message().contains("limit is 4096"), "{error}");
}

#[tokio::test]
async fn credentials_are_swapped_together_and_never_shown() {
    let client = Client::producer("access-key=a\nsecret-key=old\nsecurity-token=t");
    let (dynamic, heard) = (&client.dynamic, client.record("secret-key"));
    let new = Credentials::new("b", MARKER);
    let updates = [Update::Credentials(new.clone()), Update::set("secret-key", MARKER)];
    dynamic.update(updates.clone()).await.unwrap();
    assert_eq!(dynamic.current().options().credentials, Some(new));
    assert_eq!(heard(), ["******>******"]);
    let label = dynamic.set("properties.note", format!("is {MARKER}")).await.unwrap_err();
    let option = dynamic.set("max-attempts", MARKER).await.unwrap_err();
    let (config, overrides) = (dynamic.current(), dynamic.overrides());
    let (options, json) = (config.options(), config.to_json());
    let shown = format!("{updates:?}{dynamic:?}{options:?}{overrides:?}{json}{label}{option}");
    assert!(!shown.contains(MARKER), "{shown}");
}

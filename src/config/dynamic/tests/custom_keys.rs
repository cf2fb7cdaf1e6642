use std::future::pending;
use std::sync::{Arc, Mutex};

use super::{Client, MARKER, is_number, until};
use crate::config::Update;
use crate::error::ErrorKind::{AlreadyRegistered, Closed, NotDynamic, PreconditionFailed};

#[tokio::test]
async fn a_key_is_registered_once_and_before_it_is_used() {
    let Client { dynamic, .. } = &Client::producer("custom.rate=1");
    assert_eq!(dynamic.listen("custom.rate", |_| ()).unwrap_err().kind(), NotDynamic);
    assert_eq!(dynamic.set("custom.rate", "2").await.unwrap_err().kind(), NotDynamic);
    assert_eq!(dynamic.delete("custom.rate").await.unwrap_err().kind(), NotDynamic);
    dynamic.register("custom.rate").await.unwrap();
    for taken in ["custom.rate", "request-timeout"] {
        assert_eq!(dynamic.register(taken).await.unwrap_err().kind(), AlreadyRegistered);
    }
    assert!(dynamic.register("rate").await.unwrap_err().message().contains("`custom.`"));
    assert_eq!(dynamic.set("custom.Rate", "2").await.unwrap_err().kind(), NotDynamic);

    let keys = dynamic.keys();
    let flags = |key| keys.iter().find(|k| k.key == key).map(|k| (k.custom, k.operator_settable));
    assert_eq!(flags("custom.rate"), Some((true, true)));
    assert_eq!(flags("request-timeout"), Some((false, true)));
    assert_eq!(flags("secret-key"), Some((false, false)));
    assert_eq!((flags("endpoints"), flags("tag")), (None, None));
}

#[tokio::test]
async fn listeners_hear_each_real_change_once_and_delete_falls_back() {
    let client = Client::producer("custom.rate=1");
    let dynamic = &client.dynamic;
    for key in ["custom.rate", "custom.unset"] {
        dynamic.register(key).await.unwrap();
    }
    let (rate, unset) = (client.record("custom.rate"), client.record("custom.unset"));
    for value in ["1", "2", "2"] {
        dynamic.set("custom.rate", value).await.unwrap();
    }
    assert_eq!(dynamic.overrides(), [("custom.rate".into(), "2".into())].into());
    dynamic.set("custom.unset", "${x}").await.unwrap();
    for key in ["custom.rate", "custom.rate", "custom.unset"] {
        dynamic.delete(key).await.unwrap();
    }
    assert_eq!(rate(), ["1>2", "2>1"]);
    assert_eq!(unset(), ["none>${x}", "${x}>none"]);
    assert!(dynamic.overrides().is_empty());
    assert_eq!(client.offers(), 0);
}

#[tokio::test]
async fn a_veto_stops_the_whole_update_and_notifies_nobody() {
    let client = Client::producer("custom.rate=1");
    client.dynamic.register_validated("custom.rate", is_number).await.unwrap();
    let (rate, attempts) = (client.record("custom.rate"), client.record("max-attempts"));
    let updates = [Update::set("max-attempts", "9"), Update::set("custom.rate", "x")];
    let error = client.dynamic.update(updates).await.unwrap_err();
    assert_eq!(error.kind(), PreconditionFailed);
    assert_eq!(error.message(), "custom.rate: refused: x is not a number");
    assert_eq!((rate(), attempts(), client.offers()), (vec![], vec![], 0));
    assert!(client.dynamic.overrides().is_empty());
}

#[tokio::test]
async fn a_loaded_value_is_validated_at_registration() {
    let client = Client::producer(&format!(
        "custom.rate=x\naccess-key=a\nsecret-key={MARKER}\ncustom.url=u:${{secret-key}}"
    ));
    let error = client.dynamic.register_validated("custom.rate", is_number).await.unwrap_err();
    assert!(error.message().contains("client.properties:5: custom.rate: refused"), "{error}");
    client.dynamic.register("custom.rate").await.unwrap();
    let error = client.dynamic.register_validated("custom.url", is_number).await.unwrap_err();
    assert!(error.kind() == PreconditionFailed && !error.message().contains(MARKER), "{error}");
}

#[tokio::test]
async fn silence_and_panic_are_vetoes() {
    let Client { dynamic, .. } = &Client::producer("callback-timeout=20ms");
    dynamic.register_validated("custom.silent", |_| pending()).await.unwrap();
    dynamic.register_validated("custom.panics", |_| async { panic!("on purpose") }).await.unwrap();
    for key in ["custom.silent", "custom.panics"] {
        let error = dynamic.set(key, "1").await.unwrap_err();
        assert!(error.kind() == PreconditionFailed && error.message().contains("within 20ms"));
    }
}

#[tokio::test]
async fn a_silent_validator_blocks_nothing_else() {
    let client = Client::producer("");
    let asked = Arc::new(tokio::sync::Notify::new());
    let (dynamic, tell) = (client.dynamic.clone(), Arc::clone(&asked));
    let silent = move |_| {
        tell.notify_one();
        pending()
    };
    dynamic.register_validated("custom.silent", silent).await.unwrap();
    let updates = [Update::set("custom.silent", "1"), Update::set("max-attempts", "9")];
    let stuck = tokio::spawn(async move { dynamic.update(updates).await });
    asked.notified().await;
    client.dynamic.set("max-attempts", "4").await.unwrap();
    client.dynamic.register("custom.other").await.unwrap();
    client.dynamic.reload().await.unwrap();
    assert!(!stuck.is_finished());
}

#[tokio::test]
async fn validators_and_listeners_may_call_back() {
    let client = Client::producer("");
    let dynamic = client.dynamic.clone();
    let validator = move |value: String| {
        let dynamic = dynamic.clone();
        async move { dynamic.set("max-attempts", value).await.map_err(|e| e.to_string()) }
    };
    client.dynamic.register_validated("custom.n", validator).await.unwrap();
    let (own, seen) = (Arc::new(Mutex::new(None)), Arc::new(Mutex::new(Vec::new())));
    let (dynamic, slot, log) = (client.dynamic.clone(), Arc::clone(&own), Arc::clone(&seen));
    let once = client.dynamic.listen("custom.n", move |_| {
        log.lock().unwrap().push(dynamic.current().options().max_attempts);
        drop(dynamic.listen("topics", |_| ()).unwrap());
        drop(slot.lock().unwrap().take());
    });
    *own.lock().unwrap() = Some(once.unwrap());
    client.dynamic.set("custom.n", "7").await.unwrap();
    client.dynamic.set("custom.n", "8").await.unwrap();
    assert_eq!(*seen.lock().unwrap(), [Some(7)]);
}

#[tokio::test]
async fn concurrent_updates_are_heard_as_one_unbroken_chain() {
    let client = Client::producer("custom.n=start");
    client.dynamic.register("custom.n").await.unwrap();
    let heard = client.record("custom.n");
    let updates = (1..=50).map(|n: u32| {
        let option = n.is_multiple_of(2).then(|| Update::set("max-attempts", n.to_string()));
        client.dynamic.update(option.into_iter().chain([Update::set("custom.n", n.to_string())]))
    });
    futures_util::future::try_join_all(updates).await.unwrap();
    let mut last = "start".to_owned();
    for change in heard() {
        last = change.strip_prefix(&format!("{last}>")).expect("a gap in the chain").to_owned();
    }
    assert_eq!((heard().len(), Some(last)), (50, client.value("custom.n")));
}

#[tokio::test]
async fn keys_and_values_are_bounded() {
    let Client { dynamic, .. } = &Client::producer("");
    for n in 0..1024 {
        dynamic.register(format!("custom.k{n}")).await.unwrap();
    }
    assert!(dynamic.register("custom.more").await.unwrap_err().message().contains("1024"));
    let error = dynamic.set("custom.k0", "x".repeat(65 << 10)).await.unwrap_err();
    assert!(error.message().contains("64 KiB"));
}

#[tokio::test]
async fn close_releases_the_application_and_keeps_the_values_readable() {
    let client = Client::producer("");
    let (dynamic, held) = (client.dynamic.clone(), Arc::new(()));
    let captured = Arc::clone(&held);
    dynamic.set("max-attempts", "4").await.unwrap();
    dynamic.listen("topics", move |_| drop(Arc::clone(&captured))).unwrap().detach();
    let watcher = tokio::spawn(async move { dynamic.watch_files().await });
    client.dynamic.close();
    assert_eq!(Arc::strong_count(&held), 1);
    assert_eq!(client.dynamic.set("max-attempts", "5").await.unwrap_err().kind(), Closed);
    assert_eq!(client.dynamic.reload().await.unwrap_err().kind(), Closed);
    assert_eq!(client.dynamic.overrides()["max-attempts"], "4");
    until(|| watcher.is_finished()).await;
}

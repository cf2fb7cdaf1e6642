use std::fs;

use tempfile::TempDir;

use super::{Client, content, is_number, until};
use crate::config::{ClientType, Filter, Reloaded};
use crate::error::{Error, ErrorKind, Result};

impl Client {
    fn watched(self) -> Self {
        let dynamic = self.dynamic.clone();
        tokio::spawn(async move { dynamic.watch_files().await });
        self
    }

    fn reports(&self) -> Vec<Result<Reloaded>> {
        self.server.reloads.lock().unwrap().clone()
    }

    /// Saves five versions, and checks that each arrives and that nothing else does.
    async fn follows_five_saves(self, save: impl Fn(&Self, String)) {
        let client = self.watched();
        let heard = client.record("properties.version");
        for version in 1..=5 {
            save(&client, content(&format!("properties.version={version}")));
            until(|| heard().len() >= version).await;
        }
        assert_eq!(heard(), ["0>1", "1>2", "2>3", "3>4", "4>5"]);
        assert_eq!(
            client.server.committed.lock().unwrap()[4].properties().get("version"),
            Some("5")
        );
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_kubernetes_data_swap_reloads_every_time() {
    use std::os::unix::fs::symlink;
    let swap = |root: &std::path::Path, text: String| {
        let (old, new) =
            (fs::read_link(root.join("..data")), TempDir::new_in(root).unwrap().keep());
        fs::write(new.join("client.properties"), text).unwrap();
        symlink(new, root.join("..data_tmp")).unwrap();
        fs::rename(root.join("..data_tmp"), root.join("..data")).unwrap();
        old.into_iter().for_each(|old| fs::remove_dir_all(old).unwrap());
    };
    let directory = TempDir::new().unwrap();
    swap(directory.path(), content("properties.version=0"));
    symlink("..data/client.properties", directory.path().join("client.properties")).unwrap();
    let client = Client::in_directory(ClientType::Producer, directory);
    client.follows_five_saves(|client, text| swap(client.directory.path(), text)).await;
}

#[tokio::test]
async fn a_save_by_rename_reloads_every_time() {
    let save = |client: &Client, text| {
        fs::rename(client.path("client.properties"), client.path("client.properties~")).unwrap();
        fs::write(client.path("new"), text).unwrap();
        fs::rename(client.path("new"), client.path("client.properties")).unwrap();
    };
    Client::producer("properties.version=0").follows_five_saves(save).await;
}

#[tokio::test]
async fn truncate_then_write_reloads_every_time_and_never_applies_the_empty_file() {
    let directory = TempDir::new().unwrap();
    // The other file alone is a valid configuration, so only the emptiness can hold it back.
    fs::write(directory.path().join("client.properties"), content("")).unwrap();
    fs::write(directory.path().join("producer.properties"), "properties.version=0").unwrap();
    let client = Client::in_directory(ClientType::Producer, directory).watched();
    let heard = client.record("properties.version");
    for version in 1..=5 {
        fs::write(client.path("producer.properties"), "").unwrap();
        until(|| client.reports().len() == 2 * version - 1).await;
        assert!(client.reports().pop().unwrap().unwrap_err().message().contains("empty"));
        fs::write(client.path("producer.properties"), format!("properties.version={version}"))
            .unwrap();
        until(|| client.reports().len() == 2 * version).await;
    }
    assert_eq!(heard(), ["0>1", "1>2", "2>3", "3>4", "4>5"]);
    fs::remove_file(client.path("producer.properties")).unwrap();
    assert!(client.dynamic.reload().await.unwrap_err().message().contains("missing"));
}

#[tokio::test]
async fn a_broken_edit_keeps_every_value_and_reports_once() {
    let client = Client::producer("properties.version=1").watched();
    client.save("properties.version=2\nmax-attempts=many");
    until(|| !client.reports().is_empty()).await;
    // Time for many more polls, in which a second report would fail the test.
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    assert_eq!(client.value("properties.version").unwrap(), "1");
    client.save("properties.version=2\nmax-attempts=4");
    until(|| client.reports().last().is_some_and(Result::is_ok)).await;
    let [broken, fixed] = client.reports().try_into().unwrap();
    assert!(broken.unwrap_err().message().contains("client.properties:6: max-attempts"));
    assert_eq!(fixed.unwrap().changed, ["max-attempts", "properties.version"]);
}

#[tokio::test]
async fn a_rotated_secret_file_is_retried_until_the_server_knows_the_key() {
    let directory = TempDir::new().unwrap();
    let lines = content("access-key=a\nsecret-key=${file:secret}");
    fs::write(directory.path().join("client.properties"), lines).unwrap();
    fs::write(directory.path().join("secret"), "first\n").unwrap();
    let client = Client::in_directory(ClientType::Producer, directory);
    let refusal = Error::new(ErrorKind::Unauthorized, "unknown key");
    *client.server.refusal.lock().unwrap() = Some(refusal.clone());
    fs::write(client.path("secret"), "second\n").unwrap();
    let client = client.watched();
    until(|| client.offers() >= 3).await;
    *client.server.refusal.lock().unwrap() = None;
    until(|| client.reports().len() >= 2).await;
    let changed = Reloaded { changed: vec!["secret-key".into()], needs_restart: vec![] };
    assert_eq!(client.reports(), [Err(refusal), Ok(changed)]);
    let credentials = client.dynamic.current().options().credentials.clone().unwrap();
    assert_eq!(credentials.secret_key(), "second");
}

#[tokio::test]
async fn a_fixed_option_keeps_its_running_value_and_asks_for_a_restart() {
    let client = Client::with_file(ClientType::SimpleConsumer, "topic=a\ntag=x");
    client.save("topic=b\ntag=y\nendpoints=http://other:2\nawait-duration=9");
    let reloaded = client.dynamic.reload().await.unwrap();
    assert_eq!(reloaded.changed, ["await-duration"]);
    assert_eq!(reloaded.needs_restart, ["endpoints", "ssl-enabled", "tag", "topic"]);
    assert_eq!(client.reports(), [Ok(reloaded)]);
    let config = client.dynamic.current();
    assert_eq!(config.options().subscriptions, [("a".into(), Filter::tag("x"))].into());
    assert!(config.options().tls.is_some());
}

#[tokio::test]
async fn a_reload_passes_the_validators_even_under_an_override() {
    let client = Client::producer("custom.rate=1");
    client.dynamic.register_validated("custom.rate", is_number).await.unwrap();
    client.dynamic.set("custom.rate", "5").await.unwrap();
    client.save("custom.rate=x\nmax-attempts=9");
    let error = client.dynamic.reload().await.unwrap_err();
    assert!(error.message().contains("client.properties:5: custom.rate: refused"), "{error}");
    assert_eq!(client.value("max-attempts"), None);
    client.save("custom.rate=2");
    assert_eq!(client.dynamic.reload().await, Ok(Reloaded::default()));
    client.dynamic.delete("custom.rate").await.unwrap();
    assert_eq!((client.value("custom.rate").unwrap().as_str(), client.offers()), ("2", 0));
}

#[tokio::test]
async fn nothing_is_watched_unless_asked_for() {
    let client = Client::producer("reload-interval=0");
    assert!(futures_util::FutureExt::now_or_never(client.dynamic.watch_files()).is_some());
}

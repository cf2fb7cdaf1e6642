//! Pulls and offsets.

use std::time::SystemTime;

use rmqcore::{ErrorKind, Position};

use super::*;

#[tokio::test]
async fn a_pull_seeks_and_commits_and_a_group_goes_on_from_there() {
    let server = Server::with_brokers(1);
    let (topic, group) = tokio::join!(server.topic("NORMAL", 1), server.group(""));
    let messages =
        |bodies: &[&'static str]| Vec::from_iter(bodies.iter().map(|it| Message::new(&topic, *it)));
    send(&server, messages(&["0", "1"])).await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    let between = SystemTime::now();
    send(&server, messages(&["2", "3"])).await;

    let reader = puller(&server, &group, &topic, Filter::tag("*")).await;
    let all = pull(&reader, 4).await;
    assert_eq!(Vec::from_iter(all.iter().map(ReceivedMessage::queue_offset)), [0, 1, 2, 3]);
    let queue = all[0].queue();
    assert_eq!(reader.bounds(&queue).await.unwrap(), 0..4);
    assert_eq!(reader.committed(&queue).await.unwrap(), None);
    assert_eq!(reader.offset_at(&queue, between).await.unwrap(), 2);
    assert_eq!(reader.offset_at(&queue, between + seconds(3600)).await.unwrap(), 4);
    let past_the_end = reader.seek_all(Position::Offset(5)).await.unwrap_err();
    assert_eq!(past_the_end.kind(), ErrorKind::OffsetOutOfRange);
    reader.seek_all(Position::Offset(2)).await.unwrap();
    assert_eq!(bodies(&pull(&reader, 1).await), ["2"]);
    reader.commit().await.unwrap();
    assert_eq!(reader.committed(&queue).await.unwrap(), Some(3));

    let member = consumer(&server, &group, &topic, Filter::tag("*")).await;
    assert_eq!(bodies(&take(&member, 1).await), ["3"]);
    assert_eq!(reader.committed(&queue).await.unwrap(), Some(4));
    assert_eq!(reader.members().await.unwrap(), [member.client_id()]);
}

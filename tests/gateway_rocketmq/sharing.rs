//! Clients that share one connection to the proxy.

use rmqcore::wire::v2::Code;

use crate::authority::{TOPIC, member, signed};
use crate::server::{credentials, gateway};
use crate::support::listed_ids;
use crate::support::raw::{RawClient, producer};

#[tokio::test]
async fn a_neighbour_neither_borrows_a_clients_rights_nor_ends_its_session() {
    let gateway = gateway(&["--share-upstream-after", "0"]).await;
    let client = member(gateway.listen, "sharer").await;
    let mut session = client.session(producer(TOPIC, &[])).await;
    assert_eq!(client.send(TOPIC, b"x").await.unwrap().code(), Code::Ok);

    let access_key = credentials().unwrap_or_default().0;
    let neighbour =
        signed(RawClient::connect(gateway.listen, "neighbour").await, &access_key, "wrong");
    let expected = if credentials().is_some() { Code::Unauthorized } else { Code::Ok };
    assert_eq!(neighbour.route(TOPIC).await.unwrap().status.unwrap().code(), expected);
    // From below the proxy's limit on headers to well above it, in bytes that HPACK lengthens too.
    for (byte, kib) in ["x", "\\"].into_iter().flat_map(|byte| (1..12).map(move |kib| (byte, kib)))
    {
        let _ = neighbour.clone().with("x-large", &byte.repeat(kib << 10)).route(TOPIC).await;
    }
    session.update(producer(TOPIC, &[("still", "here")])).await;
    assert_eq!(listed_ids(gateway.admin).await, ["sharer"]);
}

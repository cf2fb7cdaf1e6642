use rmqcore::wire::v2;
use rmqcore::{ClientType, Config, Message, Producer};

use crate::scripted::{Proxy, Wait};

#[test]
fn a_producer_sends_across_a_restart() {
    let proxy = Proxy::start();
    let mut config = Config::builder(ClientType::Producer);
    config.set("endpoints", proxy.address()).set("ssl-enabled", "false").set("topics", "orders");
    let producer = Producer::new(config.build().unwrap()).unwrap();
    producer.start().wait().unwrap();
    proxy.restart();
    proxy.wait_for_count::<v2::Settings>(2);
    producer.send(Message::new("orders", "paid")).wait().unwrap();
    producer.close().wait().unwrap();
    assert_eq!(proxy.stored().len(), 1);
}

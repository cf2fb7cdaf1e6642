//! Any text as a list of addresses. Parsing resolves no name.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use rmqcore::{ClientType, Config, Endpoints, ErrorKind};

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let parsed = text.parse::<Endpoints>();
    let config = Config::builder(ClientType::Producer).set("endpoints", &*text).build();
    let as_option = config.map(|c| c.get("endpoints").unwrap().unwrap().value().to_owned());
    assert_eq!(as_option.ok(), parsed.as_ref().map(Endpoints::to_string).ok());

    // What the standard library reads, we read alike. A zone has no form in RocketMQ's Settings.
    if let Ok(known) = text.parse::<SocketAddr>()
        && known.port() != 0
        && !text.contains('%')
    {
        assert_eq!(parsed.as_ref().unwrap().to_string(), known.to_string());
    }
    match parsed {
        Ok(endpoints) => assert_usable(&endpoints),
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::InvalidArgument);
            let message = error.message();
            assert!(!message.contains(char::is_control) && message.len() < 8 << 10, "{message:?}");
            // What comes before an `@` may be a password.
            assert!(!text.contains('@') || !message.contains('"'), "{message}");
        }
    }
}

fn assert_usable(endpoints: &Endpoints) {
    assert_eq!(endpoints.to_string().parse().as_ref(), Ok(endpoints));
    let addresses = endpoints.addresses();
    assert!((1..=64).contains(&addresses.len()));
    assert_eq!(BTreeSet::from_iter(addresses).len(), addresses.len());
    for address in addresses {
        let host = address.host();
        let is_in_a_name = |b: u8| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b'_');
        assert!(host.parse::<IpAddr>().is_ok() || host.bytes().all(is_in_a_name), "{host:?}");
        assert!((1..=253).contains(&host.len()) && address.port() != 0);
    }
}

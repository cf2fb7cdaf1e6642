//! Addresses of proxies: the one parser, and their wire form.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use crate::error::{Error, ErrorKind, Result, printable};
use crate::wire::v2;

const MAX_ADDRESSES: usize = 64;
const MAX_HOST_LENGTH: usize = 253;
const NAME_SERVER_PORT: u16 = 9876;

/// One `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    fn new(host: &str, port: u16) -> Option<Self> {
        let is_name = (1..=MAX_HOST_LENGTH).contains(&host.len())
            && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
        let host = match host.parse::<Ipv6Addr>() {
            Ok(ip) => ip.to_string(),
            Err(_) if is_name => host.to_ascii_lowercase(),
            Err(_) => return None,
        };
        Some(Self { host, port })
    }

    /// A lower-case name or an IP address, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether this is probably RocketMQ's name server, given in place of its proxy.
    pub(crate) fn is_name_server_port(&self) -> bool {
        self.port == NAME_SERVER_PORT
    }

    /// Whether traffic to it stays on this machine.
    #[cfg(feature = "gateway")]
    pub(crate) fn is_loopback(&self) -> bool {
        let is_loopback = |ip: IpAddr| ip.to_canonical().is_loopback();
        self.host == "localhost" || self.host.parse().is_ok_and(is_loopback)
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        let (host, port) = match text.rsplit_once(':') {
            Some(parts) if !text.ends_with(']') => parts,
            _ => return Err("has no port; write host:port (a proxy listens on 8081 by default)"),
        };
        let port = port.parse().ok().filter(|port| *port != 0);
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(bracketed) => bracketed,
            None if host.contains(':') => {
                return Err(
                    "has several colons; separate addresses with `;` and write IPv6 as [::1]:8081",
                );
            }
            None => host,
        };
        Self::new(host, port.ok_or("needs a port from 1 to 65535, with nothing after it")?)
            .ok_or("needs a host name or an IP address before its port")
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse::<Endpoints>()?.addresses() {
            [address] => Ok(address.clone()),
            _ => Err(invalid("write one host:port")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// Interchangeable addresses: any one that answers is enough. Never empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoints(Vec<Address>);

impl Endpoints {
    /// The addresses, in the order given and without repeats.
    pub fn addresses(&self) -> &[Address] {
        &self.0
    }

    /// Also tells whether the list asks for TLS, if it has `http://` or `https://` prefixes.
    pub(crate) fn parse_with_scheme(list: &str) -> Result<(Self, Option<bool>)> {
        // Before the split, or an error would quote a password up to its first comma.
        if list.contains('@') {
            return Err(invalid("an address cannot hold `@`; credentials have their own options"));
        }
        let mut addresses = Vec::new();
        let mut wants_tls = None;
        for item in list.split([';', ',']).map(str::trim).filter(|item| !item.is_empty()) {
            let refuse = |why: &str| invalid(format!("address \"{}\" {why}", printable(item)));
            let rest = match item.split_once("://") {
                None => item,
                Some((scheme, rest)) => {
                    let tls = scheme.eq_ignore_ascii_case("https");
                    if !tls && !scheme.eq_ignore_ascii_case("http") {
                        return Err(refuse("may start only with http:// or https://"));
                    }
                    if wants_tls.replace(tls) == Some(!tls) {
                        return Err(refuse("mixes http:// and https:// in one list"));
                    }
                    rest.strip_suffix('/').unwrap_or(rest)
                }
            };
            addresses.push(Address::parse(rest).map_err(refuse)?);
        }
        Ok((Self::new(addresses)?, wants_tls))
    }

    fn new(addresses: Vec<Address>) -> Result<Self> {
        match addresses.len() {
            0 => return Err(invalid("no address is given; write host:port")),
            1..=MAX_ADDRESSES => {}
            count => {
                return Err(invalid(format!("{count} addresses; the limit is {MAX_ADDRESSES}")));
            }
        }
        let mut distinct = Vec::with_capacity(addresses.len());
        for address in addresses {
            if !distinct.contains(&address) {
                distinct.push(address);
            }
        }
        Ok(Self(distinct))
    }

    /// The same addresses in an order that does not depend on who listed them.
    pub(crate) fn sorted(&self) -> Self {
        let mut sorted = self.clone();
        sorted.0.sort();
        sorted
    }

    /// The same hosts, at another port.
    pub(crate) fn with_port(&self, port: u16) -> Self {
        let moved = self.0.iter().map(|address| Address { port, ..address.clone() });
        Self(BTreeSet::from_iter(moved).into_iter().collect())
    }

    /// `None` if there is no other address.
    pub(crate) fn without(&self, address: &Address) -> Option<Self> {
        Self::new(self.0.iter().filter(|own| *own != address).cloned().collect()).ok()
    }

    pub(crate) fn from_wire(endpoints: &v2::Endpoints) -> Result<Self> {
        let read = |v2::Address { host, port }: &v2::Address| {
            let port = u16::try_from(*port).ok().filter(|port| *port != 0);
            port.and_then(|port| Address::new(host.trim_matches(['[', ']']), port))
                .ok_or_else(|| invalid(format!("bad address or port for \"{}\"", printable(host))))
        };
        Self::new(endpoints.addresses.iter().map(read).collect::<Result<_>>()?)
    }

    pub(crate) fn to_wire(&self) -> v2::Endpoints {
        let all = |is: fn(&IpAddr) -> bool| {
            self.0.iter().all(|address| address.host.parse().is_ok_and(|ip| is(&ip)))
        };
        let scheme = match (all(IpAddr::is_ipv4), all(IpAddr::is_ipv6)) {
            (true, _) => v2::AddressScheme::IPv4,
            (_, true) => v2::AddressScheme::IPv6,
            _ => v2::AddressScheme::DomainName,
        };
        let write = |a: &Address| v2::Address { host: a.host.clone(), port: a.port.into() };
        v2::Endpoints { scheme: scheme.into(), addresses: self.0.iter().map(write).collect() }
    }
}

impl FromStr for Endpoints {
    type Err = Error;

    /// Reads a list split by `;` or `,`.
    fn from_str(list: &str) -> Result<Self> {
        Ok(Self::parse_with_scheme(list)?.0)
    }
}

impl fmt::Display for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Address::to_string).collect::<Vec<_>>().join(";"))
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_write_them() {
        use v2::AddressScheme::{DomainName, IPv4, IPv6};
        for (text, plain, tls, scheme) in [
            ("Proxy.Example:8081", "proxy.example:8081", None, DomainName),
            (" 10.0.0.2:1 , 10.0.0.1:2;10.0.0.2:1; ", "10.0.0.2:1;10.0.0.1:2", None, IPv4),
            ("[0:0::1]:8081", "[::1]:8081", None, IPv6),
            ("HTTPS://a:443/;b:443", "a:443;b:443", Some(true), DomainName),
            ("http://my_proxy:80,[::1]:80", "my_proxy:80;[::1]:80", Some(false), DomainName),
        ] {
            let (endpoints, wants_tls) = Endpoints::parse_with_scheme(text).unwrap();
            assert_eq!((endpoints.to_string().as_str(), wants_tls), (plain, tls));
            assert_eq!(endpoints.to_wire().scheme(), scheme);
            assert_eq!(Endpoints::from_wire(&endpoints.to_wire()), Ok(endpoints));
        }
    }

    #[test]
    fn a_bad_list_is_refused_with_its_cause() {
        for (text, cause) in [
            (" ; ", "no address"),
            ("proxy", "no port"),
            ("[::1]", "no port"),
            ("::1:8081", "[::1]:8081"),
            ("a:1 b:2", "separate addresses"),
            ("a:0", "1 to 65535"),
            ("a:65536", "1 to 65535"),
            ("http://a:1/path", "nothing after it"),
            (":8081", "host name"),
            ("grpc://a:1", "http:// or https://"),
            ("http://a:1;https://b:1", "mixes"),
            ("https://user:hunter2@a:1", "credentials"),
            ("https://user:hunter2,x@a:1", "credentials"),
            (&"a:1;".repeat(65), "limit is 64"),
        ] {
            let message = text.parse::<Endpoints>().unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{text}: {message}");
        }
    }
}

//! Who a client is: its id, and the signed headers that say so.

use std::hash::{BuildHasher, RandomState};
use std::process;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;
use ring::hmac;
use uuid::Uuid;

use crate::config::Credentials;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;
use crate::settings::UserAgent;
use crate::sys;
use crate::wire::v1;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-mq-request-id");

/// For ids and jitter, not for secrets. A forked child inherits the keys, so the pid and the
/// time go in as well.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one((process::id(), Timestamp::now()))
}

/// One client instance, as the server knows it.
pub(crate) struct Identity {
    client_id: String,
    fixed_headers: HeaderMap,
    request_prefix: u64,
    requests: AtomicU64,
    last_signed: Mutex<Option<Signed>>,
}

/// A signature covers only the time, in seconds, so it serves every RPC of that second.
struct Signed {
    second: i64,
    credentials: Option<Credentials>,
    headers: HeaderMap,
}

impl Identity {
    pub(crate) fn new(user_agent: &UserAgent, namespace: &str) -> Result<Self> {
        static INSTANCES: AtomicU64 = AtomicU64::new(0);
        let client_id = client_id(&sys::host_name(), INSTANCES.fetch_add(1, Ordering::Relaxed));
        let mut fixed_headers = HeaderMap::from_iter([
            (CONTENT_TYPE, HeaderValue::from_static("application/grpc")),
            (TE, HeaderValue::from_static("trailers")),
            (HeaderName::from_static("x-mq-protocol"), HeaderValue::from_static("v2")),
        ]);
        for (name, value) in [
            ("x-mq-client-id", client_id.as_str()),
            ("x-mq-language", user_agent.language_header()),
            ("x-mq-client-version", user_agent.version()),
            ("x-mq-namespace", namespace),
        ] {
            fixed_headers.insert(name, header_value(name, value)?);
        }
        Ok(Self {
            client_id,
            fixed_headers,
            request_prefix: random(),
            requests: AtomicU64::new(0),
            last_signed: Mutex::default(),
        })
    }

    pub(crate) fn client_id(&self) -> &str {
        &self.client_id
    }

    /// The headers for one RPC to a gateway beside the cluster, which never gets a signature: it
    /// could replay one for good.
    pub(crate) fn gateway_headers(&self, token: Option<&str>) -> Result<HeaderMap> {
        let mut headers = self.headers(None)?;
        headers.insert(v1::BESIDE_HEADER, HeaderValue::from_static("1"));
        if let Some(token) = token {
            let mut value = header_value(v1::CLIENT_TOKEN_HEADER, token)?;
            value.set_sensitive(true);
            headers.insert(v1::CLIENT_TOKEN_HEADER, value);
        }
        Ok(headers)
    }

    /// The headers for one RPC, signed now.
    pub(crate) fn headers(&self, credentials: Option<&Credentials>) -> Result<HeaderMap> {
        let now = Timestamp::now();
        let mut last = lock(&self.last_signed);
        let mut headers = match &*last {
            Some(it) if it.second == now.as_second() && it.credentials.as_ref() == credentials => {
                it.headers.clone()
            }
            _ => {
                let (second, headers) = (now.as_second(), self.sign(credentials, now)?);
                last.insert(Signed { second, credentials: credentials.cloned(), headers })
                    .headers
                    .clone()
            }
        };
        let request =
            Uuid::from_u64_pair(self.request_prefix, self.requests.fetch_add(1, Ordering::Relaxed));
        let mut buffer = Uuid::encode_buffer();
        let request = request.hyphenated().encode_lower(&mut buffer);
        let mut request = HeaderValue::from_str(request).expect("hex digits and hyphens");
        // It never repeats, so it must not push the others out of HTTP/2's table of headers.
        request.set_sensitive(true);
        headers.insert(REQUEST_ID, request);
        Ok(headers)
    }

    fn sign(&self, credentials: Option<&Credentials>, now: Timestamp) -> Result<HeaderMap> {
        let mut headers = self.fixed_headers.clone();
        let mut add = |name, value: &str, is_secret| {
            let mut value = header_value(name, value)?;
            value.set_sensitive(is_secret);
            headers.insert(name, value);
            Ok::<_, Error>(())
        };
        let date_time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        add("x-mq-date-time", &date_time, false)?;
        if let Some(credentials) = credentials {
            add("authorization", &authorization(credentials, &date_time), true)?;
            if let Some(token) = credentials.security_token() {
                add("x-mq-session-token", token, true)?;
            }
        }
        Ok(headers)
    }
}

/// The shape that operators know, `host@pid@index@suffix`, with a random suffix.
fn client_id(host_name: &str, index: u64) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' };
    let host: String = host_name.chars().map(safe).collect();
    format!("{host}@{}@{index}@{:016x}", process::id(), random())
}

fn authorization(credentials: &Credentials, date_time: &str) -> String {
    let key =
        hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, credentials.secret_key().as_bytes());
    let signature = hex::encode_upper(hmac::sign(&key, date_time.as_bytes()));
    format!(
        "MQv2-HMAC-SHA1 Credential={}, SignedHeaders=x-mq-date-time, Signature={signature}",
        credentials.access_key()
    )
}

fn header_value(name: &str, value: &str) -> Result<HeaderValue> {
    HeaderValue::from_str(value).ok().filter(|_| value.is_ascii()).ok_or_else(|| {
        Error::new(
            ErrorKind::InvalidArgument,
            format!("the value for the {name} header must be printable ASCII"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_matches_the_proxys() {
        assert_eq!(
            authorization(&Credentials::new("ak", "sk-example"), "20260102T030405Z"),
            "MQv2-HMAC-SHA1 Credential=ak, SignedHeaders=x-mq-date-time, \
             Signature=4EB0BD45A8339EDE7012A37256C91B9717EE2ABC"
        );
    }

    #[test]
    fn ids_are_header_safe_and_distinct_on_any_host() {
        let (first, second) = (client_id("订单@pod 7", 0), client_id("订单@pod 7", 0));
        assert!(first.starts_with(&format!("___pod_7@{}@0@", process::id())), "{first}");
        assert_ne!(first, second);
    }
}

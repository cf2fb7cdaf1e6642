//! Keeps other web sites out of the console, and remembers who has signed in.
//!
//! Every browser gets a random cookie, from which its forms' CSRF token is derived. Signing in
//! replaces the cookie, and ties it to the digest of a token. The role is looked up anew for each
//! request, so a token that is revoked ends its sessions.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use cookie::{Cookie, SameSite};
use http::header::{COOKIE, HOST, HeaderName, ORIGIN, SET_COOKIE};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderMap, HeaderValue, Request};
use tokio::time::Instant;
use tonic::{Result, Status};

use crate::error::printable;
use crate::gateway::net::{TokenDigest, random_hex};
use crate::gateway::options::Options;
use crate::runtime::lock;

const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// For each token, so that a viewer cannot push an operator's sessions out.
const MAX_SESSIONS: usize = 100;

pub(super) struct Guard {
    hosts: Vec<String>,
    /// Browsers do not keep the cookies of a host's ports apart, so it has the port in it.
    cookie_name: String,
    has_tls: bool,
    pub(super) has_tokens: bool,
    /// Oldest first.
    sessions: Mutex<VecDeque<Session>>,
}

struct Session {
    cookie: TokenDigest,
    token: TokenDigest,
    start: Instant,
}

pub(super) struct Browser {
    cookie: String,
    is_new: bool,
    is_on_https: bool,
}

impl Browser {
    pub(super) fn csrf(&self) -> String {
        TokenDigest::of(format!("csrf {}", self.cookie).as_bytes()).to_hex()
    }

    pub(super) fn check_csrf(&self, given: &str) -> Result<()> {
        let is_ours = TokenDigest::from_hex(given) == TokenDigest::from_hex(&self.csrf());
        let stale =
            "the form's CSRF token is missing or stale; allow cookies, and open its page again";
        is_ours.then_some(()).ok_or_else(|| Status::permission_denied(stale))
    }

    fn digest(&self) -> TokenDigest {
        TokenDigest::of(self.cookie.as_bytes())
    }
}

impl Guard {
    pub(super) fn new(options: &Options, port: u16) -> Self {
        Self {
            hosts: [&options.console_hosts[..], &["localhost".to_owned()]].concat(),
            cookie_name: format!("rmq-console-{port}"),
            has_tls: options.admin_certificate.is_some(),
            has_tokens: options.guards_admin(),
            sessions: Mutex::default(),
        }
    }

    /// Another site can point a name of its own at this port, so only known names are served.
    pub(super) fn admit<B>(&self, request: &Request<B>) -> Result<Browser, String> {
        let headers = request.headers();
        let from_header = || Authority::try_from(headers.get(HOST)?.as_bytes()).ok();
        let authority = request.uri().authority().cloned().or_else(from_header);
        let authority = authority.ok_or("the request has no valid Host")?;
        let host = authority.host();
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        if !is_address && !self.hosts.iter().any(|known| known.eq_ignore_ascii_case(host)) {
            let host = printable(host);
            return Err(format!(
                "the console is not served as {host}; if that name is yours, give the gateway --console-host {host}"
            ));
        }
        // Behind a proxy that ends TLS, only the origin tells of it.
        let origin = headers.get(ORIGIN);
        let is_from = |scheme| origin.is_some_and(|it| *it == format!("{scheme}://{authority}"));
        if origin.is_some() && !is_from("https") && (self.has_tls || !is_from("http")) {
            return Err(
                "the request comes from another site: its Origin differs from its Host".into()
            );
        }
        let known = self.cookie_in(headers);
        let is_new = known.is_none();
        let cookie = known.map_or_else(random, Ok).map_err(|it| it.message().to_owned())?;
        Ok(Browser { cookie, is_new, is_on_https: self.has_tls || is_from("https") })
    }

    fn cookie_in(&self, headers: &HeaderMap) -> Option<String> {
        let lines = headers.get_all(COOKIE).iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
        let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
        cookies.find(|it| it.name() == self.cookie_name).map(|it| it.value().to_owned())
    }

    /// Lax, since a link in a chat must open signed in, and no GET changes anything.
    pub(super) fn cookie(&self, browser: &Browser) -> Option<(HeaderName, HeaderValue)> {
        let cookie = Cookie::build((&self.cookie_name, &browser.cookie)).path("/").http_only(true);
        let cookie = cookie.same_site(SameSite::Lax).secure(browser.is_on_https).to_string();
        Some((SET_COOKIE, cookie.try_into().ok().filter(|_| browser.is_new)?))
    }

    pub(super) fn token_of(&self, headers: &HeaderMap) -> Option<TokenDigest> {
        let cookie = TokenDigest::of(self.cookie_in(headers)?.as_bytes());
        let mut sessions = lock(&self.sessions);
        sessions.retain(|session| session.start.elapsed() < SESSION_LIFETIME);
        sessions.iter().find(|session| session.cookie == cookie).map(|session| session.token)
    }

    /// With a new cookie, since someone else may have planted the old one.
    pub(super) fn sign_in(&self, browser: &mut Browser, token: TokenDigest) -> Result<()> {
        self.sign_out(browser);
        (browser.cookie, browser.is_new) = (random()?, true);
        let mut sessions = lock(&self.sessions);
        let own = Vec::from_iter((0..sessions.len()).filter(|at| sessions[*at].token == token));
        if own.len() >= MAX_SESSIONS {
            sessions.remove(own[0]);
        }
        sessions.push_back(Session { cookie: browser.digest(), token, start: Instant::now() });
        Ok(())
    }

    pub(super) fn sign_out(&self, browser: &Browser) {
        let cookie = browser.digest();
        lock(&self.sessions).retain(|session| session.cookie != cookie);
    }
}

fn random() -> Result<String> {
    random_hex::<32>().map_err(|error| Status::internal(error.message()))
}

/// `next` if it is a page of ours. A browser would take `//host` and `/\host` for another site.
pub(super) fn local_path(next: &str) -> &str {
    let is_local = next.starts_with('/') && !next[1..].starts_with(['/', '\\']);
    if is_local && next.parse::<PathAndQuery>().is_ok() { next } else { "/" }
}

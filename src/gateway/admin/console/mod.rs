//! The web console. Its pages are rendered here from the admin service's answers, and a script
//! fetches the open one again to keep it current.
//!
//! `access` decides which requests are let in, and `visit` is one that has been. `layout`, `chart`
//! and `filter` are the parts that pages share. Each other file is a page, or what one needs.

mod access;
mod change;
mod chart;
mod client;
mod clients;
mod filter;
mod lag;
mod layout;
mod overrides;
mod overview;
mod params;
mod topics;
mod visit;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use tonic::body::Body;
use tonic::{Code, Result, Status};

use self::access::{Browser, Guard};
use self::lag::Lag;
pub use self::lag::for_browsing;
use self::layout::Page;
use self::params::Params;
use self::visit::Visit;
use super::context::{AdminContext, Caller, authorize};
use super::roles::Role;
use super::service::Admin;
use crate::gateway::net::{Response, TokenDigest};
use crate::gateway::options::Options;

/// An override's value of 64 KiB fits, however it is encoded.
const MAX_FORM_BYTES: usize = 256 << 10;
const FORM_TIMEOUT: Duration = Duration::from_secs(10);
const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];
const FILES: [(&str, &str, &str); 3] = [
    ("/console.css", "text/css; charset=utf-8", include_str!("static/console.css")),
    ("/console.js", "text/javascript; charset=utf-8", include_str!("static/console.js")),
    ("/icon.svg", "image/svg+xml", include_str!("static/icon.svg")),
];

pub(crate) struct Console {
    context: Arc<AdminContext>,
    guard: Guard,
    lag: Option<Arc<Lag>>,
}

impl Console {
    pub(crate) fn new(
        context: Arc<AdminContext>,
        options: &Options,
        port: u16,
    ) -> crate::Result<Self> {
        let lag = options.lag_config_file.as_deref().map(Lag::new).transpose()?;
        Ok(Self { context, guard: Guard::new(options, port), lag })
    }

    /// The token with which the browser has signed in.
    pub(crate) fn token_of(&self, headers: &HeaderMap) -> Option<TokenDigest> {
        self.guard.token_of(headers)
    }

    pub(crate) async fn answer(
        &self,
        request: http::Request<Incoming>,
        caller: Option<Caller>,
        peer: SocketAddr,
    ) -> Response {
        let mut response = match self.guard.admit(&request) {
            Ok(mut browser) => {
                let page = self.route(request, &mut browser, caller.clone(), peer).await;
                let mut response = page.unwrap_or_else(|error| {
                    let page = layout::render(
                        layout::failure(&error),
                        caller.as_ref(),
                        &browser.csrf(),
                        &[],
                    );
                    html(status_of(error.code()), page)
                });
                response.headers_mut().extend(self.guard.cookie(&browser));
                response
            }
            Err(why) => text(StatusCode::FORBIDDEN, "text/plain; charset=utf-8", why + "\n"),
        };
        let headers = HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value)));
        response.headers_mut().extend(headers);
        response
    }

    async fn route(
        &self,
        request: http::Request<Incoming>,
        browser: &mut Browser,
        caller: Option<Caller>,
        peer: SocketAddr,
    ) -> Result<Response> {
        let (head, body) = request.into_parts();
        let (path, is_post) = (head.uri.path(), head.method == Method::POST);
        if let Some((_, kind, content)) = FILES.iter().find(|file| file.0 == path) {
            return Ok(text(StatusCode::OK, kind, *content));
        }
        let params = match is_post {
            true => form(body, browser).await?,
            false => Params::parse(head.uri.query().unwrap_or_default().as_bytes())?,
        };
        let params = if path.starts_with("/overrides/") { params } else { params.without("value") };
        let view: View = match (is_post, path) {
            (_, "/sign-in") => return self.sign_in(is_post, &params, browser, caller, peer),
            (true, "/sign-out") => {
                self.guard.sign_out(browser);
                return Ok(redirect("/sign-in"));
            }
            (false, "/") => |it| Box::pin(overview::page(it)),
            (false, "/clients") => |it| Box::pin(clients::page(it)),
            (false, "/suggestions") => |it| Box::pin(filter::suggestions(it)),
            (false, "/client") => |it| Box::pin(client::page(it)),
            (false, "/client/config") => |it| Box::pin(client::config(it)),
            (false, "/client/stack") => |it| Box::pin(client::stack(it)),
            (true, "/client/reconnect") => |it| Box::pin(client::reconnect(it)),
            (false, "/topics") => |it| Box::pin(topics::page(it)),
            (false, "/overrides") => |it| Box::pin(overrides::page(it)),
            (false, "/overrides/status") => |it| Box::pin(overrides::status(it)),
            (false, "/overrides/new") => |it| Box::pin(change::form(it)),
            (true, "/overrides/preview") => |it| Box::pin(change::preview(it)),
            (true, "/overrides/apply") => |it| Box::pin(change::apply(it)),
            _ => return Err(Status::not_found("this port serves no such page")),
        };
        if caller.is_none() {
            let next = head.uri.path_and_query().filter(|_| !is_post).map_or("/", |it| it.as_str());
            return Ok(redirect(&Params::default().with("next", next).url("/sign-in")));
        }
        // Only a POST changes anything.
        let caller = authorize(caller, if is_post { Role::Operator } else { Role::Viewer })?;
        let (admin, lag) = (Admin(self.context.clone()), self.lag.clone());
        let visit =
            Visit { admin, caller, params, csrf: browser.csrf(), lag, missing: Default::default() };
        Ok(match view(&visit).await? {
            Page::Redirect(url) => redirect(&url),
            Page::Fragment(markup) => html(StatusCode::OK, markup),
            Page::Whole(content) => {
                let page =
                    layout::render(content, Some(&visit.caller), &visit.csrf, &visit.absences());
                html(StatusCode::OK, page)
            }
        })
    }

    fn sign_in(
        &self,
        is_post: bool,
        params: &Params,
        browser: &mut Browser,
        caller: Option<Caller>,
        peer: SocketAddr,
    ) -> Result<Response> {
        let next = access::local_path(params.get("next"));
        let token = TokenDigest::of(params.get("token").trim().as_bytes());
        let caller = if is_post { self.context.caller(Some(token), peer) } else { caller };
        let (status, problem) = match authorize(caller, Role::Viewer) {
            Ok(_) if !is_post || !self.guard.has_tokens => return Ok(redirect(next)),
            Ok(_) => return self.guard.sign_in(browser, token).map(|()| redirect(next)),
            Err(_) if !is_post => (StatusCode::OK, None),
            Err(error) => (status_of(error.code()), Some(error)),
        };
        let content = layout::sign_in(next, &browser.csrf(), problem.as_ref());
        Ok(html(status, layout::render(content, None, "", &[])))
    }
}

type View = fn(&Visit) -> futures_util::future::BoxFuture<'_, Result<Page>>;

/// The fields of a form that one of our own pages has posted.
async fn form(body: Incoming, browser: &Browser) -> Result<Params> {
    let read = tokio::time::timeout(FORM_TIMEOUT, Limited::new(body, MAX_FORM_BYTES).collect());
    let Ok(Ok(bytes)) = read.await else {
        return Err(Status::invalid_argument("the form is over 256 KiB, or did not arrive whole"));
    };
    let params = Params::parse(&bytes.to_bytes())?;
    browser.check_csrf(params.get("csrf"))?;
    Ok(params.without("csrf"))
}

fn status_of(code: Code) -> StatusCode {
    match code {
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Unauthenticated | Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::InvalidArgument | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

pub(super) fn text(
    status: StatusCode,
    kind: &'static str,
    content: impl Into<bytes::Bytes>,
) -> Response {
    let mut response = Response::new(Body::new(Full::new(content.into())));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

fn html(status: StatusCode, markup: maud::Markup) -> Response {
    text(status, "text/html; charset=utf-8", markup.into_string())
}

fn redirect(url: &str) -> Response {
    let mut response = text(StatusCode::SEE_OTHER, "text/plain", "");
    let location = HeaderValue::try_from(url).unwrap_or(HeaderValue::from_static("/"));
    response.headers_mut().insert(header::LOCATION, location);
    response
}

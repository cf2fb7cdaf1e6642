//! The admin port: the admin service, reflection and health over gRPC, and the console,
//! `/metrics`, `/healthz` and `/readyz` over HTTP.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, StatusCode, Version};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::service::Routes;
use tonic_health::ServingStatus::{NotServing, Serving};
use tonic_health::server::HealthReporter;
use tower_service::Service;

use super::console::{Console, text};
use super::context::{AdminContext, Caller, authorize};
use super::roles::Role;
use super::service::Admin;
use crate::error::{Error, ErrorKind, Result};
use crate::gateway::net::{PING_INTERVAL, Response, Socket, TokenDigest};
use crate::gateway::options::Options;
use crate::gateway::proxy::Health;
use crate::wire::DESCRIPTORS;
use crate::wire::v1::admin_service_server::{AdminServiceServer, SERVICE_NAME};

const MAX_REQUEST_BYTES: usize = 1 << 20;
/// Prometheus's text format, which suits the probes too.
const PLAIN_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
/// A connection that has made no authorized request by then is closed, so that unauthorized callers
/// cannot keep the port full.
const AUTH_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct AdminPort {
    context: Arc<AdminContext>,
    console: Console,
    routes: Routes,
    health: HealthReporter,
}

impl AdminPort {
    pub(crate) async fn new(
        context: Arc<AdminContext>,
        options: &Options,
        address: SocketAddr,
    ) -> Result<Self> {
        let console = Console::new(context.clone(), options, address.port())?;
        let (health, health_service) = tonic_health::server::health_reporter();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name(SERVICE_NAME)
                .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
        };
        let broken = |cause| Error::new(ErrorKind::Internal, format!("bad descriptors: {cause}"));
        let admin = AdminServiceServer::new(Admin(context.clone()));
        let routes = Routes::new(admin.max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(health_service)
            .add_service(reflection().build_v1().map_err(broken)?)
            .add_service(reflection().build_v1alpha().map_err(broken)?)
            .prepare();
        let port = Self { context, console, routes, health };
        port.report_health(false).await;
        Ok(port)
    }

    /// In gRPC's health service, the server as a whole follows `/readyz`.
    pub(crate) async fn report_health(&self, is_stopping: bool) {
        for (service, is_up) in [("", self.context.not_ready().is_none()), (SERVICE_NAME, true)] {
            let status = if is_up && !is_stopping { Serving } else { NotServing };
            self.health.set_service_status(service, status).await;
        }
    }

    pub(crate) async fn follow_health(self: Arc<Self>, mut upstream: watch::Receiver<Health>) {
        loop {
            self.report_health(false).await;
            let Ok(()) = upstream.changed().await else { return };
        }
    }

    pub(crate) async fn serve(self: Arc<Self>, socket: Box<dyn Socket>, peer: SocketAddr) {
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new());
        builder.http2().timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
        let has_been_allowed = AtomicBool::new(false);
        let service = service_fn(|request: http::Request<Incoming>| {
            let token = request.headers().get(AUTHORIZATION).map(HeaderValue::as_bytes);
            let token = token.and_then(|value| value.strip_prefix(b"Bearer "));
            let signed_in =
                || self.console.token_of(request.headers()).filter(|_| !is_grpc(&request));
            let caller = self.context.caller(token.map(TokenDigest::of).or_else(signed_in), peer);
            has_been_allowed.fetch_or(caller.is_some(), Relaxed);
            self.clone().answer(request, caller, peer)
        });
        let mut serving = pin!(builder.serve_connection(TokioIo::new(socket), service));
        let auth_timeout = AUTH_TIMEOUT.min(self.context.idle_timeout);
        if timeout(auth_timeout, &mut serving).await.is_err() && has_been_allowed.load(Relaxed) {
            let _ = serving.await;
        }
    }

    async fn answer(
        self: Arc<Self>,
        mut request: http::Request<Incoming>,
        caller: Option<Caller>,
        peer: SocketAddr,
    ) -> Result<Response, Infallible> {
        let context = &self.context;
        Ok(match request.uri().path() {
            "/healthz" => text(StatusCode::OK, PLAIN_TEXT, "ok\n"),
            "/readyz" => match context.not_ready() {
                None => text(StatusCode::OK, PLAIN_TEXT, "ok\n"),
                Some(why) => text(StatusCode::SERVICE_UNAVAILABLE, PLAIN_TEXT, format!("{why}\n")),
            },
            "/metrics" if caller.is_some() => text(
                StatusCode::OK,
                PLAIN_TEXT,
                context.metrics.render(&context.status(), context.audit.lost()),
            ),
            "/metrics" => text(
                StatusCode::UNAUTHORIZED,
                PLAIN_TEXT,
                "send the admin token, or a named one, as a bearer token\n",
            ),
            _ if !is_grpc(&request) => self.console.answer(request, caller, peer).await,
            path if path.starts_with("/grpc.health.v1.Health/") => {
                return self.routes.clone().call(request).await;
            }
            path => match authorize(caller, Role::needed_for(path)) {
                Ok(caller) => {
                    request.extensions_mut().insert(caller);
                    return self.routes.clone().call(request).await;
                }
                Err(refusal) => refusal.into_http(),
            },
        })
    }
}

/// Requiring HTTP/2 also keeps web pages, which can post to a loopback port, away from gRPC.
fn is_grpc(request: &http::Request<Incoming>) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    request.version() == Version::HTTP_2
        && content_type.is_some_and(|value| value.starts_with(b"application/grpc"))
}

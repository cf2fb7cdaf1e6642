//! Points routes and assignments at the gateway. It edits the encoded reply, because decoding and
//! encoding again would drop the fields that this version does not know.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use http_body::Frame;
use prost::encoding::{DecodeContext, WireType, bytes, decode_key, skip_field};
use prost::{DecodeError, Message};

use crate::gateway::common::Method;
use crate::gateway::net::{Packet, Reader, Request, Response, grpc};
use crate::runtime::lock;
use crate::wire::v2::{self, Code, Status};

const MAX_REQUEST_BYTES: usize = 64 << 10;
const MAX_REPLY_BYTES: usize = 16 << 20;
/// Clients refresh their routes every 30 s, so a broker that none has named for this long is gone.
const BROKER_MEMORY: Duration = Duration::from_secs(70);

#[derive(Clone, Copy)]
pub(crate) enum RouteQuery {
    Route,
    Assignment,
}

impl RouteQuery {
    pub(crate) fn of(method: Method) -> Option<Self> {
        match method {
            Method::QueryRoute => Some(Self::Route),
            Method::QueryAssignment => Some(Self::Assignment),
            _ => None,
        }
    }

    /// The field numbers that lead from the reply to a broker's endpoints.
    fn path(self) -> &'static [u32] {
        match self {
            // message_queues.broker.endpoints
            Self::Route => &[2, 4, 3],
            // assignments.message_queue.broker.endpoints
            Self::Assignment => &[2, 1, 4, 3],
        }
    }

    /// Without `advertise`, the reply names the endpoints by which the client got here.
    pub(crate) async fn relay<F: Future<Output = tonic::Result<Response>>>(
        self,
        request: Request,
        routes: &RouteRewriter,
        forward: impl FnOnce(Request) -> F,
    ) -> tonic::Result<Response> {
        let (head, body) = request.into_parts();
        let question = Reader::new(body).only(MAX_REQUEST_BYTES).await?;
        let asked_with = match self {
            Self::Route => question.decode::<v2::QueryRouteRequest>()?.endpoints,
            Self::Assignment => question.decode::<v2::QueryAssignmentRequest>()?.endpoints,
        };
        let own = routes.advertise.as_ref().or(asked_with.as_ref()).cloned().unwrap_or_default();
        let request = Request::from_parts(head, grpc::body(vec![question.into_frame()]));
        let (mut head, body) = forward(request).await?.into_parts();
        if !head.status.is_success() || head.headers.contains_key(tonic::Status::GRPC_STATUS) {
            return Ok(Response::from_parts(head, body));
        }
        let mut reader = Reader::new(body);
        let mut next =
            async || reader.next(|| MAX_REPLY_BYTES).await.map_err(|e| grpc::upstream_lost(&e));
        let rewrite = |reply: Packet| match self {
            Self::Route if !routes.has_one_proxy(&reply, asked_with.as_ref()) => {
                Ok(several_proxies())
            }
            _ => self.point_at(&own, &reply),
        };
        let reply = next().await?.map(rewrite).transpose()?;
        if next().await?.is_some() {
            return Err(tonic::Status::internal("the gateway's upstream sent two replies"));
        }
        head.headers.remove(http::header::CONTENT_LENGTH);
        let frames =
            reply.map(Packet::into_frame).into_iter().chain(reader.trailers.map(Frame::trailers));
        Ok(Response::from_parts(head, grpc::body(frames.collect())))
    }

    fn point_at(self, own: &v2::Endpoints, reply: &Packet) -> tonic::Result<Packet> {
        let own = own.encode_to_vec();
        let mut replaced = BTreeSet::new();
        let edited = replace(reply.payload(), self.path(), &mut |old| {
            let addresses = v2::Endpoints::decode(old)?.addresses.into_iter();
            replaced.insert(BTreeSet::from_iter(addresses.map(|a| (a.host, a.port))));
            Ok(own.clone())
        });
        let edited = edited.map_err(|cause| {
            tonic::Status::internal(format!("the gateway's upstream sent a bad route: {cause}"))
        })?;
        if replaced.len() <= 1 {
            return Ok(Packet::from_payload(&edited));
        }
        Ok(several_proxies())
    }
}

fn several_proxies() -> Packet {
    let why = "the routes name different proxies, as local mode does with several brokers, and an \
               inline gateway relays to one; run the proxies in cluster mode, or use beside mode \
               (control.endpoints)";
    tracing::error!("{why}");
    grpc::status_packet(Status::new(Code::Unsupported, why))
}

pub(crate) struct RouteRewriter {
    /// What routes name in place of the endpoints that each client asked with.
    pub(crate) advertise: Option<v2::Endpoints>,
    /// In local mode each broker has its own proxy. This is the first such broker seen, and when a
    /// route last named it. It is remembered because each topic may live on one broker, so no
    /// single route need show that the cluster has several.
    pub(crate) local_broker: Mutex<Option<(v2::Broker, Instant)>>,
}

impl RouteRewriter {
    /// Used when the upstream connection ends, since another broker may take its place.
    pub(crate) fn forget_broker(&self) {
        *lock(&self.local_broker) = None;
    }

    /// Whether a `QueryRoute` reply is consistent with a cluster that has a single proxy address.
    fn has_one_proxy(&self, reply: &Packet, asked_with: Option<&v2::Endpoints>) -> bool {
        let Ok(route) = reply.decode::<v2::QueryRouteResponse>() else { return true };
        let hosts = |endpoints: Option<&v2::Endpoints>| {
            BTreeSet::from_iter(
                endpoints.into_iter().flat_map(|all| &all.addresses).map(|a| a.host.clone()),
            )
        };
        let mut brokers = route.message_queues.into_iter().filter_map(|queue| queue.broker);
        // Cluster mode repeats the request's hosts, and a broker that moves keeps its name.
        brokers.all(|broker| {
            hosts(broker.endpoints.as_ref()) == hosts(asked_with) || {
                let mut known = lock(&self.local_broker);
                let is_own = known.as_ref().is_none_or(|(own, named_at)| {
                    own.name == broker.name
                        || own.endpoints == broker.endpoints
                        || named_at.elapsed() > BROKER_MEMORY
                });
                if is_own {
                    *known = Some((broker, Instant::now()));
                }
                is_own
            }
        })
    }
}

type Edit<'a> = dyn FnMut(&[u8]) -> Result<Vec<u8>, DecodeError> + 'a;

/// `message` with each sub-message at `path` edited, and every other byte as it was.
fn replace(mut message: &[u8], path: &[u32], edit: &mut Edit) -> Result<Vec<u8>, DecodeError> {
    let Some((wanted, deeper)) = path.split_first() else { return edit(message) };
    let mut edited = Vec::with_capacity(message.len());
    while !message.is_empty() {
        let field = message;
        let (number, wire_type) = decode_key(&mut message)?;
        if number == *wanted && wire_type == WireType::LengthDelimited {
            let mut inner = Vec::new();
            bytes::merge(wire_type, &mut inner, &mut message, DecodeContext::default())?;
            bytes::encode(number, &replace(&inner, deeper, edit)?, &mut edited);
        } else {
            skip_field(wire_type, number, &mut message, DecodeContext::default())?;
            edited.extend_from_slice(&field[..field.len() - message.len()]);
        }
    }
    Ok(edited)
}

//! Decides whether an RPC may proceed. Every RPC on the client port passes through [`admit`], which
//! sees its headers and not its body.
//!
//! There are two checks. The client token guards the RPCs that the gateway answers itself; for
//! relayed ones the cluster's ACL is the only authority. A valid client id is required wherever
//! the gateway uses it; otherwise that check is left to the proxy.

use http::{HeaderMap, HeaderValue};

use super::context::{Call, ProxyContext};
use crate::gateway::clients::client_info;
use crate::gateway::common::Method;
use crate::wire::v1::CLIENT_TOKEN_HEADER;
use crate::wire::v2::{Code, Status};

/// The error is the RocketMQ status that the client gets in place of a reply.
pub(crate) fn admit(call: &Call, headers: &HeaderMap) -> Result<(), Status> {
    match call.method {
        // `control_service` checks the token that an accepted Telemetry stream was given. An unknown
        // RPC has no reply that could carry a status: it is relayed, or fails as unimplemented.
        Method::Control | Method::Other => return Ok(()),
        _ if !call.is_relayed => check_token(&call.context, headers)?,
        Method::Telemetry => {}
        _ => return Ok(()),
    }
    client_info::client_id(headers).map(drop)
}

pub(super) fn check_token(context: &ProxyContext, headers: &HeaderMap) -> Result<(), Status> {
    let presented = headers.get(CLIENT_TOKEN_HEADER).map(HeaderValue::as_bytes);
    let why = match &context.client_token {
        Some(token) if token.load().accepts(presented) => return Ok(()),
        Some(_) => "the gateway's client token is missing or wrong; set control.token",
        None if context.allows_anonymous => return Ok(()),
        None => {
            "this gateway takes no clients beside the cluster; start it with \
             --client-token-file, or set `endpoints` to it in place of `control.endpoints`"
        }
    };
    Err(Status::new(Code::Unauthorized, why))
}

//! SaslHandshake and SaslAuthenticate, which drive the connection's `Login`.

use std::fmt::Display;
use std::future::ready;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::authorization::Authorize;
use super::request::{AcceptedRequest, Handled, IncomingRequest};
use super::{Arrival, Context, Disconnect, Reply, Response};
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{ErrorCode, Request};

const REFUSED: &str = "Authentication failed: invalid user name or password.";

/// Counts a failed login, after which the connection reads no more requests.
pub fn fail(cx: &Context, why: impl Display) -> Disconnect {
    let why = match cx.login.mechanism() {
        Some(mechanism) => format!("{why} ({})", mechanism.name()),
        None => why.to_string(),
    };
    cx.login.fail();
    cx.shard.stats.failed_logins.add(1);
    Disconnect::LoginFailed(why.into())
}

pub fn sasl_handshake(call: IncomingRequest<'_>) -> Handled {
    let cx = call.cx;
    let is_bare = call.header.version == 0;
    let (request, accepted) = call.accept::<SaslHandshakeRequest>()?;
    let offered = cx.login.mechanisms();
    let chosen = offered.iter().find(|mechanism| mechanism.name() == request.mechanism);
    // A second login cannot use bare frames, which could pass the responses that are still due.
    let (error, disconnect) = if offered.is_empty() || (is_bare && cx.login.has_succeeded()) {
        (ErrorCode::ILLEGAL_SASL_STATE, None)
    } else if let Some(&mechanism) = chosen {
        cx.login.begin_exchange(mechanism, is_bare);
        (ErrorCode::NONE, None)
    } else {
        let why = format!(
            "it asks for the mechanism {:?}, which is not in sasl.enabled.mechanisms",
            request.mechanism
        );
        (ErrorCode::UNSUPPORTED_SASL_MECHANISM, Some(fail(cx, why)))
    };
    let mechanisms = offered.iter().map(|mechanism| mechanism.name().into()).collect();
    Ok(respond(accepted, SaslHandshakeResponse { error, mechanisms }, disconnect))
}

pub async fn sasl_authenticate(call: IncomingRequest<'_>) -> Handled {
    let cx = call.cx;
    let (request, accepted) = call.accept::<SaslAuthenticateRequest>()?;
    let mut response = SaslAuthenticateResponse::default();
    let outcome = exchange(cx, &request.message).await;
    match &outcome {
        Ok(Some(message)) => {
            response.session_ms = cx.login.lifetime().unwrap_or_default().as_millis() as i64;
            response.message = message.clone().into();
        }
        Ok(None) => {
            response.error = ErrorCode::ILLEGAL_SASL_STATE;
            response.error_message = Some("No SASL exchange is under way.".into());
        }
        Err(_) => {
            response.error = ErrorCode::SASL_AUTHENTICATION_FAILED;
            response.error_message = Some(REFUSED.into());
        }
    }
    Ok(respond(accepted, response, outcome.err()))
}

/// Sends `response`, and then closes the connection if there is a reason to.
fn respond<R: Authorize>(
    accepted: AcceptedRequest<R>,
    response: R::Response,
    disconnect: Option<Disconnect>,
) -> Reply {
    accepted.answer_with(ready((response, disconnect)), |header, response, disconnect| Response {
        disconnect,
        ..Response::encode::<R>(header, &response)
    })
}

/// Handles a SASL message that came without a header. A failure is told only by closing the
/// connection.
pub async fn take_bare_message(cx: &Context, message: Bytes) -> Reply {
    let arrival = Arrival { api_key: SaslAuthenticateRequest::API.key, at: cx.stopwatch.now() };
    let response = match exchange(cx, &message).await.map(Option::unwrap_or_default) {
        Ok(answer) => {
            let frame = [&(answer.len() as i32).to_be_bytes(), answer.as_bytes()].concat();
            Response { pieces: vec![frame.into()], ..Response::default() }
        }
        Err(why) => Response { disconnect: Some(why), ..Response::default() },
    };
    Reply { response: Box::pin(ready(response)), only_waits: true, arrival, charged_bytes: 0 }
}

/// Runs `Login::step`, and delays a refusal.
async fn exchange(cx: &Context, message: &[u8]) -> Result<Option<String>, Disconnect> {
    // The delay counts from now, so that it also hides how long the hashing took.
    let refuse_at = Instant::now() + cx.config.security.failure_delay;
    let outcome = cx.login.step(&cx.shard, message).await;
    if outcome.is_err() {
        sleep_until(refuse_at).await;
    }
    outcome.map_err(|why| fail(cx, why))
}

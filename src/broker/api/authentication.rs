//! SaslHandshake and SaslAuthenticate, and what a connection may do before they have succeeded.

use std::cell::{Cell, RefCell};
use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::authorization::Authorize;
use super::request::{AcceptedRequest, Handled, IncomingRequest};
use super::{Arrival, Context, Disconnect, Reply, Response};
use crate::base::config::{SaslConfig, SaslMechanism, ScramHash};
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{Api, ErrorCode, Request};
use crate::security::sasl::server::{PlainMessage, ScramServer};
use crate::security::sasl::{SaslError, new_nonce};
use crate::security::scram::{Credential, constant_time_eq};
use crate::security::{PasswordHasher, Principal, Users};

/// The most that a SASL message may take. It has room for the longest name, salt and password.
pub const MAX_LOGIN_BYTES: usize = 8 << 10;
const REFUSED: &str = "Authentication failed: invalid user name or password.";

/// What the connections of one SASL listener share.
pub struct SaslListener {
    pub config: SaslConfig,
    pub hasher: PasswordHasher,
}

/// A connection's progress in logging in, and who its client is.
pub struct Login {
    /// It is `None` on a listener without SASL, where the connection starts as authenticated.
    sasl: Option<Arc<SaslListener>>,
    principal: RefCell<Principal>,
    /// The stored credential that the client logged in with. It is `None` for a user from the
    /// settings.
    credential: RefCell<Option<Credential>>,
    /// It stays set while the client logs in again.
    has_succeeded: Cell<bool>,
    stage: Cell<Stage>,
    /// The state between the two messages of a SCRAM exchange.
    challenge: Cell<Option<Box<ScramServer>>>,
    /// When the client must have logged in again, under `connections.max.reauth.ms`.
    expires_at: Cell<Option<Instant>>,
}

/// A user whose password has been checked.
struct VerifiedUser {
    user: String,
    /// It is `None` for a user from the settings.
    credential: Option<Credential>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unauthenticated,
    /// After version 0 of SaslHandshake, SASL's messages come bare: in frames without a header.
    Exchanging {
        mechanism: SaslMechanism,
        is_bare: bool,
    },
    Authenticated,
    Failed,
}

impl Login {
    pub(super) fn new(principal: Principal, sasl: Option<Arc<SaslListener>>) -> Self {
        let stage =
            Cell::new(if sasl.is_some() { Stage::Unauthenticated } else { Stage::Authenticated });
        Self {
            has_succeeded: sasl.is_none().into(),
            sasl,
            principal: principal.into(),
            credential: RefCell::default(),
            stage,
            challenge: Cell::default(),
            expires_at: Cell::default(),
        }
    }

    pub fn has_succeeded(&self) -> bool {
        self.has_succeeded.get()
    }

    pub fn has_failed(&self) -> bool {
        self.stage.get() == Stage::Failed
    }

    /// Whether the client logged in with a credential that has since been changed or deleted.
    pub fn is_revoked(&self, users: &Users) -> bool {
        is_revoked(users, self.principal().user(), self.credential.borrow().as_ref())
    }

    pub(super) fn principal(&self) -> std::cell::Ref<'_, Principal> {
        self.principal.borrow()
    }

    pub(super) fn expects_bare_message(&self) -> bool {
        matches!(self.stage.get(), Stage::Exchanging { is_bare: true, .. })
    }
}

fn is_revoked(users: &Users, user: &str, credential: Option<&Credential>) -> bool {
    credential.is_some_and(|credential| !users.credentials(user).contains(credential))
}

/// Checks that the connection's stage of logging in allows `api`. Every request passes this before
/// its body is decoded.
pub fn check_logged_in(cx: &Context, api: Api) -> Result<(), Disconnect> {
    let has_expired = || cx.login.expires_at.get().is_some_and(|at| at <= Instant::now());
    let why = match (cx.login.stage.get(), api) {
        (Stage::Authenticated, _) if !has_expired() => return Ok(()),
        (Stage::Unauthenticated, ApiVersionsRequest::API)
        | (Stage::Unauthenticated | Stage::Authenticated, SaslHandshakeRequest::API)
        | (Stage::Exchanging { .. }, SaslAuthenticateRequest::API) => return Ok(()),
        (Stage::Authenticated, _) => {
            "it has not logged in again within connections.max.reauth.ms".into()
        }
        _ => format!("it sent {} before it had logged in; check its security.protocol", api.name),
    };
    Err(fail(cx, why))
}

/// Counts a failed login, after which the connection reads no more requests.
fn fail(cx: &Context, why: impl ToString) -> Disconnect {
    cx.login.stage.set(Stage::Failed);
    cx.shard.stats.failed_logins.add(1);
    Disconnect::LoginFailed(why.to_string().into())
}

pub fn sasl_handshake(call: IncomingRequest<'_>) -> Handled {
    let cx = call.cx;
    let is_bare = call.header.version == 0;
    let (request, accepted) = call.accept::<SaslHandshakeRequest>()?;
    let offered = cx.login.sasl.as_ref().map_or(&[][..], |sasl| &sasl.config.mechanisms);
    let (error, hangup) =
        match offered.iter().find(|mechanism| mechanism.name() == request.mechanism) {
            // A second login cannot use bare frames, which could pass the responses that are still
            // due.
            _ if offered.is_empty() || (is_bare && cx.login.has_succeeded()) => {
                (ErrorCode::ILLEGAL_SASL_STATE, None)
            }
            Some(&mechanism) => {
                cx.login.stage.set(Stage::Exchanging { mechanism, is_bare });
                (ErrorCode::NONE, None)
            }
            None => {
                let why = "it asks for a mechanism that is not in sasl.enabled.mechanisms";
                (ErrorCode::UNSUPPORTED_SASL_MECHANISM, Some(fail(cx, why)))
            }
        };
    let mechanisms = offered.iter().map(|mechanism| mechanism.name().into()).collect();
    Ok(respond(accepted, SaslHandshakeResponse { error, mechanisms }, hangup))
}

pub async fn sasl_authenticate(call: IncomingRequest<'_>) -> Handled {
    let cx = call.cx;
    let (request, accepted) = call.accept::<SaslAuthenticateRequest>()?;
    let mut response = SaslAuthenticateResponse::default();
    let outcome = exchange(cx, &request.message).await;
    match &outcome {
        None => {
            response.error = ErrorCode::ILLEGAL_SASL_STATE;
            response.error_message = Some("No SASL exchange is under way.".into());
        }
        Some(Err(_)) => {
            response.error = ErrorCode::SASL_AUTHENTICATION_FAILED;
            response.error_message = Some(REFUSED.into());
        }
        Some(Ok(message)) => {
            let session = cx.login.sasl.as_ref().and_then(|sasl| sasl.config.max_session);
            let session = session.filter(|_| cx.login.stage.get() == Stage::Authenticated);
            response.session_ms = session.unwrap_or_default().as_millis() as i64;
            response.message = message.clone().into();
        }
    }
    Ok(respond(accepted, response, outcome.and_then(Result::err)))
}

/// Sends `response`, and then closes the connection if there is a reason to.
fn respond<R: Authorize>(
    accepted: AcceptedRequest<R>,
    response: R::Response,
    hangup: Option<Disconnect>,
) -> Reply {
    accepted.answer_with(ready((response, hangup)), |header, response, hangup| Response {
        disconnect: hangup,
        ..Response::encode::<R>(header, &response)
    })
}

/// Handles a SASL message that came without a header. A failure is told only by closing the
/// connection.
pub async fn take_bare_message(cx: &Context, message: Bytes) -> Reply {
    let arrival = Arrival { api_key: SaslAuthenticateRequest::API.key, at: cx.stopwatch.now() };
    let response = match exchange(cx, &message).await.transpose() {
        Ok(answer) => {
            let answer = answer.unwrap_or_default();
            let frame = [&(answer.len() as i32).to_be_bytes(), answer.as_bytes()].concat();
            Response { pieces: vec![frame.into()], ..Response::default() }
        }
        Err(hangup) => Response { disconnect: Some(hangup), ..Response::default() },
    };
    Reply { response: Box::pin(ready(response)), only_waits: true, arrival }
}

/// Takes the client's next SASL message, and returns the answer to it. Returns `None` if no
/// exchange is under way.
async fn exchange(cx: &Context, message: &[u8]) -> Option<Result<String, Disconnect>> {
    let (Stage::Exchanging { mechanism, .. }, Some(sasl)) = (cx.login.stage.get(), &cx.login.sasl)
    else {
        return None;
    };
    // The delay counts from now, so that it also hides how long the hashing took.
    let refuse_at = Instant::now() + cx.config.security.failure_delay;
    let outcome = match (mechanism, cx.login.challenge.take()) {
        // A client that has logged in once may send frames of any size, and a challenge outlasts
        // the memory that was charged for its frame.
        _ if message.len() > MAX_LOGIN_BYTES => Err(SaslError::Malformed),
        (SaslMechanism::Plain, _) => {
            check_password(cx, sasl, message).await.map(|user| (Some(user), String::new()))
        }
        (SaslMechanism::Scram(hash), None) => {
            challenge(cx, hash, message).map(|answer| (None, answer))
        }
        (_, Some(challenge)) => {
            let credential = Some(challenge.credential().clone());
            let verified = challenge.verify(message);
            verified.map(|(user, answer)| (Some(VerifiedUser { user, credential }), answer))
        }
    };
    let outcome = outcome.and_then(|(user, answer)| {
        user.map_or(Ok(()), |user| complete_login(cx, sasl, user)).map(|()| answer)
    });
    if outcome.is_err() {
        sleep_until(refuse_at).await;
    }
    Some(outcome.map_err(|why| fail(cx, why)))
}

/// Checks a PLAIN password, first against the settings and then against the stored credentials.
async fn check_password(
    cx: &Context,
    sasl: &SaslListener,
    message: &[u8],
) -> Result<VerifiedUser, SaslError> {
    let claim = PlainMessage::parse(message, &cx.shard.catalog().security.users)?;
    let user = claim.user().to_owned();
    let in_settings = sasl.config.passwords.get(&user);
    if in_settings
        .is_some_and(|password| constant_time_eq(password.as_bytes(), claim.password.as_bytes()))
    {
        return Ok(VerifiedUser { user, credential: None });
    }
    let credential = Some(claim.credential().clone());
    let verdict = sasl.hasher.verify(claim).await.map(|user| VerifiedUser { user, credential });
    verdict.map_err(|why| if in_settings.is_some() { SaslError::WrongPassword(user) } else { why })
}

/// Answers the first message of a SCRAM exchange.
fn challenge(cx: &Context, hash: ScramHash, message: &[u8]) -> Result<String, SaslError> {
    let (challenge, answer) =
        ScramServer::new(message, hash, &cx.shard.catalog().security.users, &new_nonce())?;
    cx.login.challenge.set(Some(challenge.into()));
    Ok(answer)
}

fn complete_login(
    cx: &Context,
    sasl: &SaslListener,
    VerifiedUser { user, credential }: VerifiedUser,
) -> Result<(), SaslError> {
    let login = &cx.login;
    // The credential may have been changed or deleted since the exchange began.
    if is_revoked(&cx.shard.catalog().security.users, &user, credential.as_ref()) {
        return Err(SaslError::WrongPassword(user));
    }
    if login.has_succeeded() && login.principal().user() != user {
        return Err(SaslError::Impersonation);
    }
    login.principal.replace(Principal::new(&user));
    login.credential.replace(credential);
    login
        .expires_at
        .set(sasl.config.max_session.and_then(|session| Instant::now().checked_add(session)));
    login.has_succeeded.set(true);
    login.stage.set(Stage::Authenticated);
    Ok(())
}

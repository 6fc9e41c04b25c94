//! SaslHandshake and SaslAuthenticate, and what a connection may do before they have succeeded.

use std::cell::{Cell, RefCell};
use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::call::{Call, Served};
use super::{Arrival, Context, Hangup, Reply, Response};
use crate::base::config::{Hash, Mechanism, SaslConfig};
use crate::kafka::protocol::messages::api_versions::ApiVersionsRequest;
use crate::kafka::protocol::messages::sasl::*;
use crate::kafka::protocol::{Api, ErrorCode, Request};
use crate::security::sasl::server::{Challenge, Password};
use crate::security::sasl::{Refusal, new_nonce};
use crate::security::scram::{Credential, are_equal};
use crate::security::{Hasher, Principal, Users};

/// Room for the longest name, salt and password.
pub const MAX_LOGIN_BYTES: usize = 8 << 10;
const REFUSED: &str = "Authentication failed: invalid user name or password.";

/// A listener's.
pub struct Sasl {
    pub config: SaslConfig,
    pub hasher: Hasher,
}

pub struct Login {
    sasl: Option<Arc<Sasl>>,
    principal: RefCell<Principal>,
    /// The stored credential that it has proved. `None` for a user in the settings.
    credential: RefCell<Option<Credential>>,
    has_succeeded: Cell<bool>,
    stage: Cell<Stage>,
    challenge: Cell<Option<Box<Challenge>>>,
    expires_at: Cell<Option<Instant>>,
}

/// A user whose password has been checked.
struct Proved {
    user: String,
    /// As in [`Login`].
    credential: Option<Credential>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Stranger,
    Exchanging { mechanism: Mechanism, is_bare: bool },
    In,
    Failed,
}

impl Login {
    pub(super) fn new(principal: Principal, sasl: Option<Arc<Sasl>>) -> Self {
        let stage = Cell::new(if sasl.is_some() { Stage::Stranger } else { Stage::In });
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

    /// Whether it has logged in with a credential that its user no longer has.
    pub fn is_revoked(&self, users: &Users) -> bool {
        let is_gone = |it| !users.credentials(self.principal().user()).contains(it);
        self.credential.borrow().as_ref().is_some_and(is_gone)
    }

    pub(super) fn principal(&self) -> std::cell::Ref<'_, Principal> {
        self.principal.borrow()
    }

    pub(super) fn expects_bare_message(&self) -> bool {
        matches!(self.stage.get(), Stage::Exchanging { is_bare: true, .. })
    }
}

/// Every request comes by here, before it is decoded.
pub fn admit(cx: &Context, api: Api) -> Result<(), Hangup> {
    let has_expired = || cx.login.expires_at.get().is_some_and(|at| at <= Instant::now());
    let why = match (cx.login.stage.get(), api) {
        (Stage::In, _) if !has_expired() => return Ok(()),
        (Stage::Stranger, ApiVersionsRequest::API)
        | (Stage::Stranger | Stage::In, SaslHandshakeRequest::API)
        | (Stage::Exchanging { .. }, SaslAuthenticateRequest::API) => return Ok(()),
        (Stage::In, _) => "it has not logged in again within connections.max.reauth.ms".into(),
        _ => format!("it sent {} before it had logged in; check its security.protocol", api.name),
    };
    Err(fail(cx, why))
}

fn fail(cx: &Context, why: impl ToString) -> Hangup {
    cx.login.stage.set(Stage::Failed);
    cx.shard.stats.failed_logins.add(1);
    Hangup::LoginFailed(why.to_string().into())
}

pub fn handshake(call: Call<'_>) -> Served {
    let (cx, is_bare) = (call.cx, call.header.version == 0);
    let (request, open) = call.open::<SaslHandshakeRequest>()?;
    let offered = cx.login.sasl.as_ref().map_or(&[][..], |it| &it.config.mechanisms);
    let (error, hangup) = match offered.iter().find(|it| it.name() == request.mechanism) {
        // A bare frame could pass the answers that a second login has yet to wait for.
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
    let response = SaslHandshakeResponse {
        error,
        mechanisms: offered.iter().map(|it| it.name().into()).collect(),
    };
    Ok(open.answer_with(ready((response, hangup)), |header, it, hangup| Response {
        hangup,
        ..Response::to::<SaslHandshakeRequest>(header, &it)
    }))
}

pub async fn authenticate(call: Call<'_>) -> Served {
    let (cx, (request, open)) = (call.cx, call.open::<SaslAuthenticateRequest>()?);
    let refuse = |error, why: &str| SaslAuthenticateResponse {
        error,
        error_message: Some(why.into()),
        ..Default::default()
    };
    let outcome = match step(cx, &request.message).await {
        None => (refuse(ErrorCode::ILLEGAL_SASL_STATE, "No SASL exchange is under way."), None),
        Some(Err(hangup)) => (refuse(ErrorCode::SASL_AUTHENTICATION_FAILED, REFUSED), Some(hangup)),
        Some(Ok(message)) => {
            let session = cx.login.sasl.as_ref().and_then(|it| it.config.session);
            let session_ms = session
                .filter(|_| cx.login.stage.get() == Stage::In)
                .map_or(0, |it| it.as_millis() as i64);
            (
                SaslAuthenticateResponse {
                    message: message.into(),
                    session_ms,
                    ..Default::default()
                },
                None,
            )
        }
    };
    Ok(open.answer_with(ready(outcome), |header, it, hangup| Response {
        hangup,
        ..Response::to::<SaslAuthenticateRequest>(header, &it)
    }))
}

/// After SaslHandshake 0, a failure is told only by closing the connection.
pub async fn take_bare_message(cx: &Context, message: Bytes) -> Reply {
    let arrival = Arrival { api_key: SaslAuthenticateRequest::API.key, at: cx.stopwatch.now() };
    let response = match step(cx, &message).await.transpose() {
        Ok(answer) => {
            let answer = answer.unwrap_or_default();
            let frame = [&(answer.len() as i32).to_be_bytes(), answer.as_bytes()].concat();
            Response { pieces: vec![frame.into()], ..Response::default() }
        }
        Err(hangup) => Response { hangup: Some(hangup), ..Response::default() },
    };
    Reply { response: Box::pin(ready(response)), only_waits: true, arrival }
}

/// Answers the client's next message, if an exchange is under way.
async fn step(cx: &Context, message: &[u8]) -> Option<Result<String, Hangup>> {
    let (Stage::Exchanging { mechanism, .. }, Some(sasl)) = (cx.login.stage.get(), &cx.login.sasl)
    else {
        return None;
    };
    // Counted from now, it also hides how long the hashing took.
    let refuse_at = Instant::now() + cx.config.security.failure_delay;
    let outcome = match (mechanism, cx.login.challenge.take()) {
        // A second login comes in frames of any size, and a challenge outlasts its frame.
        _ if message.len() > MAX_LOGIN_BYTES => Err(Refusal::Malformed),
        (Mechanism::Plain, _) => {
            check_password(cx, sasl, message).await.map(|user| (Some(user), String::new()))
        }
        (Mechanism::Scram(hash), None) => challenge(cx, hash, message).map(|answer| (None, answer)),
        (_, Some(challenge)) => {
            let credential = Some(challenge.credential().clone());
            let verified = challenge.verify(message);
            verified.map(|(user, answer)| (Some(Proved { user, credential }), answer))
        }
    };
    let outcome = outcome.and_then(|(user, answer)| {
        user.map_or(Ok(()), |user| let_in(cx, sasl, user)).map(|()| answer)
    });
    if outcome.is_err() {
        sleep_until(refuse_at).await;
    }
    Some(outcome.map_err(|why| fail(cx, why)))
}

async fn check_password(cx: &Context, sasl: &Sasl, message: &[u8]) -> Result<Proved, Refusal> {
    let claim = Password::parse(message, &cx.shard.catalog().policy.users)?;
    let (user, in_settings) = (claim.user().to_owned(), sasl.config.passwords.get(claim.user()));
    if in_settings.is_some_and(|it| are_equal(it.as_bytes(), claim.password.as_bytes())) {
        return Ok(Proved { user, credential: None });
    }
    let credential = Some(claim.credential().clone());
    let verdict = sasl.hasher.verify(claim).await.map(|user| Proved { user, credential });
    verdict.map_err(|why| if in_settings.is_some() { Refusal::WrongPassword(user) } else { why })
}

fn challenge(cx: &Context, hash: Hash, message: &[u8]) -> Result<String, Refusal> {
    let (challenge, answer) =
        Challenge::new(message, hash, &cx.shard.catalog().policy.users, &new_nonce())?;
    cx.login.challenge.set(Some(challenge.into()));
    Ok(answer)
}

fn let_in(cx: &Context, sasl: &Sasl, Proved { user, credential }: Proved) -> Result<(), Refusal> {
    let login = &cx.login;
    // It may have been changed or deleted since the exchange began.
    let catalog = cx.shard.catalog();
    if credential.as_ref().is_some_and(|it| !catalog.policy.users.credentials(&user).contains(it)) {
        return Err(Refusal::WrongPassword(user));
    }
    if login.has_succeeded() && login.principal().user() != user {
        return Err(Refusal::Impersonation);
    }
    login.principal.replace(Principal::new(&user));
    login.credential.replace(credential);
    login.expires_at.set(sasl.config.session.and_then(|it| Instant::now().checked_add(it)));
    login.has_succeeded.set(true);
    login.stage.set(Stage::In);
    Ok(())
}

//! A connection's progress in logging in with SASL, and who its client is.

use std::cell::{Cell, Ref, RefCell};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::base::config::{SaslConfig, SaslMechanism};
use crate::broker::shard::Shard;
use crate::catalog::Snapshot;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{Api, Request};
use crate::security::sasl::server::{PlainMessage, ScramServer};
use crate::security::sasl::{SaslError, new_nonce};
use crate::security::scram::{Credential, constant_time_eq};
use crate::security::{PasswordHasher, Principal, Users};

/// The most that a SASL message may take. It has room for the longest name, salt and password.
pub const MAX_LOGIN_BYTES: usize = 8 << 10;

/// What the connections of one SASL listener share.
pub struct SaslListener {
    pub config: SaslConfig,
    pub hasher: PasswordHasher,
}

pub struct Login {
    /// It is `None` on a listener without SASL, where the connection starts as authenticated.
    sasl: Option<Arc<SaslListener>>,
    principal: RefCell<Principal>,
    /// The stored credential that the client logged in with. It is `None` for a user from the
    /// settings.
    credential: RefCell<Option<Credential>>,
    /// It stays set while the client logs in again.
    has_succeeded: Cell<bool>,
    logged_in: Notify,
    stage: Cell<Stage>,
    /// The state between the two messages of a SCRAM exchange.
    challenge: Cell<Option<Box<ScramServer>>>,
    /// When the client must have logged in again, under `connections.max.reauth.ms`.
    expires_at: Cell<Option<Instant>>,
}

/// A user whose password has been checked, with the stored credential that it matched. A user from
/// the settings has none.
type VerifiedUser = (String, Option<Credential>);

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
        let stage = if sasl.is_some() { Stage::Unauthenticated } else { Stage::Authenticated };
        Self {
            has_succeeded: sasl.is_none().into(),
            logged_in: Notify::new(),
            sasl,
            principal: principal.into(),
            credential: RefCell::default(),
            stage: stage.into(),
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

    /// Returns once the client has logged in, and the credential that it used has since been changed
    /// or deleted. Changes to other users do not wake it.
    pub async fn revoked(&self, shard: &Shard) {
        while !self.has_succeeded() {
            self.logged_in.notified().await;
        }
        loop {
            let Some(change) = self.next_change(&shard.catalog()) else { return };
            change.await;
        }
    }

    /// A future for the next change to the client's user, or `None` if its credential is revoked.
    /// No change is missed, since it is announced only after every shard has it in its catalog.
    fn next_change(&self, catalog: &Snapshot) -> Option<impl Future<Output = ()> + use<>> {
        let principal = self.principal();
        let user = principal.user();
        let is_valid =
            !is_revoked(&catalog.security.users, user, self.credential.borrow().as_ref());
        is_valid.then(|| catalog.user_watchers.next_change(user))
    }

    pub(super) fn principal(&self) -> Ref<'_, Principal> {
        self.principal.borrow()
    }

    pub(super) fn expects_bare_message(&self) -> bool {
        matches!(self.stage.get(), Stage::Exchanging { is_bare: true, .. })
    }

    /// The mechanisms that the listener offers.
    pub(super) fn mechanisms(&self) -> &[SaslMechanism] {
        self.sasl.as_ref().map_or(&[], |sasl| &sasl.config.mechanisms)
    }

    /// The mechanism of the exchange that is under way.
    pub(super) fn mechanism(&self) -> Option<SaslMechanism> {
        let Stage::Exchanging { mechanism, .. } = self.stage.get() else { return None };
        Some(mechanism)
    }

    /// How long a login lasts. It is `None` until the exchange has ended, or if there is no limit.
    pub(super) fn lifetime(&self) -> Option<Duration> {
        self.sasl.as_ref()?.config.max_session.filter(|_| self.stage.get() == Stage::Authenticated)
    }

    /// Checks that the client may send `api` at this stage. The error says why not.
    pub(super) fn check_request(&self, api: Api) -> Result<(), String> {
        let has_expired = || self.expires_at.get().is_some_and(|at| at <= Instant::now());
        Err(match (self.stage.get(), api) {
            (Stage::Authenticated, _) if !has_expired() => return Ok(()),
            (Stage::Unauthenticated, ApiVersionsRequest::API)
            | (Stage::Unauthenticated | Stage::Authenticated, SaslHandshakeRequest::API)
            | (Stage::Exchanging { .. }, SaslAuthenticateRequest::API) => return Ok(()),
            (Stage::Authenticated, _) => {
                "it has not logged in again within connections.max.reauth.ms".into()
            }
            _ => {
                format!("it sent {} before it had logged in; check its security.protocol", api.name)
            }
        })
    }

    pub(super) fn begin_exchange(&self, mechanism: SaslMechanism, is_bare: bool) {
        self.stage.set(Stage::Exchanging { mechanism, is_bare });
    }

    pub(super) fn fail(&self) {
        self.stage.set(Stage::Failed);
    }

    /// Takes the client's next SASL message, and returns the answer to it. Returns `None` if no
    /// exchange is under way.
    pub(super) async fn step(
        &self,
        shard: &Shard,
        message: &[u8],
    ) -> Result<Option<String>, SaslError> {
        let (Stage::Exchanging { mechanism, .. }, Some(sasl)) = (self.stage.get(), &self.sasl)
        else {
            return Ok(None);
        };
        let (user, answer) = match (mechanism, self.challenge.take()) {
            // A client that has logged in once may send frames of any size, and a challenge
            // outlasts the memory that was charged for its frame.
            _ if message.len() > MAX_LOGIN_BYTES => return Err(SaslError::Malformed),
            (SaslMechanism::Plain, _) => {
                let claim = PlainMessage::parse(message, &shard.catalog().security.users)?;
                (check_password(sasl, claim).await?, String::new())
            }
            (SaslMechanism::Scram(hash), None) => {
                let users = &shard.catalog().security.users;
                let (challenge, answer) = ScramServer::new(message, hash, users, &new_nonce())?;
                self.challenge.set(Some(challenge.into()));
                return Ok(Some(answer));
            }
            (_, Some(challenge)) => {
                let credential = challenge.credential().clone();
                let (user, answer) = challenge.verify(message)?;
                ((user, Some(credential)), answer)
            }
        };
        self.complete(user, &shard.catalog().security.users)?;
        Ok(Some(answer))
    }

    fn complete(&self, (user, credential): VerifiedUser, users: &Users) -> Result<(), SaslError> {
        // The credential may have been changed or deleted since the exchange began.
        if is_revoked(users, &user, credential.as_ref()) {
            return Err(SaslError::WrongPassword(user));
        }
        if self.has_succeeded() && self.principal().user() != user {
            return Err(SaslError::Impersonation);
        }
        self.principal.replace(Principal::new(&user));
        self.credential.replace(credential);
        self.has_succeeded.set(true);
        self.logged_in.notify_waiters();
        self.stage.set(Stage::Authenticated);
        self.expires_at.set(self.lifetime().and_then(|span| Instant::now().checked_add(span)));
        Ok(())
    }
}

fn is_revoked(users: &Users, user: &str, credential: Option<&Credential>) -> bool {
    credential.is_some_and(|credential| !users.credentials(user).contains(credential))
}

/// Checks a PLAIN password, first against the settings and then against the stored credentials.
async fn check_password(
    sasl: &SaslListener,
    claim: PlainMessage,
) -> Result<VerifiedUser, SaslError> {
    let user = claim.user().to_owned();
    let in_settings = sasl.config.passwords.get(&user);
    let sent = claim.password.as_bytes();
    if in_settings.is_some_and(|password| constant_time_eq(password.as_bytes(), sent)) {
        return Ok((user, None));
    }
    let credential = claim.credential().clone();
    let verdict = sasl.hasher.verify(claim).await.map(|user| (user, Some(credential)));
    verdict.map_err(|why| if in_settings.is_some() { SaslError::WrongPassword(user) } else { why })
}

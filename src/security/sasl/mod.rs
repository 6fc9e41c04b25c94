//! The messages of PLAIN (RFC 4616) and SCRAM (RFC 5802), for both ends, without I/O.

pub mod client;
pub mod server;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::Users;
use crate::base::config::{BrokerConfig, SaslConfig, SaslMechanism};

/// Why authentication failed. The text is for the log: a client is told the same whatever the
/// cause.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SaslError {
    #[error("its SASL message is malformed")]
    Malformed,
    #[error("it asks to act as another user")]
    Impersonation,
    /// The name is left out, since people type passwords in its place.
    #[error("it names no user who has a password for that mechanism")]
    UnknownUser,
    #[error("it has the wrong password for user {0:?}")]
    WrongPassword(String),
}

/// The `a=value` fields of a SCRAM message, which come in a fixed order.
struct Fields<'a>(std::str::Split<'a, char>);

impl<'a> Fields<'a> {
    fn new(text: &'a str) -> Self {
        Self(text.split(','))
    }

    /// The value of the next field, if it is called `name` and is not empty.
    fn text(&mut self, name: &str) -> Option<&'a str> {
        self.0.next()?.strip_prefix(name)?.strip_prefix('=').filter(|text| !text.is_empty())
    }

    /// Like `text`, for a value in Base64.
    fn bytes(&mut self, name: &str) -> Option<Vec<u8>> {
        BASE64.decode(self.text(name)?).ok()
    }
}

pub fn new_nonce() -> String {
    BASE64.encode(super::random::<24>())
}

/// What to do about a listener that has no users.
pub const ADD_A_USER: &str = "Add one with `sapwood user add`, through another listener or with \
                              --data-dir while the broker is stopped. PLAIN also takes those of a \
                              JAAS file that KAFKA_OPTS=-Djava.security.auth.login.config=FILE names";

/// A sentence about each listener on which nobody can log in.
pub fn listeners_without_users(config: &BrokerConfig, stored: &Users) -> Vec<String> {
    let has_users = |sasl: &SaslConfig| {
        let has_plain = sasl.mechanisms.contains(&SaslMechanism::Plain);
        stored.iter().next().is_some() || (has_plain && !sasl.passwords.is_empty())
    };
    let listeners = config.listeners.iter();
    (listeners.filter(|listener| !listener.sasl.as_ref().is_none_or(has_users)))
        .map(|listener| {
            format!("listener {} has no users, so every login will fail", listener.name)
        })
        .collect()
}

/// The broker still starts, as Kafka does, since a user can be added through another listener.
pub fn warn_of_listeners_without_users(config: &BrokerConfig, stored: &Users) {
    for problem in listeners_without_users(config, stored) {
        tracing::warn!("{problem}. {ADD_A_USER}");
    }
}

//! The messages of PLAIN (RFC 4616) and SCRAM (RFC 5802), for both ends, without I/O.

pub mod client;
pub mod server;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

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

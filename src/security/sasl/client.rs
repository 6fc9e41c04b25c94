//! The client's side of SASL, for sapwood's own commands.

use base64::Engine;

use super::{BASE64, Fields};
use crate::base::config::{SaslCredentials, ScramHash};
use crate::security::scram::{MIN_ITERATIONS, SaltedPassword};

/// The most iterations that a broker may ask for. This is far more than any does, and a second or
/// so of work.
const MAX_ACCEPTED: u32 = 1_000_000;
/// Says that the client uses no channel binding, and acts as itself.
const GS2_HEADER: &str = "n,,";

/// PLAIN's one message.
pub fn plain(SaslCredentials { user, password, .. }: &SaslCredentials) -> String {
    format!("\0{user}\0{password}")
}

/// The client's side of one SCRAM exchange.
pub struct ScramClient<'a> {
    login: &'a SaslCredentials,
    hash: ScramHash,
    nonce: String,
}

impl<'a> ScramClient<'a> {
    pub fn new(login: &'a SaslCredentials, hash: ScramHash, nonce: String) -> Self {
        Self { login, hash, nonce }
    }

    /// The RFC's `client-first-message`.
    pub fn client_first(&self) -> String {
        format!("{GS2_HEADER}{}", self.first_bare())
    }

    /// Answers the server's first message. Returns the client's final message, and the reply that a
    /// server which knows the password gives to it. `None` if the challenge is malformed.
    pub fn client_final(&self, challenge: &[u8]) -> Option<(String, String)> {
        let challenge = str::from_utf8(challenge).ok()?;
        let mut fields = Fields::new(challenge);
        let nonce = fields.text("r").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let salt = fields.bytes("s")?;
        let iterations = fields.text("i")?.parse().ok();
        let iterations =
            iterations.filter(|count| (MIN_ITERATIONS..=MAX_ACCEPTED).contains(count))?;
        let salted =
            SaltedPassword::new(self.login.password.as_bytes(), self.hash, salt, iterations);
        let body = format!("c={},r={nonce}", BASE64.encode(GS2_HEADER));
        let auth_message = format!("{},{challenge},{body}", self.first_bare());
        let proof = BASE64.encode(salted.proof(&auth_message));
        let signature = BASE64.encode(salted.credential().signature(&auth_message));
        Some((format!("{body},p={proof}"), format!("v={signature}")))
    }

    fn first_bare(&self) -> String {
        format!("n={},r={}", self.login.user.replace('=', "=3D").replace(',', "=2C"), self.nonce)
    }
}

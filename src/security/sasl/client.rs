//! The end of sapwood's own commands.

use base64::Engine;

use super::{BASE64, Fields};
use crate::base::config::{Hash, Login};
use crate::security::scram::{MIN_ITERATIONS, Salted};

/// Far beyond what any broker asks for, and a second or so of work.
const MOST_ITERATIONS: u32 = 1_000_000;
const HEADER: &str = "n,,";

pub fn plain(Login { user, password, .. }: &Login) -> String {
    format!("\0{user}\0{password}")
}

pub struct Scram<'a> {
    login: &'a Login,
    hash: Hash,
    nonce: String,
}

impl<'a> Scram<'a> {
    pub fn new(login: &'a Login, hash: Hash, nonce: String) -> Self {
        Self { login, hash, nonce }
    }

    pub fn first(&self) -> String {
        format!("{HEADER}{}", self.bare())
    }

    /// Answers a challenge that is sound. Also gives what a broker that knows the password says next.
    pub fn last(&self, challenge: &[u8]) -> Option<(String, String)> {
        let challenge = str::from_utf8(challenge).ok()?;
        let mut fields = Fields::of(challenge);
        let nonce = fields.text("r").filter(|it| it.starts_with(&self.nonce))?;
        let (salt, iterations) = (fields.bytes("s")?, fields.text("i")?.parse().ok()?);
        let iterations =
            Some(iterations).filter(|it| (MIN_ITERATIONS..=MOST_ITERATIONS).contains(it))?;
        let salted = Salted::new(self.login.password.as_bytes(), self.hash, salt, iterations);
        let body = format!("c={},r={nonce}", BASE64.encode(HEADER));
        let transcript = format!("{},{challenge},{body}", self.bare());
        let [proof, signature] =
            [salted.proof(&transcript), salted.credential().signature(&transcript)]
                .map(|it| BASE64.encode(it));
        Some((format!("{body},p={proof}"), format!("v={signature}")))
    }

    fn bare(&self) -> String {
        format!("n={},r={}", self.login.user.replace('=', "=3D").replace(',', "=2C"), self.nonce)
    }
}

//! The broker's side of SASL. An unknown user goes through the same steps as a known one, against a
//! decoy credential, and is refused only at the end.

use base64::Engine;

use super::{BASE64, Fields, SaslError};
use crate::base::config::ScramHash;
use crate::security::Users;
use crate::security::scram::Credential;

/// Who a client says that it is.
struct Claim {
    user: String,
    credential: Credential,
    /// Whether `credential` is real, and not a decoy.
    is_known: bool,
}

/// A PLAIN message whose password has not been checked yet.
pub struct PlainMessage {
    claim: Claim,
    pub password: String,
}

/// A SCRAM exchange that waits for the client's proof.
pub struct ScramServer {
    claim: Claim,
    /// The GS2 header of the client's first message, which its final one must repeat.
    header: String,
    nonce: String,
    /// The messages so far, which both sides sign.
    auth_message: String,
}

impl Claim {
    fn new(
        users: &Users,
        user: String,
        acting_as: &str,
        hash: Option<ScramHash>,
    ) -> Result<Self, SaslError> {
        if !acting_as.is_empty() && acting_as != user {
            return Err(SaslError::Impersonation);
        }
        let (credential, is_known) = users.credential_or_decoy(&user, hash);
        Ok(Self { user, credential, is_known })
    }

    /// Ends the exchange, and returns the authenticated user.
    fn into_user(self, is_proved: bool) -> Result<String, SaslError> {
        if !self.is_known {
            return Err(SaslError::UnknownUser);
        }
        if is_proved { Ok(self.user) } else { Err(SaslError::WrongPassword(self.user)) }
    }
}

impl PlainMessage {
    pub fn parse(message: &[u8], users: &Users) -> Result<Self, SaslError> {
        let text = str::from_utf8(message).map_err(|_| SaslError::Malformed)?;
        match text.splitn(4, '\0').collect::<Vec<_>>()[..] {
            [acting_as, user, password] if !user.is_empty() && !password.is_empty() => Ok(Self {
                claim: Claim::new(users, user.into(), acting_as, None)?,
                password: password.into(),
            }),
            _ => Err(SaslError::Malformed),
        }
    }

    pub fn user(&self) -> &str {
        &self.claim.user
    }

    /// What the password is checked against.
    pub fn credential(&self) -> &Credential {
        &self.claim.credential
    }

    /// Checks the password, and returns the user. It takes milliseconds, for an unknown user too.
    pub fn verify(self) -> Result<String, SaslError> {
        let is_proved = self.claim.credential.matches_password(self.password.as_bytes());
        self.claim.into_user(is_proved)
    }
}

impl ScramServer {
    /// Takes the client's first message. Returns the exchange, and the server's first message.
    pub fn new(
        message: &[u8],
        hash: ScramHash,
        users: &Users,
        own_nonce: &str,
    ) -> Result<(Self, String), SaslError> {
        let (header, acting_as, bare) = split_header(message).ok_or(SaslError::Malformed)?;
        let mut fields = Fields::new(bare);
        let user = fields.text("n").and_then(unescape).ok_or(SaslError::Malformed)?;
        let nonce = format!("{}{own_nonce}", fields.text("r").ok_or(SaslError::Malformed)?);
        let claim = Claim::new(users, user, &acting_as, Some(hash))?;
        let Credential { salt, iterations, .. } = &claim.credential;
        let answer = format!("r={nonce},s={},i={iterations}", BASE64.encode(salt));
        let auth_message = format!("{bare},{answer}");
        Ok((Self { claim, header: header.into(), nonce, auth_message }, answer))
    }

    /// What the proof is checked against.
    pub fn credential(&self) -> &Credential {
        &self.claim.credential
    }

    /// Takes the client's final message. Returns the user, and the server's final message.
    pub fn verify(self, message: &[u8]) -> Result<(String, String), SaslError> {
        let parse = || {
            let (body, proof) = str::from_utf8(message).ok()?.rsplit_once(',')?;
            let mut fields = Fields::new(body);
            // librdkafka before 2.6.1 puts its own nonce in front once more.
            let is_ours = fields.bytes("c")? == self.header.as_bytes()
                && fields.text("r")?.ends_with(&self.nonce);
            is_ours.then_some((body, Fields::new(proof).bytes("p")?))
        };
        let (body, proof) = parse().ok_or(SaslError::Malformed)?;
        let auth_message = format!("{},{body}", self.auth_message);
        let credential = &self.claim.credential;
        let answer = format!("v={}", BASE64.encode(credential.signature(&auth_message)));
        let is_proved = credential.is_proved_by(&proof, &auth_message);
        Ok((self.claim.into_user(is_proved)?, answer))
    }
}

/// Splits the client's first message into its GS2 header, the user that the header asks to act as,
/// if any, and the rest.
fn split_header(message: &[u8]) -> Option<(&str, String, &str)> {
    let text = str::from_utf8(message).ok()?;
    // No channel binding is offered, so a client that insists on it is refused.
    let (acting_as, bare) = text.strip_prefix(['n', 'y'])?.strip_prefix(',')?.split_once(',')?;
    let acting_as = if acting_as.is_empty() { "" } else { acting_as.strip_prefix("a=")? };
    Some((text.strip_suffix(bare)?, unescape(acting_as)?, bare))
}

/// Decodes a name in which `,` is written as `=2C` and `=` as `=3D`. Any other `=` is an error.
fn unescape(name: &str) -> Option<String> {
    let is_sound = name.split('=').skip(1).all(|rest| matches!(rest.get(..2), Some("2C" | "3D")));
    is_sound.then(|| name.replace("=2C", ",").replace("=3D", "="))
}

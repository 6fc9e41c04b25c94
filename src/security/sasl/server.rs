//! The broker's end.

use base64::Engine;

use super::{BASE64, Fields, Refusal};
use crate::base::config::Hash;
use crate::security::Users;
use crate::security::scram::Credential;

/// Who a client says that it is.
struct Claim {
    user: String,
    credential: Credential,
    is_known: bool,
}

/// A PLAIN message.
pub struct Password {
    claim: Claim,
    pub password: String,
}

/// A SCRAM exchange that waits for the client's proof.
pub struct Challenge {
    claim: Claim,
    header: String,
    nonce: String,
    transcript: String,
}

impl Claim {
    fn new(
        users: &Users,
        user: String,
        acting_as: &str,
        hash: Option<Hash>,
    ) -> Result<Self, Refusal> {
        if !acting_as.is_empty() && acting_as != user {
            return Err(Refusal::Impersonation);
        }
        let (credential, is_known) = users.credential_or_decoy(&user, hash);
        Ok(Self { user, credential, is_known })
    }

    fn settle(self, is_proved: bool) -> Result<String, Refusal> {
        match (self.is_known, is_proved) {
            (true, true) => Ok(self.user),
            (true, false) => Err(Refusal::WrongPassword(self.user)),
            (false, _) => Err(Refusal::UnknownUser),
        }
    }
}

impl Password {
    pub fn parse(message: &[u8], users: &Users) -> Result<Self, Refusal> {
        let text = str::from_utf8(message).map_err(|_| Refusal::Malformed)?;
        match text.splitn(4, '\0').collect::<Vec<_>>()[..] {
            [acting_as, user, password] if !user.is_empty() && !password.is_empty() => Ok(Self {
                claim: Claim::new(users, user.into(), acting_as, None)?,
                password: password.into(),
            }),
            _ => Err(Refusal::Malformed),
        }
    }

    pub fn user(&self) -> &str {
        &self.claim.user
    }

    /// What the password is checked against.
    pub fn credential(&self) -> &Credential {
        &self.claim.credential
    }

    /// Gives the user. It takes milliseconds, for a stranger too.
    pub fn verify(self) -> Result<String, Refusal> {
        let is_proved = self.claim.credential.is_of(self.password.as_bytes());
        self.claim.settle(is_proved)
    }
}

impl Challenge {
    /// Takes the client's first message. Also gives the answer to it.
    pub fn new(
        message: &[u8],
        hash: Hash,
        users: &Users,
        own_nonce: &str,
    ) -> Result<(Self, String), Refusal> {
        let parse = || {
            let text = str::from_utf8(message).ok()?;
            // No channel binding is offered, so a client that insists on it is refused.
            let (acting_as, bare) =
                text.strip_prefix(['n', 'y'])?.strip_prefix(',')?.split_once(',')?;
            let acting_as = if acting_as.is_empty() { "" } else { acting_as.strip_prefix("a=")? };
            let (header, mut fields) = (&text[..text.len() - bare.len()], Fields::of(bare));
            Some((
                header,
                bare,
                unescape(acting_as)?,
                unescape(fields.text("n")?)?,
                fields.text("r")?,
            ))
        };
        let (header, bare, acting_as, user, nonce) = parse().ok_or(Refusal::Malformed)?;
        let (claim, nonce) =
            (Claim::new(users, user, &acting_as, Some(hash))?, format!("{nonce}{own_nonce}"));
        let Credential { salt, iterations, .. } = &claim.credential;
        let answer = format!("r={nonce},s={},i={iterations}", BASE64.encode(salt));
        Ok((
            Self { claim, header: header.into(), nonce, transcript: format!("{bare},{answer}") },
            answer,
        ))
    }

    /// What the proof is checked against.
    pub fn credential(&self) -> &Credential {
        &self.claim.credential
    }

    /// Takes the client's last message. Gives the user, and the answer.
    pub fn verify(self, message: &[u8]) -> Result<(String, String), Refusal> {
        let parse = || {
            let (body, proof) = str::from_utf8(message).ok()?.rsplit_once(',')?;
            let mut fields = Fields::of(body);
            // librdkafka before 2.6.1 puts its own nonce in front once more.
            let is_ours = fields.bytes("c")? == self.header.as_bytes()
                && fields.text("r")?.ends_with(&self.nonce);
            is_ours.then_some((body, Fields::of(proof).bytes("p")?))
        };
        let (body, proof) = parse().ok_or(Refusal::Malformed)?;
        let (transcript, credential) =
            (format!("{},{body}", self.transcript), &self.claim.credential);
        let answer = format!("v={}", BASE64.encode(credential.signature(&transcript)));
        let is_proved = credential.is_proved_by(&proof, &transcript);
        Ok((self.claim.settle(is_proved)?, answer))
    }
}

fn unescape(name: &str) -> Option<String> {
    let is_sound = name.split('=').skip(1).all(|it| it.starts_with("2C") || it.starts_with("3D"));
    is_sound.then(|| name.replace("=2C", ",").replace("=3D", "="))
}

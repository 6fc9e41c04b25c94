//! The input is tried as SASL's messages: a client's first and last with a line end between them,
//! or a broker's challenge.

use crate::base::config::{SaslCredentials, SaslMechanism, ScramHash};
use crate::security::sasl::client::{ScramClient, plain};
use crate::security::sasl::server::{PlainMessage, ScramServer};
use crate::security::scram::SaltedPassword;
use crate::security::{SecurityRecord, SecurityState};

const NONCE: &str = "ours";

fn login() -> SaslCredentials {
    let mechanism = SaslMechanism::Plain;
    SaslCredentials { mechanism, user: "a,=b".into(), password: "pencil".into() }
}

pub fn run(input: &[u8]) {
    // There is one user, with a password that no sample has.
    let salted = SaltedPassword::new(b"other", ScramHash::Sha256, vec![1], 1);
    let mut state = SecurityState::default();
    state
        .apply(SecurityRecord::User { name: login().user, credentials: vec![salted.credential()] });
    let users = state.users;
    let mut lines = input.splitn(2, |byte| *byte == b'\n');
    let first = lines.next().unwrap_or_default();
    let last = lines.next().unwrap_or_default();
    if let Ok(password) = PlainMessage::parse(input, &users) {
        let is_right = password.password == "other";
        assert!(password.verify().is_err() || is_right);
    }
    if let Ok((challenge, _)) = ScramServer::new(first, ScramHash::Sha256, &users, NONCE) {
        assert!(challenge.verify(last).is_err());
    }
    // A challenge may rightly ask for a second of hashing.
    if !input.windows(5).any(|window| window.iter().all(u8::is_ascii_digit)) {
        ScramClient::new(&login(), ScramHash::Sha256, "theirs".into()).client_final(input);
    }
}

pub fn samples() -> Vec<Vec<u8>> {
    let login = login();
    let challenge = format!("r=theirs{NONCE},s=AQ==,i=4096");
    let scram = ScramClient::new(&login, ScramHash::Sha256, "theirs".into());
    let (last, _) = scram.client_final(challenge.as_bytes()).unwrap();
    let exchanges = [scram.client_first(), "y,a=c,n=c,r=theirs,tokenauth=true".into()]
        .map(|first| format!("{first}\n{last}"));
    exchanges.into_iter().chain([plain(&login), challenge]).map(Vec::from).collect()
}

//! The input is tried as SASL's messages: a client's first and last with a line end between them,
//! or a broker's challenge.

use crate::base::config::{Hash, Login, Mechanism};
use crate::security::sasl::client::{Scram, plain};
use crate::security::sasl::server::{Challenge, Password};
use crate::security::scram::Salted;
use crate::security::{Change, Policy};

const NONCE: &str = "ours";

fn login() -> Login {
    Login { mechanism: Mechanism::Plain, user: "a,=b".into(), password: "pencil".into() }
}

/// One user, with a password that no sample has.
fn policy() -> Policy {
    let mut policy = Policy::default();
    let salted = Salted::new(b"other", Hash::Sha256, vec![1], 1);
    policy.apply(Change::User { name: login().user, credentials: vec![salted.credential()] });
    policy
}

pub fn run(input: &[u8]) {
    let users = policy().users;
    let mut lines = input.splitn(2, |byte| *byte == b'\n');
    let first = lines.next().unwrap_or_default();
    let last = lines.next().unwrap_or_default();
    if let Ok(password) = Password::parse(input, &users) {
        let is_right = password.password == "other";
        assert!(password.verify().is_err() || is_right);
    }
    if let Ok((challenge, _)) = Challenge::new(first, Hash::Sha256, &users, NONCE) {
        assert!(challenge.verify(last).is_err());
    }
    // A challenge may rightly ask for a second of hashing.
    if !input.windows(5).any(|window| window.iter().all(u8::is_ascii_digit)) {
        Scram::new(&login(), Hash::Sha256, "theirs".into()).last(input);
    }
}

pub fn samples() -> Vec<Vec<u8>> {
    let login = login();
    let challenge = format!("r=theirs{NONCE},s=AQ==,i=4096");
    let scram = Scram::new(&login, Hash::Sha256, "theirs".into());
    let (last, _) = scram.last(challenge.as_bytes()).unwrap();
    let exchanges = [scram.first(), "y,a=c,n=c,r=theirs,tokenauth=true".into()]
        .map(|first| format!("{first}\n{last}"));
    exchanges.into_iter().chain([plain(&login), challenge]).map(Vec::from).collect()
}

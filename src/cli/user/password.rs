//! Gets a password from stdin or the terminal. It is never an argument, where other users could see
//! it.

use std::io::{self, IsTerminal, Read};

use crate::cli::{Failure, Result};

const MAX_BYTES: usize = 1024;

/// Reads the password from stdin: UTF-8, or UTF-16 with a byte order mark. Line endings after it are
/// dropped.
pub fn read() -> Result<String> {
    let mut bytes = Vec::new();
    // The limit leaves room for the longest password in UTF-16, with its mark and line ending.
    io::stdin().take(4 * MAX_BYTES as u64).read_to_end(&mut bytes).map_err(unreadable)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let password = check(text.trim_end_matches(['\r', '\n']).into())?;
    if is_malformed {
        return Err(Failure::new("the password on line 1 is not valid text; give it as UTF-8"));
    }
    Ok(password)
}

/// Asks for the password twice on the terminal, without showing it.
pub fn ask() -> Result<String> {
    if !io::stdin().is_terminal() {
        return Err(Failure::usage(
            "there is no terminal to ask for the password on; pass --password-stdin",
        ));
    }
    let ask = |prompt| rpassword::prompt_password(prompt).map_err(unreadable);
    let password = check(ask("Password: ")?)?;
    let is_same = password == ask("Once more: ")?;
    if is_same { Ok(password) } else { Err(Failure::new("the passwords differ; try again")) }
}

fn check(password: String) -> Result<String> {
    if !(1..=MAX_BYTES).contains(&password.len()) || password.contains(char::is_control) {
        return Err(Failure::new(format!("a password is one line of 1 to {MAX_BYTES} bytes")));
    }
    Ok(password)
}

fn unreadable(error: io::Error) -> Failure {
    Failure::new(format!("cannot read the password: {error}"))
}

//! Getting a password. It is never an argument, where other users could see it.

use std::io::{self, IsTerminal, Read};

use crate::cli::Failure;

const MAX_BYTES: usize = 1024;

pub fn read() -> Result<String, Failure> {
    let mut text = String::new();
    let read = io::stdin().take(2 * MAX_BYTES as u64).read_to_string(&mut text);
    read.map_err(|error| {
        Failure::new(format!("cannot read the password: {error}; give it as UTF-8"))
    })?;
    check(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

pub fn ask() -> Result<String, Failure> {
    if !io::stdin().is_terminal() {
        return Err(Failure::usage(
            "there is no terminal to ask for the password on; pass --password-stdin",
        ));
    }
    let ask = |prompt| {
        rpassword::prompt_password(prompt)
            .map_err(|error| Failure::new(format!("cannot read the password: {error}")))
    };
    let password = check(ask("Password: ")?)?;
    if password == ask("Once more: ")? {
        Ok(password)
    } else {
        Err(Failure::new("the passwords differ; try again"))
    }
}

fn check(password: String) -> Result<String, Failure> {
    match (1..=MAX_BYTES).contains(&password.len()) && !password.contains(char::is_control) {
        true => Ok(password),
        false => Err(Failure::new(format!("a password is one line of 1 to {MAX_BYTES} bytes"))),
    }
}

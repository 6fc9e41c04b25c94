//! How a command fails: one line on stderr, and an exit code.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use crate::client::ClientError;

pub struct Failure {
    message: String,
    is_usage: bool,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), is_usage: false }
    }

    pub fn report(self) -> ExitCode {
        let _ = writeln!(std::io::stderr(), "error: {}", self.message);
        ExitCode::from(if self.is_usage { 2 } else { 1 })
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        Self { is_usage: error.is_usage(), ..Self::new(error) }
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        Self::new(error)
    }
}

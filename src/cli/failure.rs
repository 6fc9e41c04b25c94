//! How a command fails: a line on stderr for each cause, and an exit code.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use crate::client::ClientError;
use crate::inspect::InspectError;

pub struct Failure {
    messages: Vec<String>,
    code: u8,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self { messages: vec![message.to_string()], code: 1 }
    }

    pub fn usage(message: impl Display) -> Self {
        Self { code: 2, ..Self::new(message) }
    }

    /// For a command that carries on past its errors, if it met any.
    pub fn of_each(errors: Vec<impl Display>) -> Result<(), Self> {
        let messages: Vec<_> = errors.iter().map(ToString::to_string).collect();
        if messages.is_empty() { Ok(()) } else { Err(Self { messages, code: 1 }) }
    }

    /// Reports an earlier failure too.
    pub fn after(mut self, earlier: Option<Self>) -> Self {
        self.messages.splice(..0, earlier.into_iter().flat_map(|it| it.messages));
        self
    }

    /// A reader that has seen enough, such as `head`, stops the command quietly.
    pub fn stdout(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self { messages: Vec::new(), code: 0 },
            _ => Self::new(format!("cannot write stdout: {error}")),
        }
    }

    /// Goes to the log in place of stderr's plain text.
    pub fn logged(mut self) -> Self {
        self.messages.drain(..).for_each(|message| tracing::error!("{message}"));
        self
    }

    pub fn report(self) -> ExitCode {
        for message in self.messages {
            let _ = writeln!(io::stderr(), "error: {message}");
        }
        ExitCode::from(self.code)
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        if error.is_usage() { Self::usage(error) } else { Self::new(error) }
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        Self::new(error)
    }
}

impl From<InspectError> for Failure {
    fn from(error: InspectError) -> Self {
        match error {
            InspectError::DataDirectory(_) | InspectError::Unknown(_) => Self::usage(error),
            _ if error.is_missing_file() => Self::new(format!(
                "{error}; check the path, or try again if retention or compaction has just removed it"
            )),
            _ => Self::new(error),
        }
    }
}

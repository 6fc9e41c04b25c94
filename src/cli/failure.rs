//! How a command fails: a line on stderr for each cause, and an exit code.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};

use super::logging::journal_prefix;
use crate::base::config::ConfigError;
use crate::broker::data_dir::DataDirError;
use crate::broker::server;
use crate::client::{ClientError, HttpError};
use crate::planner::syntax::flow;
use crate::tools::backup::BackupError;
use crate::tools::inspect::InspectError;
use crate::tools::migration::MigrationError;
use crate::tools::repair::RepairError;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub struct Failure {
    messages: Vec<String>,
    code: u8,
}

impl Failure {
    /// A failure with exit code 1.
    pub fn new(message: impl Display) -> Self {
        Self { messages: vec![message.to_string()], code: 1 }
    }

    /// A mistake on the command line, with exit code 2.
    pub fn usage(message: impl Display) -> Self {
        Self { code: 2, ..Self::new(message) }
    }

    /// Words clap's complaint about a flag's value, on one line whatever was typed. Returns `None`
    /// for clap's other errors, which it prints itself.
    pub fn of_value(error: &clap::Error) -> Option<Self> {
        let flag = error.get(ContextKind::InvalidArg)?;
        let is_unit = |word: &str| !word.starts_with('-') && flow(&format!("1 {word}")).is_ok();
        if error.kind() == ErrorKind::UnknownArgument && is_unit(&flag.to_string()) {
            let why =
                "is a unit on its own; join it to its number or quote both, such as --avg 2MB/s";
            return Some(Self::usage(format!("'{}' {why}", flag.to_string().escape_debug())));
        }
        let value = error.get(ContextKind::InvalidValue)?.to_string();
        let why = error.source()?;
        Some(Self::usage(format!("invalid value '{}' for '{flag}': {why}", value.escape_debug())))
    }

    /// Fails if there are any errors. This is for a command that carries on past them.
    pub fn of_each(errors: Vec<impl Display>) -> Result<()> {
        if errors.is_empty() { Ok(()) } else { Err(errors.into()) }
    }

    /// Puts the messages of an earlier failure, if there was one, before this one's.
    pub fn after(mut self, earlier: Option<Self>) -> Self {
        self.messages.splice(..0, earlier.into_iter().flat_map(|earlier| earlier.messages));
        self
    }

    /// A failure to write stdout. A reader that has seen enough, such as `head`, ends the command
    /// quietly with exit code 0.
    pub fn stdout(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self { messages: Vec::new(), code: 0 },
            _ => Self::new(format!("cannot write stdout: {error}")),
        }
    }

    /// Sends the messages to the log instead of stderr's plain text, and keeps the exit code.
    pub fn logged(mut self) -> Self {
        self.messages.drain(..).for_each(|message| tracing::error!("{message}"));
        self
    }

    /// Prints the messages, and returns the exit code.
    pub fn report(self) -> ExitCode {
        let priority = journal_prefix(tracing::Level::ERROR);
        for message in self.messages {
            let message = message.replace('\n', &format!("\n{priority}"));
            let _ = writeln!(io::stderr(), "{priority}error: {message}");
        }
        ExitCode::from(self.code)
    }
}

impl From<server::Error> for Failure {
    fn from(error: server::Error) -> Self {
        Self { messages: error.messages(), code: if error.is_usage() { 2 } else { 1 } }
    }
}

impl<E: Display> From<Vec<E>> for Failure {
    fn from(errors: Vec<E>) -> Self {
        Self { messages: errors.iter().map(ToString::to_string).collect(), code: 1 }
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        server::Error::new(error).into()
    }
}

/// Converts errors whose own text is all that there is to say.
macro_rules! failures_from {
    ($($error:ty),*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self::new(error)
            }
        }
    )*};
}

failures_from!(RepairError, BackupError, ClientError, MigrationError, DataDirError);

impl From<HttpError> for Failure {
    fn from(error: HttpError) -> Self {
        let remedy = match error {
            HttpError::NotReady(..) => "; try again",
            HttpError::Refused(..) => "",
            HttpError::Failed(..) => ". Give --url the broker's --metrics-listen address",
        };
        Self::new(format!("{error}{remedy}"))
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

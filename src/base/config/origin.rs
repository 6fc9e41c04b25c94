//! Where a setting was given.

use std::fmt;
use std::path::PathBuf;

/// The source of an entry. It is displayed at the start of an error about the entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The line of a properties file on which the entry starts.
    File { path: PathBuf, line: usize },
    /// The environment variable of this name.
    Environment(String),
    /// A variable that counts only if nothing else gives the setting, such as the image's own.
    Fallback(String),
    /// This command-line flag.
    Flag(&'static str),
    /// A call of `Config::set`, by a program that embeds the broker.
    Program,
    /// The settings that came with an import or a restore.
    Import,
    /// The default in the table.
    Default,
}

impl Origin {
    /// A stronger source beats a weaker one.
    pub(super) fn strength(&self) -> u8 {
        match self {
            Self::Default | Self::Import | Self::Fallback(_) => 0,
            Self::File { .. } => 1,
            Self::Environment(_) => 2,
            Self::Flag(_) | Self::Program => 3,
        }
    }

    /// Orders entries as they are read: by source, and then by line.
    pub(super) fn position(&self) -> (u8, usize) {
        (self.strength(), if let Self::File { line, .. } = self { *line } else { 0 })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{} line {line}", path.display()),
            Self::Environment(name) | Self::Fallback(name) => write!(f, "${}", name.escape_debug()),
            Self::Flag(flag) => f.write_str(flag),
            Self::Program => f.write_str("Config::set"),
            Self::Import => f.write_str("the settings that came with the data"),
            Self::Default => f.write_str("the default"),
        }
    }
}

//! `sapwood topic`. Its flags are spelled as in `kafka-topics`.

mod alter;
mod create;
mod delete;
mod describe;
mod list;

use super::{Failure, Result};

/// Create, list, describe, alter and delete topics
#[derive(clap::Subcommand)]
pub enum Topic {
    Create(create::Create),
    List(list::List),
    Describe(describe::Describe),
    Alter(alter::Alter),
    Delete(delete::Delete),
}

impl Topic {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Create(create) => create.run().await,
            Self::List(list) => list.run().await,
            Self::Describe(describe) => describe.run().await,
            Self::Alter(alter) => alter.run().await,
            Self::Delete(delete) => delete.run().await,
        }
    }
}

/// Refuses a key that is named twice, since brokers differ on which one counts.
fn check_distinct<'a>(mut keys: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    match keys.find(|key| !seen.insert(*key)) {
        Some(key) => Err(Failure::usage(format!("the setting {key:?} is named twice; keep one"))),
        None => Ok(()),
    }
}

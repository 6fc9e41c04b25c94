//! `sapwood topic`. Its flags are spelled as in `kafka-topics`.

mod alter;
mod create;
mod delete;
mod describe;
mod list;

use super::Result;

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

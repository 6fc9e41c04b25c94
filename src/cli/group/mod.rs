//! `sapwood group`. Its flags are spelled as in `kafka-consumer-groups`.

mod causes;
mod delete;
mod describe;
mod list;
mod reset;
mod selection;
mod watch;

use super::Result;

/// List, describe, reset and delete consumer groups
#[derive(clap::Subcommand)]
pub enum Group {
    List(list::List),
    Describe(describe::Describe),
    Reset(reset::Reset),
    Delete(delete::Delete),
}

impl Group {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::List(list) => list.run().await,
            Self::Describe(describe) => describe.run().await,
            Self::Reset(reset) => reset.run().await,
            Self::Delete(delete) => delete.run().await,
        }
    }
}

/// `None` for an empty string, which the protocol sends where there is nothing to say.
fn if_any(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

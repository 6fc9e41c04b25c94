//! `sapwood topic delete`.

use crate::cli::bootstrap::Bootstrap;
use crate::cli::{Result, report, values};
use crate::client::ClientError;

/// Delete a topic and all of its records
#[derive(clap::Args)]
pub struct Delete {
    /// The topic's exact name, not a pattern
    #[arg(value_parser = values::wire_text())]
    topic: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Succeed if there is no such topic
    #[arg(long)]
    if_exists: bool,
}

impl Delete {
    pub async fn run(self) -> Result<()> {
        match self.bootstrap.admin().await?.delete_topics(&self.topic).await {
            Ok(()) => report::print(format!("deleted topic {:?}\n", self.topic)),
            Err(ClientError::NoTopic(_)) if self.if_exists => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

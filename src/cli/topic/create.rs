//! `sapwood topic create`.

use crate::cli::bootstrap::Bootstrap;
use crate::cli::config::check_distinct;
use crate::cli::{Result, report, values};
use crate::client::ClientError;

/// Create a topic
#[derive(clap::Args)]
pub struct Create {
    /// The new topic's name
    #[arg(value_parser = values::wire_text())]
    topic: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// The number of partitions [default: the broker's num.partitions]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// The number of replicas of each partition [default: the broker's default.replication.factor]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// Give the topic a setting of its own; may be repeated
    #[arg(long = "config", value_name = "KEY=VALUE", value_parser = values::setting())]
    settings: Vec<(String, String)>,
    /// Succeed, changing nothing, if the topic is already there
    #[arg(long)]
    if_not_exists: bool,
}

impl Create {
    pub async fn run(self) -> Result<()> {
        let Self { topic, bootstrap, partitions, replication_factor, settings, .. } = self;
        check_distinct(settings.iter().map(|(key, _)| key))?;
        let mut admin = bootstrap.admin().await?;
        match admin.create_topics(&topic, partitions, replication_factor, settings).await {
            Ok(()) => report::print(format!("created topic {topic:?}\n")),
            Err(ClientError::TopicExists(_)) if self.if_not_exists => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

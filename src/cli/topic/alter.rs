//! `sapwood topic alter`.

use crate::cli::bootstrap::Bootstrap;
use crate::cli::config::{ChangeFlags, check_known};
use crate::cli::{Failure, Result, report, values};
use crate::client::ClientError;
use crate::client::admin::ConfigOwner;

/// Change a topic's settings, or give it more partitions
///
/// If the broker refuses any part, nothing is changed.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Alter {
    /// The topic to change
    #[arg(value_parser = values::wire_text())]
    topic: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Raise the number of partitions to N, which sends keys to other partitions than before
    #[arg(long, group = "change", value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    #[command(flatten)]
    changes: ChangeFlags,
    /// Succeed if there is no such topic
    #[arg(long)]
    if_exists: bool,
}

impl Alter {
    pub async fn run(self) -> Result<()> {
        let Self { topic, bootstrap, partitions, changes, if_exists } = self;
        let changes = changes.read()?;
        let owner = ConfigOwner::Topic(topic.clone());

        let mut admin = bootstrap.admin().await?;
        let current = match admin.topic(&topic).await {
            Err(ClientError::NoTopic(_)) if if_exists => return Ok(()),
            result => result?,
        };
        check_known(&mut admin, &owner, &changes).await?;
        // Brokers refuse the count that they already have, but a script should be able to run twice.
        let partitions = partitions.filter(|count| *count as usize != current.partitions.len());
        // These are two requests. Partitions cannot be taken back, so they are checked first and
        // added last.
        if !changes.is_empty() {
            if let Some(count) = partitions {
                admin.create_partitions(&topic, count, true).await?;
            }
            admin.incremental_alter_configs(&owner, &changes).await?;
        }
        if let Some(count) = partitions {
            let done = if changes.is_empty() { "" } else { "the settings were changed, but then " };
            let grown = admin.create_partitions(&topic, count, false).await;
            grown.map_err(|error| Failure::new(format!("{done}{error}")))?;
        }
        report::print(format!("altered topic {topic:?}\n"))
    }
}

//! `sapwood topic alter`.

use super::check_distinct;
use crate::cli::bootstrap::Bootstrap;
use crate::cli::{Failure, report, values};
use crate::client::{Admin, Change, ClientError};

/// Change a topic's settings, or give it more partitions
///
/// If the broker finds fault with any part, nothing is changed.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Alter {
    /// The topic to change
    #[arg(value_parser = values::wire_text())]
    topic: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Raise the number of partitions to N, which sends keys to other partitions than before
    #[arg(long, group = "change", value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Give the topic a setting of its own; may be repeated
    #[arg(long = "config", group = "change", value_name = "KEY=VALUE", value_parser = values::setting())]
    settings: Vec<(String, String)>,
    /// Go back to the broker's value; may be repeated
    #[arg(long = "delete-config", group = "change", value_name = "KEY", value_parser = values::wire_text())]
    deletions: Vec<String>,
    /// Succeed if there is no such topic
    #[arg(long)]
    if_exists: bool,
}

impl Alter {
    pub async fn run(self) -> Result<(), Failure> {
        let Self { topic, bootstrap, partitions, settings, deletions, if_exists } = self;
        let settings = settings.into_iter().map(|(key, value)| (key, Some(value)));
        let changes: Vec<Change> =
            settings.chain(deletions.into_iter().map(|key| (key, None))).collect();
        check_distinct(changes.iter().map(|(key, _)| key))?;

        let mut admin = Admin::connect(bootstrap.cluster()?).await?;
        let current = match admin.topic(&topic).await {
            Err(ClientError::NoTopic(_)) if if_exists => return Ok(()),
            result => result?,
        };
        // Brokers refuse the count that they already have, but a script should be able to run twice.
        let partitions = partitions.filter(|count| *count as usize != current.partitions.len());
        // These are two requests. Partitions cannot be taken back, so they are checked first and
        // added last.
        if !changes.is_empty() {
            if let Some(count) = partitions {
                admin.grow(&topic, count, true).await?;
            }
            admin.change_settings(&topic, &changes).await?;
        }
        if let Some(count) = partitions {
            admin.grow(&topic, count, false).await.map_err(|error| match changes.is_empty() {
                true => Failure::new(error),
                false => Failure::new(format!("the settings were changed, but then {error}")),
            })?;
        }
        report::print(format!("altered topic {topic:?}\n"))
    }
}

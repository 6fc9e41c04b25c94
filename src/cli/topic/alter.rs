//! `sapwood topic alter`.

use super::check_distinct;
use crate::base::config::table;
use crate::cli::bootstrap::Bootstrap;
use crate::cli::{Failure, Result, report, values};
use crate::client::{ClientError, ConfigChange};
use crate::kafka::protocol::messages::configs::DescribedConfig;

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
    /// Give the topic a setting of its own; may be repeated
    #[arg(long = "config", group = "change", value_name = "KEY=VALUE", value_parser = values::setting())]
    settings: Vec<(String, String)>,
    /// Remove a setting from the topic, so that the broker's value applies; may be repeated
    #[arg(long = "delete-config", group = "change", value_name = "KEY", value_parser = values::wire_text())]
    deletions: Vec<String>,
    /// Succeed if there is no such topic
    #[arg(long)]
    if_exists: bool,
}

impl Alter {
    pub async fn run(self) -> Result<()> {
        let Self { topic, bootstrap, partitions, settings, deletions, if_exists } = self;
        let settings = settings.into_iter().map(|(key, value)| (key, Some(value)));
        let changes: Vec<ConfigChange> =
            settings.chain(deletions.into_iter().map(|key| (key, None))).collect();
        check_distinct(changes.iter().map(|(key, _)| key))?;

        let mut admin = bootstrap.admin().await?;
        let current = match admin.topic(&topic).await {
            Err(ClientError::NoTopic(_)) if if_exists => return Ok(()),
            result => result?,
        };
        // Brokers accept any name in a deletion, so a misspelt one would look like a success.
        if changes.iter().any(|(_, value)| value.is_none()) {
            check_known(&changes, &admin.describe_configs(&topic).await?)?;
        }
        // Brokers refuse the count that they already have, but a script should be able to run twice.
        let partitions = partitions.filter(|count| *count as usize != current.partitions.len());
        // These are two requests. Partitions cannot be taken back, so they are checked first and
        // added last.
        if !changes.is_empty() {
            if let Some(count) = partitions {
                admin.create_partitions(&topic, count, true).await?;
            }
            admin.incremental_alter_configs(&topic, &changes).await?;
        }
        if let Some(count) = partitions {
            let done = if changes.is_empty() { "" } else { "the settings were changed, but then " };
            let grown = admin.create_partitions(&topic, count, false).await;
            grown.map_err(|error| Failure::new(format!("{done}{error}")))?;
        }
        report::print(format!("altered topic {topic:?}\n"))
    }
}

/// Refuses to delete a setting that a topic does not have, and suggests the nearest name.
fn check_known(changes: &[ConfigChange], settings: &[DescribedConfig]) -> Result<()> {
    let names = || settings.iter().map(|setting| &*setting.name);
    let mut deleted = changes.iter().filter(|(_, value)| value.is_none());
    let Some((key, _)) = deleted.find(|(key, _)| names().all(|name| name != key)) else {
        return Ok(());
    };
    let hint = table::closest(key, names()).map(|meant| format!("did you mean {meant}?"));
    let hint = hint.unwrap_or("`sapwood topic describe` lists them".into());
    Err(Failure::new(format!("a topic has no setting {key:?}; {hint}")))
}

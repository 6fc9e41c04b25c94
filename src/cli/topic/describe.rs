//! `sapwood topic describe`.

use super::list;
use crate::cli::bootstrap::Bootstrap;
use crate::cli::config::setting_fields;
use crate::cli::report::{Format, field, note};
use crate::cli::{Failure, Result, values};
use crate::client::admin::ConfigOwner;

/// Show a topic's settings, and each partition's offsets and size
///
/// If a partition's leader does not answer, it prints the rest and exits 1.
#[derive(clap::Args)]
pub struct Describe {
    /// The topic to show
    #[arg(value_parser = values::wire_text())]
    topic: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    format: Format,
}

impl Describe {
    pub async fn run(self) -> Result<()> {
        let mut admin = self.bootstrap.admin().await?;
        let topic = admin.topic(&self.topic).await?;
        let settings = admin.describe_configs(&ConfigOwner::Topic(self.topic)).await?;
        let stats = admin.partition_stats(&topic).await;
        self.format.print(|report| {
            report.object("topic", Some(&list::row(&topic)))?;
            report.table("settings", &settings, setting_fields)?;
            report.table("partitions", &topic.partitions, |partition| {
                let index = &partition.index;
                [
                    field("partition", *index),
                    field("leader", Some(partition.leader).filter(|node| *node >= 0)),
                    field("replicas", &partition.replicas[..]),
                    field("in_sync_replicas", &partition.in_sync_replicas[..]),
                    field("start_offset", stats.start_offsets.get(index).copied()),
                    field("end_offset", stats.end_offsets.get(index).copied()),
                    field("size_bytes", stats.bytes.get(index).copied()).titled("bytes"),
                ]
            })
        })?;
        if let Some(error) = stats.size_error {
            note(format_args!("sizes are missing: {error}"));
        }
        Failure::of_each(stats.errors)
    }
}

//! `sapwood topic list`.

use crate::base::Uuid;
use crate::cli::Result;
use crate::cli::bootstrap::Bootstrap;
use crate::cli::report::{Field, Format, field};
use crate::kafka::protocol::messages::metadata::TopicMetadata;

/// List the topics
#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    format: Format,
}

impl List {
    pub async fn run(self) -> Result<()> {
        let topics = self.bootstrap.admin().await?.topics().await?;
        self.format.print(|report| report.table("topics", &topics, row))
    }
}

/// A topic's fields in the list, which `describe` also prints as its first line.
pub fn row(topic: &TopicMetadata) -> [Field<'_>; 5] {
    // A partition that is being moved has more replicas for a while.
    let replication_factor =
        topic.partitions.iter().map(|partition| partition.replicas.len()).min();
    // Kafka before 2.8 has no topic ids.
    let id = (topic.id != Uuid::ZERO).then(|| topic.id.to_string());
    [
        field("topic", topic.name.as_deref()).titled("name"),
        field("partitions", topic.partitions.len()),
        field("replication_factor", replication_factor),
        field("internal", topic.is_internal),
        field("topic_id", id).titled("id"),
    ]
}

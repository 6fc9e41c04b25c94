//! `sapwood transaction producers`, `find-hanging` and `abort`.

use std::slice;

use super::{millis_since, seconds};
use crate::base::Offset;
use crate::cli::bootstrap::Bootstrap;
use crate::cli::report::{self, Field, Format, field, note};
use crate::cli::{Failure, Result, values};
use crate::client::ClientError;
use crate::client::admin::{Admin, PartitionProducer};
use crate::kafka::protocol::messages::metadata::TopicMetadata;

/// Show the idempotent and transactional producers that a topic's partitions remember
///
/// START_OFFSET is where a producer's open transaction begins. If a partition's leader does not
/// answer, it prints the rest and exits 1.
#[derive(clap::Args)]
pub struct Producers {
    /// The topic to show
    #[arg(long, value_parser = values::name())]
    topic: String,
    /// Show only this partition
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = values::index())]
    partition: Option<i32>,
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    format: Format,
}

/// Find transactions that are open in a partition, and that no coordinator will ever end
///
/// Such a transaction holds back read_committed consumers and compaction until it is aborted. It
/// searches the whole cluster by default, and exits 0 whether or not it finds any.
#[derive(clap::Args)]
pub struct FindHanging {
    /// Search only this topic
    #[arg(long, value_parser = values::name())]
    topic: Option<String>,
    /// Search only this partition of it
    #[arg(long, value_name = "N", requires = "topic", allow_negative_numbers = true, value_parser = values::index())]
    partition: Option<i32>,
    /// Search only the partitions that this broker leads
    #[arg(long, alias = "broker-id", value_name = "ID", allow_negative_numbers = true, value_parser = values::index())]
    broker: Option<i32>,
    /// Show only those with no write for this long: 90s, 15m or PT15M
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    longer_than: Option<i64>,
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    format: Format,
}

/// Abort a hanging transaction in one partition
///
/// `find-hanging` prints the three values. It refuses a transaction that its coordinator will still
/// end, since that could commit in the other partitions. `terminate` ends such a one.
#[derive(clap::Args)]
pub struct Abort {
    /// The topic that has the transaction
    #[arg(long, value_parser = values::name())]
    topic: String,
    /// The partition that has it
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = values::index())]
    partition: i32,
    /// The offset of its first record
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(0..))]
    start_offset: i64,
    /// Do not ask the coordinators whether it hangs, as when they are lost for good
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    bootstrap: Bootstrap,
}

impl Producers {
    pub async fn run(self) -> Result<()> {
        let mut admin = self.bootstrap.admin().await?;
        let topic = chosen(&mut admin, &self.topic, self.partition).await?;
        let (producers, errors) = admin.describe_producers(&[topic]).await;
        self.format.print(|report| report.table("producers", &producers, row))?;
        Failure::of_each(errors)
    }
}

impl FindHanging {
    pub async fn run(self) -> Result<()> {
        let mut admin = self.bootstrap.admin().await?;
        let mut topics = match &self.topic {
            Some(name) => vec![chosen(&mut admin, name, self.partition).await?],
            None => admin.topics().await?,
        };
        if let Some(id) = self.broker {
            let up = admin.node_ids();
            if !up.contains(&id) {
                return Err(ClientError::NoBroker { id, up }.into());
            }
            for topic in &mut topics {
                topic.partitions.retain(|partition| partition.leader == id);
            }
        }
        let (mut hanging, errors) = admin.find_hanging(&topics).await;
        if let Some(least) = self.longer_than {
            hanging.retain(|producer| millis_since(producer.state.last_timestamp) >= least);
        }
        self.format.print(|report| report.table("transactions", &hanging, row))?;
        if let Some(first @ PartitionProducer { topic, partition, .. }) = hanging.first() {
            note(format_args!(
                "to end the first, run `sapwood transaction abort --topic={} --partition {partition} --start-offset {}`",
                topic.escape_debug(),
                first.state.open_from
            ));
        }
        Failure::of_each(errors)
    }
}

impl Abort {
    pub async fn run(self) -> Result<()> {
        let Self { topic: name, partition, start_offset, force, bootstrap } = self;
        let mut admin = bootstrap.admin().await?;
        let topic = chosen(&mut admin, &name, Some(partition)).await?;
        let place = format!("offset {start_offset} of partition {partition} of {name:?}");
        let not_open = || {
            Failure::new(format!(
                "no open transaction starts at {place}; `sapwood transaction producers` shows the open ones"
            ))
        };
        let (producers, errors) = admin.describe_producers(slice::from_ref(&topic)).await;
        Failure::of_each(errors)?;
        let starts_there =
            |producer: &PartitionProducer| producer.open_from() == Some(Offset(start_offset));
        let producer = producers.into_iter().find(starts_there).ok_or_else(not_open)?;
        if !force {
            let ids = admin.coordinated(slice::from_ref(&producer)).await.map_err(|errors| {
                let why =
                    "nothing was aborted, since it may not hang; to abort it anyway, add --force";
                Failure::new(why).after(Some(errors.into()))
            })?;
            // A client chose the id, so it stays out of a command that would be pasted into a shell.
            if let [Some(id)] = &ids[..] {
                return Err(Failure::new(format!(
                    "the transaction at {place} does not hang, and could still commit elsewhere; to abort all of it, use `sapwood transaction terminate` on the transactional id {id:?}"
                )));
            }
        }
        if !admin.abort_transaction(&topic, &producer.state).await? {
            return Err(not_open());
        }
        report::print(format!("aborted the transaction at {place}\n"))
    }
}

/// A topic's metadata, with only one partition if `index` is given.
async fn chosen(admin: &mut Admin, name: &str, index: Option<i32>) -> Result<TopicMetadata> {
    let mut topic = admin.topic(name).await?;
    if let Some(index) = index {
        let count = topic.partitions.len() as i32;
        topic.partitions.retain(|partition| partition.index == index);
        if topic.partitions.is_empty() {
            return Err(ClientError::NoPartition { index, count }.into());
        }
    }
    Ok(topic)
}

fn row(producer: &PartitionProducer) -> [Field<'_>; 9] {
    let state = &producer.state;
    let if_any = |number: i32| Some(number).filter(|number| *number >= 0);
    let last_write = Some(state.last_timestamp).filter(|time| time.0 >= 0);
    [
        field("topic", &*producer.topic),
        field("partition", producer.partition),
        field("first_offset", producer.open_from()).titled("start_offset"),
        field("producer_id", state.id),
        field("producer_epoch", state.epoch).titled("epoch"),
        field("last_sequence", if_any(state.last_sequence)),
        field("idle_seconds", last_write.map(millis_since).map(seconds)).titled("idle"),
        field("last_timestamp", last_write).json_only(),
        field("coordinator_epoch", if_any(state.coordinator_epoch)).json_only(),
    ]
}

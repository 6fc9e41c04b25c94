//! `sapwood consume`.

mod in_group;

use super::bootstrap::Bootstrap;
use super::{Failure, Result, values};
use crate::base::{Offset, Timestamp};
use crate::client::{Consumer, Group, Member, Start};
use crate::tools::printer::Printer;

/// Print a topic's records, one per line
///
/// By default it starts at the end of the topic and waits for new records. A null key or value is
/// printed as `null`. With --group, the flags that say where to start apply only to partitions for
/// which the group has no committed offset.
#[derive(clap::Args)]
pub struct Consume {
    /// The topic to read
    topic: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Join this consumer group, resume from its offsets, and commit what is printed
    #[arg(long, conflicts_with = "partition", value_parser = values::wire_text())]
    group: Option<String>,
    /// Read only this partition
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Start at the oldest record
    #[arg(long, group = "start")]
    from_beginning: bool,
    /// Start at this offset, in each partition that is read
    #[arg(long, group = "start", value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Start at this time: 2030-01-31T12:00:00Z, or milliseconds since 1970
    #[arg(long, group = "start", value_parser = values::timestamp)]
    time: Option<Timestamp>,
    /// Print each key, then SEPARATOR, then the value
    #[arg(long, value_name = "SEPARATOR")]
    key_separator: Option<String>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    max_records: Option<u64>,
    /// Exit at the end of the topic, instead of waiting for new records
    #[arg(long)]
    exit_at_end: bool,
    /// Leave out aborted transactions, and wait for open ones
    #[arg(long)]
    read_committed: bool,
}

impl Consume {
    pub async fn run(self) -> Result<()> {
        let start = match (self.offset, self.time) {
            (Some(offset), _) => Start::Offset(Offset(offset)),
            (_, Some(time)) => Start::Time(time),
            _ if self.from_beginning => Start::Beginning,
            _ => Start::End,
        };
        let cluster = self.bootstrap.cluster()?;
        let Self { topic, key_separator, max_records, .. } = self;
        let mut consumer =
            Consumer::connect(cluster.clone(), topic.clone(), start, self.exit_at_end).await?;
        if self.read_committed {
            consumer.read_committed();
        }
        let printer =
            Printer::start(key_separator, max_records.unwrap_or(u64::MAX), self.group.is_some());
        if let Some(group) = self.group {
            let member = Member::new(Group::connect(cluster, group).await?, topic);
            return in_group::run(member, consumer, printer).await;
        }
        consumer.assign_one_or_all(self.partition).await?;
        print_records(&mut consumer, &printer).await
    }
}

/// Polls and prints until the consumer reaches its end, enough records are printed, or stdout
/// closes.
async fn print_records(consumer: &mut Consumer, printer: &Printer) -> Result<()> {
    while let Some(mut page) = printer.new_page() {
        let polled = tokio::select! {
            polled = consumer.poll(|index, offset, record| page.add(index, offset, record)) => polled,
            () = printer.closed() => return printer.finish().await.map_err(Failure::stdout),
        };
        // The page is printed before the poll's error is returned, since it has the records before
        // a damaged batch.
        printer.print(page.finish(consumer.positions())).await.map_err(Failure::stdout)?;
        if !polled? {
            break;
        }
    }
    Ok(())
}

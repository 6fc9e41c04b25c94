//! `sapwood consume`.

mod in_group;

use super::bootstrap::Bootstrap;
use super::report::note;
use super::{Failure, Result, values};
use crate::base::{Offset, Timestamp};
use crate::client::{Cluster, Consumer, Group, Member, Start, Until};
use crate::kafka::format::batch::Header;
use crate::kafka::format::record::Record;
use crate::tools::printer::{JsonLayout, Layout, Printer};

/// Print a topic's records, one per line
///
/// By default it starts at the end of the topic and waits for new records. A null key or value is
/// printed as `null`. With --group, the flags that say where to start apply only to partitions for
/// which the group has no committed offset. To copy records, pipe --format json into
/// `sapwood produce --format json`.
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
    /// Print only records from before this time, and exit once it has come and they are printed
    /// [default start: the oldest record]
    #[arg(long, value_name = "TIME", value_parser = values::timestamp)]
    until: Option<Timestamp>,
    /// Stop a partition at its first record this long after --until, and miss any of the range that
    /// follow it [default: read to the end]
    #[arg(long, value_name = "DURATION", requires = "until", conflicts_with = "group")]
    #[arg(allow_hyphen_values = true, value_parser = values::duration)]
    grace: Option<i64>,
    /// How to print each record
    #[arg(long, value_enum, default_value_t)]
    format: Format,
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

/// How a line gives its record, for `produce` too.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// The value as it is, after the key if there is a --key-separator
    #[default]
    Text,
    /// A JSON object that keeps everything: partition, time, headers, nulls and binary data
    Json,
}

impl Format {
    pub fn check_separator(self, key_separator: Option<&str>) -> Result<()> {
        if self == Self::Json && key_separator.is_some() {
            return Err(Failure::usage(
                "JSON lines have a field for the key; leave out --key-separator",
            ));
        }
        Ok(())
    }
}

impl Consume {
    pub async fn run(self) -> Result<()> {
        self.format.check_separator(self.key_separator.as_deref())?;
        if self.time.zip(self.until).is_some_and(|(time, until)| until <= time) {
            return Err(Failure::usage("the range is empty; give an --until that is after --time"));
        }
        let has_end = self.exit_at_end || self.until.is_some() || self.max_records.is_some();
        let cluster =
            if has_end { self.bootstrap.cluster()? } else { self.bootstrap.patient_cluster()? };
        let mut consumer = self.connect(cluster.clone()).await?;
        let layout = match self.format {
            Format::Text => Layout::Text { key_separator: self.key_separator },
            Format::Json => Layout::Json(JsonLayout::new(&self.topic)),
        };
        let printer =
            Printer::start(layout, self.max_records.unwrap_or(u64::MAX), self.group.is_some());
        if let Some(group) = self.group {
            let member = Member::new(Group::connect(cluster, group).await?, self.topic);
            return in_group::run(member, consumer, printer).await;
        }
        consumer.assign_one_or_all(self.partition).await?;
        print_records(&mut consumer, &printer).await
    }

    async fn connect(&self, cluster: Cluster) -> Result<Consumer> {
        let start = match (self.offset, self.time) {
            (Some(offset), _) => Start::Offset(Offset(offset)),
            (_, Some(time)) => Start::Time(time),
            _ if self.from_beginning || self.until.is_some() => Start::Beginning,
            _ => Start::End,
        };
        let mut consumer =
            Consumer::connect(cluster, self.topic.clone(), start, self.exit_at_end).await?;
        if self.read_committed {
            consumer.read_committed();
        }
        if let Some(time) = self.until {
            let is_in_group = self.group.is_some();
            consumer.read_until(if is_in_group {
                Until::FirstRecord(time)
            } else {
                Until::Filter { time, grace_ms: self.grace }
            });
        }
        // A copy into a topic with too few partitions is then refused before anything is written.
        if self.format == Format::Json {
            consumer.read_highest_first();
        }
        Ok(consumer)
    }
}

/// Polls and prints until the consumer reaches its end, enough records are printed, or stdout
/// closes. One page is written while the next is formatted and more records are fetched.
async fn print_records(consumer: &mut Consumer, printer: &Printer) -> Result<()> {
    let mut records_left = printer.records_left();
    let mut has_more = Ok(true);
    while records_left > 0 && matches!(has_more, Ok(true)) {
        let mut page = printer.new_page();
        let add = |index, header: &Header, record: Record<'_>| page.add(index, header, record);
        has_more = tokio::select! {
            polled = consumer.poll_at_most(records_left, add) => polled,
            () = printer.closed() => break,
        };
        consumer.take_notices().into_iter().for_each(note);
        // The page is printed even if the poll has failed, since it has the records before a
        // damaged batch.
        let page = page.finish(consumer.positions());
        records_left -= page.lines.len() as u64;
        tokio::select! {
            biased;
            written = printer.finish() => written.map_err(Failure::stdout)?,
            () = consumer.fetch_ahead() => unreachable!("fetching ahead does not end"),
        }
        printer.print(page);
    }
    printer.finish().await.map_err(Failure::stdout)?;
    Ok(has_more.map(drop)?)
}

//! `sapwood produce`.

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use tokio::task::yield_now;

use super::bootstrap::Bootstrap;
use super::consume::Format;
use super::report::note;
use super::{Failure, Result};
use crate::base::Timestamp;
use crate::base::clock::{Clock, SystemClock};
use crate::client::{ClientError, Message, Producer};
use crate::kafka::format::compression::Codec;
use crate::tools::lines::{self, Block, Parsed, Parser};

/// Write each line of stdin to a topic as one record
///
/// Exits 0 once every line has been acknowledged. With --format json, a line is a record as
/// `sapwood consume --format json` prints it, or just {"key":"k","value":"v"}.
#[derive(clap::Args)]
pub struct Produce {
    /// The topic to write to; it is created if it is missing and the broker allows that
    topic: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// How each line gives its record
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Split each line into key and value at the first SEPARATOR
    #[arg(long, value_name = "SEPARATOR", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// Write to this partition [default: the JSON line's, or by key as Kafka's Java client does]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Do not keep these fields of the JSON lines
    #[arg(long, value_name = "FIELD", value_enum, value_delimiter = ',')]
    ignore: Vec<Ignored>,
    /// Compress batches with this codec
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = codecs())]
    compression: Codec,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Ignored {
    /// Place each record by its key; those without one from the same partition stay together
    Partition,
    /// Give each record the present time
    Timestamp,
}

fn codecs() -> impl TypedValueParser<Value = Codec> {
    PossibleValuesParser::new(Codec::ALL.map(Codec::name))
        .try_map(|name| Codec::from_name(&name).ok_or("no such codec"))
}

impl Produce {
    pub async fn run(self) -> Result<()> {
        self.format.check_separator(self.key_separator.as_deref())?;
        let mut parser = match self.format {
            Format::Json => Parser::json(),
            Format::Text if self.ignore.is_empty() => Parser::text(self.key_separator.as_deref()),
            Format::Text => return Err(Failure::usage("--ignore needs --format json")),
        };
        let cluster = self.bootstrap.cluster()?;
        let mut producer = Producer::connect(cluster, self.topic.clone(), self.compression).await?;
        if let Some(index) = self.partition {
            producer.check_partition(index).await?;
        }
        let mut feed = Feed { flags: self, producer, line: 0, expired_before: None };
        if let Err(problem) = feed.push_stdin(&mut parser).await {
            feed.producer.stop_at(feed.line, format!("line {} {problem}", feed.line));
        }
        let finished = feed.producer.finish().await;
        feed.producer.take_notices().into_iter().for_each(note);
        finished.map_err(Failure::new)
    }
}

/// Gives the producer a message for each line. An error is the rest of a sentence that begins with
/// the number of the current line.
struct Feed {
    flags: Produce,
    producer: Producer,
    /// The number of the current line, from 1.
    line: u64,
    /// The time before which the topic keeps no records. It is looked up for the first line that
    /// has a timestamp.
    expired_before: Option<Timestamp>,
}

impl Feed {
    /// Goes on until the input ends or the producer fails.
    async fn push_stdin(&mut self, parser: &mut Parser) -> Result<(), String> {
        let mut blocks = lines::read_stdin(parser.max_line_bytes());
        while !self.producer.has_failed() {
            tokio::select! {
                biased;
                () = self.producer.work() => self.producer.take_notices().into_iter().for_each(note),
                block = async {
                    // Input is often ready, and the connections run only when this task yields.
                    yield_now().await;
                    blocks.recv().await
                } => match block {
                    Some(Ok(block)) => self.push_block(&block, parser).await?,
                    Some(Err(problem)) => {
                        self.line += 1;
                        return Err(problem);
                    }
                    None => break,
                },
            }
        }
        Ok(())
    }

    async fn push_block(&mut self, block: &Block, parser: &mut Parser) -> Result<(), String> {
        let now = SystemClock.now();
        let keeps_times = !self.flags.ignore.contains(&Ignored::Timestamp);
        for line in block.lines() {
            if !self.producer.has_room() {
                self.producer.make_room().await;
                if self.producer.has_failed() {
                    break;
                }
            }
            self.line += 1;
            let Some(parsed) = parser.parse(line)? else { continue };
            let partition = self.partition_for(&parsed);
            if let Some(index) = partition.filter(|index| *index >= self.producer.partition_count())
            {
                self.check_partition(index).await?;
            }
            let timestamp = parsed.timestamp.filter(|_| keeps_times);
            if let Some(time) = timestamp.filter(|time| *time != Timestamp::NONE)
                && self.expired_before.is_none_or(|limit| time < limit)
            {
                self.check_time(time).await?;
            }
            let timestamp = timestamp.unwrap_or(now);
            self.producer.push(Message {
                line: self.line,
                partition,
                timestamp,
                record: parsed.record,
            });
        }
        Ok(())
    }

    /// Returns `None` if the producer is to choose.
    fn partition_for(&self, parsed: &Parsed<'_>) -> Option<i32> {
        let Produce { partition, ignore, .. } = &self.flags;
        if partition.is_some() || !ignore.contains(&Ignored::Partition) {
            return partition.or(parsed.partition);
        }
        // Records without a key keep their order only if they stay together.
        let source = parsed.partition.filter(|_| parsed.record.key.is_none());
        source.map(|index| index % self.producer.partition_count())
    }

    async fn check_partition(&mut self, index: i32) -> Result<(), String> {
        self.producer.check_partition(index).await.map_err(|error| match error {
            ClientError::NoPartition { count, .. } => {
                let topic = &self.flags.topic;
                let needed = i64::from(index) + 1;
                format!(
                    "is for partition {index}, and topic {topic:?} has only {count}; add more with `sapwood topic alter {topic} --partitions {needed}`, or pass --ignore partition to place records by key"
                )
            }
            error => format!("is for partition {index}, which cannot be looked up: {error}"),
        })
    }

    /// Checks that the topic keeps a line's timestamp, and says once if it would not keep a record
    /// as old as that.
    async fn check_time(&mut self, time: Timestamp) -> Result<(), String> {
        const NEVER: Timestamp = Timestamp(i64::MIN);
        if self.expired_before.is_none() {
            let keys = ["message.timestamp.type", "cleanup.policy", "retention.ms"];
            let settings = self.producer.topic_settings(&keys).await;
            let [kind, policy, retention] =
                keys.map(|key| settings.get(key).map_or("", String::as_str));
            if kind == "LogAppendTime" {
                let why = self.producer.explain_append_time();
                return Err(format!("has a timestamp that would be replaced, since {why}"));
            }
            self.producer.keep_timestamps_from(self.line);
            if kind.is_empty() {
                // The broker will not tell its settings, so only the answer to a write can.
                self.producer.try_next_alone();
            }
            let retention =
                retention.parse::<i64>().ok().filter(|ms| *ms >= 0 && policy.contains("delete"));
            self.expired_before =
                Some(retention.map_or(NEVER, |ms| Timestamp(SystemClock.now().0 - ms)));
        }
        if self.expired_before.is_some_and(|limit| time < limit) {
            self.expired_before = Some(NEVER);
            note(format_args!(
                "line {} is older than the topic's retention.ms, so the broker may soon delete it; raise that, or pass --ignore timestamp",
                self.line
            ));
        }
        Ok(())
    }
}

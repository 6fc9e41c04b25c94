//! `sapwood import` and `sapwood export`.

use std::path::PathBuf;

use super::Result;
use super::progress::BytesBar;
use super::report::{self, Format, Report, field};
use crate::base::clock::{Clock, SystemClock};
use crate::disk::Sharing;
use crate::tools::migration::{self, MovedPartition, TopicsToCreate};

/// Make a data directory from a stopped Kafka node's, with the same offsets
///
/// It takes topics, settings, producers, transactions, groups, users, ACLs and quotas, and never changes
/// Kafka's files. If it is cut short, run it again.
#[derive(clap::Args)]
pub struct Import {
    /// Each of the node's log.dirs, and its metadata.log.dir if it has one
    #[arg(required = true, value_name = "KAFKA_LOG_DIR")]
    log_dirs: Vec<PathBuf>,
    /// The data directory to make
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Kafka's server.properties, for its defaults. Without it, retention and compaction are off wherever
    /// they depend on those
    #[arg(long, value_name = "FILE")]
    source_config: Option<PathBuf>,
    /// For a cluster on ZooKeeper: the output of `kafka-topics --describe`, from just before the node stopped
    #[arg(long, value_name = "FILE")]
    source_topics: Option<PathBuf>,
    /// Import these topics although the node may lack some of their records. A refusal lists the names
    #[arg(long, value_name = "TOPIC,...", value_delimiter = ',')]
    accept_loss: Vec<String>,
    /// Share closed segments with Kafka's directory, on the same mount, in place of copying them, and leave most of them unread
    #[arg(long, value_name = "HOW")]
    link: Option<Link>,
    /// Read and check as much as an import would, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Link {
    /// On XFS or Btrfs. The files are separate, and share their blocks
    Reflink,
    /// Needs write access to Kafka's files. They are then the same ones, with one owner
    Hard,
}

/// Put a stopped broker's topics in a stopped Kafka, with the same offsets
///
/// First create the topics in Kafka, by giving each line of --print-topics to `kafka-topics --create`.
/// Committed offsets move with `kafka-consumer-groups`. If it is cut short, run it again.
#[derive(clap::Args)]
pub struct Export {
    /// Each of the node's log.dirs, and its metadata.log.dir if it has one
    #[arg(required_unless_present = "print_topics", value_name = "KAFKA_LOG_DIR")]
    log_dirs: Vec<PathBuf>,
    /// The broker's --data-dir, or a backup
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Only print each topic's name, partition count and settings, as arguments of kafka-topics
    #[arg(long, conflicts_with_all = ["log_dirs", "json"])]
    print_topics: bool,
    #[command(flatten)]
    format: Format,
}

impl Import {
    pub async fn run(self) -> Result<()> {
        let import = migration::Import {
            log_dirs: &self.log_dirs,
            data_dir: &self.data_dir,
            source_config: self.source_config.as_deref(),
            source_topics: self.source_topics.as_deref(),
            accepted_losses: &self.accept_loss,
            sharing: self.link.map(|link| match link {
                Link::Reflink => Sharing::Reflink,
                Link::Hard => Sharing::HardLink,
            }),
            is_dry_run: self.dry_run,
            now: SystemClock.now(),
        };
        let imported =
            import.run(&BytesBar::new(if self.dry_run { "checking" } else { "importing" })).await?;
        let migration::ImportSummary { partitions, catalog, notes } = &imported;
        let summary = [
            field("cluster_id", &*catalog.cluster_id),
            field("node_id", catalog.node_id),
            field("partitions", partitions.len()),
            field("size_bytes", partitions.iter().map(|moved| moved.bytes).sum::<u64>())
                .titled("bytes"),
            field("linked_bytes", partitions.iter().map(|moved| moved.linked_bytes).sum::<u64>()),
            field("users", catalog.security.users.count()),
            field("acls", catalog.security.acls.count()),
        ];
        let printed = self.format.print(|out| {
            print_partitions(out, partitions, self.format.is_json())?;
            out.object("summary", Some(&summary))
        });
        notes.iter().for_each(report::note);
        if self.dry_run {
            report::note("nothing was written");
        }
        printed
    }
}

impl Export {
    pub async fn run(self) -> Result<()> {
        if self.print_topics {
            let TopicsToCreate { lines, expire } =
                migration::topics_to_create(&self.data_dir).await?;
            if !expire {
                report::note(
                    "these topics have retention and compaction off, since the directory is a backup, has \
                     its expiry on hold, or does not record the broker's settings. Set them in Kafka after \
                     the export",
                );
            }
            return report::print(String::from_iter(lines.into_iter().map(|line| line + "\n")));
        }
        let moved =
            migration::export(&self.data_dir, &self.log_dirs, &BytesBar::new("exporting")).await?;
        self.format.print(|out| print_partitions(out, &moved, self.format.is_json()))
    }
}

/// Prints a row for each topic, and in JSON also one for each partition. `all` is sorted by topic.
fn print_partitions(out: &mut Report<'_>, all: &[MovedPartition], is_json: bool) -> Result<()> {
    out.table("topics", all.chunk_by(|a, b| a.topic == b.topic), |topic| {
        [
            field("topic", &*topic[0].topic),
            field("partitions", topic.len()),
            field("size_bytes", topic.iter().map(|moved| moved.bytes).sum::<u64>()).titled("bytes"),
        ]
    })?;
    if !is_json {
        return Ok(());
    }
    out.table("partitions", all, |moved| {
        [
            field("topic", &*moved.topic),
            field("partition", moved.partition),
            field("start_offset", moved.offsets.start),
            field("end_offset", moved.offsets.end),
            field("size_bytes", moved.bytes).titled("bytes"),
        ]
    })
}

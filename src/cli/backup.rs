//! `sapwood backup` and `sapwood restore`.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use super::Result;
use super::progress::BytesBar;
use super::report::{self, Cell, Format, Report, field};
use crate::base::clock::{Clock, SystemClock};
use crate::base::metrics::units::Plural;
use crate::security::acl::{AccessControlEntry, Acl};
use crate::tools::backup::{self, BackupSummary, Dropped, back_up};

/// Copy a running or stopped broker's data, as it is at one instant
///
/// A later backup to the same place checks what is there, and copies only what is new or damaged. The
/// one before it is kept as an earlier generation, and whatever only that one has is named.
#[derive(clap::Args)]
pub struct Backup {
    /// An empty or new directory, or this broker's last backup
    target_dir: PathBuf,
    /// The broker's --data-dir
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// How many generations to leave, with the new one [default: 2, or as many as the target holds]
    #[arg(long, value_name = "N")]
    keep: Option<NonZero<usize>>,
    #[command(flatten)]
    format: Format,
}

/// Make a data directory from a backup
///
/// Every batch is checked, and nothing is ever replaced. If it is cut short, run it again. A broker that
/// starts on the directory deletes nothing until `sapwood retention resume`.
#[derive(clap::Args)]
pub struct Restore {
    /// The target of `sapwood backup`
    backup: PathBuf,
    /// An empty or new directory
    #[arg(long, value_name = "DIR", required_unless_present = "list")]
    data_dir: Option<PathBuf>,
    /// The generation's number, as `backup` and --list print it [default: the newest]
    #[arg(long, value_name = "N")]
    generation: Option<u64>,
    /// Only list the generations
    #[arg(long, conflicts_with_all = ["data_dir", "generation"])]
    list: bool,
    #[command(flatten)]
    format: Format,
}

impl Backup {
    pub async fn run(self) -> Result<()> {
        let Self { data_dir, target_dir, keep, .. } = &self;
        let now = SystemClock.now();
        let summary = back_up(data_dir, target_dir, *keep, now, &BytesBar::new("copying")).await?;
        let fields = [
            field("broker", if summary.was_running { "running" } else { "stopped" }),
            field("generation", summary.generation),
            field("partitions", summary.copied.partitions),
            field("size_bytes", summary.copied.bytes).titled("bytes"),
            field("copied_bytes", summary.copied.copied_bytes),
        ];
        let printed = self.format.print(|out| {
            if self.format.is_json() || !summary.dropped.is_empty() {
                print_dropped(out, &summary.dropped)?;
            }
            out.object("summary", Some(&fields))
        });
        print_notes(&summary, target_dir);
        printed
    }
}

impl Restore {
    pub async fn run(self) -> Result<()> {
        let Some(data_dir) = &self.data_dir else { return self.list().await };
        let Self { backup, generation, .. } = &self;
        let (generation, copied) =
            backup::restore(backup, *generation, data_dir, &BytesBar::new("restoring")).await?;
        let fields = [
            field("generation", generation.number),
            field("timestamp", generation.taken).titled("taken"),
            field("partitions", copied.partitions),
            field("size_bytes", copied.bytes).titled("bytes"),
        ];
        let printed = self.format.print(|out| out.object("summary", Some(&fields)));
        report::note("the broker will delete nothing until you run `sapwood retention resume`");
        printed
    }

    async fn list(&self) -> Result<()> {
        let generations = backup::list(&self.backup).await?;
        self.format.print(|out| {
            out.table("generations", &generations, |(generation, catalog)| {
                let topics = catalog.as_ref().map(|catalog| {
                    Cell::Texts(catalog.topics().map(|topic| &*topic.name).collect())
                });
                [
                    field("generation", generation.number),
                    field("timestamp", generation.taken).titled("taken"),
                    field("topic_names", topics).titled("topics"),
                ]
            })
        })
    }
}

fn print_dropped(out: &mut Report<'_>, all: &[Dropped]) -> Result<()> {
    out.table("dropped", all, |dropped| {
        let (kind, name, offsets) = match dropped {
            Dropped::Topic(name) => ("topic", name.clone(), None),
            Dropped::Records { topic, offsets } => ("records", topic.clone(), Some(*offsets)),
            Dropped::User(name) => ("user", name.clone(), None),
            Dropped::Acl(acl) => ("acl", describe(acl), None),
        };
        [field("kind", kind), field("resource", name).titled("name"), field("offsets", offsets)]
    })
}

fn describe(Acl { kind, pattern, name, principal, rule }: &Acl) -> String {
    let AccessControlEntry { host, operation, permission } = rule;
    format!("{permission:?} {principal} from {host} to {operation:?} {pattern:?} {kind:?} {name}")
}

/// Prints what the operator may have to act on. Records that expire are too common to be among it.
fn print_notes(summary: &BackupSummary, target: &Path) {
    let damaged = &summary.copied.damaged;
    if let Some(first) = damaged.iter().min() {
        let count = Plural(damaged.len(), "damaged file");
        report::note(format!(
            "the backup before had {count}, such as {first:?}. The new one is whole; check the disk"
        ));
    }
    let deleted = Vec::from_iter(summary.dropped.iter().filter_map(|dropped| match dropped {
        Dropped::Topic(name) => Some(name.as_str()),
        _ => None,
    }));
    if let Some(previous) = summary.previous.filter(|_| !deleted.is_empty()) {
        report::note(format!(
            "deleted since the backup before: {}. If that was a mistake, run `sapwood restore {target:?} \
             --generation {previous} --data-dir DIR` before a later backup removes that generation",
            deleted.join(", ")
        ));
    }
    for removed in summary.removed.iter().filter(|removed| !removed.last_of.is_empty()) {
        let number = removed.generation;
        let topics = removed.last_of.join(", ");
        report::note(format!(
            "generation {number} is removed, and with it the last copy of {topics}"
        ));
    }
}

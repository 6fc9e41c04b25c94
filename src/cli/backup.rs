//! `sapwood backup` and `sapwood restore`.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use super::Failure;
use super::progress::Bar;
use super::report::{self, Format, Report, field};
use crate::base::clock::{Clock, SystemClock};
use crate::base::metrics::units::Many;
use crate::security::acl::{Acl, Rule};
use crate::tools::backup::{self, Dropped, Listed, Removed, Request, Summary};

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
    pub async fn run(self) -> Result<(), Failure> {
        let request = Request {
            data_dir: &self.data_dir,
            target: &self.target_dir,
            keep: self.keep,
            now: SystemClock.now(),
        };
        let summary = backup::back_up(&request, &Bar::new("copying")).await?;
        let fields = [
            field("broker", if summary.was_running { "running" } else { "stopped" }),
            field("generation", summary.generation),
            field("partitions", summary.copied.partitions),
            field("bytes", summary.copied.bytes),
            field("copied_bytes", summary.copied.copied_bytes),
        ];
        let printed = self.format.print(|out| {
            if self.format.is_json() || !summary.dropped.is_empty() {
                print_dropped(out, &summary.dropped)?;
            }
            out.object("summary", Some(&fields))
        });
        notes(&summary, &self.target_dir).iter().for_each(report::note);
        printed
    }
}

impl Restore {
    pub async fn run(self) -> Result<(), Failure> {
        let Some(data_dir) = &self.data_dir else {
            let generations = backup::list(&self.backup).await?;
            return self.format.print(|out| print_generations(out, &generations));
        };
        let (generation, copied) =
            backup::restore(&self.backup, self.generation, data_dir, &Bar::new("restoring"))
                .await?;
        let fields = [
            field("generation", generation.number),
            field("taken", generation.taken),
            field("partitions", copied.partitions),
            field("bytes", copied.bytes),
        ];
        let printed = self.format.print(|out| out.object("summary", Some(&fields)));
        report::note("the broker will delete nothing until you run `sapwood retention resume`");
        printed
    }
}

fn print_dropped(out: &mut Report<'_>, all: &[Dropped]) -> Result<(), Failure> {
    out.table("dropped")?;
    all.iter().try_for_each(|dropped| {
        let (kind, name, offsets) = match dropped {
            Dropped::Topic(name) => ("topic", name.clone(), None),
            Dropped::Records { topic, offsets } => ("records", topic.clone(), Some(*offsets)),
            Dropped::User(name) => ("user", name.clone(), None),
            Dropped::Acl(acl) => ("acl", describe(acl), None),
        };
        out.row(&[field("kind", kind), field("name", name), field("offsets", offsets)])
    })
}

fn describe(Acl { kind, pattern, name, principal, rule }: &Acl) -> String {
    let Rule { host, operation, permission } = rule;
    format!("{permission:?} {principal} from {host} to {operation:?} {pattern:?} {kind:?} {name}")
}

fn print_generations(out: &mut Report<'_>, all: &[Listed]) -> Result<(), Failure> {
    out.table("generations")?;
    all.iter().try_for_each(|Listed { generation, taken, topics }| {
        out.row(&[
            field("generation", *generation),
            field("taken", *taken),
            field("topics", topics.as_ref().map(|names| names.join(","))),
        ])
    })
}

/// What the operator may have to act on. Records that expire are too common to be among it.
fn notes(summary: &Summary, target: &Path) -> Vec<String> {
    let mut notes = Vec::new();
    let damaged = &summary.copied.damaged;
    if let Some(first) = damaged.iter().min() {
        notes.push(format!(
            "the backup before had {}, such as {first:?}. The new one is whole; check the disk",
            Many(damaged.len(), "damaged file")
        ));
    }
    let deleted = Vec::from_iter(summary.dropped.iter().filter_map(|dropped| match dropped {
        Dropped::Topic(name) => Some(name.as_str()),
        _ => None,
    }));
    if let Some(previous) = summary.previous.filter(|_| !deleted.is_empty()) {
        notes.push(format!(
            "deleted since the backup before: {}. If that was a mistake, run `sapwood restore {target:?} \
             --generation {previous} --data-dir DIR` before a later backup removes that generation",
            deleted.join(", ")
        ));
    }
    for Removed { generation, last_of } in
        summary.removed.iter().filter(|it| !it.last_of.is_empty())
    {
        notes.push(format!(
            "generation {generation} is removed, and with it the last copy of {}",
            last_of.join(", ")
        ));
    }
    notes
}

//! `sapwood verify` and `sapwood repair`. Both lock the data directory and verify all of it, and
//! only `repair --apply` goes on to change it.

use std::path::{Path, PathBuf};

use super::progress::BytesBar;
use super::report::{self, Format, Report, field};
use super::{Failure, Result};
use crate::base::clock::{Clock, SystemClock};
use crate::base::metrics::units::Plural;
use crate::broker::data_dir::DataDir;
use crate::kafka::format::names::partition_of;
use crate::tools::repair::{self, Damage, Loss, Verification};

/// Check every checksum, offset, index and journal of a stopped broker's data
///
/// It changes nothing, and exits 1 if a file is damaged.
#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    dir: DirArgument,
    #[command(flatten)]
    format: Format,
}

/// Show what it would take to mend a stopped broker's data, and with --apply do it
///
/// Every good batch stays at its offset, damaged bytes are kept in .sapwood/aside, and no offset is
/// ever given out again. Restoring the damaged files from a backup may lose less.
#[derive(clap::Args)]
pub struct Repair {
    #[command(flatten)]
    dir: DirArgument,
    /// Change the files
    #[arg(long, alias = "execute")]
    apply: bool,
    #[command(flatten)]
    format: Format,
}

// The data directory may be given as an argument or as a flag.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct DirArgument {
    /// The broker's data directory
    data_dir: Option<PathBuf>,
    /// The same, as other commands take it
    #[arg(long = "data-dir", value_name = "DIR")]
    flagged: Option<PathBuf>,
}

impl DirArgument {
    fn path(&self) -> &Path {
        self.data_dir.as_deref().or(self.flagged.as_deref()).expect("clap demands one")
    }
}

impl Verify {
    pub async fn run(self) -> Result<()> {
        let dir = self.dir.path();
        let data_dir = DataDir::open(dir, false).await?;
        let verification = Verification::run(&data_dir.volume, &BytesBar::new("checking")).await?;
        let found = &verification.report;
        self.format
            .print(|out| print_damage(out, found).and_then(|()| print_summary(out, found)))?;
        verification.check_repairable(&data_dir.volume)?;
        if found.damage.is_empty() {
            return Ok(());
        }
        let count = Plural(found.damage.len(), "damaged file");
        Err(Failure::new(format!(
            "{count}; restore from a backup, or see what `sapwood repair {dir:?}` would do"
        )))
    }
}

impl Repair {
    pub async fn run(self) -> Result<()> {
        let data_dir = DataDir::open(self.dir.path(), self.apply).await?;
        let verification = Verification::run(&data_dir.volume, &BytesBar::new("checking")).await?;
        let found = &verification.report;
        let printed = self.format.print(|out| {
            print_damage(out, found)?;
            verification.check_repairable(&data_dir.volume)?;
            print_losses(out, &found.losses)
        });
        // If a reader such as `head` has closed the pipe, the exit code must not suggest that the
        // repair was made.
        let unrepaired = |cause| Failure::new("nothing was repaired").after(Some(cause));
        printed.map_err(|cause| if self.apply { unrepaired(cause) } else { cause })?;
        let count = Plural(found.damage.len(), "damaged file");
        if found.losses.iter().any(|loss| loss.aborts_open_transactions) {
            report::note(
                "a transaction's marker may be among the lost offsets, so a transaction that is open there \
                 counts as aborted in that partition",
            );
        }
        if found.inferred_partitions > 0 {
            report::note(format!(
                "the checkpoint of {} is lost. Each log ends where its files do, and nothing would show a \
                 newest segment that is gone with its indexes",
                Plural(found.inferred_partitions, "partition")
            ));
        }
        let is_lossless = found.losses.is_empty();
        let cost =
            if is_lossless { "with no loss of records" } else { "without the records listed" };
        if found.damage.is_empty() {
            report::note("nothing is damaged");
        } else if self.apply {
            let now = SystemClock.now();
            verification.repair(&data_dir.volume, now, &BytesBar::new("repairing")).await?;
            let done = format!("repaired {count}, {cost}; what was damaged is in .sapwood/aside");
            report::note(done);
        } else {
            report::note(format!("nothing was changed; --apply would repair {count}, {cost}"));
        }
        Ok(())
    }
}

fn print_damage(out: &mut Report<'_>, found: &repair::VerifyReport) -> Result<()> {
    out.table("damage", &found.damage, |Damage { path, position, problem }| {
        let file = path.display().to_string();
        [field("file", file), field("position", *position), field("problem", &**problem)]
    })
}

fn print_losses(out: &mut Report<'_>, losses: &[Loss]) -> Result<()> {
    out.table("losses", losses, |loss @ Loss { offsets, .. }| {
        let offset = |offset| (!offsets.is_empty()).then_some(offset);
        let (topic, index) = partition_of(&loss.partition).unzip();
        let effect = match loss {
            Loss { is_precaution: true, .. } => "skipped, since the log's end is unknown",
            _ if offsets.is_empty() => "bytes that are no part of the log",
            _ => "lost",
        };
        [
            field("partition", &*loss.partition).text_only(),
            field("topic", topic).json_only(),
            field("partition", index).json_only(),
            field("first_offset", offset(offsets.start)).titled("first offset"),
            field("last_offset", offset(offsets.end + -1)).titled("last offset"),
            field("bytes_set_aside", loss.bytes).titled("bytes set aside"),
            field("effect", effect),
            field("aborts_open_transactions", loss.aborts_open_transactions).json_only(),
        ]
    })
}

fn print_summary(out: &mut Report<'_>, found: &repair::VerifyReport) -> Result<()> {
    let fields = [
        field("partitions", found.partitions),
        field("partitions_to_recover", found.unclean_partitions),
        field("segments", found.segments),
        field("batches", found.batches),
        field("size_bytes", found.bytes).titled("bytes"),
        field("damaged_files", found.damage.len()),
    ];
    out.object("summary", Some(&fields))
}

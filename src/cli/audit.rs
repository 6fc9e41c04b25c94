//! `sapwood verify` and `sapwood repair`.

use std::path::{Path, PathBuf};

use super::Failure;
use super::progress::Bar;
use super::report::{self, Format, Report, field};
use crate::base::clock::{Clock, SystemClock};
use crate::base::metrics::units::Many;
use crate::broker::data_dir::Stopped;
use crate::tools::repair::{self, Damage, Examination, Loss};

/// Check every checksum, offset, index and journal of a stopped broker's data
///
/// It changes nothing, and exits 1 if a file is damaged.
#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    place: Place,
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
    place: Place,
    /// Change the files
    #[arg(long, alias = "execute")]
    apply: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Place {
    /// The broker's data directory
    data_dir: Option<PathBuf>,
    /// The same, as other commands take it
    #[arg(long = "data-dir", value_name = "DIR")]
    flagged: Option<PathBuf>,
}

impl Place {
    fn path(&self) -> &Path {
        self.data_dir.as_deref().or(self.flagged.as_deref()).expect("clap demands one")
    }
}

impl Verify {
    pub async fn run(self) -> Result<(), Failure> {
        let stopped = Stopped::open(self.place.path(), false).await?;
        let examination = Examination::of(&stopped.volume, &Bar::new("checking")).await?;
        let found = &examination.report;
        self.format
            .print(|out| print_damage(out, found).and_then(|()| print_summary(out, found)))?;
        examination.check_repairable(&stopped.volume)?;
        if found.damage.is_empty() {
            return Ok(());
        }
        let (count, dir) = (Many(found.damage.len(), "damaged file"), self.place.path());
        Err(Failure::new(format!(
            "{count}; restore from a backup, or see what `sapwood repair {dir:?}` would do"
        )))
    }
}

impl Repair {
    pub async fn run(self) -> Result<(), Failure> {
        let stopped = Stopped::open(self.place.path(), self.apply).await?;
        let examination = Examination::of(&stopped.volume, &Bar::new("checking")).await?;
        let found = &examination.report;
        let printed = self.format.print(|out| {
            print_damage(out, found)?;
            examination.check_repairable(&stopped.volume)?;
            print_losses(out, &found.losses)
        });
        // A reader such as `head` must not leave the exit code to say that it was done.
        printed.map_err(|failure| {
            if self.apply {
                Failure::new("nothing was repaired").after(Some(failure))
            } else {
                failure
            }
        })?;
        let (count, loses) = (Many(found.damage.len(), "damaged file"), !found.losses.is_empty());
        if found.losses.iter().any(|loss| loss.aborts_open_transactions) {
            report::note(
                "a transaction's marker may be among the lost offsets, so a transaction that is open there \
                 counts as aborted in that partition",
            );
        }
        if found.guessed_partitions > 0 {
            report::note(format!(
                "the checkpoint of {} is lost. Each log ends where its files do, and nothing would show a \
                 newest segment that is gone with its indexes",
                Many(found.guessed_partitions, "partition")
            ));
        }
        let cost = if loses { "without the records listed" } else { "with no loss of records" };
        if found.damage.is_empty() {
            report::note("nothing is damaged");
        } else if self.apply {
            examination.repair(&stopped.volume, SystemClock.now(), &Bar::new("repairing")).await?;
            report::note(format!(
                "repaired {count}, {cost}; what was damaged is in .sapwood/aside"
            ));
        } else {
            report::note(format!("nothing was changed; --apply would repair {count}, {cost}"));
        }
        Ok(())
    }
}

fn print_damage(out: &mut Report<'_>, found: &repair::Report) -> Result<(), Failure> {
    out.table("damage")?;
    found.damage.iter().try_for_each(|Damage { path, position, problem }| {
        out.row(&[
            field("file", &*path.to_string_lossy()),
            field("position", *position),
            field("problem", &**problem),
        ])
    })
}

fn print_losses(out: &mut Report<'_>, losses: &[Loss]) -> Result<(), Failure> {
    out.table("losses")?;
    losses.iter().try_for_each(
        |Loss { partition, offsets, bytes, is_precaution, aborts_open_transactions }| {
            let offset = |offset| (!offsets.is_empty()).then_some(offset);
            let effect = match (is_precaution, offsets.is_empty()) {
                (true, _) => "skipped, since the log's end is unknown",
                (false, true) => "bytes that are no part of the log",
                (false, false) => "lost",
            };
            out.row(&[
                field("partition", &**partition),
                field("first_offset", offset(offsets.start)).titled("first offset"),
                field("last_offset", offset(offsets.end + -1)).titled("last offset"),
                field("bytes_set_aside", *bytes).titled("bytes set aside"),
                field("effect", effect),
                field("aborts_open_transactions", *aborts_open_transactions).json_only(),
            ])
        },
    )
}

fn print_summary(out: &mut Report<'_>, found: &repair::Report) -> Result<(), Failure> {
    let fields = [
        field("partitions", found.partitions),
        field("partitions_to_recover", found.unclean_partitions),
        field("segments", found.segments),
        field("batches", found.batches),
        field("bytes", found.bytes),
        field("damaged_files", found.damage.len()),
    ];
    out.object("summary", Some(&fields))
}

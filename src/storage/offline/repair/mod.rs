//! Verifies every byte of a stopped daemon's logs, and repairs them.
//!
//! Verifying changes nothing. It fills a [`VerifyReport`] with the damage and with what a repair
//! would lose by it, and returns a [`RepairPlan`]. That has a plan for each damaged shard
//! (`shard_plan`), which has one for each damaged partition (`partition_plan`), which lists the
//! segments to be written anew (`segment_plan`).
//!
//! Applying the plan (`rewrite`) works as compaction does: the new files are written under
//! `.cleaned` names, and one write of the checkpoint decides that they count. So a repair may be
//! cut short and run again.

mod aborts;
mod append_clock;
mod infer;
mod partition_plan;
mod rewrite;
pub mod segment_plan;
mod shard_plan;
mod summary;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use self::shard_plan::ShardPlan;
use crate::base::{Offset, PartitionId, Timestamp};
use crate::disk::{SyncPoint, Volume};
use crate::storage::layout::{self, MANIFEST, Run};
use crate::storage::state_log::{StateLog, StateMachine};
use crate::storage::{PartitionSpec, StorageError};

/// Follows a long read of segments, as a progress bar does. `()` ignores it.
pub trait Progress {
    /// Adds to the total that is to be read.
    fn expect(&self, _bytes: u64) {}
    /// Adds to what has been read.
    fn advance(&self, _bytes: u64) {}
}

impl Progress for () {}

/// The first thing that is wrong with a file.
#[derive(Debug)]
pub struct Damage {
    pub path: PathBuf,
    /// `None` if the problem is with the file as a whole.
    pub position: Option<u64>,
    pub problem: String,
}

/// Offsets that a repair leaves without records.
#[derive(Debug, Default, PartialEq)]
pub struct Loss {
    /// The name of the partition's directory.
    pub partition: String,
    /// Empty if the damaged bytes held no offset of the log.
    pub offsets: Range<Offset>,
    /// How many of the segment's bytes are set aside.
    pub bytes: u64,
    /// The offsets are skipped because the log's end is unknown. Few of them, or none, were used.
    pub is_precaution: bool,
    /// A transaction's marker may have been among the offsets, and nothing else records its
    /// outcome, so every transaction that is open there is aborted.
    pub aborts_open_transactions: bool,
}

/// What verifying has found, and how much it has read.
#[derive(Default)]
pub struct VerifyReport {
    pub damage: Vec<Damage>,
    pub losses: Vec<Loss>,
    pub partitions: usize,
    pub segments: usize,
    pub batches: u64,
    pub bytes: u64,
    /// Partitions that were not stopped cleanly, so that the next start must recover their ends.
    pub unclean_partitions: usize,
    /// Partitions whose checkpoint is lost, so that only their files say where they end.
    pub inferred_partitions: usize,
    /// A segment that may hold the newest records, though no checkpoint knows of it.
    pub unexplained: Option<PathBuf>,
}

impl VerifyReport {
    /// Records `error` as damage. Returns it instead if the file is not at fault, as when
    /// permission is denied.
    pub fn note(&mut self, error: StorageError) -> Result<(), StorageError> {
        match error {
            StorageError::Damaged { path, position, what } => self.add(path, Some(position), what),
            StorageError::Inconsistent { path, what } => {
                self.add(path, None, &format!("it {what}"))
            }
            StorageError::Refused { path, reason } => self.add(path, None, &format!("it {reason}")),
            StorageError::Disk(cause) if cause.is_missing() || cause.is_media_error() => {
                let problem = if cause.is_missing() { "it is missing" } else { &cause.problem() };
                self.add(cause.path().into(), None, problem);
            }
            error => return Err(error),
        }
        Ok(())
    }

    /// Lists a file once. Its problems are found close together, so only the last few entries are
    /// searched.
    fn add(&mut self, path: PathBuf, position: Option<u64>, problem: &str) {
        if !self.damage.iter().rev().take(4).any(|known| known.path == path) {
            self.damage.push(Damage { path, position, problem: problem.into() });
        }
    }

    fn count_segment(&mut self, batches: u64, bytes: u64) {
        self.segments += 1;
        self.batches += batches;
        self.bytes += bytes;
    }

    /// Reads a state log, and records any damage in it. Returns `None` if its state is lost.
    pub async fn read<S: StateMachine>(
        &mut self,
        volume: &Volume,
        path: &str,
    ) -> Result<Option<S>, StorageError> {
        match StateLog::check(volume, path).await {
            Ok((state, None)) => Ok(Some(state)),
            Ok((state, Some(damage))) => self.note(damage).map(|()| Some(state)),
            Err(error) => self.note(error).map(|()| None),
        }
    }
}

/// All that a repair would change in a data directory's logs.
pub struct RepairPlan {
    /// The daemon's last run, which names the checkpoints.
    run: Run,
    is_manifest_damaged: bool,
    lost_dirs: Vec<&'static str>,
    /// Only the shards that have damage.
    shards: Vec<ShardPlan>,
}

/// What every step of verifying needs.
struct Verifier<'a> {
    volume: &'a Volume,
    specs: &'a BTreeMap<PartitionId, PartitionSpec>,
    report: &'a mut VerifyReport,
    progress: &'a dyn Progress,
}

/// What every step of repairing needs.
struct Repairer<'a> {
    volume: &'a Volume,
    run: Run,
    now: Timestamp,
    progress: &'a dyn Progress,
}

impl RepairPlan {
    /// Reads all the logs, and changes nothing. `specs` must have every partition in the catalog.
    pub async fn verify(
        volume: &Volume,
        specs: &BTreeMap<PartitionId, PartitionSpec>,
        report: &mut VerifyReport,
        progress: &dyn Progress,
    ) -> Result<Self, StorageError> {
        let mut lost_dirs = Vec::new();
        for dir in [layout::JOURNAL_DIR, layout::CHECKPOINT_DIR] {
            if let Err(error) = volume.list(dir).await {
                report.note(error.into())?;
                lost_dirs.push(dir);
            }
        }
        let known_damage = report.damage.len();
        let manifest = report.read::<Run>(volume, MANIFEST).await?;
        let is_manifest_damaged = report.damage.len() > known_damage;

        let mut verifier = Verifier { volume, specs, report, progress };
        let (run, all_shards) = verifier.read_checkpoints(manifest).await?;
        progress.expect(all_shards.iter().map(ShardPlan::recorded_bytes).sum());
        let mut shards = Vec::new();
        for shard in all_shards {
            shards.extend(shard.verify(&mut verifier).await?);
        }
        Ok(Self { run, is_manifest_damaged, lost_dirs, shards })
    }

    /// Makes the repair. `now` dates the files that are set aside, and records of unknown age.
    pub async fn apply(
        self,
        volume: &Volume,
        now: Timestamp,
        progress: &dyn Progress,
    ) -> Result<(), StorageError> {
        progress.expect(self.shards.iter().map(ShardPlan::bytes_to_rewrite).sum());
        for dir in self.lost_dirs {
            volume.create_dir(dir).await?;
            volume.sync_parent(dir, SyncPoint::StateName).await?;
        }
        for shard in self.shards {
            shard.apply(&Repairer { volume, run: self.run, now, progress }).await?;
        }
        if self.is_manifest_damaged {
            StateLog::create(volume, MANIFEST, self.run).await?;
        }
        Ok(())
    }
}

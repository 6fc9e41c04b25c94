//! Checking every byte of a stopped daemon's logs, and repairing them.
//!
//! An [`Audit`] changes nothing. It lists the damage, and what a repair would lose by it. The repair
//! is decided as a compaction is, by one write of a checkpoint, so it may be cut short and run again.

mod aborts;
pub mod infer;
mod ledgers;
pub mod partition_plan;
mod rewrite;
pub mod segment_plan;
mod tally;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use self::ledgers::{Ledgers, Shard};
use self::partition_plan::PartitionPlan;
#[cfg(any(test, fuzzing))]
pub use self::segment_plan::*;
use crate::base::{Offset, PartitionId, Timestamp};
use crate::disk::Volume;
use crate::storage::state_log::{StateLog, StateMachine};
use crate::storage::{Spec, StorageError};

/// Is told of the bytes of segments that are to be read, and that have been.
pub trait Progress {
    fn expect(&self, _bytes: u64) {}
    fn advance(&self, _bytes: u64) {}
}

impl Progress for () {}

/// The first thing wrong with a file.
#[derive(Debug)]
pub struct Damage {
    pub path: PathBuf,
    pub position: Option<u64>,
    pub problem: String,
}

/// Offsets that a repair leaves without records.
#[derive(Debug, PartialEq)]
pub struct Loss {
    pub partition: String,
    pub offsets: Range<Offset>,
    /// Of the segment, which are kept aside.
    pub bytes: u64,
    /// The log's end is unknown, and few of these offsets, or none, were ever used.
    pub is_precaution: bool,
    /// Nothing else says whether a marker was among them, so a transaction that is open there is aborted.
    pub aborts_open_transactions: bool,
}

#[derive(Default)]
pub struct Report {
    pub damage: Vec<Damage>,
    pub losses: Vec<Loss>,
    pub partitions: usize,
    pub segments: usize,
    pub batches: u64,
    pub bytes: u64,
    /// Those whose ends the next start has yet to recover.
    pub unclean_partitions: usize,
    /// Those whose checkpoint is lost. Only their files say where they end.
    pub guessed_partitions: usize,
    /// A segment that may hold the newest records, though no checkpoint knows of it.
    pub unexplained: Option<PathBuf>,
}

pub struct Audit {
    ledgers: Ledgers,
    /// The shards that have damage, each with its partitions that do.
    shards: Vec<(Shard, Vec<PartitionPlan>)>,
}

impl Report {
    /// Gives back an error that is no fault of the file's.
    pub fn note(&mut self, error: StorageError) -> Result<(), StorageError> {
        let (path, position, problem) = match error {
            StorageError::Damaged { path, position, what } => (path, Some(position), what.into()),
            StorageError::Unexpected { path, what } => (path, None, format!("it {what}")),
            StorageError::Disk(it) if it.is_missing() => {
                (it.path().into(), None, "it is missing".into())
            }
            StorageError::Disk(it) if it.is_bad_medium() => (it.path().into(), None, it.problem()),
            error => return Err(error),
        };
        if !self.damage.iter().rev().take(4).any(|known| known.path == path) {
            self.damage.push(Damage { path, position, problem });
        }
        Ok(())
    }

    /// What one of our own files holds, unless damage has taken that.
    pub async fn read<L: StateMachine>(
        &mut self,
        volume: &Volume,
        path: &str,
    ) -> Result<Option<L>, StorageError> {
        match StateLog::check(volume, path).await {
            Ok((ledger, flaw)) => flaw.map_or(Ok(()), |it| self.note(it)).map(|()| Some(ledger)),
            Err(error) => self.note(error).map(|()| None),
        }
    }
}

impl Audit {
    /// `specs` are all the partitions that the catalog has.
    pub async fn take(
        volume: &Volume,
        specs: &BTreeMap<PartitionId, Spec>,
        report: &mut Report,
        progress: &dyn Progress,
    ) -> Result<Self, StorageError> {
        let (ledgers, all_shards) = Ledgers::read(volume, specs, report).await?;
        progress.expect(all_shards.iter().map(Shard::recorded_bytes).sum());
        let mut shards = Vec::new();
        for mut shard in all_shards {
            shard.drain_journal(volume, report).await?;
            shard.read_trailers(volume, specs).await?;
            let mut cases = Vec::new();
            let recorded = shard.checkpoint.partitions.iter().map(|(id, it)| (id, Some(it)));
            for (id, saved) in recorded.chain(shard.unrecorded.iter().map(|id| (id, None))) {
                let is_guess = shard.guessed.contains(id);
                if !specs[id].is_deleted {
                    report.partitions += 1;
                    report.guessed_partitions += usize::from(is_guess);
                    report.unclean_partitions +=
                        usize::from(saved.is_some_and(|it| !it.ending.is_known()));
                    let case = PartitionPlan::examine(
                        volume,
                        (&specs[id], saved, is_guess),
                        report,
                        progress,
                    );
                    cases.extend(case.await?);
                }
            }
            if shard.is_damaged || !cases.is_empty() {
                shards.push((shard, cases));
            }
        }
        Ok(Self { ledgers, shards })
    }

    pub async fn repair(
        self,
        volume: &Volume,
        now: Timestamp,
        progress: &dyn Progress,
    ) -> Result<(), StorageError> {
        let Self { ledgers, shards } = self;
        progress.expect(
            shards.iter().flat_map(|(_, cases)| cases).map(PartitionPlan::bytes_to_read).sum(),
        );
        ledgers.restore_dirs(volume).await?;
        for (mut shard, mut cases) in shards {
            shard.sync_unrecorded_ends(volume).await?;
            shard.set_damage_aside(volume, ledgers.run, now).await?;
            // A swap that is still on record would take our drafts for its own.
            for case in &mut cases {
                case.prepare(volume, &mut shard.checkpoint, now).await?;
            }
            if shard.guessed.is_empty() {
                shard.store(volume, ledgers.run).await?;
            }
            for case in &mut cases {
                case.rewrite(volume, &mut shard.checkpoint, now, progress).await?;
            }
            shard.store(volume, ledgers.run).await?;
            for case in &mut cases {
                case.settle(volume, &mut shard.checkpoint).await?;
            }
        }
        ledgers.restore_manifest(volume).await
    }
}

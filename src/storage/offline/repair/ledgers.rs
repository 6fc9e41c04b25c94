//! The manifest, the checkpoints and the journals, as far as they can be read.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::Report;
use crate::base::{PartitionId, Timestamp};
use crate::disk::{Mode, SyncPoint, Volume};
use crate::kafka::format::{batch, names};
use crate::storage::aside::Aside;
use crate::storage::checkpoint::{Checkpoint, Ending, Held, Saved};
use crate::storage::journal::{BadBlocks, Found, JournalReader, check_length};
use crate::storage::layout::{self, MANIFEST, Run};
use crate::storage::segment::window::{Window, parts};
use crate::storage::state_log::StateLog;
use crate::storage::{Spec, StorageError};

pub struct Ledgers {
    pub run: Run,
    is_manifest_damaged: bool,
    lost_dirs: Vec<&'static str>,
}

#[derive(Default)]
pub struct Shard {
    index: usize,
    pub checkpoint: Checkpoint,
    /// Its checkpoint or its journal.
    pub is_damaged: bool,
    /// Partitions that were in a lost checkpoint, if in any. Only their files tell of them.
    pub guessed: BTreeSet<PartitionId>,
    /// Those that no checkpoint has, though none is lost. They have yet to be made.
    pub unrecorded: Vec<PartitionId>,
    /// The shards whose journals may have records of the guessed ones.
    heir_of: Vec<usize>,
    known_run: Option<Run>,
    is_lost: bool,
    broken_frames: Vec<Bytes>,
    /// Active segments with acknowledged batches past their recorded end.
    unrecorded_ends: Vec<String>,
}

impl Ledgers {
    pub async fn read(
        volume: &Volume,
        specs: &BTreeMap<PartitionId, Spec>,
        report: &mut Report,
    ) -> Result<(Self, Vec<Shard>), StorageError> {
        let mut lost_dirs = Vec::new();
        for dir in [layout::JOURNAL_DIR, layout::CHECKPOINT_DIR] {
            if let Err(error) = volume.list(dir).await {
                report.note(error.into())?;
                lost_dirs.push(dir);
            }
        }
        let known_damage = report.damage.len();
        let manifest = report.read::<Run>(volume, MANIFEST).await?;
        let (run, is_only_run) = match manifest {
            Some(run) => (run, true),
            None => Run::guess(volume).await?,
        };
        let ledgers =
            Self { run, lost_dirs, is_manifest_damaged: report.damage.len() > known_damage };

        let (mut shards, mut claimed, mut do_agree) = (Vec::new(), BTreeSet::new(), is_only_run);
        for index in 0..run.shards {
            let (path, known_damage) = (run.checkpoint(index), report.damage.len());
            let found = report.read::<Checkpoint>(volume, &path).await?;
            let mut ids = found.iter().flat_map(|it| it.partitions.keys());
            do_agree &= ids.all(|id| specs.contains_key(id) && claimed.insert(*id));
            if !do_agree && manifest.is_some() {
                let what = "does not agree with the catalog; restore both from one backup";
                return Err(StorageError::Unexpected { path: volume.path(&path), what });
            }
            let is_lost = found.is_none();
            let is_damaged = is_lost || report.damage.len() > known_damage;
            let checkpoint = found.unwrap_or_default();
            shards.push(Shard { index, checkpoint, is_damaged, is_lost, ..Shard::default() });
        }
        // Some are left from another start, and nothing says which.
        if !do_agree {
            let lost = |index| Shard { index, is_damaged: true, is_lost: true, ..Shard::default() };
            shards = (0..run.shards).map(lost).collect();
        }

        let is_recorded = |id| shards.iter().any(|it| it.checkpoint.partitions.contains_key(id));
        let unclaimed: Vec<_> = specs.keys().filter(|id| !is_recorded(id)).copied().collect();
        let lost: Vec<_> = shards.iter().filter(|it| it.is_lost).map(|it| it.index).collect();
        if let Some(heir) = shards.iter_mut().find(|it| it.is_lost) {
            heir.checkpoint.partitions.extend(unclaimed.iter().map(|id| (*id, Saved::default())));
            (heir.guessed, heir.heir_of) = (unclaimed.into_iter().collect(), lost);
            heir.known_run = is_only_run.then_some(run);
        } else if let Some(first) = shards.first_mut() {
            first.unrecorded = unclaimed;
        }
        Ok((ledgers, shards))
    }

    pub async fn restore_dirs(&self, volume: &Volume) -> Result<(), StorageError> {
        for dir in &self.lost_dirs {
            volume.create_dir(dir).await?;
            volume.sync_parent(dir, SyncPoint::StateName).await?;
        }
        Ok(())
    }

    pub async fn restore_manifest(&self, volume: &Volume) -> Result<(), StorageError> {
        if self.is_manifest_damaged {
            StateLog::create(volume, MANIFEST, self.run).await?;
        }
        Ok(())
    }
}

impl Shard {
    pub fn recorded_bytes(&self) -> u64 {
        self.checkpoint.partitions.values().map(Saved::size_bytes).sum()
    }

    /// Moves the journal's entries into the checkpoint, which then has no more need of it.
    pub async fn drain_journal(
        &mut self,
        volume: &Volume,
        report: &mut Report,
    ) -> Result<(), StorageError> {
        for &shard in &self.heir_of {
            let partitions = &mut self.checkpoint.partitions;
            let scavenging = JournalReader::scavenge(volume, (self.known_run, shard), |entry| {
                let Some(saved) = partitions.get_mut(&entry.partition) else { return };
                saved.held.extend(batch::split(&entry.batches).map(|(header, bytes)| Held {
                    time: entry.time,
                    offset: header.base_offset,
                    batches: Bytes::copy_from_slice(bytes),
                }));
            });
            scavenging.await?;
        }
        for id in &self.guessed {
            // An older run may have left a batch that it never acknowledged.
            let held = &mut self.checkpoint.partitions.get_mut(id).expect("it was added").held;
            held.sort_by_key(|it| (it.offset, Reverse(it.time)));
        }

        let known_damage = report.damage.len();
        let is_whole = self.check_journal_files(volume, report).await?;
        self.read_journal(volume, report).await?;
        for saved in self.checkpoint.partitions.values_mut() {
            if !is_whole && saved.ending == Ending::Open {
                saved.ending = Ending::Lost;
            }
        }
        self.checkpoint.journal_files.numbers.clear();
        self.is_damaged |= report.damage.len() > known_damage;
        Ok(())
    }

    /// Says whether all of each can be read. Leaves the checkpoint listing what there is to read.
    async fn check_journal_files(
        &mut self,
        volume: &Volume,
        report: &mut Report,
    ) -> Result<bool, StorageError> {
        let (files, mut is_whole) = (std::mem::take(&mut self.checkpoint.journal_files), true);
        for number in files.numbers {
            let checked = async {
                let path = layout::journal_file(self.index, number);
                let file = volume.open(&path, Mode::DIRECT).await?;
                self.checkpoint.journal_files.numbers.insert(number);
                for part in parts(0..file.opened_len()) {
                    file.read(part).await?;
                }
                check_length(&file, files.bytes)
            };
            if let Err(error) = checked.await {
                report.note(error)?;
                is_whole = false;
            }
        }
        Ok(is_whole)
    }

    async fn read_journal(
        &mut self,
        volume: &Volume,
        report: &mut Report,
    ) -> Result<(), StorageError> {
        let mut findings = self.checkpoint.journal_findings();
        let Checkpoint { journal, journal_files, partitions } = &mut self.checkpoint;
        let start = (&*journal_files, *journal);
        let mut reader =
            JournalReader::open(volume, self.index, start, BadBlocks::ReadAsZeros).await?;
        while let Some(found) = reader.next().await? {
            findings.note(&found);
            match found {
                Found::Frame(entries) => {
                    for entry in entries {
                        partitions
                            .entry(entry.partition)
                            .and_modify(|it| it.held.push(Held::of(&entry)));
                    }
                }
                Found::Confirmation(_) => {}
                Found::Hole(hole) => report.note(hole.damage)?,
            }
        }
        partitions.iter_mut().for_each(|(id, saved)| saved.note_findings(*id, &findings));
        self.broken_frames = reader.left_out().collect();
        Ok(())
    }

    /// Notes in the checkpoint what the trailer of each active segment says was acknowledged.
    pub async fn read_trailers(
        &mut self,
        volume: &Volume,
        specs: &BTreeMap<PartitionId, Spec>,
    ) -> Result<(), StorageError> {
        let Checkpoint { journal, partitions, .. } = &mut self.checkpoint;
        for (id, saved) in partitions.iter_mut().filter(|(_, saved)| !saved.ending.is_known()) {
            let path = names::segment_path(
                &specs[id].name(),
                saved.progress.active.segment.base,
                names::LOG,
            );
            let mut window = Window::open(volume, &path).await?;
            let durable = window.durable_end(*id, journal.journal_id).await?;
            saved.acknowledged = saved.acknowledged.max(durable);
            if window.len().is_some() && saved.unrecorded_end().is_some() {
                self.unrecorded_ends.push(path);
            }
        }
        Ok(())
    }

    /// After a kill, an unsynced segment may have the only copy of what a damaged frame held.
    pub async fn sync_unrecorded_ends(&self, volume: &Volume) -> Result<(), StorageError> {
        for path in &self.unrecorded_ends {
            volume.open(path, Mode::DIRECT).await?.sync(SyncPoint::Segment).await?;
        }
        Ok(())
    }

    pub async fn set_damage_aside(
        &self,
        volume: &Volume,
        run: Run,
        now: Timestamp,
    ) -> Result<(), StorageError> {
        let mut aside = Aside::new(now, format_args!("repair-journal-{}", self.index));
        for frame in &self.broken_frames {
            aside.add(volume, frame.clone()).await?;
        }
        if self.is_lost
            && let Ok(bytes) = volume.read(&run.checkpoint(self.index)).await
        {
            Aside::new(now, format_args!("repair-checkpoint-{}", self.index))
                .add(volume, bytes)
                .await?;
        }
        Ok(())
    }

    pub async fn store(&self, volume: &Volume, run: Run) -> Result<(), StorageError> {
        StateLog::create(volume, &run.checkpoint(self.index), self.checkpoint.clone())
            .await
            .map(drop)
    }
}

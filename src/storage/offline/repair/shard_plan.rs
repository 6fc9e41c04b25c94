//! Verifies and repairs one shard of the last run: its checkpoint, its journal and its partitions.
//!
//! The journal's entries are moved into the checkpoint, so a repaired shard needs no journal. If a
//! checkpoint is lost, the partitions that no other has are inferred from their files.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use bytes::Bytes;

use super::partition_plan::PartitionPlan;
use super::{Repairer, Verifier};
use crate::base::PartitionId;
use crate::disk::{Mode, SyncPoint, Volume};
use crate::kafka::format::{batch, names};
use crate::storage::aside::AsideWriter;
use crate::storage::checkpoint::{Checkpoint, Ending, HeldEntry, SavedPartition};
use crate::storage::journal::{BadBlocks, JournalItem, JournalReader, check_length};
use crate::storage::layout::{self, Run};
use crate::storage::segment::window::{FileWindow, parts};
use crate::storage::state_log::StateLog;
use crate::storage::{Refusal, StorageError};

#[derive(Default)]
pub struct ShardPlan {
    index: usize,
    checkpoint: Checkpoint,
    /// The checkpoint could not be used, and `checkpoint` began empty.
    is_lost: bool,
    /// The checkpoint or the journal has damage.
    is_damaged: bool,
    /// The partitions that may have been in a lost checkpoint. The first lost shard takes them all.
    inferred: BTreeSet<PartitionId>,
    /// The shards whose journals may have records of the inferred partitions.
    lost_shards: Vec<usize>,
    /// The run that wrote those journals, if that is certain.
    known_run: Option<Run>,
    /// The partitions that no checkpoint has, though none is lost: the daemon had yet to create
    /// them. The first shard takes them all.
    unrecorded: Vec<PartitionId>,
    /// The journal's frames that could not be used, which are to be set aside.
    broken_frames: Vec<Bytes>,
    /// The paths of active segments that have acknowledged batches past their recorded end.
    unrecorded_ends: Vec<String>,
    /// Only the partitions that need repair.
    partitions: Vec<PartitionPlan>,
}

impl Verifier<'_> {
    /// Reads the checkpoints of the last run. Without a manifest, it infers which run that was.
    pub(super) async fn read_checkpoints(
        &mut self,
        manifest: Option<Run>,
    ) -> Result<(Run, Vec<ShardPlan>), StorageError> {
        let (run, is_only_run) = match manifest {
            Some(run) => (run, true),
            None => Run::infer(self.volume).await?,
        };
        let mut shards = Vec::new();
        let mut recorded = BTreeSet::new();
        let mut do_agree = is_only_run;
        for index in 0..run.shards {
            let known_damage = self.report.damage.len();
            let found = self.report.read::<Checkpoint>(self.volume, &run.checkpoint(index)).await?;
            let is_lost = found.is_none();
            let is_damaged = self.report.damage.len() > known_damage;
            let checkpoint = found.unwrap_or_default();
            let mut ids = checkpoint.partitions.keys();
            do_agree &= ids.all(|id| self.specs.contains_key(id) && recorded.insert(*id));
            if !do_agree && manifest.is_some() {
                return Err(Refusal::CatalogMismatch.at(self.volume.path(&run.checkpoint(index))));
            }
            shards.push(ShardPlan { index, checkpoint, is_lost, is_damaged, ..Default::default() });
        }
        if !do_agree {
            // Some checkpoints are left from another start, and nothing says which, so none is
            // used.
            let lost = |index| ShardPlan { index, is_lost: true, ..Default::default() };
            shards = (0..run.shards).map(lost).collect();
            recorded.clear();
        }

        let others = self.specs.keys().filter(|id| !recorded.contains(id)).copied();
        let lost = Vec::from_iter((0..run.shards).filter(|index| shards[*index].is_lost));
        if let Some(first) = shards.iter_mut().find(|shard| shard.is_lost) {
            first.inferred = others.clone().collect();
            first.checkpoint.partitions.extend(others.map(|id| (id, SavedPartition::default())));
            first.lost_shards = lost;
            first.known_run = is_only_run.then_some(run);
        } else if let Some(first) = shards.first_mut() {
            first.unrecorded = others.collect();
        }
        Ok((run, shards))
    }
}

impl ShardPlan {
    /// The size of all the shard's segments, as its checkpoint has it.
    pub fn recorded_bytes(&self) -> u64 {
        self.checkpoint.partitions.values().map(|saved| saved.log.size_bytes()).sum()
    }

    pub fn bytes_to_rewrite(&self) -> u64 {
        self.partitions.iter().flat_map(|plan| &plan.jobs).map(|job| job.len).sum()
    }

    /// Reads the journal and every partition. Returns `None` if there is nothing to repair.
    pub async fn verify(
        mut self,
        verifier: &mut Verifier<'_>,
    ) -> Result<Option<Self>, StorageError> {
        self.scavenge_journals(verifier.volume).await?;
        let known_damage = verifier.report.damage.len();
        self.read_journal(verifier).await?;
        self.is_damaged |= verifier.report.damage.len() > known_damage;
        self.read_trailers(verifier).await?;

        let recorded = self.checkpoint.partitions.iter().map(|(id, saved)| (id, Some(saved)));
        for (id, saved) in recorded.chain(self.unrecorded.iter().map(|id| (id, None))) {
            let spec = &verifier.specs[id];
            if !spec.is_deleted {
                let is_inferred = self.inferred.contains(id);
                self.partitions.extend(verifier.verify_partition(spec, saved, is_inferred).await?);
            }
        }
        Ok((self.is_lost || self.is_damaged || !self.partitions.is_empty()).then_some(self))
    }

    /// Collects the batches of the inferred partitions from the lost shards' journals. Without a
    /// checkpoint, nothing says which frames are current, so every intact one is read.
    async fn scavenge_journals(&mut self, volume: &Volume) -> Result<(), StorageError> {
        let partitions = &mut self.checkpoint.partitions;
        for &shard in &self.lost_shards {
            let scavenging = JournalReader::scavenge(volume, self.known_run, shard, |entry| {
                let Some(saved) = partitions.get_mut(&entry.partition) else { return };
                saved.held.extend(batch::split(&entry.batches).map(|(header, bytes)| HeldEntry {
                    time: entry.time,
                    offset: header.base_offset,
                    batches: Bytes::copy_from_slice(bytes),
                }));
            });
            scavenging.await?;
        }
        // Of two batches at one offset, the newer goes first: an older run may have left one that
        // it never acknowledged.
        for (_, saved) in partitions.iter_mut().filter(|(id, _)| self.inferred.contains(id)) {
            saved.held.sort_by_key(|held| (held.offset, Reverse(held.time)));
        }
        Ok(())
    }

    /// Moves the journal's entries into the checkpoint, which then has no more need of it.
    async fn read_journal(&mut self, verifier: &mut Verifier<'_>) -> Result<(), StorageError> {
        let volume = verifier.volume;
        // Check that each file can be read whole, and go on with those that can be opened.
        let mut is_whole = true;
        let files = std::mem::take(&mut self.checkpoint.journal_files);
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
                verifier.report.note(error)?;
                is_whole = false;
            }
        }

        let mut findings = self.checkpoint.journal_findings();
        let Checkpoint { journal, journal_files, partitions } = &mut self.checkpoint;
        let bad_blocks = BadBlocks::ReadAsZeros;
        let mut reader =
            JournalReader::open(volume, self.index, journal_files, *journal, bad_blocks).await?;
        while let Some(found) = reader.next().await? {
            findings.note(&found);
            match found {
                JournalItem::Entries(entries) => {
                    for entry in entries {
                        let saved = partitions.entry(entry.partition);
                        saved.and_modify(|saved| saved.held.push(HeldEntry::of(&entry)));
                    }
                }
                JournalItem::Confirmation(_) => {}
                JournalItem::Hole(hole) => verifier.report.note(hole.damage)?,
            }
        }
        for (id, saved) in partitions {
            saved.note_findings(*id, &findings);
            if !is_whole && saved.ending == Ending::Open {
                saved.ending = Ending::Lost;
            }
        }
        self.broken_frames = reader.left_out().collect();
        journal_files.numbers.clear();
        Ok(())
    }

    /// Notes in the checkpoint what the trailer of each active segment says was acknowledged.
    async fn read_trailers(&mut self, verifier: &Verifier<'_>) -> Result<(), StorageError> {
        let Checkpoint { journal, partitions, .. } = &mut self.checkpoint;
        for (id, saved) in partitions.iter_mut().filter(|(_, saved)| !saved.ending.is_known()) {
            let base = saved.log.active().base;
            let path = names::segment_path(&verifier.specs[id].name(), base, names::LOG);
            let mut window = FileWindow::open(verifier.volume, &path).await?;
            let durable = window.durable_end(*id, journal.journal_id).await?;
            saved.acknowledged = saved.acknowledged.max(durable);
            if window.len().is_some() && saved.unrecorded_end().is_some() {
                self.unrecorded_ends.push(path);
            }
        }
        Ok(())
    }

    /// Repairs the shard. A crash at any point leaves files that another repair can finish.
    pub async fn apply(mut self, repairer: &Repairer<'_>) -> Result<(), StorageError> {
        let Repairer { volume, run, now, .. } = *repairer;
        let path = run.checkpoint(self.index);
        // After a kill, an unsynced segment may have the only copy of what a damaged frame held.
        for log in &self.unrecorded_ends {
            volume.open(log, Mode::DIRECT).await?.sync(SyncPoint::Segment).await?;
        }
        let aside = |kind| AsideWriter::new(now, format_args!("repair-{kind}-{}", self.index));
        let mut journal_aside = aside("journal");
        for frame in self.broken_frames {
            journal_aside.add(volume, frame).await?;
        }
        if self.is_lost
            && let Ok(bytes) = volume.read(&path).await
        {
            aside("checkpoint").add(volume, bytes).await?;
        }

        // An earlier swap is finished and taken off the record first, or a recovery would take the
        // new `.cleaned` files for part of it. Inferred partitions have nothing to record yet.
        for plan in &mut self.partitions {
            plan.prepare(repairer, &mut self.checkpoint).await?;
        }
        if self.inferred.is_empty() {
            StateLog::create(volume, &path, self.checkpoint.clone()).await?;
        }
        for plan in &self.partitions {
            plan.rewrite(repairer, &mut self.checkpoint).await?;
        }
        // This write decides the repair.
        StateLog::create(volume, &path, self.checkpoint.clone()).await?;
        for plan in &self.partitions {
            plan.finish_swap(volume, &mut self.checkpoint).await?;
        }
        Ok(())
    }
}

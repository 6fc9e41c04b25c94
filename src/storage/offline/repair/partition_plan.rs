//! Verifies one partition: finds what is wrong with its files, and which of its segments must be
//! written anew.

use bytes::Bytes;

use super::Verifier;
use super::segment_plan::{EndRule, SegmentSource};
use super::summary::PlanSummary;
use crate::base::Offset;
use crate::disk::Entry;
use crate::kafka::format::names;
use crate::storage::checkpoint::{Ending, SavedPartition};
use crate::storage::partition::State;
use crate::storage::segment::salvage::MAX_SEGMENT_OFFSETS;
use crate::storage::segment::scanner::Gaps;
use crate::storage::segment::window::is_blank_file;
use crate::storage::segment::{Digest, IndexKind, Segment};
use crate::storage::{Partition, PartitionSpec, StorageError};

pub struct PartitionPlan {
    /// The partition as its checkpoint has it, which gives its paths, settings and leader epochs.
    pub partition: Partition,
    pub jobs: Vec<SegmentJob>,
    /// The paths of `.log` files that are not part of the log, and are to be set aside.
    pub strays: Vec<String>,
    /// The partition's checkpoint is lost, so there is a job for every segment.
    pub is_inferred: bool,
}

/// A segment whose indexes, and perhaps whose log, are to be written anew.
pub struct SegmentJob {
    /// The segment as the checkpoint has it. An inferred one has only its base offset.
    pub recorded: Segment,
    pub source: SegmentSource,
    /// The length of the `.log` file.
    pub len: u64,
    pub summary: PlanSummary,
    /// The file that says where an inferred segment's offsets skip.
    pub gaps_path: Option<String>,
    /// The entries of the `.txnindex` as far as the checkpoint has it, unless they are lost.
    pub aborted: Option<Bytes>,
}

/// Verifies the files of one partition. `infer` has its methods for one without a checkpoint.
pub struct PartitionVerifier<'a, 'b> {
    pub verifier: &'a mut Verifier<'b>,
    pub partition: &'a Partition,
    pub saved: &'a SavedPartition,
    /// The partition's directory, sorted by name.
    pub entries: Vec<Entry>,
}

impl Verifier<'_> {
    /// Returns `None` if the partition needs no repair. `recorded` is `None` if the daemon had yet
    /// to create it.
    pub(super) async fn verify_partition(
        &mut self,
        spec: &PartitionSpec,
        recorded: Option<&SavedPartition>,
        is_inferred: bool,
    ) -> Result<Option<PartitionPlan>, StorageError> {
        let blank = SavedPartition::default();
        let saved = recorded.unwrap_or(&blank);
        self.report.partitions += 1;
        self.report.inferred_partitions += usize::from(is_inferred);
        self.report.unclean_partitions +=
            usize::from(recorded.is_some() && !saved.ending.is_known());
        let partition = Partition::new(spec.clone(), saved.log.clone(), State::READY);
        let entries = self.volume.list_if_exists(&partition.name).await?;
        let mut files = PartitionVerifier { verifier: self, partition: &partition, saved, entries };
        let (jobs, strays) = match recorded {
            _ if is_inferred => files.infer_segments().await?,
            Some(_) => (files.check_segments().await?, files.find_strays(true).await?),
            None => (Vec::new(), files.find_strays(false).await?),
        };
        let has_work = is_inferred || !jobs.is_empty() || !strays.is_empty();
        Ok(has_work.then_some(PartitionPlan { partition, jobs, strays, is_inferred }))
    }
}

impl PartitionVerifier<'_, '_> {
    /// Compares each segment with the checkpoint, and returns jobs for those that are damaged.
    async fn check_segments(&mut self) -> Result<Vec<SegmentJob>, StorageError> {
        let saved = self.saved;
        let mut jobs = Vec::new();
        for segment in &saved.log.closed {
            let (mut job, is_sound) = self.check_segment(segment, EndRule::Closed).await?;
            self.report_losses(&mut job);
            jobs.extend((!is_sound).then_some(job));
        }
        jobs.extend(self.check_active(saved.log.active()).await?);
        Ok(jobs)
    }

    /// Checks the active segment as far as the checkpoint has it. Reads on past that if it is
    /// damaged, or if acknowledged records lie there.
    async fn check_active(&mut self, active: &Segment) -> Result<Option<SegmentJob>, StorageError> {
        let ending = self.saved.ending;
        let has_unrecorded_end = self.saved.unrecorded_end().is_some();
        let (mut job, is_sound) = self.check_segment(active, EndRule::Synced).await?;
        if ending == Ending::Lost {
            let problem = "it may lack records that a damaged journal held";
            self.flag(&self.partition.name, None, problem);
        } else if is_sound && !has_unrecorded_end {
            return Ok(None);
        }
        let is_flawed_where_synced = job.summary.first_flaw.is_some();
        let is_cut = self.len_of(&job.source.path) < Some(active.size.into());
        let is_end_unknown = ending == Ending::Lost || (ending == Ending::Open && is_cut);
        let end_rule = if is_end_unknown { EndRule::Unbounded } else { EndRule::FirstGap };
        job.source.facts.limit = active.base + MAX_SEGMENT_OFFSETS;
        self.replan(&mut job, end_rule).await?;
        if is_sound && ending != Ending::Lost {
            // Bad bytes after the last acknowledged batch are a torn write, which recovery cuts.
            let Some(at) = job.summary.first_gap else { return Ok(None) };
            let problem = "an acknowledged batch is missing or fails its checksum";
            self.flag(&job.source.path, Some(at), problem);
        }
        // Damage that may run on past the checkpoint cannot be taken for a torn write.
        let runs_on = is_flawed_where_synced && job.summary.dropped_to > active.size.into();
        if runs_on && ending == Ending::Open && !is_end_unknown && !has_unrecorded_end {
            self.replan(&mut job, EndRule::Unbounded).await?;
        }
        self.report_losses(&mut job);
        Ok(Some(job))
    }

    /// Reads one segment. Returns the job that would repair it, and whether all its files are as
    /// the checkpoint has them.
    async fn check_segment(
        &mut self,
        segment: &Segment,
        end_rule: EndRule,
    ) -> Result<(SegmentJob, bool), StorageError> {
        let known_damage = self.verifier.report.damage.len();
        let mut indexes = [const { None }; IndexKind::COUNT];
        for kind in segment.index_kinds() {
            indexes[kind] = self.check_index(segment, kind, end_rule).await?;
        }
        let [index, _, gaps, aborted] = indexes;
        let path = self.current_path(segment.base, names::LOG);
        let mut source = SegmentSource::recorded(path, segment, &self.partition.epochs);
        source.end_rule = end_rule;
        source.acknowledged = self.saved.acknowledged;
        source.facts.index = index;
        source.facts.gaps = gaps.map_or(source.facts.gaps, |gaps| Gaps::of(segment.base, gaps));
        let mut job = self.plan(*segment, source).await?;
        self.verifier.report.count_segment(job.summary.batches, segment.size.into());

        // The checkpoint itself holds the active segment's latest entries.
        let pending = &self.saved.log.head.active.pending[IndexKind::Aborted];
        let pending = if end_rule == EndRule::Closed { &[][..] } else { pending };
        let aborted = aborted.or((!segment.has_index(IndexKind::Aborted)).then(Bytes::new));
        job.aborted = aborted.map(|stored| [&stored, pending].concat().into());

        let path = &job.source.path;
        if self.len_of(path).is_none() {
            self.flag(path, None, "it is missing");
        } else if job.len < segment.size.into() {
            self.flag(path, Some(job.len), "it is cut short");
        } else if let Some((at, problem)) = job.summary.first_flaw {
            self.flag(path, Some(at), problem);
        }
        Ok((job, self.verifier.report.damage.len() == known_damage))
    }

    /// Returns an index's entries if they match their checksum. The active segment's file may have
    /// further entries, which are left out.
    async fn check_index(
        &mut self,
        segment: &Segment,
        kind: IndexKind,
        end_rule: EndRule,
    ) -> Result<Option<Bytes>, StorageError> {
        let path = self.current_path(segment.base, kind.extension());
        let digest = segment.indexes[kind];
        let mut entries = match self.verifier.volume.read(&path).await {
            Ok(entries) => entries,
            // An empty index is never synced, so a crash may have taken its file.
            Err(error) if error.is_missing() && digest.bytes == 0 => Bytes::new(),
            Err(error) => return self.verifier.report.note(error.into()).map(|()| None),
        };
        if end_rule != EndRule::Closed {
            entries.truncate(digest.bytes as usize);
        }
        if Digest::of(&entries) != digest {
            self.flag(&path, None, "it does not match its checksum");
            return Ok(None);
        }
        Ok(Some(entries))
    }

    /// Reads a segment's log for the first time, which advances the progress.
    pub async fn plan(
        &self,
        recorded: Segment,
        source: SegmentSource,
    ) -> Result<SegmentJob, StorageError> {
        let Verifier { volume, progress, .. } = *self.verifier;
        let summary = PlanSummary::of(volume, &source, &self.saved.held, progress).await?;
        let len = self.len_of(&source.path).unwrap_or(0);
        Ok(SegmentJob { recorded, source, len, summary, gaps_path: None, aborted: None })
    }

    /// Reads the log of a job again, under another rule for where it ends.
    pub async fn replan(&self, job: &mut SegmentJob, rule: EndRule) -> Result<(), StorageError> {
        job.source.end_rule = rule;
        let summary = PlanSummary::of(self.verifier.volume, &job.source, &self.saved.held, &());
        job.summary = summary.await?;
        Ok(())
    }

    /// Moves the losses of a job into the report.
    pub fn report_losses(&mut self, job: &mut SegmentJob) {
        for mut loss in job.summary.losses.drain(..) {
            // As far as the checkpoint goes, a sound `.txnindex` knows every outcome.
            loss.aborts_open_transactions &=
                job.aborted.is_none() || loss.offsets.end > job.recorded.next;
            self.verifier.report.losses.push(loss);
        }
    }

    /// Finds the `.log` files that are not empty, are not in the checkpoint, and are not being
    /// removed by retention or a swap. Unless the partition `is_recorded`, none is its own.
    async fn find_strays(&mut self, is_recorded: bool) -> Result<Vec<String>, StorageError> {
        let log = &self.saved.log;
        let first = log.segments().map(|segment| segment.base).fold(log.start, Ord::min);
        let is_ours = |base| {
            let has_base = self.partition.log().segment_of(base).base == base;
            is_recorded && (base < first || has_base || self.is_swapping(base))
        };
        let logs = self.entries.iter().filter(|entry| entry.len != Some(0));
        let bases = logs.filter_map(|entry| names::segment_base(&entry.name, names::LOG));
        let end = log.active().next;
        let mut strays = Vec::new();
        for base in Vec::from_iter(bases.filter(|base| !is_ours(*base))) {
            let path = self.partition.path(base, names::LOG);
            self.flag(&path, None, "it is not a segment that the checkpoint knows of");
            if base >= end && !is_blank_file(self.verifier.volume, &path).await? {
                self.verifier.report.unexplained.get_or_insert(self.verifier.volume.path(&path));
            }
            strays.push(path);
        }
        Ok(strays)
    }

    fn is_swapping(&self, base: Offset) -> bool {
        self.saved.swapping.as_ref().is_some_and(|offsets| offsets.contains(&base))
    }

    /// Where a segment's file is now. A swap that has been decided may have yet to rename it.
    fn current_path(&self, base: Offset, extension: &str) -> String {
        Some(self.partition.cleaned_path(base, extension))
            .filter(|cleaned| self.is_swapping(base) && self.len_of(cleaned).is_some())
            .unwrap_or_else(|| self.partition.path(base, extension))
    }

    /// The length of one of the partition's files, or `None` if it is missing.
    pub fn len_of(&self, path: &str) -> Option<u64> {
        let (_, name) = path.rsplit_once('/')?;
        let found = self.entries.binary_search_by(|entry| entry.name.as_str().cmp(name));
        self.entries[found.ok()?].len
    }

    /// Reports damage in the file at `path`.
    pub fn flag(&mut self, path: &str, position: Option<u64>, problem: &str) {
        self.verifier.report.add(self.verifier.volume.path(path), position, problem);
    }
}

//! One partition: what is wrong with its files, and which of its segments must be written anew.

use bytes::Bytes;

use super::segment_plan::{Reach, Source};
use super::tally::Tally;
use super::{Progress, Report};
use crate::base::Offset;
use crate::disk::{Entry, Volume};
use crate::kafka::format::names;
use crate::storage::checkpoint::{Ending, Saved};
use crate::storage::partition::Phase;
use crate::storage::segment::salvage::{Evidence, MOST_OFFSETS};
use crate::storage::segment::scanner::Gaps;
use crate::storage::segment::window::is_blank_file;
use crate::storage::segment::{Digest, IndexKind, Segment};
use crate::storage::{Partition, Spec, StorageError};

pub struct PartitionPlan {
    /// For its names and settings.
    pub(super) partition: Partition,
    pub(super) jobs: Vec<Job>,
    /// Segment files that are not part of the log.
    pub(super) strays: Vec<String>,
    /// Its checkpoint is lost, so the jobs are all its segments.
    pub(super) is_guess: bool,
}

pub struct Job {
    pub record: Segment,
    pub source: Source,
    /// The file that says where a guessed segment's offsets skip.
    pub gaps_path: Option<String>,
    pub len: u64,
    /// If not, only its indexes are written.
    pub changes_log: bool,
    /// The good ones in the file.
    pub batches: u64,
    /// The entries of its `.txnindex` as far as the checkpoint has it, unless they are lost.
    pub aborted: Option<Bytes>,
}

impl Job {
    pub(super) fn after(self, tally: &Tally) -> Self {
        Self { changes_log: tally.changes_log, batches: tally.batches, ..self }
    }
}

pub(super) struct Examiner<'a> {
    pub volume: &'a Volume,
    pub partition: &'a Partition,
    pub saved: &'a Saved,
    pub entries: Vec<Entry>,
    pub report: &'a mut Report,
    pub progress: &'a dyn Progress,
}

impl PartitionPlan {
    /// `None` if there is nothing to repair.
    pub async fn examine(
        volume: &Volume,
        (spec, saved, is_guess): (&Spec, Option<&Saved>, bool),
        report: &mut Report,
        progress: &dyn Progress,
    ) -> Result<Option<Self>, StorageError> {
        let (is_recorded, blank) = (saved.is_some(), Saved::default());
        let saved = saved.unwrap_or(&blank);
        let partition = Partition::new(spec.clone(), saved.clone(), Phase::Ready);
        let entries = volume.list_if_there(&partition.name).await?;
        let mut examiner =
            Examiner { volume, partition: &partition, saved, entries, report, progress };
        let (jobs, strays) = match (is_guess, is_recorded) {
            (true, _) => examiner.guess_segments().await?,
            (false, true) => (examiner.check_segments().await?, examiner.strays(true).await?),
            (false, false) => (Vec::new(), examiner.strays(false).await?),
        };
        let has_work = is_guess || !jobs.is_empty() || !strays.is_empty();
        Ok(has_work.then_some(Self { partition, jobs, strays, is_guess }))
    }

    pub fn bytes_to_read(&self) -> u64 {
        self.jobs.iter().map(|job| job.len).sum()
    }
}

impl Examiner<'_> {
    async fn check_segments(&mut self) -> Result<Vec<Job>, StorageError> {
        let (saved, mut jobs) = (self.saved, Vec::new());
        for record in &saved.closed {
            let (job, tally, is_sound) = self.check(record, Reach::Closed).await?;
            self.note_losses(&job, tally);
            jobs.extend((!is_sound).then_some(job));
        }
        let record = &saved.progress.active.segment;
        let (mut job, synced, is_sound) = self.check(record, Reach::Synced).await?;
        if saved.ending == Ending::Lost {
            self.flag(&self.partition.name, None, "may lack records that a damaged journal held")?;
        } else if is_sound && saved.unrecorded_end().is_none() {
            return Ok(jobs);
        }
        let is_cut = self.len_of(&job.source.path) < Some(record.size.into());
        job.source.evidence.limit = record.base + MOST_OFFSETS;
        job.source.reach = match saved.ending {
            Ending::Exact | Ending::Copied => Reach::Whole,
            Ending::Open if !is_cut => Reach::Whole,
            Ending::Open | Ending::Lost => Reach::Unbounded,
        };
        let mut tally = self.tally(&job.source, &()).await?;
        if is_sound && saved.ending != Ending::Lost {
            // What is bad after the last acknowledged batch is a torn write, and recovery's to cut.
            let Some(at) = tally.first_gap else { return Ok(jobs) };
            self.flag(
                &job.source.path,
                Some(at),
                "an acknowledged batch is missing or fails its checksum",
            )?;
        }
        // Damage that may run on past the checkpoint cannot be taken for a torn write.
        let runs_on = synced.first_flaw.is_some()
            && tally.dropped_to > record.size.into()
            && saved.unrecorded_end().is_none();
        if saved.ending == Ending::Open && job.source.reach == Reach::Whole && runs_on {
            job.source.reach = Reach::Unbounded;
            tally = self.tally(&job.source, &()).await?;
        }
        let job = job.after(&tally);
        self.note_losses(&job, tally);
        jobs.push(job);
        Ok(jobs)
    }

    pub(super) fn note_losses(&mut self, job: &Job, tally: Tally) {
        for mut loss in tally.losses {
            // As far as the checkpoint goes, a sound `.txnindex` knows every outcome.
            loss.aborts_open_transactions &=
                job.aborted.is_none() || loss.offsets.end > job.record.next;
            self.report.losses.push(loss);
        }
    }

    /// Also says whether all its files are as the checkpoint has them.
    async fn check(
        &mut self,
        record: &Segment,
        reach: Reach,
    ) -> Result<(Job, Tally, bool), StorageError> {
        let (known_damage, mut indexes) =
            (self.report.damage.len(), [const { None }; IndexKind::COUNT]);
        for kind in record.index_kinds() {
            indexes[kind as usize] = self.check_index(record, kind, reach).await?;
        }
        let [index, _, gaps, aborted] = indexes;
        let pending = &self.saved.progress.active.pending[IndexKind::Aborted as usize];
        let pending = if reach == Reach::Closed { &[][..] } else { pending };
        let aborted = aborted.or((!record.has_index(IndexKind::Aborted)).then(Bytes::new));
        let aborted = aborted.map(|stored| [&stored, pending].concat().into());
        let gaps = match gaps {
            Some(entries) => Gaps::of(record.base, entries),
            None if record.has_gaps() => Gaps::Unknown,
            None => Gaps::None,
        };
        let (base, size, epochs) = (record.base, record.size.into(), self.partition.epochs.clone());
        let recorded_end = Some((size, record.next));
        let evidence = Evidence { base, recorded_end, limit: record.next, epochs, gaps, index };
        let source = Source {
            path: self.current_path(base, names::LOG),
            evidence,
            reach,
            acknowledged: self.saved.acknowledged,
        };

        let (tally, len) = (self.tally(&source, self.progress).await?, self.len_of(&source.path));
        match (len, tally.first_flaw) {
            (None, _) => self.flag(&source.path, None, "is missing")?,
            (Some(len), _) if len < size => {
                self.flag(&source.path, Some(len), "it is cut short")?
            }
            (_, Some((at, flaw))) => self.flag(&source.path, Some(at), flaw)?,
            (_, None) => {}
        }
        self.count(&tally, size);
        let Tally { changes_log, batches, .. } = tally;
        let len = len.unwrap_or(0);
        let job =
            Job { record: *record, source, gaps_path: None, len, changes_log, batches, aborted };
        Ok((job, tally, self.report.damage.len() == known_damage))
    }

    /// Its entries, if they are right. The active segment's may run on.
    async fn check_index(
        &mut self,
        record: &Segment,
        kind: IndexKind,
        reach: Reach,
    ) -> Result<Option<Bytes>, StorageError> {
        let (path, digest) =
            (self.current_path(record.base, kind.extension()), record.indexes[kind as usize]);
        let mut entries = match self.volume.read(&path).await {
            Ok(entries) => entries,
            // An empty one is never synced.
            Err(error) if error.is_missing() && digest.bytes == 0 => Bytes::new(),
            Err(error) => return self.report.note(error.into()).map(|()| None),
        };
        if reach != Reach::Closed {
            entries.truncate(digest.bytes as usize);
        }
        if Digest::of(&entries) != digest {
            return self.flag(&path, None, "does not match its checksum").map(|()| None);
        }
        Ok(Some(entries))
    }

    pub(super) async fn tally(
        &self,
        source: &Source,
        progress: &dyn Progress,
    ) -> Result<Tally, StorageError> {
        Ok(Tally::of(self.volume, (source, &self.saved.held), progress).await?)
    }

    /// Logs with records that are neither in the checkpoint nor on their way out.
    async fn strays(&mut self, is_recorded: bool) -> Result<Vec<String>, StorageError> {
        let (bases, end) = {
            let log = self.partition.log.borrow();
            let first = log.segment_of(Offset(0)).base.min(log.start);
            let is_ours = |base| {
                let is_swapped = self.saved.swapping.as_ref().is_some_and(|it| it.contains(&base));
                is_recorded && (base < first || is_swapped || log.segment_of(base).base == base)
            };
            let logs = self.entries.iter().filter(|entry| entry.len != Some(0));
            let bases = logs.filter_map(|entry| names::segment_base(&entry.name, names::LOG));
            (Vec::from_iter(bases.filter(|base| !is_ours(*base))), log.end().offset)
        };
        let mut strays = Vec::new();
        for base in bases {
            let path = self.partition.path(base, names::LOG);
            self.flag(&path, None, "is not a segment that the checkpoint knows of")?;
            if base >= end && !is_blank_file(self.volume, &path).await? {
                self.report.unexplained.get_or_insert(self.volume.path(&path));
            }
            strays.push(path);
        }
        Ok(strays)
    }

    /// A swap that has been decided may have yet to rename the file.
    fn current_path(&self, base: Offset, extension: &str) -> String {
        let is_swapped = self.saved.swapping.as_ref().is_some_and(|it| it.contains(&base));
        Some(self.partition.cleaned_path(base, extension))
            .filter(|cleaned| is_swapped && self.len_of(cleaned).is_some())
            .unwrap_or_else(|| self.partition.path(base, extension))
    }

    pub(super) fn len_of(&self, path: &str) -> Option<u64> {
        let (_, name) = path.rsplit_once('/')?;
        self.entries[self.entries.binary_search_by(|it| it.name.as_str().cmp(name)).ok()?].len
    }

    pub(super) fn count(&mut self, tally: &Tally, bytes: u64) {
        self.report.segments += 1;
        self.report.batches += tally.batches;
        self.report.bytes += bytes;
    }

    pub(super) fn flag(
        &mut self,
        path: &str,
        position: Option<u64>,
        what: &'static str,
    ) -> Result<(), StorageError> {
        let path = self.volume.path(path);
        self.report.note(match position {
            Some(position) => StorageError::Damaged { path, position, what },
            None => StorageError::Unexpected { path, what },
        })
    }
}

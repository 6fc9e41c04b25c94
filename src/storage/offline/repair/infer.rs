//! Which files make up a log whose checkpoint is lost.
//!
//! A crash in a swap may have left any mixture of old and new files. A segment's own files tell
//! where it ends, so the one that reaches furthest, and exactly to a later one, is taken.

use super::partition_plan::{Examiner, Job};
use super::segment_plan::{Reach, Source};
use super::tally::Tally;
use crate::base::Offset;
use crate::disk::{Entry, Volume};
use crate::kafka::format::epochs::Epochs;
use crate::kafka::format::names;
use crate::storage::segment::Segment;
use crate::storage::segment::salvage::{Evidence, MOST_OFFSETS};
use crate::storage::segment::scanner::Gaps;
use crate::storage::{Partition, StorageError};

/// A `.log` that has no flaw when it is read with these gaps.
struct Version {
    log: String,
    gaps: Gaps,
    gaps_path: Option<String>,
    end: Offset,
}

/// The log start as Kafka's epoch file has it, unless a crash has spoilt that.
pub(super) async fn described_start(volume: &Volume, partition: &Partition) -> Option<Offset> {
    let path = format!("{}/{}", partition.name, names::LEADER_EPOCHS);
    Epochs::start_in(&volume.read(&path).await.ok()?)
}

impl Examiner<'_> {
    /// Also gives the logs that a swap has replaced.
    pub(super) async fn guess_segments(&mut self) -> Result<(Vec<Job>, Vec<String>), StorageError> {
        let bases = self.entries.iter().filter_map(|Entry { name, .. }| {
            let name = names::without_suffix(name, names::CLEANED).unwrap_or(name);
            names::segment_base(name, names::LOG)
        });
        let mut bases: Vec<_> = bases.collect();
        bases.dedup();
        // Indexes after the last log are all that is left of the newest segment.
        let indexed = self.entries.iter().filter_map(|entry| Segment::parse_name(&entry.name));
        bases.extend(indexed.map(|(base, _)| base).max().filter(|base| Some(base) > bases.last()));
        if !bases.is_empty() && described_start(self.volume, self.partition).await.is_none() {
            let path = format!("{}/{}", self.partition.name, names::LEADER_EPOCHS);
            self.flag(&path, None, "is lost too, so the log starts with its oldest segment")?;
        }
        if bases.is_empty() {
            bases.extend(self.saved.held.first().map(|held| held.offset));
        }
        let (mut jobs, mut replaced, mut later) = (Vec::new(), Vec::new(), &bases[..]);
        while let Some(&base) = later.split_off_first() {
            let version = self.best_version(base, later).await?;
            while let Some((&inner, rest)) = later.split_first()
                && version.as_ref().is_some_and(|it| rest.contains(&it.end))
            {
                let path = self.partition.path(inner, names::LOG);
                replaced.extend(self.len_of(&path).map(|_| path));
                later = rest;
            }
            let job = self.job(base, later.first().copied(), version)?;
            jobs.push(self.check_guess(job).await?);
        }
        Ok((jobs, replaced))
    }

    async fn best_version(
        &self,
        base: Offset,
        later: &[Offset],
    ) -> Result<Option<Version>, StorageError> {
        let Some(&next) = later.first() else { return Ok(None) };
        let mut versions = Vec::new();
        for log in self.paths(base, names::LOG) {
            for gaps_path in self.paths(base, names::GAPS).map(Some).chain([None]) {
                versions.extend(self.version(base, log.clone(), gaps_path).await?);
                if versions.last().is_some_and(|it| it.log == log && later.contains(&it.end)) {
                    break;
                }
            }
        }
        // A draft may be unfinished. Any other that ends short shows that offsets are missing.
        let oldest = self.paths(base, names::LOG).last();
        let is_short = |it: &Version| it.end < next && Some(&it.log) == oldest.as_ref();
        versions.retain(|it| later.contains(&it.end) || is_short(it));
        Ok(versions.into_iter().rev().max_by_key(|it| it.end))
    }

    async fn version(
        &self,
        base: Offset,
        log: String,
        gaps_path: Option<String>,
    ) -> Result<Option<Version>, StorageError> {
        let gaps = match &gaps_path {
            Some(path) => match self.volume.read(path).await {
                Err(error) if error.is_bad_medium() => return Ok(None),
                entries => Gaps::of(base, entries?),
            },
            None => Gaps::None,
        };
        let source = self.source(base, None, log.clone(), gaps.clone());
        let tally = Tally::of(self.volume, (&source, &[]), &()).await?;
        Ok((!tally.changes_log).then_some(Version { log, gaps, gaps_path, end: tally.end }))
    }

    /// Those that are there, the newer first.
    fn paths(&self, base: Offset, extension: &str) -> impl Iterator<Item = String> {
        let paths =
            [self.partition.cleaned_path(base, extension), self.partition.path(base, extension)];
        paths.into_iter().filter(|path| self.len_of(path).is_some())
    }

    fn source(&self, base: Offset, next: Option<Offset>, path: String, gaps: Gaps) -> Source {
        let (limit, epochs) = (next.unwrap_or(base + MOST_OFFSETS), self.partition.epochs.clone());
        let evidence = Evidence { base, recorded_end: None, limit, epochs, gaps, index: None };
        Source {
            path,
            evidence,
            reach: next.map_or(Reach::Whole, |_| Reach::Closed),
            acknowledged: base,
        }
    }

    fn job(
        &self,
        base: Offset,
        next: Option<Offset>,
        version: Option<Version>,
    ) -> Result<Job, StorageError> {
        let (path, gaps, gaps_path) = match version {
            Some(Version { log, gaps, gaps_path, .. }) => (log, gaps, gaps_path),
            None => {
                let log = self.paths(base, names::LOG).last();
                let gaps_path = self.paths(base, names::GAPS).last();
                let gaps = if gaps_path.is_some() { Gaps::Unknown } else { Gaps::None };
                (log.unwrap_or_else(|| self.partition.path(base, names::LOG)), gaps, gaps_path)
            }
        };
        if next.is_some_and(|next| next - base > MOST_OFFSETS) {
            let what = "is too far from the next segment; move one of them away";
            return Err(StorageError::Unexpected { path: self.volume.path(&path), what });
        }
        let (record, len) = (Segment::empty(base), self.len_of(&path).unwrap_or(0));
        let source = self.source(base, next, path, gaps);
        Ok(Job { record, source, gaps_path, len, changes_log: true, batches: 0, aborted: None })
    }

    async fn check_guess(&mut self, mut job: Job) -> Result<Job, StorageError> {
        self.progress.expect(job.len);
        let mut tally = self.tally(&job.source, self.progress).await?;
        // The log had reached the start of its last leader epoch, and its own start.
        let reached = described_start(self.volume, self.partition)
            .await
            .unwrap_or_default()
            .max(self.partition.epochs.current_since());
        let is_cut = tally.first_flaw.is_some()
            || self.len_of(&job.source.path).is_none()
            || tally.end < reached;
        if job.source.reach == Reach::Whole && is_cut {
            job.source.reach = Reach::Unbounded;
            tally = self.tally(&job.source, &()).await?;
        }
        if let Some((at, flaw)) = tally.first_flaw {
            self.flag(&job.source.path, Some(at), flaw)?;
        }
        self.count(&tally, job.len);
        let job = job.after(&tally);
        self.note_losses(&job, tally);
        Ok(job)
    }
}

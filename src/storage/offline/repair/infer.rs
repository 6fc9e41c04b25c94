//! Infers which files make up a log whose checkpoint is lost.
//!
//! A crash during a swap may have left any mixture of old files and `.cleaned` ones. A segment's
//! own files tell where it ends, so for each base offset the candidate is taken that reaches
//! furthest and ends exactly where a later segment begins. The segments that it spans are the ones
//! that compaction merged into it.

use super::partition_plan::{PartitionVerifier, SegmentJob};
use super::segment_plan::{EndRule, SegmentSource};
use super::summary::PlanSummary;
use crate::base::Offset;
use crate::disk::Volume;
use crate::kafka::format::epochs::LeaderEpochs;
use crate::kafka::format::names;
use crate::storage::segment::Segment;
use crate::storage::segment::salvage::{MAX_SEGMENT_OFFSETS, SegmentFacts};
use crate::storage::segment::scanner::Gaps;
use crate::storage::{Partition, Refusal, StorageError};

/// A `.log` and a `.gaps` that may together be a segment.
struct Candidate {
    log: String,
    gaps: Gaps,
    gaps_path: Option<String>,
    /// The offset after its last batch, or after the gap that follows that.
    end: Offset,
}

/// The log start as Kafka's `leader-epoch-checkpoint` has it, unless a crash has spoilt that file.
pub async fn start_by_epoch_file(volume: &Volume, partition: &Partition) -> Option<Offset> {
    LeaderEpochs::start_in(&volume.read(&epoch_file(partition)).await.ok()?)
}

fn epoch_file(partition: &Partition) -> String {
    format!("{}/{}", partition.name, names::LEADER_EPOCHS)
}

impl PartitionVerifier<'_, '_> {
    /// Returns a job for each segment, and the paths of the logs that a swap has replaced.
    pub async fn infer_segments(&mut self) -> Result<(Vec<SegmentJob>, Vec<String>), StorageError> {
        let mut bases = Vec::from_iter(self.entries.iter().filter_map(|entry| {
            let name = names::without_suffix(&entry.name, names::CLEANED).unwrap_or(&entry.name);
            names::segment_base(name, names::LOG)
        }));
        bases.dedup();
        // Indexes after the last log are all that is left of the newest segment.
        let indexed = self.entries.iter().filter_map(|entry| Segment::parse_name(&entry.name));
        bases.extend(indexed.map(|(base, _)| base).max().filter(|base| Some(base) > bases.last()));
        if bases.is_empty() {
            bases.extend(self.saved.held.first().map(|held| held.offset));
        } else if start_by_epoch_file(self.verifier.volume, self.partition).await.is_none() {
            let problem = "it is lost too, so the log starts with its oldest segment";
            self.flag(&epoch_file(self.partition), None, problem);
        }

        let mut jobs = Vec::new();
        let mut replaced = Vec::new();
        let mut later = &bases[..];
        while let Some(&base) = later.split_off_first() {
            let candidate = self.best_candidate(base, later).await?;
            while let Some((&inner, rest)) = later.split_first()
                && rest.contains(&candidate.end)
            {
                let path = self.partition.path(inner, names::LOG);
                replaced.extend(self.len_of(&path).map(|_| path));
                later = rest;
            }
            jobs.push(self.check_inferred(base, later.first().copied(), candidate).await?);
        }
        Ok((jobs, replaced))
    }

    /// Chooses the files of the segment at `base`. `later` has the base offsets of all later logs.
    async fn best_candidate(
        &self,
        base: Offset,
        later: &[Offset],
    ) -> Result<Candidate, StorageError> {
        // For the last segment, or if no pair of files is flawless, the oldest are taken as they
        // are.
        let oldest = self.paths(base, names::LOG).last();
        let log = oldest.unwrap_or_else(|| self.partition.path(base, names::LOG));
        let gaps_path = self.paths(base, names::GAPS).last();
        let gaps = if gaps_path.is_some() { Gaps::Unknown } else { Gaps::None };
        let fallback = Candidate { log, gaps, gaps_path, end: base };
        let Some(&next) = later.first() else { return Ok(fallback) };

        let mut flawless = Vec::new();
        for log in self.paths(base, names::LOG) {
            for gaps_path in self.paths(base, names::GAPS).map(Some).chain([None]) {
                let gaps = match &gaps_path {
                    Some(path) => match self.verifier.volume.read(path).await {
                        Err(error) if error.is_media_error() => continue,
                        entries => Gaps::of(base, entries?),
                    },
                    None => Gaps::None,
                };
                let source = self.source(base, None, log.clone(), gaps.clone());
                let PlanSummary { changes_log, end, .. } =
                    PlanSummary::of(self.verifier.volume, &source, &[], &()).await?;
                // A `.cleaned` log that ends short may be unfinished. If the oldest does, offsets
                // are missing.
                if !changes_log && (later.contains(&end) || (end < next && log == fallback.log)) {
                    flawless.push(Candidate { log: log.clone(), gaps, gaps_path, end });
                    if later.contains(&end) {
                        break;
                    }
                }
            }
        }
        // Of those that reach equally far, the newest wins.
        Ok(flawless.into_iter().rev().max_by_key(|candidate| candidate.end).unwrap_or(fallback))
    }

    /// The paths under which one of a segment's files exists, the newer `.cleaned` one first.
    fn paths(&self, base: Offset, extension: &str) -> impl Iterator<Item = String> {
        let paths =
            [self.partition.cleaned_path(base, extension), self.partition.path(base, extension)];
        paths.into_iter().filter(|path| self.len_of(path).is_some())
    }

    /// `next` is the base offset of the next segment, if there is one and it is known.
    fn source(
        &self,
        base: Offset,
        next: Option<Offset>,
        path: String,
        gaps: Gaps,
    ) -> SegmentSource {
        let limit = next.unwrap_or(base + MAX_SEGMENT_OFFSETS);
        let facts = SegmentFacts { gaps, ..SegmentFacts::new(base..limit, &self.partition.epochs) };
        let end_rule = if next.is_some() { EndRule::Closed } else { EndRule::FirstGap };
        SegmentSource { path, facts, end_rule, acknowledged: base }
    }

    /// Reads the chosen files of a segment, and reports their damage.
    async fn check_inferred(
        &mut self,
        base: Offset,
        next: Option<Offset>,
        Candidate { log, gaps, gaps_path, .. }: Candidate,
    ) -> Result<SegmentJob, StorageError> {
        if next.is_some_and(|next| next - base > MAX_SEGMENT_OFFSETS) {
            return Err(Refusal::SegmentsTooFarApart.at(self.verifier.volume.path(&log)));
        }
        let len = self.len_of(&log);
        self.verifier.progress.expect(len.unwrap_or(0));
        let source = self.source(base, next, log, gaps);
        let mut job = self.plan(Segment::empty(base), source).await?;
        job.gaps_path = gaps_path;
        // The log had reached its own start, and the start of its last leader epoch.
        let start = start_by_epoch_file(self.verifier.volume, self.partition).await;
        let reached = start.unwrap_or_default().max(self.partition.epochs.current_since());
        let is_cut = job.summary.first_flaw.is_some() || len.is_none() || job.summary.end < reached;
        if next.is_none() && is_cut {
            self.replan(&mut job, EndRule::Unbounded).await?;
        }
        self.verifier.report.count_segment(job.summary.batches, job.len);
        if let Some((at, problem)) = job.summary.first_flaw {
            self.flag(&job.source.path, Some(at), problem);
        }
        self.report_losses(&mut job);
        Ok(job)
    }
}

//! The second step of a pass: replacing the segments that change, or that are worth merging.
//!
//! It goes from the oldest on, so a crash never leaves a value whose tombstone has gone.

use std::ops::Range;
use std::sync::Arc;

use super::chunk::{Chunk, ChunkReader, Unreadable};
use super::emptied::EmptiedRanges;
use super::filter::{Filtered, RecordFilter, Rules};
use super::findings::{Findings, Outlook};
use super::merging;
use super::output::Output;
use super::superseded::SupersededReader;
use super::swap::Swap;
use super::target::{Lent, PassContext, PassError, Target};
use crate::base::{Offset, Timestamp};
use crate::kafka::format::compression::Levels;
use crate::storage::StorageError;
use crate::storage::segment::Segment;

pub struct Rewrite<'a> {
    target: &'a Target<'a>,
    findings: Findings,
    superseded: SupersededReader<'a>,
    rules: Arc<Rules>,
    chunks: ChunkReader<'a>,
    filter: Lent<RecordFilter>,
    /// What the segment's batches have needed for codecs so far. The next will likely need the same.
    codec_bytes: usize,
    emptied: EmptiedRanges,
    /// By how much the swaps have shrunk the log.
    freed_bytes: u64,
}

impl<'a> Rewrite<'a> {
    pub fn new(
        target: &'a Target<'a>,
        surveyed_below: Offset,
        findings: Findings,
        superseded: SupersededReader<'a>,
    ) -> Self {
        let Target { context, partition, config } = target;
        let log = partition.log();
        let rules = Rules {
            surveyed_below,
            end: log.segment_of(surveyed_below + -1).next,
            producers: log.head.producers.clone(),
            now: context.env.expiry_time(),
            horizon: Timestamp(context.env.date().0.saturating_add(config.delete_retention_ms)),
            levels: Levels { gzip: config.gzip_level, zstd: config.zstd_level },
        };
        Self {
            target,
            findings,
            superseded,
            rules: Arc::new(rules),
            chunks: ChunkReader::new(target),
            filter: target.lend(RecordFilter::default()),
            codec_bytes: 0,
            emptied: EmptiedRanges::new(&log.timeline),
            freed_bytes: 0,
        }
    }

    /// Gives the number of bytes by which the log has shrunk.
    pub async fn run(mut self) -> Result<u64, PassError> {
        let target = self.target;
        let mut next = Offset(0);
        loop {
            let _maintenance = target.partition.locks.maintenance.lock().await;
            let Some(segment) = self.segment_from(next) else { return Ok(self.freed_bytes) };
            next = if self.starts_merge(&segment) || self.changes(&segment).await? {
                self.replace_from(segment).await?
            } else {
                self.skip(&segment);
                segment.next
            };
        }
    }

    fn segment_from(&self, offset: Offset) -> Option<Segment> {
        self.target.segment_in(offset..self.rules.surveyed_below)
    }

    /// Whether `first` is worth copying for the sake of merging it with the next segment.
    fn starts_merge(&self, first: &Segment) -> bool {
        self.is_worth_copying(0, first) && self.next_to_merge(first, first.next).is_some()
    }

    /// The segment at `base`, if it should join the output `so_far`.
    fn next_to_merge(&self, so_far: &Segment, base: Offset) -> Option<Segment> {
        self.segment_from(base).filter(|next| {
            next.base == base
                && merging::fits(&self.target.config, so_far, next)
                && self.is_worth_copying(so_far.size.into(), next)
        })
    }

    fn is_worth_copying(&self, bytes_before: u64, segment: &Segment) -> bool {
        let log = self.target.partition.log();
        let later = log.segments_from(segment.next);
        let later = later.take_while(|later| later.base < self.rules.surveyed_below);
        self.findings.outlook(segment.base) == Outlook::Changed
            || merging::is_worth_copying(&self.target.config, bytes_before, segment, later)
    }

    /// Whether a rewrite would change `segment`. If the survey could not tell, this filters it up
    /// to the first change, without writing.
    async fn changes(&mut self, segment: &Segment) -> Result<bool, StorageError> {
        let outlook = self.findings.outlook(segment.base);
        if outlook != Outlook::Uncertain {
            return Ok(outlook == Outlook::Changed);
        }
        let is_unlisted = |horizon| segment.tombstones_expire.is_none_or(|listed| horizon < listed);
        let transactions = self.filter.transactions.clone();
        let mut open = self.chunks.open(segment).await?;
        while let Some(mut chunk) = self.chunks.next(&mut open).await? {
            while !chunk.is_empty() {
                let filtered = self.filter(segment, chunk, Arc::default()).await?;
                if filtered.has_changed || filtered.tombstones_expire.is_some_and(is_unlisted) {
                    self.filter.transactions = transactions;
                    return Ok(true);
                }
                chunk = filtered.rest;
            }
        }
        Ok(false)
    }

    fn skip(&mut self, segment: &Segment) {
        if self.findings.outlook(segment.base) == Outlook::Unread {
            self.filter.transactions.skip_unread_segment();
            self.emptied.note_kept(segment.base..segment.next);
        } else if let Some(records) = self.findings.records(segment.base) {
            self.emptied.note_kept(records);
        }
    }

    /// Rewrites `first`, and as many segments after it as merge with it. Gives the offset after
    /// them.
    async fn replace_from(&mut self, first: Segment) -> Result<Offset, PassError> {
        let Target { context, partition, config } = self.target;
        let PassContext { env, partitions, files, checkpointer, deleter, .. } = context;
        let mut output = Output::new(env, partition, config.clone(), &first);
        let mut inputs = vec![first];
        let written = self.write_output(&mut inputs, &mut output).await;
        let end = inputs[inputs.len() - 1].next;
        // The timeline's change shares a commit with the swap.
        if let Ok(outputs) = &written
            && partition.log_mut().records_removed(&self.emptied.take(end), outputs.is_some())
        {
            checkpointer.push_timeline(partition);
        }
        if let Ok(Some(outputs)) = written {
            self.freed_bytes +=
                Segment::total_bytes(&inputs).saturating_sub(Segment::total_bytes(&outputs));
            let swap = Swap { partition, partitions, files, checkpointer, deleter };
            swap.run(&inputs, &outputs).await?;
        } else {
            output.abandon().await?;
            written?;
        }
        Ok(end)
    }

    /// Copies the one segment in `inputs` to `output`, and then each following one that merges with
    /// it, adding that to `inputs`. Gives the finished segments, or `None` if they would be no
    /// different.
    async fn write_output(
        &mut self,
        inputs: &mut Vec<Segment>,
        output: &mut Output<'_>,
    ) -> Result<Option<Vec<Segment>>, PassError> {
        let mut input = inputs[0];
        let has_changed = self.copy_kept(&input, output).await?;
        while inputs.len() < merging::MAX_INPUTS
            && let Some(next) = self.next_to_merge(&output.so_far(), input.next)
        {
            input = next;
            inputs.push(input);
            self.copy_kept(&input, output).await?;
        }
        let has_new_horizon = output.so_far().tombstones_expire != inputs[0].tombstones_expire;
        if has_changed || inputs.len() > 1 || has_new_horizon {
            return Ok(Some(output.finish().await?));
        }
        Ok(None)
    }

    /// Copies the records of `input` that stay. Says whether it dropped or changed any.
    async fn copy_kept(
        &mut self,
        input: &Segment,
        output: &mut Output<'_>,
    ) -> Result<bool, PassError> {
        output.begin_input(input);
        self.codec_bytes = 0;
        let mut open = self.chunks.open(input).await?;
        let mut has_changed = false;
        while let Some(mut chunk) = self.chunks.next(&mut open).await? {
            let superseded = self.superseded.within(chunk.offsets()).await?;
            while !chunk.is_empty() {
                let filtered = self.filter(input, chunk, superseded.clone()).await?;
                has_changed |= filtered.has_changed;
                output.append(&filtered).await?;
                filtered.kept.into_iter().for_each(|kept| self.emptied.note_kept(kept));
                chunk = filtered.rest;
            }
        }
        Ok(has_changed)
    }

    /// Has the worker thread filter the first batches of `chunk`, which is from `segment`.
    async fn filter(
        &mut self,
        segment: &Segment,
        chunk: Chunk,
        superseded: Arc<[Range<Offset>]>,
    ) -> Result<Filtered, StorageError> {
        let rules = self.rules.clone();
        let bytes = self.codec_bytes.max(chunk.decoding_bytes());
        let _codecs = self.chunks.reserve_codecs(bytes).await;
        let filtered =
            self.filter.run(move |filter| filter.apply(chunk, &superseded, &rules, bytes));
        let filtered = filtered.await.map_err(|Unreadable| self.target.unreadable(segment))?;
        self.codec_bytes = filtered.needed_bytes.unwrap_or(self.codec_bytes);
        Ok(filtered)
    }
}

//! One pass of compaction over one partition.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::emptied::EmptiedRanges;
use super::filter::{Chunk, RecordFilter, Rules, Unreadable};
use super::output::Output;
use super::swap::Swap;
use crate::base::config::LogConfig;
use crate::base::{Offset, Timestamp};
use crate::kafka::format::compression::Levels;
use crate::kafka::format::transaction::AbortedTxns;
use crate::kafka::format::{batch, names};
use crate::storage::checkpoint::{CheckpointRecord, Checkpointer};
use crate::storage::maintenance::file_deleter::FileDeleter;
use crate::storage::partition::{Files, Partition, PartitionTable};
use crate::storage::read::Indexes;
use crate::storage::segment::Segment;
use crate::storage::segment::scanner::Scanner;
use crate::storage::{Refusal, StorageError, StoreEnv};

/// Small, so that a commit never queues for long behind one of compaction's reads.
const READ_BYTES: usize = 128 << 10;
/// Bounds how long one swap is in the making, and so how long retention can be kept waiting.
const MAX_MERGED_INPUTS: usize = 256;

/// The parts of the store that a pass works with.
pub struct PassContext {
    pub env: Rc<StoreEnv>,
    pub partitions: Rc<PartitionTable>,
    pub files: Rc<Files>,
    pub indexes: Rc<Indexes>,
    pub checkpointer: Rc<Checkpointer>,
    pub deleter: Rc<FileDeleter>,
}

pub struct Pass<'a> {
    context: &'a PassContext,
    partition: &'a Rc<Partition>,
    /// The topic's settings when the pass began.
    config: Arc<LogConfig>,
    /// `None` only while the worker thread has it.
    filter: Option<Box<RecordFilter>>,
    emptied: EmptiedRanges,
    /// By how much its swaps have shrunk the log.
    freed_bytes: u64,
}

/// Looks for a record in a chunk, from an offset on.
type Search = fn(&mut RecordFilter, &Chunk, Offset) -> Result<Option<Offset>, Unreadable>;

impl<'a> Pass<'a> {
    pub fn new(context: &'a PassContext, partition: &'a Rc<Partition>, key_bytes: usize) -> Self {
        let config = partition.log().config().clone();
        let env = &context.env;
        let filter = RecordFilter::new(&env.memory, key_bytes, env.max_expanded_bytes);
        let emptied = EmptiedRanges::new(&partition.log().timeline);
        Self { context, partition, config, filter: Some(Box::new(filter)), emptied, freed_bytes: 0 }
    }

    /// Compacts the log up to the end of `dirty`. Says whether it stopped short of that, for want of
    /// memory for keys.
    pub async fn run(mut self, dirty: Range<Offset>) -> Result<bool, StorageError> {
        let PassContext { env, checkpointer, .. } = self.context;
        let first_unmapped = self.search(dirty.clone(), RecordFilter::map_keys).await?;
        let mapped_below = first_unmapped.unwrap_or(dirty.end);
        let rules = {
            let log = self.partition.log();
            let mut last_batches = log.head.producers.batch_ends();
            let last_input = log.closed.iter().rfind(|segment| segment.base < mapped_below);
            last_batches.extend(last_input.map(|segment| segment.next));
            Arc::new(Rules {
                mapped_below,
                now: env.expiry_time(),
                horizon: Timestamp(env.date().0.saturating_add(self.config.delete_retention_ms)),
                last_batches,
                levels: Levels { gzip: self.config.gzip_level, zstd: self.config.zstd_level },
            })
        };
        let mut next = Offset(0);
        while let Some(end) = self.rewrite_from(next, &rules).await? {
            next = end;
        }
        checkpointer.push(CheckpointRecord::CleanBelow(self.partition.id, mapped_below));
        self.partition.log_mut().compacted_below(mapped_below);
        env.stats.compactions.add(1);
        checkpointer.commit().await?;
        if self.freed_bytes > 0 {
            tracing::info!(
                partition = %self.partition.name,
                last_offset = mapped_below.0 - 1,
                freed_bytes = self.freed_bytes,
                "compaction removed records",
            );
        }
        Ok(mapped_below < dirty.end)
    }

    /// The first closed segment that has offsets in `range`. Retention may have taken earlier ones.
    fn segment_in(&self, range: Range<Offset>) -> Option<Segment> {
        let log = self.partition.log();
        let segment = log.segment_of(range.start.max(log.start));
        let is_closed = segment.base < log.active().base;
        (is_closed && segment.base < range.end).then_some(*segment)
    }

    /// Gives `search` the batches of the segments with these offsets, until it finds a record.
    pub async fn search(
        &mut self,
        Range { start, end }: Range<Offset>,
        search: Search,
    ) -> Result<Option<Offset>, StorageError> {
        let mut next = start;
        while next < end {
            let _maintenance = self.partition.locks.maintenance.lock().await;
            let Some(segment) = self.segment_in(next..end) else { break };
            let mut scanner = self.scanner(&segment).await?;
            while let Some(chunk) = self.read(&mut scanner, &segment).await? {
                let job = move |filter: &mut _| search(filter, &chunk, start);
                if let Some(found) = self.on_worker(&segment, job).await? {
                    return Ok(Some(found));
                }
            }
            next = segment.next;
        }
        Ok(None)
    }

    /// Rewrites the segment at `from`, and as many after it as merge with it. Gives the offset after
    /// them, or `None` if the pass has no segment left.
    async fn rewrite_from(
        &mut self,
        from: Offset,
        rules: &Arc<Rules>,
    ) -> Result<Option<Offset>, StorageError> {
        let PassContext { env, partitions, files, checkpointer, deleter, .. } = self.context;
        let partition = self.partition;
        let _maintenance = partition.locks.maintenance.lock().await;
        let Some(first) = self.segment_in(from..rules.mapped_below) else { return Ok(None) };
        let mut output = Output::new(&env.volume, partition, self.config.clone(), &first);
        let mut inputs = vec![first];
        let written = self.write_output(&mut inputs, rules, &mut output).await;
        let end = inputs[inputs.len() - 1].next;
        // The timeline's change shares a commit with the swap.
        if let Ok(outputs) = &written
            && partition.log_mut().records_removed(&self.emptied.take(end), outputs.is_some())
        {
            checkpointer.push_timeline(partition);
        }
        let swap = Swap { partition, partitions, files, checkpointer, deleter };
        let replaced = match written {
            Ok(Some(outputs)) => {
                self.freed_bytes += size_bytes(&inputs).saturating_sub(size_bytes(&outputs));
                swap.run(&inputs, &outputs).await
            }
            unfinished => output.abandon().await.and(unfinished.map(drop)),
        };
        replaced.map(|()| Some(end))
    }

    /// Copies the one segment in `inputs` to `output`, and then each following one that fits, adding
    /// it to `inputs`. Gives the finished segments, or `None` if they would be no different.
    async fn write_output(
        &mut self,
        inputs: &mut Vec<Segment>,
        rules: &Arc<Rules>,
        output: &mut Output<'_>,
    ) -> Result<Option<Vec<Segment>>, StorageError> {
        let mut input = inputs[0];
        let has_changed = self.copy_kept(&input, rules, output).await?;
        while let Some(next) = self.segment_in(input.next..rules.mapped_below)
            && next.base == input.next
            && inputs.len() < MAX_MERGED_INPUTS
            && output.can_merge(&next)
        {
            input = next;
            inputs.push(input);
            self.copy_kept(&input, rules, output).await?;
        }
        let has_new_horizon = output.tombstones_expire() != inputs[0].tombstones_expire;
        if has_changed || inputs.len() > 1 || has_new_horizon {
            return output.finish().await.map(Some);
        }
        Ok(None)
    }

    /// Copies the records of `input` that stay. Says whether it dropped or changed any.
    async fn copy_kept(
        &mut self,
        input: &Segment,
        rules: &Arc<Rules>,
        output: &mut Output<'_>,
    ) -> Result<bool, StorageError> {
        output.begin_input(input);
        let mut scanner = self.scanner(input).await?;
        let mut has_changed = false;
        while let Some(mut chunk) = self.read(&mut scanner, input).await? {
            while !chunk.batches.is_empty() {
                let rules = rules.clone();
                let rest = chunk.clone();
                let filtered =
                    self.on_worker(input, move |filter| filter.apply(&rest, &rules)).await?;
                chunk.batches = chunk.batches.slice(filtered.consumed..);
                has_changed |= filtered.has_changed;
                output.append(&filtered).await?;
                filtered.kept.into_iter().for_each(|kept| self.emptied.note_kept(kept));
            }
        }
        Ok(has_changed)
    }

    async fn scanner(&self, segment: &Segment) -> Result<Scanner, StorageError> {
        self.context.indexes.scanner_from_start(self.partition, segment.base).await
    }

    /// Reads the segment's next batches, with the aborted transactions among them.
    async fn read(
        &self,
        scanner: &mut Scanner,
        segment: &Segment,
    ) -> Result<Option<Chunk>, StorageError> {
        let PassContext { env, partitions, files, indexes, .. } = self.context;
        self.partition.state().check_not_failed()?;
        // The operator may have changed a setting to stop the pass.
        let config = self.partition.log().config().clone();
        let is_stopped =
            !config.compact || config.min_compaction_lag_ms > self.config.min_compaction_lag_ms;
        if is_stopped || partitions.is_closing() {
            return Err(StorageError::Closed);
        }
        let permit = files.read_permit().await;
        let file = files.log(self.partition, segment.base).await?;
        let extent = self.partition.log().extent(segment.base);
        let batches = scanner.next_chunk(&file, extent, READ_BYTES, &env.memory.reads).await?;
        drop((file, permit));
        let Some(batches) = batches else { return Ok(None) };
        let transactional = batch::split(&batches).filter(|(header, _)| header.is_transactional());
        let ranges = transactional.map(|(header, _)| header.offsets());
        let aborted = match ranges.reduce(|first, last| first.start..last.end) {
            Some(offsets) => indexes.aborted_in(self.partition, offsets).await?,
            None => Vec::new(),
        };
        Ok(Some(Chunk { batches, aborts: Arc::new(AbortedTxns::new(aborted)) }))
    }

    /// Lends the filter to the worker thread, for one job on batches of `segment`.
    async fn on_worker<T: Send + 'static>(
        &mut self,
        segment: &Segment,
        job: impl FnOnce(&mut RecordFilter) -> Result<T, Unreadable> + Send + 'static,
    ) -> Result<T, StorageError> {
        let env = &self.context.env;
        let mut filter = self.filter.take().expect("the last job gave the filter back");
        let (result, filter) = env.worker.execute(move || (job(&mut filter), filter)).await;
        self.filter = Some(filter);
        let path = || env.volume.path(&self.partition.path(segment.base, names::LOG));
        result.map_err(|Unreadable| Refusal::ExpansionLimit.at(path()))
    }
}

fn size_bytes(segments: &[Segment]) -> u64 {
    segments.iter().map(|segment| u64::from(segment.size)).sum()
}

//! One pass over one partition.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::emptied::EmptiedRanges;
use super::filter::{Chunk, RecordFilter, Rules, Unreadable};
use super::output::Output;
use crate::base::config::LogConfig;
use crate::base::{Offset, Timestamp};
use crate::kafka::format::compression::Levels;
use crate::kafka::format::transaction::Aborts;
use crate::kafka::format::{batch, names};
use crate::storage::checkpoint::Record;
use crate::storage::segment::Segment;
use crate::storage::segment::scanner::Scanner;
use crate::storage::{Partition, StorageError, Store};

/// Small, so that a commit never queues long behind one of compaction's reads.
const READ_BYTES: usize = 128 << 10;
/// Bounds how long one swap is in the making, and so how long retention can be kept waiting.
const MAX_MERGED_INPUTS: usize = 256;

pub struct Pass<'a> {
    store: &'a Store,
    partition: &'a Rc<Partition>,
    config: Arc<LogConfig>,
    /// `None` only while the worker has it.
    sieve: Option<Box<RecordFilter>>,
    voids: EmptiedRanges,
}

type Search = fn(&mut RecordFilter, &Chunk, Offset) -> Result<Option<Offset>, Unreadable>;

impl<'a> Pass<'a> {
    pub fn new(store: &'a Store, partition: &'a Rc<Partition>, key_bytes: usize) -> Self {
        let config = partition.log.borrow().config.clone();
        let sieve = RecordFilter::new(&store.env.memory, key_bytes, store.env.max_expanded_bytes);
        let voids = EmptiedRanges::new(&partition.log.borrow().timeline);
        Self { store, partition, config, sieve: Some(Box::new(sieve)), voids }
    }

    /// Says whether it stopped short, for want of memory for keys.
    pub async fn run(mut self, dirty: Range<Offset>) -> Result<bool, StorageError> {
        let mapped_below =
            self.search(dirty.clone(), RecordFilter::map_keys).await?.unwrap_or(dirty.end);
        let (now, partition) = (self.store.env.clock.now(), self.partition);
        let rules = {
            let log = partition.log.borrow();
            let mut last_batches = log.producers.batch_ends();
            last_batches
                .extend(log.closed.iter().rfind(|it| it.base < mapped_below).map(|it| it.next));
            Arc::new(Rules {
                mapped_below,
                now: self.store.env.expiry_time(),
                horizon: Timestamp(now.0.saturating_add(self.config.delete_retention_ms)),
                last_batches,
                levels: Levels { gzip: self.config.gzip_level, zstd: self.config.zstd_level },
            })
        };
        let mut next = Offset(0);
        while let Some(end) = self.rewrite_from(next, &rules).await? {
            next = end;
        }
        self.store.checkpoints.push(&Record::CleanBelow(partition.id, mapped_below));
        partition.log.borrow_mut().clean_below = mapped_below;
        self.store.env.stats.compactions.add(1);
        self.store.checkpoints.commit().await.map(|()| mapped_below < dirty.end)
    }

    /// The first closed segment that has offsets in `range`. Retention may have taken some.
    fn segment_in(&self, range: Range<Offset>) -> Option<Segment> {
        let log = self.partition.log.borrow();
        let segment = log.segment_of(range.start.max(log.start));
        let is_closed = segment.base < log.active.segment.base;
        (is_closed && segment.base < range.end).then_some(*segment)
    }

    /// Gives `search` the batches of the segments in `range`, until it finds an offset.
    pub async fn search(
        &mut self,
        Range { start, end }: Range<Offset>,
        search: Search,
    ) -> Result<Option<Offset>, StorageError> {
        let mut next = start;
        while next < end {
            let _alone = self.partition.maintenance.lock().await;
            let Some(segment) = self.segment_in(next..end) else { break };
            let mut scanner = self.store.scan_from_start(self.partition, segment.base).await?;
            while let Some(chunk) = self.read(&mut scanner, &segment).await? {
                let found = self.sift(&segment, move |sieve| search(sieve, &chunk, start)).await?;
                if found.is_some() {
                    return Ok(found);
                }
            }
            next = segment.next;
        }
        Ok(None)
    }

    /// Rewrites one segment, and as many after it as merge with it. Gives the offset after them.
    async fn rewrite_from(
        &mut self,
        from: Offset,
        rules: &Arc<Rules>,
    ) -> Result<Option<Offset>, StorageError> {
        let _alone = self.partition.maintenance.lock().await;
        let Some(first) = self.segment_in(from..rules.mapped_below) else { return Ok(None) };
        let mut output =
            Output::new(&self.store.env.volume, self.partition, self.config.clone(), &first);
        let (mut inputs, mut changed) = (vec![first], false);
        let written = async {
            while let Some(&input) = inputs.last() {
                changed |= self.rewrite(&input, rules, &mut output).await?;
                let following = self.segment_in(input.next..rules.mapped_below);
                match following
                    .filter(|it| inputs.len() < MAX_MERGED_INPUTS && output.can_merge(it))
                {
                    Some(following) if following.base == input.next => inputs.push(following),
                    _ => break,
                }
            }
            match changed
                || inputs.len() > 1
                || output.tombstones_expire() != first.tombstones_expire
            {
                true => output.finish().await.map(Some),
                false => Ok(None),
            }
        };
        let written = written.await;
        let end = inputs[inputs.len() - 1].next;
        if let Ok(outputs) = &written {
            self.update_timeline(end, outputs.is_some());
        }
        let replaced = match written {
            Ok(Some(outputs)) => self.store.swap(self.partition, &inputs, outputs).await,
            unfinished => output.abandon().await.and(unfinished.map(drop)),
        };
        replaced.map(|()| Some(end))
    }

    /// For the records dropped before `end`. The change shares a commit with their swap.
    fn update_timeline(&mut self, end: Offset, will_swap: bool) {
        let changed = self.partition.log.borrow_mut().timeline.skip(&self.voids.take(end));
        // The checkpoint's copy is merged differently, and may have a bucket that ends in a new void.
        if changed || will_swap {
            self.partition.timeline_recorded_below.set(Offset(0));
            self.store.record_timeline(self.partition);
        }
    }

    /// Says whether it dropped or changed anything.
    async fn rewrite(
        &mut self,
        input: &Segment,
        rules: &Arc<Rules>,
        output: &mut Output<'_>,
    ) -> Result<bool, StorageError> {
        output.take_in(input);
        let mut scanner = self.store.scan_from_start(self.partition, input.base).await?;
        let mut changed = false;
        while let Some(mut chunk) = self.read(&mut scanner, input).await? {
            while !chunk.batches.is_empty() {
                let (rules, rest) = (rules.clone(), chunk.clone());
                let sifted = self.sift(input, move |sieve| sieve.sift(&rest, &rules)).await?;
                chunk.batches = chunk.batches.slice(sifted.consumed..);
                changed |= sifted.changed;
                output.append(&sifted).await?;
                sifted.kept.into_iter().for_each(|kept| self.voids.note_kept(kept));
            }
        }
        Ok(changed)
    }

    async fn read(
        &self,
        scanner: &mut Scanner,
        segment: &Segment,
    ) -> Result<Option<Chunk>, StorageError> {
        self.partition.check_unfenced()?;
        // The operator may have changed a setting to stop it.
        let config = self.partition.log.borrow().config.clone();
        let is_stopped =
            !config.compact || config.min_compaction_lag_ms > self.config.min_compaction_lag_ms;
        if is_stopped || self.store.closing.get() {
            return Err(StorageError::Closed);
        }
        let (files, budget) = (&self.store.files, &self.store.env.memory.reads);
        let turn = files.turn_to_read().await;
        let (file, extent) =
            (files.log(self.partition, segment.base).await?, self.partition.extent(segment.base));
        let Some(batches) = scanner.next_chunk(&file, extent, READ_BYTES, budget).await? else {
            return Ok(None);
        };
        drop((file, turn));
        let spans = batch::split(&batches).filter(|(header, _)| header.is_transactional());
        let spans = spans.map(|(header, _)| header.base_offset..header.last_offset().next());
        let aborted = match spans.reduce(|first, last| first.start..last.end) {
            Some(offsets) => self.store.aborted_in(self.partition, offsets).await?,
            None => Vec::new(),
        };
        Ok(Some(Chunk { batches, aborts: Arc::new(Aborts::new(aborted)) }))
    }

    /// Lends the sieve to the worker for one job on batches of `segment`.
    async fn sift<T: Send + 'static>(
        &mut self,
        segment: &Segment,
        job: impl FnOnce(&mut RecordFilter) -> Result<T, Unreadable> + Send + 'static,
    ) -> Result<T, StorageError> {
        let mut sieve = self.sieve.take().ok_or(StorageError::Closed)?;
        let (result, sieve) = self.store.env.worker.run(move || (job(&mut sieve), sieve)).await?;
        self.sieve = Some(sieve);
        result.map_err(|Unreadable| StorageError::Unexpected {
            path: self.store.env.volume.path(&self.partition.path(segment.base, names::LOG)),
            what: "has a batch that cannot be expanded; raise sapwood.batch.expanded.max.bytes",
        })
    }
}

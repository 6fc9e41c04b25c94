//! One partition's log, as its shard knows it in memory. Nothing here does I/O or reads a clock.
//!
//! [`Log`] owns the state, and every change to it is one of its methods. Appends and recovery use
//! the same ones. Its parts are:
//!
//! | Part | Holds |
//! |---|---|
//! | [`LogHead`](head::LogHead) | What the batches so far add up to: the active segment, producers and transactions |
//! | [`Marks`] | How far the appended bytes have come on their way to the disk |
//! | [`Tail`] | The latest bytes of the active segment |
//! | [`Timeline`] | When each offset was appended, which gives a consumer's lag in seconds |

mod cleanup;
mod closed_summary;
mod former_producers;
mod head;
mod marks;
mod producer_limit;
mod producers;
mod state;
mod tail;
mod timeline;
mod transactions;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::cleanup::KnownAge;
pub use self::cleanup::{CompactionDue, ExpiryReason};
use self::closed_summary::ClosedSummary;
pub use self::former_producers::FormerProducers;
pub use self::head::{Footprint, TransactionGrant};
pub use self::marks::{Marks, Span};
pub use self::producer_limit::{ClientKey, NewPair, ProducerLimit};
pub use self::producers::{ProducerList, ProducerState, Producers};
pub use self::state::LogState;
pub use self::tail::{ChunkSpan, Tail};
pub use self::timeline::{Bucket, Timeline};
pub use self::transactions::Transactions;
use crate::base::config::LogConfig;
use crate::base::expiry::ExpiryTime;
use crate::base::memory::Charge;
use crate::base::{Offset, Position, Timestamp};
use crate::kafka::format::batch::{Header, Producer};
use crate::storage::error::ProducerError;
use crate::storage::segment::scanner::Extent;
use crate::storage::segment::{ActiveSegment, Boundary, Digests, IndexEntries, IndexKind, Segment};
use crate::storage::stored::{Changes, RecentBatch, TimelineExcerpt};

/// A partition's log. It derefs to its [`LogState`] for reading, and changes only through its
/// methods, which assert what must hold.
pub struct Log {
    state: LogState,
    config: Arc<LogConfig>,
    closed_summary: ClosedSummary,
    marks: Marks,
    tail: Tail,
    /// By producer id.
    grants: FxHashMap<i64, TransactionGrant>,
    /// See [`Bounds::deleted_end`](crate::storage::Bounds::deleted_end).
    deleted_end: Offset,
    known_age: KnownAge,
    /// Counts the times that closed segments have been replaced. A reader's place in one is valid
    /// only for the generation in which it was found.
    generation: u64,
    /// Whether the head has changed since the checkpointer last took it.
    is_dirty: bool,
    /// The checkpoint has the timeline's dates for the offsets before this.
    timeline_stored_below: Offset,
}

impl std::ops::Deref for Log {
    type Target = LogState;

    fn deref(&self) -> &LogState {
        &self.state
    }
}

/// Queries.
impl Log {
    /// A log whose files hold all of `state`, synced.
    pub fn new(config: Arc<LogConfig>, state: LogState) -> Self {
        Self {
            config,
            closed_summary: ClosedSummary::of(&state.closed),
            marks: Marks::at(state.end()),
            tail: Tail::default(),
            grants: FxHashMap::default(),
            deleted_end: state.start.min(state.head.transactions.records_end()),
            known_age: KnownAge::default(),
            generation: 0,
            is_dirty: false,
            timeline_stored_below: state.timeline.end(),
            state,
        }
    }

    pub fn into_state(self) -> LogState {
        self.state
    }

    pub fn config(&self) -> &Arc<LogConfig> {
        &self.config
    }

    pub fn marks(&self) -> &Marks {
        &self.marks
    }

    pub fn tail(&self) -> &Tail {
        &self.tail
    }

    pub fn deleted_end(&self) -> Offset {
        self.deleted_end
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn is_dirty(&self) -> bool {
        self.is_dirty
    }

    /// Like [`LogState::size_bytes`], but it does not add up the segments.
    pub fn size_bytes(&self) -> u64 {
        self.closed_summary.bytes() + u64::from(self.active().size)
    }

    /// The base of the first segment from `offset` on that lists aborted transactions.
    pub fn next_with_aborts(&self, offset: Offset) -> Option<Offset> {
        let is_in_active = self.head.active.index_bytes(IndexKind::Aborted) > 0;
        let closed = self.closed_summary.next_with_aborts(self.segment_of(offset).base);
        closed.or(is_in_active.then(|| self.active().base))
    }

    /// The first offset of the oldest transaction whose marker is not yet below the high watermark.
    fn first_unstable(&self) -> Option<Offset> {
        self.head.transactions.first_open().into_iter().chain(self.marks.first_being_ended()).min()
    }

    /// Kafka's last stable offset: every transaction with records before it has been decided.
    pub fn last_stable(&self) -> Offset {
        let high_watermark = self.marks.high_watermark().offset;
        self.first_unstable().unwrap_or(Offset::MAX).min(high_watermark).max(self.start)
    }

    /// What a reader may take from the file of the segment at `base`.
    pub fn extent(&self, base: Offset) -> Extent {
        let segment = self.segment_of(base);
        let readable = self.marks.written().position.min(self.marks.high_watermark().position);
        Extent {
            end: if segment.base == self.active().base { readable } else { segment.size },
            largest_batch: segment.largest_batch as usize,
            offset_limit: segment.has_unlisted_gaps().then_some(segment.next),
        }
    }

    /// Checks that the log may take this batch next. Gives the earlier batch if this is a retry.
    pub fn check(&self, header: &Header) -> Result<Option<RecentBatch>, ProducerError> {
        if !header.producer.is_sequenced() {
            return Ok(None);
        }
        self.head.check(header, self.grants.get(&header.producer.id))
    }

    /// Whether the producer's batch follows one that this log has never had.
    ///
    /// An unknown producer may usually start at any sequence, since its state may have expired. A
    /// log that has never held a record has no state to lose. There, sequence 5 means that the batch
    /// with sequence 0 was refused, perhaps while the topic was being created, and is yet to be sent
    /// again. If 5 were taken, 0 could never be. Kafka has this rule from 4.5 (KAFKA-15591).
    pub fn lacks_first_batch_of(&self, producer: Producer) -> bool {
        self.end().offset == Offset(0) && producer.is_sequenced() && producer.base_sequence > 0
    }

    /// The oldest segments, for as long as each has expired. The active one may be the last.
    pub fn expired(&self, now: ExpiryTime) -> impl Iterator<Item = (&Segment, ExpiryReason)> {
        let unstable = self.first_unstable();
        cleanup::expired(self, self.size_bytes(), &self.config, now, unstable, self.known_age)
    }

    /// No segment expires sooner than this, unless the log or its settings change.
    pub fn expires_in_ms(&self, now: ExpiryTime) -> Option<i64> {
        cleanup::expires_in_ms(self, &self.config, now, self.known_age)
    }

    pub fn compaction_due(&self, now: ExpiryTime) -> CompactionDue {
        cleanup::compaction_due(self, &self.config, now, self.last_stable())
    }
}

/// The transitions of an append, in the order in which it goes through them.
impl Log {
    /// Lets the producer's transaction append, until its marker.
    pub fn grant(&mut self, grant: TransactionGrant) {
        self.grants.insert(grant.producer.id, grant);
    }

    /// Appends the next batch to the tail, at the time `now`. If the tail needs a new chunk, it
    /// takes one of up to `chunk_bytes`, and this gives its span so that the caller can account
    /// for the memory.
    pub fn append(
        &mut self,
        header: &Header,
        records: &[u8],
        now: Timestamp,
        chunk_bytes: usize,
    ) -> Option<ChunkSpan> {
        let transactions = &self.state.head.transactions;
        if header.is_control() {
            if let Some(open) = transactions.of(header.producer.id) {
                self.marks.await_marker(open.first..header.base_offset);
            }
        } else if transactions.records_end() < header.base_offset {
            // A consumer that had only markers and aborted records left was not behind until now.
            self.state.timeline.undate_from(transactions.records_end(), now);
            self.timeline_stored_below = self.timeline_stored_below.min(self.timeline.end());
        }
        let chunk = self.tail.append(self.state.active(), header, records, chunk_bytes);
        self.extend_head(header, records, now);
        self.date_active_segment(now);
        self.state.timeline.add(Bucket::at(self.end().offset, now));
        chunk
    }

    /// Appends a batch that recovery has found in the segment file. Its date is not known yet.
    pub fn append_written(&mut self, header: &Header, records: &[u8], now: Timestamp) {
        assert_eq!(
            self.marks.written().position,
            self.end().position,
            "the file lacks earlier batches"
        );
        self.extend_head(header, records, now);
        self.marks.wrote(self.end());
    }

    fn extend_head(&mut self, header: &Header, records: &[u8], now: Timestamp) {
        assert_eq!(header.base_offset, self.end().offset, "a batch is out of place");
        if header.is_control() {
            self.grants.remove(&header.producer.id);
        }
        let head = &mut self.state.head;
        let aborted = head.track(header, records, now);
        head.active.note_aborted(aborted);
        head.active.append(header, self.config.index_interval_bytes);
    }

    /// The batches that no commit has taken yet.
    pub fn unsubmitted(&self) -> Span {
        Span { from: self.marks.submitted(), to: self.end() }
    }

    /// A commit has taken all the batches so far.
    pub fn submit(&mut self) {
        self.marks.submit(self.end());
    }

    /// A journal frame with the batches of `span` has become durable.
    pub fn journaled(&mut self, span: Span) {
        self.marks.journaled(span);
    }

    /// A journal frame that says when the latest batches were appended has been written.
    pub fn dated_in_journal(&mut self, time: Timestamp) {
        self.marks.dated(time);
    }

    /// The segment file has been written up to `end`.
    pub fn wrote(&mut self, end: Boundary) {
        assert!(end.position <= self.end().position, "wrote what was never appended");
        self.marks.wrote(end);
    }

    /// The segment file has been synced up to `end`.
    pub fn synced(&mut self, end: Boundary) {
        self.marks.segment_synced(end);
    }

    /// The journal is being told how far the log is durable. Says whether that is news.
    pub fn confirm(&mut self) -> bool {
        self.marks.confirm()
    }

    /// Closes the active segment, which must be complete on disk, and starts the next. Gives the
    /// closed one.
    pub fn roll(&mut self) -> Segment {
        let closed = *self.active();
        assert_eq!(self.head.active.pending_bytes(), 0, "a segment closes with its indexes");
        self.state.closed.push(closed);
        self.closed_summary.add(&[closed]);
        self.state.head.active = self.head.new_segment(closed.next);
        self.tail = Tail::default();
        self.marks.roll(closed.size, self.state.end());
        closed
    }
}

/// Transitions of the tail, the indexes, the dates and the producers.
impl Log {
    /// Starts an empty tail with the bytes of the segment's last, partly filled block.
    pub fn resume_tail(&mut self, last_block: &[u8]) -> ChunkSpan {
        self.tail.resume(self.state.end().position, last_block)
    }

    /// Counts the chunk that the tail has just taken against a budget, until the tail frees it.
    pub fn charge_last_chunk(&mut self, charge: Charge) {
        self.tail.charge_last_chunk(charge);
    }

    /// Frees the tail's chunks that start before `position`.
    pub fn evict_before(&mut self, position: Position) {
        self.tail.evict_before(position);
    }

    /// Frees the whole tail, all of which must have been written.
    pub fn drop_tail(&mut self) {
        assert_eq!(self.marks.written().position, self.end().position, "the tail is the only copy");
        self.tail = Tail::default();
    }

    /// Frees the tail, and the room that appends have left in the log's lists.
    pub fn shrink(&mut self) {
        self.drop_tail();
        self.marks.shrink();
        self.grants.shrink_to_fit();
    }

    /// Adds the time index's closing entry, before a roll or a shutdown.
    pub fn close_time_index(&mut self) {
        self.state.head.active.index_max_timestamp();
    }

    /// See [`ActiveSegment::entries_stored`].
    pub fn entries_stored(&mut self, entries: &IndexEntries, through: Position) {
        self.state.head.active.entries_stored(entries, through);
    }

    /// Completes `rebuilt`, which has indexed one segment's batches anew, with the last entries
    /// that the segment's own indexes had.
    pub fn finish_rebuild(&mut self, rebuilt: &mut ActiveSegment) {
        if rebuilt.segment.base != self.active().base {
            rebuilt.skip_to(self.segment_of(rebuilt.segment.base).next);
            rebuilt.index_max_timestamp();
        } else if self.head.active.pending[IndexKind::Time].is_empty() {
            rebuilt.index_max_timestamp();
            self.state.head.active.continue_time_index_of(rebuilt);
        }
    }

    /// The index files of the segment at `base` have been replaced.
    pub fn reindexed(&mut self, base: Offset, indexes: Digests) {
        let index = self.index_of(base);
        if let Some(segment) = self.state.closed.get_mut(index) {
            self.closed_summary.remove(&[*segment]);
            segment.indexes = indexes;
            self.closed_summary.add(&[*segment]);
        } else {
            self.state.head.active.segment.indexes = indexes;
        }
    }

    /// Notes that the active segment was appended to at `time`. Rolls and retention go by that.
    pub fn date_active_segment(&mut self, time: Timestamp) {
        self.state.head.active.segment.note_append(time);
    }

    /// Moves the active segment's first append back to `now`, if it is later. A segment that was
    /// begun while the clock ran ahead would never be old enough to roll. Says whether it moved.
    pub fn redate_active_segment(&mut self, now: Timestamp) -> bool {
        let first_append = &mut self.state.head.active.segment.first_append;
        std::mem::replace(first_append, now.min(*first_append)) > now
    }

    /// Dates those of the records before the bucket's end that have no date yet.
    pub fn date_records(&mut self, bucket: Bucket) {
        self.state.timeline.add(bucket);
    }

    /// Forgets the dates of records that a crash has taken, since others will get their offsets.
    pub fn undate_past_end(&mut self) {
        self.state.timeline.cut_at(self.state.end().offset);
    }

    /// See [`Producers::expect_retry`].
    pub fn expect_retry(&mut self, header: &Header, now: Timestamp) {
        self.state.head.producers.expect_retry(header, now);
    }

    /// See [`head::LogHead::forget_producers`].
    pub fn forget_producers(&mut self, is_silent: impl Fn(Timestamp) -> bool) -> Vec<i64> {
        self.state.head.forget_producers(is_silent)
    }

    /// See [`head::LogHead::take_changes`].
    pub fn take_changes(&mut self) -> Option<Changes> {
        self.state.head.take_changes()
    }
}

/// Transitions of checkpoints, settings, retention and compaction.
impl Log {
    /// Sets whether the checkpoint lacks changes to the head. Gives what it was before.
    pub fn set_dirty(&mut self, is_dirty: bool) -> bool {
        std::mem::replace(&mut self.is_dirty, is_dirty)
    }

    /// Gives the part of the timeline that the checkpoint lacks, for the caller to store.
    pub fn take_timeline_changes(&mut self) -> Option<TimelineExcerpt> {
        let below = std::mem::replace(&mut self.timeline_stored_below, self.state.timeline.end());
        self.timeline.excerpt(below)
    }

    pub fn configure(&mut self, config: Arc<LogConfig>) {
        self.config = config;
    }

    /// Notes that the monotonic clock has reached `uptime_ms`.
    pub fn grow_older(&mut self, uptime_ms: i64) {
        self.known_age = self.known_age.at(uptime_ms, self);
    }

    /// Raises the log's start. The checkpoint must already say so.
    pub fn advance_start(&mut self, start: Offset) {
        assert!(start <= self.marks.high_watermark().offset, "the start passes the end");
        if start > self.start {
            self.state.start = start;
            self.deleted_end = start.min(self.head.transactions.records_end());
        }
        self.state.timeline.forget_before(start);
    }

    /// Drops the `count` oldest segments, which must lie before the log's start.
    pub fn drop_oldest(&mut self, count: usize) {
        assert!(self.closed[count - 1].next <= self.start, "a segment is still readable");
        self.closed_summary.remove(&self.state.closed[..count]);
        self.state.closed.drain(..count);
    }

    /// Puts compaction's `outputs` in the place of the closed segments with the same offsets.
    pub fn replace_closed(&mut self, outputs: &[Segment]) {
        let offsets = outputs[0].base..outputs[outputs.len() - 1].next;
        let replaced = self.index_of(offsets.start)..self.index_of(offsets.end);
        assert_eq!(self.closed[replaced.start].base..self.closed[replaced.end - 1].next, offsets);
        self.closed_summary.remove(&self.state.closed[replaced.clone()]);
        self.closed_summary.add(outputs);
        self.state.closed.splice(replaced, outputs.iter().copied());
        self.generation += 1;
    }

    /// Compaction has left no records in the `emptied` ranges. Says whether the timeline has to be
    /// stored again, whole.
    pub fn records_removed(&mut self, emptied: &[Range<Offset>], has_rewritten: bool) -> bool {
        // Even if this timeline is unchanged, the checkpoint's copy may not be. Its buckets are
        // merged differently, and one of them may end in an emptied range.
        let must_store = self.state.timeline.skip(emptied) || has_rewritten;
        if must_store {
            self.timeline_stored_below = Offset(0);
        }
        must_store
    }

    /// A pass of compaction has dealt with every offset before `offset`.
    pub fn compacted_below(&mut self, offset: Offset) {
        self.state.clean_below = offset;
    }
}

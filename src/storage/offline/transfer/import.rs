//! Importing one of Kafka's logs. Its batches stay as they are, and everything that our checkpoint
//! records about a log is worked out from them.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::copy::{CopyTarget, copy_batches, damage, inconsistent, write_synced};
use super::kafka_log::{KafkaLog, KafkaSegment};
use super::staging::Staging;
use super::unread::UnreadSegment;
use crate::base::config::LogConfig;
use crate::base::{Offset, PartitionId, Timestamp};
use crate::disk::{Mode, Sharing, SyncPoint};
use crate::kafka::format::batch::{HEADER_BYTES, Header};
use crate::kafka::format::check::Flaw;
use crate::kafka::format::epochs::{EpochStart, LeaderEpochs};
use crate::kafka::format::index::UNLISTED_GAPS;
use crate::kafka::format::names;
use crate::kafka::format::walker::BatchWalker;
use crate::storage::checkpoint::{Checkpoint, Ending, SavedPartition};
use crate::storage::log::{Bucket, LogState, Producers, Transactions};
use crate::storage::offline::repair::Progress;
use crate::storage::segment::{ActiveSegment, IndexKind, Segment};
use crate::storage::{Refusal, StorageError};

/// The most offsets that a segment can span, since an index entry holds them in 31 bits.
const MAX_SEGMENT_OFFSETS: i64 = i32::MAX as i64;
/// A gap that is too long for one segment is filled with empty ones, up to this many.
const MAX_FILLER_SEGMENTS: i64 = 1024;
/// Bounds the memory for a segment's indexes, whatever `index.interval.bytes` is.
const MAX_INDEX_ENTRIES: u64 = 1 << 20;
const MAX_EPOCHS: usize = 100_000;
/// A client can make up any producer id. No broker has given out one as high as this.
pub(super) const FIRST_UNISSUED_PRODUCER_ID: i64 = 1 << 62;

/// What all the partitions of an import share.
pub struct Importer<'a> {
    /// Where the logs go, or `None` for a dry run.
    pub staging: Option<&'a Staging>,
    /// How to link closed segments, or `None` to copy them.
    pub sharing: Option<Sharing>,
    pub now: Timestamp,
    pub producer_expiry_ms: i64,
    pub progress: &'a dyn Progress,
}

/// What an import has found in one log.
#[derive(Default)]
pub struct ImportedLog {
    pub epochs: LeaderEpochs,
    pub linked_bytes: u64,
    /// The bytes at the log's end that were left out: a torn batch, and any preallocated zeros.
    pub torn_bytes: u64,
    /// The highest producer id in the log that a broker may have given out, or -1.
    pub last_producer_id: i64,
    saved: SavedPartition,
}

impl ImportedLog {
    pub fn offsets(&self) -> std::ops::Range<Offset> {
        self.saved.log.start..self.saved.log.active().next
    }

    pub fn size_bytes(&self) -> u64 {
        self.saved.log.size_bytes()
    }

    /// The producer id and the first offset of each transaction that is open at the log's end.
    pub fn open_transactions(&self) -> impl Iterator<Item = (i64, Offset)> {
        self.saved.log.head.transactions.iter().map(|(producer_id, open)| (producer_id, open.first))
    }

    /// Whether the log is known to skip offsets, as a compacted one does.
    pub fn has_gaps(&self) -> bool {
        self.saved.log.segments().any(|segment| segment.has_gaps() && !segment.has_unlisted_gaps())
    }
}

impl Importer<'_> {
    /// Imports `log` as the partition `id`. `next_epoch` is given the highest leader epoch among
    /// the batches, and returns the one that new batches are to have.
    pub async fn import(
        &self,
        log: &KafkaLog,
        id: PartitionId,
        config: &LogConfig,
        next_epoch: impl FnOnce(i32) -> i32,
    ) -> Result<ImportedLog, StorageError> {
        if let Some(staging) = self.staging {
            staging.volume.create_dir(&log.dir).await?;
        }
        let found = ImportedLog { last_producer_id: -1, ..ImportedLog::default() };
        let mut import =
            LogImport { importer: self, log, config, found, epochs: vec![], clock: Timestamp(0) };
        import.import_segments().await?;

        let LogImport { mut found, epochs, .. } = import;
        let saved = &mut found.saved;
        let active = *saved.log.active();
        saved.ending = Ending::Exact;
        saved.log.start = log.start.max(saved.log.closed.first().unwrap_or(&active).base);
        // A cleaner offset past the log's end is left over from an earlier topic of this name.
        let clean_below = log.clean_below.filter(|offset| *offset <= active.next);
        saved.log.clean_below = clean_below.unwrap_or_default().min(active.base);
        self.forget_producers(&mut saved.log, self.now);
        let current = next_epoch(epochs.iter().map(|(epoch, _)| *epoch).max().unwrap_or(0));
        found.epochs = (epochs, (current, active.next)).into();
        if let Some(staging) = self.staging {
            staging.finish_partition(&log.dir, id, &found.epochs, saved.log.start).await?;
        }
        Ok(found)
    }

    /// Forgets the producers that had expired by `time`.
    fn forget_producers(&self, LogState { head, .. }: &mut LogState, time: Timestamp) {
        let is_silent = |last_append| time.since(last_append) > self.producer_expiry_ms;
        while head.producers.oldest().is_some_and(is_silent) {
            head.forget_producers(is_silent);
        }
        // The whole head is stored in the end, so its list of changes would only take memory.
        while head.take_changes().is_some() {}
    }
}

/// Makes `staging` the data directory. The caller has stored the catalog in it.
pub async fn commit_import(
    staging: &Staging,
    logs: impl IntoIterator<Item = (PartitionId, ImportedLog)>,
) -> Result<(), StorageError> {
    let partitions = logs.into_iter().map(|(id, log)| (id, log.saved)).collect();
    staging.store_checkpoints(vec![Checkpoint { partitions, ..Checkpoint::default() }]).await?;
    staging.commit(BTreeSet::new()).await
}

/// The import of one log, segment by segment.
struct LogImport<'a> {
    importer: &'a Importer<'a>,
    log: &'a KafkaLog,
    config: &'a LogConfig,
    found: ImportedLog,
    epochs: Vec<EpochStart>,
    /// Stands in for the broker's clock, since Kafka does not record when a batch was appended. It
    /// is the largest timestamp so far, but never in the future.
    clock: Timestamp,
}

impl LogImport<'_> {
    async fn import_segments(&mut self) -> Result<(), StorageError> {
        let segments = self.log.live_segments();
        let start = self.log.start;
        let mut active = ActiveSegment::new(start);
        for (index, segment) in segments.iter().enumerate() {
            if segment.len > i32::MAX as u64 {
                let path = self.log.volume.path(&segment.path);
                return Err(inconsistent(path, "is longer than any segment can be"));
            }
            match segments.get(index + 1) {
                Some(next) => self.import_closed(segment, next.base).await?,
                None => active = self.read(segment, Offset::MAX, false).await?,
            }
            // A long log may have had far more producers than it has at any one time.
            self.importer.forget_producers(&mut self.found.saved.log, self.clock);
        }
        // Here only a closed segment may have gaps or expiring tombstones. And Kafka's log start
        // may lie past what its crash left of the log.
        let Segment { next, tombstones_expire, .. } = active.segment;
        let has_gaps = !active.pending[IndexKind::Gaps].is_empty();
        if next < start || has_gaps || tombstones_expire.is_some() {
            self.close(active, next.max(start)).await?;
            active = self.start_segment(next.max(start)).await?;
        } else if segments.is_empty() {
            active = self.start_segment(start).await?;
        }
        // The active segment counts as new, so that it rolls and is compacted no sooner than in
        // Kafka.
        let now = if active.segment.is_empty() { Timestamp::NONE } else { self.importer.now };
        active.segment.first_append = now;
        active.segment.last_append = now;
        active.index_max_timestamp();
        self.store_indexes(&active.take_entries().map(Bytes::from), &active.segment).await?;
        self.found.saved.log.head.active = active;
        Ok(())
    }

    /// `next` is the base offset of the segment that follows.
    async fn import_closed(
        &mut self,
        segment: &KafkaSegment,
        next: Offset,
    ) -> Result<(), StorageError> {
        let Importer { staging, sharing, progress, .. } = *self.importer;
        // A crash may have left an end to cut off, and through a link that would cut Kafka's file
        // too.
        let sharing = sharing.filter(|_| next <= self.log.recovery_point);
        if let Some(sharing) = sharing {
            let path = self.path(segment.base, names::LOG);
            if let Some(Staging { volume, .. }) = staging {
                volume.share(sharing, &self.log.volume.path(&segment.path), &path).await?;
                // A reflink is a new file, and Kafka's own may have been put here by an unsynced
                // copy.
                volume.open(&path, Mode::BUFFERED).await?.sync(SyncPoint::Staged).await?;
            }
            self.found.linked_bytes += segment.len;
            let may_skip = !self.config.compact
                && self.log.clean_below.is_none()
                && next - segment.base <= MAX_SEGMENT_OFFSETS
                && segment.path == path;
            if may_skip && let Some(unread) = UnreadSegment::infer(self.log, segment, next).await? {
                progress.advance(segment.len);
                return self.import_unread(unread).await;
            }
        }
        let active = self.read(segment, next, sharing.is_some()).await?;
        self.close(active, next).await
    }

    async fn import_unread(&mut self, unread: UnreadSegment) -> Result<(), StorageError> {
        let UnreadSegment { mut segment, indexes, first, producers } = unread;
        self.note_epoch(&first);
        segment.note_append(self.advance_clock(first.max_timestamp));
        segment.note_append(self.advance_clock(segment.max_timestamp));
        self.store_indexes(&indexes, &segment).await?;
        producers.iter().for_each(|entry| self.note_producer(entry.producer.id));
        let Segment { next, first_append, last_append, .. } = segment;
        let LogState { timeline, head, closed, .. } = &mut self.found.saved.log;
        timeline.add(Bucket { end: next, first: first_append, last: last_append });
        head.producers = Producers::of_snapshot(&producers, self.importer.now);
        head.transactions = Transactions::of_snapshot(&producers, next, self.importer.now);
        closed.push(segment);
        Ok(())
    }

    /// Checks and indexes every batch of a segment whose offsets end before `next`, and copies them
    /// unless the segment has been linked.
    async fn read(
        &mut self,
        segment @ &KafkaSegment { base, len, .. }: &KafkaSegment,
        next: Offset,
        is_linked: bool,
    ) -> Result<ActiveSegment, StorageError> {
        let Importer { staging, progress, .. } = *self.importer;
        let file = self.log.open(segment).await?;
        let mut target = None;
        if let Some(Staging { volume, .. }) = staging.filter(|_| !is_linked) {
            target = Some(CopyTarget::open(volume, &self.path(base, names::LOG), len).await?);
        }
        let mut active = self.found.saved.log.head.new_segment(base);
        let interval = self.config.index_interval_bytes.max((len / MAX_INDEX_ENTRIES) as usize);
        let mut walker = BatchWalker::new(0, base..next.min((base + MAX_SEGMENT_OFFSETS).next()));
        let add = |header: &Header, bytes: &[u8]| self.add(&mut active, header, bytes, interval);
        match copy_batches(&file, len, target.as_ref(), &mut walker, progress, add).await? {
            None => {}
            Some(Flaw::OldFormat) => return Err(Refusal::OldMessageFormat.at(file.path())),
            Some(_) if !is_linked && self.log.is_torn(segment, &file, &walker).await? => {
                self.found.torn_bytes = len - walker.position;
            }
            Some(flaw) => return Err(damage(&file, &walker, flaw)),
        }
        if self.epochs.len() > MAX_EPOCHS {
            let what = "has more leader epochs than any broker gives out";
            return Err(inconsistent(file.path(), what));
        }
        if let Some(target) = target {
            target.finish(walker.position).await?;
        }
        Ok(active)
    }

    /// Records a batch as an append would have, with an index entry every `interval` bytes.
    fn add(&mut self, active: &mut ActiveSegment, header: &Header, bytes: &[u8], interval: usize) {
        self.note_epoch(header);
        self.note_producer(header.producer.id);
        let time = self.advance_clock(header.max_timestamp);
        let LogState { head, timeline, .. } = &mut self.found.saved.log;
        active.note_aborted(head.track(header, &bytes[HEADER_BYTES..], time));
        active.append(header, interval);
        // One byte past the limit is enough to tell `close` that there are too many gaps to list.
        active.pending[IndexKind::Gaps].truncate(Segment::MAX_GAPS_BYTES + 1);
        let segment = &mut active.segment;
        segment.note_append(time);
        segment.tombstones_expire =
            segment.tombstones_expire.into_iter().chain(header.delete_horizon()).min();
        timeline.add(Bucket::at(segment.next, time));
    }

    /// Closes a segment so that the log goes on at `next`, adding empty segments if that is far
    /// away.
    async fn close(&mut self, mut active: ActiveSegment, next: Offset) -> Result<(), StorageError> {
        if (next - active.segment.base) / MAX_SEGMENT_OFFSETS > MAX_FILLER_SEGMENTS {
            let path = self.log.volume.path(&self.path(active.segment.base, names::LOG));
            return Err(inconsistent(path, "lies too far before the next segment"));
        }
        loop {
            let end = next.min(active.segment.base + MAX_SEGMENT_OFFSETS);
            active.skip_to(end.max(active.segment.next));
            active.index_max_timestamp();
            let gaps = &mut active.pending[IndexKind::Gaps];
            if gaps.len() > Segment::MAX_GAPS_BYTES {
                *gaps = UNLISTED_GAPS.into();
            }
            if active.segment.is_empty() {
                active.segment.note_append(self.clock);
            }
            self.store_indexes(&active.take_entries().map(Bytes::from), &active.segment).await?;
            self.found.saved.log.closed.push(active.segment);
            if active.segment.next == next {
                return Ok(());
            }
            active = self.start_segment(active.segment.next).await?;
        }
    }

    async fn start_segment(&self, base: Offset) -> Result<ActiveSegment, StorageError> {
        if let Some(staging) = self.importer.staging {
            write_synced(&staging.volume, [(self.path(base, names::LOG), Bytes::new())]).await?;
        }
        Ok(self.found.saved.log.head.new_segment(base))
    }

    async fn store_indexes(
        &self,
        entries: &[Bytes],
        segment: &Segment,
    ) -> Result<(), StorageError> {
        let Some(staging) = self.importer.staging else { return Ok(()) };
        let file = |kind: IndexKind| {
            (self.path(segment.base, kind.extension()), entries[kind as usize].clone())
        };
        Ok(write_synced(&staging.volume, segment.index_kinds().map(file)).await?)
    }

    fn note_epoch(&mut self, header: &Header) {
        let is_new = self.epochs.last().is_none_or(|(epoch, _)| *epoch != header.leader_epoch);
        if is_new && self.epochs.len() <= MAX_EPOCHS {
            self.epochs.push((header.leader_epoch, header.base_offset));
        }
    }

    fn note_producer(&mut self, id: i64) {
        if id < FIRST_UNISSUED_PRODUCER_ID {
            self.found.last_producer_id = self.found.last_producer_id.max(id);
        }
    }

    /// Returns the time at which a batch with this timestamp counts as appended. Records of unknown
    /// age count as new, so that an import never hastens a deletion.
    fn advance_clock(&mut self, timestamp: Timestamp) -> Timestamp {
        let now = self.importer.now;
        self.clock = self.clock.max(if timestamp.0 > 0 { timestamp.min(now) } else { now });
        self.clock
    }

    fn path(&self, base: Offset, extension: &str) -> String {
        names::segment_path(&self.log.dir, base, extension)
    }
}

//! Making one of Kafka's logs ours. Its batches stay as they are, and all that our checkpoint has of a log
//! is worked out from them.

use bytes::Bytes;

use super::Staging;
use super::copy::{CopyTarget, damage, walk, write_synced};
use super::kafka_log::{KafkaLog, KafkaSegment};
use super::unread::{self, Unread};
use crate::base::config::LogConfig;
use crate::base::{Offset, PartitionId, Timestamp};
use crate::disk::{Mode, Sharing, SyncPoint};
use crate::kafka::format::batch::{HEADER_BYTES, Header};
use crate::kafka::format::epochs::{EpochStart, Epochs};
use crate::kafka::format::index::UNLISTED_GAPS;
use crate::kafka::format::names;
use crate::kafka::format::walker::{Flaw, Walker};
use crate::storage::StorageError;
use crate::storage::checkpoint::{Ending, Saved};
use crate::storage::log::{Bucket, Producers, Transactions};
use crate::storage::offline::repair::Progress;
use crate::storage::segment::{Active, IndexKind, Segment};

/// As far as an index entry can reach.
const MOST_OFFSETS: i64 = i32::MAX as i64;
/// Empty segments stand for a longer gap than that.
const MOST_FILLERS: i64 = 1024;
/// Bounds the memory for a segment's indexes, whatever `index.interval.bytes` is.
const MOST_INDEX_ENTRIES: u64 = 1 << 20;
const MOST_EPOCHS: usize = 100_000;
/// A client can make up any producer id. No broker has given out one as high as this.
pub(super) const MADE_UP_IDS_FROM: i64 = 1 << 62;

/// What all the partitions of an import share.
pub struct Adoption<'a> {
    /// `None` for a dry run.
    pub staging: Option<&'a Staging>,
    pub sharing: Option<Sharing>,
    pub now: Timestamp,
    pub producer_expiry_ms: i64,
    pub progress: &'a dyn Progress,
}

pub struct Adopted {
    pub id: PartitionId,
    pub epochs: Epochs,
    pub bytes: u64,
    pub linked_bytes: u64,
    /// Left out at its end, with any preallocated zeros.
    pub torn_bytes: u64,
    pub last_producer_id: i64,
    pub(super) saved: Saved,
}

struct Intake<'a> {
    adoption: &'a Adoption<'a>,
    log: &'a KafkaLog,
    config: &'a LogConfig,
    adopted: Adopted,
    epochs: Vec<EpochStart>,
    /// Stands in for the broker's: the largest timestamp so far, unless that is in the future.
    clock: Timestamp,
}

impl Adoption<'_> {
    /// `next_epoch` is given the highest of the batches' epochs.
    pub async fn adopt(
        &self,
        (log, id, config): (&KafkaLog, PartitionId, &LogConfig),
        next_epoch: impl FnOnce(i32) -> i32,
    ) -> Result<Adopted, StorageError> {
        let saved = Saved { ending: Ending::Exact, ..Saved::default() };
        let (epochs, bytes, linked_bytes, torn_bytes) = Default::default();
        let adopted =
            Adopted { id, epochs, bytes, linked_bytes, torn_bytes, last_producer_id: -1, saved };
        let mut intake = Intake {
            adoption: self,
            log,
            config,
            adopted,
            epochs: Vec::new(),
            clock: Timestamp(0),
        };
        if let Some(staging) = self.staging {
            staging.volume.create_dir(&log.dir).await?;
        }
        intake.take_all().await?;

        let Intake { mut adopted, epochs, .. } = intake;
        let saved = &mut adopted.saved;
        let active = saved.progress.active.segment;
        saved.start = log.start.max(saved.closed.first().unwrap_or(&active).base);
        // One past the end is left from another topic of this name.
        saved.clean_below =
            log.clean_below.filter(|it| *it <= active.next).unwrap_or_default().min(active.base);
        let progress = &mut saved.progress;
        let cutoff = Timestamp(self.now.0 - self.producer_expiry_ms);
        progress.producers.forget_silent(|last| last < cutoff, &progress.transactions);
        let current = next_epoch(epochs.iter().map(|(epoch, _)| *epoch).max().unwrap_or(0));
        (adopted.epochs, adopted.bytes) =
            ((epochs, (current, active.next)).into(), saved.size_bytes());
        if let Some(staging) = self.staging {
            staging.finish_partition((&log.dir, id), (&adopted.epochs, saved.start)).await?;
        }
        Ok(adopted)
    }
}

impl Adopted {
    pub fn offsets(&self) -> std::ops::Range<Offset> {
        self.saved.start..self.saved.progress.active.segment.next
    }

    /// The producer id and the first offset of each.
    pub fn open_transactions(&self) -> impl Iterator<Item = (i64, Offset)> {
        self.saved.progress.transactions.iter().map(|(producer_id, open)| (producer_id, open.first))
    }

    pub fn has_gaps(&self) -> bool {
        self.saved.segments().any(|it| it.has_gaps() && !it.has_unlisted_gaps())
    }
}

impl Intake<'_> {
    async fn take_all(&mut self) -> Result<(), StorageError> {
        let (segments, start) = (self.log.live_segments(), self.log.start);
        let mut active = Active::new(start);
        for (index, segment) in segments.iter().enumerate() {
            if segment.len > i32::MAX as u64 {
                return Err(self.refusal(segment, "is longer than any segment can be"));
            }
            match segments.get(index + 1) {
                Some(next) => self.take_closed(segment, next.base).await?,
                None => active = self.read(segment, None).await?,
            }
        }
        // Only closed segments have gaps, and Kafka may have had a log start past what its crash left.
        let Segment { next, tombstones_expire, .. } = active.segment;
        if next < start
            || !active.pending[IndexKind::Gaps as usize].is_empty()
            || tombstones_expire.is_some()
        {
            self.close(active, next.max(start)).await?;
            active = self.start_segment(next.max(start)).await?;
        } else if segments.is_empty() {
            active = self.start_segment(start).await?;
        }
        // It counts as new, so that its first roll and its compaction come no sooner than in Kafka.
        let now = if active.segment.is_empty() { Timestamp::NONE } else { self.adoption.now };
        (active.segment.first_append, active.segment.last_append) = (now, now);
        active.index_max_timestamp();
        self.store_indexes(&active.store_all().map(Bytes::from), &active.segment).await?;
        self.adopted.saved.progress.active = active;
        Ok(())
    }

    async fn take_closed(
        &mut self,
        segment: &KafkaSegment,
        next: Offset,
    ) -> Result<(), StorageError> {
        let Adoption { staging, sharing, progress, .. } = *self.adoption;
        // A crash may have left an end to cut off, which a link would do to Kafka's file too.
        let sharing = sharing.filter(|_| next <= self.log.flushed_below);
        let Some(sharing) = sharing else {
            let active = self.read(segment, Some((next, false))).await?;
            return self.close(active, next).await;
        };
        if let Some(staging) = staging {
            let (from, to) =
                (self.log.volume.path(&segment.path), self.path(segment.base, names::LOG));
            staging.volume.share(sharing, &from, &to).await?;
            // A reflink is a new file, and Kafka's own may have been put here by an unsynced copy.
            staging.volume.open(&to, Mode::BUFFERED).await?.sync(SyncPoint::Staged).await?;
        }
        self.adopted.linked_bytes += segment.len;
        let is_plain = !self.config.compact
            && self.log.clean_below.is_none()
            && next - segment.base <= MOST_OFFSETS
            && segment.path == self.path(segment.base, names::LOG);
        if is_plain && let Some(unread) = unread::survey(self.log, segment, next).await? {
            progress.advance(segment.len);
            return self.take_unread(unread).await;
        }
        let active = self.read(segment, Some((next, true))).await?;
        self.close(active, next).await
    }

    async fn take_unread(&mut self, unread: Unread) -> Result<(), StorageError> {
        let (Unread { mut segment, indexes, first, producers }, now) = (unread, self.adoption.now);
        self.note_epoch(&first);
        segment.note_append(self.tick(first.max_timestamp));
        segment.note_append(self.tick(segment.max_timestamp));
        self.store_indexes(&indexes, &segment).await?;
        producers.iter().for_each(|it| self.note_producer(it.producer.id));
        let (saved, Segment { next, first_append, last_append, .. }) =
            (&mut self.adopted.saved, segment);
        saved.timeline.add(Bucket { end: next, first: first_append, last: last_append });
        saved.progress.producers = Producers::of_snapshot(&producers, now);
        saved.progress.transactions = Transactions::of_snapshot(&producers, next, now);
        saved.closed.push(segment);
        Ok(())
    }

    /// Checks every batch, and copies it. A closed segment comes with the base of its successor, and
    /// whether it has been linked instead.
    async fn read(
        &mut self,
        segment @ &KafkaSegment { base, len, .. }: &KafkaSegment,
        closed: Option<(Offset, bool)>,
    ) -> Result<Active, StorageError> {
        let (next, is_linked) = closed.unwrap_or((Offset::MAX, false));
        let (file, mut twin) = (self.log.open(segment).await?, None);
        if let Some(staging) = self.adoption.staging.filter(|_| !is_linked) {
            twin =
                Some(CopyTarget::open(&staging.volume, &self.path(base, names::LOG), len).await?);
        }
        let mut active = Active::after(base, &self.adopted.saved.progress.transactions);
        let interval = self.config.index_interval_bytes.max((len / MOST_INDEX_ENTRIES) as usize);
        let mut walker = Walker::new(0, base..next.min((base + MOST_OFFSETS).next()));
        let (log, progress) = (self.log, self.adoption.progress);
        let follow =
            |header: &Header, bytes: &[u8]| self.follow(&mut active, (header, bytes), interval);
        match walk((&file, len), twin.as_ref(), (&mut walker, progress), follow).await? {
            None => {}
            Some(Flaw::OldFormat) => {
                let what = "has messages in a format from before Kafka 0.11, which sapwood does not \
                            serve. Let them expire or delete them in Kafka, or copy the topic with a client";
                return Err(self.refusal(segment, what));
            }
            Some(_) if !is_linked && log.is_torn(segment, (&file, &walker)).await? => {
                self.adopted.torn_bytes = len - walker.position;
            }
            Some(flaw) => return Err(damage(&file, &walker, flaw)),
        }
        if self.epochs.len() > MOST_EPOCHS {
            return Err(self.refusal(segment, "has more leader epochs than any broker gives out"));
        }
        if let Some(twin) = twin {
            twin.finish(walker.position).await?;
        }
        Ok(active)
    }

    fn follow(&mut self, active: &mut Active, (header, bytes): (&Header, &[u8]), interval: usize) {
        self.note_epoch(header);
        self.note_producer(header.producer.id);
        let (time, Saved { progress, timeline, .. }) =
            (self.tick(header.max_timestamp), &mut self.adopted.saved);
        let records = &bytes[HEADER_BYTES..];
        active.note_aborted(progress.producers.follow(
            &mut progress.transactions,
            header,
            records,
            time,
        ));
        active.append(header, interval);
        // One past the limit tells that there are too many to list.
        active.pending[IndexKind::Gaps as usize].truncate(Segment::MAX_GAPS_BYTES + 1);
        let segment = &mut active.segment;
        segment.note_append(time);
        segment.tombstones_expire =
            segment.tombstones_expire.into_iter().chain(header.delete_horizon()).min();
        timeline.add(Bucket::at(segment.next, time));
    }

    /// The log goes on at `next`.
    async fn close(&mut self, mut active: Active, next: Offset) -> Result<(), StorageError> {
        if (next - active.segment.base) / MOST_OFFSETS > MOST_FILLERS {
            let path = self.log.volume.path(&self.path(active.segment.base, names::LOG));
            return Err(StorageError::Unexpected {
                path,
                what: "lies too far before the next segment",
            });
        }
        loop {
            active.skip_to(next.min(active.segment.base + MOST_OFFSETS).max(active.segment.next));
            active.index_max_timestamp();
            let gaps = &mut active.pending[IndexKind::Gaps as usize];
            if gaps.len() > Segment::MAX_GAPS_BYTES {
                *gaps = UNLISTED_GAPS.into();
            }
            if active.segment.is_empty() {
                active.segment.note_append(self.clock);
            }
            self.store_indexes(&active.store_all().map(Bytes::from), &active.segment).await?;
            self.adopted.saved.closed.push(active.segment);
            if active.segment.next == next {
                return Ok(());
            }
            active = self.start_segment(active.segment.next).await?;
        }
    }

    async fn start_segment(&self, base: Offset) -> Result<Active, StorageError> {
        self.write([(self.path(base, names::LOG), Bytes::new())]).await?;
        Ok(Active::after(base, &self.adopted.saved.progress.transactions))
    }

    async fn store_indexes(
        &self,
        entries: &[Bytes; IndexKind::COUNT],
        segment: &Segment,
    ) -> Result<(), StorageError> {
        let file = |kind: IndexKind| {
            (self.path(segment.base, kind.extension()), entries[kind as usize].clone())
        };
        self.write(segment.index_kinds().map(file)).await
    }

    async fn write(
        &self,
        files: impl IntoIterator<Item = (String, Bytes)>,
    ) -> Result<(), StorageError> {
        if let Some(staging) = self.adoption.staging {
            write_synced(&staging.volume, files).await?;
        }
        Ok(())
    }

    fn note_epoch(&mut self, header: &Header) {
        let is_new = self.epochs.last().is_none_or(|(epoch, _)| *epoch != header.leader_epoch);
        if is_new && self.epochs.len() <= MOST_EPOCHS {
            self.epochs.push((header.leader_epoch, header.base_offset));
        }
    }

    fn note_producer(&mut self, id: i64) {
        if id < MADE_UP_IDS_FROM {
            self.adopted.last_producer_id = self.adopted.last_producer_id.max(id);
        }
    }

    /// Records of unknown age count as new, so that an import never hastens a deletion.
    fn tick(&mut self, timestamp: Timestamp) -> Timestamp {
        let now = self.adoption.now;
        self.clock = self.clock.max(if timestamp.0 > 0 { timestamp.min(now) } else { now });
        self.clock
    }

    fn path(&self, base: Offset, extension: &str) -> String {
        names::segment_path(&self.log.dir, base, extension)
    }

    fn refusal(&self, segment: &KafkaSegment, what: &'static str) -> StorageError {
        StorageError::Unexpected { path: self.log.volume.path(&segment.path), what }
    }
}

//! What a partition knows of one producer, and the rules for its next batch.
//!
//! A [`KnownProducer`] describes its last five batches backwards from the newest, by numbers that
//! are small, and so take few bytes. For example, with `end` at 1,030 and `next_sequence` at 25:
//!
//! | `batches` | Offsets | Sequences |
//! |---|---|---|
//! | 10 records, with a gap of 900 before them | 1,020 to 1,029 | 15 to 24 |
//! | 15 records | 105 to 119 | 0 to 14 |

use std::cmp::Ordering;

use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::{Header, Producer, advance_sequence};
use crate::kafka::format::producer_snapshot;
use crate::storage::error::ProducerError;
use crate::storage::stored::{self, BatchSpan, KnownProducer, REMEMBERED_BATCHES, RecentBatch};

impl RecentBatch {
    pub(super) fn of(header: &Header) -> Self {
        let has_broker_time = header.has_log_append_time();
        Self {
            first_sequence: header.producer.base_sequence,
            last_offset_delta: header.last_offset_delta,
            base_offset: header.base_offset,
            max_timestamp: if has_broker_time { header.max_timestamp } else { Timestamp::NONE },
        }
    }

    pub fn next_offset(&self) -> Offset {
        (self.base_offset + self.last_offset_delta.into()).next()
    }
}

impl KnownProducer {
    /// A producer whose next batch is the first that is remembered.
    pub(super) fn before(next: Producer, now: Timestamp) -> Self {
        let Producer { epoch, base_sequence: next_sequence, .. } = next;
        Self { last_append: now, epoch, next_sequence, ..Self::default() }
    }

    /// The producer in one of Kafka's snapshots. It is not taken to have written after `now`.
    pub(super) fn of_snapshot(entry: &producer_snapshot::Entry, now: Timestamp) -> Self {
        let mut known = Self {
            last_append: entry.timestamp.min(now),
            epoch: entry.producer.epoch,
            coordinator_epoch: Some(entry.coordinator_epoch).filter(|epoch| *epoch >= 0),
            ..Self::default()
        };
        if entry.last_sequence >= 0 {
            let delta = entry.last_offset_delta;
            known.add(RecentBatch {
                first_sequence: advance_sequence(entry.last_sequence, delta.wrapping_neg()),
                last_offset_delta: delta,
                base_offset: entry.last_offset + -i64::from(delta),
                max_timestamp: entry.timestamp,
            });
        }
        known
    }

    /// Checks a batch's epoch and sequence. Gives the earlier batch if this is a retry of it.
    pub(super) fn check(&self, header: &Header) -> Result<Option<RecentBatch>, ProducerError> {
        let Producer { epoch, base_sequence: found, .. } = header.producer;
        let expected = match epoch.cmp(&self.epoch) {
            Ordering::Less => {
                return Err(ProducerError::OldEpoch { current: self.epoch, found: epoch });
            }
            Ordering::Equal => self.next_sequence,
            Ordering::Greater => 0,
        };
        if found == expected {
            return Ok(None);
        }
        let is_original = |batch: &RecentBatch| {
            batch.first_sequence == found && batch.last_offset_delta == header.last_offset_delta
        };
        let original = self.recent_batches().find(is_original).filter(|_| epoch == self.epoch);
        original.map(Some).ok_or(ProducerError::OutOfOrder { expected, found })
    }

    /// Goes on in `epoch`. If that is another one, its sequences begin again.
    pub(super) fn enter_epoch(&mut self, epoch: i16) {
        if self.epoch != epoch {
            self.forget_batches();
            self.epoch = epoch;
            self.next_sequence = 0;
        }
    }

    /// Remembers the producer's next batch, in place of the oldest.
    pub(super) fn add(&mut self, batch: RecentBatch) {
        // Only a replay skips sequences: where the producer had expired, or batches have been
        // removed. Nobody is still retrying what came before that.
        if batch.first_sequence != self.next_sequence {
            self.forget_batches();
        }
        let is_first = self.last_sequence().is_none();
        let records = batch.last_offset_delta.wrapping_add(1);
        let gap = if is_first { 0 } else { batch.base_offset - self.end };
        self.batches.rotate_right(1);
        self.batches[0] = BatchSpan { records: records.cast_unsigned(), gap: gap.cast_unsigned() };
        if batch.max_timestamp != Timestamp::NONE || self.append_times.is_some() {
            let [previous, older @ ..] = self.append_times_or_none();
            let time = batch.max_timestamp.0;
            let step = if is_first { 0 } else { time.wrapping_sub(previous) };
            self.append_times = Some([time, step, older[0], older[1], older[2]]);
        }
        self.end = batch.next_offset();
        self.next_sequence = advance_sequence(batch.first_sequence, records);
    }

    /// The sequence of its last record, unless no batch is remembered.
    pub(super) fn last_sequence(&self) -> Option<i32> {
        (self.batches[0].records > 0).then(|| advance_sequence(self.next_sequence, -1))
    }

    /// The remembered batches, the newest first.
    fn recent_batches(&self) -> impl Iterator<Item = RecentBatch> {
        let [mut time, steps @ ..] = self.append_times_or_none();
        let mut end = self.end;
        let mut sequence = self.next_sequence;
        let spans = self.batches.into_iter().take_while(|span| span.records > 0);
        spans.zip(steps.into_iter().chain([0])).map(move |(BatchSpan { records, gap }, step)| {
            sequence = advance_sequence(sequence, records.cast_signed().wrapping_neg());
            let batch = RecentBatch {
                first_sequence: sequence,
                last_offset_delta: (records - 1).cast_signed(),
                base_offset: end + -i64::from(records),
                max_timestamp: Timestamp(time),
            };
            end = batch.base_offset + gap.cast_signed().wrapping_neg();
            time = time.wrapping_sub(step);
            batch
        })
    }

    fn append_times_or_none(&self) -> [i64; REMEMBERED_BATCHES] {
        self.append_times.unwrap_or([Timestamp::NONE.0, 0, 0, 0, 0])
    }

    fn forget_batches(&mut self) {
        self.batches = Default::default();
        self.append_times = None;
    }
}

impl From<stored::Producer> for KnownProducer {
    fn from(stored: stored::Producer) -> Self {
        let stored::Producer { epoch, last_append, next_sequence, coordinator_epoch, .. } = stored;
        let mut known = Self { epoch, last_append, coordinator_epoch, ..Self::default() };
        stored.batches.into_iter().for_each(|batch| known.add(batch));
        Self { next_sequence, ..known }
    }
}

//! What a partition remembers of idempotent producers, to tell a retry from a new batch.

use std::cmp::Ordering;
use std::collections::{BTreeSet, VecDeque};

use hashlink::LinkedHashMap;

use super::transactions::Transactions;
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::{Header, Producer, advance_sequence};
use crate::kafka::format::producer_snapshot;
use crate::kafka::format::transaction::{Marker, ProducerIdentity};
use crate::storage::error::ProducerError;
use crate::storage::stored::{self, RecentBatch, convert};

/// An idempotent producer may have this many batches in flight, and may retry any of them.
const REMEMBERED_BATCHES: usize = 5;
/// Beyond this, the longest silent producer without an open transaction is forgotten early.
const MAX_PRODUCERS: usize = 10_000;

/// A partition's producers by id, the longest silent first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Producers(LinkedHashMap<i64, KnownProducer>);

#[derive(Clone, Debug, Default, PartialEq)]
struct KnownProducer {
    epoch: i16,
    last_append: Timestamp,
    next_sequence: i32,
    batches: VecDeque<RecentBatch>,
    /// The epoch of the coordinator that wrote the producer's last marker.
    coordinator_epoch: Option<i32>,
}

convert!(KnownProducer, stored::Producer, {
    epoch, last_append, next_sequence, batches, coordinator_epoch
});

/// What DescribeProducers tells of one producer.
pub struct ProducerState {
    pub producer: ProducerIdentity,
    pub last_sequence: Option<i32>,
    pub last_append: Timestamp,
    pub coordinator_epoch: Option<i32>,
    /// The first offset of its open transaction.
    pub open_from: Option<Offset>,
}

impl RecentBatch {
    pub fn next_offset(&self) -> Offset {
        (self.base_offset + self.last_offset_delta.into()).next()
    }

    fn last_sequence(&self) -> i32 {
        advance_sequence(self.first_sequence, self.last_offset_delta)
    }
}

impl Producers {
    pub(super) fn from_stored(stored: Vec<(i64, stored::Producer)>) -> Self {
        Self(stored.into_iter().map(|(id, producer)| (id, producer.into())).collect())
    }

    pub(super) fn to_stored(&self) -> Vec<(i64, stored::Producer)> {
        self.0.iter().map(|(id, known)| (*id, known.clone().into())).collect()
    }

    /// The producers in one of Kafka's snapshots. None is taken to have written after `now`.
    pub fn of_snapshot(entries: &[producer_snapshot::Entry], now: Timestamp) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|entry| entry.timestamp);
        let known = entries[entries.len().saturating_sub(MAX_PRODUCERS)..].iter().map(|entry| {
            let delta = entry.last_offset_delta;
            let last = (entry.last_sequence >= 0).then(|| RecentBatch {
                first_sequence: advance_sequence(entry.last_sequence, delta.wrapping_neg()),
                last_offset_delta: delta,
                base_offset: entry.last_offset + -i64::from(delta),
                max_timestamp: entry.timestamp,
            });
            let known = KnownProducer {
                epoch: entry.producer.epoch,
                last_append: entry.timestamp.min(now),
                next_sequence: advance_sequence(entry.last_sequence, 1),
                batches: last.into_iter().collect(),
                coordinator_epoch: Some(entry.coordinator_epoch).filter(|epoch| *epoch >= 0),
            };
            (entry.producer.id, known)
        });
        Self(known.collect())
    }

    /// Checks a batch's epoch and sequence. Gives the earlier batch if this is a retry of it. An
    /// unknown producer may start at any sequence.
    pub(super) fn check(&self, header: &Header) -> Result<Option<RecentBatch>, ProducerError> {
        let Producer { id, epoch, base_sequence: found } = header.producer;
        let Some(known) = self.0.get(&id) else { return Ok(None) };
        let is_original = |batch: &&RecentBatch| {
            batch.first_sequence == found && batch.last_offset_delta == header.last_offset_delta
        };
        let expected = match epoch.cmp(&known.epoch) {
            Ordering::Less => {
                return Err(ProducerError::OldEpoch { current: known.epoch, found: epoch });
            }
            Ordering::Greater => 0,
            Ordering::Equal => match known.batches.iter().find(is_original) {
                Some(original) => return Ok(Some(*original)),
                None => known.next_sequence,
            },
        };
        if found != expected {
            return Err(ProducerError::OutOfOrder { expected, found });
        }
        Ok(None)
    }

    /// Remembers a batch that has been given its offset.
    pub(super) fn record(&mut self, header: &Header, now: Timestamp, transactions: &Transactions) {
        let producer = header.producer;
        if !producer.is_sequenced() {
            return;
        }
        // This also moves a known producer to the back.
        let known = self.0.entry(producer.id).or_insert_with(|| KnownProducer {
            batches: VecDeque::with_capacity(REMEMBERED_BATCHES),
            ..KnownProducer::default()
        });
        if known.epoch != producer.epoch {
            known.batches.clear();
        }
        if known.batches.len() == REMEMBERED_BATCHES {
            known.batches.pop_front();
        }
        let batch = RecentBatch {
            first_sequence: producer.base_sequence,
            last_offset_delta: header.last_offset_delta,
            base_offset: header.base_offset,
            max_timestamp: header.max_timestamp,
        };
        known.batches.push_back(batch);
        known.next_sequence = advance_sequence(batch.last_sequence(), 1);
        known.epoch = producer.epoch;
        known.last_append = now;
        if self.0.len() > MAX_PRODUCERS
            && let Some(id) = self.0.keys().copied().find(|id| transactions.of(*id).is_none())
        {
            self.0.remove(&id);
        }
    }

    /// Remembers a marker. One with a higher epoch fences the producer's earlier epochs.
    pub(super) fn record_marker(&mut self, marker: Marker, now: Timestamp) {
        let Some(known) = self.0.to_back(&marker.producer.id) else { return };
        if known.epoch < marker.producer.epoch {
            *known = KnownProducer { epoch: marker.producer.epoch, ..KnownProducer::default() };
        }
        known.last_append = now;
        known.coordinator_epoch = Some(marker.coordinator_epoch);
    }

    /// Notes that a batch could not be stored. If it was its producer's first, the producer is
    /// remembered as being at that sequence, so that no later batch can overtake the retry.
    pub(super) fn expect_retry(&mut self, header: &Header, now: Timestamp) {
        let Producer { id, epoch, base_sequence: next_sequence } = header.producer;
        if self.is_new(header) {
            let known = KnownProducer { epoch, next_sequence, ..KnownProducer::default() };
            self.0.insert(id, KnownProducer { last_append: now, ..known });
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub(super) fn knows(&self, id: i64) -> bool {
        self.0.contains_key(&id)
    }

    /// Whether remembering this batch would add a producer, and so take more memory.
    pub fn is_new(&self, header: &Header) -> bool {
        header.producer.is_sequenced()
            && self.0.len() < MAX_PRODUCERS
            && !self.knows(header.producer.id)
    }

    /// The offset after each producer's last batch.
    pub fn batch_ends(&self) -> BTreeSet<Offset> {
        let last_batches = self.0.values().filter_map(|known| known.batches.back());
        last_batches.map(RecentBatch::next_offset).collect()
    }

    pub(super) fn forget_silent(
        &mut self,
        is_silent: impl Fn(Timestamp) -> bool,
        transactions: &Transactions,
    ) {
        let silent = self.0.iter().take_while(|(_, known)| is_silent(known.last_append));
        let idle = silent.map(|(id, _)| *id).filter(|id| transactions.of(*id).is_none());
        for id in Vec::from_iter(idle) {
            self.0.remove(&id);
        }
    }

    /// Lists the producers. That includes those whose open transaction has only committed offsets
    /// here, and so has no sequence.
    pub fn describe(&self, transactions: &Transactions) -> Vec<ProducerState> {
        let known = self.0.iter().map(|(&id, known)| ProducerState {
            producer: ProducerIdentity { id, epoch: known.epoch },
            last_sequence: known.batches.back().map(RecentBatch::last_sequence),
            last_append: known.last_append,
            coordinator_epoch: known.coordinator_epoch,
            open_from: transactions.of(id).map(|open| open.first),
        });
        let others = transactions.iter().filter(|(id, _)| !self.knows(*id));
        let others = others.map(|(id, open)| ProducerState {
            producer: ProducerIdentity { id, epoch: open.epoch },
            last_sequence: None,
            last_append: open.since,
            coordinator_epoch: None,
            open_from: Some(open.first),
        });
        known.chain(others).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::format::batch::Batch;
    use crate::kafka::format::compression::Codec;
    use crate::kafka::format::record::Record;

    fn header(id: i64, base_sequence: i32) -> Header {
        batch(id, base_sequence).header
    }

    fn batch(id: i64, base_sequence: i32) -> Batch {
        let producer = Producer { id, epoch: 0, base_sequence };
        Batch::build(&[Record::new(0, None, None)], Timestamp(0), Codec::None, producer)
    }

    #[test]
    fn a_stored_count_sizes_no_allocation() {
        let head = super::super::head::LogHead::default().to_stored();
        let active = postcard::to_stdvec(&head.active).unwrap();
        let count = postcard::to_stdvec(&(1_u64 << 50)).unwrap();
        assert!(postcard::from_bytes::<stored::LogHead>(&[active, count].concat()).is_err());
    }

    #[test]
    fn the_producer_that_has_been_silent_longest_is_forgotten_first() {
        let mut producers = Producers::default();
        for (time, header) in [header(1, 0), header(2, 0), header(1, 1)].iter().enumerate() {
            producers.record(header, Timestamp(time as i64), &Transactions::default());
        }
        producers.forget_silent(|last| last < Timestamp(2), &Transactions::default());
        assert_eq!(producers.check(&header(2, 9)), Ok(None));
        let gap = ProducerError::OutOfOrder { expected: 2, found: 9 };
        assert_eq!(producers.check(&header(1, 9)), Err(gap));
    }

    #[test]
    fn no_batch_passes_a_first_one_that_could_not_be_stored() {
        let mut producers = Producers::default();
        (5..7).for_each(|sequence| producers.expect_retry(&header(1, sequence), Timestamp(0)));
        let gap = ProducerError::OutOfOrder { expected: 5, found: 6 };
        assert_eq!(producers.check(&header(1, 6)), Err(gap));
        assert_eq!(producers.check(&header(1, 5)), Ok(None));
    }

    #[test]
    fn made_up_ids_cannot_fill_memory() {
        let mut producers = Producers::default();
        let none = Transactions::default();
        (0..20_000).for_each(|id| producers.record(&header(id, 0), Timestamp(0), &none));
        assert_eq!(producers.0.len(), MAX_PRODUCERS);
    }

    #[test]
    fn a_producer_with_an_open_transaction_is_never_forgotten() {
        let (mut producers, mut transactions) = (Producers::default(), Transactions::default());
        transactions.record(&batch(0, 0).in_transaction().header, None, Timestamp(0));
        (0..20_000).for_each(|id| producers.record(&header(id, 0), Timestamp(0), &transactions));
        producers.forget_silent(|last| last < Timestamp(1), &transactions);
        assert!(producers.0.keys().eq([&0]));
    }
}

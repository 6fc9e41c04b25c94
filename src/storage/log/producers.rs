//! What a partition remembers of idempotent producers, to tell a retry from a new batch.

use std::collections::{BTreeSet, VecDeque};

use hashlink::LinkedHashMap;
use serde::{Deserialize, Serialize};

use super::{ProducerError, Transactions};
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::{Header, Producer, advance_sequence};
use crate::kafka::format::producer_snapshot;
use crate::kafka::format::transaction::{Aborted, Identity, Marker};

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;
/// Beyond this, the longest silent producer without an open transaction is forgotten early.
const MAX_PRODUCERS: usize = 10_000;

/// By producer id, the longest silent first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(i64, Known)>")]
pub struct Producers(LinkedHashMap<i64, Known>);

/// The map's own decoder allocates by a count that it has not checked.
impl From<Vec<(i64, Known)>> for Producers {
    fn from(known: Vec<(i64, Known)>) -> Self {
        Self(known.into_iter().collect())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Known {
    epoch: i16,
    last_append: Timestamp,
    next_sequence: i32,
    batches: VecDeque<Stored>,
    /// Of its last marker.
    coordinator_epoch: Option<i32>,
}

/// What DescribeProducers tells.
pub struct ProducerState {
    pub producer: Identity,
    pub last_sequence: Option<i32>,
    pub last_append: Timestamp,
    pub coordinator_epoch: Option<i32>,
    /// The first offset of its open transaction.
    pub open_from: Option<Offset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    first_sequence: i32,
    last_offset_delta: i32,
    pub base_offset: Offset,
    pub max_timestamp: Timestamp,
}

impl Stored {
    fn of(header: &Header) -> Self {
        Self {
            first_sequence: header.producer.base_sequence,
            last_offset_delta: header.last_offset_delta,
            base_offset: header.base_offset,
            max_timestamp: header.max_timestamp,
        }
    }

    pub fn next_offset(&self) -> Offset {
        (self.base_offset + self.last_offset_delta.into()).next()
    }

    fn last_sequence(&self) -> i32 {
        advance_sequence(self.first_sequence, self.last_offset_delta)
    }
}

impl Producers {
    /// As Kafka knew them. None is taken to have written after `now`.
    pub fn of_snapshot(entries: &[producer_snapshot::Entry], now: Timestamp) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|it| it.timestamp);
        let known = entries[entries.len().saturating_sub(MAX_PRODUCERS)..].iter().map(|it| {
            let last = (it.last_sequence >= 0).then(|| Stored {
                first_sequence: advance_sequence(
                    it.last_sequence,
                    it.last_offset_delta.wrapping_neg(),
                ),
                last_offset_delta: it.last_offset_delta,
                base_offset: it.last_offset + -i64::from(it.last_offset_delta),
                max_timestamp: it.timestamp,
            });
            let known = Known {
                epoch: it.producer.epoch,
                last_append: it.timestamp.min(now),
                next_sequence: advance_sequence(it.last_sequence, 1),
                batches: last.into_iter().collect(),
                coordinator_epoch: Some(it.coordinator_epoch).filter(|epoch| *epoch >= 0),
            };
            (it.producer.id, known)
        });
        Self(known.collect())
    }

    /// Gives the stored batch if this one repeats it. An unknown producer may start anywhere.
    pub fn check(&self, header: &Header) -> Result<Option<Stored>, ProducerError> {
        let producer = header.producer;
        let Some(known) = self.0.get(&producer.id) else { return Ok(None) };
        let found = producer.base_sequence;
        let expected = match producer.epoch.cmp(&known.epoch) {
            std::cmp::Ordering::Less => {
                return Err(ProducerError::OldEpoch {
                    current: known.epoch,
                    found: producer.epoch,
                });
            }
            std::cmp::Ordering::Greater => 0,
            std::cmp::Ordering::Equal => {
                let sent = (found, header.last_offset_delta);
                let mut batches = known.batches.iter();
                if let Some(it) =
                    batches.find(|it| (it.first_sequence, it.last_offset_delta) == sent)
                {
                    return Ok(Some(*it));
                }
                known.next_sequence
            }
        };
        if found == expected {
            Ok(None)
        } else {
            Err(ProducerError::OutOfOrder { expected, found })
        }
    }

    /// Remembers a batch that has been given its offset, and has `transactions` do so too. Gives the
    /// index entry for a transaction that it aborts.
    pub fn follow(
        &mut self,
        transactions: &mut Transactions,
        header: &Header,
        records: &[u8],
        now: Timestamp,
    ) -> Option<Aborted> {
        let marker = Marker::of(header, records);
        let aborted = transactions.record(header, marker, now);
        match marker {
            Some(marker) => self.record_marker(marker, now),
            None => self.record(header, now, transactions),
        }
        aborted
    }

    fn record(&mut self, header: &Header, now: Timestamp, transactions: &Transactions) {
        let producer = header.producer;
        if !producer.is_sequenced() {
            return;
        }
        // This also moves a known producer to the back.
        let known = self.0.entry(producer.id).or_insert_with(|| Known {
            batches: VecDeque::with_capacity(REMEMBERED_BATCHES),
            ..Known::default()
        });
        if known.epoch != producer.epoch {
            known.batches.clear();
        }
        if known.batches.len() == REMEMBERED_BATCHES {
            known.batches.pop_front();
        }
        known.batches.push_back(Stored::of(header));
        known.next_sequence = advance_sequence(Stored::of(header).last_sequence(), 1);
        (known.epoch, known.last_append) = (producer.epoch, now);
        if self.0.len() > MAX_PRODUCERS
            && let Some(id) = self.0.keys().copied().find(|id| transactions.of(*id).is_none())
        {
            self.0.remove(&id);
        }
    }

    /// A marker with a higher epoch shuts out the batches of lower ones.
    fn record_marker(&mut self, marker: Marker, now: Timestamp) {
        let Some(known) = self.0.to_back(&marker.producer.id) else { return };
        if known.epoch < marker.producer.epoch {
            (known.epoch, known.next_sequence) = (marker.producer.epoch, 0);
            known.batches.clear();
        }
        (known.last_append, known.coordinator_epoch) = (now, Some(marker.coordinator_epoch));
    }

    /// The batch could not be stored. If it was its producer's first, no later one may pass it.
    pub fn await_retry(&mut self, header: &Header, now: Timestamp) {
        let Producer { id, epoch, base_sequence } = header.producer;
        if self.is_new(header) {
            let known =
                Known { epoch, last_append: now, next_sequence: base_sequence, ..Known::default() };
            self.0.insert(id, known);
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn knows(&self, id: i64) -> bool {
        self.0.contains_key(&id)
    }

    /// Whether it would take more memory to remember this batch.
    pub fn is_new(&self, header: &Header) -> bool {
        header.producer.is_sequenced()
            && self.0.len() < MAX_PRODUCERS
            && !self.knows(header.producer.id)
    }

    /// The offset after each producer's last batch.
    pub fn batch_ends(&self) -> BTreeSet<Offset> {
        self.0.values().filter_map(|known| known.batches.back()).map(Stored::next_offset).collect()
    }

    pub fn forget_silent(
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

    /// With those that have only committed offsets, in a transaction that is still open.
    pub fn describe(&self, transactions: &Transactions) -> Vec<ProducerState> {
        let known = self.0.iter().map(|(&id, known)| ProducerState {
            producer: Identity { id, epoch: known.epoch },
            last_sequence: known.batches.back().map(Stored::last_sequence),
            last_append: known.last_append,
            coordinator_epoch: known.coordinator_epoch,
            open_from: transactions.of(id).map(|open| open.first),
        });
        let others = transactions.iter().filter(|(id, _)| !self.knows(*id));
        let others = others.map(|(id, open)| ProducerState {
            producer: Identity { id, epoch: open.epoch },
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
        let count = postcard::to_stdvec(&(1_u64 << 50)).unwrap();
        assert!(postcard::from_bytes::<Producers>(&count).is_err());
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
        (5..7).for_each(|sequence| producers.await_retry(&header(1, sequence), Timestamp(0)));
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

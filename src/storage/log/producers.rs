//! What a partition remembers of idempotent producers, to tell a retry from a new batch.

use std::collections::{BTreeSet, VecDeque};

use hashlink::LinkedHashMap;
use serde::{Deserialize, Serialize};

use crate::format::batch::{Header, Producer, advance_sequence};
use crate::format::{Offset, Timestamp};

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;
/// Beyond this, the producer that has been silent longest is forgotten early.
const MAX_PRODUCERS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("the batch starts at sequence {found}, and {expected} is next")]
    OutOfOrder { expected: i32, found: i32 },
    #[error("the batch has producer epoch {found}, and {current} has replaced it")]
    OldEpoch { current: i16, found: i16 },
}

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

    fn next_sequence(&self) -> i32 {
        advance_sequence(advance_sequence(self.first_sequence, self.last_offset_delta), 1)
    }
}

impl Producers {
    /// Gives the stored batch if this one repeats it. An unknown producer may start anywhere.
    pub fn check(&self, header: &Header) -> Result<Option<Stored>, SequenceError> {
        let producer = header.producer;
        let Some(known) = self.0.get(&producer.id) else { return Ok(None) };
        let found = producer.base_sequence;
        let expected = match producer.epoch.cmp(&known.epoch) {
            std::cmp::Ordering::Less => {
                return Err(SequenceError::OldEpoch {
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
            Err(SequenceError::OutOfOrder { expected, found })
        }
    }

    /// Remembers a batch that has been given its offset.
    pub fn record(&mut self, header: &Header, now: Timestamp) {
        let producer = header.producer;
        if !producer.is_idempotent() {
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
        known.next_sequence = Stored::of(header).next_sequence();
        (known.epoch, known.last_append) = (producer.epoch, now);
        if self.0.len() > MAX_PRODUCERS {
            self.0.pop_front();
        }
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

    /// Whether it would take more memory to remember this batch.
    pub fn is_new(&self, header: &Header) -> bool {
        header.producer.is_idempotent()
            && self.0.len() < MAX_PRODUCERS
            && !self.0.contains_key(&header.producer.id)
    }

    /// The offset after each producer's last batch.
    pub fn batch_ends(&self) -> BTreeSet<Offset> {
        self.0.values().filter_map(|known| known.batches.back()).map(Stored::next_offset).collect()
    }

    pub fn forget_silent_since(&mut self, cutoff: Timestamp) {
        while self.0.front().is_some_and(|(_, known)| known.last_append < cutoff) {
            self.0.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::batch::Batch;
    use crate::format::compression::Codec;
    use crate::format::record::Record;

    fn header(id: i64, base_sequence: i32) -> Header {
        let producer = Producer { id, epoch: 0, base_sequence };
        Batch::build(&[Record::new(0, None, None)], Timestamp(0), Codec::None, producer).header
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
            producers.record(header, Timestamp(time as i64));
        }
        producers.forget_silent_since(Timestamp(2));
        assert_eq!(producers.check(&header(2, 9)), Ok(None));
        let gap = SequenceError::OutOfOrder { expected: 2, found: 9 };
        assert_eq!(producers.check(&header(1, 9)), Err(gap));
    }

    #[test]
    fn no_batch_passes_a_first_one_that_could_not_be_stored() {
        let mut producers = Producers::default();
        (5..7).for_each(|sequence| producers.await_retry(&header(1, sequence), Timestamp(0)));
        let gap = SequenceError::OutOfOrder { expected: 5, found: 6 };
        assert_eq!(producers.check(&header(1, 6)), Err(gap));
        assert_eq!(producers.check(&header(1, 5)), Ok(None));
    }

    #[test]
    fn made_up_ids_cannot_fill_memory() {
        let mut producers = Producers::default();
        (0..20_000).for_each(|id| producers.record(&header(id, 0), Timestamp(0)));
        assert_eq!(producers.0.len(), MAX_PRODUCERS);
    }
}

//! The producers that had written to partitions that have since been deleted.
//!
//! A client does not notice that its topic has been deleted and created again, and goes on with its
//! sequence. A partition that has never held a record would take that for a batch that has overtaken
//! the first, and librdkafka gives up for good on the refusal. So such a producer is remembered, in
//! memory only. All shards share the table, since the new partition may be on any of them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use hashlink::LinkedHashMap;

use super::producers::ProducerState;
use crate::kafka::format::batch::{Producer, advance_sequence};
use crate::kafka::format::transaction::ProducerIdentity;

/// Beyond this many, the oldest are forgotten. The table then takes about 20 MB with the longest
/// topic names.
const MOST_REMEMBERED: usize = 50_000;

/// By a partition's name and a producer's id, the oldest first.
type Table = LinkedHashMap<(String, i64), NextBatch>;

struct NextBatch {
    epoch: i16,
    sequence: i32,
}

/// The table of former producers. Only a deletion, and a batch that would otherwise be refused,
/// take its lock.
#[derive(Default)]
pub struct FormerProducers(Mutex<Table>);

impl FormerProducers {
    /// Notes the producers of the partition with this name, which is being deleted.
    pub fn remember(&self, partition: &str, producers: Vec<ProducerState>) {
        let mut table = self.table();
        for ProducerState { producer: ProducerIdentity { id, epoch }, last_sequence, .. } in
            producers
        {
            let Some(last_sequence) = last_sequence else { continue };
            let next = NextBatch { epoch, sequence: advance_sequence(last_sequence, 1) };
            table.insert((partition.to_owned(), id), next);
            if table.len() > MOST_REMEMBERED {
                table.pop_front();
            }
        }
    }

    /// Whether a deleted partition with this name had every batch that comes before this one of the
    /// producer's.
    pub fn continues(&self, partition: &str, producer: Producer) -> bool {
        self.table().get(&(partition.to_owned(), producer.id)).is_some_and(|next| {
            producer.epoch == next.epoch && producer.base_sequence <= next.sequence
        })
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

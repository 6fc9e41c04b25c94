//! The records of `__transaction_state`, in Kafka's layout. A null value deletes the transactional
//! id.

use super::Versioned;
use super::messages::partitions::TopicPartitions;
use crate::base::Timestamp;

pub const KEY_VERSION: i16 = 0;
pub const VALUE_VERSION: i16 = 1;

messages! {
    struct TransactionKey {
        id: String,
    }

    struct TransactionValue {
        producer_id: i64,
        producer_epoch: i16,
        timeout_ms: i32,
        state: i8,
        topics: Option<Vec<TopicPartitions>>,
        updated: Timestamp,
        began: Timestamp,
    } + tag 0 previous_producer_id: i64;
      + tag 1 next_producer_id: i64;
      + tag 2 protocol: i16;
      // Only we write this tag. Kafka forgets the last epoch when it restarts, and then fences a
      // producer that retries.
      + tag 1000 last_epoch: i16;
}

impl Versioned for TransactionKey {}

impl Versioned for TransactionValue {
    const FLEXIBLE_FROM: i16 = 1;
}

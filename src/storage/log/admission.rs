//! Which of a producer's batches a partition takes.
//!
//! A transaction's batch is taken only between its coordinator's word and its marker. Both reach the
//! partition in the order in which they were sent, so no batch can be left without a marker.

use super::Log;
use super::producers::Stored;
use crate::base::Offset;
use crate::kafka::format::batch::{Header, Producer};
use crate::kafka::format::transaction::Identity;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProducerError {
    #[error("the batch starts at sequence {found}, and {expected} is next")]
    OutOfOrder { expected: i32, found: i32 },
    #[error("the batch has producer epoch {found}, and {current} has replaced it")]
    OldEpoch { current: i16, found: i16 },
    #[error("the partition is not in the producer's open transaction; add it first")]
    NotInTransaction,
    #[error(
        "the batch is not transactional, and its producer has a transaction open; end that first"
    )]
    TransactionOpen,
}

/// A coordinator's word that the partition is in a producer's transaction. It is not stored: after a
/// restart, the producer's first batch has to ask again.
#[derive(Clone, Copy)]
pub struct TransactionGrant {
    pub producer: Identity,
    /// Each of its transactions has an epoch of its own, and so counts from sequence 0.
    pub starts_at_zero: bool,
}

impl Log {
    /// Gives the stored batch if this one repeats it.
    pub fn admit(&self, header: &Header) -> Result<Option<Stored>, ProducerError> {
        let producer = header.producer;
        if !producer.is_sequenced() {
            return Ok(None);
        }
        let in_sequence = self.producers.check(header);
        if matches!(in_sequence, Err(ProducerError::OldEpoch { .. })) {
            return in_sequence;
        }
        if !header.is_transactional() {
            let open = self.transactions.of(producer.id);
            return open.map_or(in_sequence, |_| Err(ProducerError::TransactionOpen));
        }
        let enrolment =
            self.enrolled.get(&producer.id).filter(|it| it.producer == producer.identity());
        let TransactionGrant { starts_at_zero, .. } =
            *enrolment.ok_or(ProducerError::NotInTransaction)?;
        match producer.base_sequence {
            found @ 1.. if starts_at_zero && !self.producers.knows(producer.id) => {
                Err(ProducerError::OutOfOrder { expected: 0, found })
            }
            _ => in_sequence,
        }
    }

    /// Whether the batch comes later in its producer's sequence than one that this log never had.
    ///
    /// An unknown producer may usually start at any sequence, since its state may have expired. A
    /// log that has never held a record has no state to lose. There, sequence 5 means that the batch
    /// with sequence 0 was refused, perhaps while the topic was being created, and is yet to be sent
    /// again. If 5 were taken, 0 could never be. Kafka has this rule from 4.5 (KAFKA-15591).
    pub fn lacks_first_batch_of(&self, producer: Producer) -> bool {
        self.end().offset == Offset(0) && producer.is_sequenced() && producer.base_sequence > 0
    }
}

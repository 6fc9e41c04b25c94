//! The state that changes with each batch of a log, and the rules for which batch it takes next.

use super::producers::Producers;
use super::transactions::Transactions;
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::Header;
use crate::kafka::format::transaction::{AbortedTxn, Marker, ProducerIdentity};
use crate::storage::error::ProducerError;
use crate::storage::segment::ActiveSegment;
use crate::storage::stored::{self, RecentBatch};

/// A transaction coordinator's word that a partition is part of a producer's open transaction.
///
/// A partition takes a transaction's batches only between the grant and the marker. Both arrive in
/// the order in which they were sent, so no batch can be left without a marker. Grants are not
/// stored: after a restart, the producer's first batch asks the coordinator again.
#[derive(Clone, Copy)]
pub struct TransactionGrant {
    pub producer: ProducerIdentity,
    /// Each of the producer's transactions has an epoch of its own, and so starts at sequence 0.
    pub starts_at_zero: bool,
}

/// What all the batches of a log add up to. A checkpoint stores it, so that recovery has to read
/// only the batches that came later.
#[derive(Clone, Debug, PartialEq)]
pub struct LogHead {
    pub active: ActiveSegment,
    pub producers: Producers,
    pub transactions: Transactions,
}

impl Default for LogHead {
    fn default() -> Self {
        Self {
            active: ActiveSegment::new(Offset(0)),
            producers: Producers::default(),
            transactions: Transactions::default(),
        }
    }
}

impl From<stored::LogHead> for LogHead {
    fn from(stored::LogHead { active, producers, transactions }: stored::LogHead) -> Self {
        let producers = Producers::from_stored(producers);
        Self { active: active.into(), producers, transactions: transactions.into() }
    }
}

impl LogHead {
    pub fn to_stored(&self) -> stored::LogHead {
        stored::LogHead {
            active: self.active.clone().into(),
            producers: self.producers.to_stored(),
            transactions: self.transactions.to_stored(),
        }
    }

    /// Checks a batch's sequence and transaction, given its producer's `grant` if it has one.
    /// Gives the earlier batch if this one is a retry of it.
    pub(super) fn check(
        &self,
        header: &Header,
        grant: Option<&TransactionGrant>,
    ) -> Result<Option<RecentBatch>, ProducerError> {
        let producer = header.producer;
        let in_sequence = self.producers.check(header);
        if matches!(in_sequence, Err(ProducerError::OldEpoch { .. })) {
            return in_sequence;
        }
        if !header.is_transactional() {
            let open = self.transactions.of(producer.id);
            return open.map_or(in_sequence, |_| Err(ProducerError::TransactionOpen));
        }
        let grant = grant.filter(|grant| grant.producer == producer.identity());
        let grant = grant.ok_or(ProducerError::NotInTransaction)?;
        if producer.base_sequence > 0 && grant.starts_at_zero && !self.producers.knows(producer.id)
        {
            return Err(ProducerError::OutOfOrder { expected: 0, found: producer.base_sequence });
        }
        in_sequence
    }

    /// Updates the producers and the transactions for the next batch. If the batch is an abort
    /// marker, this gives the entry that its segment's `.txnindex` needs.
    pub fn track(&mut self, header: &Header, records: &[u8], now: Timestamp) -> Option<AbortedTxn> {
        let marker = Marker::of(header, records);
        let aborted = self.transactions.record(header, marker, now);
        match marker {
            Some(marker) => self.producers.record_marker(marker, now),
            None => self.producers.record(header, now, &self.transactions),
        }
        aborted
    }

    /// Forgets the producers whose last append `is_silent`, unless they have a transaction open.
    pub fn forget_producers(&mut self, is_silent: impl Fn(Timestamp) -> bool) {
        self.producers.forget_silent(is_silent, &self.transactions);
    }

    /// An empty segment at `base`, which begins while the current transactions are open.
    pub fn new_segment(&self, base: Offset) -> ActiveSegment {
        let mut active = ActiveSegment::new(base);
        active.segment.open_from = self.transactions.first_open().unwrap_or(base);
        active
    }
}

//! The state that changes with each batch of a log, and the rules for which batch it takes next.

use super::producers::Producers;
use super::transactions::Transactions;
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::Header;
use crate::kafka::format::transaction::{AbortedTxn, Marker, ProducerIdentity};
use crate::storage::error::ProducerError;
use crate::storage::segment::ActiveSegment;
use crate::storage::stored::{self, Changes, KnownProducer, OpenTransaction, RecentBatch};

/// One record of [`Changes`] has at most this many producers, and as many transactions.
const CHANGES_PER_RECORD: usize = 1024;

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

/// What a shard's accounts have of a log's producers and transactions.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Footprint {
    pub producers: usize,
    pub bytes: usize,
    /// See [`Producers::oldest`].
    pub oldest: Option<Timestamp>,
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
        Self {
            active: active.into(),
            producers: producers.into_iter().map(|(id, known)| (id, known.into())).collect(),
            transactions: Transactions::new(transactions.open, transactions.committed_end),
        }
    }
}

impl LogHead {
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
            None => self.producers.record(header, now),
        }
        aborted
    }

    /// See [`Producers::forget_silent`].
    pub fn forget_producers(&mut self, is_silent: impl Fn(Timestamp) -> bool) -> Vec<i64> {
        self.producers.forget_silent(is_silent, &self.transactions)
    }

    pub fn footprint(&self) -> Footprint {
        Footprint {
            producers: self.producers.count(),
            bytes: self.producers.bytes() + self.transactions.bytes(),
            oldest: self.producers.oldest(),
        }
    }

    /// An empty segment at `base`, which begins while the current transactions are open.
    pub fn new_segment(&self, base: Offset) -> ActiveSegment {
        let mut active = ActiveSegment::new(base);
        active.segment.open_from = self.transactions.first_open().unwrap_or(base);
        active
    }
}

/// A checkpoint has a head in two kinds of record: one for the active segment, which replaces the
/// last, and any number of [`Changes`], which add up.
impl LogHead {
    pub fn active_to_stored(&self) -> stored::ActiveHead {
        let committed_end = self.transactions.committed_end();
        stored::ActiveHead { active: self.active.clone().into(), committed_end }
    }

    pub fn restore_active(&mut self, stored: stored::ActiveHead) {
        self.active = stored.active.into();
        self.transactions.restore_committed_end(stored.committed_end);
    }

    /// Gives some of what has changed since it was last given, or `None` if nothing has. The caller
    /// of [`Self::forget_producers`] must record that change itself.
    pub fn take_changes(&mut self) -> Option<Changes> {
        let producers = self.producers.take_changes(CHANGES_PER_RECORD);
        let transactions = self.transactions.take_changes(CHANGES_PER_RECORD);
        some_changes(producers, transactions)
    }

    /// The changes that would give an empty head these producers and transactions.
    pub fn all_as_changes(&self) -> impl Iterator<Item = Changes> + use<> {
        let mut producers = self.producers.iter();
        let open = self.transactions.iter().map(|(id, open)| (id, Some(open)));
        let mut transactions = Vec::from_iter(open).into_iter();
        std::iter::from_fn(move || {
            some_changes(
                producers.by_ref().take(CHANGES_PER_RECORD).collect(),
                transactions.by_ref().take(CHANGES_PER_RECORD).collect(),
            )
        })
    }

    pub fn restore_changes(&mut self, Changes { producers, transactions, forgotten }: Changes) {
        producers.iter().for_each(|(id, known)| self.producers.restore(*id, known));
        transactions.into_iter().for_each(|(id, open)| self.transactions.restore(id, open));
        forgotten.into_iter().for_each(|id| self.producers.remove(id));
    }
}

fn some_changes(
    producers: Vec<(i64, KnownProducer)>,
    transactions: Vec<(i64, Option<OpenTransaction>)>,
) -> Option<Changes> {
    let has_any = !producers.is_empty() || !transactions.is_empty();
    has_any.then(|| Changes { producers, transactions, forgotten: Vec::new() })
}

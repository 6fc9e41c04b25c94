//! What a partition remembers of idempotent producers, to tell a retry from a new batch.
//!
//! A producer that sends one batch and exits is remembered for `producer.id.expiration.ms` too, so
//! there may be millions. Each takes about 40 bytes, and nothing here visits all of them at once.

mod known;
mod list;
mod page;
mod table;
#[cfg(test)]
mod tests;

pub use self::list::{ProducerList, ProducerState};
use self::page::NEVER;
use self::table::Table;
use super::transactions::Transactions;
use crate::base::Timestamp;
use crate::kafka::format::batch::{Header, Producer};
use crate::kafka::format::producer_snapshot;
use crate::kafka::format::transaction::Marker;
use crate::storage::error::ProducerError;
use crate::storage::stored::{KnownProducer, RecentBatch};

/// One step of expiry reads at most this many pages, which takes about a millisecond.
const PAGES_PER_STEP: usize = 128;

/// A partition's producers. It has no table while there are none. A clone shares their pages.
#[derive(Clone, Debug, Default)]
pub struct Producers(Option<Box<Table>>);

impl PartialEq for Producers {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl FromIterator<(i64, KnownProducer)> for Producers {
    fn from_iter<I: IntoIterator<Item = (i64, KnownProducer)>>(all: I) -> Self {
        let mut producers = Self::default();
        all.into_iter().for_each(|(id, known)| producers.restore(id, &known));
        producers
    }
}

/// Queries.
impl Producers {
    pub fn count(&self) -> usize {
        self.0.as_ref().map_or(0, |table| table.count())
    }

    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |table| table.bytes())
    }

    /// No producer that can expire had its last append before this. It is `None` if none can.
    pub fn oldest(&self) -> Option<Timestamp> {
        self.0.as_ref().map(|table| table.oldest()).filter(|oldest| *oldest != NEVER)
    }

    /// About how many of them the next checkpoint has to record.
    pub fn changes(&self) -> usize {
        self.0.as_ref().map_or(0, |table| table.changes())
    }

    pub(super) fn knows(&self, id: i64) -> bool {
        self.0.as_ref().is_some_and(|table| table.contains(id))
    }

    /// Whether remembering this batch would add a producer, and so take more memory.
    pub fn is_new(&self, header: &Header) -> bool {
        header.producer.is_sequenced() && !self.knows(header.producer.id)
    }

    /// Checks a batch's epoch and sequence. Gives the earlier batch if this is a retry of it. An
    /// unknown producer may start at any sequence.
    pub(super) fn check(&self, header: &Header) -> Result<Option<RecentBatch>, ProducerError> {
        self.get(header.producer.id).map_or(Ok(None), |known| known.check(header))
    }

    /// Whether this is its producer's last batch, from which a replay would learn its sequence.
    pub fn is_last_batch(&self, header: &Header) -> bool {
        let known = self.get(header.producer.id).filter(|known| known.last_sequence().is_some());
        known.is_some_and(|known| known.end == header.offsets().end)
    }

    /// Whether the partition has every batch that comes before this one of the producer's. It is
    /// `None` if the partition remembers none of its batches.
    pub(super) fn has_batches_before(&self, next: Producer) -> Option<bool> {
        let known = self.get(next.id).filter(|known| known.last_sequence().is_some())?;
        Some(next.epoch == known.epoch && next.base_sequence <= known.next_sequence)
    }

    pub fn describe(&self, transactions: &Transactions) -> ProducerList {
        ProducerList { producers: self.clone(), transactions: transactions.clone() }
    }

    /// The producers in the order of their ids, as they are now.
    pub(super) fn iter(&self) -> impl Iterator<Item = (i64, KnownProducer)> + use<> {
        self.0.as_ref().map(|table| table.iter()).into_iter().flatten()
    }

    fn get(&self, id: i64) -> Option<KnownProducer> {
        self.0.as_ref()?.get(id)
    }
}

/// What batches and time change.
impl Producers {
    /// Remembers a batch that has been given its offset.
    pub(super) fn record(&mut self, header: &Header, now: Timestamp) {
        let producer = header.producer;
        if producer.is_sequenced() {
            let mut known = self.get(producer.id).unwrap_or_default();
            known.enter_epoch(producer.epoch);
            known.add(RecentBatch::of(header));
            known.last_append = now;
            self.change(producer.id, &known);
        }
    }

    /// Remembers a marker. One with a higher epoch fences the producer's earlier epochs.
    pub(super) fn record_marker(&mut self, marker: Marker, now: Timestamp) {
        let Some(mut known) = self.get(marker.producer.id) else { return };
        known.enter_epoch(known.epoch.max(marker.producer.epoch));
        known.last_append = now;
        known.coordinator_epoch = Some(marker.coordinator_epoch);
        self.change(marker.producer.id, &known);
    }

    /// Notes that a batch could not be stored. If it was its producer's first, the producer is
    /// remembered as being at that sequence, so that no later batch can overtake the retry.
    pub(super) fn expect_retry(&mut self, header: &Header, now: Timestamp) {
        if self.is_new(header) {
            self.change(header.producer.id, &KnownProducer::before(header.producer, now));
        }
    }

    /// Forgets some of the producers whose last append `is_silent`, and gives their ids. There are
    /// more for as long as [`Self::oldest`] is silent. One with an open transaction stays, and its
    /// marker starts its time again.
    pub(super) fn forget_silent(
        &mut self,
        is_silent: impl Fn(Timestamp) -> bool,
        transactions: &Transactions,
    ) -> Vec<i64> {
        let Some(table) = &mut self.0 else { return Vec::new() };
        let must_stay = |id| transactions.of(id).is_some();
        let forgotten = table.forget_silent(is_silent, must_stay, PAGES_PER_STEP);
        self.0.take_if(|table| table.count() == 0);
        forgotten
    }

    fn change(&mut self, id: i64, known: &KnownProducer) {
        self.0.get_or_insert_default().change(id, known);
    }
}

/// To and from files.
impl Producers {
    /// The producers in one of Kafka's snapshots. None is taken to have written after `now`.
    pub fn of_snapshot(entries: &[producer_snapshot::Entry], now: Timestamp) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|entry| entry.producer.id);
        let known = entries.into_iter();
        known.map(|entry| (entry.producer.id, KnownProducer::of_snapshot(entry, now))).collect()
    }

    /// Gives up to `most` of the producers that have changed since they were last given.
    pub(super) fn take_changes(&mut self, most: usize) -> Vec<(i64, KnownProducer)> {
        self.0.as_mut().map_or_else(Vec::new, |table| table.take_changes(most))
    }

    /// Takes in a producer as a checkpoint has it.
    pub(super) fn restore(&mut self, id: i64, known: &KnownProducer) {
        self.0.get_or_insert_default().restore(id, known);
    }

    /// Takes in that a checkpoint has forgotten a producer.
    pub(super) fn remove(&mut self, id: i64) {
        self.0.iter_mut().for_each(|table| table.remove(id));
        self.0.take_if(|table| table.count() == 0);
    }
}

//! The transactions that are open in a partition, worked out from its batches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::Header;
use crate::kafka::format::producer_snapshot;
use crate::kafka::format::transaction::{AbortedTxn, Decision, Marker};
use crate::storage::stored::OpenTransaction;

/// About what the trees of an [`Open`] take for each transaction, and for their first nodes.
const BYTES_EACH: usize = 144;
const FIRST_BYTES: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Transactions {
    /// It is dropped when a checkpoint finds none open. Clones share it until it changes.
    open: Option<Arc<Open>>,
    /// The offset after the last record that is committed, or in no transaction.
    committed_end: Offset,
}

#[derive(Clone, Debug, Default)]
struct Open {
    by_producer: BTreeMap<i64, OpenTransaction>,
    /// The first offset of each, with its producer's id.
    firsts: BTreeSet<(Offset, i64)>,
    /// The offset after the last record of each, with its producer's id.
    ends: BTreeSet<(Offset, i64)>,
    /// The producers whose transaction has begun, grown or ended since a checkpoint took it.
    changed: BTreeSet<i64>,
}

impl Open {
    /// Sets the producer's transaction, or with `None` removes it.
    fn set(&mut self, id: i64, new: Option<OpenTransaction>) {
        let old = match new {
            Some(new) => self.by_producer.insert(id, new),
            None => self.by_producer.remove(&id),
        };
        let reindex = |index: &mut BTreeSet<_>, key: fn(OpenTransaction) -> Offset| {
            if old.map(key) != new.map(key) {
                if let Some(old) = old {
                    index.remove(&(key(old), id));
                }
                index.extend(new.map(|new| (key(new), id)));
            }
        };
        reindex(&mut self.firsts, |open| open.first);
        reindex(&mut self.ends, |open| open.end);
    }
}

impl PartialEq for Transactions {
    fn eq(&self, other: &Self) -> bool {
        self.committed_end == other.committed_end && self.iter().eq(other.iter())
    }
}

/// Queries.
impl Transactions {
    /// How many are open.
    pub fn count(&self) -> usize {
        self.open.as_ref().map_or(0, |open| open.by_producer.len())
    }

    /// About how much memory the open ones take.
    pub fn bytes(&self) -> usize {
        if self.count() == 0 { 0 } else { FIRST_BYTES + BYTES_EACH * self.count() }
    }

    /// The producer's open transaction, if it has one.
    pub fn of(&self, producer_id: i64) -> Option<OpenTransaction> {
        self.open.as_ref()?.by_producer.get(&producer_id).copied()
    }

    /// The open transactions, each with its producer's id.
    pub fn iter(&self) -> impl Iterator<Item = (i64, OpenTransaction)> {
        self.open.iter().flat_map(|open| &open.by_producer).map(|(id, open)| (*id, *open))
    }

    /// The id of the producer whose open transaction is the oldest.
    pub fn oldest_producer(&self) -> Option<i64> {
        self.open.as_ref()?.firsts.first().map(|(_, id)| *id)
    }

    /// The first offset of the oldest open transaction.
    pub fn first_open(&self) -> Option<Offset> {
        self.open.as_ref()?.firsts.first().map(|(first, _)| *first)
    }

    /// When the oldest open transaction began.
    pub fn open_since(&self) -> Option<Timestamp> {
        self.of(self.oldest_producer()?).map(|open| open.since)
    }

    /// The offset from which the log has only markers and aborted records.
    pub fn records_end(&self) -> Offset {
        let last = self.open.as_ref().and_then(|open| open.ends.last());
        last.map_or(self.committed_end, |(end, _)| self.committed_end.max(*end))
    }

    pub(super) fn committed_end(&self) -> Offset {
        self.committed_end
    }
}

/// What batches change.
impl Transactions {
    /// Takes in the log's next batch. If that aborts a transaction, this gives its index entry.
    pub fn record(
        &mut self,
        header: &Header,
        marker: Option<Marker>,
        now: Timestamp,
    ) -> Option<AbortedTxn> {
        if header.is_control() {
            return self.end(marker?, header.base_offset);
        }
        let end = header.last_offset().next();
        if header.is_transactional() {
            let epoch = header.producer.epoch;
            let begun = OpenTransaction { epoch, first: header.base_offset, since: now, end };
            let open = self.of(header.producer.id).unwrap_or(begun);
            self.change(header.producer.id, Some(OpenTransaction { epoch, end, ..open }));
        } else {
            self.committed_end = end;
        }
        None
    }

    fn end(&mut self, marker: Marker, offset: Offset) -> Option<AbortedTxn> {
        let OpenTransaction { first, end, .. } = self.of(marker.producer.id)?;
        self.change(marker.producer.id, None);
        if marker.decision == Decision::Commit {
            self.committed_end = self.committed_end.max(end);
            return None;
        }
        Some(AbortedTxn {
            producer_id: marker.producer.id,
            first_offset: first,
            marker_offset: offset,
            last_stable: self.first_open().unwrap_or(offset.next()),
        })
    }

    fn change(&mut self, id: i64, transaction: Option<OpenTransaction>) {
        let open = self.open_mut();
        open.set(id, transaction);
        open.changed.insert(id);
    }

    fn open_mut(&mut self) -> &mut Open {
        Arc::make_mut(self.open.get_or_insert_default())
    }

    fn drop_if_unused(&mut self) {
        self.open.take_if(|open| open.by_producer.is_empty() && open.changed.is_empty());
    }
}

/// To and from files.
impl Transactions {
    pub(super) fn new(
        open: impl IntoIterator<Item = (i64, OpenTransaction)>,
        committed_end: Offset,
    ) -> Self {
        let mut transactions = Self { open: None, committed_end };
        open.into_iter().for_each(|(id, open)| transactions.restore(id, Some(open)));
        transactions
    }

    /// The transactions in one of Kafka's producer snapshots, which covers the log before `end`.
    pub fn of_snapshot(entries: &[producer_snapshot::Entry], end: Offset, now: Timestamp) -> Self {
        let open = entries.iter().filter(|entry| entry.open_from.0 >= 0).map(|entry| {
            let first = entry.open_from;
            let since = entry.timestamp.min(now);
            let end = entry.last_offset.max(first).next();
            (entry.producer.id, OpenTransaction { epoch: entry.producer.epoch, first, since, end })
        });
        Self::new(open, end)
    }

    /// Gives up to `most` of the producers whose transaction has changed since they were last
    /// given, each with the one that it has open now.
    pub(super) fn take_changes(&mut self, most: usize) -> Vec<(i64, Option<OpenTransaction>)> {
        if self.open.as_ref().is_none_or(|open| open.changed.is_empty()) {
            return Vec::new();
        }
        let Open { by_producer, changed, .. } = self.open_mut();
        let ids = std::iter::from_fn(|| changed.pop_first()).take(most);
        let changes = ids.map(|id| (id, by_producer.get(&id).copied())).collect();
        self.drop_if_unused();
        changes
    }

    /// Takes in a producer's transaction as a checkpoint has it.
    pub(super) fn restore(&mut self, id: i64, transaction: Option<OpenTransaction>) {
        self.open_mut().set(id, transaction);
        self.drop_if_unused();
    }

    pub(super) fn restore_committed_end(&mut self, committed_end: Offset) {
        self.committed_end = committed_end;
    }
}

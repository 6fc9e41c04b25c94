//! The transactions that are open in a partition, worked out from its batches.

use std::collections::BTreeMap;

use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::Header;
use crate::kafka::format::producer_snapshot;
use crate::kafka::format::transaction::{AbortedTxn, Decision, Marker};
use crate::storage::stored::{self, OpenTransaction};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transactions {
    /// By producer id.
    open: BTreeMap<i64, OpenTransaction>,
    /// The first offset of each open transaction, and when it was appended.
    firsts: BTreeMap<Offset, Timestamp>,
    /// The offset after the last record that is committed, or in no transaction.
    committed_end: Offset,
    records_end: Offset,
}

impl From<stored::Transactions> for Transactions {
    fn from(stored::Transactions { open, committed_end }: stored::Transactions) -> Self {
        let firsts = open.values().map(|open| (open.first, open.since)).collect();
        Self { records_end: records_end(&open, committed_end), open, firsts, committed_end }
    }
}

fn records_end(open: &BTreeMap<i64, OpenTransaction>, committed_end: Offset) -> Offset {
    open.values().map(|open| open.end).fold(committed_end, Ord::max)
}

impl Transactions {
    /// The transactions in one of Kafka's producer snapshots, which covers the log before `end`.
    pub fn of_snapshot(entries: &[producer_snapshot::Entry], end: Offset, now: Timestamp) -> Self {
        let open = entries.iter().filter(|entry| entry.open_from.0 >= 0).map(|entry| {
            let first = entry.open_from;
            let since = entry.timestamp.min(now);
            let end = entry.last_offset.max(first).next();
            (entry.producer.id, OpenTransaction { epoch: entry.producer.epoch, first, since, end })
        });
        stored::Transactions { open: open.collect(), committed_end: end }.into()
    }

    pub(super) fn to_stored(&self) -> stored::Transactions {
        stored::Transactions { open: self.open.clone(), committed_end: self.committed_end }
    }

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
        self.records_end = end;
        if header.is_transactional() {
            let epoch = header.producer.epoch;
            let open = self.open.entry(header.producer.id).or_insert_with(|| {
                self.firsts.insert(header.base_offset, now);
                OpenTransaction { epoch, first: header.base_offset, since: now, end }
            });
            *open = OpenTransaction { epoch, end, ..*open };
        } else {
            self.committed_end = end;
        }
        None
    }

    fn end(&mut self, marker: Marker, offset: Offset) -> Option<AbortedTxn> {
        let OpenTransaction { first, end, .. } = self.open.remove(&marker.producer.id)?;
        self.firsts.remove(&first);
        if marker.decision == Decision::Commit {
            self.committed_end = self.committed_end.max(end);
            return None;
        }
        self.records_end = records_end(&self.open, self.committed_end);
        let stable = self.first_open().unwrap_or(offset.next());
        Some(AbortedTxn {
            producer_id: marker.producer.id,
            first_offset: first,
            marker_offset: offset,
            last_stable: stable,
        })
    }

    /// The producer's open transaction, if it has one.
    pub fn of(&self, producer_id: i64) -> Option<OpenTransaction> {
        self.open.get(&producer_id).copied()
    }

    /// The open transactions, each with its producer's id.
    pub fn iter(&self) -> impl Iterator<Item = (i64, OpenTransaction)> {
        self.open.iter().map(|(id, open)| (*id, *open))
    }

    /// The first offset of the oldest open transaction.
    pub fn first_open(&self) -> Option<Offset> {
        self.firsts.keys().next().copied()
    }

    /// When the oldest open transaction began.
    pub fn open_since(&self) -> Option<Timestamp> {
        self.firsts.values().next().copied()
    }

    /// The offset from which the log has only markers and aborted records.
    pub fn records_end(&self) -> Offset {
        self.records_end
    }
}

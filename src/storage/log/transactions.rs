//! The transactions that are open in a partition, as its batches tell.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::Header;
use crate::kafka::format::producer_snapshot;
use crate::kafka::format::transaction::{Aborted, Decision, Marker};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Transactions {
    stored: Stored,
    /// The open ones' first offsets, and when those were appended.
    firsts: BTreeMap<Offset, Timestamp>,
    records_end: Offset,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Stored {
    /// By producer id.
    open: BTreeMap<i64, Open>,
    /// The offset after the last record that is committed, or in no transaction.
    committed_end: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Open {
    pub epoch: i16,
    pub first: Offset,
    pub since: Timestamp,
    /// The offset after its last record.
    end: Offset,
}

impl Stored {
    fn records_end(&self) -> Offset {
        self.open.values().map(|it| it.end).fold(self.committed_end, Ord::max)
    }
}

impl From<Stored> for Transactions {
    fn from(stored: Stored) -> Self {
        let firsts = stored.open.values().map(|it| (it.first, it.since)).collect();
        Self { firsts, records_end: stored.records_end(), stored }
    }
}

impl From<Transactions> for Stored {
    fn from(transactions: Transactions) -> Self {
        transactions.stored
    }
}

impl Transactions {
    /// As Kafka knew them below `end`.
    pub fn of_snapshot(entries: &[producer_snapshot::Entry], end: Offset, now: Timestamp) -> Self {
        let open = entries.iter().filter(|it| it.open_from.0 >= 0).map(|it| {
            let (epoch, first, since) = (it.producer.epoch, it.open_from, it.timestamp.min(now));
            (it.producer.id, Open { epoch, first, since, end: it.last_offset.max(first).next() })
        });
        Stored { open: open.collect(), committed_end: end }.into()
    }

    /// Follows the log's next batch. Gives the index entry for a transaction that it aborts.
    pub fn record(
        &mut self,
        header: &Header,
        marker: Option<Marker>,
        now: Timestamp,
    ) -> Option<Aborted> {
        if header.is_control() {
            return self.end(marker?, header.base_offset);
        }
        let (first, end, epoch) =
            (header.base_offset, header.last_offset().next(), header.producer.epoch);
        self.records_end = end;
        if header.is_transactional() {
            let open = self.stored.open.entry(header.producer.id).or_insert_with(|| {
                self.firsts.insert(first, now);
                Open { epoch, first, since: now, end }
            });
            (open.epoch, open.end) = (epoch, end);
        } else {
            self.stored.committed_end = end;
        }
        None
    }

    fn end(
        &mut self,
        Marker { producer, decision, .. }: Marker,
        marker: Offset,
    ) -> Option<Aborted> {
        let Open { first, end, .. } = self.stored.open.remove(&producer.id)?;
        self.firsts.remove(&first);
        if decision == Decision::Commit {
            self.stored.committed_end = self.stored.committed_end.max(end);
            return None;
        }
        self.records_end = self.stored.records_end();
        let stable = self.first_open().unwrap_or(marker.next());
        Some(Aborted { producer_id: producer.id, first, marker, stable })
    }

    pub fn of(&self, producer_id: i64) -> Option<Open> {
        self.stored.open.get(&producer_id).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (i64, Open)> {
        self.stored.open.iter().map(|(id, open)| (*id, *open))
    }

    pub fn first_open(&self) -> Option<Offset> {
        self.firsts.keys().next().copied()
    }

    /// When the oldest began.
    pub fn open_since(&self) -> Option<Timestamp> {
        self.firsts.values().next().copied()
    }

    /// Only markers and aborted records lie at and after this offset.
    pub fn records_end(&self) -> Offset {
        self.records_end
    }
}

//! Every transaction that was begun, and what is known of its outcome. Whatever first shows the
//! outcome of one in doubt decides it, and everything else must then agree.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::Offset;
use crate::client::batches_of;
use crate::kafka::format::batch::HEADER_BYTES;
use crate::kafka::format::record;
use crate::kafka::format::transaction::Decision;
use crate::kafka::protocol::messages::fetch::FetchedPartition;
use crate::testing::simulator::model::{Verdict, ensure};

/// The partitions that transactions write to. Those from [`FIRST_COMPACTED`] on are compacted.
pub const PARTITIONS: [(&str, i32); 4] =
    [("ledger", 0), ("ledger", 1), ("balances", 0), ("balances", 1)];
pub const FIRST_COMPACTED: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Open,
    /// Its commit has been asked for.
    InDoubt,
    Decided(Decision),
}

#[derive(Default)]
pub struct History {
    statuses: Vec<Status>,
    writes: Vec<Write>,
    /// For each producer, the transactions that have committed an offset. The offset is the
    /// transaction's number.
    commits: BTreeMap<usize, Vec<usize>>,
    /// What a repair has said that it loses, by partition.
    pub declared_lost: Vec<(usize, Range<Offset>)>,
}

struct Write {
    transaction: usize,
    partition: usize,
    key: u8,
    /// It is known once the write has been acknowledged or read.
    offset: Option<Offset>,
}

impl History {
    pub fn begin(&mut self, status: Status) -> usize {
        self.statuses.push(status);
        self.statuses.len() - 1
    }

    pub fn ask_to_commit(&mut self, transaction: usize) {
        if self.statuses[transaction] == Status::Open {
            self.statuses[transaction] = Status::InDoubt;
        }
    }

    /// Records a transaction's outcome, and checks it against what was known.
    pub fn decide(&mut self, transaction: usize, decision: Decision) -> Verdict {
        let was = std::mem::replace(&mut self.statuses[transaction], Status::Decided(decision));
        let agrees = match was {
            Status::Open => decision == Decision::Abort,
            Status::InDoubt => true,
            Status::Decided(earlier) => earlier == decision,
        };
        let why = format_args!("transaction {transaction} is {was:?}, and shows as {decision:?}");
        ensure(agrees, why)
    }

    /// Records a write, and returns its number, with which the record's value must start.
    pub fn write(&mut self, transaction: usize, partition: usize, key: u8) -> usize {
        self.writes.push(Write { transaction, partition, key, offset: None });
        self.writes.len() - 1
    }

    pub fn place(&mut self, write: usize, offset: Offset) -> Verdict {
        let known = self.writes[write].offset.replace(offset);
        ensure(known.is_none_or(|known| known == offset), "a record is there twice")
    }

    pub fn note_commit(&mut self, producer: usize, transaction: usize) {
        self.commits.entry(producer).or_default().push(transaction);
    }

    /// Checks the offset that was `found` for a producer that has no transaction open.
    pub fn check_commit(&mut self, producer: usize, found: Offset) -> Verdict {
        let found = usize::try_from(found.0).ok();
        found.map_or(Ok(()), |transaction| self.decide(transaction, Decision::Commit))?;
        let mut later = self.commits.get(&producer).cloned().unwrap_or_default();
        later.retain(|transaction| Some(*transaction) > found);
        later.into_iter().try_for_each(|transaction| self.decide(transaction, Decision::Abort))
    }

    /// Checks that `fetched` is what is committed from `from` on. Returns the offset after it.
    pub fn check_read(
        &mut self,
        partition: usize,
        from: Offset,
        fetched: &FetchedPartition,
    ) -> Verdict<Offset> {
        let (shown, next) = visible_writes(from, fetched);
        let stable_end = fetched.last_stable_offset.max(from);
        ensure(next <= stable_end, "it read past the last stable offset")?;
        for (&write, &offset) in &shown {
            self.place(write, offset)?;
            self.decide(self.writes[write].transaction, Decision::Commit)?;
        }
        for number in (0..self.writes.len()).filter(|number| !shown.contains_key(number)) {
            let write = &self.writes[number];
            let is_passed = write.offset.is_some_and(|offset| (from..next).contains(&offset));
            if write.partition == partition && is_passed && !self.may_be_missing(write) {
                self.decide(write.transaction, Decision::Abort)?;
            }
        }
        Ok(next)
    }

    fn may_be_missing(&self, write: &Write) -> bool {
        let may_commit = [Status::InDoubt, Status::Decided(Decision::Commit)];
        let supersedes = |other: &Write| {
            (other.partition, other.key) == (write.partition, write.key)
                && (other.offset.is_none() || other.offset > write.offset)
                && may_commit.contains(&self.statuses[other.transaction])
        };
        let covers = |(partition, range): &(usize, Range<_>)| {
            *partition == write.partition && write.offset.is_some_and(|at| range.contains(&at))
        };
        self.declared_lost.iter().any(covers)
            || (write.partition >= FIRST_COMPACTED && self.writes.iter().any(supersedes))
    }
}

/// Returns the offset of each write that a `read_committed` consumer sees, and the offset after the
/// last batch.
fn visible_writes(from: Offset, fetched: &FetchedPartition) -> (BTreeMap<usize, Offset>, Offset) {
    let batches = batches_of(fetched);
    let number = |value: &[u8]| usize::from_be_bytes(*value.first_chunk().unwrap());
    let shown = batches.iter().filter(|batch| batch.is_data).flat_map(|batch| {
        let records = record::iter(&batch.bytes[HEADER_BYTES..]);
        records.map(|record| (number(record.value.unwrap()), batch.header.offset_of(&record)))
    });
    (shown.collect(), batches.last().map_or(from, |last| last.header.last_offset().next()))
}

//! Every transaction that was begun, and what is known of its fate. Whatever first shows the fate of
//! one in doubt settles it, and all else must then agree.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::Offset;
use crate::client::batches_of;
use crate::kafka::format::batch::HEADER_BYTES;
use crate::kafka::format::record;
use crate::kafka::format::transaction::Decision;
use crate::kafka::protocol::messages::fetch::FetchedPartition;
use crate::testing::simulator::model::{Verdict, ensure};

/// Those from [`FIRST_COMPACTED`] on are compacted.
pub const PARTITIONS: [(&str, i32); 4] =
    [("ledger", 0), ("ledger", 1), ("balances", 0), ("balances", 1)];
pub const FIRST_COMPACTED: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Open,
    /// Its commit has been asked for.
    InDoubt,
    Decided(Decision),
}

#[derive(Default)]
pub struct Book {
    fates: Vec<Fate>,
    writes: Vec<Write>,
    /// For each producer, the transactions that have stored an offset. It is their number.
    commits: BTreeMap<usize, Vec<usize>>,
    /// What a repair has said that it loses, by partition.
    pub forfeited: Vec<(usize, Range<Offset>)>,
}

struct Write {
    transaction: usize,
    partition: usize,
    key: u8,
    /// Once it has been acknowledged or seen.
    offset: Option<Offset>,
}

impl Book {
    pub fn begin(&mut self, fate: Fate) -> usize {
        self.fates.push(fate);
        self.fates.len() - 1
    }

    pub fn ask_to_commit(&mut self, transaction: usize) {
        if self.fates[transaction] == Fate::Open {
            self.fates[transaction] = Fate::InDoubt;
        }
    }

    pub fn settle(&mut self, transaction: usize, decision: Decision) -> Verdict {
        let was = std::mem::replace(&mut self.fates[transaction], Fate::Decided(decision));
        ensure(
            [Fate::InDoubt, Fate::Decided(decision)].contains(&was)
                || (was, decision) == (Fate::Open, Decision::Abort),
            format_args!("transaction {transaction} is {was:?}, and shows as {decision:?}"),
        )
    }

    /// Gives the number that its value starts with.
    pub fn write(&mut self, transaction: usize, partition: usize, key: u8) -> usize {
        self.writes.push(Write { transaction, partition, key, offset: None });
        self.writes.len() - 1
    }

    pub fn place(&mut self, write: usize, offset: Offset) -> Verdict {
        ensure(
            self.writes[write].offset.replace(offset).is_none_or(|it| it == offset),
            "a record is there twice",
        )
    }

    pub fn note_commit(&mut self, producer: usize, transaction: usize) {
        self.commits.entry(producer).or_default().push(transaction);
    }

    /// `found` claims to be the producer's offset, while it has no transaction open.
    pub fn check_commit(&mut self, producer: usize, found: Offset) -> Verdict {
        let found = usize::try_from(found.0).ok();
        found.map_or(Ok(()), |transaction| self.settle(transaction, Decision::Commit))?;
        let mut later = self.commits.get(&producer).cloned().unwrap_or_default();
        later.retain(|transaction| Some(*transaction) > found);
        later.into_iter().try_for_each(|transaction| self.settle(transaction, Decision::Abort))
    }

    /// `fetched` claims to be what is committed from `from` on. Gives the offset after it.
    pub fn check_read(
        &mut self,
        partition: usize,
        from: Offset,
        fetched: &FetchedPartition,
    ) -> Verdict<Offset> {
        let (shown, next) = as_a_consumer_would(from, fetched);
        ensure(
            next <= fetched.last_stable_offset.max(from),
            "it read past the last stable offset",
        )?;
        for (&write, &offset) in &shown {
            self.place(write, offset)?;
            self.settle(self.writes[write].transaction, Decision::Commit)?;
        }
        for number in (0..self.writes.len()).filter(|number| !shown.contains_key(number)) {
            let write = &self.writes[number];
            let is_passed = write.offset.is_some_and(|offset| (from..next).contains(&offset));
            if write.partition == partition && is_passed && !self.may_be_missing(write) {
                self.settle(write.transaction, Decision::Abort)?;
            }
        }
        Ok(next)
    }

    fn may_be_missing(&self, write: &Write) -> bool {
        let supersedes = |other: &Write| {
            (other.partition, other.key) == (write.partition, write.key)
                && (other.offset.is_none() || other.offset > write.offset)
                && matches!(
                    self.fates[other.transaction],
                    Fate::InDoubt | Fate::Decided(Decision::Commit)
                )
        };
        let is_in = |range: &Range<_>| write.offset.is_some_and(|offset| range.contains(&offset));
        self.forfeited
            .iter()
            .any(|(partition, range)| *partition == write.partition && is_in(range))
            || (write.partition >= FIRST_COMPACTED && self.writes.iter().any(supersedes))
    }
}

/// Gives the offsets of the writes that a consumer sees, and the offset after all.
fn as_a_consumer_would(
    from: Offset,
    fetched: &FetchedPartition,
) -> (BTreeMap<usize, Offset>, Offset) {
    let batches = batches_of(fetched);
    let number = |value: &[u8]| usize::from_be_bytes(*value.first_chunk().unwrap());
    let shown = batches.iter().filter(|it| it.is_data).flat_map(|batch| {
        let records = record::iter(&batch.bytes[HEADER_BYTES..]);
        records.map(|it| (number(it.value.unwrap()), batch.header.offset_of(&it)))
    });
    (shown.collect(), batches.last().map_or(from, |it| it.header.last_offset().next()))
}

//! The model of one partition's log: a plain list of what was sent. A record may disappear only for
//! a reason that the settings allow, and must then stay gone.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::{Verdict, World, ensure, one_in, pick};
use crate::base::clock::Clock;
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::{self, Batch, Producer};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::reader::RecordReader;
use crate::kafka::format::record::Record;

pub const RETENTION_MS: i64 = 900;
pub const TOMBSTONE_MS: i64 = 400;
/// A record's timestamp is up to this much before its making.
const BACKDATING_MS: i64 = 20;

/// The ways of deleting records that the topic's settings have allowed at any time.
#[derive(Default)]
pub struct AllowedDeletions {
    pub compaction: Cell<bool>,
    pub by_age: Cell<bool>,
    pub by_size: Cell<bool>,
}

#[derive(Default)]
pub struct Log {
    pub allowed: Rc<AllowedDeletions>,
    /// It is set for an idempotent producer, which sends again what was not acknowledged. The other
    /// kind moves on.
    pub producer_id: Option<i64>,
    pub batches: Vec<(Offset, Batch)>,
    /// How many of the batches have been acknowledged.
    pub acknowledged: usize,
    /// The index in `batches` of the last batch of each producer that has been replaced.
    pub last_of_silent: Vec<usize>,
    /// The highest end that has been acknowledged or shown. The log may never again end before it.
    pub promised: Offset,
    /// The highest log start that has been shown.
    pub start: Offset,
    /// The highest offset that DeleteRecords has been sent.
    pub asked_to_delete: Offset,
    /// The offsets that the group may have committed, where `None` is no commit. An empty list
    /// allows anything.
    pub commits: Vec<Option<i64>>,
    /// The offsets that a repair has said that it loses.
    pub declared_lost: Vec<Range<Offset>>,
    /// Records before this had been deleted and may have come back, so compaction did not keep them
    /// consistent.
    forgotten_start: Offset,
    /// Every record that was sent, at the index of its offset.
    records: Vec<SentRecord>,
    last_of_key: BTreeMap<u16, usize>,
}

struct SentRecord {
    timestamp: Timestamp,
    /// When it was made, by [`World::age_ms`].
    made_at: i64,
    key: u16,
    value: Option<Bytes>,
    /// This and the next field are the nearest records with the same key, before it and after it.
    supersedes: Option<usize>,
    superseded_by: Option<usize>,
    is_gone: bool,
}

fn key_bytes(key: u16) -> Vec<u8> {
    key.to_be_bytes().repeat(20)
}

impl Log {
    pub fn new(allowed: Rc<AllowedDeletions>) -> Self {
        Self { allowed, commits: vec![None], ..Self::default() }
    }

    pub fn end(&self) -> Offset {
        Offset(self.records.len() as i64)
    }

    pub fn invent_batch(&mut self, world: &World) {
        let base = self.end();
        let now = world.machine.clock.now();
        let bytes = match fastrand::u8(..40) {
            0 if world.is_heavy => fastrand::usize(130_000..180_000),
            1..4 => fastrand::usize(..6000),
            _ => fastrand::usize(..300),
        };
        let count = fastrand::usize(1..5);
        for _ in 0..count {
            let key = fastrand::u16(..pick(&[4, 100]));
            let index = self.records.len();
            let supersedes = self.last_of_key.insert(key, index);
            if let Some(earlier) = supersedes {
                self.records[earlier].superseded_by = Some(index);
            }
            self.records.push(SentRecord {
                timestamp: Timestamp(now.0 - fastrand::i64(0..BACKDATING_MS)),
                made_at: world.age_ms() - BACKDATING_MS,
                key,
                value: (!one_in(6))
                    .then(|| fastrand::u64(..).to_be_bytes().repeat(bytes / 8 / count).into()),
                supersedes,
                superseded_by: None,
                is_gone: false,
            });
        }
        let made = &self.records[base.0 as usize..];
        let earliest = Timestamp(now.0 - BACKDATING_MS);
        let keys: Vec<_> = made.iter().map(|sent| key_bytes(sent.key)).collect();
        let records = (0..).zip(made).zip(&keys).map(|((delta, sent), key)| Record {
            timestamp_delta: sent.timestamp.since(earliest),
            ..Record::new(delta, Some(key), sent.value.as_deref())
        });
        let codec = if bytes < 1000 && one_in(16) { pick(&Codec::ALL) } else { Codec::None };
        let numbered = |id| Producer { id, epoch: 0, base_sequence: base.0 as i32 };
        let producer = self.producer_id.map_or(Producer::NONE, numbered);
        self.batches
            .push((base, Batch::build(&Vec::from_iter(records), earliest, codec, producer)));
    }

    /// Checks that the recovered log ends between two batches, and learns which of those in flight
    /// it has.
    pub fn note_recovery(&mut self, end: Offset) -> Verdict {
        let kept = self.batches.partition_point(|(base, _)| *base < end);
        let boundary = self.batches.get(kept).map_or(self.end(), |(base, _)| *base);
        let why = format_args!("the log ends at {end}, and the batch that was sent at {boundary}");
        ensure(end == boundary, why)?;
        if self.producer_id.is_none() {
            self.batches.truncate(kept);
            self.acknowledged = kept;
            while self.end() > end {
                let Some(SentRecord { key, supersedes, .. }) = self.records.pop() else { break };
                self.last_of_key.remove(&key);
                if let Some(earlier) = supersedes {
                    self.last_of_key.insert(key, earlier);
                    self.records[earlier].superseded_by = None;
                }
            }
        }
        Ok(())
    }

    /// Forgets the log start, after damage to the checkpoint. Only the checkpoint is sure to have
    /// it, so earlier records may come back.
    pub fn forget_start(&mut self) {
        let start = std::mem::take(&mut self.start);
        self.asked_to_delete = self.asked_to_delete.max(start);
        self.forgotten_start = self.asked_to_delete;
        self.records.iter_mut().take(start.0 as usize).for_each(|record| record.is_gone = false);
    }

    /// Checks the bounds that a response has `shown`, against those that were `known` when it was
    /// asked for.
    pub fn check_bounds(
        &mut self,
        world: &World,
        known: Range<Offset>,
        shown: Range<Offset>,
    ) -> Verdict {
        let end = shown.end;
        let why = format_args!("lost an acknowledged record: it ends at {end}, not {}", known.end);
        ensure(end >= known.end, why)?;
        ensure(shown.start >= known.start, "the log start fell")?;
        self.promised = self.promised.max(shown.end);
        let unasked = self.start.max(self.asked_to_delete);
        self.start = self.start.max(shown.start);
        // A segment is as old as the records that compaction has left in it.
        let is_due = |record: &SentRecord| {
            (self.allowed.by_age.get() && world.age_ms() - record.made_at > RETENTION_MS)
                || self.may_be_compacted(world, record)
        };
        let expired = self.records.get(unasked.0 as usize..shown.start.0 as usize);
        let are_due = self.allowed.by_size.get() || expired.unwrap_or_default().iter().all(is_due);
        let start = shown.start;
        ensure(are_due, format_args!("a record between {unasked} and {start} expired early"))
    }

    fn may_be_compacted(&self, world: &World, record: &SentRecord) -> bool {
        self.allowed.compaction.get()
            && (record.superseded_by.is_some_and(|later| (later as i64) < self.promised.0)
                || (record.value.is_none() && world.age_ms() - record.made_at >= TOMBSTONE_MS))
    }

    fn may_be_missing(&self, world: &World, offset: i64) -> bool {
        self.declared_lost.iter().any(|range| range.contains(&Offset(offset)))
            || self.may_be_compacted(world, &self.records[offset as usize])
    }

    /// Checks that `batches` are what follows `from`. Returns the offset after them, and their
    /// number of records.
    pub fn check_batches(
        &mut self,
        world: &World,
        from: Offset,
        batches: &[u8],
    ) -> Verdict<(Offset, usize)> {
        let mut next = from.0;
        let mut found = 0;
        let mut missing = Vec::new();
        let mut reader = RecordReader::default();
        let sent_end = self.end().0;
        for (header, bytes) in batch::split(batches) {
            ensure(batch::crc_matches(&header, bytes), "a damaged batch was served")?;
            let records = bytes[batch::HEADER_BYTES..].to_vec().into();
            reader.open(&header, records).map_err(|_| "a batch has no codec")?;
            while let Some(record) = reader.next_record().map_err(|_| "a batch is unreadable")? {
                let offset = header.offset_of(&record).0;
                if offset < from.0 {
                    continue;
                }
                ensure((next..sent_end).contains(&offset), "a record is out of place")?;
                let sent = &self.records[offset as usize];
                let is_same = record.key == Some(&key_bytes(sent.key))
                    && record.value == sent.value.as_deref()
                    && header.timestamp_of(&record) == sent.timestamp;
                ensure(is_same, "a record changed")?;
                ensure(!sent.is_gone, "a record came back")?;
                missing.extend(std::mem::replace(&mut next, offset + 1)..offset);
                found += 1;
            }
            let end = header.last_offset().next().0.max(next);
            missing.extend(std::mem::replace(&mut next, end)..end.min(sent_end));
        }
        for offset in missing {
            ensure(self.may_be_missing(world, offset), format_args!("record {offset} is missing"))?;
            if !self.declared_lost.iter().any(|range| range.contains(&Offset(offset))) {
                self.note_gone(offset as usize);
            }
        }
        Ok((Offset(next), found))
    }

    /// Marks a record as compacted away. Compaction works from the oldest on, so no earlier value
    /// of its key may be seen again either.
    fn note_gone(&mut self, index: usize) {
        let mut next = Some(index);
        while let Some(index) = next.filter(|index| *index as i64 >= self.forgotten_start.0)
            && let record @ SentRecord { is_gone: false, .. } = &mut self.records[index]
        {
            (record.is_gone, next) = (true, record.supersedes);
        }
    }

    /// Checks that `found` is the first record in `range` that is dated `time` or later.
    pub fn check_look_up(
        &self,
        world: &World,
        time: Timestamp,
        range: Range<Offset>,
        found: Option<(Timestamp, Offset)>,
    ) -> Verdict {
        if let Some((timestamp, offset)) = found {
            let record = self.records.get(offset.0 as usize).filter(|record| !record.is_gone);
            let is_right = record.is_some_and(|record| record.timestamp == timestamp);
            ensure(is_right && timestamp >= time, "a bad time")?;
        }
        let passed = range.start.0..found.map_or(range.end, |(_, offset)| offset).0;
        let mut due = passed.filter(|offset| self.records[*offset as usize].timestamp >= time);
        let are_missing = due.all(|offset| self.may_be_missing(world, offset));
        ensure(are_missing, "a time look-up passed a record")
    }

    pub fn some_timestamp(&self) -> Option<Timestamp> {
        fastrand::choice(&self.records)
            .map(|record| Timestamp(record.timestamp.0 + fastrand::i64(-1..2)))
    }

    /// How many records compaction must leave in the end.
    pub fn live_records(&self) -> usize {
        let shown = &self.records[self.start.0 as usize..self.promised.0 as usize];
        let is_last = |record: &SentRecord| {
            record.superseded_by.is_none_or(|later| later as i64 >= self.promised.0)
        };
        shown.iter().filter(|record| record.value.is_some() && is_last(record)).count()
    }
}

//! One partition as a plain list of what was sent. A record may go only for a reason, and then it
//! stays gone.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::{Verdict, World, ensure, one_in, pick};
use crate::base::clock::Clock;
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::{self, Batch, Producer};
use crate::kafka::format::compression::{Codec, Decompressor};
use crate::kafka::format::record::{self, Record};

pub const RETENTION_MS: i64 = 900;
pub const TOMBSTONE_MS: i64 = 400;
/// A record's timestamp is up to this much before its making.
const BACKDATING_MS: i64 = 20;

/// What the topic's settings have allowed at any time.
#[derive(Default)]
pub struct Licence {
    pub to_compact: Cell<bool>,
    pub to_expire: Cell<bool>,
    pub to_cut_to_size: Cell<bool>,
}

#[derive(Default)]
pub struct Log {
    pub licence: Rc<Licence>,
    /// An idempotent producer sends again what was not acknowledged. The other kind moves on.
    pub producer_id: Option<i64>,
    pub batches: Vec<(Offset, Batch)>,
    pub acknowledged: usize,
    /// It may never again end before an offset that was acknowledged or shown.
    pub promised: Offset,
    /// The highest log start that has been shown.
    pub start: Offset,
    pub asked_to_delete: Offset,
    /// Where its group may stand, if it has committed. None at all means anywhere.
    pub commits: Vec<Option<i64>>,
    /// What a repair has said that it loses.
    pub forfeited: Vec<Range<Offset>>,
    /// What lies before this had been deleted, so compaction did not keep it consistent.
    forgotten_start: Offset,
    /// At the index of its offset.
    records: Vec<Sent>,
    last_of_key: BTreeMap<u16, usize>,
}

struct Sent {
    timestamp: Timestamp,
    /// By [`World::age_ms`].
    made_at: i64,
    key: u16,
    value: Option<Bytes>,
    /// The records with its key before and after it.
    supersedes: Option<usize>,
    superseded_by: Option<usize>,
    is_gone: bool,
}

fn key_bytes(key: u16) -> Vec<u8> {
    key.to_be_bytes().repeat(20)
}

impl Log {
    pub fn new(licence: Rc<Licence>) -> Self {
        Self { licence, commits: vec![None], ..Self::default() }
    }

    pub fn end(&self) -> Offset {
        Offset(self.records.len() as i64)
    }

    pub fn invent_batch(&mut self, world: &World) {
        let (base, now) = (self.end(), world.machine.clock.now());
        let bytes = match fastrand::u8(..40) {
            0 if world.is_heavy => fastrand::usize(130_000..180_000),
            1..4 => fastrand::usize(..6000),
            _ => fastrand::usize(..300),
        };
        let count = fastrand::usize(1..5);
        for _ in 0..count {
            let (key, index) = (fastrand::u16(..pick(&[4, 100])), self.records.len());
            let supersedes = self.last_of_key.insert(key, index);
            supersedes.into_iter().for_each(|it| self.records[it].superseded_by = Some(index));
            self.records.push(Sent {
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
        let (made, earliest) = (&self.records[base.0 as usize..], Timestamp(now.0 - BACKDATING_MS));
        let keys: Vec<_> = made.iter().map(|it| key_bytes(it.key)).collect();
        let records = (0..).zip(made).zip(&keys).map(|((delta, it), key)| Record {
            timestamp_delta: it.timestamp.since(earliest),
            ..Record::new(delta, Some(key), it.value.as_deref())
        });
        let codec = if bytes < 1000 && one_in(16) { pick(&Codec::ALL) } else { Codec::None };
        let numbered = |id| Producer { id, epoch: 0, base_sequence: base.0 as i32 };
        let producer = self.producer_id.map_or(Producer::NONE, numbered);
        self.batches
            .push((base, Batch::build(&Vec::from_iter(records), earliest, codec, producer)));
    }

    /// Recovery has decided what became of the batches in flight.
    pub fn note_recovery(&mut self, end: Offset) -> Verdict {
        let kept = self.batches.partition_point(|(base, _)| *base < end);
        let boundary = self.batches.get(kept).map_or(self.end(), |(base, _)| *base);
        ensure(
            end == boundary,
            format_args!("the log ends at {end}, and the batch that was sent at {boundary}"),
        )?;
        if self.producer_id.is_none() {
            self.batches.truncate(kept);
            self.acknowledged = kept;
            while self.end() > end {
                let Some(Sent { key, supersedes, .. }) = self.records.pop() else { break };
                self.last_of_key.remove(&key);
                self.last_of_key.extend(supersedes.map(|earlier| (key, earlier)));
                supersedes.into_iter().for_each(|it| self.records[it].superseded_by = None);
            }
        }
        Ok(())
    }

    /// Only the checkpoint is sure to have it, so what lay before it may come back.
    pub fn forget_start(&mut self) {
        let start = std::mem::take(&mut self.start);
        self.asked_to_delete = self.asked_to_delete.max(start);
        self.forgotten_start = self.asked_to_delete;
        self.records.iter_mut().take(start.0 as usize).for_each(|it| it.is_gone = false);
    }

    /// `known` are the bounds that had been shown when these were asked for.
    pub fn check_bounds(
        &mut self,
        world: &World,
        known: Range<Offset>,
        shown: Range<Offset>,
    ) -> Verdict {
        ensure(
            shown.end >= known.end,
            format_args!(
                "lost an acknowledged record: it ends at {}, not {}",
                shown.end, known.end
            ),
        )?;
        ensure(shown.start >= known.start, "the log start fell")?;
        self.promised = self.promised.max(shown.end);
        let unasked = self.start.max(self.asked_to_delete);
        self.start = self.start.max(shown.start);
        // A segment is as old as the records that compaction has left in it.
        let is_due = |it: &Sent| {
            (self.licence.to_expire.get() && world.age_ms() - it.made_at > RETENTION_MS)
                || self.may_be_compacted(world, it)
        };
        let expired = self.records.get(unasked.0 as usize..shown.start.0 as usize);
        let are_due =
            self.licence.to_cut_to_size.get() || expired.unwrap_or_default().iter().all(is_due);
        ensure(
            are_due,
            format_args!("a record between {unasked} and {} expired early", shown.start),
        )
    }

    fn may_be_compacted(&self, world: &World, record: &Sent) -> bool {
        self.licence.to_compact.get()
            && (record.superseded_by.is_some_and(|later| (later as i64) < self.promised.0)
                || (record.value.is_none() && world.age_ms() - record.made_at >= TOMBSTONE_MS))
    }

    fn may_be_missing(&self, world: &World, offset: i64) -> bool {
        self.forfeited.iter().any(|range| range.contains(&Offset(offset)))
            || self.may_be_compacted(world, &self.records[offset as usize])
    }

    /// `batches` claim to be what follows `from`. Gives the offset after them, and their records' count.
    pub fn check_batches(
        &mut self,
        world: &World,
        from: Offset,
        batches: &[u8],
    ) -> Verdict<(Offset, usize)> {
        let (mut next, mut found, mut missing) = (from.0, 0, Vec::new());
        let (mut decompressor, sent) = (Decompressor::new(1 << 20), self.end().0);
        for (header, bytes) in batch::split(batches) {
            ensure(batch::crc_matches(&header, bytes), "a damaged batch was served")?;
            let plain =
                batch::expand(&header, bytes, &mut decompressor).ok_or("a batch is unreadable")?;
            for record in record::iter(plain).filter(|it| header.offset_of(it) >= from) {
                let offset = header.offset_of(&record).0;
                ensure((next..sent).contains(&offset), "a record is out of place")?;
                let it = &self.records[offset as usize];
                let is_same =
                    (record.key, record.value) == (Some(&key_bytes(it.key)), it.value.as_deref());
                ensure(
                    is_same && header.timestamp_of(&record) == it.timestamp,
                    "a record changed",
                )?;
                ensure(!it.is_gone, "a record came back")?;
                missing.extend(std::mem::replace(&mut next, offset + 1)..offset);
                found += 1;
            }
            let end = header.last_offset().next().0.max(next);
            missing.extend(std::mem::replace(&mut next, end)..end.min(sent));
        }
        for offset in missing {
            ensure(self.may_be_missing(world, offset), format_args!("record {offset} is missing"))?;
            if !self.forfeited.iter().any(|range| range.contains(&Offset(offset))) {
                self.note_gone(offset as usize);
            }
        }
        Ok((Offset(next), found))
    }

    /// Compaction works from the oldest on, so no earlier value of its key may be seen again.
    fn note_gone(&mut self, index: usize) {
        let mut next = Some(index);
        while let Some(index) = next.filter(|it| *it as i64 >= self.forgotten_start.0)
            && let record @ Sent { is_gone: false, .. } = &mut self.records[index]
        {
            (record.is_gone, next) = (true, record.supersedes);
        }
    }

    /// `found` claims to be the first record of `range` that is dated `time` or later.
    pub fn check_look_up(
        &self,
        world: &World,
        (time, range): (Timestamp, Range<Offset>),
        found: Option<(Timestamp, Offset)>,
    ) -> Verdict {
        if let Some((timestamp, offset)) = found {
            let record = self.records.get(offset.0 as usize).filter(|it| !it.is_gone);
            ensure(
                record.is_some_and(|it| it.timestamp == timestamp && timestamp >= time),
                "a bad time",
            )?;
        }
        let passed = range.start.0..found.map_or(range.end, |(_, offset)| offset).0;
        let mut due = passed.filter(|offset| self.records[*offset as usize].timestamp >= time);
        ensure(
            due.all(|offset| self.may_be_missing(world, offset)),
            "a time look-up passed a record",
        )
    }

    pub fn some_timestamp(&self) -> Option<Timestamp> {
        fastrand::choice(&self.records).map(|it| Timestamp(it.timestamp.0 + fastrand::i64(-1..2)))
    }

    /// How many records compaction must leave in the end.
    pub fn live_records(&self) -> usize {
        let shown = &self.records[self.start.0 as usize..self.promised.0 as usize];
        let is_last =
            |it: &Sent| it.superseded_by.is_none_or(|later| later as i64 >= self.promised.0);
        shown.iter().filter(|it| it.value.is_some() && is_last(it)).count()
    }
}

//! Which records compaction keeps, by Kafka's rules. Bytes in, bytes out, and no I/O.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::keys::KeyMap;
use crate::base::expiry::ExpiryTime;
use crate::base::memory::Memory;
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::{self, Batch, Header};
use crate::kafka::format::compression::{Codec, Decompressor, Levels};
use crate::kafka::format::record::{self, Record};
use crate::kafka::format::transaction::{AbortedTxn, AbortedTxns};

/// A call returns once it has made this much output. A small input can expand to any size.
const MAX_OUTPUT_BYTES: usize = 256 << 10;

/// A batch could not be decompressed. Its keys are unknown, so nothing near it is safe to drop.
pub struct Unreadable;

/// Whole batches, whose transactions have all been decided, and the list of those that were
/// aborted.
#[derive(Clone)]
pub struct Chunk {
    pub batches: Bytes,
    pub aborts: Arc<AbortedTxns>,
}

/// What a pass has decided before it rewrites anything.
pub struct Rules {
    /// The keys of the dirty records before this offset are in the map. Later records are left as
    /// they are.
    pub mapped_below: Offset,
    pub now: ExpiryTime,
    /// When the tombstones that this pass is the first to see will expire.
    pub horizon: Timestamp,
    /// A batch that ends just before one of these offsets stays, even if it has no records left. A
    /// producer's last batch carries its sequence, and the pass's last batch takes consumers to the
    /// end.
    pub last_batches: BTreeSet<Offset>,
    pub levels: Levels,
}

/// The batches that are left of some input.
#[derive(Default)]
pub struct Filtered {
    /// How many bytes of the input this replaces.
    pub consumed: usize,
    pub batches: Vec<u8>,
    pub has_changed: bool,
    /// For each batch that still has records, the offsets from its base to the last of them.
    pub kept: Vec<Range<Offset>>,
    /// The index entries that the abort markers among them still need.
    pub aborted: Vec<AbortedTxn>,
    /// The earliest horizon among the batches that still have a tombstone.
    pub tombstones_expire: Option<Timestamp>,
}

pub struct RecordFilter {
    keys: KeyMap,
    decompressor: Decompressor,
    /// The producers whose current transaction has a batch that was kept, so that its marker must
    /// be kept too.
    awaiting_marker: BTreeSet<i64>,
}

impl RecordFilter {
    /// The keys borrow from the tails' budget, so the cache shrinks while a pass runs.
    pub fn new(memory: &Memory, key_bytes: usize, max_expanded_bytes: usize) -> Self {
        let keys = KeyMap::new(&memory.tails, key_bytes);
        let decompressor = Decompressor::new(max_expanded_bytes);
        Self { keys, decompressor, awaiting_marker: BTreeSet::new() }
    }

    /// Maps the keys of the records from `from` on. Gives the offset of the first whose key has no
    /// room.
    pub fn map_keys(&mut self, chunk: &Chunk, from: Offset) -> Result<Option<Offset>, Unreadable> {
        let keys = &mut self.keys;
        find(&mut self.decompressor, chunk, from, |offset, record| {
            record.key.is_some_and(|key| !keys.insert(key, offset))
        })
    }

    /// Gives the offset of the first tombstone. It looks before the dirty range too, since a pass
    /// may have stopped inside a batch.
    pub fn find_tombstone(
        &mut self,
        chunk: &Chunk,
        _: Offset,
    ) -> Result<Option<Offset>, Unreadable> {
        find(&mut self.decompressor, chunk, Offset(0), |_, record| record.value.is_none())
    }

    /// Filters batches from the start of `chunk`, until it has made enough output for one call.
    pub fn apply(&mut self, chunk: &Chunk, rules: &Rules) -> Result<Filtered, Unreadable> {
        let mut filtered = Filtered::default();
        for (header, bytes) in batch::split(&chunk.batches) {
            filtered.consumed += bytes.len();
            let aborted = chunk.aborts.of(&header).copied();
            if header.base_offset < rules.mapped_below {
                self.filter_batch(&header, bytes, aborted, rules, &mut filtered)?;
            } else {
                filtered.batches.extend_from_slice(bytes);
                filtered.aborted.extend(aborted.filter(|_| header.is_control()));
                filtered.kept.push(header.offsets());
            }
            if filtered.batches.len() >= MAX_OUTPUT_BYTES {
                break;
            }
        }
        Ok(filtered)
    }

    fn filter_batch(
        &mut self,
        header: &Header,
        bytes: &[u8],
        aborted: Option<AbortedTxn>,
        rules: &Rules,
        filtered: &mut Filtered,
    ) -> Result<(), Unreadable> {
        let codec = header.codec().ok_or(Unreadable)?;
        let plain = batch::expand(header, bytes, &mut self.decompressor).ok_or(Unreadable)?;
        let has_expired =
            header.delete_horizon().is_some_and(|horizon| rules.now.has_reached(horizon));
        // A marker stays while a batch of its transaction does, and then ages as a tombstone.
        let is_marker = header.is_control();
        let is_needed = is_marker && self.awaiting_marker.remove(&header.producer.id);
        filtered.aborted.extend(aborted.filter(|_| is_needed));
        let survives = |record: &Record<'_>| {
            let offset = header.offset_of(record);
            let is_latest = |key| self.keys.get(key).is_none_or(|latest| latest <= offset);
            if is_marker {
                return is_needed || !has_expired;
            }
            let is_live =
                || record.key.is_some_and(is_latest) && (record.value.is_some() || !has_expired);
            aborted.is_none() && (offset >= rules.mapped_below || is_live())
        };
        let mut count = 0;
        let mut has_tombstone = false;
        let mut last = None;
        for record in record::iter(plain).filter(survives) {
            count += 1;
            has_tombstone |= record.value.is_none() || (is_marker && !is_needed);
            last = Some(header.offset_of(&record));
        }
        filtered.kept.extend(last.map(|last| header.base_offset..last.next()));

        let mut kept = *header;
        // A tombstone's time starts only once every record that it deletes has been passed.
        if has_tombstone && header.last_offset() < rules.mapped_below {
            let horizon = header.delete_horizon().unwrap_or(rules.horizon);
            kept.set_delete_horizon(horizon);
            filtered.tombstones_expire =
                filtered.tombstones_expire.into_iter().chain([horizon]).min();
        }
        if count == 0 && !rules.last_batches.contains(&header.last_offset().next()) {
            filtered.has_changed = true;
            return Ok(());
        }
        if header.is_transactional() && !is_marker {
            self.awaiting_marker.insert(header.producer.id);
        }
        if count == header.record_count && kept == *header {
            filtered.batches.extend_from_slice(bytes);
        } else {
            let codec = if count == 0 { Codec::None } else { codec };
            let batch = rebuild(header, kept, record::iter(plain).filter(survives), codec, rules);
            filtered.batches.extend_from_slice(&batch.header.to_bytes());
            filtered.batches.extend_from_slice(&batch.records);
            filtered.has_changed = true;
        }
        Ok(())
    }
}

/// Makes a batch of the `records` that stay. It keeps its offsets and its producer's fields,
/// whatever it loses.
fn rebuild<'a>(
    old: &Header,
    mut new: Header,
    records: impl Iterator<Item = Record<'a>>,
    codec: Codec,
    rules: &Rules,
) -> Batch {
    let mut plain = Vec::new();
    let mut max_timestamp = None;
    let shift = old.base_timestamp.0.wrapping_sub(new.base_timestamp.0);
    new.record_count = 0;
    for record in records {
        max_timestamp = max_timestamp.max(Some(old.timestamp_of(&record)));
        let timestamp_delta = record.timestamp_delta.wrapping_add(shift);
        Record { timestamp_delta, ..record }.encode(&mut plain);
        new.record_count += 1;
    }
    new.max_timestamp = max_timestamp.unwrap_or(old.max_timestamp);
    Batch::compress(new, &plain, codec, rules.levels)
}

/// The offset of the first committed record from `from` on that passes `test`.
fn find(
    decompressor: &mut Decompressor,
    Chunk { batches, aborts }: &Chunk,
    from: Offset,
    mut test: impl FnMut(Offset, &Record<'_>) -> bool,
) -> Result<Option<Offset>, Unreadable> {
    for (header, bytes) in batch::split(batches) {
        if header.last_offset() < from || header.is_control() || aborts.of(&header).is_some() {
            continue;
        }
        let plain = batch::expand(&header, bytes, decompressor).ok_or(Unreadable)?;
        for record in record::iter(plain) {
            let offset = header.offset_of(&record);
            if offset >= from && test(offset, &record) {
                return Ok(Some(offset));
            }
        }
    }
    Ok(None)
}

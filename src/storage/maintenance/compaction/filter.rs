//! Which records compaction keeps, by Kafka's rules. Bytes in, bytes out, and no I/O.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};

use super::chunk::{Chunk, StoredBatch, Unreadable, is_tombstone};
use crate::base::expiry::ExpiryTime;
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::{self, Batch, Header};
use crate::kafka::format::compression::{Codec, Levels};
use crate::kafka::format::reader::{self, RecordReader};
use crate::kafka::format::rewrite::{self, RewriteError};
use crate::kafka::format::transaction::AbortedTxn;
use crate::storage::log::Producers;

/// A call returns once it has made this much output. A batch may grow when it is compressed anew.
const MAX_OUTPUT_BYTES: usize = 256 << 10;
/// What a batch is first allowed to grow by, beside its own size.
const GROWTH_BYTES: usize = 64 << 10;

/// What a pass has decided before it rewrites anything.
pub struct Rules {
    /// The survey has compared the keys of the records before this offset. Later records are left
    /// as they are.
    pub surveyed_below: Offset,
    /// The offset after the pass's last segment. The batch that ends there stays even if it has no
    /// records left, to take consumers to the end.
    pub end: Offset,
    /// Each producer's last batch stays in the same way, since it carries the sequence.
    pub producers: Producers,
    pub now: ExpiryTime,
    /// When the tombstones that this pass is the first to see will expire.
    pub horizon: Timestamp,
    pub levels: Levels,
}

/// The batches that are left of some input.
#[derive(Default)]
pub struct Filtered {
    pub batches: Vec<u8>,
    pub has_changed: bool,
    /// For each batch that still has records, the offsets from its base to the last of them.
    pub kept: Vec<Range<Offset>>,
    /// The index entries that the abort markers among them still need.
    pub aborted: Vec<AbortedTxn>,
    /// The earliest horizon among the batches that still have a tombstone.
    pub tombstones_expire: Option<Timestamp>,
    /// The input that is left for another call.
    pub rest: Chunk,
    /// Set if the next batch needs this much of the memory for codecs, which is more than it had.
    pub needed_bytes: Option<usize>,
}

impl Filtered {
    fn push(&mut self, header: &Header, records: &[u8]) {
        self.batches.extend_from_slice(&header.to_bytes());
        self.batches.extend_from_slice(records);
    }
}

/// Why a batch has not been filtered. Nothing of it has been noted.
enum Stop {
    Unreadable,
    NeedsBytes(usize),
}

/// What is known of the transactions that are open at the filter's place in the log.
#[derive(Clone, Default)]
pub struct OpenTransactions {
    /// The producers whose transaction has a batch that was kept.
    awaiting_marker: BTreeSet<i64>,
    /// Whether the filter has been taken past a segment that may have batches of any producer.
    may_be_incomplete: bool,
}

impl OpenTransactions {
    pub fn skip_unread_segment(&mut self) {
        self.may_be_incomplete = true;
    }

    /// A marker stays while a batch of its transaction does, and then ages as a tombstone. So one
    /// with a delete horizon has been found to be alone by an earlier pass.
    fn needs(&self, marker: &Header) -> bool {
        self.awaiting_marker.contains(&marker.producer.id)
            || (self.may_be_incomplete && marker.delete_horizon().is_none())
    }
}

/// The records of a batch that stay.
#[derive(Default)]
struct Survivors {
    /// A range may span offsets that have no record.
    offsets: Vec<Range<Offset>>,
    count: i32,
    has_tombstone: bool,
    /// The size of all the batch's records when they are not compressed.
    expanded_bytes: usize,
}

#[derive(Default)]
pub struct RecordFilter {
    reader: RecordReader,
    pub transactions: OpenTransactions,
}

impl RecordFilter {
    /// Filters batches from the start of `chunk`, until it has made enough output for one call.
    /// `superseded` is in order, and the caller has reserved `codec_bytes` for codecs.
    pub fn apply(
        &mut self,
        mut chunk: Chunk,
        superseded: &[Range<Offset>],
        rules: &Rules,
        codec_bytes: usize,
    ) -> Result<Filtered, Unreadable> {
        let mut filtered = Filtered::default();
        while filtered.batches.len() < MAX_OUTPUT_BYTES
            && filtered.needed_bytes.is_none()
            && let Some(batch) = chunk.first()
        {
            match self.filter_batch(&batch, superseded, rules, codec_bytes, &mut filtered) {
                Ok(()) => chunk.skip(&batch.header),
                Err(Stop::NeedsBytes(bytes)) => filtered.needed_bytes = Some(bytes),
                Err(Stop::Unreadable) => return Err(Unreadable),
            }
        }
        self.reader.close();
        Ok(Filtered { rest: chunk, ..filtered })
    }

    fn filter_batch(
        &mut self,
        batch: &StoredBatch,
        superseded: &[Range<Offset>],
        rules: &Rules,
        codec_bytes: usize,
        filtered: &mut Filtered,
    ) -> Result<(), Stop> {
        let StoredBatch { header, records, aborted } = batch;
        if header.base_offset >= rules.surveyed_below {
            filtered.push(header, records);
            filtered.aborted.extend(aborted.filter(|_| header.is_control()));
            filtered.kept.push(header.offsets());
            return Ok(());
        }
        let is_needed_marker = header.is_control() && self.transactions.needs(header);
        let survivors = self.survivors(batch, superseded, rules, is_needed_marker)?;

        let mut new = *header;
        // A tombstone's time starts only once every record that it deletes has been passed.
        let horizon = (survivors.has_tombstone && header.last_offset() < rules.surveyed_below)
            .then(|| header.delete_horizon().unwrap_or(rules.horizon));
        horizon.into_iter().for_each(|horizon| new.set_delete_horizon(horizon));
        let stays = survivors.count > 0
            || header.last_offset().next() == rules.end
            || rules.producers.is_last_batch(header);
        if !stays {
            filtered.has_changed = true;
        } else if survivors.count == header.record_count && new == *header {
            filtered.push(header, records);
        } else {
            let rebuilt = self.rebuild(batch, new, &survivors, rules.levels, codec_bytes)?;
            filtered.push(&rebuilt.header, &rebuilt.records);
            filtered.has_changed = true;
        }

        filtered.kept.extend(survivors.offsets.last().map(|last| header.base_offset..last.end));
        filtered.aborted.extend(aborted.filter(|_| is_needed_marker));
        filtered.tombstones_expire = filtered.tombstones_expire.into_iter().chain(horizon).min();
        if header.is_control() {
            self.transactions.awaiting_marker.remove(&header.producer.id);
        } else if stays && header.is_transactional() {
            self.transactions.awaiting_marker.insert(header.producer.id);
        }
        Ok(())
    }

    /// Opens the batch, and decides on each of its records.
    fn survivors(
        &mut self,
        StoredBatch { header, records, aborted }: &StoredBatch,
        superseded: &[Range<Offset>],
        rules: &Rules,
        is_needed_marker: bool,
    ) -> Result<Survivors, Stop> {
        let has_expired =
            header.delete_horizon().is_some_and(|horizon| rules.now.has_reached(horizon));
        let mut ranges = from(superseded, header.base_offset).iter().peekable();
        let mut survivors = Survivors::default();
        let mut has_kept_previous = false;
        self.reader.open(header, records.clone()).map_err(|_| Stop::Unreadable)?;
        let walked = self.reader.for_each_head(|record| {
            let offset = record.offset;
            while ranges.next_if(|range| range.end <= offset).is_some() {}
            let can_expire =
                if header.is_control() { !is_needed_marker } else { is_tombstone(&record) };
            let is_current = header.is_control()
                || (record.key.is_some() && ranges.peek().is_none_or(|range| offset < range.start));
            let is_live = is_current && !(can_expire && has_expired);
            let stays = (header.is_control() || aborted.is_none())
                && (is_live || offset >= rules.surveyed_below);
            survivors.expanded_bytes += record.size;
            if stays {
                match survivors.offsets.last_mut() {
                    Some(last) if has_kept_previous => last.end = offset.next(),
                    _ => survivors.offsets.push(offset..offset.next()),
                }
                survivors.count += 1;
                survivors.has_tombstone |= can_expire;
            }
            has_kept_previous = stays;
            ControlFlow::<()>::Continue(())
        });
        walked.map(|_| survivors).map_err(|_| Stop::Unreadable)
    }

    /// Makes a batch of the survivors of the open one. It keeps its offsets and its producer's
    /// fields, whatever it loses.
    fn rebuild(
        &mut self,
        StoredBatch { header, records, .. }: &StoredBatch,
        new: Header,
        survivors: &Survivors,
        levels: Levels,
        codec_bytes: usize,
    ) -> Result<Batch, Stop> {
        let codec = header.codec().unwrap_or(Codec::None);
        let keep = |offset| {
            from(&survivors.offsets, offset).first().is_some_and(|range| range.start <= offset)
        };
        let mut max_bytes = (2 * header.size() + GROWTH_BYTES).min(batch::MAX_BYTES);
        loop {
            let needed = reader::memory_needed(header, records)
                + rewrite::memory_needed(codec, levels, survivors.expanded_bytes, max_bytes);
            if needed > codec_bytes {
                return Err(Stop::NeedsBytes(needed));
            }
            match rewrite::filter(&mut self.reader, new, levels, max_bytes, keep) {
                Err(RewriteError::TooLarge { .. }) if max_bytes < batch::MAX_BYTES => {
                    max_bytes = (4 * max_bytes).min(batch::MAX_BYTES);
                }
                rebuilt => return rebuilt.map_err(|_| Stop::Unreadable),
            }
        }
    }
}

/// Those of the ordered `ranges` that end after `offset`.
fn from(ranges: &[Range<Offset>], offset: Offset) -> &[Range<Offset>] {
    &ranges[ranges.partition_point(|range| range.end <= offset)..]
}

//! Which records later ones supersede. Batches in, offsets and sorted keys out, and no I/O.
//!
//! The dirty part of the log is read first. Suppose that the table holds two keys, that the clean
//! part is `0:a 1:z`, and that the dirty part is `2:a 3:a 4:b 5:c 6:a`.
//!
//! 1. The table is full after offset 4, with `a→3 b→4`. Any other record of 2 to 4 is superseded,
//!    which is offset 2. The keys become a run.
//! 2. The next table becomes the run `a→6 c→5`.
//! 3. In the clean part, the filter shows that `z` is in neither run. The last run is `a→0`.
//! 4. The merge gives `a→0 a→3 a→6 b→4 c→5`, so offsets 0 and 3 are superseded too.
//!
//! If all the dirty keys fit in one table, the clean keys are looked up in that, and there are no
//! runs.

use std::ops::{ControlFlow, Range};

use super::chunk::{Chunk, StoredBatch, Unreadable, is_tombstone};
use super::findings::{Findings, Outlook};
use super::key_filter::KeyFilter;
use super::keys::{KeyTable, SortedKeys};
use super::memory::PassMemory;
use super::runs::{Corrupt, Merge};
use super::superseded::SupersededWriter;
use crate::base::Offset;
use crate::kafka::format::batch::Header;
use crate::kafka::format::reader::{RecordHead, RecordReader};

/// How much of a key is compared byte for byte. A small batch can expand to a key of gigabytes, so
/// the rest is compared by its SHA-256.
const WHOLE_KEY_BYTES: usize = 4 << 20;

/// What the survey has found so far.
pub struct Losses {
    pub findings: Findings,
    pub superseded: SupersededWriter,
}

impl Losses {
    fn supersede(&mut self, offset: Offset) {
        self.findings.note(offset, Outlook::Changed);
        self.superseded.push(offset..offset.next());
    }
}

/// The part of the log that is being read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Dirty,
    Clean,
}

pub struct Resolver {
    reader: RecordReader,
    /// The batches that have yet to be opened.
    chunk: Chunk,
    /// The batch that `reader` has open, and the offset after its last record so far.
    open: Option<(Header, Offset)>,
    keys: Keys,
}

impl Resolver {
    pub fn new(memory: &PassMemory, dirty: Range<Offset>, findings: Findings) -> Self {
        let keys = Keys {
            memory: memory.clone(),
            part: Part::Dirty,
            dirty_start: dirty.start,
            offsets: dirty,
            table: KeyTable::new(memory.for_keys()),
            spilled: None,
            losses: Losses { findings, superseded: SupersededWriter::new(memory) },
        };
        let reader = RecordReader::with_key_limit(WHOLE_KEY_BYTES);
        Self { reader, chunk: Chunk::default(), open: None, keys }
    }

    pub fn losses(&mut self) -> &mut Losses {
        &mut self.keys.losses
    }

    pub fn table_bytes(&self) -> usize {
        self.keys.table.bytes()
    }

    pub fn begin_chunk(&mut self, chunk: Chunk) {
        assert!(self.chunk.is_empty() && self.open.is_none(), "a chunk was left unfinished");
        self.chunk = chunk;
    }

    /// Reads the chunk to its end, or until the table is full. In that case it gives the offset
    /// after the last record that it has read. The caller then takes the table and calls this again,
    /// or ends the dirty part there.
    pub fn read(&mut self) -> Result<Option<Offset>, Unreadable> {
        let Self { reader, chunk, open, keys } = self;
        loop {
            if let Some((header, next)) = open {
                let stop = reader.for_each_head(|record| {
                    // The superseded ranges would cover the wrong records if offsets went back.
                    if !(*next..=header.last_offset()).contains(&record.offset) {
                        return ControlFlow::Break(Err(Unreadable));
                    }
                    *next = record.offset.next();
                    keys.note_record(header, &record).map_break(|()| Ok(*next))
                })?;
                keys.losses.findings.note_records(header.base_offset..*next);
                if stop.is_some() {
                    return stop.transpose();
                }
                *open = None;
            }
            let Some(batch) = chunk.take_first() else {
                self.close_chunk();
                return Ok(None);
            };
            if keys.note_batch(&batch) {
                reader.open(&batch.header, batch.records)?;
                *open = Some((batch.header, batch.header.base_offset));
            }
        }
    }

    fn close_chunk(&mut self) {
        self.reader.close();
        self.chunk = Chunk::default();
        self.open = None;
    }

    /// Empties the table, which has the keys of the records before `end`, so that they can be
    /// spilled.
    pub fn take_table(&mut self, end: Offset) -> SortedKeys {
        let keys = &mut self.keys;
        if keys.part == Part::Dirty {
            keys.supersede_all_but_table(end);
            let new_filter = || KeyFilter::new(keys.memory.key_filter_bytes());
            let filter = keys.spilled.get_or_insert_with(new_filter);
            // A log's first pass has no clean records to look up.
            if keys.dirty_start > Offset(0) {
                keys.table.iter().for_each(|(key, _)| filter.insert(key));
            }
        }
        std::mem::replace(&mut keys.table, KeyTable::new(keys.memory.for_keys())).into_sorted()
    }

    /// Ends the dirty part at `end`. If any table has been taken, the last must have been too.
    pub fn begin_clean_part(&mut self, end: Offset) {
        self.close_chunk();
        let keys = &mut self.keys;
        assert!(keys.spilled.is_none() || keys.table.bytes() == 0, "dirty keys would be missed");
        keys.supersede_all_but_table(end);
        keys.part = Part::Clean;
        keys.offsets = Offset(0)..keys.dirty_start;
    }

    pub fn into_losses(self) -> Losses {
        self.keys.losses
    }
}

/// All of a [`Resolver`] but its place in the batches.
struct Keys {
    memory: PassMemory,
    part: Part,
    dirty_start: Offset,
    /// The offsets of this part, less those of the dirty tables that have been taken.
    offsets: Range<Offset>,
    table: KeyTable,
    /// The keys of the dirty tables that have been taken, if any has.
    spilled: Option<KeyFilter>,
    losses: Losses,
}

impl Keys {
    /// Notes what a batch's header shows, and says whether its records must be read.
    fn note_batch(&mut self, StoredBatch { header, aborted, .. }: &StoredBatch) -> bool {
        if header.last_offset() < self.offsets.start || header.base_offset >= self.offsets.end {
            return false;
        }
        let has_keys = header.record_count > 0 && !header.is_control();
        let outlook = if has_keys && aborted.is_some() {
            Outlook::Changed
        } else if !has_keys || header.is_transactional() {
            Outlook::Uncertain
        } else {
            Outlook::Unchanged
        };
        self.losses.findings.note(header.base_offset, outlook);
        if header.is_control() && header.record_count > 0 {
            self.losses.findings.note_records(header.offsets());
        }
        has_keys && aborted.is_none()
    }

    /// Breaks if the table is full.
    fn note_record(&mut self, header: &Header, record: &RecordHead<'_>) -> ControlFlow<()> {
        let offset = record.offset;
        if !self.offsets.contains(&offset) {
            return ControlFlow::Continue(());
        }
        if is_tombstone(record) {
            self.losses.findings.note_tombstone(offset, header.delete_horizon());
        }
        let mut has_grown = false;
        let key = record.comparable_key(WHOLE_KEY_BYTES);
        match (key.as_deref(), self.part, &self.spilled) {
            (None, ..) => self.losses.findings.note(offset, Outlook::Changed),
            (Some(key), Part::Dirty, _) => match self.table.insert(key, offset) {
                // Listing each of these would take memory for every record of a hot key.
                Some(earlier) => self.losses.findings.note(earlier, Outlook::Changed),
                None => has_grown = true,
            },
            (Some(key), Part::Clean, None) if self.table.contains(key) => {
                self.losses.supersede(offset);
            }
            (Some(key), Part::Clean, Some(filter)) if filter.may_contain(key) => {
                match self.table.insert(key, offset) {
                    Some(earlier) => self.losses.supersede(earlier),
                    None => has_grown = true,
                }
            }
            (Some(_), Part::Clean, _) => {}
        }
        let is_full = has_grown && self.table.is_full();
        if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Lists the dirty offsets before `end` that the table lacks. Some of those are markers, which
    /// go by other rules.
    fn supersede_all_but_table(&mut self, end: Offset) {
        let mut staying = Vec::from_iter(self.table.iter().map(|(_, offset)| offset));
        staying.sort_unstable();
        let mut from = self.offsets.start;
        for offset in staying {
            self.losses.superseded.push(from..offset);
            from = offset.next();
        }
        self.losses.superseded.push(from..end);
        self.offsets.start = end;
    }
}

/// Finds the keys that are in more than one run.
pub struct RepeatFinder {
    pub merge: Merge,
    pub losses: Losses,
    /// The entry before the merge's next.
    key: Vec<u8>,
    offset: Option<Offset>,
}

impl RepeatFinder {
    pub fn new(merge: Merge, losses: Losses) -> Self {
        Self { merge, losses, key: Vec::new(), offset: None }
    }

    pub fn advance(&mut self) -> Result<(), Corrupt> {
        self.merge.advance(|key, offset| {
            match self.offset.replace(Offset(offset)) {
                Some(earlier) if self.key == key => self.losses.supersede(earlier),
                _ => key.clone_into(&mut self.key),
            }
            true
        })
    }
}

/// The offset of the chunk's first committed tombstone.
pub fn find_tombstone(
    reader: &mut RecordReader,
    mut chunk: Chunk,
) -> Result<Option<Offset>, Unreadable> {
    let mut found = None;
    while found.is_none()
        && let Some(StoredBatch { header, records, aborted }) = chunk.take_first()
    {
        if !header.is_control() && aborted.is_none() {
            reader.open(&header, records)?;
            found = reader.for_each_head(|record| {
                if is_tombstone(&record) {
                    ControlFlow::Break(record.offset)
                } else {
                    ControlFlow::Continue(())
                }
            })?;
        }
    }
    reader.close();
    Ok(found)
}

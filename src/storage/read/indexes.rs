//! Searches in a shard's indexes. An index is its file and then, in an active segment, the entries
//! that are pending. A file that turns out to be wrong is rebuilt from the log.
//!
//! Every caller must keep the segment from being replaced or deleted meanwhile, by holding one of the
//! partition's `maintenance` and `closed_segments` locks.

use std::ops::{ControlFlow, Range, RangeInclusive};
use std::rc::Rc;

use tokio::sync::Mutex;

use super::index_files::{IndexFiles, IndexName, PAGES_PER_READ, charged};
use super::outline::{Outline, Page, entry_bytes};
use super::rebuild::IndexRebuild;
use crate::base::{Offset, Position, Timestamp};
use crate::kafka::format::index;
use crate::kafka::format::transaction::AbortedTxn;
use crate::storage::checkpoint::Checkpointer;
use crate::storage::partition::{Files, Partition, Writer};
use crate::storage::segment::IndexKind;
use crate::storage::segment::scanner::{ExpectedOffset, Gaps, Scanner};
use crate::storage::{StorageError, StoreEnv};

/// A page may be found changed once because its file was rebuilt, and once because it is damaged.
const MOST_CHANGED_PAGES: usize = 2;

pub struct Indexes {
    env: Rc<StoreEnv>,
    files: Rc<Files>,
    checkpointer: Rc<Checkpointer>,
    pub(super) cache: IndexFiles,
    rebuilding: Mutex<()>,
}

impl Indexes {
    pub fn new(env: Rc<StoreEnv>, files: Rc<Files>, checkpointer: Rc<Checkpointer>) -> Self {
        let cache = IndexFiles::new(env.clone(), files.clone());
        Self { env, files, checkpointer, cache, rebuilding: Mutex::new(()) }
    }

    /// The last offset and the position of the last indexed batch that `is_early`, or `None` if
    /// there is none.
    pub(super) async fn last_batch(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
        is_early: impl Fn(Offset, Position) -> bool,
    ) -> Result<Option<(Offset, Position)>, StorageError> {
        let parse = |entry: &[u8]| index::offset_entry(entry, base);
        let is_before = |entry: &[u8]| {
            let (last, position) = parse(entry);
            is_early(last, position)
        };
        let visit = |found: &mut Option<_>, entry: &[u8]| {
            *found = is_before(entry).then(|| parse(entry));
            ControlFlow::Break(())
        };
        let name = IndexName { partition, base, kind: IndexKind::Offset };
        self.walk(name, is_before, |_| true, visit).await
    }

    /// Gives an offset such that no batch of the segment before it has a timestamp from `target`
    /// on. It is at most one index interval and one batch before the first batch that has.
    ///
    /// The time index gets an entry only when the largest timestamp grows, so the entry before
    /// `target` may be any distance back. But it gets that entry together with the next one in the
    /// offset index. For example, if the first time entry from `target` on names offset 900, and the
    /// offset index has 840, 880 and 920, then every timestamp up to 880 is too early.
    pub(super) async fn start_for_time(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
        target: Timestamp,
    ) -> Result<Offset, StorageError> {
        // Batches that are appended during the search are not covered by it.
        let end = partition.log().segment_of(base).next;
        let is_before = |entry: &[u8]| index::time_entry(entry, base).0 < target;
        let visit = |found: &mut Option<Offset>, entry: &[u8]| {
            if is_before(entry) {
                return ControlFlow::Continue(());
            }
            *found = Some(index::time_entry(entry, base).1);
            ControlFlow::Break(())
        };
        let name = IndexName { partition, base, kind: IndexKind::Time };
        let reached = self.walk(name, is_before, |_| true, visit).await?.unwrap_or(end).min(end);
        let indexed = self.last_batch(partition, base, |last, _| last < reached).await?;
        Ok(indexed.map_or(base, |(last, _)| last.next()))
    }

    /// Where the offsets of the segment at `base` skip, among these positions.
    pub(super) async fn gaps(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
        positions: RangeInclusive<Position>,
    ) -> Result<Gaps, StorageError> {
        if partition.log().segment_of(base).has_unlisted_gaps() {
            return Ok(Gaps::Unknown);
        }
        let position = |entry: &[u8]| index::offset_entry(entry, base).1;
        let is_before = |entry: &[u8]| position(entry) < *positions.start();
        let visit = |entries: &mut Vec<u8>, entry: &[u8]| {
            if position(entry) > *positions.end() {
                return ControlFlow::Break(());
            }
            entries.extend(entry);
            ControlFlow::Continue(())
        };
        let name = IndexName { partition, base, kind: IndexKind::Gaps };
        let entries = self.walk(name, is_before, |_| true, visit).await?;
        Ok(Gaps::Listed { base, entries: charged(entries, &self.env.memory.reads) })
    }

    /// A scanner for the whole of the segment at `base`.
    pub async fn scanner_from_start(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
    ) -> Result<Scanner, StorageError> {
        let size = partition.log().segment_of(base).size;
        let gaps = self.gaps(partition, base, Position::START..=size).await?;
        let epochs = partition.epochs.clone();
        Ok(Scanner::new(Position::START, ExpectedOffset::Base(base), gaps, epochs))
    }

    /// The aborted transactions that overlap `offsets`. Each is listed in the segment of its marker,
    /// which may be a later one.
    pub async fn aborted_in(
        &self,
        partition: &Rc<Partition>,
        Range { start, end }: Range<Offset>,
    ) -> Result<Vec<AbortedTxn>, StorageError> {
        let parse = |entry: &[u8]| AbortedTxn::parse(entry.first_chunk().expect("it is whole"));
        let is_before = |entry: &[u8]| parse(entry).marker_offset < start;
        // While one transaction stays open, the search cannot end, however many others abort. It
        // passes over their pages.
        let is_wanted =
            |page: &Page| page.earliest < end || parse(&page.first_entry).last_stable >= end;
        let visit = |(found, is_complete): &mut (Vec<AbortedTxn>, bool), entry: &[u8]| {
            let aborted = parse(entry);
            if aborted.marker_offset >= start {
                found.extend((aborted.first_offset < end).then_some(aborted));
                *is_complete = aborted.last_stable >= end;
            }
            if *is_complete { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let mut all = Vec::new();
        let mut from = start;
        loop {
            let Some(base) = partition.log().next_with_aborts(from) else { return Ok(all) };
            let name = IndexName { partition, base, kind: IndexKind::Aborted };
            let (found, is_complete) = self.walk(name, is_before, is_wanted, visit).await?;
            all.extend(found);
            if is_complete || name.is_active() {
                return Ok(all);
            }
            from = partition.log().segment_of(base).next;
        }
    }

    /// Shows `visit` the entries of an index in order, from the last that `is_before` what is
    /// sought, and gives what it has made of them. Pages that are not wanted are left out.
    async fn walk<T: Default>(
        &self,
        name: IndexName<'_>,
        is_before: impl Fn(&[u8]) -> bool,
        is_wanted: impl Fn(&Page) -> bool,
        visit: impl Fn(&mut T, &[u8]) -> ControlFlow<()>,
    ) -> Result<T, StorageError> {
        let size = entry_bytes(name.kind);
        let visit_all = |found: &mut T, entries: &[u8]| {
            let first = last_before(entries.len() / size, |at| is_before(&entries[at * size..]));
            entries[first * size..].chunks_exact(size).try_for_each(|entry| visit(found, entry))
        };
        let mut changed_pages = 0;
        'again: loop {
            let mut found = T::default();
            let needs_file = name.digest().bytes > 0
                && with_pending(name, |pending| pending.is_empty() || !is_before(pending));
            if needs_file {
                let outline = self.outline(name).await?;
                let pages = outline.pages();
                let first = last_before(pages.len(), |at| is_before(&pages[at].first_entry));
                for number in (first..pages.len()).filter(|number| is_wanted(&pages[*number])) {
                    // Most walks end in their first page. One that goes on may go far.
                    let most = if number == first { 1 } else { PAGES_PER_READ };
                    let run = pages[number..].iter().take(most).take_while(|page| is_wanted(page));
                    let numbers = number..number + run.count();
                    let Some(page) = self.cache.page(name, &outline, numbers).await? else {
                        changed_pages += 1;
                        if changed_pages > MOST_CHANGED_PAGES {
                            return Err(self.unreliable(name));
                        }
                        continue 'again;
                    };
                    if visit_all(&mut found, &page).is_break() {
                        return Ok(found);
                    }
                }
                // Pending entries may have moved to the file during those waits.
                if name.digest() != outline.digest() {
                    continue;
                }
            }
            let _ = with_pending(name, |pending| visit_all(&mut found, pending));
            return Ok(found);
        }
    }

    /// The outline of an index file, which is rebuilt if need be.
    async fn outline(&self, name: IndexName<'_>) -> Result<Rc<Outline>, StorageError> {
        if let Some(outline) = self.cache.outline(name).await? {
            return Ok(outline);
        }
        Box::pin(self.rebuild_if_wrong(name.partition, name.base)).await?;
        // A rebuilt `.txnindex` is gone if its transactions have since lost all their records.
        if !name.partition.log().segment_of(name.base).has_index(name.kind) {
            return Ok(Rc::new(Outline::new(name.kind)));
        }
        self.cache.outline(name).await?.ok_or_else(|| self.unreliable(name))
    }

    fn unreliable(&self, name: IndexName<'_>) -> StorageError {
        let path = self.env.volume.path(&name.path());
        StorageError::Inconsistent { path, what: "does not read back as it was written" }
    }

    /// Writes the indexes of the segment at `base` anew, unless all of them are right.
    pub async fn rebuild_if_wrong(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
    ) -> Result<(), StorageError> {
        let _rebuilding = self.rebuilding.lock().await;
        let segment = *partition.log().segment_of(base);
        let mut wrong = Vec::new();
        for kind in segment.index_kinds() {
            if self.cache.outline(IndexName { partition, base, kind }).await?.is_some() {
                continue;
            } else if segment.indexes[kind].bytes > 0 {
                wrong.push(kind);
            } else {
                // An empty index is never synced, so a power cut may well take it.
                Writer::lock(&self.files, partition).await?.restore_empty_index(base, kind).await?;
            }
        }
        if wrong.is_empty() {
            return Ok(());
        }
        let rebuild = IndexRebuild { env: &self.env, files: &self.files, partition };
        rebuild.run(&segment, wrong.contains(&IndexKind::Aborted), &self.checkpointer).await
    }
}

/// Lends `visit` the entries of an index that are not in its file yet.
fn with_pending<T>(name: IndexName<'_>, visit: impl FnOnce(&[u8]) -> T) -> T {
    let log = name.partition.log();
    visit(if name.is_active() { &log.head.active.pending[name.kind] } else { &[] })
}

/// The last number below `count` that `is_before`, or 0 if none is.
fn last_before(count: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let mut range = 0..count;
    while range.len() > 1 {
        let middle = range.start.midpoint(range.end);
        if is_before(middle) { range.start = middle } else { range.end = middle }
    }
    range.start
}

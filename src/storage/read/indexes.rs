//! A segment's indexes, which are checked before they are believed and rebuilt from the log when
//! they are wrong. The caller keeps the segment from being swapped or deleted meanwhile.

use std::rc::Rc;

use bytes::Bytes;

use crate::base::{Offset, Position, Timestamp};
use crate::disk::{AlignedBuf, Mode};
use crate::kafka::format::transaction::Marker;
use crate::kafka::format::{index, names};
use crate::storage::checkpoint::Record;
use crate::storage::log::Transactions;
use crate::storage::segment::scanner::{Expected, Gaps, Scanner};
use crate::storage::segment::{Active, Digest, IndexKind, Segment};
use crate::storage::{Partition, StorageError, Store};

const SCAN_BYTES: usize = 1 << 20;

impl Store {
    /// Applies `search` to the pending entries of the segment at `base`, then to its file.
    pub async fn search_index<T>(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
        kind: IndexKind,
        search: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<T>, StorageError> {
        {
            let active = &partition.log.borrow().active;
            if active.segment.base == base
                && let Some(found) = search(&active.pending[kind as usize])
            {
                return Ok(Some(found));
            }
        }
        // Without an index a search starts at the segment's first batch, and is only slower.
        let entries = self.index(partition, base, kind).await;
        Ok(entries.inspect_err(|error| partition.complain(error)).ok().and_then(|it| search(&it)))
    }

    /// A scanner at `at` in the segment at `base`, which knows where its offsets skip.
    pub async fn scan(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
        (at, expected): (Position, Expected),
    ) -> Result<Scanner, StorageError> {
        let entries = self.index(partition, base, IndexKind::Gaps).await?;
        Ok(Scanner::new(at, expected, Gaps::of(base, entries), partition.epochs.clone()))
    }

    pub async fn scan_from_start(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
    ) -> Result<Scanner, StorageError> {
        self.scan(partition, base, (Position::START, Expected::Base(base))).await
    }

    pub async fn index(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
        kind: IndexKind,
    ) -> Result<Bytes, StorageError> {
        if partition.log.borrow().segment_of(base).indexes[kind as usize].bytes == 0 {
            return Ok(Bytes::new());
        }
        if let Some(entries) = self.load_index(partition, base, kind).await? {
            return Ok(entries);
        }
        self.rebuild_indexes(partition, base).await?;
        // The transactions that it listed may have lost all their records since.
        if !partition.log.borrow().segment_of(base).has_index(kind) {
            return Ok(Bytes::new());
        }
        self.load_index(partition, base, kind).await?.ok_or_else(|| StorageError::Unexpected {
            path: self.env.volume.path(&partition.path(base, kind.extension())),
            what: "does not read back as it was written",
        })
    }

    /// `None` if the file is not what was written to it.
    async fn load_index(
        &self,
        partition: &Partition,
        base: Offset,
        kind: IndexKind,
    ) -> Result<Option<Bytes>, StorageError> {
        let (digest, may_have_grown) = {
            let log = partition.log.borrow();
            (log.segment_of(base).indexes[kind as usize], log.active.segment.base == base)
        };
        let key = (partition.id, base, kind);
        let entries = match self.indexes.take(&key).filter(|(known, _)| *known == digest) {
            Some((_, entries)) => entries,
            None => {
                let (_turn, len) = (self.files.turn_to_read().await, digest.bytes as usize);
                let buf = AlignedBuf::charged(len, Some(self.env.memory.reads.charge(len)));
                let read = async {
                    let path = partition.path(base, kind.extension());
                    let file = self.env.volume.open(&path, Mode::BUFFERED).await?;
                    let fits = file.opened_len() == digest.bytes || may_have_grown;
                    file.fill(buf, 0, len).await.map(|buf| (buf.share().slice(..len), fits))
                };
                match read.await {
                    Ok((entries, true)) if Digest::of(&entries) == digest => entries,
                    Err(error) if error.is_shortage() => return Err(error.into()),
                    _ => return Ok(None),
                }
            }
        };
        self.indexes.put(key, (digest, entries.clone()));
        Ok(Some(entries))
    }

    /// Writes the indexes of the segment at `base` anew, unless all are right.
    pub async fn rebuild_indexes(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
    ) -> Result<(), StorageError> {
        let _alone = self.rebuilding.lock().await;
        let recorded = *partition.log.borrow().segment_of(base);
        let mut wrong = Vec::new();
        for kind in recorded.index_kinds() {
            match self.load_index(partition, base, kind).await? {
                Some(_) => {}
                // An empty one is never synced, so a power cut may well take it.
                None if recorded.indexes[kind as usize].bytes == 0 => {
                    self.writer(partition).await?.restore_empty_index(base, kind).await?;
                }
                None => wrong.push(kind),
            }
        }
        if wrong.is_empty() {
            return Ok(());
        }
        // A sound `.txnindex` stays, since it may know of markers that a repair has lost.
        let mut transactions = match wrong.contains(&IndexKind::Aborted) {
            true => Some(self.transactions_before(partition, &recorded).await?),
            false => None,
        };
        // Most of the reading is done before appends are held up.
        let mut rebuilt = Active::new(base);
        self.index_batches(partition, &mut rebuilt, &mut transactions).await?;
        let writer = self.writer(partition).await?;
        writer.write().await?;
        self.index_batches(partition, &mut rebuilt, &mut transactions).await?;
        partition.log.borrow_mut().conclude(&mut rebuilt);

        let mut digests = partition.log.borrow().segment_of(base).indexes;
        let gaps = IndexKind::Gaps as usize;
        if recorded.has_unlisted_gaps() {
            rebuilt.pending[gaps] = index::UNLISTED_GAPS.into();
        } else if Digest::of(&rebuilt.pending[gaps]) != digests[gaps] {
            let path = self.env.volume.path(&partition.path(base, names::LOG));
            return Err(StorageError::Unexpected { path, what: "has a batch at the wrong offset" });
        }
        for kind in
            recorded.index_kinds().filter(|it| *it != IndexKind::Aborted || wrong.contains(it))
        {
            let entries = std::mem::take(&mut rebuilt.pending[kind as usize]);
            let path = partition.path(base, kind.extension());
            digests[kind as usize] = Digest::of(&entries);
            match entries.is_empty() && !IndexKind::ALWAYS.contains(&kind) {
                true => self.env.volume.remove(&path).await?,
                false => self.env.volume.replace(&path, entries.into()).await?,
            }
        }
        tracing::warn!("{}: rebuilt the indexes of the segment at offset {base}", partition.name);
        partition.log.borrow_mut().segment_of_mut(base).indexes = digests;
        self.checkpoints.push(&Record::Reindexed(partition.id, base, digests));
        self.mark_unrecorded(partition);
        drop(writer);
        self.checkpoints.commit().await
    }

    /// Those that were open when `segment` began.
    async fn transactions_before(
        &self,
        partition: &Partition,
        segment: &Segment,
    ) -> Result<Transactions, StorageError> {
        let base_of = |offset| partition.log.borrow().segment_of(offset).base;
        let (mut transactions, mut base) =
            (Some(Transactions::default()), base_of(segment.open_from));
        while base < segment.base {
            self.index_batches(partition, &mut Active::new(base), &mut transactions).await?;
            base = partition.log.borrow().segment_of(base).next;
        }
        Ok(transactions.unwrap_or_default())
    }

    /// Feeds `rebuilt` the batches that it lacks, as far as the index files are meant to reach.
    async fn index_batches(
        &self,
        partition: &Partition,
        rebuilt: &mut Active,
        transactions: &mut Option<Transactions>,
    ) -> Result<(), StorageError> {
        let (base, from) = (rebuilt.segment.base, rebuilt.end());
        let mut extent = partition.extent(base);
        let (gaps, interval) = {
            let log = partition.log.borrow();
            if log.active.segment.base == base {
                extent.end = log.active.indexed_on_disk.min(log.marks.written.position);
            }
            let gaps = if log.segment_of(base).has_gaps() { Gaps::Unknown } else { Gaps::None };
            (gaps, log.config.index_interval_bytes)
        };
        let _turn = self.files.turn_to_read().await;
        let file = self.files.log(partition, base).await?;
        let mut scanner = Scanner::new(
            from.position,
            Expected::Base(from.offset),
            gaps,
            partition.epochs.clone(),
        );
        let budget = &self.env.memory.reads;
        while let Some(header) = scanner.next(&file, extent, SCAN_BYTES, budget).await? {
            if let Some(transactions) = transactions {
                let marker = Marker::of(&header, &scanner.records_of(&header));
                rebuilt.note_aborted(transactions.record(&header, marker, Timestamp::NONE));
            }
            rebuilt.append(&header, interval);
        }
        Ok(())
    }
}

//! Looking things up in a segment's indexes, which are checked before they are believed and
//! rebuilt from the log when they are wrong.

use std::rc::Rc;

use bytes::Bytes;

use super::checkpoint::Record;
use super::log::{Active, Digest, IndexKind};
use super::scanner::{Expected, Scanner};
use super::{Partition, StorageError, Store};
use crate::disk::Mode;
use crate::format::Offset;

const SCAN_BYTES: usize = 1 << 20;

impl Store {
    /// Applies `search` to the pending entries of the segment at `base`, then to its file.
    pub(super) async fn search_index<T>(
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
        if let Some(entries) = self.load_index(partition, base, kind).await? {
            return Ok(search(&entries));
        }
        // Without an index a search starts at the segment's first batch, and is only slower.
        match self.rebuild_indexes(partition, base).await {
            Ok(()) => Ok(self.load_index(partition, base, kind).await?.and_then(|it| search(&it))),
            Err(error) => {
                partition.complain(&error);
                Ok(None)
            }
        }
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
        let cached = match self.indexes.take(&key).filter(|(known, ..)| *known == digest) {
            Some(cached) => cached,
            None => {
                let _turn = self.files.turn_to_read().await;
                let charge = self.env.memory.reads.charge(digest.bytes as usize);
                let read = async {
                    let path = partition.path(base, kind.extension());
                    let file = self.env.volume.open(&path, Mode::BUFFERED).await?;
                    let is_too_long = file.opened_len() > digest.bytes && !may_have_grown;
                    file.read(0..digest.bytes + u64::from(is_too_long)).await
                };
                match read.await {
                    Ok(entries) if Digest::of(&entries) == digest => (digest, entries, charge),
                    Err(error) if error.is_shortage() => return Err(error.into()),
                    _ => return Ok(None),
                }
            }
        };
        let entries = cached.1.clone();
        self.indexes.put(key, cached);
        Ok(Some(entries))
    }

    /// Writes both indexes of the segment at `base` anew, unless both are right.
    pub(super) async fn rebuild_indexes(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
    ) -> Result<(), StorageError> {
        let _alone = self.rebuilding.lock().await;
        let mut all_right = true;
        for kind in IndexKind::BOTH {
            all_right &= self.load_index(partition, base, kind).await?.is_some();
        }
        if all_right {
            return Ok(());
        }
        // Most of the reading is done before appends are held up.
        let mut rebuilt = Active::new(base);
        self.index_batches(partition, &mut rebuilt).await?;
        let writer = self.writer(partition).await?;
        writer.write().await?;
        self.index_batches(partition, &mut rebuilt).await?;
        {
            let active = &mut partition.log.borrow_mut().active;
            if active.segment.base != base {
                rebuilt.index_max_timestamp();
            } else if active.pending[IndexKind::Time as usize].is_empty() {
                rebuilt.index_max_timestamp();
                active.follow(&rebuilt);
            }
        }

        let digests = rebuilt.pending.each_ref().map(|entries| Digest::of(entries));
        for (kind, entries) in IndexKind::BOTH.into_iter().zip(rebuilt.pending) {
            self.env
                .volume
                .replace(&partition.path(base, kind.extension()), entries.into())
                .await?;
        }
        tracing::warn!("{}: rebuilt the indexes of the segment at offset {base}", partition.name);
        {
            let mut log = partition.log.borrow_mut();
            log.segment_of_mut(base).indexes = digests;
            match log.active.segment.base == base {
                true => self.mark_unrecorded(partition),
                false => {
                    self.checkpoints.push(&Record::Closed(partition.id, *log.segment_of(base)))
                }
            }
        }
        self.checkpoints.commit().await
    }

    /// Feeds `rebuilt` the batches that it lacks, as far as the index files are meant to reach.
    async fn index_batches(
        &self,
        partition: &Partition,
        rebuilt: &mut Active,
    ) -> Result<(), StorageError> {
        let (base, from) = (rebuilt.segment.base, rebuilt.end());
        let mut extent = partition.extent(base);
        let interval = {
            let log = partition.log.borrow();
            if log.active.segment.base == base {
                extent.end = log.active.indexed_on_disk.min(log.marks.written.position);
            }
            log.config.index_interval_bytes
        };
        let _turn = self.files.turn_to_read().await;
        let file = self.files.log(partition, base).await?;
        let mut scanner = Scanner::new(from.position, Expected::Base(from.offset));
        let budget = &self.env.memory.reads;
        while let Some(header) = scanner.next(&file, extent, SCAN_BYTES, budget).await? {
            rebuilt.append(&header, interval);
        }
        Ok(())
    }
}

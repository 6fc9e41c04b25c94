//! A shard's cache of index files. Each file is checked against its recorded digest when it is
//! loaded, and rebuilt from the log if it is wrong.
//!
//! Every caller must keep the segment from being replaced or deleted meanwhile, by holding one of the
//! partition's `maintenance` and `closed_segments` locks.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Mutex;

use super::rebuild::IndexRebuild;
use crate::base::lru::LruCache;
use crate::base::{Offset, PartitionId, Position};
use crate::disk::{AlignedBuf, Mode};
use crate::kafka::format::transaction::AbortedTxn;
use crate::storage::checkpoint::Checkpointer;
use crate::storage::partition::{Files, Partition, Writer};
use crate::storage::segment::scanner::{ExpectedOffset, Gaps, Scanner};
use crate::storage::segment::{Digest, IndexKind};
use crate::storage::{StorageError, StoreEnv};

const MAX_CACHED: usize = 1024;
const KEPT_FOR: Duration = Duration::from_secs(60);

pub struct Indexes {
    env: Rc<StoreEnv>,
    files: Rc<Files>,
    checkpointer: Rc<Checkpointer>,
    /// By partition, segment base and kind. The digest shows whether an entry is out of date.
    cache: LruCache<(PartitionId, Offset, IndexKind), (Digest, Bytes)>,
    rebuilding: Mutex<()>,
}

impl Indexes {
    pub fn new(env: Rc<StoreEnv>, files: Rc<Files>, checkpointer: Rc<Checkpointer>) -> Self {
        Self {
            env,
            files,
            checkpointer,
            cache: LruCache::new(MAX_CACHED),
            rebuilding: Mutex::new(()),
        }
    }

    /// Applies `search` to the pending entries of the segment at `base`, and then to its index file.
    pub async fn search<T>(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
        kind: IndexKind,
        search: impl Fn(&[u8]) -> Option<T>,
    ) -> Option<T> {
        if partition.log().active().base == base
            && let Some(found) = search(&partition.log().head.active.pending[kind])
        {
            return Some(found);
        }
        // Without its index, a search starts at the segment's first batch, and is only slower.
        let entries = self.entries(partition, base, kind).await;
        search(&entries.inspect_err(|error| partition.warn(error)).ok()?)
    }

    /// A scanner at the position `at` in the segment at `base`, which knows where offsets skip.
    pub async fn scanner(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
        at: Position,
        expected: ExpectedOffset,
    ) -> Result<Scanner, StorageError> {
        let entries = self.entries(partition, base, IndexKind::Gaps).await?;
        Ok(Scanner::new(at, expected, Gaps::of(base, entries), partition.epochs.clone()))
    }

    pub async fn scanner_from_start(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
    ) -> Result<Scanner, StorageError> {
        self.scanner(partition, base, Position::START, ExpectedOffset::Base(base)).await
    }

    /// The aborted transactions that overlap `offsets`. Each is listed in the segment of its marker,
    /// which may be a later one.
    pub async fn aborted_in(
        &self,
        partition: &Rc<Partition>,
        Range { start: mut from, end }: Range<Offset>,
    ) -> Result<Vec<AbortedTxn>, StorageError> {
        let kind = IndexKind::Aborted;
        let mut found = Vec::new();
        loop {
            let Some(base) = partition.log().next_with_aborts(from) else { return Ok(found) };
            let stored = self.entries(partition, base, kind).await?;
            let log = partition.log();
            // Pending entries may have moved to the file during that wait.
            if stored.len() as u64 != log.segment_of(base).indexes[kind].bytes {
                continue;
            }
            let is_active = base == log.active().base;
            let pending = if is_active { &log.head.active.pending[kind][..] } else { &[] };
            for entry in
                AbortedTxn::all_from(&stored, from).chain(AbortedTxn::all_from(pending, from))
            {
                found.extend((entry.first_offset < end).then_some(entry));
                if entry.last_stable >= end {
                    return Ok(found);
                }
            }
            if is_active {
                return Ok(found);
            }
            from = log.segment_of(base).next;
        }
    }

    /// The contents of an index file, rebuilt if need be.
    async fn entries(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
        kind: IndexKind,
    ) -> Result<Bytes, StorageError> {
        if partition.log().segment_of(base).indexes[kind].bytes == 0 {
            return Ok(Bytes::new());
        }
        if let Some(entries) = self.load(partition, base, kind).await? {
            return Ok(entries);
        }
        self.rebuild_if_wrong(partition, base).await?;
        // A rebuilt `.txnindex` is gone if its transactions have since lost all their records.
        if !partition.log().segment_of(base).has_index(kind) {
            return Ok(Bytes::new());
        }
        self.load(partition, base, kind).await?.ok_or_else(|| StorageError::Inconsistent {
            path: self.env.volume.path(&partition.path(base, kind.extension())),
            what: "does not read back as it was written",
        })
    }

    /// Gives `None` if the file does not hold what was written to it.
    async fn load(
        &self,
        partition: &Partition,
        base: Offset,
        kind: IndexKind,
    ) -> Result<Option<Bytes>, StorageError> {
        let digest = partition.log().segment_of(base).indexes[kind];
        let may_have_grown = partition.log().active().base == base;
        let key = (partition.id, base, kind);
        let entries = match self.cache.take(&key).filter(|(cached, _)| *cached == digest) {
            Some((_, entries)) => entries,
            None => {
                let _permit = self.files.read_permit().await;
                let len = digest.bytes as usize;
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
        self.cache.put(key, (digest, entries.clone()));
        Ok(Some(entries))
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
            if self.load(partition, base, kind).await?.is_some() {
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

    /// Frees the index that has gone unused longest. Says whether there was one.
    pub(super) fn drop_oldest(&self) -> bool {
        self.cache.drop_oldest()
    }

    pub(super) fn drop_unused(&self) {
        self.cache.drop_older_than(KEPT_FOR);
    }
}

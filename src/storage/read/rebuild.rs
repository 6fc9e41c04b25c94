//! Rebuilding a segment's index files from its batches, while the partition is being served.

use std::rc::Rc;

use crate::base::{Offset, Timestamp};
use crate::kafka::format::transaction::Marker;
use crate::kafka::format::{index, names};
use crate::storage::checkpoint::{CheckpointRecord, Checkpointer};
use crate::storage::log::Transactions;
use crate::storage::partition::{Files, Partition, Writer};
use crate::storage::segment::scanner::{ExpectedOffset, Gaps, Scanner};
use crate::storage::segment::{ActiveSegment, Digest, IndexKind, Segment};
use crate::storage::{StorageError, StoreEnv};

const READ_BYTES: usize = 1 << 20;

pub struct IndexRebuild<'a> {
    pub env: &'a StoreEnv,
    pub files: &'a Files,
    pub partition: &'a Rc<Partition>,
}

impl IndexRebuild<'_> {
    /// Replaces the index files of `segment`. Its `.txnindex` is replaced only `with_aborted`: a
    /// sound one may know of markers that a repair has lost.
    pub async fn run(
        &self,
        segment: &Segment,
        with_aborted: bool,
        checkpointer: &Checkpointer,
    ) -> Result<(), StorageError> {
        let Self { env, files, partition } = *self;
        let base = segment.base;
        let mut transactions = None;
        if with_aborted {
            transactions = Some(self.transactions_before(segment).await?);
        }
        // Most of the reading is done before the writer is locked, since that holds up commits.
        let mut rebuilt = ActiveSegment::new(base);
        self.index_batches(&mut rebuilt, transactions.as_mut()).await?;
        let writer = Writer::lock(files, partition).await?;
        writer.write().await?;
        self.index_batches(&mut rebuilt, transactions.as_mut()).await?;
        if self.has_pending_entry_without_time(base) {
            rebuilt.index_max_timestamp();
        }
        partition.log_mut().finish_rebuild(&mut rebuilt);

        let mut digests = partition.log().segment_of(base).indexes;
        if segment.has_unlisted_gaps() {
            rebuilt.pending[IndexKind::Gaps] = index::UNLISTED_GAPS.into();
        } else if Digest::of(&rebuilt.pending[IndexKind::Gaps]) != digests[IndexKind::Gaps] {
            let path = env.volume.path(&partition.path(base, names::LOG));
            return Err(StorageError::Inconsistent {
                path,
                what: "has a batch at the wrong offset",
            });
        }
        for kind in segment.index_kinds().filter(|kind| *kind != IndexKind::Aborted || with_aborted)
        {
            let entries = std::mem::take(&mut rebuilt.pending[kind]);
            let path = partition.path(base, kind.extension());
            digests[kind] = Digest::of(&entries);
            if entries.is_empty() && !IndexKind::ALWAYS.contains(&kind) {
                env.volume.remove(&path).await?;
            } else {
                env.volume.replace(&path, entries.into()).await?;
            }
        }
        tracing::warn!("{}: rebuilt the indexes of the segment at offset {base}", partition.name);
        partition.log_mut().reindexed(base, digests);
        checkpointer.push(CheckpointRecord::Reindexed(partition.id, base, digests));
        checkpointer.mark_dirty(partition);
        drop(writer);
        checkpointer.commit().await
    }

    /// Whether the first pending entry of the offset index came without one in the time index. It
    /// then relies on the file's last time entry, which a clean stop may have added and which
    /// look-ups by time need.
    fn has_pending_entry_without_time(&self, base: Offset) -> bool {
        let log = self.partition.log();
        let pending = &log.head.active.pending;
        let offsets = &pending[IndexKind::Offset];
        let times = &pending[IndexKind::Time];
        log.active().base == base
            && !offsets.is_empty()
            && !times.is_empty()
            && index::offset_entry(offsets, base).0 < index::time_entry(times, base).1
    }

    /// Works out the transactions that were open when `segment` began, from the segments before it.
    async fn transactions_before(&self, segment: &Segment) -> Result<Transactions, StorageError> {
        let mut transactions = Transactions::default();
        let mut base = self.partition.log().segment_of(segment.open_from).base;
        while base < segment.base {
            self.index_batches(&mut ActiveSegment::new(base), Some(&mut transactions)).await?;
            base = self.partition.log().segment_of(base).next;
        }
        Ok(transactions)
    }

    /// Feeds `rebuilt` the batches that it lacks, as far as the index files are meant to reach.
    async fn index_batches(
        &self,
        rebuilt: &mut ActiveSegment,
        mut transactions: Option<&mut Transactions>,
    ) -> Result<(), StorageError> {
        let base = rebuilt.segment.base;
        let (extent, gaps, interval) = {
            let log = self.partition.log();
            let mut extent = log.extent(base);
            if log.active().base == base {
                extent.end = log.head.active.indexed_on_disk().min(log.marks().written().position);
            }
            let gaps = if log.segment_of(base).has_gaps() { Gaps::Unknown } else { Gaps::None };
            (extent, gaps, log.config().index_interval_bytes)
        };
        let _permit = self.files.read_permit().await;
        let file = self.files.log(self.partition, base).await?;
        let from = rebuilt.end();
        let epochs = self.partition.epochs.clone();
        let mut scanner =
            Scanner::new(from.position, ExpectedOffset::Base(from.offset), gaps, epochs);
        let budget = &self.env.memory.reads;
        while let Some(header) = scanner.next(&file, extent, READ_BYTES, budget).await? {
            if let Some(transactions) = &mut transactions {
                let marker = Marker::of(&header, &scanner.records_of(&header));
                rebuilt.note_aborted(transactions.record(&header, marker, Timestamp::NONE));
            }
            rebuilt.append(&header, interval);
        }
        Ok(())
    }
}

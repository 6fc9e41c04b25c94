//! Reading what is committed: as far as the last stable offset, with the aborted transactions that
//! the reader must pass over.

use std::ops::Range;
use std::rc::Rc;

use super::{Fetched, Limit};
use crate::base::Offset;
use crate::kafka::format::transaction::Aborted;
use crate::storage::segment::IndexKind;
use crate::storage::{Partition, ReadError, StorageError, Store};

impl Store {
    pub async fn read_committed(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        offset: Offset,
        limit: Limit,
    ) -> Result<Fetched, ReadError> {
        self.read_listing_aborts(partition, offset..partition.bounds()?.last_stable, limit).await
    }

    /// Past the last stable offset, it also gives the batches of transactions that are still open.
    pub async fn read_listing_aborts(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        offsets: Range<Offset>,
        limit: Limit,
    ) -> Result<Fetched, ReadError> {
        loop {
            let generation = partition.generation.get();
            let mut fetched = self.read_within(partition, offsets.clone(), limit).await?;
            if fetched.bytes == 0 {
                return Ok(fetched);
            }
            if partition.log.borrow().next_with_aborts(offsets.start).is_some() {
                let _files_stay = partition.closed_files.read().await;
                let listed = self.aborted_in(partition, offsets.start..fetched.next).await;
                let listed = listed.map_err(ReadError::from);
                fetched.aborted = listed.inspect_err(|error| partition.note_failure(error))?;
            }
            // Otherwise an aborted record may have gone since it was read, and its entry with it.
            if partition.generation.get() == generation {
                return Ok(fetched);
            }
        }
    }

    /// The aborted transactions that overlap `offsets`. The caller keeps the closed segments in place.
    pub(in crate::storage) async fn aborted_in(
        &self,
        partition: &Rc<Partition>,
        Range { start: mut from, end }: Range<Offset>,
    ) -> Result<Vec<Aborted>, StorageError> {
        let (mut found, kind) = (Vec::new(), IndexKind::Aborted);
        loop {
            let Some(base) = partition.log.borrow().next_with_aborts(from) else { break };
            let stored = self.index(partition, base, kind).await?;
            let log = partition.log.borrow();
            let (segment, active) = (log.segment_of(base), &log.active);
            // Pending entries may have moved to the file meanwhile.
            if stored.len() as u64 != segment.indexes[kind as usize].bytes {
                continue;
            }
            let is_active = base == active.segment.base;
            let pending = if is_active { &active.pending[kind as usize][..] } else { &[] };
            for entry in Aborted::all_from(&stored, from).chain(Aborted::all_from(pending, from)) {
                found.extend((entry.first < end).then_some(entry));
                if entry.stable >= end {
                    return Ok(found);
                }
            }
            if is_active {
                break;
            }
            from = segment.next;
        }
        Ok(found)
    }
}

//! Finding a record by its timestamp: the segment by its record, the place by its time index.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::Limit;
use crate::format::batch;
use crate::format::compression::Decompressor;
use crate::format::{Offset, Timestamp, index, names, record};
use crate::storage::log::IndexKind;
use crate::storage::{Partition, ReadError, StorageError, Store};

const STEP: Limit = Limit { bytes: 128 << 10, at_least_one: true };
const WAIT_FOR_MEMORY: Duration = Duration::from_millis(5);

impl Store {
    /// The first visible record whose timestamp is at or after `target`.
    pub async fn find_time(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        target: Timestamp,
        decompressor: &RefCell<Decompressor>,
    ) -> Result<Option<(Timestamp, Offset)>, ReadError> {
        let files_stay = partition.closed_files.read().await;
        let end = partition.bounds()?.high_watermark;
        let holder = partition.log.borrow().max_timestamps().find(|(_, max)| *max >= target);
        let Some((base, _)) = holder else { return Ok(None) };
        let floor = |entries: &[u8]| index::time_floor(entries, base, target);
        let entry = self.search_index(partition, base, IndexKind::Time, floor).await?;
        drop(files_stay);

        // The entry gives the last offset of a batch, whose earlier records count too.
        let mut next = entry.map_or(base, |(_, offset)| offset);
        while next < end {
            let start = partition.bounds()?.start;
            next = next.max(start);
            let fetched = match self.read(partition, next, STEP).await {
                // Retention has overtaken the search.
                Err(ReadError::OutOfRange(_)) => continue,
                fetched => fetched?,
            };
            if fetched.bytes == 0 {
                tokio::time::sleep(WAIT_FOR_MEMORY).await;
            }
            let (bytes, mut decompressor) = (fetched.pieces.concat(), decompressor.borrow_mut());
            for (header, batch) in batch::split(&bytes).filter(|it| it.0.max_timestamp >= target) {
                let Some(plain) = batch::expand(&header, batch, &mut decompressor) else {
                    let path = self.env.volume.path(&partition.path(base, names::LOG));
                    let what = "has a batch that expands beyond sapwood.batch.expanded.max.bytes";
                    return Err(StorageError::Unexpected { path, what }.into());
                };
                let mut records =
                    record::iter(plain).map(|it| (header.timestamp_of(&it), header.offset_of(&it)));
                if let Some(found) =
                    records.find(|(time, offset)| *time >= target && *offset >= start)
                {
                    return Ok(Some(found));
                }
            }
            next = fetched.next;
        }
        Ok(None)
    }
}

//! Where a response's records came from, so that its connection can free them and read them again.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use crate::base::PartitionId;
use crate::broker::shard::Shard;
use crate::storage::{Origin, SlowRead};

/// Where the records are stored that a response carries from one partition.
#[derive(Clone, Copy)]
pub struct RecordSource {
    pub(super) id: PartitionId,
    pub(super) owner: usize,
    pub(super) origin: Origin,
}

impl RecordSource {
    /// Asks compaction to keep the records' file for a while. Gives `None` if the topic is gone.
    pub fn begin_slow_read(self, shard: &Shard) -> Option<SlowRead> {
        let catalog = shard.catalog();
        let partition = catalog.topic_by_id(self.id.topic)?.partition(self.id.index)?;
        Some(self.origin.begin_slow_read(partition.status.clone()))
    }

    /// The bytes in `range` of those records, which the caller must check against what it had. It
    /// waits for memory, and the pieces count against the budget for reads. Gives `None` if their
    /// file is gone or cannot be read.
    pub async fn read_again(self, shard: &Rc<Shard>, range: Range<usize>) -> Option<Vec<Bytes>> {
        let Self { id, owner, origin } = self;
        let reading = shard.ask(owner, async move |owner| {
            let partition = owner.store.partition(id)?;
            origin.read_again(&owner.store.reader, &partition, range).await
        });
        reading.await?
    }
}

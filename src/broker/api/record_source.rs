//! Where a response's records came from, so that its connection can free them and read them again.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use crate::base::PartitionId;
use crate::broker::shard::Shard;
use crate::storage::Origin;

/// Where the records are stored that a response carries from one partition.
#[derive(Clone, Copy)]
pub struct RecordSource {
    pub(super) id: PartitionId,
    pub(super) owner: usize,
    pub(super) origin: Origin,
}

impl RecordSource {
    /// The bytes in `range` of those records. It waits for memory, and the pieces count against the
    /// budget for reads. Gives `None` if they have been deleted or compacted, or cannot be read.
    pub async fn read_again(self, shard: &Rc<Shard>, range: Range<usize>) -> Option<Vec<Bytes>> {
        let Self { id, owner, origin } = self;
        let reading = shard.ask(owner, async move |owner| {
            let partition = owner.store.partition(id)?;
            origin.read_again(&owner.store.reader, &partition, range).await
        });
        reading.await?
    }
}

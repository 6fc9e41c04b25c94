//! The part of a fetch that runs on each partition's shard: reading, and subscribing to appends.

use std::sync::Arc;

use crate::base::memory::{Budget, Charge};
use crate::base::{Offset, PartitionId};
use crate::broker::api::scatter::owned_partition;
use crate::broker::shard::Shard;
use crate::kafka::protocol::ErrorCode;
use crate::storage::{Bounds, Fetched, Isolation, ReadError, ReadLimit, ReadySet, Subscription};

/// Responses shrink to this as they pile up. A socket's own buffer can take the whole of one.
const SMALLEST_LIMIT_BYTES: usize = 64 << 10;

/// What one round reads of one partition.
#[derive(Clone, Copy)]
pub struct PartitionQuery {
    pub id: PartitionId,
    /// The offset that the consumer asked for.
    pub offset: Offset,
    /// The offset to read from, which is after what earlier rounds have kept.
    pub next: Offset,
    /// The bytes that earlier rounds have kept. They count against `max_bytes`.
    pub kept_bytes: usize,
    pub max_bytes: usize,
    /// The partition's slot in the fetch session, if there is a session.
    pub slot: Option<usize>,
}

/// What one round has found in one partition.
pub struct PartitionRead {
    pub id: PartitionId,
    pub bounds: Bounds,
    /// Whether a size limit, a segment's end or a lack of memory stopped the read short.
    pub is_behind: bool,
    pub fetched: Fetched,
    /// It is `None` if nothing needs to hear of the partition's next append.
    pub subscription: Option<Arc<Subscription>>,
    /// Fetched bytes count against the budget for responses from the moment that they are read.
    _charge: Option<Charge>,
}

/// One round of a fetch, as it is sent to each shard that owns some of the partitions.
#[derive(Clone)]
pub struct RoundReader {
    pub isolation: Isolation,
    /// This shard's share of the response.
    pub max_bytes: usize,
    /// The budget for responses on the connection's shard.
    pub budget: Arc<Budget>,
    pub ready_set: Arc<ReadySet>,
    /// The one subscription for all the partitions that only count bytes. It is made on first use.
    pub shared_subscription: Option<Arc<Subscription>>,
}

impl RoundReader {
    pub async fn read_all(
        mut self,
        shard: &Shard,
        queries: Vec<PartitionQuery>,
    ) -> Vec<Result<PartitionRead, ErrorCode>> {
        let free = self.budget.limit().saturating_sub(self.budget.used());
        let max_bytes = self.max_bytes.min((free / 2).max(SMALLEST_LIMIT_BYTES));
        let mut total: usize = queries.iter().map(|query| query.kept_bytes).sum();
        let mut reads = Vec::with_capacity(queries.len());
        for query in queries {
            let limit = if self.budget.has_room() {
                let own_room = query.max_bytes.saturating_sub(query.kept_bytes);
                let bytes = own_room.min(max_bytes.saturating_sub(total));
                ReadLimit { bytes, at_least_one: total == 0 }
            } else {
                ReadLimit { bytes: 0, at_least_one: false }
            };
            let read = self.read(shard, query, limit).await;
            let bytes = read.as_ref().map_or(0, |read| read.fetched.bytes);
            total += bytes;
            shard.store.reader.throttle.yield_after(bytes).await;
            reads.push(read);
        }
        reads
    }

    async fn read(
        &mut self,
        shard: &Shard,
        PartitionQuery { id, offset, next, kept_bytes, slot, .. }: PartitionQuery,
        limit: ReadLimit,
    ) -> Result<PartitionRead, ErrorCode> {
        let partition = owned_partition(shard, id)?;
        let code = |error: ReadError| ErrorCode::from(&error);
        let fetched = match self.isolation {
            Isolation::ReadUncommitted => shard.store.reader.read(&partition, next, limit).await,
            Isolation::ReadCommitted => {
                Box::pin(shard.store.reader.read_committed(&partition, next, limit)).await
            }
        };
        let fetched = fetched.map_err(code)?;

        // There is no await from here on, so an append shows either in `bounds` or to the
        // subscription.
        let bounds = partition.bounds().map_err(|error| code(error.into()))?;
        if kept_bytes > 0 && offset < bounds.start {
            // What was kept has been deleted while the fetch waited.
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        let is_behind = fetched.next < bounds.end_for(self.isolation);
        let bytes = kept_bytes + fetched.bytes;
        if bytes > 0 {
            self.ready_set.count(bytes);
        }
        let subscription = if is_behind {
            None
        } else if bytes == 0 && slot.is_some() {
            // The partition is idle, and the session will not read it again until it is ready.
            Some(self.ready_set.subscription(slot))
        } else if self.ready_set.wants_more() {
            let new = || self.ready_set.subscription(None);
            Some(self.shared_subscription.get_or_insert_with(new).clone())
        } else {
            None
        };
        if let Some(subscription) = &subscription {
            partition.subscribe(subscription);
        }
        let _charge = (fetched.bytes > 0).then(|| self.budget.charge(fetched.bytes));
        Ok(PartitionRead { id, bounds, is_behind, fetched, subscription, _charge })
    }
}

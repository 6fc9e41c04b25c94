//! The part of a fetch that runs on each partition's shard: reading, and subscribing to appends.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use crate::base::memory::{Budget, Charge};
use crate::base::{Offset, PartitionId};
use crate::broker::api::scatter::owned_partition;
use crate::broker::shard::Shard;
use crate::kafka::protocol::ErrorCode;
use crate::storage::{
    Backlog, Bounds, Fetched, Isolation, Partition, ReadError, ReadLimit, ReadQuery, ReadySet,
    Subscription,
};

/// How many of a fetch's partitions a shard reads from disk at one time.
const READS_AT_ONCE: usize = 32;
/// A shard turns to its other work after this many partitions of a fetch.
const PARTITIONS_PER_TURN: usize = 1024;

/// What one round reads of one partition.
#[derive(Clone, Copy)]
pub struct PartitionQuery {
    pub id: PartitionId,
    /// The offset that the consumer asked for.
    pub offset: Offset,
    /// The offset to read from, which is after what earlier rounds have kept.
    pub next: Offset,
    /// The bytes that earlier rounds have kept.
    pub kept_bytes: usize,
    /// What is left of the partition's limit after those.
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
    /// It is set if the partition has batches that a further read could get.
    pub unread: Option<Box<Unread>>,
    /// It is `None` if nothing needs to hear of the partition's next append.
    pub subscription: Option<Arc<Subscription>>,
    /// Batches from a tail count against the budget for responses from the moment that they are
    /// read. It is `None` for others, whose pieces count against the budget for reads.
    pub charge: Option<Charge>,
}

/// Batches that are on disk, or for which there was no memory.
pub struct Unread {
    pub owner: usize,
    pub query: PartitionQuery,
    pub backlog: Backlog,
}

pub type ReadOutcome = Result<PartitionRead, ErrorCode>;

/// One round of a fetch, as it is sent to each shard that owns some of the partitions.
#[derive(Clone)]
pub struct RoundReader {
    pub isolation: Isolation,
    /// This shard's share of the response, for what is in its tails.
    pub max_bytes: usize,
    /// A round of one partition has no limit to divide, so it can go to the disk at once.
    pub has_one_partition: bool,
    /// The budget for responses on the connection's shard.
    pub budget: Arc<Budget>,
    pub ready_set: Arc<ReadySet>,
    /// The one subscription for all the partitions that only count bytes. It is made on first use.
    pub shared_subscription: Option<Arc<Subscription>>,
}

impl RoundReader {
    /// Takes what the tails have, and notes the other partitions' backlogs.
    pub async fn read_tails(
        mut self,
        shard: &Shard,
        queries: Vec<PartitionQuery>,
    ) -> Vec<ReadOutcome> {
        let free = self.budget.limit().saturating_sub(self.budget.used());
        let max_bytes = self.max_bytes.min(ReadLimit::share_of(free));
        let mut total: usize = queries.iter().map(|query| query.kept_bytes).sum();
        let mut reads = Vec::with_capacity(queries.len());
        for query in queries {
            let bytes = query.max_bytes.min(max_bytes.saturating_sub(total));
            let read =
                self.read_tail(shard, query, ReadLimit { bytes, at_least_one: total == 0 }).await;
            let bytes = read.as_ref().map_or(0, |read| read.fetched.bytes);
            total += bytes;
            shard.store.reader.throttle.yield_after(bytes).await;
            reads.push(read);
            if reads.len().is_multiple_of(PARTITIONS_PER_TURN) {
                tokio::task::yield_now().await;
            }
        }
        reads
    }

    async fn read_tail(
        &mut self,
        shard: &Shard,
        query: PartitionQuery,
        limit: ReadLimit,
    ) -> ReadOutcome {
        let (partition, asked) = prepare(shard, query, self.isolation, limit)?;
        if let Some(fetched) =
            shard.store.reader.read_tail(&partition, &asked).await.map_err(code)?
        {
            if fetched.bytes == 0 {
                return self.finish(&partition, query, fetched);
            }
            if let charge @ Some(_) = self.budget.try_reserve(fetched.bytes) {
                return Ok(PartitionRead { charge, ..self.finish(&partition, query, fetched)? });
            }
        }
        if self.has_one_partition {
            let reading = Box::pin(shard.store.reader.try_read(&partition, &asked));
            if let Some(fetched) = reading.await.map_err(code)? {
                return self.finish(&partition, query, fetched);
            }
        }
        self.leave_unread(shard, &partition, query)
    }

    /// Reads each partition up to the limit that it has been given, as far as there is memory now.
    pub async fn read_backlogs(
        mut self,
        shard: &Shard,
        queries: Vec<(PartitionQuery, ReadLimit)>,
    ) -> Vec<ReadOutcome> {
        let reader = &shard.store.reader;
        let isolation = self.isolation;
        let read = async |(index, &(query, limit))| {
            let reading = async {
                let (partition, asked) = prepare(shard, query, isolation, limit)?;
                let fetched = reader.try_read(&partition, &asked).await.map_err(code)?;
                Ok((partition, fetched))
            };
            (index, reading.await)
        };
        let mut reading =
            stream::iter(queries.iter().enumerate()).map(read).buffer_unordered(READS_AT_ONCE);
        let mut reads = Vec::with_capacity(queries.len());
        while let Some((index, outcome)) = reading.next().await {
            let (query, limit): (PartitionQuery, ReadLimit) = queries[index];
            let read = outcome.and_then(|(partition, fetched)| match fetched {
                Some(fetched) if fetched.bytes > 0 || limit.at_least_one => {
                    self.finish(&partition, query, fetched)
                }
                // Its first batch is over the limit, but it may yet be the first in the response.
                Some(_) => self.leave_unread(shard, &partition, query),
                None => self.leave_unread(shard, &partition, query).map(PartitionRead::denied),
            });
            reader.throttle.yield_after(read.as_ref().map_or(0, |read| read.fetched.bytes)).await;
            reads.push((index, read));
        }
        reads.sort_unstable_by_key(|(index, _)| *index);
        reads.into_iter().map(|(_, read)| read).collect()
    }

    /// Reads one partition, and waits for memory if it must, until `give_up` ends.
    pub async fn read_in_turn(
        mut self,
        shard: &Shard,
        (query, limit): (PartitionQuery, ReadLimit),
        give_up: impl Future,
    ) -> ReadOutcome {
        let (partition, asked) = prepare(shard, query, self.isolation, limit)?;
        let fetched = shard.store.reader.read_in_turn(&partition, &asked, give_up).await;
        self.finish(&partition, query, fetched.map_err(code)?)
    }

    fn leave_unread(
        &mut self,
        shard: &Shard,
        partition: &Partition,
        query: PartitionQuery,
    ) -> ReadOutcome {
        let read = self.finish(partition, query, Fetched::nothing_at(query.next))?;
        let backlog = shard.store.reader.backlog(partition, query.next);
        let unread = Some(Box::new(Unread { owner: shard.index, query, backlog }));
        Ok(PartitionRead { unread, ..read })
    }

    /// Notes the partition's bounds, and subscribes to it if the fetch has all that it has. There is
    /// no await in between, so an append shows either in the bounds or to the subscription.
    fn finish(
        &mut self,
        partition: &Partition,
        PartitionQuery { id, offset, kept_bytes, slot, .. }: PartitionQuery,
        fetched: Fetched,
    ) -> ReadOutcome {
        let bounds = partition.bounds().map_err(code)?;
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
        Ok(PartitionRead {
            id,
            bounds,
            is_behind,
            fetched,
            unread: None,
            subscription,
            charge: None,
        })
    }
}

impl PartitionRead {
    /// Notes that the read was refused memory, whatever seemed to be spare.
    fn denied(mut self) -> Self {
        self.unread.iter_mut().for_each(|unread| unread.backlog.spare_memory = 0);
        self
    }

    /// Frees the batches. The consumer will ask for them again.
    pub fn discard(&mut self) {
        self.is_behind |= self.fetched.bytes > 0;
        self.fetched = Fetched::default();
        self.charge = None;
    }
}

fn prepare(
    shard: &Shard,
    query: PartitionQuery,
    isolation: Isolation,
    limit: ReadLimit,
) -> Result<(Rc<Partition>, ReadQuery), ErrorCode> {
    let partition = owned_partition(shard, query.id)?;
    let asked = ReadQuery::new(&partition, query.next, isolation, limit).map_err(code)?;
    Ok((partition, asked))
}

fn code(error: impl Into<ReadError>) -> ErrorCode {
    ErrorCode::from(&error.into())
}

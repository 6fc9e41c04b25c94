//! Splitting a request among the shards that own its partitions.
//!
//! Only a partition's owner may touch it, and a connection can be on any shard. So a handler finds
//! each partition's owner with [`route`], sorts its work by owner in a [`Scatter`], and sends each
//! owner one message. Most handlers do that with [`gather`]. Each item has a [`Place`], which says
//! where its answer goes in the response.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;

use crate::base::PartitionId;
use crate::broker::shard::Shard;
use crate::catalog::Topic;
use crate::kafka::protocol::ErrorCode;
use crate::storage::Partition;

/// A partition's position in a request, and so in its response:
/// `topics[topic].partitions[partition]`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub topic: usize,
    pub partition: usize,
}

/// The leader epoch of a client that knows none, or of a request that has none. It is not checked.
pub const ANY_EPOCH: i32 = -1;

/// Where a partition is.
#[derive(Clone, Copy)]
pub struct Route {
    pub id: PartitionId,
    /// The index of the shard that owns the partition.
    pub owner: usize,
    pub leader_epoch: i32,
}

/// Finds a partition in the catalog, and checks the leader epoch that the client sent.
pub fn route(
    shard: &Shard,
    topic: Option<&Arc<Topic>>,
    index: i32,
    client_epoch: i32,
) -> Result<Route, ErrorCode> {
    let found = topic.and_then(|topic| Some((topic.id, topic.partition(index)?)));
    let (topic, partition) = found.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
    let leader_epoch = partition.leadership.epochs.current;
    if client_epoch > leader_epoch {
        return Err(ErrorCode::UNKNOWN_LEADER_EPOCH);
    } else if client_epoch < leader_epoch && client_epoch != ANY_EPOCH {
        return Err(ErrorCode::FENCED_LEADER_EPOCH);
    }
    Ok(Route {
        id: PartitionId { topic, index },
        owner: shard.owner(partition.placement),
        leader_epoch,
    })
}

/// Finds a partition in storage. It must be called on the partition's owner.
pub fn owned_partition(shard: &Shard, id: PartitionId) -> Result<Rc<Partition>, ErrorCode> {
    shard.store.partition(id).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
}

/// One shard's share of a request, which travels as one message. `places[i]` is where the answer to
/// `items[i]` goes.
pub struct ShardPart<T> {
    pub owner: usize,
    pub places: Vec<Place>,
    pub items: Vec<T>,
}

/// A request's work, with one [`ShardPart`] for each shard that has any.
pub struct Scatter<T>(pub Vec<ShardPart<T>>);

impl<T> Scatter<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn push(&mut self, owner: usize, place: Place, item: T) {
        let index = self.0.iter().position(|part| part.owner == owner).unwrap_or_else(|| {
            self.0.push(ShardPart { owner, places: Vec::new(), items: Vec::new() });
            self.0.len() - 1
        });
        self.0[index].places.push(place);
        self.0[index].items.push(item);
    }
}

/// Runs `answer` on each part's owner, all at once, and pairs each result with its place. The items
/// of a shard that has stopped get a retriable error.
pub async fn gather<T: Copy + Send + 'static, R: Send + 'static>(
    shard: &Rc<Shard>,
    parts: &[ShardPart<T>],
    answer: impl AsyncFnOnce(&Shard, Vec<T>) -> Vec<Result<R, ErrorCode>> + Clone + Send + 'static,
) -> Vec<(Place, Result<R, ErrorCode>)> {
    let asked = parts.iter().map(|part| {
        let answer = answer.clone();
        let items = part.items.clone();
        shard.ask(part.owner, async move |owner: Rc<Shard>| answer(&owner, items).await)
    });
    let answered = parts.iter().zip(join_all(asked).await).flat_map(|(part, answers)| {
        let stopped = std::iter::repeat_with(|| Err(ErrorCode::NOT_LEADER_OR_FOLLOWER));
        part.places.iter().copied().zip(answers.into_iter().flatten().chain(stopped))
    });
    answered.collect()
}

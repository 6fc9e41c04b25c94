//! One round of a fetch: reading each partition once, on its owner.

use std::sync::Arc;

use crate::base::memory::{Budget, Charge, Turn};
use crate::base::{Offset, PartitionId};
use crate::broker::api::Context;
use crate::broker::api::scatter::{Part, Place, gather, owned};
use crate::broker::shard::Shard;
use crate::kafka::protocol::ErrorCode;
use crate::storage::{Bounds, Fetched, Isolation, Limit, ReadError, ReadySet, Watcher};

const CROWDED_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Wanted {
    pub id: PartitionId,
    pub offset: Offset,
    pub max_bytes: usize,
    pub isolation: Isolation,
    /// In its session, if it has one.
    pub slot: usize,
}

pub struct Read {
    pub bounds: Bounds,
    /// Whether there was more that it could have had.
    pub is_behind: bool,
    pub fetched: Fetched,
    /// With its slot, if it is in a session and has nothing more.
    pub bell: Option<(usize, Arc<Watcher>)>,
    /// Its bytes count against the budget for responses from the moment that they are read.
    _charge: Option<Charge>,
}

/// Who is to hear of appends after the read.
#[derive(Clone)]
pub struct Listeners {
    pub watcher: Option<Arc<Watcher>>,
    pub chime: Option<Arc<ReadySet>>,
}

/// Waits until there is memory for a response.
pub async fn take_turn(budget: &Budget) -> Option<Turn> {
    if budget.has_room() && !budget.turnstile.is_taken() {
        return None;
    }
    let turn = budget.turnstile.enter(usize::MAX).await;
    budget.room().await;
    // Or else a steady load would keep fetches in single file for ever.
    (budget.used() >= budget.limit() / 4).then_some(turn)
}

pub async fn read_parts(
    cx: &Context,
    parts: &[Part<Wanted>],
    max_bytes: usize,
    listeners: Listeners,
) -> Vec<(Place, Result<Read, ErrorCode>)> {
    let (share, budget) = (max_bytes / parts.len().max(1), cx.shard.memory.responses.clone());
    let read = async move |shard: &Shard, wanted| {
        read_all(shard, wanted, (share, &budget), listeners).await
    };
    gather(&cx.shard, parts, read).await
}

/// On the owner. Watching starts with no wait after the read, so no append can slip between.
async fn read_all(
    shard: &Shard,
    wanted: Vec<Wanted>,
    (max_bytes, budget): (usize, &Arc<Budget>),
    Listeners { mut watcher, chime }: Listeners,
) -> Vec<Result<Read, ErrorCode>> {
    let (mut reads, mut total) = (Vec::with_capacity(wanted.len()), 0);
    // Responses shrink as they pile up, until a socket's own buffer can take the whole of one.
    let max_bytes =
        max_bytes.min((budget.limit().saturating_sub(budget.used()) / 2).max(CROWDED_BYTES));
    for Wanted { id, offset, max_bytes: own_max, isolation, slot } in wanted {
        let limit = match budget.has_room() {
            true => Limit {
                bytes: own_max.min(max_bytes.saturating_sub(total)),
                at_least_one: total == 0,
            },
            false => Limit { bytes: 0, at_least_one: false },
        };
        let read = async {
            let partition = owned(shard, id)?;
            let code = |error: ReadError| ErrorCode::from(&error);
            let fetched = match isolation {
                Isolation::ReadUncommitted => shard.store.read(&partition, offset, limit).await,
                Isolation::ReadCommitted => {
                    Box::pin(shard.store.read_committed(&partition, offset, limit)).await
                }
            };
            let fetched = fetched.map_err(code)?;
            total += fetched.bytes;
            watcher.take_if(|watcher| fetched.bytes > 0 && !watcher.count(fetched.bytes));
            watcher.iter().for_each(|watcher| partition.watch(watcher));
            let _charge = (fetched.bytes > 0).then(|| budget.charge(fetched.bytes));
            let bounds = partition.bounds().map_err(|error| code(error.into()))?;
            let is_behind = fetched.next < bounds.end_for(isolation);
            let mut read = Read { bounds, is_behind, fetched, bell: None, _charge };
            if let Some(chime) = chime.as_ref().filter(|_| read.fetched.bytes == 0 && !is_behind) {
                partition.watch(&read.bell.insert((slot, chime.bell(slot))).1);
            }
            Ok(read)
        };
        let read = read.await;
        shard.store.priority.give_way(read.as_ref().map_or(0, |it| it.fetched.bytes)).await;
        reads.push(read);
    }
    reads
}

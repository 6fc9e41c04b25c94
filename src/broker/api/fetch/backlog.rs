//! The part of a round that reads what the tails did not have.
//!
//! The response's byte limit is divided before anything is read, in the order of the request, as
//! Kafka does. So the disk reads nothing that must then be left out, however many shards take part.
//!
//! For example, a fetch allows 2.5 MiB, and 1 MiB for each of four partitions. The second has 0.5 MiB
//! in its tail, and the others have long backlogs. The first and the third are each allotted 1 MiB,
//! and are read at the same time. The fourth is not read, and comes first in the next fetch.

use std::future::pending;

use tokio::sync::oneshot;

use super::read::{ReadOutcome, RoundReader, Unread};
use crate::broker::api::Context;
use crate::broker::api::scatter::{Place, Scatter, gather};
use crate::broker::shard::Shard;
use crate::kafka::protocol::ErrorCode;
use crate::storage::{Backlog, ReadLimit};

/// One partition's part of the response.
struct Allotment<'a> {
    place: Place,
    unread: &'a Unread,
    limit: ReadLimit,
}

/// Reads the backlogs among `reads`, which are in the order of their places, and puts the outcomes
/// there. Earlier rounds have `kept_bytes` of the response's `max_bytes`.
pub async fn read_backlogs(
    cx: &Context,
    reader: &RoundReader,
    reads: &mut [(Place, ReadOutcome)],
    kept_bytes: usize,
    max_bytes: usize,
) {
    // Each pass that finds nothing either settles its first partition, or leads to the wait.
    loop {
        let allotments = allot(reads, kept_bytes, max_bytes);
        let Some(&Allotment { place, unread, limit }) = allotments.first() else { return };
        let Backlog { first_batch, spare_memory, .. } = &unread.backlog;
        if limit.at_least_one && spare_memory < first_batch.start() {
            let Unread { owner, query, .. } = *unread;
            // A fetch that held memory while it waited could be waiting for itself.
            reads.iter_mut().flat_map(|(_, read)| read).for_each(|read| read.discard());
            let (give_up, given_up) = oneshot::channel::<()>();
            let reader = reader.clone();
            let reading = cx.shard.ask(owner, async move |shard| {
                reader.read_in_turn(&shard, (query, limit), given_up).await
            });
            let watching = async {
                cx.closing.wait().await;
                drop(give_up);
                pending().await
            };
            let read = tokio::select! { biased; read = reading => read, never = watching => never };
            return replace(reads, place, read.unwrap_or(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)));
        }

        let mut queries = Scatter::new();
        for Allotment { place, unread, limit } in allotments {
            queries.push(unread.owner, place, (unread.query, limit));
        }
        let reader = reader.clone();
        let read = async move |shard: &Shard, queries| reader.read_backlogs(shard, queries).await;
        for (place, read) in gather(&cx.shard, &queries.0, read).await {
            replace(reads, place, read);
        }
        let mut found = reads.iter().flat_map(|(_, read)| read);
        if kept_bytes > 0 || found.any(|read| read.fetched.bytes > 0) {
            return;
        }
    }
}

fn replace(reads: &mut [(Place, ReadOutcome)], place: Place, read: ReadOutcome) {
    let index = reads.partition_point(|(earlier, _)| *earlier < place);
    reads[index].1 = read;
}

/// Gives each backlog in turn what is left of the response, and of the memory that it may take.
fn allot(
    reads: &[(Place, ReadOutcome)],
    kept_bytes: usize,
    max_bytes: usize,
) -> Vec<Allotment<'_>> {
    let mut allotments = Vec::new();
    let mut room = max_bytes.saturating_sub(kept_bytes);
    let mut memory = None;
    let mut is_first = kept_bytes == 0;
    for (place, read) in
        reads.iter().filter_map(|(place, read)| Some((*place, read.as_ref().ok()?)))
    {
        if read.fetched.bytes > room {
            break;
        }
        room -= read.fetched.bytes;
        is_first &= read.fetched.bytes == 0;
        let Some(unread @ Unread { query, backlog, .. }) = read.unread.as_deref() else { continue };
        let memory = memory.get_or_insert(ReadLimit::share_of(backlog.spare_memory));
        let bytes = query.max_bytes.min(backlog.bytes).min(room).min(*memory);
        if !is_first && bytes < *backlog.first_batch.start() {
            continue;
        }
        allotments.push(Allotment {
            place,
            unread,
            limit: ReadLimit { bytes, at_least_one: is_first },
        });
        let most = if is_first { bytes.max(*backlog.first_batch.end()) } else { bytes };
        room = room.saturating_sub(most);
        *memory = memory.saturating_sub(most);
        is_first = false;
    }
    allotments
}

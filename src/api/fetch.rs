//! Fetch. Sessions are declined, so every request and response lists all its partitions.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::scatter::{Part, Place, Scatter, gather, owned, route};
use super::{Context, Egress};
use crate::catalog::{Snapshot, Topic};
use crate::format::Offset;
use crate::memory::{Budget, Charge};
use crate::protocol::messages::fetch::*;
use crate::protocol::{ErrorCode, Records};
use crate::shard::Shard;
use crate::storage::{Bounds, Fetched, Limit, PartitionId, ReadError, Watcher};

const READ_COMMITTED: i8 = 1;
/// Beyond this, a long poll ends early if other requests need the memory that it holds.
const ALWAYS_WAIT: Duration = Duration::from_secs(1);
const CROWDED_BYTES: usize = 64 << 10;
const WAIT_FOR_MEMORY: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
struct Wanted {
    id: PartitionId,
    offset: Offset,
    max_bytes: usize,
}

/// Its bytes count against the budget for responses from the moment that they are read.
type Read = Result<(Bounds, Fetched, Option<Charge>), ErrorCode>;

pub async fn fetch(
    cx: Rc<Context>,
    request: FetchRequest,
    version: i16,
) -> (FetchResponse, Vec<Egress>) {
    // Epoch 0 asks for a session and −1 for none. Any other continues one.
    if !(-1..=0).contains(&request.session_epoch) {
        let error = ErrorCode::FETCH_SESSION_ID_NOT_FOUND;
        return (FetchResponse { error, ..Default::default() }, Vec::new());
    }
    let catalog = cx.shard.catalog();
    let (mut response, parts) = plan(&cx.shard, &catalog, &request, version);
    let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
    let may_wait = !parts.is_empty() && !answers.any(|answer| answer.error.is_error());
    let wait = Duration::from_millis(if may_wait { size(request.max_wait_ms) as u64 } else { 0 });
    let max_bytes =
        size(request.max_bytes).min(cx.config.max_fetch_bytes).min(cx.shard.memory.largest_fetch());
    let reads = poll(&cx, &parts, size(request.min_bytes).min(max_bytes.max(1)), max_bytes, wait);

    let (mut total, mut egress) = (0, Vec::new());
    for (place, read) in reads.await {
        let answer = &mut response.topics[place.topic].partitions[place.partition];
        let (bounds, fetched, _charge) = match read {
            Ok(read) => read,
            Err(error) => {
                answer.error = error;
                continue;
            }
        };
        answer.high_watermark = bounds.high_watermark;
        answer.last_stable_offset = bounds.high_watermark;
        answer.log_start_offset = bounds.start;
        answer.aborted_transactions = (request.isolation_level == READ_COMMITTED).then(Vec::new);
        // Each shard may have taken a whole batch over its share. Only the first of all may.
        if fetched.bytes == 0 || (total > 0 && total + fetched.bytes > max_bytes) {
            continue;
        }
        total += fetched.bytes;
        answer.records = Records(fetched.pieces);
        let topic = find(&catalog, &request.topics[place.topic], version);
        egress.extend(topic.and_then(|topic| topic.partition(answer.index)).map(|it| Egress {
            stats: it.stats.clone(),
            bytes: fetched.bytes as u64,
            records: fetched.records,
        }));
    }
    (response, egress)
}

fn size(number: i32) -> usize {
    number.max(0) as usize
}

fn find<'a>(catalog: &'a Snapshot, topic: &FetchTopic, version: i16) -> Option<&'a Arc<Topic>> {
    if version >= TOPIC_IDS_FROM {
        catalog.topic_by_id(topic.id)
    } else {
        catalog.topic(&topic.name)
    }
}

/// The response with the errors that need no reading, and what to ask of each shard.
fn plan(
    shard: &Shard,
    catalog: &Snapshot,
    request: &FetchRequest,
    version: i16,
) -> (FetchResponse, Vec<Part<Wanted>>) {
    let (mut topics, mut parts) = (Vec::with_capacity(request.topics.len()), Scatter::new());
    for asked in &request.topics {
        let (topic, mut answers) = (find(catalog, asked, version), Vec::new());
        for &FetchPartition { index, current_leader_epoch, offset, max_bytes, .. } in
            &asked.partitions
        {
            let place = Place { topic: topics.len(), partition: answers.len() };
            let mut answer = FetchedPartition { index, ..Default::default() };
            match route(shard, topic, index, current_leader_epoch.max(-1)) {
                Ok(route) => {
                    let wanted = Wanted { id: route.id, offset, max_bytes: size(max_bytes) };
                    parts.push(route.owner, place, wanted);
                }
                Err(_) if topic.is_none() && version >= TOPIC_IDS_FROM => {
                    answer.error = ErrorCode::UNKNOWN_TOPIC_ID;
                }
                Err(error) => answer.error = error,
            }
            answers.push(answer);
        }
        topics.push(FetchedTopic { name: asked.name.clone(), id: asked.id, partitions: answers });
    }
    (FetchResponse { topics, ..Default::default() }, parts.0)
}

/// Reads until there is enough to answer with, or the time is up. The reads come in request order.
async fn poll(
    cx: &Context,
    parts: &[Part<Wanted>],
    min_bytes: usize,
    max_bytes: usize,
    wait: Duration,
) -> Vec<(Place, Read)> {
    let (mut deadline, share) = (Instant::now() + wait, max_bytes / parts.len().max(1));
    loop {
        let budget = cx.shard.memory.responses.clone();
        let mut turn = None;
        if !budget.has_room() || budget.turnstile.is_taken() {
            turn = Some(budget.turnstile.enter(usize::MAX).await);
            budget.room().await;
            // Or else a steady load would keep fetches in single file for ever.
            turn.take_if(|_| budget.used() < budget.limit() / 4);
        }
        let is_last = Instant::now() >= deadline || cx.ending.initialized();
        let watcher = Watcher::new(min_bytes);
        let watching = (!is_last).then(|| watcher.clone());
        let read = async move |shard: &Shard, wanted| {
            read_all(shard, wanted, (share, &budget), watching).await
        };
        let mut reads = gather(&cx.shard, parts, read).await;
        drop(turn);

        let total: usize = reads.iter().flat_map(|(_, read)| read).map(|(_, it, _)| it.bytes).sum();
        let failed = reads.iter().any(|(_, read)| read.is_err());
        let behind = reads
            .iter()
            .flat_map(|(_, read)| read)
            .any(|(bounds, fetched, _)| fetched.next < bounds.high_watermark);
        if is_last || failed || total >= min_bytes || (behind && total > 0) {
            reads.sort_by_key(|(place, _)| *place);
            return reads;
        }
        drop(reads);
        let crowded_out = async {
            sleep(ALWAYS_WAIT).await;
            while cx.shard.memory.requests.has_room() {
                sleep(ALWAYS_WAIT).await;
            }
        };
        let waiting = async {
            tokio::select! {
                biased;
                () = watcher.satisfied() => {}
                () = sleep(WAIT_FOR_MEMORY), if behind => {}
                () = sleep_until(deadline) => {}
                () = crowded_out, if wait > ALWAYS_WAIT => deadline = Instant::now(),
                _ = cx.ending.wait() => {}
            }
        };
        if behind { waiting.await } else { cx.stopwatch.not_counting(waiting).await }
    }
}

/// On the owner. Watching starts with no wait after the read, so no append can slip between.
async fn read_all(
    shard: &Shard,
    wanted: Vec<Wanted>,
    (max_bytes, budget): (usize, &Arc<Budget>),
    mut watcher: Option<Arc<Watcher>>,
) -> Vec<Read> {
    let (mut reads, mut total) = (Vec::with_capacity(wanted.len()), 0);
    // Responses shrink as they pile up, until a socket's own buffer can take the whole of one.
    let max_bytes =
        max_bytes.min((budget.limit().saturating_sub(budget.used()) / 2).max(CROWDED_BYTES));
    for Wanted { id, offset, max_bytes: own_max } in wanted {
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
            let fetched = shard.store.read(&partition, offset, limit).await.map_err(code)?;
            total += fetched.bytes;
            watcher.take_if(|watcher| fetched.bytes > 0 && !watcher.count(fetched.bytes));
            watcher.iter().for_each(|watcher| partition.watch(watcher));
            let charge = (fetched.bytes > 0).then(|| budget.charge(fetched.bytes));
            Ok((partition.bounds().map_err(|error| code(error.into()))?, fetched, charge))
        };
        reads.push(read.await);
    }
    reads
}

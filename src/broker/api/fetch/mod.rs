//! Fetch: reading round after round, until there is enough to answer with or the time is up.

mod read;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use self::read::{Listeners, Read, Wanted, read_parts, take_turn};
use super::call::{Call, Served};
use super::codes::isolation;
use super::scatter::{Part, Place, Scatter, route};
use super::{Context, Egress, Response};
use crate::broker::shard::Session;
use crate::catalog::{Snapshot, Topic};
use crate::kafka::protocol::messages::fetch::*;
use crate::kafka::protocol::{ErrorCode, Records};
use crate::security::acl::{Operation, Resource};
use crate::security::quota::Traffic;
use crate::storage::{ReadySet, Watcher};

/// Beyond this, a long poll ends early if other requests need the memory that it holds.
const ALWAYS_WAIT: Duration = Duration::from_secs(1);
const WAIT_FOR_MEMORY: Duration = Duration::from_millis(5);
/// Clients of earlier versions do not know KAFKA_STORAGE_ERROR, and would give up rather than retry.
const STORAGE_ERROR_FROM: i16 = 6;

struct Fetch<'a> {
    cx: &'a Context,
    /// In a session, its topics are those that are due.
    request: FetchRequest,
    session: Option<Session>,
    uses_topic_ids: bool,
    knows_storage_error: bool,
    max_bytes: usize,
}

/// What one round has found.
struct Round {
    catalog: Arc<Snapshot>,
    /// With the errors that need no reading.
    response: FetchResponse,
    reads: Vec<(Place, Result<Read, ErrorCode>)>,
}

pub fn serve(call: Call<'_>) -> Served {
    let (cx, version) = (call.cx.clone(), call.header.version);
    cx.throttle.choose(&cx, Traffic::Fetch, || call.client_id());
    let (request, open) = call.open::<FetchRequest>()?;
    let fetching = async move {
        if !cx.throttle.wait(&cx, Traffic::Fetch).await {
            return Default::default();
        }
        let (response, egress) = fetch(&cx, request, version).await;
        let bytes = egress.iter().map(|it| it.bytes as usize).sum();
        (
            FetchResponse {
                throttle_time_ms: cx.throttle.charge(Traffic::Fetch, bytes),
                ..response
            },
            egress,
        )
    };
    Ok(open.finish(fetching, |header, response, egress| Response {
        egress,
        ..Response::to::<FetchRequest>(header, &response)
    }))
}

async fn fetch(cx: &Context, request: FetchRequest, version: i16) -> (FetchResponse, Vec<Egress>) {
    let uses_topic_ids = version >= TOPIC_IDS_FROM;
    let session = match cx.shard.sessions.take(cx.id, &request, uses_topic_ids) {
        Ok(session) => session,
        Err(error) => return (FetchResponse { error, ..Default::default() }, Vec::new()),
    };
    let max_bytes =
        size(request.max_bytes).min(cx.config.max_fetch_bytes).min(cx.shard.memory.largest_fetch());
    let max_bytes = max_bytes.min(cx.throttle.most_at_once(Traffic::Fetch));
    let knows_storage_error = version >= STORAGE_ERROR_FROM;
    let mut fetch = Fetch { cx, request, session, uses_topic_ids, knows_storage_error, max_bytes };
    let round = fetch.poll().await;
    fetch.answer(round)
}

fn size(number: i32) -> usize {
    number.max(0) as usize
}

impl Fetch<'_> {
    async fn poll(&mut self) -> Round {
        let (cx, began) = (self.cx, Instant::now());
        let mut deadline = began + Duration::from_millis(size(self.request.max_wait_ms) as u64);
        let min_bytes = size(self.request.min_bytes).min(self.max_bytes.max(1));
        let chime = self.session.as_ref().map(|it| it.chime.clone());
        loop {
            let turn = take_turn(&cx.shard.memory.responses).await;
            let (mut round, parts) = self.plan();
            let mut answers = round.response.topics.iter().flat_map(|topic| &topic.partitions);
            let is_last = Instant::now() >= deadline
                || cx.ending.initialized()
                || answers.any(|answer| answer.error.is_error())
                || (parts.is_empty() && self.session.as_ref().is_none_or(Session::is_empty));
            let watcher = Watcher::new(min_bytes);
            let listeners =
                Listeners { watcher: (!is_last).then(|| watcher.clone()), chime: chime.clone() };
            round.reads = read_parts(cx, &parts, self.max_bytes, listeners).await;
            drop(turn);

            let reads = || round.reads.iter().flat_map(|(_, read)| read);
            let (total, is_behind) =
                (reads().map(|it| it.fetched.bytes).sum::<usize>(), reads().any(|it| it.is_behind));
            let has_failed = reads().count() < round.reads.len();
            if is_last || has_failed || total >= min_bytes || (is_behind && total > 0) {
                return round;
            }
            drop((round, parts));
            let waiting = async {
                tokio::select! {
                    biased;
                    () = watcher.satisfied() => {}
                    () = rung(chime.as_deref()) => {}
                    () = sleep(WAIT_FOR_MEMORY), if is_behind => {}
                    () = sleep_until(deadline) => {}
                    () = crowded_out(cx, began), if deadline > began + ALWAYS_WAIT => deadline = began,
                    _ = cx.ending.wait() => {}
                }
            };
            if is_behind { waiting.await } else { cx.stopwatch.not_counting(waiting).await }
        }
    }

    fn find<'a>(&self, catalog: &'a Snapshot, topic: &FetchTopic) -> Option<&'a Arc<Topic>> {
        if self.uses_topic_ids { catalog.topic_by_id(topic.id) } else { catalog.topic(&topic.name) }
    }

    /// Also gives what to ask of each shard.
    fn plan(&mut self) -> (Round, Vec<Part<Wanted>>) {
        let (shard, mut slots) = (&self.cx.shard, Vec::new().into_iter());
        if let Some((topics, due)) = self.session.as_mut().map(Session::due) {
            (self.request.topics, slots) = (topics, Vec::from(due).into_iter());
        }
        let (catalog, mut parts) = (shard.catalog(), Scatter::new());
        let isolation = isolation(self.request.isolation_level);
        let mut topics = Vec::with_capacity(self.request.topics.len());
        for asked in &self.request.topics {
            let (topic, mut answers) = (self.find(&catalog, asked), Vec::new());
            // Asked each round, since a session and a long poll outlast the request that named it.
            let name = topic.map(|it| &*it.name).or((!self.uses_topic_ids).then_some(&asked.name));
            let is_denied =
                name.is_some_and(|it| self.cx.denies(Operation::Read, Resource::Topic(it)));
            for &FetchPartition { index, current_leader_epoch, offset, max_bytes, .. } in
                &asked.partitions
            {
                let place = Place { topic: topics.len(), partition: answers.len() };
                let (mut answer, slot) =
                    (FetchedPartition { index, ..Default::default() }, slots.next().unwrap_or(0));
                match route(shard, topic, index, current_leader_epoch.max(-1)) {
                    _ if is_denied => answer.error = ErrorCode::TOPIC_AUTHORIZATION_FAILED,
                    Ok(route) => {
                        let wanted = Wanted {
                            id: route.id,
                            offset,
                            max_bytes: size(max_bytes),
                            isolation,
                            slot,
                        };
                        parts.push(route.owner, place, wanted);
                    }
                    Err(_) if topic.is_none() && self.uses_topic_ids => {
                        answer.error = ErrorCode::UNKNOWN_TOPIC_ID;
                    }
                    Err(error) => answer.error = error,
                }
                answers.push(answer);
            }
            topics.push(FetchedTopic {
                name: asked.name.clone(),
                id: asked.id,
                partitions: answers,
            });
        }
        let response = FetchResponse { topics, ..Default::default() };
        (Round { catalog, response, reads: Vec::new() }, parts.0)
    }

    fn answer(
        self,
        Round { catalog, mut response, mut reads }: Round,
    ) -> (FetchResponse, Vec<Egress>) {
        let (mut total, mut egress, mut bells) = (0, Vec::new(), Vec::new());
        reads.sort_by_key(|(place, _)| *place);
        for (place, read) in reads {
            let answer = &mut response.topics[place.topic].partitions[place.partition];
            let Read { bounds, fetched, bell, .. } = match read {
                Ok(read) => read,
                Err(ErrorCode::KAFKA_STORAGE_ERROR) if !self.knows_storage_error => {
                    answer.error = ErrorCode::NOT_LEADER_OR_FOLLOWER;
                    continue;
                }
                Err(error) => {
                    answer.error = error;
                    continue;
                }
            };
            bells.extend(bell);
            answer.high_watermark = bounds.high_watermark;
            answer.last_stable_offset = bounds.last_stable;
            answer.log_start_offset = bounds.start;
            answer.aborted_transactions =
                (self.request.isolation_level == READ_COMMITTED).then(Vec::new);
            // Each shard may have taken a whole batch over its share. Only the first of all may.
            if fetched.bytes == 0 || (total > 0 && total + fetched.bytes > self.max_bytes) {
                continue;
            }
            total += fetched.bytes;
            answer.records = Records(fetched.pieces);
            if let Some(listed) = &mut answer.aborted_transactions {
                listed.extend(fetched.aborted.iter().map(|it| AbortedTransaction {
                    producer_id: it.producer_id,
                    first_offset: it.first,
                }));
            }
            let topic = self.find(&catalog, &self.request.topics[place.topic]);
            egress.extend(topic.and_then(|topic| topic.partition(answer.index)).map(|it| Egress {
                stats: it.stats.clone(),
                bytes: fetched.bytes as u64,
                records: fetched.records,
            }));
        }
        if let Some(mut session) = self.session {
            session.conclude(&mut response, bells);
            self.cx.shard.sessions.put_back(self.cx.id, session);
        }
        (response, egress)
    }
}

async fn rung(chime: Option<&ReadySet>) {
    match chime {
        Some(chime) => chime.rung().await,
        None => pending().await,
    }
}

async fn crowded_out(cx: &Context, began: Instant) {
    sleep_until(began + ALWAYS_WAIT).await;
    while cx.shard.memory.requests.has_room() {
        sleep(ALWAYS_WAIT).await;
    }
}

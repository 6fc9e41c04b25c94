//! Fetch: reading in rounds, until there is enough to answer with or the time is up.
//!
//! A round asks each owning shard for what its partitions' tails have (`read.rs`), and then for what
//! else fits the response (`backlog.rs`). If that is less than `min_bytes`, the fetch keeps what was
//! read, and sleeps on its `ReadySet` until the rest has been appended. The next round goes on from
//! where this one stopped.
//!
//! For example, a fetch wants 1,000 bytes and finds 300 at offsets 10 to 12. It keeps those, sleeps
//! through an append of 400 bytes, and is woken by the next of 400. It then reads from offset 13.

mod backlog;
mod read;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep, sleep_until};

use self::backlog::read_backlogs;
use self::read::{PartitionQuery, PartitionRead, ReadOutcome, RoundReader};
use super::error_codes::isolation;
use super::record_source::RecordSource;
use super::request::{Handled, IncomingRequest};
use super::scatter::{ANY_EPOCH, Place, Scatter, ShardPart, gather, route};
use super::{Context, Egress, Response};
use crate::base::PartitionId;
use crate::base::memory::Charge;
use crate::broker::shard::{FetchSession, Shard};
use crate::catalog::{Snapshot, Topic};
use crate::kafka::protocol::messages::fetch::*;
use crate::kafka::protocol::{ErrorCode, Records, SHARE_FROM_BYTES};
use crate::security::acl::{Operation, Resource};
use crate::security::quota::QuotaType;
use crate::storage::{Fetched, ReadySet, Subscription};

/// After this long, a long poll ends early if other requests need the memory that it holds.
const GUARANTEED_WAIT: Duration = Duration::from_secs(1);
/// Clients of earlier versions do not know KAFKA_STORAGE_ERROR, and would give up rather than
/// retry.
const STORAGE_ERROR_FROM: i16 = 6;

/// One Fetch request in progress.
struct Fetch<'a> {
    cx: &'a Context,
    /// In a session, each round replaces its topics with the partitions that are due to be read.
    request: FetchRequest,
    version: i16,
    session: Option<FetchSession>,
    /// The request's limit, lowered to fit the broker's setting and the client's quota.
    max_bytes: usize,
    /// What earlier rounds have read. A later round only adds partitions at the end of the request,
    /// so a place means the same partition in every round.
    kept: BTreeMap<Place, KeptBatches>,
}

/// The batches that a waiting fetch has already read from one partition.
struct KeptBatches {
    id: PartitionId,
    fetched: Fetched,
    charge: Charge,
}

/// What one round has found.
struct Round {
    catalog: Arc<Snapshot>,
    /// It has an entry for each partition, and so far only the errors that need no reading.
    response: FetchResponse,
    /// In the order of their places.
    reads: Vec<(Place, ReadOutcome)>,
}

/// What the connection needs to know of the records in a response.
#[derive(Default)]
struct Carried {
    egress: Vec<Egress>,
    /// The bytes that count against the budget for reads, and so need no other charge.
    precharged_bytes: usize,
}

pub fn fetch(call: IncomingRequest<'_>) -> Handled {
    let cx = call.cx.clone();
    let version = call.header.version;
    cx.choose_bucket(QuotaType::Fetch, || call.client_id());
    let (request, accepted) = call.accept::<FetchRequest>()?;
    let fetching = async move {
        if !cx.wait_for_quota(QuotaType::Fetch).await {
            return Default::default();
        }
        let session = match cx.shard.sessions.take(cx.id, &request, version >= TOPIC_IDS_FROM) {
            Ok(session) => session,
            Err(error) => {
                return (FetchResponse { error, ..Default::default() }, Carried::default());
            }
        };
        let max_bytes = non_negative(request.max_bytes)
            .min(cx.config.max_fetch_bytes)
            .min(cx.throttle.bytes_per_second(QuotaType::Fetch));
        let kept = BTreeMap::new();
        let mut fetch = Fetch { cx: &cx, request, version, session, max_bytes, kept };
        let last_round = fetch.long_poll().await;
        fetch.respond(last_round)
    };
    Ok(accepted.answer_with(fetching, |header, response, carried| Response {
        egress: carried.egress,
        precharged_bytes: carried.precharged_bytes,
        ..Response::encode::<FetchRequest>(header, &response)
    }))
}

impl Fetch<'_> {
    /// Reads round after round, and returns the last.
    async fn long_poll(&mut self) -> Round {
        let cx = self.cx;
        let began = Instant::now();
        let max_wait = Duration::from_millis(non_negative(self.request.max_wait_ms) as u64);
        let mut deadline = began + max_wait;
        cx.client.note_fetch(isolation(self.request.isolation_level), deadline);
        let min_bytes = non_negative(self.request.min_bytes).min(self.max_bytes.max(1));
        let ready_set = self.session.as_ref().map_or_else(Arc::default, FetchSession::ready_set);
        loop {
            let ready_slots = ready_set.reset(min_bytes);
            if let Some(session) = &mut self.session {
                self.request.topics = session.due_topics(ready_slots);
            }
            let (mut round, parts) = self.plan_round();
            let mut answers = round.response.topics.iter().flat_map(|topic| &topic.partitions);
            let is_last = Instant::now() >= deadline
                || cx.closing.initialized()
                || answers.any(|answer| answer.error.is_error())
                || (parts.is_empty() && self.session.as_ref().is_none_or(FetchSession::is_empty));
            if is_last {
                // The fetch will not wait, so this spares it the subscriptions that only count
                // bytes.
                ready_set.count(min_bytes);
            }
            let kept_bytes = self.kept.values().map(|kept| kept.fetched.bytes).sum();
            round.reads = self.read(parts, &ready_set, kept_bytes).await;

            let reads = || round.reads.iter().flat_map(|(_, read)| read);
            let total = kept_bytes + reads().map(|read| read.fetched.bytes).sum::<usize>();
            let mut is_behind = reads().any(|read| read.is_behind);
            if let Some(session) = self.session.as_mut().filter(|session| session.has_left_out()) {
                if total == 0 {
                    session.leave_out_none();
                    continue;
                }
                is_behind = true;
            }
            let has_failed = reads().count() < round.reads.len();
            if is_last || has_failed || total >= min_bytes || is_behind {
                return round;
            }

            let _subscriptions = self.keep(round);
            let waiting = async {
                tokio::select! {
                    biased;
                    () = ready_set.satisfied() => {}
                    () = sleep_until(deadline) => {}
                    () = crowded_out(cx, began), if deadline > began + GUARANTEED_WAIT => deadline = began,
                    _ = cx.closing.wait() => {}
                }
            };
            // A wait for records is the client's wish, and not the broker's delay.
            cx.stopwatch.not_counting(waiting).await
        }
    }

    /// Reads the partitions of one round.
    async fn read(
        &self,
        parts: Vec<ShardPart<PartitionQuery>>,
        ready_set: &Arc<ReadySet>,
        kept_bytes: usize,
    ) -> Vec<(Place, ReadOutcome)> {
        let Self { cx, max_bytes, .. } = *self;
        let reader = || RoundReader {
            isolation: isolation(self.request.isolation_level),
            max_bytes: max_bytes / parts.len().max(1),
            has_one_partition: matches!(&parts[..], [part] if part.items.len() == 1),
            budget: cx.shard.memory.responses.clone(),
            ready_set: ready_set.clone(),
            shared_subscription: None,
        };
        let tails = reader();
        let read = async move |shard: &Shard, queries| tails.read_tails(shard, queries).await;
        let mut reads = gather(&cx.shard, &parts, read).await;
        reads.sort_by_key(|(place, _)| *place);
        if reads.iter().flat_map(|(_, read)| read).any(|read| read.unread.is_some()) {
            Box::pin(read_backlogs(cx, &reader(), &mut reads, kept_bytes, max_bytes)).await;
        }
        reads
    }

    /// Lays out the response, and works out what to ask of each shard.
    fn plan_round(&mut self) -> (Round, Vec<ShardPart<PartitionQuery>>) {
        let catalog = self.cx.shard.catalog();
        let uses_topic_ids = self.version >= TOPIC_IDS_FROM;
        let mut slots = self.session.iter().flat_map(FetchSession::due_slots).copied();
        let mut queries = Scatter::new();
        let mut topics = Vec::with_capacity(self.request.topics.len());
        for asked in &self.request.topics {
            let topic = self.find_topic(&catalog, asked);
            // Each round is authorized, since a session and a long poll outlast a change of ACLs.
            let name = topic.map(|topic| &*topic.name).or((!uses_topic_ids).then_some(&asked.name));
            let denial = name.and_then(|name| {
                self.cx.denial_in::<FetchRequest>(Operation::Read, Resource::Topic(name))
            });
            let mut partitions = Vec::with_capacity(asked.partitions.len());
            for wanted in &asked.partitions {
                let FetchPartition { index, current_leader_epoch, offset, max_bytes, .. } = *wanted;
                let place = Place { topic: topics.len(), partition: partitions.len() };
                let slot = slots.next();
                let epoch = current_leader_epoch.max(ANY_EPOCH);
                let error = match route(&self.cx.shard, topic, index, epoch) {
                    _ if denial.is_some() => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
                    Err(_) if topic.is_none() && uses_topic_ids => ErrorCode::UNKNOWN_TOPIC_ID,
                    Err(error) => error,
                    Ok(route) => {
                        self.cx.client.note_topic(route.id.topic);
                        // The topic may have been deleted and created again since the last round.
                        if self.kept.get(&place).is_some_and(|kept| kept.id != route.id) {
                            self.kept.remove(&place);
                        }
                        let kept = self.kept.get(&place).map(|kept| &kept.fetched);
                        let kept_bytes = kept.map_or(0, |kept| kept.bytes);
                        let query = PartitionQuery {
                            id: route.id,
                            offset,
                            next: kept.map_or(offset, |kept| kept.next),
                            kept_bytes,
                            max_bytes: non_negative(max_bytes).saturating_sub(kept_bytes),
                            slot,
                        };
                        queries.push(route.owner, place, query);
                        ErrorCode::NONE
                    }
                };
                partitions.push(FetchedPartition { index, error, ..Default::default() });
            }
            topics.push(FetchedTopic { name: asked.name.clone(), id: asked.id, partitions });
        }
        let response = FetchResponse { topics, ..Default::default() };
        (Round { catalog, response, reads: Vec::new() }, queries.0)
    }

    fn find_topic<'a>(&self, catalog: &'a Snapshot, asked: &FetchTopic) -> Option<&'a Arc<Topic>> {
        if self.version >= TOPIC_IDS_FROM {
            catalog.topic_by_id(asked.id)
        } else {
            catalog.topic(&asked.name)
        }
    }

    /// Keeps the batches of a round that has found too little. Returns the round's subscriptions,
    /// which the caller must hold while it waits.
    ///
    /// Waiting fetches may hold only an eighth of the budget for responses, so that they do not hold
    /// other fetches back. Beyond it, a fetch keeps nothing and later reads it again.
    fn keep(&mut self, round: Round) -> Vec<Arc<Subscription>> {
        let budget = &self.cx.shard.memory.responses;
        let has_room = budget.used() < budget.limit() / 8;
        if !has_room {
            self.kept.clear();
        }
        let mut subscriptions = Vec::new();
        for (place, read) in round.reads {
            let Ok(PartitionRead { id, mut fetched, subscription, .. }) = read else { continue };
            subscriptions.extend(subscription);
            if has_room && fetched.bytes > 0 {
                let new =
                    || KeptBatches { id, fetched: Fetched::default(), charge: budget.charge(0) };
                let kept = self.kept.entry(place).or_insert_with(new);
                kept.charge.grow(fetched.bytes);
                // A small piece would pin a whole buffer of the tail or of a disk read for as long
                // as the client cares to wait, and appends or other reads need that memory.
                fetched.pieces = vec![fetched.pieces.concat().into()];
                kept.fetched = std::mem::take(&mut kept.fetched).join(fetched);
            }
        }
        subscriptions
    }

    /// Builds the response from what was kept and from the last round, and puts the session back.
    fn respond(mut self, last_round: Round) -> (FetchResponse, Carried) {
        let Round { catalog, mut response, reads } = last_round;
        let mut total = 0;
        let mut carried = Carried::default();
        for (place, read) in reads {
            let answer = &mut response.topics[place.topic].partitions[place.partition];
            let PartitionRead { id, bounds, mut fetched, subscription, charge, .. } = match read {
                Ok(read) => read,
                Err(ErrorCode::KAFKA_STORAGE_ERROR) if self.version < STORAGE_ERROR_FROM => {
                    answer.error = ErrorCode::NOT_LEADER_OR_FOLLOWER;
                    continue;
                }
                Err(error) => {
                    answer.error = error;
                    continue;
                }
            };
            // Shorter pieces are copied into the frame, and their charges end with them.
            let sizes = fetched.pieces.iter().map(Bytes::len);
            let precharged: usize =
                sizes.filter(|size| charge.is_none() && *size >= SHARE_FROM_BYTES).sum();
            if let Some(kept) = self.kept.remove(&place) {
                fetched = kept.fetched.join(fetched);
            }
            if let (Some(session), Some(subscription)) = (&mut self.session, subscription) {
                session.keep_subscription(subscription);
            }
            answer.high_watermark = bounds.high_watermark;
            answer.last_stable_offset = bounds.last_stable;
            answer.log_start_offset = bounds.start;
            answer.aborted_transactions =
                (self.request.isolation_level == READ_COMMITTED).then(Vec::new);
            // Each shard may have taken one batch beyond its share from a tail, but only the first
            // batch of the whole response may pass the limit.
            if fetched.bytes == 0 || (total > 0 && total + fetched.bytes > self.max_bytes) {
                continue;
            }
            total += fetched.bytes;
            carried.precharged_bytes += precharged;
            self.cx.client.note_delivery(id, fetched.next);
            answer.records = Records(fetched.pieces);
            if let Some(listed) = &mut answer.aborted_transactions {
                listed.extend(fetched.aborted.iter().map(|aborted| AbortedTransaction {
                    producer_id: aborted.producer_id,
                    first_offset: aborted.first_offset,
                }));
            }
            let topic = self.find_topic(&catalog, &self.request.topics[place.topic]);
            if let Some(partition) = topic.and_then(|topic| topic.partition(answer.index)) {
                let stats = partition.stats.clone();
                let owner = self.cx.shard.owner(partition.placement);
                let source = fetched.origin.map(|origin| RecordSource { id, owner, origin });
                let Fetched { bytes, records, .. } = fetched;
                carried.egress.push(Egress { stats, bytes, records, source });
            }
        }
        if let Some(mut session) = self.session {
            session.finish_fetch(&mut response);
            self.cx.shard.sessions.put_back(self.cx.id, session);
        }
        response.throttle_time_ms = self.cx.throttle.charge(QuotaType::Fetch, total);
        (response, carried)
    }
}

fn non_negative(number: i32) -> usize {
    number.max(0) as usize
}

/// Returns once the fetch has had its guaranteed wait and the memory for requests has run out.
async fn crowded_out(cx: &Context, began: Instant) {
    sleep_until(began + GUARANTEED_WAIT).await;
    while cx.shard.memory.requests.has_room() {
        sleep(GUARANTEED_WAIT).await;
    }
}

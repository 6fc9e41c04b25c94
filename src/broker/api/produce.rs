//! Produce: from a decoded request to storage, and from storage's outcomes to the response.
//!
//! 1. On the connection's shard, [`start_appends`] validates each batch and finds its partition's
//!    owner. An ordinary batch is validated at once. While a costly one is, the shard serves its
//!    other connections, and this one reads no further request, which keeps its batches in order.
//! 2. It sends each owner its batches in one message. The connection may now read its next request.
//! 3. On the owner, `Appender::append` takes them. Their way to the disk goes on in
//!    `storage/write/`.
//! 4. Storage sends the outcomes back once the batches are durable, whatever `acks` says. The
//!    [`Reply`] waits for those of every owner, and then encodes the response.

use super::remedies::explain_batch;
use super::request::{AcceptedRequest, IncomingRequest, Rejection};
use super::scatter::{ANY_EPOCH, Place, Route, Scatter, ShardPart, route};
use super::transactions::{self, TransactionalBatch, WriteRequest};
use super::{Context, Disconnect, Reply, Response};
use crate::base::PartitionId;
use crate::catalog::{Snapshot, is_internal};
use crate::kafka::format::batch::Batch;
use crate::kafka::format::validate::{self, BatchError, Validated, validate};
use crate::kafka::protocol::messages::produce::*;
use crate::kafka::protocol::{ErrorCode, Refusal, Request};
use crate::security::quota::QuotaType;
use crate::storage::{AppendOutcome, AppendRequest};

/// Charges the client's quota, and decodes and authorizes the request. The future starts its
/// appends.
///
/// It is not an `async fn`, which would copy the call into and out of its future for each request.
pub fn produce(call: IncomingRequest<'_>) -> Result<impl Future<Output = Reply>, Rejection> {
    let IncomingRequest { cx, header, .. } = call;
    cx.choose_bucket(QuotaType::Produce, || call.client_id());
    let throttle_time_ms = cx.throttle.charge(QuotaType::Produce, call.frame_bytes());
    let (request, accepted) = call.accept()?;
    Ok(start_appends(cx, request, accepted, header.version, throttle_time_ms))
}

/// Validates the batches, and hands them to their owners. The reply waits for their outcomes.
async fn start_appends(
    cx: &Context,
    request: ProduceRequest,
    accepted: AcceptedRequest<ProduceRequest>,
    version: i16,
    throttle_time_ms: i32,
) -> Reply {
    let shard = &cx.shard;
    let catalog = shard.catalog();
    let now = shard.clock.now();
    let mut topics = Vec::with_capacity(request.topics.len());
    let mut appends = Appends::new(cx, &catalog, version);
    let mut sent_early = Vec::new();
    for ProduceTopic { name, id, partitions } in request.topics {
        let is_by_id = version >= PRODUCES_BY_ID_FROM;
        let topic = if is_by_id { catalog.topic_by_id(id) } else { catalog.topic(&name) };
        let known_name = topic.map_or(&*name, |topic| &topic.name);
        let mut answers = Vec::with_capacity(partitions.len());
        for ProducePartition { index, records } in partitions {
            let place = Place { topic: topics.len(), partition: answers.len() };
            answers.push(ProducedPartition { index, ..Default::default() });
            let answer = &mut answers[place.partition];
            let routed = match (route(shard, topic, index, ANY_EPOCH), topic) {
                _ if !(-1..=1).contains(&request.acks) => Err(ErrorCode::INVALID_REQUIRED_ACKS),
                _ if is_internal(known_name) => Err(ErrorCode::INVALID_TOPIC_EXCEPTION),
                (Ok(route), Some(topic)) => Ok((route, &topic.config)),
                (_, None) if is_by_id => Err(ErrorCode::UNKNOWN_TOPIC_ID),
                _ => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            };
            let Ok((route, config)) = routed.inspect_err(|error| answer.error = *error) else {
                continue;
            };

            let zstd_allowed = version >= ZSTD_FROM;
            let max_expanded_bytes = cx.config.max_expanded_bytes;
            let context = validate::Context { config, now, zstd_allowed, max_expanded_bytes };
            match validate(records.unwrap_or_default(), context, &shard.store.codecs).await {
                Ok(Validated { batch, holds_reservation }) => {
                    appends.push(place, route, batch);
                    if holds_reservation {
                        let id = request.transactional_id.clone();
                        sent_early.extend(Box::pin(appends.hand_over(id)).await);
                    }
                }
                Err(error) => refuse_batch(cx, known_name, answer, &error),
            }
        }
        topics.push(ProducedTopic { name, id, partitions: answers });
    }
    let mut pending = appends.hand_over(request.transactional_id).await;
    pending.append(&mut sent_early);
    for (place, error) in appends.refused {
        topics[place.topic].partitions[place.partition].error = error;
    }
    let response = async move {
        for (places, outcomes) in pending {
            for (place, outcome) in places.into_iter().zip(outcomes.await) {
                let answer = &mut topics[place.topic].partitions[place.partition];
                record_outcome(answer, outcome, version);
            }
        }
        (ProduceResponse { topics, throttle_time_ms }, request.acks)
    };
    accepted.mark_started().answer_with(response, |header, response, acks| match acks {
        0 => unacknowledged(response),
        _ => Response::encode::<ProduceRequest>(header, &response),
    })
}

/// A request's valid batches, on their way to their owners.
struct Appends<'a> {
    cx: &'a Context,
    catalog: &'a Snapshot,
    version: i16,
    ready: Scatter<(PartitionId, Batch)>,
    transactional: Vec<TransactionalBatch>,
    /// The batches that their transaction does not allow.
    refused: Vec<(Place, ErrorCode)>,
}

impl<'a> Appends<'a> {
    fn new(cx: &'a Context, catalog: &'a Snapshot, version: i16) -> Self {
        let ready = Scatter::new();
        Self { cx, catalog, version, ready, transactional: Vec::new(), refused: Vec::new() }
    }

    fn push(&mut self, place: Place, route: Route, batch: Batch) {
        let stats = &self.cx.shard.stats;
        stats.batch_bytes.observe(batch.size() as u64);
        stats.batch_records.observe(batch.header.record_count as u64);
        if batch.header.is_transactional() {
            self.transactional.push(TransactionalBatch { place, route, batch });
        } else {
            self.ready.push(route.owner, place, (route.id, batch));
        }
    }

    /// Sends each owner the batches that have been pushed since the last call, in one message. For
    /// each message, it returns the places of its batches and their future outcomes.
    async fn hand_over(
        &mut self,
        transactional_id: Option<String>,
    ) -> Vec<(Vec<Place>, impl Future<Output: Iterator<Item = AppendOutcome>> + use<>)> {
        if !self.transactional.is_empty() {
            // The transaction's coordinator must allow these batches first. The connection's next
            // request waits too, so that no later batch passes them.
            let writer = (transactional_id, self.version);
            let asking =
                transactions::verify_batches(self.cx, writer, self.catalog, &self.transactional);
            let verified = Box::pin(asking).await;
            for TransactionalBatch { place, route, batch } in self.transactional.drain(..) {
                match verified {
                    Ok(()) => self.ready.push(route.owner, place, (route.id, batch)),
                    Err(error) => self.refused.push((place, error)),
                }
            }
        }
        let mut pending = Vec::with_capacity(self.ready.0.len());
        let client = self.cx.client.key();
        for ShardPart { owner, places, items } in self.ready.0.drain(..) {
            let (append, outcomes) = AppendRequest::new(items);
            pending.push((places, outcomes));
            let shard = &self.cx.shard;
            shard.tell(owner, move |owner| owner.store.appender.append_for(client, append)).await;
        }
        pending
    }
}

#[cold]
fn refuse_batch(cx: &Context, topic: &str, answer: &mut ProducedPartition, error: &BatchError) {
    answer.error = error.into();
    answer.error_message = Some(error.to_string());
    let refusal = Refusal(answer.error, explain_batch(error));
    cx.log_refusal(ProduceRequest::API.name, Some(topic), &refusal);
    if let BatchError::InvalidRecord { index, .. } | BatchError::TimestampOutOfRange { index, .. } =
        *error
    {
        answer.record_errors.push(RecordError { index, message: answer.error_message.clone() });
    }
}

fn record_outcome(answer: &mut ProducedPartition, outcome: AppendOutcome, version: i16) {
    match outcome {
        Ok(appended) => {
            answer.base_offset = appended.base_offset;
            answer.log_append_time = appended.log_append_time;
            answer.log_start_offset = appended.log_start;
        }
        Err(error) => {
            answer.error = WriteRequest::Produce(version).code_for((&error).into());
            answer.error_message = Some(error.to_string());
        }
    }
}

/// With `acks=0` there is no response, and closing the connection is the only way to tell of a
/// failure.
fn unacknowledged(response: ProduceResponse) -> Response {
    let answers = response.topics.iter().flat_map(|topic| &topic.partitions);
    let error = answers.map(|answer| answer.error).find(|error| error.is_error());
    let disconnect = error.map(Disconnect::UnacknowledgedFailure);
    Response { errors: Vec::from_iter(error), disconnect, ..Response::default() }
}

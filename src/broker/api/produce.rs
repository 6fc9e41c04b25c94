//! Produce: from a decoded request to storage, and from storage's outcomes to the response.
//!
//! 1. On the connection's shard, [`start_appends`] validates each batch and finds its partition's
//!    owner.
//! 2. It sends each owner its batches in one message. The connection may now read its next request.
//! 3. On the owner, `Appender::append` takes them. Their way to the disk goes on in
//!    `storage/write/`.
//! 4. Storage sends the outcomes back once the batches are durable, whatever `acks` says. The
//!    [`Reply`] waits for those of every owner, and then encodes the response.

use super::remedies::explain_batch;
use super::request::{AcceptedRequest, IncomingRequest, Rejection};
use super::scatter::{ANY_EPOCH, Place, Scatter, ShardPart, route};
use super::transactions::{self, TransactionalBatch, WriteRequest};
use super::{Context, Disconnect, Reply, Response};
use crate::catalog::is_internal;
use crate::kafka::format::validate::{self, BatchError, validate};
use crate::kafka::protocol::messages::produce::*;
use crate::kafka::protocol::{ErrorCode, Refusal, Request};
use crate::security::quota::QuotaType;
use crate::storage::{AppendOutcome, AppendRequest};

/// After decompressing this much, a request lets the shard's other tasks run.
const YIELD_AFTER_BYTES: usize = 1 << 20;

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
    mut accepted: AcceptedRequest<ProduceRequest>,
    version: i16,
    throttle_time_ms: i32,
) -> Reply {
    let shard = &cx.shard;
    let catalog = shard.catalog();
    let now = shard.clock.now();
    // A topic's own codec can make a batch far larger than it came. A batch whose size changes is a
    // copy, so all of it counts against this limit.
    let mut room_to_grow = shard.memory.max_request_bytes();
    let mut topics = Vec::with_capacity(request.topics.len());
    let mut appends = Scatter::new();
    let mut transactional = Vec::new();
    for ProduceTopic { name, id, partitions } in request.topics {
        let is_by_id = version >= PRODUCES_BY_ID_FROM;
        let topic = if is_by_id { catalog.topic_by_id(id) } else { catalog.topic(&name) };
        let known_name = topic.map_or(&*name, |topic| &topic.name);
        let mut answers = Vec::with_capacity(partitions.len());
        for ProducePartition { index, records } in partitions {
            if shard.decompressor.borrow_mut().has_expanded(YIELD_AFTER_BYTES) {
                tokio::task::yield_now().await;
            }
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

            let records = records.unwrap_or_default();
            let sent_bytes = records.len();
            let context = validate::Context { config, now, zstd_allowed: version >= ZSTD_FROM };
            let batch = match validate(records, context, &mut shard.decompressor.borrow_mut()) {
                Ok(batch) if batch.size() <= sent_bytes + room_to_grow => Ok(batch),
                Ok(_) => Err(BatchError::Expands { limit: room_to_grow }),
                Err(error) => Err(error),
            };
            let Ok(batch) = batch.inspect_err(|error| refuse_batch(cx, known_name, answer, error))
            else {
                continue;
            };
            if batch.size() != sent_bytes {
                room_to_grow = room_to_grow.saturating_sub(batch.size());
                accepted.charge.grow(batch.size());
            }
            shard.stats.batch_bytes.observe(batch.size() as u64);
            shard.stats.batch_records.observe(batch.header.record_count as u64);
            if batch.header.is_transactional() {
                transactional.push(TransactionalBatch { place, route, batch });
            } else {
                appends.push(route.owner, place, (route.id, batch));
            }
        }
        topics.push(ProducedTopic { name, id, partitions: answers });
    }

    if !transactional.is_empty() {
        // The transaction's coordinator must allow these batches first. The connection's next
        // request waits too, so that no later batch passes them.
        let asking = transactions::verify_batches(
            cx,
            (request.transactional_id, version),
            &catalog,
            &transactional,
        );
        let verified = Box::pin(asking).await;
        for TransactionalBatch { place, route, batch } in transactional {
            match verified {
                Ok(()) => appends.push(route.owner, place, (route.id, batch)),
                Err(error) => topics[place.topic].partitions[place.partition].error = error,
            }
        }
    }

    let mut pending = Vec::with_capacity(appends.0.len());
    for ShardPart { owner, places, items } in appends.0 {
        let (append, outcomes) = AppendRequest::new(items);
        pending.push((places, outcomes));
        shard.tell(owner, move |owner| owner.store.appender.append(append)).await;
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
    accepted.release_frame().answer_with(response, |header, response, acks| match acks {
        0 => unacknowledged(response),
        _ => Response::encode::<ProduceRequest>(header, &response),
    })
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

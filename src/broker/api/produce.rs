//! Produce.

use tokio::sync::oneshot;

use super::call::{Call, Open, Stop};
use super::scatter::{Part, Place, Scatter, route};
use super::transactions::{self, Write, Writer};
use super::{Context, Hangup, Reply, Response};
use crate::catalog::is_internal;
use crate::kafka::format::validate::{self, BatchError, validate};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::produce::*;
use crate::security::quota::Traffic;
use crate::storage::{AppendCompletions, Outcome};

const YIELD_AFTER_BYTES: usize = 1 << 20;

/// Not an `async fn`, which would move the call in and out of its future for each request.
pub fn serve(call: Call<'_>) -> Result<impl Future<Output = Reply>, Stop> {
    let (cx, version) = (call.cx, call.header.version);
    cx.throttle.choose_bucket(cx, Traffic::Produce, || call.client_id());
    let throttle_time_ms = cx.throttle.charge(Traffic::Produce, call.bytes());
    let (request, open) = call.open()?;
    Ok(start(cx, request, open, (version, throttle_time_ms)))
}

/// Validates the batches here, and hands them to their shards. The reply waits for their outcomes.
async fn start(
    cx: &Context,
    request: ProduceRequest,
    mut open: Open<ProduceRequest>,
    (version, throttle_time_ms): (i16, i32),
) -> Reply {
    let (shard, catalog, now) = (&cx.shard, cx.shard.catalog(), cx.shard.clock.now());
    let (mut topics, mut appends) = (Vec::with_capacity(request.topics.len()), Scatter::new());
    let (mut room_to_grow, mut transactional) = (shard.memory.largest_request(), Vec::new());
    for ProduceTopic { name, partitions } in request.topics {
        let (topic, mut answers) = (catalog.topic(&name), Vec::with_capacity(partitions.len()));
        for ProducePartition { index, records } in partitions {
            // A request of many compressed batches must not keep the thread to itself.
            if shard.decompressor.borrow_mut().has_expanded(YIELD_AFTER_BYTES) {
                tokio::task::yield_now().await;
            }
            let place = Place { topic: topics.len(), partition: answers.len() };
            let mut answer = ProducedPartition { index, ..Default::default() };
            match (route(shard, topic, index, -1), topic) {
                _ if !(-1..=1).contains(&request.acks) => {
                    answer.error = ErrorCode::INVALID_REQUIRED_ACKS;
                }
                _ if is_internal(&name) => answer.error = ErrorCode::INVALID_TOPIC_EXCEPTION,
                (Ok(route), Some(topic)) => {
                    let (records, config) = (records.unwrap_or_default(), &topic.config);
                    let (sent, zstd_allowed) = (records.len(), version >= ZSTD_FROM);
                    let context = validate::Context { config, now, zstd_allowed };
                    match validate(records, context, &mut shard.decompressor.borrow_mut()) {
                        // The topic's own codec can make a batch far larger than it came.
                        Ok(batch) if batch.size() > sent + room_to_grow => {
                            refuse(&mut answer, &BatchError::Expands { limit: room_to_grow });
                        }
                        Ok(batch) => {
                            if batch.size() != sent {
                                room_to_grow = room_to_grow.saturating_sub(batch.size());
                                open.charge.grow(batch.size());
                            }
                            shard.stats.batch_bytes.observe(batch.size() as u64);
                            shard.stats.batch_records.observe(batch.header.record_count as u64);
                            match batch.header.is_transactional() {
                                true => transactional.push(Write { place, route, batch }),
                                false => appends.push(route.owner, place, (route.id, batch)),
                            }
                        }
                        Err(error) => refuse(&mut answer, &error),
                    }
                }
                _ => answer.error = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            }
            answers.push(answer);
        }
        topics.push(ProducedTopic { name, partitions: answers });
    }

    if !transactional.is_empty() {
        // The connection's next request waits too, so that no batch passes these.
        let asking = transactions::admit_writes(
            cx,
            (request.transactional_id, version),
            &topics,
            &transactional,
        );
        let admitted = Box::pin(asking).await;
        for Write { place, route, batch } in transactional {
            match admitted {
                Ok(()) => appends.push(route.owner, place, (route.id, batch)),
                Err(error) => topics[place.topic].partitions[place.partition].error = error,
            }
        }
    }

    let mut pending = Vec::with_capacity(appends.0.len());
    for Part { owner, places, items } in appends.0 {
        let (reply, outcomes) = oneshot::channel();
        pending.push((places, outcomes));
        let appending = shard.tell(owner, move |shard| {
            let receipts = AppendCompletions::new(items.len(), reply);
            let now = shard.expiry.date(&*shard.clock);
            for (id, batch) in items {
                shard.store.append(id, batch, now, receipts.issue());
            }
        });
        appending.await;
    }
    let produced = async move {
        for (places, outcomes) in pending {
            let mut outcomes = outcomes.await.unwrap_or_default().into_iter();
            for place in places {
                settle(
                    &mut topics[place.topic].partitions[place.partition],
                    outcomes.next(),
                    version,
                );
            }
        }
        (ProduceResponse { topics, throttle_time_ms }, ())
    };
    let wants_answer = request.acks != 0;
    open.under_way().answer_with(produced, move |header, response, ()| match wants_answer {
        true => Response::to::<ProduceRequest>(header, &response),
        false => keep_silent(response),
    })
}

fn refuse(answer: &mut ProducedPartition, error: &BatchError) {
    (answer.error, answer.error_message) = (error.into(), Some(error.to_string()));
    if let BatchError::InvalidRecord { index, .. } | BatchError::TimestampOutOfRange { index, .. } =
        *error
    {
        answer.record_errors.push(RecordError { index, message: answer.error_message.clone() });
    }
}

/// There is no outcome if the owner had stopped.
fn settle(answer: &mut ProducedPartition, outcome: Option<Outcome>, version: i16) {
    match outcome {
        Some(Ok(appended)) => {
            answer.base_offset = appended.base_offset;
            answer.log_append_time = appended.log_append_time;
            answer.log_start_offset = appended.log_start;
        }
        Some(Err(error)) => {
            answer.error = Writer::Produce(version).code_for((&error).into());
            answer.error_message = Some(error.to_string());
        }
        None => answer.error = ErrorCode::NOT_LEADER_OR_FOLLOWER,
    }
}

/// With `acks=0`, a closed connection is the only sign of failure.
fn keep_silent(response: ProduceResponse) -> Response {
    let mut errors = response.topics.iter().flat_map(|it| &it.partitions).map(|it| it.error);
    let error = errors.find(|error| error.is_error());
    Response {
        errors: Vec::from_iter(error),
        hangup: error.map(Hangup::UnacknowledgedFailure),
        ..Response::default()
    }
}

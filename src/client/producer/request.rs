//! Builds Produce requests, and reads their responses.

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::pending::Fate;
use super::queue::Answer;
use crate::base::Timestamp;
use crate::client::ClientError;
use crate::kafka::format::compression::Codec;
use crate::kafka::format::draft::Draft;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::produce::*;

/// `acks=all`.
const ALL_REPLICAS: i16 = -1;
const TIMEOUT_MS: i32 = 20_000;

/// A request whose batches may still be being compressed.
pub type Outgoing = LocalBoxFuture<'static, ProduceRequest>;

/// A Produce with `acks=all`, and one batch for each of some partitions.
pub fn produce_request(topic: &str, batches: impl Iterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let partitions = batches.map(|(index, batch)| ProducePartition { index, records: Some(batch) });
    let topic =
        ProduceTopic { name: topic.into(), partitions: partitions.collect(), ..Default::default() };
    let topics = vec![topic];
    ProduceRequest { transactional_id: None, acks: ALL_REPLICAS, timeout_ms: TIMEOUT_MS, topics }
}

/// Compresses the batches of one request on another thread, so that several requests are
/// compressed at once while input is read.
pub fn compressed_request(topic: String, drafts: Vec<(i32, Draft)>, codec: Codec) -> Outgoing {
    let compressing = tokio::task::spawn_blocking(move || {
        produce_request(&topic, drafts.iter().map(|(index, draft)| (*index, draft.compress(codec))))
    });
    compressing.map(|request| request.expect("compressing cannot fail")).boxed_local()
}

/// Reads a partition's part of a response.
pub fn judge(index: i32, answer: Option<ProducedPartition>) -> Answer {
    use ErrorCode as E;
    let subject = || format!("partition {index}");
    let Some(answer) = answer else {
        let error = ClientError::Unanswered(subject());
        return Answer::Failed { error, fate: Fate::InDoubt };
    };
    let fate = match answer.error {
        E::DUPLICATE_SEQUENCE_NUMBER => return Answer::Written { append_time: Timestamp::NONE },
        // A broker may give these after it has appended the batch.
        E::NOT_ENOUGH_REPLICAS_AFTER_APPEND
        | E::NOT_LEADER_OR_FOLLOWER
        | E::REQUEST_TIMED_OUT
        | E::NETWORK_EXCEPTION
        | E::KAFKA_STORAGE_ERROR
        | E::UNKNOWN_SERVER_ERROR => Fate::InDoubt,
        _ => Fate::Unwritten,
    };
    // Kafka gives the reason for a record, and only a summary for the batch.
    let reason = answer.record_errors.into_iter().find_map(|record| record.message);
    match ClientError::check(answer.error, reason.or(answer.error_message), subject) {
        Ok(()) => Answer::Written { append_time: answer.log_append_time },
        Err(error) => Answer::Failed { error, fate },
    }
}

/// Says why a line cannot be written, and what to do about it.
pub fn explain(line: u64, error: &ClientError) -> String {
    let remedy = match error.code().unwrap_or_default() {
        ErrorCode::MESSAGE_TOO_LARGE => {
            "; raise the topic's max.message.bytes, or try --compression"
        }
        ErrorCode::RECORD_LIST_TOO_LARGE => "; raise the topic's segment.bytes",
        ErrorCode::INVALID_TIMESTAMP => {
            "; widen the topic's message.timestamp.before.max.ms or message.timestamp.after.max.ms, or pass --ignore timestamp"
        }
        _ => "",
    };
    format!("line {line}: {}{remedy}", error.to_string().trim_end_matches('.'))
}

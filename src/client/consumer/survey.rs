//! Asks a leader for the offsets that a consumer needs before it fetches: at the start, after a
//! change of leader, and when its offset is out of range.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::base::{Offset, Timestamp};
use crate::client::{ClientError, Pipeline, Result};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::fetch::READ_COMMITTED;
use crate::kafka::protocol::messages::list_offsets::*;

const READ_UNCOMMITTED: i8 = 0;
/// How long the broker may work on a request. It is less than a connection waits for a response.
const TIMEOUT_MS: i32 = 20_000;

pub struct Survey {
    pub topic: String,
    pub partitions: Vec<Surveyed>,
    /// The time to look up, if there is one.
    pub time: Option<Timestamp>,
    pub is_read_committed: bool,
    /// Whether the consumer's time was up when the survey was made, so that its ends are final.
    pub is_time_up: bool,
}

pub struct Surveyed {
    pub index: i32,
    pub leader_epoch: i32,
    /// The leader epoch of what the consumer has read last, or −1.
    pub last_epoch: i32,
}

/// What a survey has found out about one partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub leader_epoch: i32,
    pub is_time_up: bool,
    pub first: Offset,
    pub high_watermark: Offset,
    /// The high watermark, or the first open transaction for a reader of what is committed.
    pub visible_end: Offset,
    /// The first record at or after the survey's time.
    pub at_time: Option<Offset>,
    /// Where the consumer's last epoch ends in this leader's log.
    pub epoch_end: Option<Offset>,
}

pub struct Findings {
    /// Each partition's bounds, or the first error code that it was given.
    pub bounds: BTreeMap<i32, Result<Bounds, ErrorCode>>,
    /// How long the leader took over a small request.
    pub round_trip: Duration,
}

/// One request's answer for each partition. An offset is negative if there is none.
type Answers = BTreeMap<i32, (ErrorCode, Offset)>;

impl Survey {
    pub async fn run(&self, pipeline: &Pipeline) -> Result<Findings> {
        // The order keeps each offset at or below the next while the log grows. The time comes
        // last, so that if no record is that late, none before the ends is.
        let firsts = self.list_offsets(pipeline, EARLIEST, READ_UNCOMMITTED).await?;
        let mut stable_ends = Answers::new();
        if self.is_read_committed {
            stable_ends = self.list_offsets(pipeline, LATEST, READ_COMMITTED).await?;
        }
        // The connection is open by now.
        let asked_at = Instant::now();
        let ends = self.list_offsets(pipeline, LATEST, READ_UNCOMMITTED).await?;
        let round_trip = asked_at.elapsed();
        let mut at_time = Answers::new();
        if let Some(time) = self.time {
            at_time = self.list_offsets(pipeline, time, READ_UNCOMMITTED).await?;
        }
        let epoch_ends = self.offset_for_leader_epoch(pipeline).await?;

        let bounds = |&Surveyed { index, leader_epoch, .. }: &Surveyed| {
            let optional = |answers: &Answers| match answers.get(&index) {
                Some(&(error, _)) if error.is_error() => Err(error),
                answer => Ok(answer.map(|(_, offset)| *offset).filter(|offset| offset.0 >= 0)),
            };
            let required = |answers| optional(answers)?.ok_or(ErrorCode::OFFSET_NOT_AVAILABLE);
            let high_watermark = required(&ends)?;
            Ok(Bounds {
                leader_epoch,
                is_time_up: self.is_time_up,
                first: required(&firsts)?.min(high_watermark),
                high_watermark,
                visible_end: optional(&stable_ends)?.unwrap_or(high_watermark),
                at_time: optional(&at_time)?,
                epoch_end: optional(&epoch_ends)?,
            })
        };
        let bounds = self.partitions.iter().map(|partition| (partition.index, bounds(partition)));
        Ok(Findings { bounds: bounds.collect(), round_trip })
    }

    async fn list_offsets(
        &self,
        pipeline: &Pipeline,
        timestamp: Timestamp,
        isolation_level: i8,
    ) -> Result<Answers> {
        let query = |partition: &Surveyed| ListOffsetsPartition {
            index: partition.index,
            current_leader_epoch: partition.leader_epoch,
            timestamp,
        };
        let partitions = self.partitions.iter().map(query).collect();
        let request = ListOffsetsRequest {
            topics: vec![ListOffsetsTopic { name: self.topic.clone(), partitions }],
            isolation_level,
            timeout_ms: TIMEOUT_MS,
            ..Default::default()
        };
        let topics = pipeline.send(request).await?.topics;
        let answers = topics.into_iter().flat_map(|topic| topic.partitions);
        Ok(answers.map(|answer| (answer.index, (answer.error, answer.offset))).collect())
    }

    async fn offset_for_leader_epoch(&self, pipeline: &Pipeline) -> Result<Answers> {
        let has_epochs = |each: &&Surveyed| each.last_epoch >= 0 && each.leader_epoch >= 0;
        let query = |partition: &Surveyed| EpochQuery {
            index: partition.index,
            current_leader_epoch: partition.leader_epoch,
            leader_epoch: partition.last_epoch,
        };
        let partitions: Vec<_> = self.partitions.iter().filter(has_epochs).map(query).collect();
        if partitions.is_empty() {
            return Ok(Answers::new());
        }
        let topics = vec![EpochQueryTopic { name: self.topic.clone(), partitions }];
        let request = OffsetForLeaderEpochRequest { replica_id: -1, topics };
        let topics = match pipeline.send(request).await {
            // Java's consumer, too, does without the check on such a broker.
            Err(ClientError::Unsupported { .. }) => Vec::new(),
            response => response?.topics,
        };
        let answers = topics.into_iter().flat_map(|topic| topic.partitions);
        Ok(answers.map(|answer| (answer.index, (answer.error, answer.end_offset))).collect())
    }
}

//! ListOffsets, which asks a leader where its partitions start, end, or reach a time.

use std::collections::BTreeMap;

use super::brokers::Brokers;
use super::{ClientError, Result};
use crate::base::config::Endpoint;
use crate::base::{Offset, Timestamp};
use crate::kafka::protocol::messages::list_offsets::*;
use crate::kafka::protocol::messages::partitions::TopicPartitions;

/// How long the broker may work on the request. It is less than a connection waits for a response.
const TIMEOUT_MS: i32 = 20_000;

/// An offset for each of some partitions of one topic.
pub type Offsets = BTreeMap<i32, Offset>;

impl Brokers {
    /// Adds to `offsets` the answers that have no error, and returns the first error among the
    /// rest. A partition with no record at or after `timestamp` is left out.
    pub async fn list_offsets(
        &mut self,
        leader: &Endpoint,
        led: &TopicPartitions,
        timestamp: Timestamp,
        offsets: &mut Offsets,
    ) -> Result<()> {
        let partition = |&index| ListOffsetsPartition { index, timestamp, ..Default::default() };
        let partitions = led.partitions.iter().map(partition).collect();
        let topics = vec![ListOffsetsTopic { name: led.name.clone(), partitions }];
        let request = ListOffsetsRequest { topics, timeout_ms: TIMEOUT_MS, ..Default::default() };
        let response = self.call(leader, &request).await?;
        let mut result = Ok(());
        for answer in response.topics.into_iter().flat_map(|topic| topic.partitions) {
            let subject = || format!("partition {} of {:?}", answer.index, led.name);
            let checked = ClientError::check(answer.error, None, subject);
            if checked.is_ok() && answer.offset.0 >= 0 {
                offsets.insert(answer.index, answer.offset);
            }
            result = result.and(checked);
        }
        result
    }
}

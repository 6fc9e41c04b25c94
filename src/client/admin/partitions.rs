//! Each partition's offsets and size, from the broker that leads it.

use std::collections::BTreeMap;

use super::{Admin, TIMEOUT_MS};
use crate::client::ClientError;
use crate::client::brokers::endpoint_of;
use crate::config::Endpoint;
use crate::format::{Offset, Timestamp};
use crate::protocol::ErrorCode;
use crate::protocol::messages::log_dirs::DescribeLogDirsRequest;
use crate::protocol::messages::metadata::TopicMetadata;
use crate::protocol::messages::offsets::*;
use crate::protocol::messages::partitions::TopicPartitions;

/// By partition. A broker that is down takes only its own partitions' figures with it.
#[derive(Default)]
pub struct Extents {
    pub start_offsets: BTreeMap<i32, Offset>,
    pub end_offsets: BTreeMap<i32, Offset>,
    pub bytes: BTreeMap<i32, i64>,
    /// Why some offsets are missing.
    pub errors: Vec<ClientError>,
    /// Why some sizes are. Hosted brokers often keep them to themselves.
    pub size_error: Option<ClientError>,
}

impl Admin {
    pub async fn extents(&mut self, name: &str, topic: &TopicMetadata) -> Extents {
        let (mut extents, mut by_leader) = (Extents::default(), BTreeMap::<_, Vec<_>>::new());
        for partition in &topic.partitions {
            by_leader.entry(partition.leader).or_default().push(partition.index);
        }
        for (leader, indexes) in by_leader {
            let Some(broker) = endpoint_of(leader, &self.nodes) else {
                let (subject, code) =
                    (format!("partitions {indexes:?}"), ErrorCode::LEADER_NOT_AVAILABLE);
                extents.errors.push(ClientError::Refused { subject, code, message: None });
                continue;
            };
            let led = TopicPartitions { name: name.into(), partitions: indexes };
            let mut result = Ok(());
            // A new partition's leader takes a moment to open it.
            let answers = async |admin: &mut Self| {
                result = admin.offsets(&broker, &led, EARLIEST, &mut extents.start_offsets).await;
                !matches!(&result, Err(ClientError::Refused { code, .. }) if code.is_retriable())
            };
            self.await_spread(answers).await;
            if !matches!(result, Err(ClientError::Unreachable { .. })) {
                result =
                    result.and(self.offsets(&broker, &led, LATEST, &mut extents.end_offsets).await);
                let sized = self.sizes(&broker, led, &mut extents.bytes).await;
                extents.size_error = extents.size_error.or(sized.err());
            }
            extents.errors.extend(result.err());
        }
        extents
    }

    /// Keeps the answers that are good, and gives the first error among the rest.
    async fn offsets(
        &mut self,
        broker: &Endpoint,
        led: &TopicPartitions,
        timestamp: Timestamp,
        offsets: &mut BTreeMap<i32, Offset>,
    ) -> Result<(), ClientError> {
        let partition = |&index| ListOffsetsPartition { index, timestamp, ..Default::default() };
        let partitions = led.partitions.iter().map(partition).collect();
        let topics = vec![ListOffsetsTopic { name: led.name.clone(), partitions }];
        let request = ListOffsetsRequest { topics, timeout_ms: TIMEOUT_MS, ..Default::default() };
        let (response, mut result) = (self.brokers.call(broker, &request).await?, Ok(()));
        for answer in response.topics.into_iter().flat_map(|topic| topic.partitions) {
            let checked =
                ClientError::check(answer.error, None, || format!("partition {}", answer.index));
            offsets.extend(checked.is_ok().then_some((answer.index, answer.offset)));
            result = result.and(checked);
        }
        result
    }

    async fn sizes(
        &mut self,
        broker: &Endpoint,
        led: TopicPartitions,
        bytes: &mut BTreeMap<i32, i64>,
    ) -> Result<(), ClientError> {
        let request = DescribeLogDirsRequest { topics: Some(vec![led]) };
        let response = self.brokers.call(broker, &request).await?;
        ClientError::check(response.error, None, || "its log directories".into())?;
        let topics = response.dirs.into_iter().flat_map(|dir| dir.topics);
        // A future replica is a copy on its way to another directory.
        let current = topics.flat_map(|topic| topic.partitions).filter(|it| !it.is_future);
        bytes.extend(current.map(|it| (it.index, it.size_bytes)));
        Ok(())
    }
}

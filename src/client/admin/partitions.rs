//! Each partition's offsets and size, from the broker that leads it.

use std::collections::BTreeMap;

use super::Admin;
use crate::base::Timestamp;
use crate::base::config::Endpoint;
use crate::client::brokers::endpoint_of;
use crate::client::{ClientError, Offsets};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::log_dirs::DescribeLogDirsRequest;
use crate::kafka::protocol::messages::metadata::TopicMetadata;
use crate::kafka::protocol::messages::offsets::{EARLIEST, LATEST};
use crate::kafka::protocol::messages::partitions::TopicPartitions;

/// By partition. A broker that is down takes only its own partitions' figures with it.
#[derive(Default)]
pub struct Extents {
    pub start_offsets: Offsets,
    pub end_offsets: Offsets,
    pub bytes: BTreeMap<i32, i64>,
    /// Why some offsets are missing.
    pub errors: Vec<ClientError>,
    /// Why some sizes are. Hosted brokers often keep them to themselves.
    pub size_error: Option<ClientError>,
}

impl Admin {
    pub async fn extents(&mut self, name: &str, topic: &TopicMetadata) -> Extents {
        let mut extents = Extents::default();
        for (broker, led) in self.by_leader(name, topic, &mut extents.errors) {
            let mut result =
                self.await_offsets(&broker, &led, EARLIEST, &mut extents.start_offsets).await;
            if !matches!(result, Err(ClientError::Unreachable { .. })) {
                let ends =
                    self.brokers.list_offsets(&broker, &led, LATEST, &mut extents.end_offsets);
                result = result.and(ends.await);
                let sized = self.sizes(&broker, led, &mut extents.bytes).await;
                extents.size_error = extents.size_error.or(sized.err());
            }
            extents.errors.extend(result.err());
        }
        extents
    }

    /// The first offsets at or after `timestamp`, and why some are missing.
    pub async fn offsets(
        &mut self,
        name: &str,
        topic: &TopicMetadata,
        timestamp: Timestamp,
    ) -> (Offsets, Vec<ClientError>) {
        let (mut offsets, mut errors) = Default::default();
        for (broker, led) in self.by_leader(name, topic, &mut errors) {
            let result = self.await_offsets(&broker, &led, timestamp, &mut offsets).await;
            errors.extend(result.err());
        }
        (offsets, errors)
    }

    /// Partitions whose leader is down go to `errors`.
    pub(super) fn by_leader(
        &self,
        name: &str,
        topic: &TopicMetadata,
        errors: &mut Vec<ClientError>,
    ) -> Vec<(Endpoint, TopicPartitions)> {
        let (mut by_node, mut by_broker) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for partition in &topic.partitions {
            by_node.entry(partition.leader).or_default().push(partition.index);
        }
        for (leader, partitions) in by_node {
            match endpoint_of(leader, &self.nodes) {
                Some(broker) => {
                    by_broker.push((broker, TopicPartitions { name: name.into(), partitions }))
                }
                None => errors.push(ClientError::Refused {
                    subject: format!("partitions {partitions:?} of {name:?}"),
                    code: ErrorCode::LEADER_NOT_AVAILABLE,
                    message: None,
                }),
            }
        }
        by_broker
    }

    /// A new partition's leader takes a moment to open it.
    async fn await_offsets(
        &mut self,
        broker: &Endpoint,
        led: &TopicPartitions,
        timestamp: Timestamp,
        offsets: &mut Offsets,
    ) -> Result<(), ClientError> {
        let mut result = Ok(());
        let answers = async |admin: &mut Self| {
            result = admin.brokers.list_offsets(broker, led, timestamp, offsets).await;
            !matches!(&result, Err(ClientError::Refused { code, .. }) if code.is_retriable())
        };
        self.await_spread(answers).await;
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

//! Gets each partition's offsets and size from the broker that leads it.

use std::collections::BTreeMap;

use super::Admin;
use crate::base::Timestamp;
use crate::base::config::Endpoint;
use crate::client::brokers::endpoint_of;
use crate::client::{ClientError, Offsets, Result};
use crate::kafka::protocol::messages::list_offsets::{EARLIEST, LATEST};
use crate::kafka::protocol::messages::log_dirs::DescribeLogDirsRequest;
use crate::kafka::protocol::messages::metadata::TopicMetadata;
use crate::kafka::protocol::messages::partitions::TopicPartitions;

/// A topic's offsets and sizes, by partition. If a broker is down, only its own partitions are
/// missing.
#[derive(Default)]
pub struct PartitionStats {
    pub start_offsets: Offsets,
    pub end_offsets: Offsets,
    pub bytes: BTreeMap<i32, i64>,
    /// Why some offsets are missing.
    pub errors: Vec<ClientError>,
    /// Why some sizes are missing. Hosted brokers often refuse to give them.
    pub size_error: Option<ClientError>,
}

impl Admin {
    pub async fn partition_stats(&mut self, name: &str, topic: &TopicMetadata) -> PartitionStats {
        let mut stats = PartitionStats::default();
        for (broker, led) in self.by_leader(name, topic, &mut stats.errors) {
            let mut result =
                self.await_offsets(&broker, &led, EARLIEST, &mut stats.start_offsets).await;
            if !matches!(result, Err(ClientError::Unreachable { .. })) {
                let ends = self.brokers.list_offsets(&broker, &led, LATEST, &mut stats.end_offsets);
                result = result.and(ends.await);
                let sized = self.describe_log_dirs(&broker, led, &mut stats.bytes).await;
                stats.size_error = stats.size_error.or(sized.err());
            }
            stats.errors.extend(result.err());
        }
        stats
    }

    /// Returns each partition's first offset at or after `timestamp`, and the reasons why some are
    /// missing.
    pub async fn list_offsets(
        &mut self,
        name: &str,
        topic: &TopicMetadata,
        timestamp: Timestamp,
    ) -> (Offsets, Vec<ClientError>) {
        let mut offsets = Offsets::new();
        let mut errors = Vec::new();
        for (broker, led) in self.by_leader(name, topic, &mut errors) {
            let result = self.await_offsets(&broker, &led, timestamp, &mut offsets).await;
            errors.extend(result.err());
        }
        (offsets, errors)
    }

    /// Groups a topic's partitions by leader. Those whose leader is down are reported in `errors`.
    pub(super) fn by_leader(
        &self,
        name: &str,
        topic: &TopicMetadata,
        errors: &mut Vec<ClientError>,
    ) -> Vec<(Endpoint, TopicPartitions)> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for partition in &topic.partitions {
            by_node.entry(partition.leader).or_default().push(partition.index);
        }
        let locate = |(leader, partitions): (i32, Vec<i32>)| {
            let broker = endpoint_of(leader, &self.nodes);
            if broker.is_none() {
                errors
                    .push(ClientError::no_leader(format!("partitions {partitions:?} of {name:?}")));
            }
            Some((broker?, TopicPartitions { name: name.into(), partitions }))
        };
        by_node.into_iter().filter_map(locate).collect()
    }

    /// Sends ListOffsets, and repeats it briefly on a retriable code, since a new partition's
    /// leader takes a moment to open it.
    async fn await_offsets(
        &mut self,
        broker: &Endpoint,
        led: &TopicPartitions,
        timestamp: Timestamp,
        offsets: &mut Offsets,
    ) -> Result<()> {
        let mut result = Ok(());
        let answers = async |admin: &mut Self| {
            result = admin.brokers.list_offsets(broker, led, timestamp, offsets).await;
            !matches!(&result, Err(ClientError::Refused { code, .. }) if code.is_retriable())
        };
        self.await_propagation(answers).await;
        result
    }

    /// Adds the sizes of these partitions to `bytes`.
    async fn describe_log_dirs(
        &mut self,
        broker: &Endpoint,
        led: TopicPartitions,
        bytes: &mut BTreeMap<i32, i64>,
    ) -> Result<()> {
        let request = DescribeLogDirsRequest { topics: Some(vec![led]) };
        let response = self.brokers.call(broker, &request).await?;
        ClientError::check(response.error, None, || "its log directories".into())?;
        let topics = response.dirs.into_iter().flat_map(|dir| dir.topics);
        // A future replica is a copy on its way to another directory.
        let current =
            topics.flat_map(|topic| topic.partitions).filter(|replica| !replica.is_future);
        bytes.extend(current.map(|replica| (replica.index, replica.size_bytes)));
        Ok(())
    }
}

//! Gets each partition's offsets and size from the broker that leads it.

use std::collections::BTreeMap;
use std::slice;

use super::Admin;
use super::leaders::Led;
use crate::base::Timestamp;
use crate::base::config::Endpoint;
use crate::client::brokers::Brokers;
use crate::client::{ClientError, Offsets, Result};
use crate::kafka::protocol::messages::list_offsets::{EARLIEST, LATEST};
use crate::kafka::protocol::messages::log_dirs::DescribeLogDirsRequest;
use crate::kafka::protocol::messages::metadata::TopicMetadata;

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
    pub async fn partition_stats(&mut self, topic: &TopicMetadata) -> PartitionStats {
        let mut stats = PartitionStats::default();
        let ask = async |brokers: &mut Brokers, broker: &Endpoint, led: &Led| {
            let partitions = &led.topics[0];
            let starts = &mut stats.start_offsets;
            let result = brokers.list_offsets(broker, partitions, EARLIEST, starts).await;
            if result.as_ref().is_err_and(|error| error.unreachable_broker().is_some()) {
                return result;
            }
            let ends = &mut stats.end_offsets;
            let result = result.and(brokers.list_offsets(broker, partitions, LATEST, ends).await);
            if let Err(error) = describe_log_dirs(brokers, broker, led, &mut stats.bytes).await {
                stats.size_error = Some(error);
            }
            result
        };
        let errors = self.ask_leaders(slice::from_ref(topic), ask).await;
        PartitionStats { errors, ..stats }
    }

    /// Returns each partition's first offset at or after `timestamp`, and the reasons why some are
    /// missing.
    pub async fn offsets_at(
        &mut self,
        topic: &TopicMetadata,
        timestamp: Timestamp,
    ) -> (Offsets, Vec<ClientError>) {
        let mut offsets = Offsets::new();
        let ask = async |brokers: &mut Brokers, broker: &Endpoint, led: &Led| {
            brokers.list_offsets(broker, &led.topics[0], timestamp, &mut offsets).await
        };
        let errors = self.ask_leaders(slice::from_ref(topic), ask).await;
        (offsets, errors)
    }
}

/// Adds the sizes of these partitions to `bytes`.
async fn describe_log_dirs(
    brokers: &mut Brokers,
    broker: &Endpoint,
    led: &Led,
    bytes: &mut BTreeMap<i32, i64>,
) -> Result<()> {
    let request = DescribeLogDirsRequest { topics: Some(led.topics.clone()) };
    let response = brokers.call(broker, &request).await?;
    ClientError::check(response.error, None, || "its log directories".into())?;
    let topics = response.dirs.into_iter().flat_map(|dir| dir.topics);
    // A future replica is a copy on its way to another directory.
    let current = topics.flat_map(|topic| topic.partitions).filter(|replica| !replica.is_future);
    bytes.extend(current.map(|replica| (replica.index, replica.size_bytes)));
    Ok(())
}

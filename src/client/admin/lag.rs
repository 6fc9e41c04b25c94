//! How far a group is behind on each of its partitions.
//!
//! Lag is the end offset less the committed one. But transaction markers and aborted records have
//! offsets too, and a consumer that has read everything may never commit past them. So a small lag
//! is fetched, and counts as none if it holds no record.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Admin;
use crate::base::Offset;
use crate::client::fetch::{batches_of, fetch_request};
use crate::client::{ClientError, Commit, TopicPartition};
use crate::kafka::protocol::messages::fetch::{FetchRequest, READ_COMMITTED};
use crate::kafka::protocol::messages::list_offsets::{EARLIEST, LATEST};

/// A larger lag is taken to hold records without a fetch, which spares the broker's disk.
const MAX_FETCHED_LAG: i64 = 1000;
const PARTITION_BYTES: i32 = 64 << 10;

/// A group's place in one partition. An offset is `None` if the leader did not give it.
#[derive(Default)]
pub struct PartitionLag {
    pub commit: Option<Commit>,
    pub start: Option<Offset>,
    pub end: Option<Offset>,
    /// Only markers and aborted records follow the commit.
    has_read_all: bool,
}

impl PartitionLag {
    /// The lag is never negative, although a client may commit an offset past the end.
    pub fn lag(&self) -> Option<i64> {
        let Range { start, end } = self.unread()?;
        Some(if self.has_read_all { 0 } else { (end - start).max(0) })
    }

    /// How many offsets were deleted before the group had committed them.
    pub fn lost(&self) -> Option<i64> {
        Some((self.start? - self.commit.as_ref()?.offset).max(0))
    }

    fn unread(&self) -> Option<Range<Offset>> {
        Some(self.commit.as_ref()?.offset..self.end?)
    }
}

impl Admin {
    /// Fills in each partition's start and end. Returns the reasons why some are missing.
    pub async fn find_lags(
        &mut self,
        lags: &mut BTreeMap<TopicPartition, PartitionLag>,
    ) -> Vec<ClientError> {
        let mut by_topic = BTreeMap::<_, BTreeMap<_, _>>::new();
        for ((name, index), lag) in lags {
            by_topic.entry(name).or_default().insert(*index, lag);
        }
        let mut errors = Vec::new();
        for (name, lags) in by_topic {
            errors.extend(self.find_topic_lags(name, lags).await);
        }
        errors
    }

    async fn find_topic_lags(
        &mut self,
        name: &str,
        mut lags: BTreeMap<i32, &mut PartitionLag>,
    ) -> Vec<ClientError> {
        let topic = match self.topic(name).await {
            Ok(topic) => topic,
            // A commit or an assignment can outlive its topic.
            Err(ClientError::NoTopic(_)) => return Vec::new(),
            Err(error) => return vec![error],
        };
        let (starts, missing_starts) = self.list_offsets(name, &topic, EARLIEST).await;
        let (ends, missing_ends) = self.list_offsets(name, &topic, LATEST).await;
        for (index, lag) in &mut lags {
            lag.start = starts.get(index).copied();
            lag.end = ends.get(index).copied();
        }
        lags.retain(|_, lag| matches!(lag.lag(), Some(1..=MAX_FETCHED_LAG)));
        for (broker, mut led) in self.by_leader(name, &topic, &mut Vec::new()) {
            led.partitions.retain(|index| lags.contains_key(index));
            if led.partitions.is_empty() {
                continue;
            }
            let commit = |index: &i32| Some((*index, lags[index].unread()?.start));
            let commits = led.partitions.iter().filter_map(commit);
            let request = fetch_request(name, topic.id, commits, PARTITION_BYTES);
            let request = FetchRequest { isolation_level: READ_COMMITTED, ..request };
            // A partition that cannot be read keeps its lag.
            let Ok(response) = self.brokers.call(&broker, &request).await else { continue };
            for answer in response.topics.iter().flat_map(|topic| &topic.partitions) {
                let Some(lag) = lags.get_mut(&answer.index) else { continue };
                let skipped = batches_of(answer).into_iter().take_while(|batch| !batch.is_data);
                let reached = skipped.last().map(|batch| batch.header.last_offset().next());
                lag.has_read_all = reached >= lag.end;
            }
        }
        // A leader that is down is named only once.
        if missing_ends.is_empty() { missing_starts } else { missing_ends }
    }
}

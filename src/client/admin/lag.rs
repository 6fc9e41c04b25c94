//! How far a group is behind on each of its partitions, and what a broker can tell of why.
//!
//! Lag is the end offset less the committed one. But transaction markers and aborted records have
//! offsets too, and a consumer that has read everything may never commit past them. sapwood says
//! where that is so. From any other broker a small lag is fetched, to see if it holds a record.
//!
//! Each question goes to a leader once, for all of the group's topics together.

use std::collections::{BTreeMap, BTreeSet};

use super::leaders::Led;
use super::{Admin, TIMEOUT_MS, Target, check};
use crate::base::config::Endpoint;
use crate::base::{Offset, Timestamp};
use crate::client::brokers::Brokers;
use crate::client::fetch::{batches_of, fetch_request};
use crate::client::{ClientError, Commit, Offsets, Result, TopicPartition};
use crate::kafka::protocol::messages::find_coordinator::GROUP;
use crate::kafka::protocol::messages::*;

/// A larger lag is taken to hold records without a fetch, which spares the broker's disk.
const MAX_FETCHED_LAG: i64 = 1000;
const PARTITION_BYTES: i32 = 64 << 10;
/// This many partitions fit one response even if each is full.
const PARTITIONS_PER_FETCH: usize = 256;

pub type Lags = BTreeMap<TopicPartition, PartitionLag>;
/// An offset for each partition, by the name of its topic.
pub type TopicOffsets = BTreeMap<String, Offsets>;

/// A group's place in one partition. An offset is `None` if the leader did not give it.
#[derive(Default)]
pub struct PartitionLag {
    pub commit: Option<Commit>,
    pub start: Option<Offset>,
    pub end: Option<Offset>,
    /// It is known only after [`Admin::skip_markers`].
    pub last_stable: Option<Offset>,
    /// Where the markers and aborted records that follow the commit end, if any do.
    pub skipped_to: Option<Offset>,
}

impl PartitionLag {
    /// The lag is never negative, although a client may commit an offset past the end.
    pub fn lag(&self) -> Option<i64> {
        let end = self.end?;
        Some(if self.next_record()? >= end { 0 } else { end - self.commit.as_ref()?.offset })
    }

    /// How many offsets were deleted before the group had committed them.
    pub fn lost(&self) -> Option<i64> {
        Some((self.start? - self.commit.as_ref()?.offset).max(0))
    }

    /// The first offset at which the group may have a record to read.
    pub fn next_record(&self) -> Option<Offset> {
        Some(self.commit.as_ref()?.offset).max(self.skipped_to)
    }
}

impl Admin {
    /// Fills in each partition's start and end. Returns the metadata of their topics, and the
    /// reasons why some are missing.
    pub async fn find_bounds(&mut self, lags: &mut Lags) -> (Vec<TopicMetadata>, Vec<ClientError>) {
        let names = Vec::from_iter(BTreeSet::from_iter(lags.keys().map(|(name, _)| name.as_str())));
        let mut topics = match self.brokers.metadata(Some(&names), false).await {
            Ok(metadata) => metadata.topics,
            Err(error) => return (Vec::new(), vec![error]),
        };
        let mut errors = Vec::new();
        topics.retain(|topic| match check(name_of(topic), topic.error, None) {
            Ok(()) => true,
            // A commit or an assignment can outlive its topic.
            Err(ClientError::NoTopic(_)) => false,
            Err(error) => {
                errors.push(error);
                false
            }
        });
        let (starts, missing_starts) = self.offsets_of(&topics, EARLIEST, 0).await;
        let (ends, missing_ends) = self.offsets_of(&topics, LATEST, 0).await;
        for (partition, lag) in lags {
            lag.start = offset_in(&starts, partition);
            lag.end = offset_in(&ends, partition);
        }
        // A leader that is down is named only once.
        errors.extend(if missing_ends.is_empty() { missing_starts } else { missing_ends });
        (topics, errors)
    }

    /// Returns each partition's first offset at or after `timestamp`, if it has one, and the reasons
    /// why some are missing.
    pub async fn offsets_of(
        &mut self,
        topics: &[TopicMetadata],
        timestamp: Timestamp,
        isolation_level: i8,
    ) -> (TopicOffsets, Vec<ClientError>) {
        let mut offsets = TopicOffsets::new();
        let ask = async |brokers: &mut Brokers, broker: &Endpoint, led: &Led| {
            let partition =
                |&index| ListOffsetsPartition { index, timestamp, ..Default::default() };
            let topics =
                led.topics.iter().map(|TopicPartitions { name, partitions }| ListOffsetsTopic {
                    name: name.clone(),
                    partitions: partitions.iter().map(partition).collect(),
                });
            let topics = topics.collect();
            let request = ListOffsetsRequest {
                topics,
                isolation_level,
                timeout_ms: TIMEOUT_MS,
                ..Default::default()
            };
            let mut result = Ok(());
            for ListedTopic { name, partitions } in brokers.call(broker, &request).await?.topics {
                let found = offsets.entry(name.clone()).or_default();
                for ListedOffset { index, error, offset, .. } in partitions {
                    let subject = || format!("partition {index} of {name:?}");
                    result = result.and(ClientError::check(error, None, subject));
                    found.extend((!error.is_error() && offset.0 >= 0).then_some((index, offset)));
                }
            }
            result
        };
        let errors = self.ask_leaders(topics, ask).await;
        (offsets, errors)
    }

    /// Finds the last stable offsets, and how far markers and aborted records follow each commit. A
    /// partition that cannot be read keeps its lag.
    pub async fn skip_markers(&mut self, topics: &[TopicMetadata], lags: &mut Lags) {
        let topics = only_where(topics, lags, |lag| lag.lag() > Some(0));
        let (stable, _) = self.offsets_of(&topics, LATEST, READ_COMMITTED).await;
        lags.iter_mut()
            .for_each(|(partition, lag)| lag.last_stable = offset_in(&stable, partition));
        let is_small = |lag: &PartitionLag| {
            let readable = lag.last_stable.zip(lag.next_record()).map(|(end, next)| end - next);
            matches!(readable, Some(1..=MAX_FETCHED_LAG)) && lag.lost() == Some(0)
        };
        let topics = only_where(&topics, lags, is_small);
        let ids = BTreeMap::from_iter(topics.iter().map(|topic| (name_of(topic), topic.id)));
        let names = BTreeMap::from_iter(ids.iter().map(|(name, id)| (*id, *name)));
        let ask = async |brokers: &mut Brokers, broker: &Endpoint, led: &Led| {
            let all = led.topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(|index| (topic.name.clone(), *index))
            });
            for some in Vec::from_iter(all).chunks(PARTITIONS_PER_FETCH) {
                let mut requests = some.chunk_by(|a, b| a.0 == b.0).map(|run| {
                    let offsets =
                        run.iter().filter_map(|one| Some((one.1, lags[one].next_record()?)));
                    fetch_request(&run[0].0, ids[&*run[0].0], offsets, PARTITION_BYTES)
                });
                let mut request = requests.next().expect("a chunk is never empty");
                request.topics.extend(requests.flat_map(|more| more.topics));
                request.isolation_level = READ_COMMITTED;
                for topic in brokers.call(broker, &request).await?.topics {
                    // A response has either the topic's name or its id.
                    let name = names.get(&topic.id).filter(|_| topic.name.is_empty());
                    let name = name.map_or(topic.name.as_str(), |name| name);
                    for answer in &topic.partitions {
                        let Some(lag) = lags.get_mut(&(name.into(), answer.index)) else {
                            continue;
                        };
                        let skipped =
                            batches_of(answer).into_iter().take_while(|batch| !batch.is_data);
                        let reached = skipped.last().map(|batch| batch.header.last_offset().next());
                        lag.skipped_to = lag.skipped_to.max(reached);
                    }
                }
            }
            Ok(())
        };
        self.ask_leaders(&topics, ask).await;
    }

    /// Asks why a group is behind. Returns `None` if the broker does not have that request.
    pub async fn sapwood_group_lag(
        &mut self,
        group: &str,
    ) -> Result<Option<SapwoodGroupLagResponse>> {
        if !self.serves::<SapwoodGroupLagRequest>().await? {
            return Ok(None);
        }
        let request = SapwoodGroupLagRequest { group: group.into() };
        let read = |response: SapwoodGroupLagResponse| {
            ClientError::check(response.error, None, || format!("group {group:?}"))?;
            Ok(Some(response))
        };
        self.brokers.ask(Target::Coordinator(GROUP, group), &request, read).await
    }
}

pub fn name_of(topic: &TopicMetadata) -> &str {
    topic.name.as_deref().unwrap_or_default()
}

pub fn offset_in(offsets: &TopicOffsets, (name, index): &TopicPartition) -> Option<Offset> {
    offsets.get(name)?.get(index).copied()
}

/// The topics with only those of their partitions whose lag passes `test`.
pub fn only_where(
    topics: &[TopicMetadata],
    lags: &Lags,
    test: impl Fn(&PartitionLag) -> bool,
) -> Vec<TopicMetadata> {
    let mut topics = topics.to_vec();
    topics.retain_mut(|topic| {
        let name = name_of(topic).to_owned();
        topic.partitions.retain(|one| lags.get(&(name.clone(), one.index)).is_some_and(&test));
        !topic.partitions.is_empty()
    });
    topics
}

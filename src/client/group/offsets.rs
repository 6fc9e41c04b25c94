//! Reads, commits and deletes a group's offsets.

use std::collections::BTreeMap;

use super::{Group, first_error};
use crate::base::Offset;
use crate::client::{ClientError, Offsets, Result};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::committed_offsets::*;
use crate::kafka::protocol::messages::partitions::TopicPartitions;

/// A topic's name and a partition's index.
pub type TopicPartition = (String, i32);

pub struct Commit {
    pub offset: Offset,
    /// The leader epoch of the record before `offset`, or −1.
    pub leader_epoch: i32,
    pub metadata: Option<String>,
}

impl Group {
    /// Every offset that the group has committed.
    pub async fn commits(&mut self) -> Result<BTreeMap<TopicPartition, Commit>> {
        self.offset_fetch(None, false).await
    }

    /// Gets the commits of these partitions, or of all. With `require_stable`, it waits for the
    /// transactions that are committing any of them.
    pub(super) async fn offset_fetch(
        &mut self,
        topics: Option<Vec<TopicPartitions>>,
        require_stable: bool,
    ) -> Result<BTreeMap<TopicPartition, Commit>> {
        let group = self.id.clone();
        let query =
            CommitsQuery { group: group.clone(), topics: topics.clone(), ..Default::default() };
        let request = OffsetFetchRequest { group, topics, groups: vec![query], require_stable };
        let error = |response: &OffsetFetchResponse| match only_group(response) {
            (ErrorCode::NONE, topics) => {
                first_error(topics, |topic| first_error(&topic.partitions, |part| part.error))
            }
            (error, _) => error,
        };
        let response = self.call(&request, error).await?;
        let mut commits = BTreeMap::new();
        for topic in only_group(&response).1 {
            for partition in topic.partitions.iter().filter(|partition| partition.offset.0 >= 0) {
                let commit = Commit {
                    offset: partition.offset,
                    leader_epoch: partition.leader_epoch,
                    metadata: partition.metadata.clone(),
                };
                commits.insert((topic.name.clone(), partition.index), commit);
            }
        }
        Ok(commits)
    }

    /// Commits offsets from outside the group, which a broker allows only while it has no members.
    pub async fn reset(&mut self, topics: &BTreeMap<String, Offsets>) -> Result<()> {
        let topics = topics.iter().map(|(name, offsets)| topic_commit(name, offsets)).collect();
        let request = OffsetCommitRequest { group: self.id.clone(), topics, ..Default::default() };
        match self.offset_commit(&request).await {
            Err(error) if error.demands_rejoin() => Err(ClientError::GroupInUse(request.group)),
            result => result,
        }
    }

    pub(super) async fn offset_commit(&mut self, request: &OffsetCommitRequest) -> Result<()> {
        self.call(request, |response| partition_error(&response.topics)).await.map(drop)
    }

    pub async fn offset_delete(&mut self, topic: &TopicPartitions) -> Result<()> {
        let request = OffsetDeleteRequest { group: self.id.clone(), topics: vec![topic.clone()] };
        let error = |response: &OffsetDeleteResponse| match response.error {
            ErrorCode::NONE => partition_error(&response.topics),
            error => error,
        };
        match self.delete(&request, error).await {
            Err(error) if error.code() == Some(ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC) => {
                Err(ClientError::TopicInUse { group: request.group, topic: topic.name.clone() })
            }
            result => result,
        }
    }
}

pub(super) fn topic_commit(name: &str, offsets: &Offsets) -> TopicCommit {
    let blank = PartitionCommit { metadata: Some(String::new()), ..Default::default() };
    let partition = |(&index, &offset)| PartitionCommit { index, offset, ..blank.clone() };
    TopicCommit { name: name.into(), partitions: offsets.iter().map(partition).collect() }
}

/// The error code and topics of the one group that was asked for. Newer versions answer with a list
/// of groups.
fn only_group(response: &OffsetFetchResponse) -> (ErrorCode, &[CommittedTopic]) {
    let listed = response.groups.first();
    listed.map_or((response.error, &response.topics), |group| (group.error, &group.topics))
}

fn partition_error(topics: &[TopicErrors]) -> ErrorCode {
    first_error(topics, |topic| first_error(&topic.partitions, |partition| partition.error))
}

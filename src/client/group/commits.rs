//! Reading, writing and deleting a group's offsets.

use std::collections::BTreeMap;

use super::{Group, first_error};
use crate::base::Offset;
use crate::client::{ClientError, Offsets};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::commits::*;
use crate::kafka::protocol::messages::partitions::TopicPartitions;

/// A topic's name and an index.
pub type Partition = (String, i32);

pub struct Commit {
    pub offset: Offset,
    pub metadata: Option<String>,
}

impl Group {
    /// All that the group has committed.
    pub async fn commits(&mut self) -> Result<BTreeMap<Partition, Commit>, ClientError> {
        self.fetch_commits(None, false).await
    }

    /// With `require_stable`, it waits for the transactions that are committing these offsets.
    pub(super) async fn fetch_commits(
        &mut self,
        topics: Option<Vec<TopicPartitions>>,
        require_stable: bool,
    ) -> Result<BTreeMap<Partition, Commit>, ClientError> {
        let group = self.id.clone();
        let query =
            CommitsQuery { group: group.clone(), topics: topics.clone(), ..Default::default() };
        let request = OffsetFetchRequest { group, topics, groups: vec![query], require_stable };
        let error = |response: &OffsetFetchResponse| {
            let (error, topics) = only_group(response);
            let partitions = topics.iter().flat_map(|topic| &topic.partitions);
            first_error([error, first_error(partitions.map(|it| it.error))])
        };
        let (response, mut commits) = (self.ask(&request, error).await?, BTreeMap::new());
        for topic in only_group(&response).1 {
            for partition in topic.partitions.iter().filter(|it| it.offset.0 >= 0) {
                let commit =
                    Commit { offset: partition.offset, metadata: partition.metadata.clone() };
                commits.insert((topic.name.clone(), partition.index), commit);
            }
        }
        Ok(commits)
    }

    /// Commits from outside the group, which a broker allows only while it has no members.
    pub async fn reset(&mut self, topics: &BTreeMap<String, Offsets>) -> Result<(), ClientError> {
        let topics = topics.iter().map(|(name, offsets)| topic_commit(name, offsets)).collect();
        let request = OffsetCommitRequest { group: self.id.clone(), topics, ..Default::default() };
        self.commit(&request).await.map_err(|error| match error.demands_rejoin() {
            true => ClientError::GroupInUse(request.group),
            false => error,
        })
    }

    pub(super) async fn commit(
        &mut self,
        request: &OffsetCommitRequest,
    ) -> Result<(), ClientError> {
        self.ask(request, |response| partition_error(&response.topics)).await.map(drop)
    }

    pub async fn delete_commits(&mut self, topic: &TopicPartitions) -> Result<(), ClientError> {
        let request = OffsetDeleteRequest { group: self.id.clone(), topics: vec![topic.clone()] };
        let error =
            |it: &OffsetDeleteResponse| first_error([it.error, partition_error(&it.topics)]);
        self.ask(&request, error).await.map(drop).map_err(|error| match error.code() {
            Some(ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC) => {
                ClientError::TopicInUse { group: request.group, topic: topic.name.clone() }
            }
            _ => error,
        })
    }
}

pub(super) fn topic_commit(name: &str, offsets: &Offsets) -> TopicCommit {
    let partition = |(&index, &offset)| PartitionCommit {
        index,
        offset,
        metadata: Some(String::new()),
        ..Default::default()
    };
    TopicCommit { name: name.into(), partitions: offsets.iter().map(partition).collect() }
}

/// Newer versions answer with a list of groups.
fn only_group(response: &OffsetFetchResponse) -> (ErrorCode, &[CommittedTopic]) {
    response.groups.first().map_or((response.error, &response.topics), |it| (it.error, &it.topics))
}

fn partition_error(topics: &[TopicErrors]) -> ErrorCode {
    first_error(topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.error))
}

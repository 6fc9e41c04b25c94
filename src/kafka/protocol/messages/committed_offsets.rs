//! OffsetCommit, OffsetFetch and OffsetDelete: a group's committed offsets.

use super::consumer_group::IdPartitions;
use super::partitions::TopicPartitions;
use crate::base::{Offset, Uuid};
use crate::kafka::protocol::ErrorCode;

pub const NOT_COMMITTED: Offset = Offset(-1);
/// From this version on, OffsetFetch has an error for the whole group.
pub const GROUP_ERROR_FROM: i16 = 2;
/// From this version on, OffsetFetch takes a list of groups.
pub const FETCHES_MANY_FROM: i16 = 8;
/// From this version on, OffsetCommit knows of the consumer protocol.
pub const COMMITS_BY_EPOCH_FROM: i16 = 9;
/// From this version on, OffsetCommit and OffsetFetch identify a topic by its id.
pub const OFFSETS_BY_ID_FROM: i16 = 10;

messages! {
    struct OffsetCommitRequest {
        group: String,
        /// For a classic member, this is its generation. It is −1 in a commit from outside the
        /// group.
        member_epoch: i32 = -1,
        member_id: String,
        instance_id: Option<String> [7..],
        retention_ms: i64 [..=4] = -1,
        topics: Vec<TopicCommit> [..OFFSETS_BY_ID_FROM],
        topics_by_id: Vec<TopicIdCommit> [OFFSETS_BY_ID_FROM..],
    }

    struct TopicIdCommit {
        id: Uuid,
        partitions: Vec<PartitionCommit>,
    }

    struct TopicCommit {
        name: String,
        partitions: Vec<PartitionCommit>,
    }

    struct PartitionCommit {
        index: i32,
        offset: Offset,
        leader_epoch: i32 [6..] = -1,
        metadata: Option<String>,
    }

    struct OffsetCommitResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<TopicErrors> [..OFFSETS_BY_ID_FROM],
        topics_by_id: Vec<TopicIdErrors> [OFFSETS_BY_ID_FROM..],
    }

    struct TopicIdErrors {
        id: Uuid,
        partitions: Vec<PartitionError>,
    }

    struct TopicErrors {
        name: String,
        partitions: Vec<PartitionError>,
    }

    struct PartitionError {
        index: i32,
        error: ErrorCode,
    }

    struct OffsetFetchRequest {
        group: String [..=7],
        topics: Option<Vec<TopicPartitions>> [..=7],
        groups: Vec<CommitsQuery> [8..],
        require_stable: bool [7..],
    }

    struct CommitsQuery {
        group: String,
        member_id: Option<String> [9..],
        member_epoch: i32 [9..] = -1,
        /// Null means all topics, here and in `topics_by_id`.
        topics: Option<Vec<TopicPartitions>> [..OFFSETS_BY_ID_FROM],
        topics_by_id: Option<Vec<IdPartitions>> [OFFSETS_BY_ID_FROM..],
    }

    struct OffsetFetchResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<CommittedTopic> [..=7],
        error: ErrorCode [2..=7],
        groups: Vec<CommittedGroup> [8..],
    }

    struct CommittedGroup {
        group: String,
        topics: Vec<CommittedTopic> [..OFFSETS_BY_ID_FROM],
        topics_by_id: Vec<CommittedTopicId> [OFFSETS_BY_ID_FROM..],
        error: ErrorCode,
    }

    struct CommittedTopicId {
        id: Uuid,
        partitions: Vec<CommittedPartition>,
    }

    struct CommittedTopic {
        name: String,
        partitions: Vec<CommittedPartition>,
    }

    struct CommittedPartition {
        index: i32,
        offset: Offset = NOT_COMMITTED,
        leader_epoch: i32 [5..] = -1,
        metadata: Option<String> = Some(String::new()),
        error: ErrorCode,
    }

    struct OffsetDeleteRequest {
        group: String,
        topics: Vec<TopicPartitions>,
    }

    struct OffsetDeleteResponse {
        error: ErrorCode,
        throttle_time_ms: i32,
        topics: Vec<TopicErrors>,
    }
}

impl OffsetCommitRequest {
    /// The partitions that the request commits offsets for.
    pub fn partitions(&self) -> Vec<TopicPartitions> {
        let named = self.topics.iter().map(|topic| TopicPartitions {
            name: topic.name.clone(),
            partitions: topic.partitions.iter().map(|commit| commit.index).collect(),
        });
        named.collect()
    }
}

impl CommittedTopic {
    /// An answer that has `error` for each of the partitions.
    pub fn refusing(
        TopicPartitions { name, partitions }: &TopicPartitions,
        error: ErrorCode,
    ) -> Self {
        let refuse = |&index| CommittedPartition { index, error, ..Default::default() };
        Self { name: name.clone(), partitions: partitions.iter().map(refuse).collect() }
    }
}

impl TopicErrors {
    /// Answers each of the `named` partitions with what `error` returns for its topic and index.
    pub fn for_each(
        named: Vec<TopicPartitions>,
        mut error: impl FnMut(&str, i32) -> ErrorCode,
    ) -> Vec<Self> {
        let topics = named.into_iter().map(|TopicPartitions { name, partitions }| {
            let answer = |index| PartitionError { index, error: error(&name, index) };
            Self { partitions: partitions.into_iter().map(answer).collect(), name }
        });
        topics.collect()
    }
}

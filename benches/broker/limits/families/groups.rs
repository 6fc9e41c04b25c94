//! The scripts of groups: their offsets, and a member under each protocol.

use bytes::Bytes;
use sapwood::unstable::Offset;
use sapwood::unstable::messages::*;

use super::partitions::Topic;
use super::timer::{Timer, each};
use crate::Result;

const TIMEOUT_MS: i32 = 45_000;

/// One group commits every partition, and a group of each of the `names` commits the first.
pub async fn run_offsets(timer: &mut Timer, topic: &Topic, names: &[String]) -> Result<()> {
    let group = || topic.name.clone();
    let commit = |group, count| {
        let partition = |index| PartitionCommit { index, offset: Offset(1), ..Default::default() };
        let partitions = (0..count).map(partition).collect();
        let topics = vec![TopicCommit { name: topic.name.clone(), partitions }];
        OffsetCommitRequest { group, topics, ..Default::default() }
    };
    timer.time(FindCoordinatorRequest { keys: names.to_vec(), ..Default::default() }).await?;
    timer.time(commit(group(), topic.partitions)).await?;
    let query = |group| CommitsQuery { group, topics: None, ..Default::default() };
    let request = OffsetFetchRequest { groups: vec![query(group())], ..Default::default() };
    timer.time_as(", partitions", request).await?;
    timer.time(SapwoodGroupLagRequest { group: group() }).await?;
    timer.time(OffsetDeleteRequest { group: group(), topics: topic.whole() }).await?;

    for name in names {
        timer.connection.call(&commit(name.clone(), 1)).await?;
    }
    let request = OffsetFetchRequest { groups: each(names, query), ..Default::default() };
    timer.time_as(", groups", request).await?;
    timer.time(DescribeGroupsRequest { groups: names.to_vec(), include_operations: true }).await?;
    timer.time(DeleteGroupsRequest { groups: names.to_vec() }).await.map(drop)
}

/// A static member, whose metadata and assignment are as long as a list of the `names`.
pub async fn run_classic(timer: &mut Timer, name: &str, names: &[String]) -> Result<()> {
    let group = || format!("{name}-classic");
    let instance_id = || Some(name.to_owned());
    let list = Bytes::from(names.concat());
    let join = JoinGroupRequest {
        group: group(),
        session_timeout_ms: TIMEOUT_MS,
        rebalance_timeout_ms: TIMEOUT_MS,
        instance_id: instance_id(),
        protocol_type: "connect".into(),
        protocols: vec![Protocol { name: "default".into(), metadata: list.clone() }],
        ..Default::default()
    };
    let JoinGroupResponse { generation, member_id, .. } = timer.time(join).await?;
    let member_id = || member_id.clone();
    let sync = SyncGroupRequest {
        group: group(),
        generation,
        member_id: member_id(),
        instance_id: instance_id(),
        protocol_type: Some("connect".into()),
        protocol: Some("default".into()),
        assignments: vec![MemberAssignment { member_id: member_id(), assignment: list }],
    };
    timer.time(sync).await?;
    let heartbeat = HeartbeatRequest {
        group: group(),
        generation,
        member_id: member_id(),
        instance_id: instance_id(),
    };
    timer.time(heartbeat).await?;
    let members =
        vec![LeavingMember { member_id: member_id(), instance_id: instance_id(), reason: None }];
    timer.time(LeaveGroupRequest { group: group(), members, ..Default::default() }).await.map(drop)
}

/// A member of a KIP-848 group, which is given the whole topic.
pub async fn run_consumer(timer: &mut Timer, topic: &Topic) -> Result<()> {
    let group = || format!("{}-consumer", topic.name);
    let heartbeat = |member_epoch| ConsumerGroupHeartbeatRequest {
        group: group(),
        member_id: "member".into(),
        member_epoch,
        ..Default::default()
    };
    let join = ConsumerGroupHeartbeatRequest {
        rebalance_timeout_ms: TIMEOUT_MS,
        topics: Some(vec![topic.name.clone()]),
        owned: Some(Vec::new()),
        ..heartbeat(JOIN_EPOCH)
    };
    let epoch = timer.time_as(", joining", join).await?.member_epoch;
    timer.time(heartbeat(epoch)).await?;
    let groups = vec![group()];
    timer.time(ConsumerGroupDescribeRequest { groups, include_operations: true }).await?;
    timer.time_as(", leaving", heartbeat(LEAVE_EPOCH)).await.map(drop)
}

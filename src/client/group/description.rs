//! Describes a group's state and members, in one form for both group protocols.

use std::collections::HashMap;
use std::iter::repeat;

use super::{Group, TopicPartition, check};
use crate::base::config::Endpoint;
use crate::client::brokers::Brokers;
use crate::client::{ClientError, Result};
use crate::kafka::protocol::messages::classic_group::{Assignment, CONSUMER_PROTOCOL};
use crate::kafka::protocol::messages::consumer_group::*;
use crate::kafka::protocol::messages::find_coordinator::GROUP;
use crate::kafka::protocol::messages::groups::*;
use crate::kafka::protocol::{ErrorCode, Versioned};

/// The state that older versions of DescribeGroups give to a group that does not exist.
const DEAD: &str = "Dead";

pub struct GroupDescription {
    /// `classic`, or `consumer` for KIP-848.
    pub group_type: &'static str,
    /// Such as `consumer` or `connect`. It is empty if the group only holds offsets.
    pub protocol_type: String,
    pub state: String,
    /// Empty while a classic group has not chosen an assignor.
    pub assignor: String,
    pub members: Vec<MemberDescription>,
}

pub struct MemberDescription {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    /// The member's address, without the slash that Java prints before it.
    pub host: String,
    /// `None` if the member's assignment is not in the consumer protocol's format.
    pub partitions: Option<Vec<TopicPartition>>,
}

impl GroupDescription {
    /// The member to which each partition is assigned.
    pub fn owners(&self) -> HashMap<&TopicPartition, &MemberDescription> {
        let members = self.members.iter();
        members.flat_map(|member| member.partitions.iter().flatten().zip(repeat(member))).collect()
    }
}

impl Group {
    /// Describes the group, with its members in order of id.
    pub async fn describe(&mut self) -> Result<GroupDescription> {
        let attempt = async |brokers: &mut Brokers| {
            let coordinator = brokers.find_coordinator(GROUP, &self.id).await?;
            let mut answers = describe_groups(brokers, &coordinator, vec![self.id.clone()]).await?;
            let unanswered = || ClientError::Unanswered(format!("group {:?}", self.id));
            answers.remove(&self.id).ok_or_else(unanswered)?
        };
        let mut description = self.brokers.retry(attempt).await?;
        description.members.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(description)
    }
}

/// Describes groups that share a coordinator, and returns each one's outcome by id.
///
/// Each group protocol has its own request, which does not find the other's groups. So
/// ConsumerGroupDescribe goes first, and DescribeGroups follows for the rest.
pub async fn describe_groups(
    brokers: &mut Brokers,
    coordinator: &Endpoint,
    groups: Vec<String>,
) -> Result<HashMap<String, Result<GroupDescription>>> {
    let request = ConsumerGroupDescribeRequest { groups, include_operations: false };
    let described = match brokers.call(coordinator, &request).await {
        Err(ClientError::Unsupported { .. }) => Vec::new(),
        response => response?.groups,
    };
    let mut answers = HashMap::new();
    for found in described {
        if !matches!(found.error, ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::UNSUPPORTED_VERSION) {
            answers.insert(found.group.clone(), from_consumer_group_describe(found));
        }
    }

    let mut groups = request.groups;
    groups.retain(|group| !answers.contains_key(group));
    if !groups.is_empty() {
        let request = DescribeGroupsRequest { groups, include_operations: false };
        for found in brokers.call(coordinator, &request).await?.groups {
            answers.insert(found.group.clone(), from_describe_groups(found));
        }
    }
    Ok(answers)
}

fn from_consumer_group_describe(group: DescribedConsumers) -> Result<GroupDescription> {
    check(&group.group, group.error, group.error_message)?;
    let member = |member: DescribedConsumer| MemberDescription {
        id: member.member_id,
        instance_id: member.instance_id,
        client_id: member.client_id,
        host: member.client_host.trim_start_matches('/').into(),
        partitions: Some(flatten(
            member.assignment.topics.iter().map(|topic| (&topic.name, &topic.partitions)),
        )),
    };
    Ok(GroupDescription {
        group_type: "consumer",
        protocol_type: CONSUMER_PROTOCOL.into(),
        state: group.state,
        assignor: group.assignor,
        members: group.members.into_iter().map(member).collect(),
    })
}

fn from_describe_groups(group: DescribedGroup) -> Result<GroupDescription> {
    check(&group.group, group.error, group.error_message)?;
    if group.state == DEAD {
        return Err(ClientError::NoGroup(group.group));
    }
    let partitions = |bytes: &bytes::Bytes| {
        let topics =
            if bytes.is_empty() { Vec::new() } else { Assignment::decode(bytes).ok()?.topics };
        Some(flatten(topics.iter().map(|topic| (&topic.name, &topic.partitions))))
    };
    let has_consumers = group.protocol_type == CONSUMER_PROTOCOL;
    let member = |member: DescribedMember| MemberDescription {
        id: member.member_id,
        instance_id: member.instance_id,
        client_id: member.client_id,
        host: member.client_host.trim_start_matches('/').into(),
        partitions: has_consumers.then_some(&member.assignment).and_then(partitions),
    };
    Ok(GroupDescription {
        group_type: "classic",
        protocol_type: group.protocol_type,
        state: group.state,
        assignor: group.protocol,
        members: group.members.into_iter().map(member).collect(),
    })
}

fn flatten<'a>(topics: impl Iterator<Item = (&'a String, &'a Vec<i32>)>) -> Vec<TopicPartition> {
    topics.flat_map(|(name, indexes)| indexes.iter().map(|&index| (name.clone(), index))).collect()
}

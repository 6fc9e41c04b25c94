//! A group's state and members, in one form for both group protocols.

use std::collections::HashMap;

use super::{Group, Partition, check};
use crate::base::config::Endpoint;
use crate::client::ClientError;
use crate::client::brokers::Brokers;
use crate::kafka::protocol::messages::classic_group::{Assignment, CONSUMER_PROTOCOL};
use crate::kafka::protocol::messages::consumer_group::*;
use crate::kafka::protocol::messages::groups::*;
use crate::kafka::protocol::{ErrorCode, Versioned};

/// Older versions of DescribeGroups say this of a group that does not exist.
const DEAD: &str = "Dead";

pub struct Description {
    /// `classic`, or `consumer` for KIP-848.
    pub group_type: &'static str,
    /// Empty if the group only holds offsets.
    pub protocol_type: String,
    pub state: String,
    /// Empty while a classic group has not settled on one.
    pub assignor: String,
    pub members: Vec<MemberDescription>,
}

pub struct MemberDescription {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    /// `None` if its assignment is not a consumer's.
    pub partitions: Option<Vec<Partition>>,
}

impl Group {
    /// With its members in order of id.
    pub async fn describe(&mut self) -> Result<Description, ClientError> {
        let attempt = async |group: &mut Self| {
            let (coordinator, id) = (group.coordinator().await?, group.id.clone());
            let mut answers = describe_each(&mut group.brokers, &coordinator, vec![id]).await?;
            let unanswered = || ClientError::Unanswered(format!("group {:?}", group.id));
            answers.remove(&group.id).ok_or_else(unanswered)?
        };
        let mut description = self.retry(attempt).await?;
        description.members.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(description)
    }
}

/// Each protocol has its own request, which does not find the other's groups.
pub async fn describe_each(
    brokers: &mut Brokers,
    coordinator: &Endpoint,
    groups: Vec<String>,
) -> Result<HashMap<String, Result<Description, ClientError>>, ClientError> {
    let request = ConsumerGroupDescribeRequest { groups, include_operations: false };
    let described = match brokers.call(coordinator, &request).await {
        Err(ClientError::Unsupported { .. }) => Vec::new(),
        response => response?.groups,
    };
    let is_found = |it: &DescribedConsumers| {
        !matches!(it.error, ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::UNSUPPORTED_VERSION)
    };
    let found = described.into_iter().filter(is_found);
    let mut answers: HashMap<_, _> = found.map(|it| (it.group.clone(), consumer(it))).collect();

    let mut groups = request.groups;
    groups.retain(|group| !answers.contains_key(group));
    if !groups.is_empty() {
        let request = DescribeGroupsRequest { groups, include_operations: false };
        let described = brokers.call(coordinator, &request).await?.groups;
        answers.extend(described.into_iter().map(|it| (it.group.clone(), classic(it))));
    }
    Ok(answers)
}

fn consumer(group: DescribedConsumers) -> Result<Description, ClientError> {
    check(&group.group, group.error, group.error_message)?;
    let member = |member: DescribedConsumer| MemberDescription {
        id: member.member_id,
        instance_id: member.instance_id,
        client_id: member.client_id,
        host: member.client_host,
        partitions: Some(flatten(
            member.assignment.topics.iter().map(|it| (&it.name, &it.partitions)),
        )),
    };
    Ok(Description {
        group_type: "consumer",
        protocol_type: CONSUMER_PROTOCOL.into(),
        state: group.state,
        assignor: group.assignor,
        members: group.members.into_iter().map(member).collect(),
    })
}

fn classic(group: DescribedGroup) -> Result<Description, ClientError> {
    check(&group.group, group.error, group.error_message)?;
    if group.state == DEAD {
        return Err(ClientError::NoGroup(group.group));
    }
    let partitions = |bytes: &bytes::Bytes| {
        let topics =
            if bytes.is_empty() { Vec::new() } else { Assignment::decode(bytes).ok()?.topics };
        Some(flatten(topics.iter().map(|it| (&it.name, &it.partitions))))
    };
    let has_consumers = group.protocol_type == CONSUMER_PROTOCOL;
    let member = |member: DescribedMember| MemberDescription {
        id: member.member_id,
        instance_id: member.instance_id,
        client_id: member.client_id,
        host: member.client_host,
        partitions: has_consumers.then_some(&member.assignment).and_then(partitions),
    };
    Ok(Description {
        group_type: "classic",
        protocol_type: group.protocol_type,
        state: group.state,
        assignor: group.protocol,
        members: group.members.into_iter().map(member).collect(),
    })
}

fn flatten<'a>(topics: impl Iterator<Item = (&'a String, &'a Vec<i32>)>) -> Vec<Partition> {
    topics.flat_map(|(name, indexes)| indexes.iter().map(|&index| (name.clone(), index))).collect()
}

//! A member under the classic protocol: eager, with the range assignor and Java's default timers.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use sapwood::unstable::messages::classic_group::*;

use super::client::Client;
use super::owners::Owners;
use super::{PARTITIONS, TOPIC};
use crate::Result;

/// Java's default. Under this protocol the broker has no say in the interval.
const HEARTBEAT_EVERY: Duration = Duration::from_secs(3);
const SESSION_TIMEOUT_MS: i32 = 45_000;
const REBALANCE_TIMEOUT_MS: i32 = 300_000;
const ASSIGNOR: &str = "range";

/// Stays in the group until every member has an equal share, and then leaves.
pub async fn run_member(client: Client, number: usize, owners: &Owners) -> Result<()> {
    let mut member = Member { client, id: String::new(), generation: -1 };
    while owners.settled_at().is_none() {
        owners.set(number, &[])?;
        if let Some(partitions) = member.join().await? {
            owners.set(number, &partitions)?;
            while !owners.settle_within(HEARTBEAT_EVERY).await && member.heartbeat().await? {}
        }
    }
    member.leave().await
}

struct Member {
    client: Client,
    id: String,
    generation: i32,
}

impl Member {
    /// Sends JoinGroup and SyncGroup. Returns the member's partitions, or `None` if it has to join
    /// again.
    async fn join(&mut self) -> Result<Option<Vec<i32>>> {
        let Client { connection, group } = &mut self.client;
        let topics = vec![StrBytes::from_static_str(TOPIC)];
        let metadata = encode(&ConsumerProtocolSubscription::default().with_topics(topics))?;
        let request = JoinGroupRequest {
            group: group.clone(),
            session_timeout_ms: SESSION_TIMEOUT_MS,
            rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
            member_id: self.id.clone(),
            protocol_type: CONSUMER_PROTOCOL.into(),
            protocols: vec![Protocol { name: ASSIGNOR.into(), metadata }],
            ..Default::default()
        };
        let joined = connection.call(&request).await?;
        (self.id, self.generation) = (joined.member_id, joined.generation);
        if !is_accepted(joined.error.0)? {
            return Ok(None);
        }
        let request = SyncGroupRequest {
            group: group.clone(),
            generation: self.generation,
            member_id: self.id.clone(),
            instance_id: None,
            protocol_type: Some(CONSUMER_PROTOCOL.into()),
            protocol: Some(ASSIGNOR.into()),
            assignments: assign(joined.members)?,
        };
        let SyncGroupResponse { error, mut assignment, .. } = connection.call(&request).await?;
        if !is_accepted(error.0)? {
            return Ok(None);
        }
        let version = assignment.try_get_i16()?;
        let topics =
            ConsumerProtocolAssignment::decode(&mut assignment, version)?.assigned_partitions;
        Ok(Some(topics.into_iter().flat_map(|topic| topic.partitions).collect()))
    }

    /// Returns `false` if the member has to join again.
    async fn heartbeat(&mut self) -> Result<bool> {
        let request = HeartbeatRequest {
            group: self.client.group.clone(),
            generation: self.generation,
            member_id: self.id.clone(),
            instance_id: None,
        };
        is_accepted(self.client.connection.call(&request).await?.error.0)
    }

    async fn leave(self) -> Result<()> {
        let Client { mut connection, group } = self.client;
        let members = vec![LeavingMember { member_id: self.id, ..Default::default() }];
        let request = LeaveGroupRequest { group, members, ..Default::default() };
        is_accepted(connection.call(&request).await?.error.0).map(drop)
    }
}

/// Gives each member an equal range. Only the leader is told of any members, so a follower assigns
/// nothing.
fn assign(mut members: Vec<JoinedMember>) -> Result<Vec<MemberAssignment>> {
    members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
    let count = members.len() as i32;
    let share = |(place, member): (i32, JoinedMember)| {
        let partitions = place * PARTITIONS / count..(place + 1) * PARTITIONS / count;
        let topic = TopicPartition::default()
            .with_topic(StrBytes::from_static_str(TOPIC).into())
            .with_partitions(partitions.collect());
        let assignment =
            ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]);
        Ok(MemberAssignment { member_id: member.member_id, assignment: encode(&assignment)? })
    };
    (0..).zip(members).map(share).collect()
}

fn encode(message: &impl Encodable) -> Result<Bytes> {
    let mut bytes = BytesMut::new();
    bytes.put_i16(CONSUMER_PROTOCOL_VERSION);
    message.encode(&mut bytes, CONSUMER_PROTOCOL_VERSION)?;
    Ok(bytes.freeze())
}

fn is_accepted(code: i16) -> Result<bool> {
    match ResponseError::try_from_code(code) {
        None => Ok(true),
        Some(ResponseError::MemberIdRequired | ResponseError::RebalanceInProgress) => Ok(false),
        Some(error) => Err(format!("a classic member was refused with {error}").into()),
    }
}

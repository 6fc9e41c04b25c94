//! What the members of both kinds of group have in common: JoinGroup, and how a request names them.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::context::GroupContext;
use super::limits::{ENTRY_BYTES, MAX_MEMBER_BYTES, MAX_PROTOCOLS};
use super::members::{GroupMember, Members, Mentions};
use crate::base::{PartitionId, Uuid};
use crate::catalog::Snapshot;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

/// From this version of JoinGroup on, a member is given its id before it joins.
const ID_FIRST_FROM: i16 = 4;
const MAX_ID_PREFIX_BYTES: usize = 255;

/// The client behind a member, as the requests that describe a group show it.
#[derive(Clone, Debug, Default)]
pub struct ClientInfo {
    pub id: String,
    /// The client's address as Kafka prints it, such as `/127.0.0.1`.
    pub host: String,
}

/// The member that a request says it comes from.
#[derive(Clone, Copy, PartialEq)]
pub struct MemberRef<'a> {
    pub id: &'a str,
    pub instance_id: Option<&'a str>,
    /// The member epoch or, in the classic protocol, the generation.
    pub epoch: i32,
}

impl<'a> MemberRef<'a> {
    pub fn new(id: &'a str, instance_id: &'a Option<String>, epoch: i32) -> Self {
        Self { id, instance_id: instance_id.as_deref(), epoch }
    }

    /// Finds the member, unless another has taken its instance id. The epoch is not checked.
    pub fn find<M: GroupMember>(self, members: &mut Members<M>) -> Result<&mut M, ErrorCode> {
        if let Some(instance_id) = self.instance_id
            && members.get(self.id).and_then(M::instance_id) != Some(instance_id)
        {
            members.static_id(instance_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
            return Err(ErrorCode::FENCED_INSTANCE_ID);
        }
        members.get_mut(self.id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }
}

/// A JoinGroup request, with what the connection knows of it.
pub struct Join {
    pub request: JoinGroupRequest,
    pub version: i16,
    pub client: ClientInfo,
}

impl Join {
    /// Checks what does not depend on the group, and makes the request fit to keep.
    pub(super) fn validate(&mut self, cx: &GroupContext<'_>) -> Result<(), ErrorCode> {
        let JoinGroupRequest { session_timeout_ms, rebalance_timeout_ms, protocols, .. } =
            &mut self.request;
        if !cx.config.groups.classic_session_ms.contains(session_timeout_ms) {
            return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
        }
        if protocols.len() > MAX_PROTOCOLS || protocols_bytes(protocols) > MAX_MEMBER_BYTES {
            return Err(ErrorCode::MESSAGE_TOO_LARGE);
        }
        if *rebalance_timeout_ms < 0 {
            *rebalance_timeout_ms = *session_timeout_ms;
        }
        // Keeping a slice would keep the whole frame that the request came in.
        protocols.iter_mut().for_each(|one| one.metadata = Bytes::copy_from_slice(&one.metadata));
        Ok(())
    }

    /// Whether the sender is only to be told its id, so that a retry after a lost response does not
    /// add a second member (KIP-394).
    pub(super) fn needs_id_first(&self) -> bool {
        let JoinGroupRequest { member_id, instance_id, .. } = &self.request;
        member_id.is_empty() && instance_id.is_none() && self.version >= ID_FIRST_FROM
    }

    /// The member id in the request, or a new one in Kafka's style if it has none.
    pub(super) fn member_id(&self, cx: &mut GroupContext<'_>) -> String {
        if !self.request.member_id.is_empty() {
            return self.request.member_id.clone();
        }
        let name = self.request.instance_id.as_ref().unwrap_or(&self.client.id);
        let name = &name[..name.floor_char_boundary(MAX_ID_PREFIX_BYTES)];
        let hex = format!("{:032x}", u128::from_be_bytes(Uuid::random(cx.rng).0));
        [name, &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }

    /// The id of the member that this join replaces: the sender itself, or the earlier holder of
    /// its instance id. `None` means that the sender is not a member yet.
    pub(super) fn replaced_id<M: GroupMember>(
        &self,
        members: &mut Members<M>,
    ) -> Result<Option<String>, ErrorCode> {
        let JoinGroupRequest { member_id, instance_id, .. } = &self.request;
        match instance_id {
            Some(name) if member_id.is_empty() => {
                return Ok(members.static_id(name).cloned());
            }
            None if member_id.is_empty() || !members.contains_key(member_id) => return Ok(None),
            _ => MemberRef::new(member_id, instance_id, -1).find(members)?,
        };
        Ok(Some(member_id.clone()))
    }
}

pub fn join_refusal(error: ErrorCode, member_id: &str) -> JoinGroupResponse {
    JoinGroupResponse { error, member_id: member_id.into(), protocol: None, ..Default::default() }
}

pub fn sync_refusal(error: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse { error, ..Default::default() }
}

pub fn protocols_bytes(protocols: &[Protocol]) -> usize {
    protocols.iter().map(|one| ENTRY_BYTES + one.name.len() + one.metadata.len()).sum()
}

/// The protocols that a group's classic members offer.
#[derive(Default, PartialEq)]
pub struct Offers {
    pub members: usize,
    protocols: Mentions,
}

impl Offers {
    /// Counts one member's offer in or out, as `sign` says.
    pub fn count(&mut self, offered: &[Protocol], sign: isize) {
        self.members = self.members.strict_add_signed(sign);
        for name in BTreeSet::from_iter(offered.iter().map(|protocol| &protocol.name)) {
            self.protocols.count(name, sign);
        }
    }

    /// The names of those protocols among `offered` that every member offers too.
    pub fn shared<'a>(&self, offered: &'a [Protocol]) -> Vec<&'a str> {
        let names = offered.iter().map(|protocol| protocol.name.as_str());
        names.filter(|name| self.protocols.of(name) == self.members).collect()
    }
}

/// The id of each member that a LeaveGroup names. An operator may name one by its instance id
/// alone.
pub fn find_leaving(
    members: &Members<impl GroupMember>,
    leaving: &[LeavingMember],
) -> Vec<Result<String, ErrorCode>> {
    let mut gone = BTreeSet::new();
    let find = |LeavingMember { member_id, instance_id, .. }: &LeavingMember| {
        let id = match instance_id {
            Some(instance_id) => members.static_id(instance_id),
            None => members.get_key_value(member_id).map(|(id, _)| id),
        };
        let id = id.filter(|id| !gone.contains(id)).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if !member_id.is_empty() && member_id != id {
            return Err(ErrorCode::FENCED_INSTANCE_ID);
        }
        gone.insert(id);
        Ok(id.clone())
    };
    leaving.iter().map(find).collect()
}

/// Those of a classic member's partitions that exist. The classic protocol names topics, and has no
/// ids.
pub fn existing_partitions(
    catalog: &Snapshot,
    topics: &[TopicPartitions],
) -> impl Iterator<Item = PartitionId> {
    let known = topics.iter().filter_map(|named| Some((catalog.topic(&named.name)?, named)));
    known.flat_map(|(topic, named)| {
        let existing = named.partitions.iter().filter(|index| topic.partition(**index).is_some());
        existing.map(|&index| PartitionId { topic: topic.id, index })
    })
}

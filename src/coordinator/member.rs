//! What members of both kinds of group have in common.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::context::GroupContext;
use super::limits::{ENTRY_BYTES, MAX_MEMBER_BYTES, MAX_PROTOCOLS};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::classic_group::*;

/// From this version on, a member is given its id before it joins.
const ID_FIRST_FROM: i16 = 4;
const MAX_ID_PREFIX_BYTES: usize = 255;

#[derive(Clone, Debug, Default)]
pub struct Client {
    pub id: String,
    /// As Kafka prints it: `/127.0.0.1`.
    pub host: String,
}

pub struct Join {
    pub request: JoinGroupRequest,
    pub version: i16,
    pub client: Client,
}

impl Join {
    /// Makes the request fit to keep, and checks what does not depend on the group.
    pub(super) fn prepare(&mut self, turn: &GroupContext<'_>) -> Result<(), ErrorCode> {
        let request = &mut self.request;
        if !turn.scene.config.classic_session_ms.contains(&request.session_timeout_ms) {
            return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
        }
        if request.protocols.len() > MAX_PROTOCOLS
            || protocols_bytes(&request.protocols) > MAX_MEMBER_BYTES
        {
            return Err(ErrorCode::MESSAGE_TOO_LARGE);
        }
        if request.rebalance_timeout_ms < 0 {
            request.rebalance_timeout_ms = request.session_timeout_ms;
        }
        request.protocols.iter_mut().for_each(|it| it.metadata = detach(&it.metadata));
        Ok(())
    }

    /// Whether it is only told its id, so that a retry after a lost answer adds no second member.
    pub(super) fn needs_id_first(&self) -> bool {
        let JoinGroupRequest { member_id, instance_id, .. } = &self.request;
        member_id.is_empty() && instance_id.is_none() && self.version >= ID_FIRST_FROM
    }

    /// The id that it gives, or a new one in Kafka's style.
    pub(super) fn member_id(&self, turn: &mut GroupContext<'_>) -> String {
        if !self.request.member_id.is_empty() {
            return self.request.member_id.clone();
        }
        let name = self.request.instance_id.as_ref().unwrap_or(&self.client.id);
        let name = &name[..name.floor_char_boundary(MAX_ID_PREFIX_BYTES)];
        let hex = format!("{:032x}", u128::from_be_bytes(turn.random_id().0));
        [name, &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }
}

pub fn join_refusal(error: ErrorCode, member_id: &str) -> JoinGroupResponse {
    JoinGroupResponse { error, member_id: member_id.into(), protocol: None, ..Default::default() }
}

pub fn sync_refusal(error: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse { error, ..Default::default() }
}

/// A copy, so that keeping it does not keep the whole request that it came in.
pub fn detach(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}

pub fn protocols_bytes(protocols: &[Protocol]) -> usize {
    protocols.iter().map(|it| ENTRY_BYTES + it.name.len() + it.metadata.len()).sum()
}

/// The names among `offered` that each of `others` offers too.
pub fn shared_protocols<'a, 'b>(
    offered: &'a [Protocol],
    others: impl Iterator<Item = &'b [Protocol]>,
) -> Vec<&'a str> {
    let mut names: Vec<_> = offered.iter().map(|it| it.name.as_str()).collect();
    others.for_each(|theirs| names.retain(|name| theirs.iter().any(|it| it.name == *name)));
    names
}

pub trait MaybeStatic {
    fn instance_id(&self) -> Option<&str>;
}

/// The id of the static member with this instance id.
pub fn holder_of<'a, M: MaybeStatic>(
    members: &'a BTreeMap<String, M>,
    instance_id: &str,
) -> Option<&'a String> {
    members.iter().find(|(_, it)| it.instance_id() == Some(instance_id)).map(|(id, _)| id)
}

/// The member that a request comes from, unless another has taken its instance id.
pub fn identify<'a, M: MaybeStatic>(
    members: &'a mut BTreeMap<String, M>,
    member_id: &str,
    instance_id: Option<&str>,
) -> Result<&'a mut M, ErrorCode> {
    if let Some(instance_id) = instance_id
        && members.get(member_id).is_none_or(|it| it.instance_id() != Some(instance_id))
    {
        let holder = holder_of(members, instance_id);
        return Err(holder.map_or(ErrorCode::UNKNOWN_MEMBER_ID, |_| ErrorCode::FENCED_INSTANCE_ID));
    }
    members.get_mut(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
}

/// The id of each member that is to go. An operator may name a static one by its instance id alone.
pub fn identify_leavers<M: MaybeStatic>(
    members: &BTreeMap<String, M>,
    leavers: &[LeavingMember],
) -> Vec<Result<String, ErrorCode>> {
    let holders = members.iter().filter_map(|(id, it)| Some((it.instance_id()?, id)));
    let (holders, mut gone): (BTreeMap<_, _>, _) = (holders.collect(), BTreeSet::new());
    let identify = |LeavingMember { member_id, instance_id, .. }: &LeavingMember| {
        let id = match instance_id {
            Some(instance_id) => holders.get(instance_id.as_str()).copied(),
            None => members.get_key_value(member_id).map(|(id, _)| id),
        };
        let id = id.filter(|id| !gone.contains(id)).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if !member_id.is_empty() && member_id != id {
            return Err(ErrorCode::FENCED_INSTANCE_ID);
        }
        gone.insert(id);
        Ok(id.clone())
    };
    leavers.iter().map(identify).collect()
}

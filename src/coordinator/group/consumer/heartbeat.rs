//! ConsumerGroupHeartbeat, the one request with which a member joins, subscribes, learns its
//! partitions, revokes them and leaves. It is checked in full first, so a refused one changes
//! nothing.

use std::net::IpAddr;
use std::rc::Rc;

use super::reconciliation::{CurrentAssignment, MemberState};
use super::{ConsumerGroup, Member, by_topic, flatten, member_bytes};
use crate::base::config::GroupsConfig;
use crate::base::{PartitionId, Uuid};
use crate::coordinator::group::{context::GroupContext, limits::*, member::*};
use crate::coordinator::patterns::Pattern;
use crate::kafka::protocol::group_records::MemberValue;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{ErrorCode, Refusal};
use crate::security::Principal;

/// From this version on, a member makes up its own id. Before it, the coordinator does.
const OWN_ID_FROM: i16 = 1;
/// A member that waits for partitions heartbeats this much more often, so that they lie idle for
/// less.
const WAITING_SPEED_UP: i32 = 10;

/// A ConsumerGroupHeartbeat request, with what the connection knows of it.
pub struct Heartbeat {
    pub request: ConsumerGroupHeartbeatRequest,
    pub version: i16,
    pub client: ClientInfo,
    pub requester: Requester,
}

/// The sender of a heartbeat, as the ACLs see it. A member's pattern matches only the topics that
/// its sender may describe.
#[derive(Clone, PartialEq)]
pub struct Requester {
    pub principal: Principal,
    pub address: IpAddr,
}

/// What a request would make of its member.
pub(super) struct MemberUpdate {
    pub id: String,
    /// The member that it replaces: itself, or the earlier holder of its instance id.
    pub replaced_id: Option<String>,
    pub metadata: MemberValue,
    /// Its pattern, if the group does not have that yet.
    pub new_pattern: Option<Rc<Pattern>>,
    /// Only a member with a pattern needs this.
    pub requester: Option<Requester>,
}

impl Heartbeat {
    /// Checks what does not depend on the group.
    pub fn validate(&self, config: &GroupsConfig) -> Result<(), Refusal> {
        let ConsumerGroupHeartbeatRequest { member_epoch, instance_id, owned, .. } = &self.request;
        let request = &self.request;
        let is_blank = |text: &str| text.trim().is_empty();
        let joins = self.joins();
        let needs_id = self.version >= OWN_ID_FROM || !joins;
        let subscribes = request.topics.is_some() || request.pattern.is_some();
        let owns_nothing = owned.as_ref().is_some_and(Vec::is_empty);
        let rules = [
            (needs_id && is_blank(&request.member_id), "the member id is empty"),
            (is_blank(&request.group), "the group id is empty"),
            (instance_id.as_deref().is_some_and(is_blank), "the instance id is empty"),
            (request.rack.as_deref().is_some_and(is_blank), "the rack is empty"),
            (joins && request.rebalance_timeout_ms == -1, "a join needs a rebalance timeout"),
            (joins && !owns_nothing, "a join needs an empty list of owned partitions"),
            (joins && !subscribes, "a join needs topics or a pattern"),
            (
                *member_epoch == PAUSE_EPOCH && instance_id.is_none(),
                "epoch -2 needs an instance id",
            ),
            (*member_epoch < PAUSE_EPOCH, "the member epoch is below -2"),
        ];
        if let Some((_, problem)) = rules.into_iter().find(|(is_broken, _)| *is_broken) {
            return Err(Refusal(ErrorCode::INVALID_REQUEST, problem.into()));
        }
        if request.assignor.as_ref().is_some_and(|name| config.assignor(name).is_none()) {
            let names: Vec<_> = config.assignors.iter().map(|assignor| assignor.name()).collect();
            let message = format!("group.remote.assignor must be {}", names.join(" or "));
            return Err(Refusal(ErrorCode::UNSUPPORTED_ASSIGNOR, message));
        }
        Ok(())
    }

    pub fn joins(&self) -> bool {
        self.request.member_epoch == JOIN_EPOCH
    }

    /// Whether it has every field. A client sends them all after a failure, when it may have missed
    /// an assignment.
    fn is_full(&self) -> bool {
        let ConsumerGroupHeartbeatRequest { topics, pattern, owned, .. } = &self.request;
        let subscribes = topics.is_some() || pattern.is_some();
        self.request.rebalance_timeout_ms != -1 && subscribes && owned.is_some()
    }

    /// The member's new metadata. A heartbeat leaves out the fields that have not changed.
    fn apply_to(&self, old: MemberValue) -> MemberValue {
        let request = &self.request;
        let timeout_ms = Some(request.rebalance_timeout_ms).filter(|millis| *millis != -1);
        MemberValue {
            instance_id: request.instance_id.clone().or(old.instance_id),
            rack: request.rack.clone().or(old.rack),
            client_id: self.client.id.clone(),
            client_host: self.client.host.clone(),
            topics: request.topics.clone().map_or(old.topics, distinct),
            pattern: request.pattern.clone().or(old.pattern).filter(|text| !text.is_empty()),
            rebalance_timeout_ms: timeout_ms.unwrap_or(old.rebalance_timeout_ms),
            assignor: request.assignor.clone().or(old.assignor),
            classic: Some(None),
        }
    }
}

/// The topics in order, each once.
pub(super) fn distinct(mut topics: Vec<String>) -> Vec<String> {
    topics.sort_unstable();
    topics.dedup();
    topics.shrink_to_fit();
    topics
}

impl ConsumerGroup {
    pub fn heartbeat(
        &mut self,
        cx: &mut GroupContext<'_>,
        beat: &Heartbeat,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let ConsumerGroupHeartbeatRequest { member_id: id, instance_id, .. } = &beat.request;
        let member_epoch = beat.request.member_epoch;
        if member_epoch >= JOIN_EPOCH {
            let update = self.check_heartbeat(cx, beat)?;
            return Ok(self.accept_heartbeat(cx, beat, update));
        }
        let member = MemberRef::new(id, instance_id, member_epoch).find(&mut self.members)?;
        if member_epoch == PAUSE_EPOCH {
            // A static member that means to come back keeps its partitions until its session ends.
            let CurrentAssignment { epoch: previous_epoch, assigned, .. } = member.current.clone();
            let paused = CurrentAssignment { epoch: PAUSE_EPOCH, ..Default::default() };
            self.set_current(cx, id, CurrentAssignment { previous_epoch, assigned, ..paused });
        } else {
            self.remove_and_bump_epoch(cx, std::slice::from_ref(id));
        }
        let member_id = Some(id.clone());
        Ok(ConsumerGroupHeartbeatResponse { member_id, member_epoch, ..Default::default() })
    }

    /// Checks a heartbeat that does not leave, without changing the group.
    pub(super) fn check_heartbeat(
        &mut self,
        cx: &mut GroupContext<'_>,
        beat: &Heartbeat,
    ) -> Result<MemberUpdate, Refusal> {
        let replaced_id = self.replaced_id(beat)?;
        let old = replaced_id.as_ref().map(|id| self.members[id].metadata.clone());
        let metadata = beat.apply_to(old.unwrap_or_default());
        let new_pattern = self.patterns.get_if_new(**cx, metadata.pattern.as_deref())?;
        let id = match beat.request.member_id.trim() {
            "" => Uuid::random(cx.rng).to_string(),
            _ => beat.request.member_id.clone(),
        };
        let requester = metadata.pattern.as_ref().map(|_| beat.requester.clone());
        let update = MemberUpdate { id, replaced_id, metadata, new_pattern, requester };
        self.check_limits(cx, &update)?;
        Ok(update)
    }

    pub(super) fn accept_heartbeat(
        &mut self,
        cx: &mut GroupContext<'_>,
        beat: &Heartbeat,
        update: MemberUpdate,
    ) -> ConsumerGroupHeartbeatResponse {
        let id = update.id.clone();
        let is_reassigned = self.reconcile(cx, update, beat.request.owned.as_deref().map(flatten));
        let CurrentAssignment { epoch, state, assigned, .. } = &self.members[&id].current;
        let mut heartbeat_interval_ms = cx.timeouts().heartbeat_ms;
        if *state == MemberState::UnreleasedPartitions || self.epoch != self.target_epoch {
            heartbeat_interval_ms = (heartbeat_interval_ms / WAITING_SPEED_UP).max(1);
        }
        ConsumerGroupHeartbeatResponse {
            member_epoch: *epoch,
            heartbeat_interval_ms,
            assignment: (is_reassigned || beat.is_full())
                .then(|| IdAssignment { topics: by_topic(assigned.keys()) }),
            member_id: Some(id),
            ..Default::default()
        }
    }

    /// Checks the sender's ids and epoch, and returns its [`MemberUpdate::replaced_id`].
    fn replaced_id(&mut self, beat: &Heartbeat) -> Result<Option<String>, ErrorCode> {
        let ConsumerGroupHeartbeatRequest { member_id, instance_id, owned, .. } = &beat.request;
        if beat.joins() {
            let holder = instance_id.as_ref().and_then(|name| self.members.static_id(name));
            let Some(holder) = holder.filter(|holder| *holder != member_id) else {
                return Ok(self.members.contains_key(member_id).then(|| member_id.clone()));
            };
            let member = &self.members[holder];
            if member.current.epoch != PAUSE_EPOCH && !member.is_classic() {
                return Err(ErrorCode::UNRELEASED_INSTANCE_ID);
            }
            return Ok(Some(holder.clone()));
        }
        let sender = MemberRef::new(member_id, instance_id, beat.request.member_epoch);
        let current = &sender.find(&mut self.members)?.current;
        let is_assigned = |partition| current.assigned.contains_key(&partition);
        let has_missed_response = sender.epoch < current.epoch
            && sender.epoch == current.previous_epoch
            && owned.as_deref().is_some_and(|owned| flatten(owned).all(is_assigned));
        if sender.epoch != current.epoch && !has_missed_response {
            return Err(ErrorCode::FENCED_MEMBER_EPOCH);
        }
        Ok(Some(member_id.clone()))
    }

    pub(super) fn check_limits(
        &self,
        cx: &GroupContext<'_>,
        new: &MemberUpdate,
    ) -> Result<(), ErrorCode> {
        let bytes = member_bytes(cx.group_id, &new.id, &new.metadata);
        if bytes > MAX_CONSUMER_BYTES {
            return Err(ErrorCode::MESSAGE_TOO_LARGE);
        }
        let old = new.replaced_id.as_ref();
        let old_bytes =
            old.map_or(0, |id| member_bytes(cx.group_id, id, &self.members[id].metadata));
        let bytes = bytes + new.new_pattern.as_ref().map_or(0, |pattern| pattern.footprint());
        let headroom = cx.member_headroom(self.footprint(cx.group_id)).bytes(old.is_none());
        if (old.is_none() && self.members.len() >= cx.config.groups.consumer_max_size)
            || bytes > old_bytes + headroom
        {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        Ok(())
    }

    /// Applies the update, brings the target assignment up to date, and moves the member one step
    /// towards it, given the partitions that it has `reported`. Returns whether its assignment
    /// changed.
    pub(super) fn reconcile(
        &mut self,
        cx: &mut GroupContext<'_>,
        update: MemberUpdate,
        reported: Option<impl Iterator<Item = PartitionId> + Clone>,
    ) -> bool {
        let id = update.id.clone();
        if self.update_member(cx, update) {
            self.bump_epoch(cx);
        }
        self.update_target(cx);

        let member = self.members.get_mut(&id).expect("the update has added it");
        member.renew_session(cx);
        let next =
            member.current.advance(&member.target, self.target_epoch, reported, &self.owners);
        let Some(next) = next else { return false };
        assert!(next.epoch <= self.target_epoch, "a member has passed its target");
        let is_reassigned = !next.assigned.keys().eq(member.current.assigned.keys());
        self.set_current(cx, &id, next);
        is_reassigned
    }

    /// Adds or changes the member. Returns whether that outdates the target assignment.
    fn update_member(&mut self, cx: &mut GroupContext<'_>, update: MemberUpdate) -> bool {
        let MemberUpdate { id, replaced_id, metadata, new_pattern, requester } = update;
        let mut is_outdated = false;
        // A static member's successor takes over its partitions, and disturbs nobody.
        if let Some(old_id) = replaced_id.filter(|old_id| *old_id != id) {
            is_outdated = self.members.contains_key(&id);
            self.remove(cx, &id);
            let mut member = self.members.remove(&old_id).expect("the check has found it");
            Member::store_tombstones(cx, &old_id);
            member.current.epoch = JOIN_EPOCH;
            member.current.previous_epoch = JOIN_EPOCH;
            member.store(cx, &id);
            self.members.insert(id.clone(), member);
        }
        if let Some(member) = self.members.get_mut(&id) {
            if member.requester != requester {
                member.requester.clone_from(&requester);
                self.catalog_seen = None;
            }
            if member.metadata == metadata {
                return is_outdated;
            }
        }

        new_pattern.into_iter().for_each(|pattern| self.patterns.insert(pattern));
        let old_assignor = self.elect_assignor(&cx.config.groups);
        let blank = || Member { requester, ..Member::new(cx, MemberValue::default()) };
        let mut member = self.members.remove(&id).unwrap_or_else(blank);
        let old = std::mem::replace(&mut member.metadata, metadata);
        member.store_metadata(cx, &id);
        is_outdated |=
            old.topics != member.metadata.topics || old.pattern != member.metadata.pattern;
        self.members.insert(id, member);
        is_outdated || old_assignor != self.elect_assignor(&cx.config.groups)
    }

    fn set_current(&mut self, cx: &mut GroupContext<'_>, id: &str, next: CurrentAssignment) {
        let member = self.members.get_mut(id).expect("the caller has found it");
        self.owners.replace(&member.current, &next);
        member.current = next;
        member.rebalance_deadline = None;
        if member.must_revoke() {
            member.start_rebalance_timeout(cx);
        }
        member.store_current(cx, id);
    }
}

/// Gives each of a heartbeat's errors the message that its client shows.
impl From<ErrorCode> for Refusal {
    fn from(error: ErrorCode) -> Self {
        let message = match error {
            ErrorCode::UNKNOWN_MEMBER_ID => "the group has no such member; join again",
            ErrorCode::FENCED_MEMBER_EPOCH => {
                "the member epoch is not the current one; give up all partitions and join again"
            }
            ErrorCode::FENCED_INSTANCE_ID | ErrorCode::UNRELEASED_INSTANCE_ID => {
                "another member has this group.instance.id; give each consumer its own"
            }
            ErrorCode::GROUP_MAX_SIZE_REACHED => {
                "there is no room; use fewer members or group ids, or raise group.consumer.max.size, \
                 sapwood.groups.max or sapwood.groups.memory.bytes"
            }
            ErrorCode::MESSAGE_TOO_LARGE => "the subscription is too large; use a pattern",
            ErrorCode::GROUP_ID_NOT_FOUND => "there is no such consumer group; join to make it",
            _ => "the coordinator cannot answer now; try again",
        };
        Self(error, message.into())
    }
}

impl From<Refusal> for ConsumerGroupHeartbeatResponse {
    fn from(Refusal(error, message): Refusal) -> Self {
        Self { error, error_message: Some(message), ..Self::default() }
    }
}

//! ConsumerGroupHeartbeat, the one request with which a member joins, subscribes, learns its
//! partitions, gives them up and leaves. One that is refused changes nothing.

use super::patterns::Pattern;
use super::progress::{Progress, State};
use super::{ConsumerGroup, Member, Viewer, by_topic, flatten, member_bytes};
use crate::base::config::GroupsConfig;
use crate::coordinator::Client;
use crate::coordinator::context::GroupContext;
use crate::coordinator::limits::{MAX_CONSUMER_BYTES, MAX_MEMBERS};
use crate::coordinator::member::{holder_of, identify};
use crate::kafka::protocol::group_records::MemberValue;
use crate::kafka::protocol::messages::consumer_group::*;
use crate::kafka::protocol::{ErrorCode, Refusal};

/// Members of older versions are given their ids.
const OWN_ID_FROM: i16 = 1;
/// A member that waits for partitions asks this much more often, so that they lie idle for less.
const HASTE: i32 = 10;

pub struct Heartbeat {
    pub request: ConsumerGroupHeartbeatRequest,
    pub version: i16,
    pub client: Client,
    pub viewer: Viewer,
}

/// What a member is to become, found to be allowed.
pub(super) struct Admission {
    pub id: String,
    /// The member whose place it takes: itself, or its static predecessor.
    pub former_id: Option<String>,
    pub profile: MemberValue,
    pub new_pattern: Option<Pattern>,
    /// Only a member with a pattern has one.
    pub viewer: Option<Viewer>,
}

impl Heartbeat {
    /// Checks what does not depend on the group.
    pub fn check(&self, config: &GroupsConfig) -> Result<(), Refusal> {
        let request = &self.request;
        let is_blank = |text: &str| text.trim().is_empty();
        let (epoch, joins) = (request.member_epoch, self.joins());
        let needs_id = self.version >= OWN_ID_FROM || !joins;
        let rules = [
            (needs_id && is_blank(&request.member_id), "the member id is empty"),
            (is_blank(&request.group), "the group id is empty"),
            (request.instance_id.as_deref().is_some_and(is_blank), "the instance id is empty"),
            (request.rack.as_deref().is_some_and(is_blank), "the rack is empty"),
            (joins && request.rebalance_timeout_ms == -1, "a join needs a rebalance timeout"),
            (
                joins && request.owned.as_ref().is_none_or(|it| !it.is_empty()),
                "a join needs an empty list of owned partitions",
            ),
            (
                joins && request.topics.is_none() && request.pattern.is_none(),
                "a join needs topics or a pattern",
            ),
            (
                epoch == PAUSE_EPOCH && request.instance_id.is_none(),
                "epoch -2 needs an instance id",
            ),
            (epoch < PAUSE_EPOCH, "the member epoch is below -2"),
        ];
        if let Some((_, problem)) = rules.into_iter().find(|(is_broken, _)| *is_broken) {
            return Err(Refusal(ErrorCode::INVALID_REQUEST, problem.into()));
        }
        if request.assignor.as_ref().is_some_and(|name| config.assignor(name).is_none()) {
            let names: Vec<_> = config.assignors.iter().map(|it| it.name()).collect();
            let message = format!("group.remote.assignor must be {}", names.join(" or "));
            return Err(Refusal(ErrorCode::UNSUPPORTED_ASSIGNOR, message));
        }
        Ok(())
    }

    pub fn joins(&self) -> bool {
        self.request.member_epoch == JOIN_EPOCH
    }

    /// Clients send everything after a failure, when they may have missed an assignment.
    fn is_full(&self) -> bool {
        let ConsumerGroupHeartbeatRequest { rebalance_timeout_ms, topics, pattern, owned, .. } =
            &self.request;
        *rebalance_timeout_ms != -1 && (topics.is_some() || pattern.is_some()) && owned.is_some()
    }

    fn update(&self, old: MemberValue) -> MemberValue {
        let request = &self.request;
        MemberValue {
            instance_id: request.instance_id.clone().or(old.instance_id),
            rack: request.rack.clone().or(old.rack),
            client_id: self.client.id.clone(),
            client_host: self.client.host.clone(),
            topics: request.topics.clone().map_or(old.topics, distinct),
            pattern: request.pattern.clone().or(old.pattern).filter(|it| !it.is_empty()),
            rebalance_timeout_ms: match request.rebalance_timeout_ms {
                -1 => old.rebalance_timeout_ms,
                given => given,
            },
            assignor: request.assignor.clone().or(old.assignor),
            classic: Some(None),
        }
    }
}

pub(super) fn distinct(mut topics: Vec<String>) -> Vec<String> {
    topics.sort_unstable();
    topics.dedup();
    topics.shrink_to_fit();
    topics
}

impl ConsumerGroup {
    pub fn heartbeat(
        &mut self,
        turn: &mut GroupContext<'_>,
        beat: &Heartbeat,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        if beat.request.member_epoch < JOIN_EPOCH {
            return self.leave_or_pause(turn, &beat.request);
        }
        let admission = self.admit(turn, beat)?;
        Ok(self.answer(turn, beat, admission))
    }

    pub(super) fn admit(
        &mut self,
        turn: &mut GroupContext<'_>,
        beat: &Heartbeat,
    ) -> Result<Admission, Refusal> {
        let former_id = self.find_former(beat)?;
        let former = former_id.as_ref().map(|id| self.members[id].profile.clone());
        let profile = beat.update(former.unwrap_or_default());
        let new_pattern = self.patterns.compile_if_new(profile.pattern.as_deref())?;
        let id = match beat.request.member_id.trim() {
            "" => turn.random_id().to_string(),
            _ => beat.request.member_id.clone(),
        };
        let viewer = profile.pattern.as_ref().map(|_| beat.viewer.clone());
        let admission = Admission { id, former_id, profile, new_pattern, viewer };
        self.check_room(turn, &admission)?;
        Ok(admission)
    }

    pub(super) fn answer(
        &mut self,
        turn: &mut GroupContext<'_>,
        beat: &Heartbeat,
        admission: Admission,
    ) -> ConsumerGroupHeartbeatResponse {
        let id = admission.id.clone();
        let is_reassigned = self.take_in(turn, admission, beat.request.owned.as_deref());
        let progress = &self.members[&id].progress;
        let waits = progress.state == State::Waiting || self.epoch != self.target_epoch;
        let interval_ms = turn.timeouts().heartbeat_ms;
        ConsumerGroupHeartbeatResponse {
            member_epoch: progress.epoch,
            heartbeat_interval_ms: if waits { (interval_ms / HASTE).max(1) } else { interval_ms },
            assignment: (is_reassigned || beat.is_full())
                .then(|| IdAssignment { topics: by_topic(progress.assigned.keys().copied()) }),
            member_id: Some(id),
            ..Default::default()
        }
    }

    fn find_former(&mut self, beat: &Heartbeat) -> Result<Option<String>, Refusal> {
        let ConsumerGroupHeartbeatRequest { member_id, instance_id, member_epoch, owned, .. } =
            &beat.request;
        if beat.joins() {
            let holder = instance_id.as_ref().and_then(|it| holder_of(&self.members, it));
            let Some(holder) = holder.filter(|holder| *holder != member_id) else {
                return Ok(self.members.contains_key(member_id).then(|| member_id.clone()));
            };
            let member = &self.members[holder];
            return match member.progress.epoch == PAUSE_EPOCH || member.is_classic() {
                true => Ok(Some(holder.clone())),
                false => Err(ErrorCode::UNRELEASED_INSTANCE_ID.into()),
            };
        }
        let progress = &identify(&mut self.members, member_id, instance_id.as_deref())?.progress;
        let owns_nothing_else =
            |owned: &[IdPartitions]| flatten(owned).all(|it| progress.assigned.contains_key(&it));
        let missed_an_answer = || {
            *member_epoch < progress.epoch
                && *member_epoch == progress.previous_epoch
                && owned.as_deref().is_some_and(owns_nothing_else)
        };
        match *member_epoch == progress.epoch || missed_an_answer() {
            true => Ok(Some(member_id.clone())),
            false => Err(ErrorCode::FENCED_MEMBER_EPOCH.into()),
        }
    }

    pub(super) fn check_room(
        &self,
        turn: &GroupContext<'_>,
        new: &Admission,
    ) -> Result<(), ErrorCode> {
        let bytes = member_bytes(turn.group, &new.id, &new.profile);
        if bytes > MAX_CONSUMER_BYTES {
            return Err(ErrorCode::MESSAGE_TOO_LARGE);
        }
        let former = new.former_id.as_ref();
        let had = former.map_or(0, |id| member_bytes(turn.group, id, &self.members[id].profile));
        let bytes = bytes + new.new_pattern.as_ref().map_or(0, Pattern::footprint);
        let room = || turn.room_beside(self.footprint(turn.group)).for_member(former.is_none());
        let max_size = turn.scene.config.consumer_max_size.min(MAX_MEMBERS);
        if (former.is_none() && self.members.len() >= max_size)
            || (bytes > had && bytes - had > room())
        {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        Ok(())
    }

    /// Brings the group up to date, and the member a step on. Tells if its assignment changed.
    pub(super) fn take_in(
        &mut self,
        turn: &mut GroupContext<'_>,
        admission: Admission,
        owns: Option<&[IdPartitions]>,
    ) -> bool {
        let id = admission.id.clone();
        if self.enrol(turn, admission) {
            self.bump_epoch(turn);
        }
        self.update_target(turn);

        let Some(member) = self.members.get_mut(&id) else { return false };
        member.renew_session(turn);
        let target = (&member.target, self.target_epoch);
        let Some(next) = member.progress.advance(target, owns, &self.holders) else { return false };
        let is_reassigned = !next.assigned.keys().eq(member.progress.assigned.keys());
        self.set_progress(turn, &id, next);
        is_reassigned
    }

    /// Tells if the target is outdated by it.
    fn enrol(&mut self, turn: &mut GroupContext<'_>, admission: Admission) -> bool {
        let Admission { id, former_id, profile, new_pattern, viewer } = admission;
        let mut outdates = false;
        if let Some(former_id) = former_id.filter(|former_id| *former_id != id) {
            outdates = self.members.contains_key(&id);
            self.remove(turn, &id);
            self.rename(turn, &former_id, &id);
        }
        if let Some(member) = self.members.get_mut(&id) {
            if member.viewer != viewer {
                member.viewer.clone_from(&viewer);
                self.catalog_seen = None;
            }
            if member.profile == profile {
                return outdates;
            }
        }

        new_pattern.into_iter().for_each(|pattern| self.patterns.insert(pattern));
        let assignor = self.elect_assignor(turn.scene.config);
        let member = self.members.entry(id.clone());
        let member = member
            .or_insert_with(|| Member { viewer, ..Member::new(turn, MemberValue::default()) });
        let old = std::mem::replace(&mut member.profile, profile);
        member.store_profile(turn, &id);
        outdates
            || (&old.topics, &old.pattern) != (&member.profile.topics, &member.profile.pattern)
            || assignor != self.elect_assignor(turn.scene.config)
    }

    /// A static member's successor keeps its partitions, and disturbs nobody.
    fn rename(&mut self, turn: &mut GroupContext<'_>, former_id: &str, id: &str) {
        let Some(mut member) = self.members.remove(former_id) else { return };
        Member::erase(turn, former_id);
        (member.progress.epoch, member.progress.previous_epoch) = (JOIN_EPOCH, JOIN_EPOCH);
        member.store(turn, id);
        self.members.insert(id.into(), member);
    }

    fn set_progress(&mut self, turn: &mut GroupContext<'_>, id: &str, progress: Progress) {
        let Some(member) = self.members.get_mut(id) else { return };
        self.holders.claim(&progress);
        self.holders.release(&member.progress);
        (member.progress, member.act_by) = (progress, None);
        if member.must_revoke() {
            member.hurry(turn);
        }
        member.store_progress(turn, id);
    }

    fn leave_or_pause(
        &mut self,
        turn: &mut GroupContext<'_>,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let (id, member_epoch) = (&request.member_id, request.member_epoch);
        let member = identify(&mut self.members, id, request.instance_id.as_deref())?;
        if member_epoch == PAUSE_EPOCH {
            let Progress { epoch: previous_epoch, assigned, .. } = member.progress.clone();
            let paused = Progress { epoch: PAUSE_EPOCH, previous_epoch, ..Progress::default() };
            self.set_progress(turn, id, Progress { assigned, ..paused });
        } else {
            self.remove(turn, id);
            self.bump_epoch(turn);
        }
        let member_id = Some(id.clone());
        Ok(ConsumerGroupHeartbeatResponse { member_id, member_epoch, ..Default::default() })
    }
}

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
                "there is no room; use fewer members or groups, or raise group.consumer.max.size, \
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

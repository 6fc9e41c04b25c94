//! A member of the classic protocol, and the leader's assignor.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::link::{Request, Response};
use super::member::{ClientKind, Member};
use super::model::{Model, Partition};
use super::{GROUP, HEARTBEAT, REBALANCE, SESSION};
use crate::base::Uuid;
use crate::coordinator::tests::rig::join_of;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{ErrorCode, Versioned};

#[derive(Default)]
pub struct State {
    pub must_join: bool,
    /// The version of its JoinGroup, unless it is static.
    pub version: i16,
    /// Whether the request under way is a heartbeat, which is merely sent again if it fails.
    awaits_heartbeat: bool,
    /// The response to its JoinGroup, until it has sent its SyncGroup.
    joined: Option<JoinGroupResponse>,
    /// If it leads, the topics as they were when it last assigned.
    assigned_from: Option<BTreeMap<String, (Uuid, i32)>>,
}

impl Member {
    pub fn classic_request(&mut self, model: &mut Model) -> Request {
        let group = GROUP.into();
        let generation = self.epoch;
        let member_id = self.id.clone();
        let instance_id = self.instance_id.clone();
        self.revoke(model);
        let state = &mut self.classic;
        if let Some(joined) = state.joined.take() {
            let (assignments, is_whole) = assign(&joined.members, model);
            let leads = joined.leader == member_id;
            state.assigned_from = leads.then(|| model.topics.clone());
            // What was held back, or what its predecessor assigned, needs another round.
            state.must_join |= !is_whole || joined.skip_assignment;
            let sync = SyncGroupRequest { group, generation, assignments, ..Default::default() };
            return Request::Sync(SyncGroupRequest { member_id, instance_id, ..sync });
        }
        let is_outdated =
            state.assigned_from.as_ref().is_some_and(|topics| *topics != model.topics);
        if !std::mem::take(&mut state.must_join) && !is_outdated {
            state.awaits_heartbeat = true;
            let heartbeat = HeartbeatRequest { group, generation, member_id, instance_id };
            return Request::Heartbeat(heartbeat);
        }

        if self.kind == ClientKind::Eager {
            self.assigned.clear();
            self.revoke(model);
        }
        let mut subscription = Subscription { topics: self.topics.clone(), ..Default::default() };
        subscription.owned = list(&self.owned);
        let version = if instance_id.is_some() { 9 } else { self.classic.version };
        let request = JoinGroupRequest {
            session_timeout_ms: SESSION.as_millis() as i32,
            rebalance_timeout_ms: REBALANCE.as_millis() as i32,
            member_id,
            instance_id,
            ..join_of(GROUP, &subscription)
        };
        Request::Join(request, version)
    }

    pub fn leave(&self) -> Request {
        let instance_id = self.instance_id.clone();
        Request::Leave(LeavingMember { member_id: self.id.clone(), instance_id, reason: None })
    }

    pub fn handle_classic(&mut self, response: Response, sent_at: Duration, model: &mut Model) {
        let was_heartbeat = std::mem::take(&mut self.classic.awaits_heartbeat);
        let error = match response {
            Response::Join(joined) if !joined.error.is_error() => {
                self.id = joined.member_id.clone();
                self.epoch = joined.generation;
                return self.classic.joined = Some(joined);
            }
            Response::Join(refusal) if refusal.error == ErrorCode::MEMBER_ID_REQUIRED => {
                self.id = refusal.member_id;
                ErrorCode::REBALANCE_IN_PROGRESS
            }
            Response::Sync(synced) if !synced.error.is_error() => {
                let given = Assignment::decode(&synced.assignment).unwrap_or_default();
                let given = flatten(given.topics);
                if self.renew_lease(sent_at, model.now) {
                    self.take(&given, model);
                }
                self.classic.must_join |= self.owned != given;
                self.assigned = given;
                return self.next_at = model.now + HEARTBEAT;
            }
            Response::Heartbeat(ErrorCode::NONE) => {
                self.renew_lease(sent_at, model.now);
                return self.next_at = model.now + HEARTBEAT;
            }
            Response::Join(JoinGroupResponse { error, .. })
            | Response::Sync(SyncGroupResponse { error, .. })
            | Response::Heartbeat(error) => error,
            _ if was_heartbeat => return,
            _ => ErrorCode::REBALANCE_IN_PROGRESS,
        };
        match error {
            ErrorCode::REBALANCE_IN_PROGRESS => self.classic.must_join = true,
            ErrorCode::ILLEGAL_GENERATION => self.start_over(model),
            ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::FENCED_INSTANCE_ID => {
                self.id.clear();
                self.start_over(model);
            }
            _ => panic!("a classic member was told {error}"),
        }
    }
}

/// Deals each topic's partitions out in turn, but holds back those that another member still owns.
/// The `bool` is true if nothing was held back.
fn assign(members: &[JoinedMember], model: &Model) -> (Vec<MemberAssignment>, bool) {
    let subscriptions = members.iter().map(|one| Subscription::decode(&one.metadata).unwrap());
    let (topics, owned): (Vec<_>, Vec<_>) =
        subscriptions.map(|one| (one.topics, flatten(one.owned))).unzip();
    let mut shares = vec![BTreeSet::new(); members.len()];
    let mut is_whole = true;
    for topic in model.topics.keys() {
        let readers = (0..members.len()).filter(|&at| topics[at].contains(topic));
        for (partition, reader) in model.partitions(topic).zip(readers.cycle()) {
            let is_free =
                (0..).zip(&owned).all(|(at, set)| at == reader || !set.contains(&partition));
            shares[reader].extend(is_free.then_some(partition));
            is_whole &= is_free;
        }
    }
    let assignments = members.iter().zip(shares).map(|(member, share)| MemberAssignment {
        member_id: member.member_id.clone(),
        assignment: Assignment { topics: list(&share), user_data: None }.encode(1),
    });
    (assignments.collect(), is_whole)
}

fn list(partitions: &BTreeSet<Partition>) -> Vec<TopicPartitions> {
    let one = |(name, index): &Partition| TopicPartitions {
        name: name.clone(),
        partitions: vec![*index],
    };
    partitions.iter().map(one).collect()
}

fn flatten(topics: Vec<TopicPartitions>) -> BTreeSet<Partition> {
    let named = topics.iter().map(|topic| (&topic.name, &topic.partitions));
    named.flat_map(|(name, indexes)| indexes.iter().map(|&index| (name.clone(), index))).collect()
}

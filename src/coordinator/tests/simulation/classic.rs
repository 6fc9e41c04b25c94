//! A member of the classic protocol, and the leader's assignor.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use super::ledger::{Ledger, Partition};
use super::link::{Request, Response};
use super::member::{Member, Style};
use super::{GROUP, HEARTBEAT, REBALANCE, SESSION};
use crate::base::Uuid;
use crate::coordinator::tests::rig::join_of;
use crate::kafka::protocol::messages::classic_group::*;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::{ErrorCode, Versioned};

pub struct State {
    version: i16,
    pub must_join: bool,
    /// A heartbeat that fails is merely sent again.
    awaits_heartbeat: bool,
    /// It has joined, and has yet to sync.
    joined: Option<JoinGroupResponse>,
    /// The topics as they were when it last assigned, if it leads.
    assigned_from: Option<BTreeMap<String, (Uuid, i32)>>,
}

impl State {
    pub fn new(rng: &mut Rng) -> Self {
        let version = if rng.bool() { 9 } else { 3 };
        Self {
            version,
            must_join: true,
            awaits_heartbeat: false,
            joined: None,
            assigned_from: None,
        }
    }
}

impl Member {
    pub fn classic_request(&mut self, ledger: &mut Ledger) -> Request {
        let (group, generation) = (GROUP.into(), self.epoch);
        let (member_id, instance_id) = (self.id.clone(), self.instance_id.clone());
        self.revoke(ledger);
        let state = &mut self.classic;
        if let Some(joined) = state.joined.take() {
            let (assignments, is_whole) = assign(&joined.members, ledger);
            let leads = joined.leader == member_id;
            state.assigned_from = leads.then(|| ledger.topics.clone());
            // What was held back, or what its predecessor assigned, needs another round.
            state.must_join |= !is_whole || joined.skip_assignment;
            let sync = SyncGroupRequest {
                group,
                generation,
                member_id,
                instance_id,
                ..Default::default()
            };
            return Request::Sync(SyncGroupRequest { assignments, ..sync });
        }
        let is_outdated = state.assigned_from.as_ref().is_some_and(|it| *it != ledger.topics);
        if !std::mem::take(&mut state.must_join) && !is_outdated {
            state.awaits_heartbeat = true;
            return Request::Heartbeat(HeartbeatRequest {
                group,
                generation,
                member_id,
                instance_id,
            });
        }

        if self.style == Style::Eager {
            self.assigned.clear();
            self.revoke(ledger);
        }
        let (topics, owned) = (self.topics.clone(), list(&self.owned));
        let version = if instance_id.is_some() { 9 } else { self.classic.version };
        let request = JoinGroupRequest {
            session_timeout_ms: SESSION.as_millis() as i32,
            rebalance_timeout_ms: REBALANCE.as_millis() as i32,
            member_id,
            instance_id,
            ..join_of(GROUP, &Subscription { topics, owned, ..Default::default() })
        };
        Request::Join(request, version)
    }

    pub fn leave(&self) -> Request {
        let (member_id, instance_id) = (self.id.clone(), self.instance_id.clone());
        Request::Leave(LeavingMember { member_id, instance_id, reason: None })
    }

    pub fn hear_classic(
        &mut self,
        response: Response,
        sent_at: Duration,
        now: Duration,
        ledger: &mut Ledger,
    ) {
        let was_heartbeat = std::mem::take(&mut self.classic.awaits_heartbeat);
        let error = match response {
            Response::Join(joined) if !joined.error.is_error() => {
                (self.id, self.epoch) = (joined.member_id.clone(), joined.generation);
                return self.classic.joined = Some(joined);
            }
            Response::Join(refusal) if refusal.error == ErrorCode::MEMBER_ID_REQUIRED => {
                self.id = refusal.member_id;
                ErrorCode::REBALANCE_IN_PROGRESS
            }
            Response::Sync(synced) if !synced.error.is_error() => {
                let given = Assignment::decode(&synced.assignment).unwrap_or_default();
                let given = flatten(given.topics);
                if self.renew_lease(sent_at, now) {
                    self.take(&given, ledger);
                }
                self.classic.must_join |= self.owned != given;
                self.assigned = given;
                return self.next_at = now + HEARTBEAT;
            }
            Response::Heartbeat(ErrorCode::NONE) => {
                self.renew_lease(sent_at, now);
                return self.next_at = now + HEARTBEAT;
            }
            Response::Join(JoinGroupResponse { error, .. })
            | Response::Sync(SyncGroupResponse { error, .. })
            | Response::Heartbeat(error) => error,
            _ if was_heartbeat => return,
            _ => ErrorCode::REBALANCE_IN_PROGRESS,
        };
        match error {
            ErrorCode::REBALANCE_IN_PROGRESS => self.classic.must_join = true,
            ErrorCode::ILLEGAL_GENERATION => self.start_over(ledger),
            ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::FENCED_INSTANCE_ID => {
                self.id.clear();
                self.start_over(ledger);
            }
            _ => panic!("a classic member was told {error}"),
        }
    }
}

/// Deals each topic out in turn, but holds back what another member still owns, and tells if so.
fn assign(members: &[JoinedMember], ledger: &Ledger) -> (Vec<MemberAssignment>, bool) {
    let subscriptions = members.iter().map(|it| Subscription::decode(&it.metadata).unwrap());
    let (topics, owned): (Vec<_>, Vec<_>) =
        subscriptions.map(|it| (it.topics, flatten(it.owned))).unzip();
    let (mut shares, mut is_whole) = (vec![BTreeSet::new(); members.len()], true);
    for topic in ledger.topics.keys() {
        let readers = (0..members.len()).filter(|&at| topics[at].contains(topic));
        for (partition, reader) in ledger.partitions(topic).zip(readers.cycle()) {
            match (0..).zip(&owned).any(|(at, it)| at != reader && it.contains(&partition)) {
                true => is_whole = false,
                false => drop(shares[reader].insert(partition)),
            }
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
    topics
        .iter()
        .flat_map(|it| it.partitions.iter().map(|&index| (it.name.clone(), index)))
        .collect()
}

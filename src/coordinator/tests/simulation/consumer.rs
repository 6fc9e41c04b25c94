//! A member of the consumer protocol.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::ledger::{Ledger, Partition};
use super::link::{Request, Response};
use super::member::Member;
use super::{GROUP, HEARTBEAT, REBALANCE, TOPICS};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::consumer_group::*;

#[derive(Default)]
pub struct State {
    /// Its last heartbeat was answered, so the next need only tell what has changed.
    pub is_in_step: bool,
    told_topics: Vec<String>,
    told_owned: BTreeSet<Partition>,
}

impl Member {
    pub fn beat(&mut self, ledger: &mut Ledger, rng: &mut Rng) -> Request {
        if rng.bool() {
            self.revoke(ledger);
        }
        let mut request = self.plain_beat(self.epoch);
        let state = &mut self.consumer;
        let is_full = !std::mem::take(&mut state.is_in_step);
        if is_full || state.told_topics != self.topics {
            let by_pattern = self.topics.len() == TOPICS && self.seat.is_multiple_of(2);
            request.pattern = Some(if by_pattern { r"t\d+" } else { "" }.into());
            request.topics = Some(if by_pattern { Vec::new() } else { self.topics.clone() });
            state.told_topics = self.topics.clone();
        }
        if is_full || state.told_owned != self.owned {
            let one = |(name, index): &Partition| IdPartitions {
                topic: ledger.topics[name].0,
                partitions: vec![*index],
            };
            request.owned = Some(self.owned.iter().map(one).collect());
            state.told_owned = self.owned.clone();
        }
        if is_full {
            request.rebalance_timeout_ms = REBALANCE.as_millis() as i32;
        }
        Request::Beat(request)
    }

    pub fn last_beat(&self) -> Request {
        Request::Beat(
            self.plain_beat(self.instance_id.as_ref().map_or(LEAVE_EPOCH, |_| PAUSE_EPOCH)),
        )
    }

    fn plain_beat(&self, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest {
            group: GROUP.into(),
            member_id: self.id.clone(),
            instance_id: self.instance_id.clone(),
            member_epoch,
            ..Default::default()
        }
    }

    pub fn hear_beat(
        &mut self,
        response: Response,
        sent_at: Duration,
        now: Duration,
        ledger: &mut Ledger,
    ) {
        let Response::Beat(response) = response else { return };
        match response.error {
            ErrorCode::NONE => self.epoch = response.member_epoch,
            ErrorCode::UNKNOWN_MEMBER_ID
            | ErrorCode::FENCED_MEMBER_EPOCH
            | ErrorCode::GROUP_ID_NOT_FOUND
            | ErrorCode::UNRELEASED_INSTANCE_ID => {
                (self.epoch, self.next_at) = (JOIN_EPOCH, now + HEARTBEAT);
                return self.start_over(ledger);
            }
            error => panic!("a consumer was told {error}: {:?}", response.error_message),
        }
        self.renew_lease(sent_at, now);
        self.next_at = now + Duration::from_millis(response.heartbeat_interval_ms as u64);
        // If it has lost its partitions meanwhile, it asks for them again.
        self.consumer.is_in_step = self.consumer.told_owned == self.owned;
        if let Some(IdAssignment { topics }) = response.assignment {
            let given = topics.iter().flat_map(|IdPartitions { topic, partitions }| {
                partitions.iter().map(|&index| (ledger.name_of(*topic).into(), index))
            });
            let given = given.collect();
            self.take(&given, ledger);
            self.assigned = given;
        }
    }
}

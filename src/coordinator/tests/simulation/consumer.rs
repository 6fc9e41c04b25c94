//! A member of the consumer protocol.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::link::{Request, Response};
use super::member::Member;
use super::model::{Model, Partition};
use super::{GROUP, HEARTBEAT, REBALANCE, TOPICS};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

#[derive(Default)]
pub struct State {
    /// Whether its last heartbeat was answered, so that the next need only tell what has changed.
    pub is_in_step: bool,
    told_topics: Vec<String>,
    told_owned: BTreeSet<Partition>,
}

impl Member {
    pub fn heartbeat(&mut self, model: &mut Model, rng: &mut Rng) -> Request {
        if rng.bool() {
            self.revoke(model);
        }
        let mut request = self.bare_heartbeat(self.epoch);
        let state = &mut self.consumer;
        let is_full = !std::mem::take(&mut state.is_in_step);
        if is_full || state.told_topics != self.topics {
            let by_pattern = self.topics.len() == TOPICS && self.client.is_multiple_of(2);
            request.pattern = Some(if by_pattern { r"t\d+" } else { "" }.into());
            request.topics = Some(if by_pattern { Vec::new() } else { self.topics.clone() });
            state.told_topics = self.topics.clone();
        }
        if is_full || state.told_owned != self.owned {
            let one = |(name, index): &Partition| IdPartitions {
                topic: model.topics[name].0,
                partitions: vec![*index],
            };
            request.owned = Some(self.owned.iter().map(one).collect());
            state.told_owned = self.owned.clone();
        }
        if is_full {
            request.rebalance_timeout_ms = REBALANCE.as_millis() as i32;
        }
        Request::ConsumerHeartbeat(request)
    }

    pub fn leave_heartbeat(&self) -> Request {
        let epoch = if self.instance_id.is_some() { PAUSE_EPOCH } else { LEAVE_EPOCH };
        Request::ConsumerHeartbeat(self.bare_heartbeat(epoch))
    }

    fn bare_heartbeat(&self, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest {
            group: GROUP.into(),
            member_id: self.id.clone(),
            instance_id: self.instance_id.clone(),
            member_epoch,
            ..Default::default()
        }
    }

    pub fn handle_consumer(&mut self, response: Response, sent_at: Duration, model: &mut Model) {
        let Response::ConsumerHeartbeat(response) = response else { return };
        match response.error {
            ErrorCode::NONE => self.epoch = response.member_epoch,
            ErrorCode::UNKNOWN_MEMBER_ID
            | ErrorCode::FENCED_MEMBER_EPOCH
            | ErrorCode::GROUP_ID_NOT_FOUND
            | ErrorCode::UNRELEASED_INSTANCE_ID => {
                self.epoch = JOIN_EPOCH;
                self.next_at = model.now + HEARTBEAT;
                return self.start_over(model);
            }
            error => panic!("a consumer was told {error}: {:?}", response.error_message),
        }
        self.renew_lease(sent_at, model.now);
        self.next_at = model.now + Duration::from_millis(response.heartbeat_interval_ms as u64);
        // If the member has lost its partitions meanwhile, it asks for them again.
        self.consumer.is_in_step = self.consumer.told_owned == self.owned;
        if let Some(IdAssignment { topics }) = response.assignment {
            let given = topics.iter().flat_map(|IdPartitions { topic, partitions }| {
                partitions.iter().map(|&index| (model.name_of(*topic).into(), index))
            });
            let given = given.collect();
            self.take(&given, model);
            self.assigned = given;
        }
    }
}

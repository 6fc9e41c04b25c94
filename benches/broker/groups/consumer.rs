//! A member under KIP-848. As Java's does, it acknowledges a new assignment at once, and otherwise
//! waits out the interval that the broker gives.

use std::time::Duration;

use sapwood::unstable::messages::consumer_group::*;

use super::TOPIC;
use super::client::Client;
use super::owners::Owners;
use crate::Result;

/// Java's default.
const REBALANCE_TIMEOUT_MS: i32 = 300_000;

/// Stays in the group until every member has an equal share, and then leaves.
pub async fn run_member(client: Client, number: usize, owners: &Owners) -> Result<()> {
    let Client { mut connection, group } = client;
    let unchanged = ConsumerGroupHeartbeatRequest {
        group,
        member_id: format!("member-{number}"),
        ..Default::default()
    };
    let mut request = ConsumerGroupHeartbeatRequest {
        member_epoch: JOIN_EPOCH,
        rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
        topics: Some(vec![TOPIC.into()]),
        owned: Some(Vec::new()),
        ..unchanged.clone()
    };
    let mut held = Vec::new();
    loop {
        let response = connection.call(&request).await?;
        if response.error.is_error() {
            return Err(format!("a heartbeat was refused with {}", response.error).into());
        }
        if request.member_epoch == LEAVE_EPOCH {
            return Ok(());
        }
        request = ConsumerGroupHeartbeatRequest {
            member_epoch: response.member_epoch,
            ..unchanged.clone()
        };
        let interval = Duration::from_millis(response.heartbeat_interval_ms.try_into()?);
        match response.assignment.filter(|assigned| partitions(assigned) != held) {
            Some(assignment) => {
                held = partitions(&assignment);
                owners.set(number, &held)?;
                request.owned = Some(assignment.topics);
            }
            None if owners.settle_within(interval).await => request.member_epoch = LEAVE_EPOCH,
            None => {}
        }
    }
}

fn partitions(assignment: &IdAssignment) -> Vec<i32> {
    let mut all: Vec<_> =
        assignment.topics.iter().flat_map(|topic| &topic.partitions).copied().collect();
    all.sort_unstable();
    all
}

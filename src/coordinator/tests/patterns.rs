//! A pattern gives a member only the topics that the ACLs let it describe.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use super::rig::*;
use crate::base::config::AuthorizerConfig;
use crate::coordinator::Viewer;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::consumer_group::*;
use crate::security::Principal;
use crate::security::acl::{Acl, Kind, Operation, Pattern, Permission, Rule};

/// Group `g`, whose members subscribe to `orders-.*`. Each of its two topics has two partitions.
struct Consumers {
    rig: Rig,
    /// By the name of the member and of its user.
    members: BTreeMap<&'static str, Consumer>,
}

struct Consumer {
    viewer: Viewer,
    epoch: i32,
    owned: Vec<IdPartitions>,
}

fn right_to_read(user: &str, topic: &str) -> Acl {
    let rule = Rule { host: "*".into(), operation: Operation::Read, permission: Permission::Allow };
    let principal = format!("User:{user}");
    Acl { kind: Kind::Topic, pattern: Pattern::Literal, name: topic.into(), principal, rule }
}

impl Consumers {
    fn new(users: &[&'static str]) -> Self {
        let mut rig = Rig::new(&[]);
        rig.world.create_topic("orders-eu", 2);
        rig.world.create_topic("orders-us", 2);
        let mut config = Rig::new(&[]).world.config;
        config.security.authorizer = Some(AuthorizerConfig::default());
        let config = Arc::new(config);
        let members = users.iter().map(|&user| {
            let viewer =
                Viewer::new(config.clone(), Principal::new(user), Ipv4Addr::LOCALHOST.into());
            (user, Consumer { viewer, epoch: JOIN_EPOCH, owned: Vec::new() })
        });
        Self { rig, members: members.collect() }
    }

    fn grant(&mut self, user: &str, topic: &str) {
        let World { catalog, config, .. } = &mut self.rig.world;
        assert!(catalog.edit(config, |it| it.create_acl(right_to_read(user, topic))).is_ok());
    }

    fn revoke(&mut self, user: &str, topic: &str) {
        let World { catalog, config, .. } = &mut self.rig.world;
        catalog.edit(config, |it| it.delete_acl(right_to_read(user, topic)));
    }

    /// After a few heartbeats each, how many partitions of the two topics each member has been told of.
    fn settle(&mut self) -> Vec<[usize; 2]> {
        for _ in 0..4 {
            for (name, member) in &mut self.members {
                let mut request = match member.epoch {
                    JOIN_EPOCH => ConsumerGroupHeartbeatRequest {
                        pattern: Some("orders-.*".into()),
                        ..first_beat("g", name, &[])
                    },
                    _ => ConsumerGroupHeartbeatRequest {
                        group: "g".into(),
                        member_id: name.to_string(),
                        rebalance_timeout_ms: -1,
                        ..Default::default()
                    },
                };
                request.member_epoch = member.epoch;
                request.owned = Some(member.owned.clone());
                let response = self.rig.beat_as(member.viewer.clone(), request);
                assert_eq!(response.error, ErrorCode::NONE);
                member.epoch = response.member_epoch;
                if let Some(assignment) = response.assignment {
                    member.owned = assignment.topics;
                }
            }
        }
        assert_eq!(self.rig.groups.list().next().unwrap().state, "Stable");
        let count = |member: &Consumer, name| {
            let id = self.rig.world.catalog.topic(name).unwrap().id;
            member.owned.iter().filter(|it| it.topic == id).map(|it| it.partitions.len()).sum()
        };
        self.members
            .values()
            .map(|it| ["orders-eu", "orders-us"].map(|name| count(it, name)))
            .collect()
    }
}

#[test]
fn a_topic_comes_with_a_grant_and_goes_with_its_revocation() {
    let mut group = Consumers::new(&["ann"]);
    group.grant("ann", "orders-eu");
    assert_eq!(group.settle(), [[2, 0]]);
    group.grant("ann", "orders-us");
    assert_eq!(group.settle(), [[2, 2]]);
    group.revoke("ann", "orders-eu");
    assert_eq!(group.settle(), [[0, 2]]);
}

#[test]
fn all_of_a_topic_goes_to_the_members_that_may_see_it() {
    let mut group = Consumers::new(&["ann", "bob"]);
    group.grant("ann", "orders-eu");
    assert_eq!(group.settle(), [[2, 0], [0, 0]]);
    group.grant("bob", "orders-eu");
    assert_eq!(group.settle(), [[1, 0], [1, 0]]);
    group.revoke("ann", "orders-eu");
    assert_eq!(group.settle(), [[0, 0], [2, 0]]);
}

#[test]
fn a_restart_moves_nothing_and_misses_no_grant() {
    let mut group = Consumers::new(&["ann", "bob"]);
    group.grant("ann", "orders-eu");
    group.grant("bob", "orders-eu");
    group.settle();
    let epoch = group.members["ann"].epoch;
    group.rig.restart();
    assert_eq!(group.settle(), [[1, 0], [1, 0]]);
    assert_eq!(group.members["ann"].epoch, epoch);

    group.grant("bob", "orders-us");
    group.rig.restart();
    assert_eq!(group.settle(), [[2, 0], [0, 2]]);
}

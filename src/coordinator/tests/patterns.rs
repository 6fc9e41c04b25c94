//! A pattern gives a member only the topics that the ACLs let it describe.

use std::collections::BTreeMap;

use super::rig::*;
use crate::base::config::AuthorizerConfig;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::security::Principal;
use crate::security::acl::{
    AccessControlEntry, Acl, Operation, PatternType, Permission, ResourceType,
};

/// Group `g`, whose members subscribe to `orders-.*`. Each of its two topics has two partitions.
struct Consumers {
    rig: Rig,
    /// The members, by a name that is both their member id and their user.
    members: BTreeMap<&'static str, Consumer>,
}

#[derive(Default)]
struct Consumer {
    epoch: i32,
    owned: Vec<IdPartitions>,
}

fn right_to_read(user: &str, topic: &str) -> Acl {
    let permission = Permission::Allow;
    let rule = AccessControlEntry { host: "*".into(), operation: Operation::Read, permission };
    let principal = format!("User:{user}");
    let name = topic.into();
    Acl { kind: ResourceType::Topic, pattern: PatternType::Literal, name, principal, rule }
}

impl Consumers {
    fn new(users: &[&'static str]) -> Self {
        let mut rig = GroupRig::new(&[]).with_topic("orders-eu", 2).with_topic("orders-us", 2);
        rig.world.config.security.authorizer = Some(AuthorizerConfig::default());
        Self { rig, members: users.iter().map(|&user| (user, Consumer::default())).collect() }
    }

    fn grant(&mut self, user: &str, topic: &str) {
        let World { catalog, config, .. } = &mut self.rig.world;
        assert!(catalog.edit(config, |draft| draft.create_acl(right_to_read(user, topic))).is_ok());
    }

    fn revoke(&mut self, user: &str, topic: &str) {
        let World { catalog, config, .. } = &mut self.rig.world;
        catalog.edit(config, |draft| draft.delete_acl(right_to_read(user, topic)));
    }

    /// Sends a few heartbeats from each member, and returns how many partitions of each topic each
    /// then has.
    fn stabilise(&mut self) -> Vec<[usize; 2]> {
        for _ in 0..4 {
            for (name, member) in &mut self.members {
                let mut request = join_heartbeat("g", name, &[]);
                if member.epoch == JOIN_EPOCH {
                    request.pattern = Some("orders-.*".into());
                } else {
                    request.topics = None;
                    request.rebalance_timeout_ms = -1;
                }
                request.member_epoch = member.epoch;
                request.owned = Some(member.owned.clone());
                let response = self.rig.heartbeat_as(Principal::new(name), request);
                assert_eq!(response.error, ErrorCode::NONE);
                member.epoch = response.member_epoch;
                if let Some(assignment) = response.assignment {
                    member.owned = assignment.topics;
                }
            }
        }
        assert_eq!(self.rig.coordinator.list_groups(None).items[0].state, "Stable");
        let ids =
            ["orders-eu", "orders-us"].map(|name| self.rig.world.catalog.topic(name).unwrap().id);
        let count = |member: &Consumer, id| {
            member.owned.iter().filter(|one| one.topic == id).map(|one| one.partitions.len()).sum()
        };
        self.members.values().map(|member| ids.map(|id| count(member, id))).collect()
    }
}

#[test]
fn a_topic_comes_with_a_grant_and_goes_with_its_revocation() {
    let mut group = Consumers::new(&["ann"]);
    group.grant("ann", "orders-eu");
    assert_eq!(group.stabilise(), [[2, 0]]);
    group.grant("ann", "orders-us");
    assert_eq!(group.stabilise(), [[2, 2]]);
    group.revoke("ann", "orders-eu");
    assert_eq!(group.stabilise(), [[0, 2]]);
}

#[test]
fn all_of_a_topic_goes_to_the_members_that_may_see_it() {
    let mut group = Consumers::new(&["ann", "bob"]);
    group.grant("ann", "orders-eu");
    assert_eq!(group.stabilise(), [[2, 0], [0, 0]]);
    group.grant("bob", "orders-eu");
    assert_eq!(group.stabilise(), [[1, 0], [1, 0]]);
    group.revoke("ann", "orders-eu");
    assert_eq!(group.stabilise(), [[0, 0], [2, 0]]);
}

#[test]
fn a_restart_moves_nothing_and_misses_no_grant() {
    let mut group = Consumers::new(&["ann", "bob"]);
    group.grant("ann", "orders-eu");
    group.grant("bob", "orders-eu");
    group.stabilise();
    let epoch = group.members["ann"].epoch;
    group.rig.restart();
    assert_eq!(group.stabilise(), [[1, 0], [1, 0]]);
    assert_eq!(group.members["ann"].epoch, epoch);

    group.grant("bob", "orders-us");
    group.rig.restart();
    assert_eq!(group.stabilise(), [[2, 0], [0, 2]]);
}

#[test]
fn a_topic_that_comes_back_under_its_old_name_goes_only_to_those_who_may_see_it() {
    let mut group = Consumers::new(&["ann", "bob"]);
    group.grant("bob", "orders-eu");
    assert_eq!(group.stabilise(), [[0, 0], [2, 0]]);
    for topic in ["orders-eu", "orders-us"] {
        group.rig.world.delete_topic(topic);
        group.rig.world.create_topic(topic, 3);
    }
    assert_eq!(group.stabilise(), [[0, 0], [3, 0]]);
    group.rig.world.grow_topic("orders-eu", 1);
    assert_eq!(group.stabilise(), [[0, 0], [4, 0]]);
}

#[test]
fn tenants_share_the_memory_of_one_pattern_and_each_gets_only_its_own_topic() {
    const TENANTS: usize = 100;
    let Consumers { mut rig, .. } = Consumers::new(&[]);
    (0..500).for_each(|number| rig.world.create_topic(&format!("topic-{number}"), 1));
    let World { catalog, config, .. } = &mut rig.world;
    for number in 0..TENANTS {
        let right = right_to_read(&number.to_string(), &format!("new-{number}"));
        assert!(catalog.edit(config, |draft| draft.create_acl(right)).is_ok());
    }
    let served = |rig: &mut Rig| {
        let is_served = |number: &usize| {
            let name = number.to_string();
            let mut request = join_heartbeat(&name, "m", &[]);
            request.pattern = Some(".*".into());
            let response = rig.heartbeat_as(Principal::new(&name), request);
            !response.assignment.unwrap().topics.is_empty()
        };
        Vec::from_iter((0..TENANTS).filter(is_served))
    };
    assert!(served(&mut rig).is_empty());
    rig.world.create_topic("new-7", 1);
    assert_eq!(served(&mut rig), [7]);
    assert!(rig.coordinator.usage().bytes < TENANTS * 3000, "{:?}", rig.coordinator.usage());
}

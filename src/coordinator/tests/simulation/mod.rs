//! A seeded simulation of one group. Members of both protocols come, go and die, messages are lost
//! and late, topics change, and the broker crashes with records unwritten. Throughout, no partition
//! may have two owners and no acknowledged offset may go back. Once the faults stop, the group must
//! become stable.
//!
//! `SIMULATION_SEEDS=1000..50000` runs other seeds than the usual ones.

mod classic;
mod consumer;
mod link;
mod member;
mod model;

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use self::link::Link;
use self::member::ClientKind::{self, Consumer, Cooperative, Eager};
use self::member::Member;
use self::model::Model;
use super::rig::{CoordinatorState, GroupRig, MemoryUse, Rig};

const GROUP: &str = "g";
const TICK: Duration = Duration::from_millis(50);
const HEARTBEAT: Duration = Duration::from_millis(500);
const SESSION: Duration = Duration::from_secs(6);
const REBALANCE: Duration = Duration::from_secs(18);
const FAULTY_TIME: Duration = Duration::from_secs(150);
const TIME_TO_STABILISE: Duration = Duration::from_secs(90);
const CLIENTS: usize = 6;
const TOPICS: usize = 5;

struct Simulation {
    rig: Rig,
    rng: Rng,
    model: Model,
    /// Each client runs one member after another. They share its link, and its instance id if it
    /// has one.
    clients: Vec<(Link, Option<Member>)>,
    kinds: &'static [ClientKind],
    has_faults: bool,
}

impl Simulation {
    fn new(seed: u64, kinds: &'static [ClientKind]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let [heartbeat, session] = [HEARTBEAT, SESSION].map(|time| time.as_millis().to_string());
        let rig = GroupRig::new(&[
            ("group.consumer.heartbeat.interval.ms", &heartbeat),
            ("group.consumer.min.heartbeat.interval.ms", &heartbeat),
            ("group.consumer.session.timeout.ms", &session),
            ("group.consumer.min.session.timeout.ms", &session),
            ("group.consumer.assignors", if rng.bool() { "uniform" } else { "range" }),
            ("group.initial.rebalance.delay.ms", if rng.bool() { "0" } else { "3000" }),
        ]);
        let clients = (0..CLIENTS).map(|_| Default::default()).collect();
        Self { rig, rng, model: Model::default(), clients, kinds, has_faults: true }
    }

    fn run(mut self) {
        (0..TOPICS / 2).for_each(|_| self.change_topics());
        self.run_for(FAULTY_TIME);
        self.has_faults = false;
        self.run_for(TIME_TO_STABILISE);
        let stable = self.check_stable();

        // A restart disturbs nobody: the group stands still for longer than any timeout.
        self.restart();
        self.run_for(REBALANCE + SESSION);
        assert_eq!(self.check_stable(), stable, "a stable group moved");

        (0..CLIENTS).for_each(|client| self.stop_member(client, false));
        self.run_for(TIME_TO_STABILISE);
        self.rig.pass(Duration::from_secs(8 * 24 * 3600));
        let left = (self.rig.coordinator.usage(), self.rig.compact());
        assert_eq!(left, (MemoryUse::default(), 0), "something is left");
    }

    fn run_for(&mut self, time: Duration) {
        let end = self.rig.world.elapsed + time;
        while self.rig.world.elapsed < end {
            self.rig.world.elapsed += TICK;
            self.model.now = self.rig.world.elapsed;
            if self.has_faults {
                self.inject_fault();
            }
            // Every member checks its lease before any member takes a partition.
            let members = self.clients.iter_mut().filter_map(|(_, member)| member.as_mut());
            members.for_each(|member| member.check_lease(&mut self.model));
            for (link, member) in &mut self.clients {
                link.carry(&mut self.rig, self.has_faults.then_some(&mut self.rng));
                if let Some(member) = member {
                    member.act(link, &mut self.model, &mut self.rng);
                }
            }
            // A sweep may be slow to get its turn.
            let sweeps = self.rng.u8(..20) == 0;
            self.rig.start(|groups, cx| sweeps.then(|| groups.sweep(cx)));
            if !self.has_faults || self.rng.bool() {
                self.rig.store_write(true);
            }
        }
    }

    fn inject_fault(&mut self) {
        let client = self.rng.usize(..CLIENTS);
        match (self.rng.u32(..1000), &mut self.clients[client].1) {
            (0..20, unused @ None) => {
                let kind = self.kinds[self.rng.usize(..self.kinds.len())];
                *unused = Some(Member::new(client, kind, &mut self.rng));
            }
            (20..24, _) => self.stop_member(client, true),
            (24..28, _) => self.stop_member(client, false),
            (28..31, Some(member)) => member.resubscribe(&mut self.rng),
            (31..33, _) => self.change_topics(),
            (33..35, _) => {
                // The last batch may have reached the disk, unanswered.
                let _ = self.rng.bool() && self.rig.store_write(false);
                self.restart();
            }
            (35..37, _) => {
                let outage = REBALANCE.mul_f64(self.rng.f64() * 1.5);
                self.clients[client].0.cut_until(self.rig.world.elapsed + outage);
            }
            (37..200, _) => self.model.check_committed(self.rig.committed(GROUP)),
            _ => {}
        }
    }

    fn stop_member(&mut self, client: usize, sends_leave: bool) {
        let (link, member) = &mut self.clients[client];
        if let Some(member) = member.take() {
            member.stop(sends_leave.then_some(link), &mut self.model);
        }
    }

    /// A deleted topic's name is not used again: classic members could not tell the two apart.
    fn change_topics(&mut self) {
        let world = &mut self.rig.world;
        let name = topic_name(self.rng.usize(..TOPICS));
        match (self.model.topics.get(&name), world.catalog.topic(&name)) {
            (None, _) => world.create_topic(&name, self.rng.usize(1..9)),
            (_, Some(_)) if self.rng.u8(..4) == 0 => world.delete_topic(&name),
            (_, Some(_)) => world.grow_topic(&name, self.rng.usize(1..4)),
            (_, None) => {}
        }
        self.model.follow(&world.catalog);
    }

    fn restart(&mut self) {
        if self.rng.bool() {
            self.rig.compact();
        }
        self.rig.restart();
        self.model.check_committed(self.rig.committed(GROUP));
    }

    /// Checks that the group is stable and fully assigned, and returns each member's id, epoch and
    /// partitions.
    fn check_stable(&mut self) -> Vec<String> {
        let members: Vec<_> =
            self.clients.iter().filter_map(|(_, member)| member.as_ref()).collect();
        let report = self.rig.reports().pop();
        assert_eq!(
            report.map_or(0, |report| report.consumers.members.len()),
            members.len(),
            "members"
        );
        let listed = self.rig.coordinator.list_groups(None).items;
        let is_stable = listed.iter().all(|group| group.state == "Stable");
        assert!(is_stable || members.is_empty(), "{listed:?}");

        let wanted = members.iter().flat_map(|member| &member.topics);
        let wanted: BTreeSet<_> = wanted.flat_map(|name| self.model.partitions(name)).collect();
        let owned = members.iter().flat_map(|member| {
            member.owned.iter().filter(|(topic, _)| member.topics.contains(topic)).cloned()
        });
        let owned: BTreeSet<_> = owned.filter(|partition| self.model.exists(partition)).collect();
        assert_eq!(owned, wanted, "every partition must be with a subscriber");
        members.iter().map(|one| format!("{} {} {:?}", one.id, one.epoch, one.owned)).collect()
    }
}

fn topic_name(number: usize) -> String {
    format!("t{number}")
}

fn simulate(kinds: &'static [ClientKind]) {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or("0..150".into());
    let (first, end) = seeds.split_once("..").expect("SIMULATION_SEEDS must be a range");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let outcome = std::panic::catch_unwind(|| Simulation::new(seed, kinds).run());
        assert!(outcome.is_ok(), "replay with SIMULATION_SEEDS={seed}..{}", seed + 1);
    }
}

#[test]
fn a_classic_group_never_shares_a_partition_and_becomes_stable() {
    simulate(&[Eager, Cooperative]);
}

#[test]
fn a_consumer_group_never_shares_a_partition_and_becomes_stable() {
    simulate(&[Consumer]);
}

#[test]
fn a_group_that_migrates_to_and_fro_never_shares_a_partition_and_becomes_stable() {
    simulate(&[Eager, Cooperative, Cooperative, Consumer]);
}

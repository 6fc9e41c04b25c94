//! One group under a seeded storm. Members of both protocols come, go and die, messages are lost
//! and late, topics change, and the broker crashes with records unwritten. Throughout, no partition
//! has two owners and no acknowledged offset goes back. Once the storm is over, the group settles.
//!
//! `SIMULATION_SEEDS=1000..50000` runs other seeds than the usual ones.

mod classic;
mod consumer;
mod ledger;
mod link;
mod member;

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use self::ledger::Ledger;
use self::link::Link;
use self::member::{Member, Style};
use super::rig::Rig;

const GROUP: &str = "g";
const TICK: Duration = Duration::from_millis(50);
const HEARTBEAT: Duration = Duration::from_millis(500);
const SESSION: Duration = Duration::from_secs(6);
const REBALANCE: Duration = Duration::from_secs(18);
const STORM: Duration = Duration::from_secs(150);
const TIME_TO_SETTLE: Duration = Duration::from_secs(90);
const SEATS: usize = 6;
const TOPICS: usize = 5;

struct Simulation {
    rig: Rig,
    rng: Rng,
    ledger: Ledger,
    /// Members that follow one another in a seat share its instance id, if they have one.
    seats: Vec<(Link, Option<Member>)>,
    styles: &'static [Style],
    is_stormy: bool,
}

impl Simulation {
    fn new(seed: u64, styles: &'static [Style]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let [heartbeat, session] = [HEARTBEAT, SESSION].map(|it| it.as_millis().to_string());
        let rig = Rig::new(&[
            ("group.consumer.heartbeat.interval.ms", &heartbeat),
            ("group.consumer.min.heartbeat.interval.ms", &heartbeat),
            ("group.consumer.session.timeout.ms", &session),
            ("group.consumer.min.session.timeout.ms", &session),
            ("group.consumer.assignors", if rng.bool() { "uniform" } else { "range" }),
            ("group.initial.rebalance.delay.ms", if rng.bool() { "0" } else { "3000" }),
        ]);
        let seats = (0..SEATS).map(|_| Default::default()).collect();
        Self { rig, rng, ledger: Ledger::default(), seats, styles, is_stormy: true }
    }

    fn run(mut self) {
        (0..TOPICS / 2).for_each(|_| self.change_topics());
        self.run_for(STORM);
        self.is_stormy = false;
        self.run_for(TIME_TO_SETTLE);
        let settled = self.check_settled();

        // A restart disturbs nobody: the group stands still for longer than any timeout.
        self.restart();
        self.run_for(REBALANCE + SESSION);
        assert_eq!(self.check_settled(), settled, "a settled group moved");

        (0..SEATS).for_each(|seat| self.vacate(seat, false));
        self.run_for(TIME_TO_SETTLE);
        self.rig.pass(Duration::from_secs(8 * 24 * 3600));
        assert_eq!((self.rig.groups.usage(), self.rig.compact()), ((0, 0), 0), "something is left");
    }

    fn run_for(&mut self, time: Duration) {
        let end = self.rig.world.elapsed + time;
        while self.rig.world.elapsed < end {
            self.rig.world.elapsed += TICK;
            let now = self.rig.world.elapsed;
            if self.is_stormy {
                self.disturb();
            }
            // Every lease is looked at before any member takes anything.
            let members = self.seats.iter_mut().filter_map(|(_, member)| member.as_mut());
            members.for_each(|member| member.check_lease(now, &mut self.ledger));
            for (link, member) in &mut self.seats {
                link.carry(&mut self.rig, self.is_stormy.then_some(&mut self.rng));
                if let Some(member) = member {
                    member.act(now, link, &mut self.ledger, &mut self.rng);
                }
            }
            self.rig.start(|_, _| ());
            if !self.is_stormy || self.rng.bool() {
                self.rig.store_round(true);
            }
        }
    }

    fn disturb(&mut self) {
        let seat = self.rng.usize(..SEATS);
        match (self.rng.u32(..1000), &mut self.seats[seat].1) {
            (0..20, vacant @ None) => {
                let style = self.styles[self.rng.usize(..self.styles.len())];
                *vacant = Some(Member::new(seat, style, &mut self.rng));
            }
            (20..24, _) => self.vacate(seat, true),
            (24..28, _) => self.vacate(seat, false),
            (28..31, Some(member)) => member.resubscribe(&mut self.rng),
            (31..33, _) => self.change_topics(),
            (33..35, _) => {
                // The last batch may have reached the disk, unanswered.
                let _ = self.rng.bool() && self.rig.store_round(false);
                self.restart();
            }
            (35..37, _) => {
                let outage = REBALANCE.mul_f64(self.rng.f64() * 1.5);
                self.seats[seat].0.cut_until(self.rig.world.elapsed + outage);
            }
            (37..200, _) => self.ledger.check_committed(self.rig.committed(GROUP)),
            _ => {}
        }
    }

    fn vacate(&mut self, seat: usize, says_so: bool) {
        let (link, member) = &mut self.seats[seat];
        if let Some(member) = member.take() {
            member.stop(says_so.then_some(link), &mut self.ledger);
        }
    }

    /// A deleted topic's name is not used again: classic members could not tell the two apart.
    fn change_topics(&mut self) {
        let (world, name) = (&mut self.rig.world, topic_name(self.rng.usize(..TOPICS)));
        match (self.ledger.topics.get(&name), world.catalog.topic(&name)) {
            (None, _) => drop(world.create_topic(&name, self.rng.usize(1..9))),
            (_, Some(_)) if self.rng.u8(..4) == 0 => world.delete_topic(&name),
            (_, Some(_)) => world.grow_topic(&name, self.rng.usize(1..4)),
            (_, None) => {}
        }
        self.ledger.follow(&world.catalog);
    }

    fn restart(&mut self) {
        if self.rng.bool() {
            self.rig.compact();
        }
        self.rig.restart();
        self.ledger.check_committed(self.rig.committed(GROUP));
    }

    /// Gives each member's id, epoch and partitions.
    fn check_settled(&mut self) -> Vec<String> {
        let members: Vec<_> = self.seats.iter().filter_map(|(_, it)| it.as_ref()).collect();
        let report = self.rig.groups.reports(None).next();
        assert_eq!(report.map_or(0, |it| it.members), members.len(), "members");
        let is_stable = self.rig.groups.list().all(|it| it.state == "Stable");
        assert!(is_stable || members.is_empty(), "{:?}", self.rig.groups.list().next());

        let wanted = members.iter().flat_map(|it| &it.topics);
        let wanted: BTreeSet<_> = wanted.flat_map(|name| self.ledger.partitions(name)).collect();
        let owned = members.iter().flat_map(|member| {
            member.owned.iter().filter(|(topic, _)| member.topics.contains(topic)).cloned()
        });
        let owned: BTreeSet<_> = owned.filter(|it| self.ledger.exists(it)).collect();
        assert_eq!(owned, wanted, "every partition must be with a subscriber");
        members.iter().map(|it| format!("{} {} {:?}", it.id, it.epoch, it.owned)).collect()
    }
}

fn topic_name(number: usize) -> String {
    format!("t{number}")
}

fn simulate(styles: &'static [Style]) {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or("0..150".into());
    let (first, end) = seeds.split_once("..").expect("SIMULATION_SEEDS must be a range");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let outcome = std::panic::catch_unwind(|| Simulation::new(seed, styles).run());
        assert!(outcome.is_ok(), "replay with SIMULATION_SEEDS={seed}..{}", seed + 1);
    }
}

#[test]
fn a_classic_group_never_shares_a_partition_and_settles() {
    simulate(&[Style::Eager, Style::Cooperative]);
}

#[test]
fn a_consumer_group_never_shares_a_partition_and_settles() {
    simulate(&[Style::Consumer]);
}

#[test]
fn a_group_that_migrates_to_and_fro_never_shares_a_partition_and_settles() {
    simulate(&[Style::Eager, Style::Cooperative, Style::Cooperative, Style::Consumer]);
}

//! Commits and rebalances beside Kafka's, and the growth of the offsets topic.

mod classic;
mod client;
mod commits;
mod consumer;
mod growth;
mod owners;
mod settle;

use std::path::Path;
use std::time::Duration;

use self::commits::Committers;
use self::settle::Protocol;
use crate::daemon::Daemon;
use crate::kafka::Kafka;
use crate::{Result, TURNS, closed_loop, median, range, session};

const TOPIC: &str = "bench";
const PARTITIONS: i32 = 1000;
const MEMBERS: usize = 100;
const COMMITTERS: usize = 50;
/// The timers that a rebalance waits for, at both brokers' defaults.
const SETTINGS: [&str; 2] =
    ["group.initial.rebalance.delay.ms=3000", "group.consumer.heartbeat.interval.ms=5000"];
/// Kafka would otherwise wait a second between one target assignment and the next. Sapwood does not.
const KAFKA_SETTINGS: [&str; 1] = ["group.consumer.assignment.interval.ms=0"];

#[derive(Clone, Copy)]
pub struct Scale {
    pub turns: usize,
    /// How long each broker is loaded before it is measured, for Kafka's JIT compiler.
    pub warm_up: Duration,
    /// Rebalances of each kind that are not counted.
    warm_up_rounds: usize,
    /// How many commits the growth benchmark makes in all.
    commits: u64,
}

impl Scale {
    pub const FULL: Self = Self {
        turns: TURNS,
        warm_up: Duration::from_secs(60),
        warm_up_rounds: 1,
        commits: 5_000_000,
    };
    /// Shows only that the benchmark works.
    pub const QUICK: Self =
        Self { turns: 1, warm_up: Duration::from_secs(1), warm_up_rounds: 0, commits: 100_000 };
}

pub fn run(scratch: &Path, turn: Duration, scale: Scale) -> Result<()> {
    session::runtime()?.block_on(async {
        {
            let kafka = Kafka::start(scratch, &[&SETTINGS[..], &KAFKA_SETTINGS].concat())?;
            let daemon = Daemon::start(scratch, &SETTINGS)?;
            let brokers = [("Kafka", &*kafka.address), ("sapwood", &*daemon.address)];
            for (_, address) in brokers {
                client::create_topic(address, PARTITIONS).await?;
            }
            compare_commits(brokers, turn, scale).await?;
            compare_settling(brokers, scale).await?;
        }
        growth::run(scratch, scale).await
    })
}

/// Names and addresses, with Kafka first.
type Brokers<'a> = [(&'a str, &'a str); 2];

async fn compare_commits(brokers: Brokers<'_>, turn: Duration, scale: Scale) -> Result<()> {
    let mut cases = Vec::new();
    for (name, address) in brokers {
        let mut committers = Committers::connect(address, COMMITTERS).await?;
        committers.commit_for(scale.warm_up).await?;
        cases.push((name, committers, Vec::new()));
    }
    for _ in 0..scale.turns {
        for (_, committers, turns) in &mut cases {
            turns.push(committers.commit_for(turn).await?);
            committers.verify().await?;
        }
    }
    let cases = Vec::from_iter(cases.into_iter().map(|(name, _, turns)| (name, turns)));
    closed_loop::print(&format!("{COMMITTERS} clients commit"), &cases);
    Ok(())
}

async fn compare_settling(brokers: Brokers<'_>, scale: Scale) -> Result<()> {
    let title = format!("{MEMBERS} members settle");
    println!("\n{title:<20}{:>10}{:>16}{:>10}", "seconds", "range", "of Kafka");
    for (kind, protocol) in [("classic", Protocol::Classic), ("KIP-848", Protocol::Consumer)] {
        let mut turns = brokers.map(|_| Vec::new());
        for round in 0..scale.warm_up_rounds + scale.turns {
            for ((_, address), seconds) in brokers.iter().zip(&mut turns) {
                let took = settle::measure(address, &format!("{kind}-{round}"), protocol).await?;
                seconds.extend((round >= scale.warm_up_rounds).then_some(took.as_secs_f64()));
            }
        }
        for ((name, _), seconds) in brokers.iter().zip(&turns) {
            let name = format!("{name}, {kind}");
            let seconds = || seconds.iter().copied();
            let share = median(seconds().zip(&turns[0]).map(|(own, kafka)| own / kafka));
            let middle = median(seconds());
            let range = range(seconds(), 2);
            println!("{name:<20}{middle:>10.2}{range:>16}{share:>10.2}");
        }
    }
    Ok(())
}

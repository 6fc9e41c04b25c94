//! Starts the brokers side by side, pins them and the load to their CPUs, and has them take turns
//! at each case.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::Scale;
use super::results::{Figures, Measure, Results};
use crate::daemon::Daemon;
use crate::kafka::Kafka;
use crate::process::{Pinned, Process, allowed_cpus};
use crate::{Result, java, tls};

/// Retention frees space as it goes, so that Kafka reuses its page cache rather than touch more.
pub const SETTINGS: [&str; 2] =
    ["log.retention.check.interval.ms=1000", "log.segment.delete.delay.ms=0"];
pub const SAPWOOD_MEMORY: &str = "sapwood.memory.bytes=268435456";
/// A variable that names another build of sapwood, to take the place of both Kafkas.
const BASELINE: &str = "BASELINE";
const KAFKA_SETTINGS: [&str; 3] = [
    "socket.send.buffer.bytes=-1",
    "socket.receive.buffer.bytes=-1",
    "log.initial.task.delay.ms=1000",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// The broker has one CPU, and the load another.
    Apart,
    /// Both have the same two.
    Shared,
    /// Like `Apart`, with TLS.
    Tls,
}

pub struct Testbed {
    pub scale: Scale,
    pub scratch: PathBuf,
    /// The brokers, in the order of the table's columns.
    pub brokers: Vec<Broker>,
    pub broker_cpus: Vec<usize>,
    pub results: Results,
    _load: Pinned,
}

pub enum Broker {
    Kafka(Kafka),
    Sapwood(Box<Daemon>),
}

impl Placement {
    pub const ALL: [Self; 3] = [Self::Apart, Self::Shared, Self::Tls];

    pub fn name(self) -> &'static str {
        match self {
            Self::Apart => "apart",
            Self::Shared => "shared",
            Self::Tls => "tls",
        }
    }

    /// The broker's CPUs, and the load's.
    pub fn cpus(self) -> Result<[Vec<usize>; 2]> {
        let [first, second, ..] = allowed_cpus()?[..] else {
            return Err("the benchmark needs two CPUs".into());
        };
        Ok(match self {
            Self::Apart | Self::Tls => [vec![first], vec![second]],
            Self::Shared => [vec![first, second], vec![first, second]],
        })
    }
}

impl Testbed {
    pub fn start(scratch: &Path, placement: Placement, scale: Scale) -> Result<Self> {
        let [broker_cpus, load_cpus] = placement.cpus()?;
        let secure = if placement == Placement::Tls { tls::for_brokers()? } else { Vec::new() };
        let common = Vec::from_iter(secure.iter().map(String::as_str).chain(SETTINGS));
        let (peer, mut brokers) = {
            let _pinned = Pinned::to(&broker_cpus)?;
            let kafka = |more| {
                Kafka::start(scratch, &[&common[..], &KAFKA_SETTINGS, more].concat())
                    .map(Broker::Kafka)
            };
            let settings = [&common[..], &[SAPWOOD_MEMORY]].concat();
            let sapwood = Broker::Sapwood(Daemon::start(scratch, &settings)?.into());
            match std::env::var_os(BASELINE) {
                Some(binary) => {
                    let baseline = Daemon::launch(Command::new(binary), scratch, &settings)?;
                    ("baseline", vec![sapwood, Broker::Sapwood(baseline.into())])
                }
                None => {
                    let synced = ["log.flush.interval.messages=1"];
                    ("Kafka", vec![sapwood, kafka(&[])?, kafka(&synced)?])
                }
            }
        };
        for broker in brokers.iter_mut().filter(|_| placement == Placement::Tls) {
            match broker {
                Broker::Kafka(kafka) => kafka.address.insert_str(0, tls::SCHEME),
                Broker::Sapwood(daemon) => daemon.address.insert_str(0, tls::SCHEME),
            }
        }
        let results = Results::new(placement.name(), peer, java::Jdk::newest().version);
        let scratch = scratch.into();
        let _load = Pinned::to(&load_cpus)?;
        Ok(Self { scale, scratch, brokers, broker_cpus, results, _load })
    }

    /// Runs `turn` on each broker in rotation, with that broker's entry in `states`, and records
    /// the figures. A broker without an entry is left out. The first round is usually a warm-up,
    /// and is not recorded.
    pub async fn compare<S>(
        &mut self,
        case: &'static str,
        states: &mut [S],
        turn: impl AsyncFn(&mut Broker, &mut S) -> Result<Figures>,
    ) -> Result<()> {
        let warm_up_rounds = usize::from(!self.scale.warm_up.is_zero() && case != "restart");
        for round in 0..warm_up_rounds + self.scale.turns {
            for (contender, (broker, state)) in
                self.brokers.iter_mut().zip(&mut *states).enumerate()
            {
                sync_filesystem(&self.scratch)?;
                let name = self.results.contenders[contender];
                let figures =
                    turn(broker, state).await.map_err(|why| format!("{case}, {name}: {why}"))?;
                if round >= warm_up_rounds {
                    self.results.add(case, contender, figures);
                }
            }
        }
        eprint!("{}", self.results.lines_of(case));
        Ok(())
    }

    /// Builds one state for each broker.
    pub async fn prepare<S>(&self, state: impl AsyncFn(&Broker) -> Result<S>) -> Result<Vec<S>> {
        let mut states = Vec::new();
        for broker in &self.brokers {
            states.push(state(broker).await?);
        }
        Ok(states)
    }
}

/// The states for a case in which the synced Kafka would only take long.
pub fn without_synced_kafka() -> [(); 2] {
    [(); 2]
}

/// Syncs the filesystem, so that what one broker has left unwritten is not written in the next
/// one's turn.
pub fn sync_filesystem(scratch: &Path) -> Result<()> {
    Ok(rustix::fs::syncfs(File::open(scratch)?)?)
}

impl Broker {
    pub fn address(&self) -> &str {
        match self {
            Self::Kafka(kafka) => &kafka.address,
            Self::Sapwood(daemon) => &daemon.address,
        }
    }

    pub fn process(&self) -> Process {
        match self {
            Self::Kafka(kafka) => kafka.process(),
            Self::Sapwood(daemon) => daemon.process(),
        }
    }

    pub fn data_dir(&self) -> PathBuf {
        match self {
            Self::Kafka(kafka) => kafka.dir().join("data"),
            Self::Sapwood(daemon) => daemon.dir().join("data"),
        }
    }

    /// Gives the time at which the new process was started.
    pub fn kill_and_restart(&mut self) -> Result<Instant> {
        match self {
            Self::Kafka(kafka) => kafka.kill_and_restart(),
            Self::Sapwood(daemon) => daemon.restart(Signal::KILL),
        }
    }
}

/// The CPU time of a broker and of the load, from some moment on.
pub struct Meter {
    broker: Process,
    began: Instant,
    spent: [Duration; 2],
}

impl Meter {
    pub fn start(broker: Process) -> Result<Self> {
        let spent = [broker.cpu_time()?, Process::own().cpu_time()?];
        Ok(Self { broker, began: Instant::now(), spent })
    }

    pub fn elapsed(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    pub fn broker_seconds(&self) -> Result<f64> {
        Ok((self.broker.cpu_time()? - self.spent[0]).as_secs_f64())
    }

    /// The throughput and CPU figures of a turn that has moved `bytes` of values.
    pub fn figures(&self, bytes: u64) -> Result<Figures> {
        let elapsed = self.elapsed();
        let load = Process::own().cpu_time()? - self.spent[1];
        Ok(vec![
            (Measure::Throughput, bytes as f64 / 1e6 / elapsed),
            (Measure::CpuPerGigabyte, self.broker_seconds()? / (bytes as f64 / 1e9)),
            (Measure::LoadBusy, 100.0 * load.as_secs_f64() / elapsed),
        ])
    }
}

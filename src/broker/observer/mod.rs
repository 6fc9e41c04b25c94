//! Watches topics and groups for the planner. At the end of each window it reads the partitions'
//! counters, collects the members' work from the coordinators, and stores what is worth keeping.
//!
//! It runs on the control thread, so no append waits for it, and nothing that befalls it stops the
//! broker.

mod archive;
mod groups;
mod inflows;

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

pub use self::archive::State;
use self::archive::{Archive, Record};
use self::inflows::Inflows;
use crate::base::Uuid;
use crate::base::clock::{Clock, SystemClock};
use crate::base::config::PlannerConfig;
use crate::broker::shard::Inboxes;
use crate::catalog::{Snapshot, Topic};
use crate::disk::Volume;
use crate::planner::capacity::{Gauge, Standing};
use crate::planner::history::{Intake, Traffic, Window};

/// As of the last window.
#[derive(Default)]
pub struct Findings {
    pub topics: FxHashMap<Uuid, Traffic>,
    /// Each partition's present rate, in bytes a second.
    pub inflows: FxHashMap<Uuid, Vec<f64>>,
    pub groups: BTreeMap<Arc<str>, Standing>,
}

struct Observer {
    config: PlannerConfig,
    inboxes: Inboxes,
    archive: Archive,
    /// Each topic's counters at the end of the last window.
    counted: FxHashMap<Uuid, Intake>,
    inflows: Inflows,
    gauges: BTreeMap<Arc<str>, Gauge>,
}

/// `findings` is `None` until the stored history has been read.
pub async fn run(
    config: PlannerConfig,
    volume: Volume,
    inboxes: Inboxes,
    catalog: watch::Receiver<Arc<Snapshot>>,
    findings: watch::Sender<Option<Arc<Findings>>>,
) {
    let mut began = Instant::now();
    let mut archive = Archive::open(volume).await;
    archive.state.expire(SystemClock.now(), config.history);
    let mut gauges = BTreeMap::<Arc<str>, Gauge>::new();
    for (group, capacity) in &archive.state.capacities {
        gauges.entry(group.as_str().into()).or_default().standing.capacity = Some(*capacity);
    }
    for (group, floor) in &archive.state.floors {
        gauges.entry(group.as_str().into()).or_default().standing.floor = Some(*floor);
    }
    let (counted, inflows) = Default::default();
    let mut observer = Observer { config, inboxes, archive, counted, inflows, gauges };
    let mut ticks = interval_at(began + config.window, config.window);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        findings.send_replace(Some(Arc::new(observer.findings())));
        ticks.tick().await;
        let (catalog, now) = (catalog.borrow().clone(), Instant::now());
        let window = Window {
            end: SystemClock.now(),
            millis: (now - std::mem::replace(&mut began, now)).as_millis() as u64,
            planned_millis: config.window.as_millis() as u64,
            history_millis: config.history.as_millis() as u64,
        };
        let intakes = observer.count(&catalog);
        observer.inflows.add(&intakes, window.millis);
        observer.archive.add(Record::Window(window, intakes));
        observer.gauge_groups(&catalog, window.end).await;
        // Before it is shown, so that a crash takes back nothing that has been seen.
        observer.archive.store().await;
    }
}

impl Observer {
    /// Counters start at zero with each run, topic and partition.
    fn count(&mut self, catalog: &Snapshot) -> Vec<(Uuid, Intake)> {
        let before = std::mem::take(&mut self.counted);
        let since = |topic: &Arc<Topic>| {
            let stats = || topic.partitions.iter().map(|it| &it.stats);
            let mut intake = Intake {
                records: stats().map(|it| it.ingress_records.get()).sum(),
                bytes: stats().map(|it| it.ingress_bytes.get()).collect(),
            };
            self.counted.insert(topic.id, intake.clone());
            if let Some(before) = before.get(&topic.id) {
                intake.records -= before.records;
                intake.bytes.iter_mut().zip(&before.bytes).for_each(|(now, then)| *now -= then);
            }
            (topic.id, intake)
        };
        catalog.topics().map(since).collect()
    }

    fn findings(&self) -> Findings {
        Findings {
            topics: self.archive.state.topics.iter().map(|(id, it)| (*id, it.traffic())).collect(),
            inflows: self.inflows.present(),
            groups: self.gauges.iter().map(|(group, it)| (group.clone(), it.standing)).collect(),
        }
    }
}

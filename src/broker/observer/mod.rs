//! Watches topics and groups for the planner. At the end of each window it reads the partitions'
//! counters, collects the members' work from the coordinators, and stores what is worth keeping.
//!
//! It runs on the control thread, so no append waits for it, and none of its failures stops the
//! broker.

mod groups;
mod history;
mod inflows;
pub mod lag;

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

pub use self::history::PlannerHistory;
use self::history::{HistoryStore, Record};
use self::inflows::RecentRates;
use crate::base::Uuid;
use crate::base::clock::{Clock, SystemClock};
use crate::base::config::PlannerConfig;
use crate::broker::shard::Inboxes;
use crate::catalog::{Snapshot, Topic};
use crate::disk::Volume;
use crate::planner::capacity::{CapacityEstimate, CapacityEstimator};
use crate::planner::history::{Traffic, Window, WindowIngress};

/// What the observer knows at the end of the last window. `/advice` and `/metrics` read it.
#[derive(Default)]
pub struct Observations {
    /// Each topic's traffic over its whole history.
    pub topics: FxHashMap<Uuid, Traffic>,
    /// Each partition's present rate, in bytes a second.
    pub inflows: FxHashMap<Uuid, Vec<f64>>,
    /// What is known of each group's speed.
    pub groups: BTreeMap<Arc<str>, CapacityEstimate>,
}

struct Observer {
    config: PlannerConfig,
    inboxes: Inboxes,
    history: HistoryStore,
    /// Each topic's counters at the end of the last window.
    last_counts: FxHashMap<Uuid, WindowIngress>,
    inflows: RecentRates,
    /// The estimator of each group's speed, by the group's name.
    estimators: BTreeMap<Arc<str>, CapacityEstimator>,
}

/// Observes for as long as the broker runs, and publishes to `observations` after each window. That
/// stays `None` until the stored history has been read.
pub async fn run(
    config: PlannerConfig,
    volume: Volume,
    inboxes: Inboxes,
    catalog: watch::Receiver<Arc<Snapshot>>,
    observations: watch::Sender<Option<Arc<Observations>>>,
) {
    let mut began = Instant::now();
    let mut history = HistoryStore::open(volume).await;
    history.state.expire(SystemClock.now(), config.history);
    let mut estimators = BTreeMap::<Arc<str>, CapacityEstimator>::new();
    for (group, capacity) in &history.state.capacities {
        estimators.entry(group.as_str().into()).or_default().estimate.capacity = Some(*capacity);
    }
    for (group, floor) in &history.state.floors {
        estimators.entry(group.as_str().into()).or_default().estimate.floor = Some(*floor);
    }
    let (last_counts, inflows) = Default::default();
    let mut observer = Observer { config, inboxes, history, last_counts, inflows, estimators };
    let mut ticks = interval_at(began + config.window, config.window);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        observations.send_replace(Some(Arc::new(observer.observations())));
        ticks.tick().await;
        let catalog = catalog.borrow().clone();
        let now = Instant::now();
        let window = Window {
            end: SystemClock.now(),
            millis: (now - std::mem::replace(&mut began, now)).as_millis() as u64,
            planned_millis: config.window.as_millis() as u64,
            history_millis: config.history.as_millis() as u64,
        };
        let intakes = observer.take_intakes(&catalog);
        observer.inflows.add(&intakes, window.millis);
        observer.history.add(Record::Window(window, intakes));
        observer.estimate_groups(&catalog, window.end).await;
        // The window is stored before it is published, so that a crash takes back nothing that has
        // been seen.
        observer.history.store().await;
    }
}

impl Observer {
    /// What each topic has taken in since the last call. A topic or partition that is new since
    /// then needs no special case, because its counters started at zero.
    fn take_intakes(&mut self, catalog: &Snapshot) -> Vec<(Uuid, WindowIngress)> {
        let before = std::mem::take(&mut self.last_counts);
        let since = |topic: &Arc<Topic>| {
            let stats = || topic.partitions.iter().map(|partition| &partition.stats);
            let mut intake = WindowIngress {
                records: stats().map(|stats| stats.ingress_records.get()).sum(),
                bytes: stats().map(|stats| stats.ingress_bytes.get()).collect(),
            };
            self.last_counts.insert(topic.id, intake.clone());
            if let Some(before) = before.get(&topic.id) {
                intake.records -= before.records;
                intake.bytes.iter_mut().zip(&before.bytes).for_each(|(now, then)| *now -= then);
            }
            (topic.id, intake)
        };
        catalog.topics().map(since).collect()
    }

    fn observations(&self) -> Observations {
        let topics = self.history.state.topics.iter();
        let groups = self.estimators.iter();
        Observations {
            topics: topics.map(|(id, history)| (*id, history.traffic())).collect(),
            inflows: self.inflows.present(),
            groups: groups.map(|(group, estimator)| (group.clone(), estimator.estimate)).collect(),
        }
    }
}

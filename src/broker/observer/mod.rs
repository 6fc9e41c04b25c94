//! Watches topics and groups for the planner. At the end of each window it reads the partitions'
//! counters, collects the members' work from the coordinators, and stores what is worth keeping.
//!
//! It runs on the control thread, so no append waits for it, and none of its failures stops the
//! broker.

mod groups;
mod history;
mod inflows;
mod intakes;
pub mod lag;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

pub use self::history::PlannerHistory;
use self::history::{HistoryStore, Record, TopicHistories};
use self::inflows::RecentRates;
use self::intakes::Intakes;
use crate::base::Uuid;
use crate::base::clock::{Clock, SystemClock};
use crate::base::config::PlannerConfig;
use crate::broker::shard::Inboxes;
use crate::catalog::Snapshot;
use crate::disk::Volume;
use crate::planner::capacity::{CapacityEstimate, CapacityEstimator};
use crate::planner::history::Window;

/// What the observer knows at the end of the last window. `/advice` and `/metrics` read it.
#[derive(Default)]
pub struct Observations {
    pub topics: TopicHistories,
    /// Each partition's present rate, in bytes a second.
    pub inflows: FxHashMap<Uuid, Vec<f64>>,
    /// What is known of the speed of each group that is in use, or has been measured.
    pub groups: BTreeMap<Arc<str>, CapacityEstimate>,
    pub window: Duration,
}

struct Observer {
    config: PlannerConfig,
    inboxes: Inboxes,
    history: HistoryStore,
    intakes: Intakes,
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
    let (intakes, inflows) = Default::default();
    let mut observer = Observer { config, inboxes, history, intakes, inflows, estimators };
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
        observer.history.retain_topics(|id| catalog.topic_by_id(id).is_some());
        let known = &observer.history.state.topics;
        let intakes = observer.intakes.take(&catalog, |id| known.contains(id)).await;
        observer.inflows.add(&intakes, window.millis);
        observer.history.add(Record::Window(window, intakes));
        observer.estimate_groups(&catalog, window.end).await;
        // The window is stored before it is published, so that a crash takes back nothing that has
        // been seen.
        observer.history.store().await;
    }
}

impl Observer {
    fn observations(&self) -> Observations {
        let groups = self.estimators.iter();
        Observations {
            topics: self.history.state.topics.clone(),
            inflows: self.inflows.present(),
            groups: groups.map(|(group, estimator)| (group.clone(), estimator.estimate)).collect(),
            window: self.config.window,
        }
    }
}

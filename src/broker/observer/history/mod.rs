//! The observations that outlast a restart: each topic's history, and each group's capacity and
//! floor. All of it can be observed again, so a file that is damaged or cannot be written is worth
//! a warning and no more.

mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::topics::TopicHistories;
use crate::base::{Timestamp, Uuid};
use crate::disk::{SpacePriority, Volume};
use crate::planner::capacity::Capacity;
use crate::planner::floor::SustainedRate;
use crate::planner::history::{History, StandaloneHistory, Timeline, Window, WindowIngress};
use crate::storage::StorageError;
use crate::storage::layout::PLANNER_HISTORY;
use crate::storage::state_log::{StateLog, StateMachine};

const PAUSE_AFTER_SHORTAGE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct PlannerHistory {
    pub topics: TopicHistories,
    /// What a member of each group gets through when it has a backlog, by the group's name.
    pub capacities: BTreeMap<String, Capacity>,
    /// The least that a member of each group is known to get through, by the group's name.
    pub floors: BTreeMap<String, SustainedRate>,
}

/// One change in the file. This is stored, so a new variant goes at the end.
#[derive(Serialize, Deserialize)]
pub enum Record {
    /// From release 0.1: one window's intake for every topic that exists. A topic that it leaves
    /// out has been deleted.
    FullWindow(Window, Vec<(Uuid, WindowIngress)>),
    /// From release 0.1: all of a topic's windows, summed.
    StandaloneTopic(Uuid, StandaloneHistory),
    /// A group's new capacity, or `None` to forget it.
    Capacity(String, Option<Capacity>),
    /// A group's new floor, or `None` to forget it.
    Floor(String, Option<SustainedRate>),
    /// One window's intake for the topics that are new or were written to.
    Window(Window, Vec<(Uuid, WindowIngress)>),
    /// All windows, in periods. With each `Topic`, it takes their place when the file is written
    /// anew.
    Timeline(Timeline),
    /// A topic's windows, summed.
    Topic(Uuid, History),
}

impl StateMachine for PlannerHistory {
    type Record = Record;

    fn is_sound(record: &Record) -> bool {
        match record {
            Record::Window(window, intakes) | Record::FullWindow(window, intakes) => {
                window.is_plausible() && intakes.iter().all(|(_, intake)| intake.is_plausible())
            }
            Record::Topic(_, history) => history.is_plausible(),
            Record::StandaloneTopic(_, history) => history.is_plausible(),
            Record::Timeline(timeline) => timeline.is_plausible(),
            Record::Capacity(..) | Record::Floor(..) => true,
        }
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Window(window, intakes) => self.topics.add(window, intakes),
            Record::Timeline(timeline) => self.topics.timeline = timeline,
            Record::Topic(id, history) => drop(self.topics.by_id.insert_cow(id, history.into())),
            Record::FullWindow(window, intakes) => {
                let listed = BTreeSet::from_iter(intakes.iter().map(|(id, _)| *id));
                self.topics.retain(|id| listed.contains(&id));
                self.topics.add(window, intakes);
            }
            Record::StandaloneTopic(id, history) => {
                let history = self.topics.timeline.adopt(history);
                self.apply(Record::Topic(id, history));
            }
            Record::Capacity(group, Some(new)) => drop(self.capacities.insert(group, new)),
            Record::Capacity(group, None) => drop(self.capacities.remove(&group)),
            Record::Floor(group, Some(new)) => drop(self.floors.insert(group, new)),
            Record::Floor(group, None) => drop(self.floors.remove(&group)),
        }
    }

    fn into_records(self) -> impl IntoIterator<Item = Record> {
        let TopicHistories { timeline, by_id } = self.topics;
        let shared = Vec::from_iter(by_id.into_iter().map(|(id, history)| (*id, history.clone())));
        let topics =
            shared.into_iter().map(|(id, all)| Record::Topic(id, Arc::unwrap_or_clone(all)));
        let topics = [Record::Timeline(timeline)].into_iter().chain(topics);
        let capacity = |(group, capacity)| Record::Capacity(group, Some(capacity));
        let floors = self.floors.into_iter().map(|(name, floor)| Record::Floor(name, Some(floor)));
        topics.chain(self.capacities.into_iter().map(capacity)).chain(floors)
    }
}

impl PlannerHistory {
    /// Forgets what is older than `history`.
    pub fn expire(&mut self, now: Timestamp, history: Duration) {
        self.topics.timeline.expire(now, history.as_millis() as u64);
        self.capacities.retain(|_, capacity| !capacity.is_older_than(history, now));
        self.floors.retain(|_, floor| !floor.is_older_than(history, now));
    }
}

/// The history in memory, and its file.
pub struct HistoryStore {
    pub state: PlannerHistory,
    volume: Volume,
    /// The open file, or `None` if it is to be written anew from `state`.
    log: Option<StateLog<PlannerHistory>>,
    /// Whether `state` has changes that are not stored.
    is_dirty: bool,
    /// Whether the last write failed, so that a run of failures is logged only once.
    is_failing: bool,
}

impl HistoryStore {
    /// Reads the file. It starts empty if that is missing or damaged, and retries any other
    /// failure.
    pub async fn open(volume: Volume) -> Self {
        let volume = volume.with_priority(SpacePriority::Ordinary);
        let state = loop {
            match StateLog::load(&volume, PLANNER_HISTORY).await {
                Ok(state) => break state,
                Err(StorageError::Disk(error)) if error.is_missing() => {
                    break PlannerHistory::default();
                }
                Err(error) if !error.is_damage() => tokio::time::sleep(PAUSE_AFTER_SHORTAGE).await,
                Err(error) => {
                    tracing::warn!(
                        "{error}. The planner's history starts anew; no record is affected"
                    );
                    let _ = volume.remove(PLANNER_HISTORY).await;
                    break PlannerHistory::default();
                }
            }
        };
        Self { state, volume, log: None, is_dirty: false, is_failing: false }
    }

    /// Applies `record` in memory. [`Self::store`] makes it durable.
    pub fn add(&mut self, record: Record) {
        let has_topics = self.state.topics.by_id.len() > 0;
        if !has_topics && matches!(&record, Record::Window(_, intakes) if intakes.is_empty()) {
            return;
        }
        self.log.iter().for_each(|log| log.push(&record));
        self.state.apply(record);
        self.is_dirty = true;
    }

    /// Forgets the topics that have been deleted. The file is then written anew, so that their
    /// history goes from there too.
    pub fn retain_topics(&mut self, exists: impl Fn(Uuid) -> bool) {
        if self.state.topics.retain(exists) {
            self.log = None;
            self.is_dirty = true;
        }
    }

    /// Writes what has changed. After a failure, the next call writes the whole file anew.
    pub async fn store(&mut self) {
        if !std::mem::take(&mut self.is_dirty) {
            return;
        }
        let stored = match self.log.take() {
            Some(log) => log.commit().await.map(|()| log),
            None => StateLog::create(&self.volume, PLANNER_HISTORY, self.state.clone()).await,
        };
        if let Some(error) = stored.as_ref().err().filter(|_| !self.is_failing) {
            tracing::warn!(
                "{error}. The planner's history is kept in memory until it can be written"
            );
        }
        self.is_failing = stored.is_err();
        self.is_dirty = stored.is_err();
        self.log = stored.ok();
    }
}

#[cfg(test)]
mod tests;

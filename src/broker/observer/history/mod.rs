//! The observations that outlast a restart: each topic's history, and each group's capacity and
//! floor. All of it can be observed again, so a file that is damaged or cannot be written is worth
//! a warning and no more.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{Timestamp, Uuid};
use crate::disk::{SpacePriority, Volume};
use crate::planner::capacity::Capacity;
use crate::planner::floor::SustainedRate;
use crate::planner::history::{History, Window, WindowIngress};
use crate::storage::StorageError;
use crate::storage::layout::PLANNER_HISTORY;
use crate::storage::state_log::{StateLog, StateMachine};

const PAUSE_AFTER_SHORTAGE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct PlannerHistory {
    pub topics: BTreeMap<Uuid, History>,
    /// What a member of each group gets through when it has a backlog, by the group's name.
    pub capacities: BTreeMap<String, Capacity>,
    /// The least that a member of each group is known to get through, by the group's name.
    pub floors: BTreeMap<String, SustainedRate>,
}

/// One change in the file. This is stored, so a new variant goes at the end.
#[derive(Serialize, Deserialize)]
pub enum Record {
    /// One window's intake for every topic that exists. A topic that it leaves out has been
    /// deleted.
    Window(Window, Vec<(Uuid, WindowIngress)>),
    /// All of a topic's windows, summed. It takes their place when the file is written anew.
    Topic(Uuid, History),
    /// A group's new capacity, or `None` to forget it.
    Capacity(String, Option<Capacity>),
    /// A group's new floor, or `None` to forget it.
    Floor(String, Option<SustainedRate>),
}

impl StateMachine for PlannerHistory {
    type Record = Record;

    fn is_sound(record: &Record) -> bool {
        match record {
            Record::Window(window, intakes) => {
                window.is_plausible() && intakes.iter().all(|(_, intake)| intake.is_plausible())
            }
            Record::Topic(_, history) => history.is_plausible(),
            Record::Capacity(..) | Record::Floor(..) => true,
        }
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Window(window, intakes) => {
                let mut known = std::mem::take(&mut self.topics);
                for (id, intake) in intakes {
                    let mut history = known.remove(&id).unwrap_or_default();
                    history.add(window, intake);
                    self.topics.insert(id, history);
                }
            }
            Record::Topic(id, history) => drop(self.topics.insert(id, history)),
            Record::Capacity(group, Some(new)) => drop(self.capacities.insert(group, new)),
            Record::Capacity(group, None) => drop(self.capacities.remove(&group)),
            Record::Floor(group, Some(new)) => drop(self.floors.insert(group, new)),
            Record::Floor(group, None) => drop(self.floors.remove(&group)),
        }
    }

    fn into_records(self) -> Vec<Record> {
        let topics = self.topics.into_iter().map(|(id, history)| Record::Topic(id, history));
        let capacity = |(group, capacity)| Record::Capacity(group, Some(capacity));
        let floors = self.floors.into_iter().map(|(name, floor)| Record::Floor(name, Some(floor)));
        topics.chain(self.capacities.into_iter().map(capacity)).chain(floors).collect()
    }
}

impl PlannerHistory {
    /// Forgets what is older than `history`.
    pub fn expire(&mut self, now: Timestamp, history: Duration) {
        let millis = history.as_millis() as u64;
        self.topics.values_mut().for_each(|topic| topic.expire(now, millis));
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
        if let Record::Window(_, intakes) = &record {
            let known = &self.state.topics;
            if known.is_empty() && intakes.is_empty() {
                return;
            }
            // If a topic has been deleted, the file is written anew, so that its history goes too.
            let remaining = intakes.iter().filter(|(id, _)| known.contains_key(id)).count();
            self.log.take_if(|_| remaining < known.len());
        }
        self.log.iter().for_each(|log| log.push(&record));
        self.state.apply(record);
        self.is_dirty = true;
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

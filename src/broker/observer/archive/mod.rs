//! What outlasts a restart: each topic's history, and each group's capacity and floor. All can be
//! observed again, so a file that is damaged or cannot be written is worth a warning and no more.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{Timestamp, Uuid};
use crate::disk::{SpacePriority, Volume};
use crate::planner::capacity::Capacity;
use crate::planner::floor::Floor;
use crate::planner::history::{History, Intake, Window};
use crate::storage::StorageError;
use crate::storage::layout::HISTORY;
use crate::storage::state_log::{StateLog, StateMachine};

const PAUSE_AFTER_SHORTAGE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct State {
    pub topics: BTreeMap<Uuid, History>,
    pub capacities: BTreeMap<String, Capacity>,
    pub floors: BTreeMap<String, Floor>,
}

#[derive(Serialize, Deserialize)]
pub enum Record {
    /// Of every topic that there is.
    Window(Window, Vec<(Uuid, Intake)>),
    /// What its windows have added up to.
    Topic(Uuid, History),
    Capacity(String, Option<Capacity>),
    Floor(String, Option<Floor>),
}

impl StateMachine for State {
    type Record = Record;

    fn is_sound(record: &Record) -> bool {
        match record {
            Record::Window(window, intakes) => {
                window.is_plausible() && intakes.iter().all(|(_, it)| it.is_plausible())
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
            Record::Capacity(group, Some(it)) => drop(self.capacities.insert(group, it)),
            Record::Capacity(group, None) => drop(self.capacities.remove(&group)),
            Record::Floor(group, Some(it)) => drop(self.floors.insert(group, it)),
            Record::Floor(group, None) => drop(self.floors.remove(&group)),
        }
    }

    fn into_records(self) -> Vec<Record> {
        let topics = self.topics.into_iter().map(|(id, it)| Record::Topic(id, it));
        let capacities =
            self.capacities.into_iter().map(|(group, it)| Record::Capacity(group, Some(it)));
        let floors = self.floors.into_iter().map(|(group, it)| Record::Floor(group, Some(it)));
        topics.chain(capacities).chain(floors).collect()
    }
}

impl State {
    pub fn expire(&mut self, now: Timestamp, history: Duration) {
        let millis = history.as_millis() as u64;
        self.topics.values_mut().for_each(|it| it.expire(now, millis));
        self.capacities.retain(|_, it| !it.is_older_than(history, now));
        self.floors.retain(|_, it| !it.is_older_than(history, now));
    }
}

pub struct Archive {
    pub state: State,
    volume: Volume,
    /// `None` if the file is to be written anew, from `state`.
    log: Option<StateLog<State>>,
    has_news: bool,
    has_complained: bool,
}

impl Archive {
    pub async fn open(volume: Volume) -> Self {
        let volume = volume.with(SpacePriority::Ordinary);
        let state = loop {
            match StateLog::load(&volume, HISTORY).await {
                Ok(state) => break state,
                Err(StorageError::Disk(error)) if error.is_missing() => break State::default(),
                Err(error) if !error.is_damage() => tokio::time::sleep(PAUSE_AFTER_SHORTAGE).await,
                Err(error) => {
                    tracing::warn!(
                        "{error}. The planner's history starts anew; no record is affected"
                    );
                    let _ = volume.remove(HISTORY).await;
                    break State::default();
                }
            }
        };
        Self { state, volume, log: None, has_news: false, has_complained: false }
    }

    pub fn add(&mut self, record: Record) {
        let known = self.state.topics.len();
        let mut is_deletion = false;
        if let Record::Window(_, intakes) = &record {
            if known == 0 && intakes.is_empty() {
                return;
            }
            is_deletion =
                intakes.iter().filter(|(id, _)| self.state.topics.contains_key(id)).count() < known;
        }
        // A deleted topic's history goes from the file too.
        self.log.take_if(|_| is_deletion);
        self.log.iter().for_each(|log| log.push(&record));
        self.state.apply(record);
        self.has_news = true;
    }

    pub async fn store(&mut self) {
        if !std::mem::take(&mut self.has_news) {
            return;
        }
        let stored = match self.log.take() {
            Some(log) => log.commit().await.map(|()| log),
            None => StateLog::create(&self.volume, HISTORY, self.state.clone()).await,
        };
        if let (Err(error), false) = (&stored, self.has_complained) {
            tracing::warn!(
                "{error}. The planner's history is kept in memory until it can be written"
            );
        }
        (self.has_complained, self.has_news) = (stored.is_err(), stored.is_err());
        self.log = stored.ok();
    }
}

#[cfg(test)]
mod tests;

//! Every topic's history.

use std::sync::Arc;

use crate::base::Uuid;
use crate::base::shared_map::SharedMap;
use crate::catalog::Topic;
use crate::planner::history::{History, Timeline, Traffic, Window, WindowIngress};

/// A clone shares the histories, so publishing one after each window costs nothing for idle topics.
#[derive(Clone, Default)]
pub struct TopicHistories {
    pub(super) timeline: Timeline,
    pub(super) by_id: SharedMap<Uuid, Arc<History>>,
}

impl TopicHistories {
    pub fn contains(&self, id: Uuid) -> bool {
        self.by_id.get(&id).is_some()
    }

    /// The topic's traffic over its whole history.
    pub fn traffic(&self, topic: &Topic) -> Traffic {
        self.traffic_of(topic.id, topic.partitions.len()).unwrap_or_default()
    }

    pub(super) fn traffic_of(&self, id: Uuid, partitions: usize) -> Option<Traffic> {
        Some(self.by_id.get(&id)?.traffic(&self.timeline, partitions))
    }

    /// Adds a window. A topic's history begins with the first window that lists it, and it is idle
    /// in later ones that do not.
    pub(super) fn add(&mut self, window: Window, intakes: Vec<(Uuid, WindowIngress)>) {
        let new = Arc::new(self.timeline.begin_history());
        if self.timeline.add(window) {
            self.drop_expired_periods();
        }
        for (id, intake) in intakes {
            let history = self.by_id.get_or_insert_cow(id, || new.clone());
            if !intake.is_empty() {
                Arc::make_mut(history).add(&self.timeline, window, intake);
            }
        }
    }

    /// Forgets the topics that no longer exist, and returns whether there were any.
    pub(super) fn retain(&mut self, exists: impl Fn(Uuid) -> bool) -> bool {
        let ids = self.by_id.into_iter().map(|(id, _)| *id);
        let gone = Vec::from_iter(ids.filter(|id| !exists(*id)));
        gone.iter().for_each(|id| drop(self.by_id.remove_cow(id)));
        !gone.is_empty()
    }

    fn drop_expired_periods(&mut self) {
        for (id, history) in &self.by_id.clone() {
            if let Some(rest) = history.without_expired(&self.timeline) {
                self.by_id.insert_cow(*id, rest.into());
            }
        }
    }
}

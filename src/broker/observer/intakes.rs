//! Turns the partitions' counters into what each topic has taken in during a window.

use rustc_hash::FxHashMap;
use tokio::task::coop::consume_budget;

use crate::base::Uuid;
use crate::catalog::{Snapshot, Topic};
use crate::planner::history::WindowIngress;

/// The counters at the end of the last window, of each topic that has been written to in this run.
#[derive(Default)]
pub struct Intakes(FxHashMap<Uuid, WindowIngress>);

impl Intakes {
    /// What each topic has taken in since the last call. An idle one is left out if it `is_known`.
    pub async fn take(
        &mut self,
        catalog: &Snapshot,
        is_known: impl Fn(Uuid) -> bool,
    ) -> Vec<(Uuid, WindowIngress)> {
        self.0.retain(|id, _| catalog.topic_by_id(*id).is_some());
        let mut intakes = Vec::new();
        for topic in catalog.topics() {
            let new = || (!is_known(topic.id)).then(WindowIngress::default);
            intakes.extend(self.take_one(topic).or_else(new).map(|intake| (topic.id, intake)));
            consume_budget().await;
        }
        intakes
    }

    /// A topic or partition that is new needs no special case, because its counters started at
    /// zero.
    fn take_one(&mut self, topic: &Topic) -> Option<WindowIngress> {
        let stats = || topic.partitions.iter().map(|partition| &partition.stats);
        let bytes = || stats().map(|stats| stats.ingress_bytes.get());
        let bytes_before = self.0.get(&topic.id).map_or(0, |before| before.bytes.iter().sum());
        if bytes().sum::<u64>() == bytes_before {
            return None;
        }
        let records = stats().map(|stats| stats.ingress_records.get()).sum();
        let mut intake = WindowIngress { records, bytes: bytes().collect() };
        if let Some(before) = self.0.insert(topic.id, intake.clone()) {
            intake.records -= before.records;
            intake.bytes.iter_mut().zip(&before.bytes).for_each(|(now, then)| *now -= then);
        }
        Some(intake)
    }
}

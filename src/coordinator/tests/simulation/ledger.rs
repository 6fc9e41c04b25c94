//! What is true in the simulation, whatever anyone believes. The safety checks are here.

use std::collections::BTreeMap;

use crate::base::Uuid;
use crate::catalog::Snapshot;

/// A topic's name, and an index.
pub type Partition = (String, i32);

#[derive(Default)]
pub struct Ledger {
    /// Every topic that there has been, with its partitions. A deleted one has none.
    pub topics: BTreeMap<String, (Uuid, i32)>,
    owners: BTreeMap<Partition, usize>,
    acknowledged: BTreeMap<Partition, i64>,
    last_offset: i64,
}

impl Ledger {
    pub fn follow(&mut self, catalog: &Snapshot) {
        self.topics.values_mut().for_each(|(_, partitions)| *partitions = 0);
        let live =
            catalog.topics().map(|it| (it.name.to_string(), (it.id, it.partitions.len() as i32)));
        self.topics.extend(live);
    }

    pub fn partitions(&self, topic: &str) -> impl Iterator<Item = Partition> {
        (0..self.topics.get(topic).map_or(0, |it| it.1)).map(move |index| (topic.into(), index))
    }

    pub fn exists(&self, (topic, index): &Partition) -> bool {
        *index < self.topics[topic].1
    }

    pub fn name_of(&self, id: Uuid) -> &str {
        self.topics.iter().find(|(_, it)| it.0 == id).unwrap().0
    }

    pub fn take(&mut self, seat: usize, partition: &Partition) {
        if self.exists(partition) {
            let owner = self.owners.insert(partition.clone(), seat);
            assert_eq!(owner, None, "seat {seat} was given {partition:?}, which has an owner");
        }
    }

    pub fn release(&mut self, partition: &Partition) {
        self.owners.remove(partition);
    }

    /// Higher than any before, so an owner's commits pass those of all former owners.
    pub fn next_offset(&mut self) -> i64 {
        self.last_offset += 1;
        self.last_offset
    }

    pub fn acknowledge(&mut self, partition: Partition, offset: i64) {
        let highest = self.acknowledged.entry(partition).or_default();
        *highest = offset.max(*highest);
    }

    pub fn check_committed(&self, stored: Vec<(String, i32, i64)>) {
        let stored: BTreeMap<_, _> =
            stored.into_iter().map(|(topic, index, offset)| ((topic, index), offset)).collect();
        for (partition, offset) in self.acknowledged.iter().filter(|(it, _)| self.exists(it)) {
            assert!(stored.get(partition) >= Some(offset), "{partition:?} went back from {offset}");
        }
        assert!(stored.keys().all(|it| self.exists(it)), "offsets outlived their topic");
    }
}

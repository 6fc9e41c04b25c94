//! Who really owns each partition and what has been acknowledged, whatever the coordinator or a
//! member believes. The safety checks are here.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::Uuid;
use crate::catalog::Snapshot;

/// A topic's name, and an index.
pub type Partition = (String, i32);

#[derive(Default)]
pub struct Model {
    /// The time since the simulation began.
    pub now: Duration,
    /// Every topic that there has been, with its id and its number of partitions. A deleted one has
    /// none.
    pub topics: BTreeMap<String, (Uuid, i32)>,
    owners: BTreeMap<Partition, usize>,
    acknowledged: BTreeMap<Partition, i64>,
    last_offset: i64,
}

impl Model {
    pub fn follow(&mut self, catalog: &Snapshot) {
        self.topics.values_mut().for_each(|(_, partitions)| *partitions = 0);
        let live = catalog
            .topics()
            .map(|one| (one.name.to_string(), (one.id, one.partitions.len() as i32)));
        self.topics.extend(live);
    }

    pub fn partitions(&self, topic: &str) -> impl Iterator<Item = Partition> {
        (0..self.topics.get(topic).map_or(0, |(_, count)| *count))
            .map(move |index| (topic.into(), index))
    }

    pub fn exists(&self, (topic, index): &Partition) -> bool {
        *index < self.topics[topic].1
    }

    pub fn name_of(&self, id: Uuid) -> &str {
        self.topics.iter().find(|(_, (known, _))| *known == id).unwrap().0
    }

    pub fn take(&mut self, client: usize, partition: &Partition) {
        if self.exists(partition) {
            let owner = self.owners.insert(partition.clone(), client);
            assert_eq!(owner, None, "client {client} was given {partition:?}, which has an owner");
        }
    }

    pub fn release(&mut self, partition: &Partition) {
        self.owners.remove(partition);
    }

    /// An offset to commit. It is higher than any before, so an owner's commits pass those of all
    /// former owners.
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
        for (partition, offset) in self.acknowledged.iter().filter(|(one, _)| self.exists(one)) {
            assert!(stored.get(partition) >= Some(offset), "{partition:?} went back from {offset}");
        }
        assert!(stored.keys().all(|one| self.exists(one)), "offsets outlived their topic");
    }
}

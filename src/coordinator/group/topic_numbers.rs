//! The topics in which one coordinator's groups have offsets. Each has a number, which stands for
//! its name and its id in every offset.
//!
//! When a topic is deleted, its *incarnation* rises. That makes *orphans* of all its offsets at once,
//! however many groups have them: they are no longer shown, and a sweep deletes them later.

use std::collections::BTreeMap;
use std::sync::Arc;

use slab::Slab;

use crate::base::Uuid;
use crate::catalog::Snapshot;

/// What a topic takes here, besides its name.
const TOPIC_BYTES: usize = 112;
/// No topic is ever in this incarnation, so an offset that is given it is an orphan from the start.
pub const DELETED: u32 = 0;

#[derive(Default)]
pub struct TopicNumbers {
    by_number: Slab<NumberedTopic>,
    by_name: BTreeMap<Arc<str>, u32>,
    name_bytes: usize,
    orphans: usize,
}

pub struct NumberedTopic {
    pub name: Arc<str>,
    pub incarnation: u32,
    /// The id of the topic that has the name, if any has.
    id: Option<Uuid>,
    offsets: usize,
    /// How many of those offsets are of earlier incarnations.
    orphans: usize,
}

impl TopicNumbers {
    pub fn footprint(&self) -> usize {
        self.by_number.len() * TOPIC_BYTES + self.name_bytes
    }

    pub fn has_orphans(&self) -> bool {
        self.orphans > 0
    }

    pub fn get(&self, number: u32) -> &NumberedTopic {
        &self.by_number[number as usize]
    }

    pub fn find(&self, name: &str) -> Option<u32> {
        self.by_name.get(name).copied()
    }

    /// The topic's number, which is given now if need be. The caller must then add an offset.
    pub fn number(&mut self, catalog: &Snapshot, name: &Arc<str>) -> u32 {
        self.find(name).unwrap_or_else(|| {
            let id = catalog.topic(name).map(|topic| topic.id);
            let incarnation = DELETED + 1;
            let topic =
                NumberedTopic { name: name.clone(), incarnation, id, offsets: 0, orphans: 0 };
            let number = self.by_number.insert(topic) as u32;
            self.by_name.insert(name.clone(), number);
            self.name_bytes += name.len();
            number
        })
    }

    pub fn add_offset(&mut self, number: u32, incarnation: u32) {
        let topic = &mut self.by_number[number as usize];
        let orphans = usize::from(incarnation != topic.incarnation);
        topic.offsets += 1;
        topic.orphans += orphans;
        self.orphans += orphans;
    }

    /// A topic's number is given up with its last offset.
    pub fn remove_offset(&mut self, number: u32, incarnation: u32) {
        let topic = &mut self.by_number[number as usize];
        let orphans = usize::from(incarnation != topic.incarnation);
        topic.offsets -= 1;
        topic.orphans -= orphans;
        self.orphans -= orphans;
        if topic.offsets == 0 {
            let name = self.by_number.remove(number as usize).name;
            self.by_name.remove(&name);
            self.name_bytes -= name.len();
        }
    }

    /// Makes orphans of a topic's offsets if it has been deleted, whether or not another has taken
    /// its name.
    pub fn follow(&mut self, catalog: &Snapshot, name: &str) {
        let Some(number) = self.find(name) else { return };
        let topic = &mut self.by_number[number as usize];
        let id = catalog.topic(name).map(|topic| topic.id);
        if std::mem::replace(&mut topic.id, id) != id {
            topic.incarnation += 1;
            self.orphans += topic.offsets - topic.orphans;
            topic.orphans = topic.offsets;
        }
    }

    pub fn follow_all(&mut self, catalog: &Snapshot) {
        for name in Vec::from_iter(self.by_name.keys().cloned()) {
            self.follow(catalog, &name);
        }
    }
}

//! The topics that clients see, and the ways to find them.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::topic::Topic;
use crate::base::Uuid;
use crate::base::shared_map::SharedMap;

/// With 100,000 topics, a change copies this many pointers to parts, and 400 to topics.
const PARTS: usize = 256;

/// A clone shares all of it, and a change copies little.
#[derive(Clone, Default)]
pub(super) struct TopicTable {
    by_name: HashIndex,
    by_id: HashIndex,
    /// Each topic, with the number of the `insert` that put it here.
    sorted: SharedMap<Arc<str>, (Arc<Topic>, u64)>,
    by_insertion: SharedMap<u64, Arc<Topic>>,
    insertions: u64,
}

/// A hash table in parts, each of which is copied only when it changes. Every Produce and Fetch
/// finds its topics here, since a search of a tree would take several times as long.
#[derive(Clone)]
struct HashIndex(Arc<[Arc<HashTable<Arc<Topic>>>; PARTS]>);

impl TopicTable {
    pub fn len(&self) -> usize {
        self.sorted.len()
    }

    pub fn by_name(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.find(hash(name), |topic| *topic.name == *name)
    }

    pub fn by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.by_id.find(hash(id), |topic| topic.id == id)
    }

    /// The topics whose names are `name` or come after it, in order.
    pub fn starting_at(&self, name: &str) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        self.sorted.range(Arc::<str>::from(name)..).map(|(_, (topic, _))| topic)
    }

    /// The topics that have been inserted since this table was `earlier`, and are still here.
    pub fn inserted_since(&self, earlier: &Self) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        self.by_insertion.range(earlier.insertions..).map(|(_, topic)| topic)
    }

    /// Adds `topic`, in place of any that has its name.
    pub fn insert(&mut self, topic: Topic) {
        self.remove(&topic.name);
        let topic = Arc::new(topic);
        self.by_name.insert(topic.clone(), |topic| hash(&*topic.name));
        self.by_id.insert(topic.clone(), |topic| hash(topic.id));
        self.sorted.insert_cow(topic.name.clone(), (topic.clone(), self.insertions));
        self.by_insertion.insert_cow(self.insertions, topic);
        self.insertions += 1;
    }

    pub fn remove(&mut self, name: &str) {
        let Some((topic, insertion)) = self.sorted.remove_cow(name) else { return };
        self.by_name.remove(hash(name), &topic);
        self.by_id.remove(hash(topic.id), &topic);
        self.by_insertion.remove_cow(&insertion);
    }
}

impl Default for HashIndex {
    fn default() -> Self {
        let empty = Arc::new(HashTable::new());
        Self(Arc::new(std::array::from_fn(|_| empty.clone())))
    }
}

impl HashIndex {
    fn find(&self, hash: u64, is_wanted: impl Fn(&Arc<Topic>) -> bool) -> Option<&Arc<Topic>> {
        self.0[part(hash)].find(hash, is_wanted)
    }

    fn insert(&mut self, topic: Arc<Topic>, hash_of: fn(&Arc<Topic>) -> u64) {
        let hash = hash_of(&topic);
        self.part_mut(hash).insert_unique(hash, topic, hash_of);
    }

    fn remove(&mut self, hash: u64, topic: &Arc<Topic>) {
        let entry = self.part_mut(hash).find_entry(hash, |found| Arc::ptr_eq(found, topic));
        entry.ok().expect("every index has every topic").remove();
    }

    fn part_mut(&mut self, hash: u64) -> &mut HashTable<Arc<Topic>> {
        Arc::make_mut(&mut Arc::make_mut(&mut self.0)[part(hash)])
    }
}

fn hash(key: impl Hash) -> u64 {
    FxBuildHasher.hash_one(key)
}

/// A table goes by a hash's highest and lowest bits, so the part is chosen by those in between.
fn part(hash: u64) -> usize {
    (hash >> 16) as usize % PARTS
}

//! Shards. Each is a thread with its own ring, store and connections, and is the only one to touch
//! its partitions. Others send it work through a bounded inbox.

mod coordinators;
mod inbox;
pub mod init;
mod pins;
mod sessions;
pub mod shard_set;
mod survey;
mod thread;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

pub use self::coordinators::Coordinator;
use self::coordinators::Coordinators;
use self::inbox::Forwarder;
pub use self::inbox::Inboxes;
pub use self::init::{ShardEnv, ShardInit};
pub use self::sessions::Session;
use self::sessions::Sessions;
pub use self::shard_set::{Plan, ShardSet, ShardSetError, ring_remedy};
pub use self::thread::Hardware;
use crate::base::clock::Clock;
use crate::base::expiry::ExpiryClock;
use crate::base::memory::Memory;
use crate::base::metrics::ShardStats;
use crate::catalog::{Snapshot, Topic};
use crate::coordinator::{Groups, Transactions};
use crate::kafka::format::compression::Decompressor;
use crate::security::quota::Quotas;
use crate::storage::{Spec, StorageError, Store};

pub struct Shard {
    pub index: usize,
    pub store: Rc<Store>,
    pub memory: Memory,
    pub stats: Arc<ShardStats>,
    pub clock: Rc<dyn Clock>,
    pub expiry: Arc<ExpiryClock>,
    pub decompressor: RefCell<Decompressor>,
    pub groups: Coordinators<Groups>,
    pub transactions: Coordinators<Transactions>,
    pub sessions: Sessions,
    pub inboxes: Inboxes,
    courier: Forwarder,
    catalog: RefCell<Arc<Snapshot>>,
}

impl Shard {
    pub fn catalog(&self) -> Arc<Snapshot> {
        self.catalog.borrow().clone()
    }

    /// `None` if there are none, which is the cheaper to find out.
    pub fn quotas(&self) -> Option<Arc<Quotas>> {
        Some(&self.catalog.borrow().policy.quotas).filter(|it| it.iter().len() > 0).cloned()
    }

    /// The shard that owns the partition in this slot of the catalog.
    pub fn owner(&self, slot: usize) -> usize {
        self.inboxes.owner(slot)
    }

    /// Runs `job` on shard `owner`, after the jobs of earlier calls. A full inbox makes the caller
    /// wait, and TCP then slows its client.
    pub async fn tell(self: &Rc<Self>, owner: usize, job: impl FnOnce(&Rc<Self>) + Send + 'static) {
        match owner == self.index {
            true => job(self),
            false => self.inboxes.send(owner, job).await,
        }
    }

    /// As [`Self::tell`], for a caller that cannot wait. Its jobs keep their order among themselves.
    pub fn forward(self: &Rc<Self>, owner: usize, job: impl FnOnce(&Rc<Self>) + Send + 'static) {
        match owner == self.index {
            true => job(self),
            false => self.courier.carry(owner, job),
        }
    }

    /// Runs `task` on shard `owner`. `None` means that the shard has stopped.
    ///
    /// It runs to its end even if the caller goes away, as storage needs.
    pub async fn ask<T: Send + 'static>(
        self: &Rc<Self>,
        owner: usize,
        task: impl AsyncFnOnce(Rc<Self>) -> T + Send + 'static,
    ) -> Option<T> {
        match owner == self.index {
            true => tokio::task::spawn_local(task(self.clone())).await.ok(),
            false => self.inboxes.ask(owner, task).await,
        }
    }

    /// Takes on those of the catalog's partitions that are its own, and new or changed.
    fn adopt(self: &Rc<Self>, catalog: &Snapshot, known: Option<&Snapshot>) {
        let is_known = |topic: &Arc<Topic>| {
            let known = known.and_then(|known| known.topic_by_id(topic.id));
            known.is_some_and(|known| Arc::ptr_eq(known, topic))
        };
        let changed = catalog.topics().filter(|topic| !is_known(topic));
        for spec in changed.flat_map(|topic| self.own_partitions(topic)) {
            self.groups.start(self, &spec);
            self.transactions.start(self, &spec);
            self.store.add(spec);
        }
    }

    fn switch_to(&self, catalog: Arc<Snapshot>) {
        let deletions = catalog.topic_deletions;
        if self.catalog.replace(catalog).topic_deletions != deletions {
            self.groups.wake();
        }
    }

    async fn remove_deleted(&self) -> Result<(), StorageError> {
        let catalog = self.catalog();
        self.store.remove(catalog.deleting().flat_map(|it| self.own_partitions(it)).collect()).await
    }

    fn own_partitions(&self, topic: &Topic) -> impl Iterator<Item = Spec> {
        let own = (0..).zip(&topic.partitions).filter(|(_, it)| self.owner(it.slot) == self.index);
        own.filter_map(|(index, _)| topic.spec(index))
    }
}

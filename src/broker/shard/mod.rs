//! Shards. Each is a thread with its own ring, store and connections, and it alone touches its
//! partitions, so appends and reads take no lock.
//!
//! A connection may ask for any partition. Work for a partition that another shard owns goes to
//! that shard's inbox as a *job*, by one of three methods:
//!
//! | Method | When the inbox is full | Result |
//! |---|---|---|
//! | [`Shard::tell`] | The caller waits | None, unless the job carries a channel, as an append does |
//! | [`Shard::forward`] | The job waits in the forwarder | None |
//! | [`Shard::ask`] | The caller waits | The task's return value |
//!
//! `thread.rs` makes a shard's thread, `init.rs` takes it through recovery to the loop that runs
//! its jobs, and `shard_set.rs` is the control thread's handle on all of them.

mod clients;
mod coordinators;
mod error;
mod fetch_sessions;
mod gather;
mod inbox;
mod init;
mod link_snapshot;
mod shard_set;
mod thread;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use tokio::task::coop::consume_budget;

use self::clients::Clients;
pub use self::clients::{Client, ClientReport, Delivery, FetchQuota, Tallies, shortened};
use self::coordinators::Coordinators;
pub use self::coordinators::{Coordinator, Occupancy, TxnMessage, TxnResponse};
pub use self::error::{ShardSetError, ring_remedy};
pub use self::fetch_sessions::FetchSession;
use self::fetch_sessions::FetchSessions;
use self::inbox::Forwarder;
pub use self::inbox::Inboxes;
pub use self::init::{ResourceLimits, ShardEnv, ShardInit, StartupPlan};
pub use self::shard_set::ShardSet;
pub use self::thread::{ShardLauncher, return_freed_memory};
use crate::base::clock::Clock;
use crate::base::expiry::ExpiryClock;
use crate::base::memory::Memory;
use crate::base::metrics::ShardStats;
use crate::catalog::{Snapshot, Topic};
use crate::coordinator::{GroupCoordinator, TransactionCoordinator};
use crate::security::quota::Quotas;
use crate::storage::{PartitionSpec, StorageError, Store};

/// What the tasks on one shard share. It never leaves its thread.
pub struct Shard {
    pub index: usize,
    /// The partitions that this shard owns.
    pub store: Rc<Store>,
    pub memory: Memory,
    pub stats: Arc<ShardStats>,
    pub clock: Rc<dyn Clock>,
    pub expiry: Arc<ExpiryClock>,
    /// The coordinators of this shard's partitions of `__consumer_offsets`.
    pub groups: Coordinators<GroupCoordinator>,
    /// The coordinators of this shard's partitions of `__transaction_state`.
    pub transactions: Coordinators<TransactionCoordinator>,
    /// The fetch sessions of this shard's connections.
    pub sessions: FetchSessions,
    /// The clients of this shard's connections.
    pub clients: Clients,
    /// Every shard's inbox, including this one's.
    pub inboxes: Inboxes,
    forwarder: Forwarder,
    catalog: RefCell<Arc<Snapshot>>,
}

impl Shard {
    /// The latest catalog that has been published to this shard.
    pub fn catalog(&self) -> Arc<Snapshot> {
        self.catalog.borrow().clone()
    }

    /// The quotas, or `None` if there are none. The common case thus touches no shared counter.
    pub fn quotas(&self) -> Option<Arc<Quotas>> {
        let quotas = &self.catalog.borrow().security.quotas;
        (!quotas.is_empty()).then(|| quotas.clone())
    }

    /// The index of the shard that owns the partition with this placement, which is a number that
    /// the catalog gives it.
    pub fn owner(&self, placement: usize) -> usize {
        self.inboxes.owner(placement)
    }

    /// Runs `job` on shard `owner`, after the jobs of earlier calls. If that is this shard, it runs
    /// at once. A full inbox makes the caller wait, and TCP then slows its client.
    pub async fn tell(self: &Rc<Self>, owner: usize, job: impl FnOnce(&Rc<Self>) + Send + 'static) {
        if owner == self.index { job(self) } else { self.inboxes.send(owner, job).await }
    }

    /// Like [`Self::tell`], for a caller that cannot wait. Forwarded jobs keep their order among
    /// themselves, but a job sent by `tell` may overtake them.
    pub fn forward(self: &Rc<Self>, owner: usize, job: impl FnOnce(&Rc<Self>) + Send + 'static) {
        if owner == self.index { job(self) } else { self.forwarder.send(owner, job) }
    }

    /// Runs `task` on shard `owner` and returns its result, or `None` if that shard has stopped.
    ///
    /// The task runs to its end even if the caller goes away, since storage must not be cancelled
    /// halfway through a change.
    pub async fn ask<T: Send + 'static>(
        self: &Rc<Self>,
        owner: usize,
        task: impl AsyncFnOnce(Rc<Self>) -> T + Send + 'static,
    ) -> Option<T> {
        if owner == self.index {
            return tokio::task::spawn_local(task(self.clone())).await.ok();
        }
        self.inboxes.ask(owner, task).await
    }

    /// Starts serving this shard's partitions of the topics in `catalog` that are new or changed
    /// since the catalog `known`. It serves its clients in between, since there may be very many.
    async fn adopt(self: &Rc<Self>, catalog: &Snapshot, known: Option<&Snapshot>) {
        let changed =
            Vec::from_iter(catalog.topics_changed_since(known.unwrap_or(&Snapshot::default())));
        let specs = || changed.iter().flat_map(|topic| self.own_partitions(topic));
        for spec in specs() {
            self.store.add(spec);
            consume_budget().await;
        }
        // A coordinator may write a marker to any of those partitions as soon as it has started.
        for spec in specs() {
            self.groups.start(self, &spec);
            self.transactions.start(self, &spec);
        }
    }

    /// Makes `catalog` the one that requests see. If a topic was deleted, the group coordinators
    /// are woken to drop its offsets.
    fn switch_to(&self, catalog: Arc<Snapshot>) {
        let deletions = catalog.topic_deletions;
        if self.catalog.replace(catalog).topic_deletions != deletions {
            self.groups.wake();
        }
    }

    /// Removes this shard's partitions of the topics that are being deleted.
    async fn remove_deleted(&self) -> Result<(), StorageError> {
        let catalog = self.catalog();
        let deleted = catalog.deleting().flat_map(|topic| self.own_partitions(topic));
        self.store.remove(deleted.collect()).await
    }

    fn own_partitions(&self, topic: &Topic) -> impl Iterator<Item = PartitionSpec> {
        let owners = topic.partitions.iter().map(|partition| self.owner(partition.placement));
        let own = (0..).zip(owners).filter(|(_, owner)| *owner == self.index);
        own.filter_map(|(index, _)| topic.spec(index))
    }
}

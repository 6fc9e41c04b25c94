//! Runs a shard's coordinators, and does their I/O. Each of the shard's partitions of
//! `__consumer_offsets` and `__transaction_state` has one task, which takes jobs from a queue in
//! order.

mod kinds;
mod load;
mod messages;
mod task;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Semaphore, SemaphorePermit, mpsc, oneshot};

pub use self::kinds::Coordinator;
pub use self::messages::{TxnMessage, TxnResponse};
use self::task::Task;
use super::Shard;
use crate::base::config::BrokerConfig;
use crate::base::memory::Memory;
use crate::coordinator::{CoordinatorContext, MemoryLimit, MemoryUse, PatternCache};
use crate::storage::PartitionSpec;

/// The most queries with large answers that are under way at once. They need a limit of their own,
/// since an answer counts against the budget for responses only once it has been made.
const QUERIES_AT_ONCE: usize = 4;

type Job<C> = Box<dyn FnOnce(&mut C, CoordinatorContext<'_>)>;

/// One shard's coordinators of one kind.
pub struct Coordinators<C> {
    config: Arc<BrokerConfig>,
    usage: Arc<SharedUsage>,
    /// Each coordinator's queue, by the index of its partition. They need no bound, since each job
    /// is a request in progress, and connections limit those.
    queues: RefCell<BTreeMap<i32, mpsc::UnboundedSender<Job<C>>>>,
    queries: Semaphore,
    /// Lets one listing run at a time, since it may hold millions of ids. Queries do not wait for it.
    listings: Semaphore,
    /// A coordinator holds this for one step of loading or sweeping, and until the shard's other
    /// tasks have run. So clients wait for one such step, and not for one of every coordinator.
    turn: Semaphore,
    patterns: PatternCache,
}

/// The memory of all shards' coordinators of one kind. No lock is taken, so each shard may pass a
/// limit by one request.
#[derive(Default)]
pub struct SharedUsage {
    count: AtomicUsize,
    bytes: AtomicUsize,
    measuring: AtomicUsize,
}

/// How full the coordinators of one kind are, on all shards together.
#[derive(Clone, Copy)]
pub struct Occupancy {
    /// The number of groups, or of transactional ids.
    pub count: usize,
    pub bytes: usize,
    pub limit_bytes: usize,
}

impl<C: Coordinator> Coordinators<C> {
    pub(super) fn new(config: Arc<BrokerConfig>, usage: Arc<SharedUsage>) -> Self {
        Self {
            config,
            usage,
            queues: RefCell::default(),
            queries: Semaphore::new(QUERIES_AT_ONCE),
            listings: Semaphore::new(1),
            turn: Semaphore::new(1),
            patterns: PatternCache::default(),
        }
    }

    pub fn occupancy(&self, shard: &Shard) -> Occupancy {
        let MemoryUse { count, bytes, .. } = self.usage.get();
        Occupancy { count, bytes, limit_bytes: self.limit(shard).bytes }
    }

    fn limit(&self, shard: &Shard) -> MemoryLimit {
        C::limit(&self.config, shard.memory.whole())
    }

    /// Waits until a listing of all coordinators may start. Keep the permit until it has been made.
    pub async fn admit_listing(&self, memory: &Memory) -> Option<SemaphorePermit<'_>> {
        let permit = self.listings.acquire().await.ok();
        memory.responses.room().await;
        permit
    }

    /// Waits until a query with a large answer may start. Keep the permit until the answer has been
    /// made.
    pub async fn admit_query(&self, memory: &Memory) -> Option<SemaphorePermit<'_>> {
        let permit = self.queries.acquire().await.ok();
        memory.responses.room().await;
        permit
    }

    /// Runs `job` on the coordinator of `partition`, after earlier jobs. If the partition cannot be
    /// read or written, the job is dropped, and with it any reply that it holds.
    pub fn post(&self, partition: i32, job: impl FnOnce(&mut C, CoordinatorContext<'_>) + 'static) {
        if let Some(queue) = self.queues.borrow().get(&partition) {
            let _ = queue.send(Box::new(job));
        }
    }

    /// Runs `ask` on each coordinator. An answer is sent once the state that it reveals is durable.
    pub fn ask_all<T: 'static>(
        &self,
        ask: impl Fn(&mut C, CoordinatorContext<'_>) -> T + Clone + 'static,
    ) -> Vec<oneshot::Receiver<T>> {
        let queues = self.queues.borrow();
        let answers = queues.keys().map(|&partition| {
            let (reply, answer) = oneshot::channel();
            let ask = ask.clone();
            self.post(partition, move |coordinator, cx| {
                let answer = ask(coordinator, cx);
                coordinator.outbox().reply(reply, answer);
            });
            answer
        });
        answers.collect()
    }

    /// Starts a coordinator for the partition, if it belongs to this kind's topic and has none yet.
    pub(super) fn start(&self, shard: &Rc<Shard>, spec: &PartitionSpec) {
        if &*spec.topic_name != C::TOPIC {
            return;
        }
        self.queues.borrow_mut().entry(spec.id.index).or_insert_with(|| {
            let (queue, jobs) = mpsc::unbounded_channel();
            tokio::task::spawn_local(Task::run(shard.clone(), spec.clone(), jobs));
            queue
        });
    }

    /// Wakes every coordinator, so that it catches up with the catalog.
    pub(super) fn wake(&self) {
        self.ask_all(|_, _| ());
    }
}

impl SharedUsage {
    fn get(&self) -> MemoryUse {
        let [count, bytes, measuring] =
            [&self.count, &self.bytes, &self.measuring].map(|total| total.load(Relaxed));
        MemoryUse { count, bytes, measuring }
    }

    /// Replaces one coordinator's part of the total.
    fn replace(&self, old: MemoryUse, new: MemoryUse) {
        if new != old {
            self.count.fetch_add(new.count.wrapping_sub(old.count), Relaxed);
            self.bytes.fetch_add(new.bytes.wrapping_sub(old.bytes), Relaxed);
            self.measuring.fetch_add(new.measuring.wrapping_sub(old.measuring), Relaxed);
        }
    }
}

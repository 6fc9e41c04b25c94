//! The shard's coordinators: one task for each of its partitions of `__consumer_offsets` and of
//! `__transaction_state`.

mod kinds;
mod load;
mod markers;
mod task;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Semaphore, SemaphorePermit, mpsc, oneshot};

pub use self::kinds::Coordinator;
use self::task::Task;
use super::Shard;
use crate::base::config::BrokerConfig;
use crate::base::memory::Memory;
use crate::coordinator::CoordinatorContext;
use crate::storage::Spec;

/// An answer counts against the budget for responses only once it has been made.
const QUERIES_AT_ONCE: usize = 4;

type Job<C> = Box<dyn FnOnce(&mut C, CoordinatorContext<'_>)>;

pub struct Coordinators<C> {
    config: Arc<BrokerConfig>,
    usage: Arc<Usage>,
    /// Each job is a request in progress, and connections limit those.
    queues: RefCell<BTreeMap<i32, mpsc::UnboundedSender<Job<C>>>>,
    queries: Semaphore,
}

/// What all shards' coordinators of one kind take together. Shards may pass a limit by one request each.
#[derive(Default)]
pub struct Usage {
    count: AtomicUsize,
    bytes: AtomicUsize,
}

impl<C: Coordinator> Coordinators<C> {
    pub(super) fn new(config: Arc<BrokerConfig>, usage: Arc<Usage>) -> Self {
        Self { config, usage, queues: RefCell::default(), queries: Semaphore::new(QUERIES_AT_ONCE) }
    }

    /// To be held while a query whose answer may be large is under way.
    pub async fn admit_query(&self, memory: &Memory) -> Option<SemaphorePermit<'_>> {
        let permit = self.queries.acquire().await.ok();
        memory.responses.room().await;
        permit
    }

    /// Runs `job` after earlier ones, or drops it if the partition cannot be read or written.
    pub fn post(&self, partition: i32, job: impl FnOnce(&mut C, CoordinatorContext<'_>) + 'static) {
        if let Some(queue) = self.queues.borrow().get(&partition) {
            let _ = queue.send(Box::new(job));
        }
    }

    /// Asks each of them. An answer is sent once what it tells of is durable.
    pub fn ask_all<T: 'static>(
        &self,
        ask: impl Fn(&mut C, CoordinatorContext<'_>) -> T + Clone + 'static,
    ) -> Vec<oneshot::Receiver<T>> {
        let queues = self.queues.borrow();
        let answers = queues.keys().map(|&partition| {
            let ((reply, answer), ask) = (oneshot::channel(), ask.clone());
            self.post(partition, move |coordinator, scene| {
                let answer = ask(coordinator, scene);
                coordinator.outbox().reply(reply, answer);
            });
            answer
        });
        answers.collect()
    }

    /// Gives the partition a coordinator, if it is of this kind's topic.
    pub(super) fn start(&self, shard: &Rc<Shard>, spec: &Spec) {
        if &*spec.topic_name != C::TOPIC {
            return;
        }
        self.queues.borrow_mut().entry(spec.id.index).or_insert_with(|| {
            let (queue, jobs) = mpsc::unbounded_channel();
            tokio::task::spawn_local(Task::run(shard.clone(), spec.clone(), jobs));
            queue
        });
    }

    /// Has each of them look at the catalog.
    pub(super) fn wake(&self) {
        self.ask_all(|_, _| ());
    }
}

impl Usage {
    fn get(&self) -> (usize, usize) {
        (self.count.load(Relaxed), self.bytes.load(Relaxed))
    }

    fn replace(&self, old: (usize, usize), new: (usize, usize)) {
        if new != old {
            self.count.fetch_add(new.0.wrapping_sub(old.0), Relaxed);
            self.bytes.fetch_add(new.1.wrapping_sub(old.1), Relaxed);
        }
    }
}

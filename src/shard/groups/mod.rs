//! The shard's group coordinators: one task for each of its partitions of `__consumer_offsets`.

mod load;
mod task;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Semaphore, SemaphorePermit, mpsc, oneshot};

use self::task::Task;
use super::Shard;
use crate::config::BrokerConfig;
use crate::coordinator::{Groups, Scene};
use crate::memory::Memory;
use crate::storage::Spec;

/// An answer counts against the budget for responses only once it has been made.
const QUERIES_AT_ONCE: usize = 4;

type Job = Box<dyn FnOnce(&mut Groups, Scene<'_>)>;

pub struct Coordinators {
    config: Arc<BrokerConfig>,
    usage: Arc<GroupUsage>,
    /// Each job is a request in progress, and connections limit those.
    queues: RefCell<BTreeMap<i32, mpsc::UnboundedSender<Job>>>,
    queries: Semaphore,
}

/// What all shards' groups take together. Shards may pass a limit by one request each.
#[derive(Default)]
pub struct GroupUsage {
    groups: AtomicUsize,
    bytes: AtomicUsize,
}

impl Coordinators {
    pub(super) fn new(config: Arc<BrokerConfig>, usage: Arc<GroupUsage>) -> Self {
        Self { config, usage, queues: RefCell::default(), queries: Semaphore::new(QUERIES_AT_ONCE) }
    }

    /// To be held while a query whose answer may be large is under way.
    pub async fn admit_query(&self, memory: &Memory) -> Option<SemaphorePermit<'_>> {
        let permit = self.queries.acquire().await.ok();
        memory.responses.room().await;
        permit
    }

    /// Runs `job` after earlier ones, or drops it if the partition cannot be read or written.
    pub fn post(&self, partition: i32, job: impl FnOnce(&mut Groups, Scene<'_>) + 'static) {
        if let Some(queue) = self.queues.borrow().get(&partition) {
            let _ = queue.send(Box::new(job));
        }
    }

    /// Asks each of them. An answer is sent once what it tells of is durable.
    pub fn ask_all<T: 'static>(
        &self,
        ask: impl Fn(&mut Groups, Scene<'_>) -> T + Copy + 'static,
    ) -> Vec<oneshot::Receiver<T>> {
        let queues = self.queues.borrow();
        let answers = queues.keys().map(|&partition| {
            let (reply, answer) = oneshot::channel();
            self.post(partition, move |groups, scene| {
                let answer = ask(groups, scene);
                groups.outbox.reply(reply, answer);
            });
            answer
        });
        answers.collect()
    }

    pub(super) fn start(&self, shard: &Rc<Shard>, spec: &Spec) {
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

impl GroupUsage {
    fn get(&self) -> (usize, usize) {
        (self.groups.load(Relaxed), self.bytes.load(Relaxed))
    }

    fn replace(&self, old: (usize, usize), new: (usize, usize)) {
        if new != old {
            self.groups.fetch_add(new.0.wrapping_sub(old.0), Relaxed);
            self.bytes.fetch_add(new.1.wrapping_sub(old.1), Relaxed);
        }
    }
}

//! How work reaches a shard from another thread. Each shard has one bounded queue of jobs, which it
//! runs in order.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::{Coordinator, Shard};
use crate::coordinator::CoordinatorContext;
use crate::storage::StorageError;

const INBOX_JOBS: usize = 1024;

/// Work for a shard. It runs on the shard's thread and cannot wait, but it may spawn a task.
type Job = Box<dyn FnOnce(&Rc<Shard>) + Send>;
pub(super) type Inbox = mpsc::Receiver<Job>;

/// The sending ends of all the shards' inboxes, by shard index.
#[derive(Clone)]
pub struct Inboxes(Arc<[mpsc::Sender<Job>]>);

impl Inboxes {
    pub(super) fn new(shards: usize) -> (Self, Vec<Inbox>) {
        let channels = (0..shards).map(|_| mpsc::channel(INBOX_JOBS));
        let (senders, receivers): (Vec<_>, _) = channels.unzip();
        (Self(senders.into()), receivers)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The shard that owns the partition with this placement. Placements are consecutive numbers,
    /// so a topic's partitions spread evenly.
    pub fn owner(&self, placement: usize) -> usize {
        placement % self.count()
    }

    /// Queues `job` for `shard`, and waits if its inbox is full. The job is dropped if the shard
    /// has stopped.
    pub async fn send(&self, shard: usize, job: impl FnOnce(&Rc<Shard>) + Send + 'static) {
        let _ = self.0[shard].send(Box::new(job)).await;
    }

    /// Starts `task` on `shard`, and does not wait for it to end.
    pub async fn spawn(&self, shard: usize, task: impl AsyncFnOnce(Rc<Shard>) + Send + 'static) {
        self.send(shard, |shard| drop(spawn_local(task(shard.clone())))).await;
    }

    /// Runs `task` on `shard` and returns its result, or `None` if the shard has stopped.
    pub async fn ask<T: Send + 'static>(
        &self,
        shard: usize,
        task: impl AsyncFnOnce(Rc<Shard>) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, receiver) = oneshot::channel();
        self.spawn(shard, async |shard| drop(sender.send(task(shard).await))).await;
        receiver.await.ok()
    }

    /// A copy in which each shard that does not answer within `patience` seems to have stopped. Work
    /// that asks many questions in turn thus waits for a stuck shard only once.
    pub async fn without_stuck(&self, patience: Duration) -> Self {
        let check = async |shard: usize| {
            let answer = timeout(patience, self.ask(shard, async |_| ())).await;
            if answer.is_ok() { self.0[shard].clone() } else { mpsc::channel(1).0 }
        };
        Self(join_all((0..self.count()).map(&check)).await.into())
    }

    /// Runs `task` on all shards at once, and waits for them all. It fails if one has stopped.
    pub(super) async fn ask_all<T: Send + 'static>(
        &self,
        task: impl AsyncFnOnce(Rc<Shard>) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>, StorageError> {
        let asking = (0..self.count()).map(|shard| self.ask(shard, task.clone()));
        join_all(asking).await.into_iter().collect::<Option<_>>().ok_or(StorageError::Closed)
    }

    /// Asks each of a shard's coordinators of kind `C`. Returns a channel for each answer, which is
    /// closed if that coordinator is unavailable, or `None` if the shard has stopped.
    pub async fn ask_coordinators<C: Coordinator, T: Send + 'static>(
        &self,
        shard: usize,
        ask: impl Fn(&mut C, CoordinatorContext<'_>) -> T + Clone + Send + 'static,
    ) -> Option<Vec<oneshot::Receiver<T>>> {
        self.ask(shard, async move |shard| C::all_on(&shard).ask_all(ask)).await
    }
}

/// A task that waits at full inboxes on its shard's behalf. Its own queue needs no bound: it holds
/// at most a job for each request in progress, and one for each partition of a transaction that is
/// being ended.
pub(super) struct Forwarder(mpsc::UnboundedSender<(usize, Job)>);

impl Forwarder {
    pub fn start(inboxes: Inboxes) -> Self {
        let (sender, mut jobs) = mpsc::unbounded_channel::<(usize, Job)>();
        spawn_local(async move {
            while let Some((shard, job)) = jobs.recv().await {
                let _ = inboxes.0[shard].send(job).await;
            }
        });
        Self(sender)
    }

    pub fn send(&self, shard: usize, job: impl FnOnce(&Rc<Shard>) + Send + 'static) {
        let _ = self.0.send((shard, Box::new(job)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_shard_is_not_waited_for_a_second_time() {
    use futures_util::FutureExt;

    let (inboxes, mut receivers) = Inboxes::new(2);
    let take_job = async { drop(receivers[0].recv().await) };
    let (inboxes, ()) = tokio::join!(inboxes.without_stuck(Duration::from_secs(2)), take_job);
    let outcomes = [0, 1].map(|shard| inboxes.ask(shard, async |_| ()).now_or_never());
    assert_eq!(outcomes, [None, Some(None)]);
}

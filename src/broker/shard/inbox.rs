//! How work reaches a shard from another thread.

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use super::{Coordinator, Shard};
use crate::coordinator::CoordinatorContext;

const INBOX_JOBS: usize = 1024;

type Job = Box<dyn FnOnce(&Rc<Shard>) + Send>;
pub(super) type Inbox = mpsc::Receiver<Job>;

#[derive(Clone)]
pub struct Inboxes(Arc<[mpsc::Sender<Job>]>);

impl Inboxes {
    pub(super) fn new(shards: usize) -> (Self, Vec<Inbox>) {
        let (senders, receivers): (Vec<_>, _) =
            (0..shards).map(|_| mpsc::channel(INBOX_JOBS)).unzip();
        (Self(senders.into()), receivers)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Partitions are dealt out in turn, so a topic's spread evenly.
    pub fn owner(&self, slot: usize) -> usize {
        slot % self.count()
    }

    /// The job is dropped if the shard has stopped.
    pub async fn send(&self, shard: usize, job: impl FnOnce(&Rc<Shard>) + Send + 'static) {
        let _ = self.0[shard].send(Box::new(job)).await;
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        shard: usize,
        task: impl AsyncFnOnce(Rc<Shard>) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, receiver) = oneshot::channel();
        self.send(shard, |shard| {
            let shard = shard.clone();
            spawn_local(async { drop(sender.send(task(shard).await)) });
        })
        .await;
        receiver.await.ok()
    }

    /// An answer from each of a shard's coordinators. That of one which is unavailable is closed.
    pub async fn ask_coordinators<C: Coordinator, T: Send + 'static>(
        &self,
        shard: usize,
        ask: impl Fn(&mut C, CoordinatorContext<'_>) -> T + Clone + Send + 'static,
    ) -> Option<Vec<oneshot::Receiver<T>>> {
        self.ask(shard, async move |shard| C::all_on(&shard).ask_all(ask)).await
    }
}

/// Waits at full inboxes on its shard's behalf. It has at most a job for each request in progress, and
/// one for each partition of a transaction that is being ended.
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

    pub fn carry(&self, shard: usize, job: impl FnOnce(&Rc<Shard>) + Send + 'static) {
        let _ = self.0.send((shard, Box::new(job)));
    }
}

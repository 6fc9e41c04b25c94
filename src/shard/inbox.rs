//! How work reaches a shard from another thread.

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use super::Shard;
use crate::coordinator::{Groups, Scene};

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
    pub async fn ask_coordinators<T: Send + 'static>(
        &self,
        shard: usize,
        ask: impl Fn(&mut Groups, Scene<'_>) -> T + Copy + Send + 'static,
    ) -> Option<Vec<oneshot::Receiver<T>>> {
        self.ask(shard, async move |shard| shard.coordinators.ask_all(ask)).await
    }
}

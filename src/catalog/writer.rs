//! The one task that changes the catalog, and the handle through which others ask it to.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::copy::Copy;
use super::record::{History, Record};
use super::{Draft, Snapshot};
use crate::base::Uuid;
use crate::base::config::BrokerConfig;
use crate::disk::Volume;
use crate::storage::StorageError;
use crate::storage::layout::CATALOG;
use crate::storage::state_log::{StateLog, StateMachine};

const DEFAULT_NODE_ID: i32 = 1;
const QUEUED_CHANGES: usize = 64;
const PURGE_RETRY: Duration = Duration::from_secs(1);

/// Plans a change, and gives what to call with its fate.
type Change = Box<dyn FnOnce(&mut Draft<'_>) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Result<(), StorageError>)>;

/// Puts a snapshot in force, even if it fails. `Ok` says that the partitions of the topics being
/// deleted are durably gone as well.
pub trait Publish: AsyncFn(Arc<Snapshot>) -> Result<(), StorageError> {}
impl<F: AsyncFn(Arc<Snapshot>) -> Result<(), StorageError>> Publish for F {}

#[derive(Clone)]
pub struct Catalog {
    changes: mpsc::Sender<Change>,
    producer_ids: Arc<Mutex<Range<i64>>>,
}

impl Catalog {
    /// Runs `plan` on the latest state. Returns once its records are durable and in force.
    pub async fn change<T: Send + 'static>(
        &self,
        plan: impl FnOnce(&mut Draft<'_>) -> T + Send + 'static,
    ) -> Result<T, StorageError> {
        let (sender, receiver) = oneshot::channel();
        let change: Change = Box::new(|draft| {
            let planned = plan(draft);
            Box::new(|fate| drop(sender.send(fate.map(|()| planned))))
        });
        self.changes.send(change).await.map_err(|_| StorageError::Closed)?;
        receiver.await.map_err(|_| StorageError::Closed)?
    }

    /// An id that no producer has had, in this run or any other, even one that a rollback has undone.
    pub async fn new_producer_id(&self) -> Result<i64, StorageError> {
        let mut ids = self.producer_ids.lock().await;
        loop {
            match ids.next() {
                Some(id) => return Ok(id),
                None => {
                    let is_first = ids.end == 0;
                    *ids = self.change(move |draft| draft.reserve_producer_ids(is_first)).await?;
                }
            }
        }
    }
}

pub struct Writer {
    log: StateLog<History>,
    copy: Copy,
    revision: u64,
    snapshot: Arc<Snapshot>,
    config: Arc<BrokerConfig>,
    rng: fastrand::Rng,
    changes: mpsc::Receiver<Change>,
    /// When to try again to purge deleted topics.
    retry_at: Option<Instant>,
}

impl Writer {
    /// Gives a new data directory its identity, unless an earlier attempt did.
    pub async fn format(
        volume: &Volume,
        config: &BrokerConfig,
        rng: &mut fastrand::Rng,
    ) -> Result<(), StorageError> {
        if !volume.exists(CATALOG).await? {
            let mut history = History::default();
            let node_id = config.node_id.unwrap_or(DEFAULT_NODE_ID);
            history.apply(Record::Identity { cluster_id: Uuid::random(rng).to_string(), node_id });
            StateLog::create(volume, CATALOG, history).await?;
        }
        Ok(())
    }

    pub async fn open(
        volume: &Volume,
        config: Arc<BrokerConfig>,
        rng: fastrand::Rng,
    ) -> Result<(Self, Catalog), StorageError> {
        let (log, history) = StateLog::<History>::open(volume, CATALOG).await?;
        let (copy, revision) = (Copy::of(volume, history.clone()).await?, history.revision);
        let snapshot = Arc::new(Snapshot::of(history, config.values.clone()));
        let (sender, changes) = mpsc::channel(QUEUED_CHANGES);
        let catalog = Catalog { changes: sender, producer_ids: Arc::default() };
        Ok((Self { log, copy, revision, snapshot, config, rng, changes, retry_at: None }, catalog))
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.clone()
    }

    /// For when no shard is running.
    pub async fn change_unpublished<T>(
        &mut self,
        plan: impl FnOnce(&mut Draft<'_>) -> T,
    ) -> Result<T, StorageError> {
        let mut planned = None;
        self.commit(|draft| planned = Some(plan(draft))).await?;
        Ok(planned.expect("a commit runs its plan"))
    }

    /// Serves changes until every handle is gone.
    pub async fn run(mut self, publish: impl Publish) {
        let mut changes = Vec::new();
        if self.is_deleting() {
            self.put_in_force(&publish).await;
        }
        loop {
            let retry = sleep_until(self.retry_at.unwrap_or_else(Instant::now));
            tokio::select! {
                biased;
                () = retry, if self.retry_at.is_some() => self.put_in_force(&publish).await,
                count = self.changes.recv_many(&mut changes, QUEUED_CHANGES) => match count {
                    0 => return,
                    _ => self.serve(changes.drain(..), &publish).await,
                },
            }
        }
    }

    async fn serve(&mut self, changes: impl Iterator<Item = Change>, publish: &impl Publish) {
        let mut replies = Vec::new();
        let fate = self.commit(|draft| replies.extend(changes.map(|change| change(draft)))).await;
        match &fate {
            Ok(true) => self.put_in_force(publish).await,
            Ok(false) => {}
            Err(error) => tracing::error!("the catalog could not be changed: {error}"),
        }
        replies.into_iter().for_each(|reply| reply(fate.clone().map(drop)));
    }

    /// Makes what `plan` drafts durable, and says whether there was anything.
    async fn commit(&mut self, plan: impl FnOnce(&mut Draft<'_>)) -> Result<bool, StorageError> {
        let mut draft = Draft {
            snapshot: Snapshot::clone(&self.snapshot),
            records: Vec::new(),
            config: &self.config,
            rng: &mut self.rng,
        };
        plan(&mut draft);
        if draft.records.is_empty() {
            return Ok(false);
        }
        self.revision = self.revision.saturating_add(1);
        draft.records.push(Record::Revision { number: self.revision });
        draft.records.iter().for_each(|record| self.log.push(record));
        self.log.commit().await.inspect_err(|_| self.log.abandon())?;
        self.copy.follow(&draft.records).await;
        self.snapshot = Arc::new(draft.snapshot);
        Ok(true)
    }

    /// A deletion stands once it is recorded, so a failure here fails no request.
    async fn put_in_force(&mut self, publish: &impl Publish) {
        let purged = async {
            publish(self.snapshot.clone()).await?;
            if self.is_deleting() {
                self.commit(|draft| draft.purge_deleted()).await?;
                publish(self.snapshot.clone()).await?;
            }
            Ok::<_, StorageError>(())
        };
        let purged = purged.await;
        if let (Err(error), None) = (&purged, self.retry_at) {
            tracing::error!("deleted topics keep their names until their files can go: {error}");
        }
        self.retry_at = self.is_deleting().then(|| Instant::now() + PURGE_RETRY);
    }

    fn is_deleting(&self) -> bool {
        self.snapshot.deleting().next().is_some()
    }
}

//! The one task that changes the catalog, and the handle through which others ask it to.

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot};

use super::record::{History, Record};
use super::{Draft, Snapshot};
use crate::config::BrokerConfig;
use crate::disk::Volume;
use crate::format::Uuid;
use crate::storage::StorageError;
use crate::storage::layout::CATALOG;
use crate::storage::record_log::{Ledger, RecordLog};

const DEFAULT_NODE_ID: i32 = 1;
const QUEUED_CHANGES: usize = 64;

/// Plans a change, and gives what to call with its fate.
type Change = Box<dyn FnOnce(&mut Draft<'_>) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Result<(), StorageError>)>;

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

    /// An id that no producer has had, in this run or any other.
    pub async fn new_producer_id(&self) -> Result<i64, StorageError> {
        let mut ids = self.producer_ids.lock().await;
        loop {
            match ids.next() {
                Some(id) => return Ok(id),
                None => *ids = self.change(|draft| draft.reserve_producer_ids()).await?,
            }
        }
    }
}

pub struct Writer {
    log: RecordLog<History>,
    snapshot: Arc<Snapshot>,
    config: Arc<BrokerConfig>,
    rng: fastrand::Rng,
    changes: mpsc::Receiver<Change>,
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
            history.apply(Record::Identity { cluster_id: Uuid::random(rng), node_id });
            RecordLog::create(volume, CATALOG, history).await?;
        }
        Ok(())
    }

    pub async fn open(
        volume: &Volume,
        config: Arc<BrokerConfig>,
        rng: fastrand::Rng,
    ) -> Result<(Self, Catalog), StorageError> {
        let (log, history) = RecordLog::<History>::open(volume, CATALOG).await?;
        let mut snapshot = Snapshot::default();
        history.into_records().into_iter().for_each(|it| snapshot.apply(it, &config.values));
        let (sender, changes) = mpsc::channel(QUEUED_CHANGES);
        let catalog = Catalog { changes: sender, producer_ids: Arc::default() };
        Ok((Self { log, snapshot: Arc::new(snapshot), config, rng, changes }, catalog))
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.clone()
    }

    /// Serves changes until every handle is gone. `publish` puts a snapshot in force.
    pub async fn run(mut self, publish: impl AsyncFn(Arc<Snapshot>)) {
        let mut changes = Vec::new();
        while self.changes.recv_many(&mut changes, QUEUED_CHANGES).await > 0 {
            let mut draft = Draft {
                snapshot: Snapshot::clone(&self.snapshot),
                records: Vec::new(),
                config: &self.config,
                rng: &mut self.rng,
            };
            let replies: Vec<_> = changes.drain(..).map(|change| change(&mut draft)).collect();
            draft.records.iter().for_each(|record| self.log.push(record));
            let fate = self.log.commit().await;
            match &fate {
                Ok(()) if draft.records.is_empty() => {}
                Ok(()) => {
                    self.snapshot = Arc::new(draft.snapshot);
                    publish(self.snapshot.clone()).await;
                }
                Err(error) => {
                    self.log.abandon();
                    tracing::error!("the catalog could not be changed: {error}");
                }
            }
            replies.into_iter().for_each(|reply| reply(fate.clone()));
        }
    }
}

//! The one task that changes the catalog, and the handle through which others ask it to.
//!
//! A change is planned, made durable in the catalog's file and then in its copy, published to the
//! shards, and only then answered. If the commit fails, the published snapshot stays as it was.
//!
//! A deletion is answered later still, once the topic's files have gone and its name is free. That
//! takes seconds for a large topic, so other changes go on meanwhile.

use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::sleep;

use super::change::Change;
use super::copy::CatalogCopy;
use super::draft::CatalogDraft;
use super::limits::{self, MIN_ENTRY_BYTES};
use super::record::CatalogRecord;
use super::snapshot::Snapshot;
use super::state::CatalogState;
use crate::base::Uuid;
use crate::base::config::BrokerConfig;
use crate::base::memory::{Budget, Charge};
use crate::disk::Volume;
use crate::security::SecurityRecord;
use crate::storage::StorageError;
use crate::storage::layout::CATALOG;
use crate::storage::state_log::{StateLog, StateMachine};

const DEFAULT_NODE_ID: i32 = 1;
const QUEUED_CHANGES: usize = 64;
const PURGE_RETRY_DELAY: Duration = Duration::from_secs(1);

/// Plans a change, and returns the function to call with the outcome of its commit.
type PlanChange = Box<dyn FnOnce(&mut CatalogDraft<'_>) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Result<(), StorageError>)>;

/// Hands a snapshot to every shard. It fails only if they have stopped.
pub trait Publish: AsyncFn(Arc<Snapshot>) -> Result<(), StorageError> {}
impl<F: AsyncFn(Arc<Snapshot>) -> Result<(), StorageError>> Publish for F {}

/// The handle through which any thread asks the writer for a change.
#[derive(Clone)]
pub struct Catalog {
    changes: mpsc::Sender<PlanChange>,
    /// The ids that are reserved and not yet given out. It is `0..0` until the first is asked for.
    producer_ids: Arc<Mutex<Range<i64>>>,
}

impl Catalog {
    /// Runs `plan` on the latest state, and returns its result once its records are durable and
    /// published.
    pub async fn change<T: Send + 'static>(
        &self,
        plan: impl FnOnce(&mut CatalogDraft<'_>) -> T + Send + 'static,
    ) -> Result<T, StorageError> {
        self.change_and_report(plan, drop).await
    }

    /// Like [`Self::change`], and passes `report` each change that has become durable. The writer
    /// calls it, so a change is reported even if its caller has gone by then.
    pub async fn change_and_report<T: Send + 'static>(
        &self,
        plan: impl FnOnce(&mut CatalogDraft<'_>) -> T + Send + 'static,
        report: impl FnMut(Change) + Send + 'static,
    ) -> Result<T, StorageError> {
        let (sender, receiver) = oneshot::channel();
        let change: PlanChange = Box::new(|draft| {
            let planned = plan(draft);
            let changes = draft.take_changes();
            Box::new(|outcome| {
                if outcome.is_ok() {
                    changes.into_iter().for_each(report);
                }
                let _ = sender.send(outcome.map(|()| planned));
            })
        });
        self.changes.send(change).await.map_err(|_| StorageError::Closed)?;
        receiver.await.map_err(|_| StorageError::Closed)?
    }

    /// Returns an id that no producer has had, in this run or any other, even one that a rollback
    /// has undone.
    pub async fn new_producer_id(&self) -> Result<i64, StorageError> {
        let mut ids = self.producer_ids.lock().await;
        if ids.is_empty() {
            let is_first = ids.end == 0;
            *ids = self.change(move |draft| draft.reserve_producer_ids(is_first)).await?;
        }
        Ok(ids.next().expect("a new block is not empty"))
    }
}

/// Owns the catalog's file and its latest snapshot.
pub struct CatalogWriter {
    log: StateLog<CatalogState>,
    copy: CatalogCopy,
    /// The number of the last commit that was tried. A failed one uses up its number.
    revision: u64,
    snapshot: Arc<Snapshot>,
    config: Arc<BrokerConfig>,
    rng: fastrand::Rng,
    changes: mpsc::Receiver<PlanChange>,
    /// The replies that wait for the next removal: to deletions, and to those who want their names.
    awaiting_removal: Vec<Reply>,
    /// Whether the last attempt to purge deleted topics has failed.
    is_purge_failing: bool,
    /// The users who have changed since a snapshot was last published.
    changed_users: Vec<String>,
    max_entry_bytes: usize,
    /// The snapshot's memory, once the writer has been given a budget.
    memory: Option<Charge>,
}

impl CatalogWriter {
    /// Gives a new data directory its identity, unless an earlier attempt did.
    pub async fn format(
        volume: &Volume,
        config: &BrokerConfig,
        rng: &mut fastrand::Rng,
    ) -> Result<(), StorageError> {
        if !volume.exists(CATALOG).await? {
            let mut state = CatalogState::default();
            let node_id = config.node_id.unwrap_or(DEFAULT_NODE_ID);
            let cluster_id = Uuid::random(rng).to_string();
            state.apply(CatalogRecord::Identity { cluster_id, node_id });
            StateLog::create(volume, CATALOG, state).await?;
        }
        Ok(())
    }

    /// Loads the catalog and rewrites its copy. The handle is served only once `run` is polled.
    pub async fn open(
        volume: &Volume,
        config: Arc<BrokerConfig>,
        rng: fastrand::Rng,
    ) -> Result<(Self, Catalog), StorageError> {
        let (log, state) = StateLog::<CatalogState>::open(volume, CATALOG).await?;
        let copy = CatalogCopy::create(volume, state.clone()).await?;
        let revision = state.revision;
        let snapshot = Arc::new(Snapshot::new(state, config.values.clone()));
        let (sender, changes) = mpsc::channel(QUEUED_CHANGES);
        let catalog = Catalog { changes: sender, producer_ids: Arc::default() };
        let writer = Self {
            log,
            copy,
            revision,
            snapshot,
            config,
            rng,
            changes,
            awaiting_removal: Vec::new(),
            is_purge_failing: false,
            changed_users: Vec::new(),
            max_entry_bytes: MIN_ENTRY_BYTES,
            memory: None,
        };
        Ok((writer, catalog))
    }

    /// Counts the catalog against `state` from now on, and lets each kind of entry take
    /// `max_entry_bytes`.
    pub fn with_memory(self, state: &Arc<Budget>, max_entry_bytes: usize) -> Self {
        let charge = state.charge(limits::footprint(&self.snapshot));
        Self { memory: Some(charge), max_entry_bytes, ..self }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.clone()
    }

    /// Commits a change without publishing it, for when no shard is running.
    pub async fn change_unpublished<T>(
        &mut self,
        plan: impl FnOnce(&mut CatalogDraft<'_>) -> T,
    ) -> Result<T, StorageError> {
        let mut planned = None;
        self.commit(|draft| planned = Some(plan(draft))).await?;
        Ok(planned.expect("a commit runs its plan"))
    }

    /// Serves changes until every handle is gone. `remove` has the shards remove the partitions of
    /// the topics whose deletion has been published. Its `Ok` says that they are durably gone.
    pub async fn run(
        mut self,
        publish: impl Publish,
        remove: impl AsyncFn() -> Result<(), StorageError>,
    ) {
        let mut changes = Vec::new();
        let deleted = self.deleted_topics();
        if !deleted.is_empty() {
            self.publish(&publish).await;
            self.purge(deleted, remove().await, &publish).await;
        }
        let remove = &remove;
        let mut removal = pin!(Fuse::terminated());
        loop {
            if self.snapshot.deleting().next().is_none() {
                // These have come during the last removal, which has freed the names that they want.
                self.awaiting_removal.drain(..).for_each(|reply| reply(Ok(())));
            } else if removal.is_terminated() {
                let topics = self.deleted_topics();
                let replies = std::mem::take(&mut self.awaiting_removal);
                let is_retry = self.is_purge_failing;
                let removing = async move {
                    if is_retry {
                        sleep(PURGE_RETRY_DELAY).await;
                    }
                    (remove().await, topics, replies)
                };
                removal.set(removing.fuse());
            }
            tokio::select! {
                biased;
                (removed, topics, replies) = &mut removal => {
                    self.purge(topics, removed, &publish).await;
                    replies.into_iter().for_each(|reply| reply(Ok(())));
                }
                count = self.changes.recv_many(&mut changes, QUEUED_CHANGES) => match count {
                    0 => return,
                    _ => self.serve(changes.drain(..), &publish).await,
                },
            }
        }
    }

    /// Commits all of `changes` with one sync, publishes the result, and then answers each that does
    /// not wait for a removal.
    async fn serve(&mut self, changes: impl Iterator<Item = PlanChange>, publish: &impl Publish) {
        let mut replies = Vec::new();
        let mut waiting = Vec::new();
        let plan = |draft: &mut CatalogDraft<'_>| {
            for change in changes {
                let reply = change(draft);
                if draft.take_awaits_removal() { waiting.push(reply) } else { replies.push(reply) }
            }
        };
        let outcome = self.commit(plan).await;
        match &outcome {
            Ok(true) => self.publish(publish).await,
            Ok(false) => {}
            Err(error) => tracing::error!("the catalog could not be changed: {error}"),
        }
        if outcome.is_ok() {
            self.awaiting_removal.append(&mut waiting);
        }
        replies.into_iter().chain(waiting).for_each(|reply| reply(outcome.clone().map(drop)));
    }

    /// Makes the records that `plan` drafts durable. Returns `false` if there were none.
    async fn commit(
        &mut self,
        plan: impl FnOnce(&mut CatalogDraft<'_>),
    ) -> Result<bool, StorageError> {
        let mut draft =
            CatalogDraft::new(&self.snapshot, &self.config, self.max_entry_bytes, &mut self.rng);
        plan(&mut draft);
        let (mut records, mut snapshot) = draft.finish();
        if records.is_empty() {
            return Ok(false);
        }
        self.revision = self.revision.saturating_add(1);
        records.push(CatalogRecord::Revision { number: self.revision });
        snapshot.set_revision(self.revision);
        records.iter().for_each(|record| self.log.push(record));
        self.log.commit().await.inspect_err(|_| self.log.discard_uncommitted())?;
        self.copy.append(&records).await;
        for record in records {
            if let CatalogRecord::Security(SecurityRecord::User { name, .. }) = record {
                self.changed_users.push(name);
            }
        }
        if let Some(charge) = &mut self.memory {
            charge.resize(limits::footprint(&snapshot));
        }
        self.snapshot = Arc::new(snapshot);
        Ok(true)
    }

    async fn publish(&mut self, publish: &impl Publish) {
        // The change stands, and shards that have stopped will find it at the next start.
        let _ = publish(self.snapshot.clone()).await;
        // Connections recheck their logins only now that every shard has the new users.
        self.changed_users.drain(..).for_each(|user| self.snapshot.user_watchers.wake(&user));
    }

    /// Frees the names of `topics`, if their files have been `removed`. A deletion stands once it is
    /// recorded, so a failure here fails no request, and is retried.
    async fn purge(
        &mut self,
        topics: Vec<Uuid>,
        removed: Result<(), StorageError>,
        publish: &impl Publish,
    ) {
        let purging = async {
            removed?;
            self.commit(|draft| topics.into_iter().for_each(|id| draft.purge_topic(id))).await
        };
        let purged = purging.await;
        match &purged {
            Ok(_) => self.publish(publish).await,
            Err(_) if self.is_purge_failing => {}
            Err(error) => {
                tracing::error!(
                    "deleted topics keep their names until their files can go: {error}"
                );
            }
        }
        self.is_purge_failing = purged.is_err();
    }

    fn deleted_topics(&self) -> Vec<Uuid> {
        self.snapshot.deleting().map(|topic| topic.id).collect()
    }
}

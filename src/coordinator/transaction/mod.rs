//! The transaction coordinator: the transactional ids of one partition of `__transaction_state`.
//!
//! A transaction is decided by one durable record. The driver then takes its markers with
//! [`TransactionCoordinator::take_markers`], writes them, and reports those that failed to
//! [`TransactionCoordinator::markers_written`], until all are written. A coordinator that is loaded
//! with a decided transaction starts that over.

mod ids;
mod state;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use self::ids::IdTable;
pub use self::ids::TransactionLoader;
pub use self::state::{Filter, LAST_EPOCH, ProducerResult, TransactionVersion};
use self::state::{State, Transaction, key_of};
use super::memory::ENTRY_BYTES;
use super::timers::Timers;
use super::{CoordinatorContext, CoordinatorState, MemoryLimit, MemoryUse, Outbox, Page, Reply};
use crate::base::config::BrokerConfig;
use crate::base::{PartitionId, expiry::Hold, metrics::TransactionStats};
use crate::catalog::{OFFSETS_TOPIC, Snapshot};
use crate::kafka::format::record::Record;
use crate::kafka::format::transaction::{Decision, ProducerIdentity};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

const RETRY_MARKERS_AFTER: Duration = Duration::from_millis(500);
/// Deleting an id takes about as long as passing this many.
const ROWS_FOR_DELETING: usize = 8;

/// A partition that is in a transaction, and how to reach it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TxnPartition {
    pub id: PartitionId,
    /// Its slot in the catalog, which determines the shard that owns it.
    pub slot: usize,
    /// Whether it belongs to `__consumer_offsets`, so that only its group coordinator may write to
    /// it.
    pub holds_offsets: bool,
}

impl TxnPartition {
    pub fn find(catalog: &Snapshot, name: &str, index: i32) -> Option<Self> {
        let topic = catalog.topic(name)?;
        let id = PartitionId { topic: topic.id, index };
        Some(Self {
            id,
            slot: topic.partition(index)?.placement,
            holds_offsets: name == OFFSETS_TOPIC,
        })
    }
}

/// A request that a producer be allowed to write to some partitions in its transaction.
pub struct AddPartitions {
    pub id: String,
    pub producer: ProducerIdentity,
    pub topics: Vec<TopicPartitions>,
    /// The version of the write that is asking. Under V2 a write adds its partitions, but under V1
    /// it must find them added, as in KIP-890's verification. This is `None` for AddPartitionsToTxn
    /// and AddOffsetsToTxn, with which a producer adds them under V1.
    pub for_write: Option<TransactionVersion>,
}

impl AddPartitions {
    /// Returns the request's partitions, and whether any of them was new to the transaction.
    fn apply_to(
        &self,
        cx: CoordinatorContext<'_>,
        transaction: &mut Transaction,
    ) -> Result<(Vec<TxnPartition>, bool), ErrorCode> {
        transaction.check_writer(self.producer)?;
        let mut all = Vec::new();
        let mut new = Vec::new();
        for TopicPartitions { name, partitions } in &self.topics {
            let topic = cx.catalog.topic(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
            for &index in partitions {
                let partition = TxnPartition::find(cx.catalog, name, index);
                all.push(partition.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?);
                new.extend((!transaction.has(name, index)).then(|| (topic.name.clone(), index)));
            }
        }
        if new.is_empty() {
            return Ok((all, false));
        } else if self.for_write == Some(TransactionVersion::V1) {
            return Err(ErrorCode::TRANSACTION_ABORTABLE);
        } else if new.len() * ENTRY_BYTES > cx.headroom.for_growth {
            return Err(ErrorCode::POLICY_VIOLATION);
        }
        transaction.add(new, self.for_write.unwrap_or(TransactionVersion::V1), cx.time);
        Ok((all, true))
    }
}

/// The markers that a decided transaction still needs.
pub struct PendingMarkers {
    pub producer: ProducerIdentity,
    pub decision: Decision,
    pub partitions: Vec<TxnPartition>,
    id: Arc<str>,
    /// Tells these from markers that the coordinator gave out before it was last loaded.
    token: u64,
}

/// The coordinator of the transactional ids that hash to one partition of `__transaction_state`.
pub struct TransactionCoordinator {
    outbox: Outbox,
    ids: IdTable,
    /// The ids that have an open transaction. The others are unpacked only for a request.
    open: BTreeMap<Arc<str>, Box<OpenTransaction>>,
    open_bytes: usize,
    /// When each ongoing transaction times out, and when a decided one's failed markers are
    /// retried.
    timers: Timers,
    /// Markers that the driver has yet to take.
    markers: Vec<PendingMarkers>,
    sweep: Option<Sweep>,
    stats: Arc<TransactionStats>,
    rng: fastrand::Rng,
}

/// An open transaction, with the coordinator's bookkeeping for it.
struct OpenTransaction {
    id: Arc<str>,
    transaction: Transaction,
    /// The token of the markers that are being written, while the transaction is being completed.
    token: Option<u64>,
    /// Markers that could not be written, and wait for the timer.
    retry: Option<PendingMarkers>,
    /// The request that decided the transaction. It is answered after the first attempt at the
    /// markers, so that its client normally finds them in force.
    waiting: Option<(Reply<ProducerResult>, ProducerResult)>,
    /// The footprint that is included in the coordinator's total.
    bytes: usize,
}

/// A search for expired ids that is under way.
#[derive(Default)]
struct Sweep {
    /// The last id that it has passed.
    position: Option<String>,
    expired: usize,
    example: Option<String>,
}

impl CoordinatorState for TransactionCoordinator {
    type Loader = TransactionLoader;

    fn loader(_: Arc<Snapshot>) -> TransactionLoader {
        TransactionLoader::default()
    }

    fn replay(loader: &mut TransactionLoader, record: Record<'_>, _: Option<i64>) -> bool {
        loader.replay(record.key.unwrap_or_default(), record.value).is_ok()
    }

    fn load(loader: TransactionLoader, cx: CoordinatorContext<'_>, rng: fastrand::Rng) -> Self {
        let (outbox, open, open_bytes, markers, sweep) = Default::default();
        let timers = Timers::new(cx.now, cx.config.transactions.expiry_check_interval);
        let stats = cx.transaction_stats.clone();
        let ids = loader.ids;
        let mut loaded = Self { outbox, ids, open, open_bytes, timers, markers, sweep, stats, rng };
        for (id, transaction) in loader.open {
            // After a restore, an ongoing transaction is aborted at once. Its producer may have
            // ended it since the backup, and would take it for its next one.
            let (state, _) = transaction.status();
            if state == State::Ongoing && cx.catalog.expiry.hold == Some(Hold::Restore) {
                loaded.timers.wake_by(&id.as_str().into(), cx.now);
            }
            loaded.begin(cx, &id, transaction);
            loaded.act_on_state(cx, &id);
        }
        loaded
    }

    fn limit(config: &BrokerConfig, budget: usize) -> MemoryLimit {
        let bytes = config.transactions.memory_bytes.unwrap_or(budget / 2);
        MemoryLimit { count: usize::MAX, bytes }
    }

    fn usage(&self) -> MemoryUse {
        let bytes = self.ids.footprint() + self.open_bytes;
        MemoryUse { count: self.ids.count(), bytes, measuring: 0 }
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.timers.next_deadline(self.ids.count() == 0)
    }

    fn catch_up(&mut self, cx: CoordinatorContext<'_>) {
        while let Some(id) = self.timers.pop_due(cx.now) {
            let open = self.open.get_mut(&id).expect("only an open transaction has a timer");
            if let Some(markers) = open.retry.take() {
                self.markers.push(markers);
            } else {
                let (_, ProducerIdentity { id: producer_id, .. }) = open.transaction.status();
                let timeout_ms = open.transaction.timeout_ms();
                self.edit(cx, &id, |transaction| (transaction.time_out(), true));
                self.stats.timed_out.add(1);
                let is_restored = cx.catalog.expiry.hold == Some(Hold::Restore);
                let why = if is_restored { "timed out or was restored" } else { "timed out" };
                self.outbox.when_durable(move || {
                    tracing::info!(
                        target: "coordinator", transactional_id = &*id, producer_id, timeout_ms,
                        "aborted a transaction that {why}"
                    );
                });
            }
        }
        if self.timers.start_sweep(cx.now) {
            self.sweep.get_or_insert_default();
        }
    }

    fn is_sweeping(&self) -> bool {
        self.sweep.is_some()
    }

    fn sweep(&mut self, cx: CoordinatorContext<'_>) {
        let Some(mut sweep) = self.sweep.take() else { return };
        let mut expired = Vec::new();
        sweep.position = self.ids.walk(sweep.position.as_deref(), |id, transaction| {
            let idle_ms = cx.expiry.age_ms(transaction.updated());
            if idle_ms < cx.config.transactions.id_expiry_ms || self.open.contains_key(id) {
                return 0;
            }
            expired.push(id.to_owned());
            ROWS_FOR_DELETING
        });
        for id in expired {
            self.ids.remove(&id);
            self.outbox.allow_split();
            self.outbox.store(key_of(&id), None);
            sweep.expired += 1;
            sweep.example.get_or_insert(id);
        }
        if sweep.position.is_some() {
            self.sweep = Some(sweep);
        } else if let Sweep { expired, example: Some(example), .. } = sweep {
            // Some applications use a new id for each transaction, so a sweep gets only one line.
            self.outbox.when_durable(move || {
                tracing::info!(
                    target: "coordinator", transactional_ids = expired, example = &*example,
                    "unused transactional ids expired"
                );
            });
        }
    }
}

impl TransactionCoordinator {
    /// `spare_id` is a producer id that has never been given out, in case one is needed.
    pub fn init_producer_id(
        &mut self,
        cx: CoordinatorContext<'_>,
        request: &InitProducerIdRequest,
        spare_id: i64,
        reply: Reply<ProducerResult>,
    ) {
        let id = request.transactional_id.as_deref().unwrap_or_default();
        let timeout_ms = request.transaction_timeout_ms;
        let holder = ProducerIdentity { id: request.producer_id, epoch: request.producer_epoch };
        let holder = (holder != ProducerIdentity::NONE).then_some(holder);
        if !(1..=cx.config.transactions.max_timeout_ms).contains(&timeout_ms) {
            self.outbox.reply(reply, Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT));
        } else if self.ids.get(id).is_some() {
            self.update(cx, id, reply, |transaction| {
                transaction.init(holder, timeout_ms, spare_id)
            });
        } else if self.ids.claims.narrow(cx.headroom, id, cx.client).allows_new_id {
            let mut transaction = Transaction::new(spare_id, timeout_ms);
            store(&mut self.outbox, cx, id, &mut transaction);
            self.ids.put(id, &transaction);
            self.ids.claims.note_creation(cx.client);
            self.outbox.reply(reply, Ok(ProducerIdentity { id: spare_id, epoch: 0 }));
        } else {
            self.outbox.reply(reply, Err(ErrorCode::POLICY_VIOLATION));
        }
    }

    /// Adds partitions to the producer's transaction, or verifies that they are in it. On `Ok`,
    /// each will get a marker, and may be written to once the outbox is durable up to here.
    pub fn add_partitions(
        &mut self,
        cx: CoordinatorContext<'_>,
        request: &AddPartitions,
    ) -> Result<Vec<TxnPartition>, ErrorCode> {
        let added = self.edit(cx, &request.id, |transaction| {
            let added = request.apply_to(cx, transaction);
            let has_changed = matches!(added, Ok((_, true)));
            (added.map(|(all, _)| all), has_changed)
        });
        added.unwrap_or(Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING))
    }

    /// A producer at the last epoch but one needs a `spare_id`, which has never been given out.
    pub fn end_txn(
        &mut self,
        cx: CoordinatorContext<'_>,
        request: &EndTxnRequest,
        protocol: TransactionVersion,
        spare_id: Option<i64>,
        reply: Reply<ProducerResult>,
    ) {
        let producer = ProducerIdentity { id: request.producer_id, epoch: request.producer_epoch };
        let decision = Decision::commit_if(request.is_committed);
        self.update(cx, &request.transactional_id, reply, |transaction| {
            transaction.end(producer, decision, protocol, spare_id)
        });
    }

    /// The markers to write once the outbox is durable up to here.
    pub fn take_markers(&mut self) -> Vec<PendingMarkers> {
        std::mem::take(&mut self.markers)
    }

    /// Takes back the markers after an attempt to write them. `failed` lists only the partitions
    /// that did not get theirs. If there are none, the transaction is complete.
    pub fn markers_written(&mut self, cx: CoordinatorContext<'_>, failed: PendingMarkers) {
        let open = self.open.get_mut(&failed.id);
        let Some(open) = open.filter(|open| open.token == Some(failed.token)) else { return };
        // The decision is durable and stands, whatever has become of its markers.
        if let Some((reply, answer)) = open.waiting.take() {
            let _ = reply.send(answer);
        }
        if !failed.partitions.is_empty() {
            open.retry = Some(failed);
            return self.timers.wake_by(&open.id, cx.now + RETRY_MARKERS_AFTER);
        }
        match failed.decision {
            Decision::Commit => self.stats.committed.add(1),
            Decision::Abort => self.stats.aborted.add(1),
        }
        self.edit(cx, &failed.id, |transaction| (transaction.complete(failed.decision), true));
    }

    pub fn describe(&self, id: &str) -> Option<DescribedTransaction> {
        match self.open.get(id) {
            Some(open) => Some(open.transaction.describe(id)),
            None => Some(self.ids.get(id)?.describe(id)),
        }
    }

    pub fn list(
        &self,
        cx: CoordinatorContext<'_>,
        filter: &Filter,
        after: Option<&str>,
    ) -> Page<ListedTransaction> {
        let mut items = Vec::new();
        let next = self.ids.walk(after, |id, idle| {
            let transaction = self.open.get(id).map_or(&idle, |open| &open.transaction);
            if filter.matches(id, transaction, cx.time) {
                let (state, ProducerIdentity { id: producer_id, .. }) = transaction.status();
                items.push(ListedTransaction {
                    id: id.into(),
                    producer_id,
                    state: state.name().into(),
                });
            }
            0
        });
        Page { items, next }
    }

    /// The producer id and the transactional id of each open transaction.
    pub fn open_transactions(&self) -> Vec<(i64, Arc<str>)> {
        self.open.values().map(|open| (open.transaction.status().1.id, open.id.clone())).collect()
    }

    /// Runs a request's transition, and stores the result if the state or the producer has changed.
    fn update(
        &mut self,
        cx: CoordinatorContext<'_>,
        id: &str,
        reply: Reply<ProducerResult>,
        transition: impl FnOnce(&mut Transaction) -> ProducerResult,
    ) {
        let outcome = self.edit(cx, id, |transaction| {
            let before = transaction.status();
            let answer = transition(transaction);
            let has_changed = transaction.status() != before;
            ((answer, has_changed), has_changed)
        });
        let unknown = (Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING), false);
        let (answer, has_changed) = outcome.unwrap_or(unknown);
        // A change that leaves the transaction open has decided it.
        match self.open.get_mut(id).filter(|_| has_changed) {
            Some(open) => open.waiting = Some((reply, answer)),
            None => self.outbox.reply(reply, answer),
        }
    }

    /// Changes an id, if it exists. `change` returns its outcome, and whether the id must be stored.
    /// The id is unpacked for as long as it has an open transaction.
    fn edit<T>(
        &mut self,
        cx: CoordinatorContext<'_>,
        id: &str,
        change: impl FnOnce(&mut Transaction) -> (T, bool),
    ) -> Option<T> {
        let mut idle = None;
        let transaction = match self.open.get_mut(id) {
            Some(open) => &mut open.transaction,
            None => idle.insert(self.ids.get(id)?),
        };
        let (outcome, must_store) = change(transaction);
        if must_store {
            store(&mut self.outbox, cx, id, transaction);
        }
        if !transaction.is_open() {
            self.ids.put(id, transaction);
            if let Some(ended) = self.open.remove(id) {
                self.open_bytes -= ended.bytes;
                self.stats.open.subtract(1);
            }
        } else if must_store {
            idle.into_iter().for_each(|transaction| self.begin(cx, id, transaction));
            self.act_on_state(cx, id);
        }
        Some(outcome)
    }

    /// Keeps a transaction that has just become open, or has been loaded, and starts its timeout.
    fn begin(&mut self, cx: CoordinatorContext<'_>, id: &str, transaction: Transaction) {
        let id = Arc::<str>::from(id);
        self.timers.wake_by(&id, cx.now + transaction.time_left(cx.time));
        self.stats.open.add(1);
        let (token, retry, waiting, bytes) = Default::default();
        let open = OpenTransaction { id: id.clone(), transaction, token, retry, waiting, bytes };
        self.open.insert(id, Box::new(open));
    }

    /// Call this when an open transaction has been stored or loaded. It counts the transaction, and
    /// starts its markers if it has just been decided.
    fn act_on_state(&mut self, cx: CoordinatorContext<'_>, id: &str) {
        let open = self.open.get_mut(id).expect("the caller has found it");
        self.open_bytes -= std::mem::replace(&mut open.bytes, open.transaction.footprint(id));
        self.open_bytes += open.bytes;
        if let (State::Prepare(decision), producer) = open.transaction.status() {
            // A topic that has been deleted needs no markers.
            let find = |(name, index)| TxnPartition::find(cx.catalog, name, index);
            let partitions = open.transaction.partitions().filter_map(find).collect();
            let token = self.rng.u64(..);
            assert!(open.token.replace(token).is_none(), "a transaction was decided twice");
            self.timers.cancel(id);
            let id = open.id.clone();
            self.markers.push(PendingMarkers { producer, decision, partitions, id, token });
        }
    }
}

impl Drop for TransactionCoordinator {
    fn drop(&mut self) {
        self.stats.open.subtract(self.open.len() as u64);
    }
}

fn store(outbox: &mut Outbox, cx: CoordinatorContext<'_>, id: &str, transaction: &mut Transaction) {
    outbox.allow_split();
    outbox.store(key_of(id), Some(transaction.touch_and_encode(cx.time)));
}

//! The transaction coordinator: the transactional ids of one partition of `__transaction_state`.
//!
//! A transaction is decided by one durable record. The driver then takes its markers with
//! [`TransactionCoordinator::take_markers`], writes them, and reports those that failed to
//! [`TransactionCoordinator::markers_written`], until all are written. A coordinator that is loaded
//! with a decided transaction starts that over.

mod state;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub use self::state::{Filter, LAST_EPOCH, ProducerResult, TransactionLoader, TransactionVersion};
use self::state::{State, Transaction, key_of};
use super::memory::ENTRY_BYTES;
use super::timers::Timers;
use super::{CoordinatorContext, CoordinatorState, Headroom, MemoryUse, Outbox, Reply};
use crate::base::config::BrokerConfig;
use crate::base::{PartitionId, expiry::Hold, metrics::TransactionStats};
use crate::catalog::{OFFSETS_TOPIC, Snapshot};
use crate::kafka::format::record::Record;
use crate::kafka::format::transaction::{Decision, ProducerIdentity};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

const RETRY_MARKERS_AFTER: Duration = Duration::from_millis(500);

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
    entries: BTreeMap<Arc<str>, Box<Entry>>,
    /// When each ongoing transaction times out, and when a decided one's failed markers are
    /// retried.
    timers: Timers,
    /// Markers that the driver has yet to take.
    markers: Vec<PendingMarkers>,
    bytes: usize,
    stats: Arc<TransactionStats>,
    rng: fastrand::Rng,
}

/// A transactional id, with the coordinator's bookkeeping for it.
struct Entry {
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
    /// Whether the transaction is included in the metric of open ones.
    is_open: bool,
}

impl CoordinatorState for TransactionCoordinator {
    type Loader = TransactionLoader;

    fn replay(loader: &mut TransactionLoader, record: Record<'_>, _: Option<i64>) -> bool {
        loader.replay(record.key.unwrap_or_default(), record.value).is_ok()
    }

    fn load(loader: TransactionLoader, cx: CoordinatorContext<'_>, rng: fastrand::Rng) -> Self {
        let (outbox, entries, markers, bytes) = Default::default();
        let timers = Timers::new(cx.now, cx.config.transactions.expiry_check_interval);
        let stats = cx.transaction_stats.clone();
        let mut loaded = Self { outbox, entries, timers, markers, bytes, stats, rng };
        for (id, transaction) in loader.0 {
            let id = Arc::from(id);
            // After a restore, an ongoing transaction is aborted at once. Its producer may have
            // ended it since the backup, and would take it for its next one.
            let (state, _) = transaction.status();
            if state == State::Ongoing && cx.catalog.expiry.hold == Some(Hold::Restore) {
                loaded.timers.wake_by(&id, cx.now);
            }
            loaded.insert(&id, transaction);
            loaded.act_on_state(cx, &id);
        }
        loaded
    }

    fn headroom(config: &BrokerConfig, used: MemoryUse) -> Headroom {
        Headroom::new(config.transactions.memory_bytes, used.bytes)
    }

    fn usage(&self) -> MemoryUse {
        MemoryUse { count: self.entries.len(), bytes: self.bytes }
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.timers.next_deadline(self.entries.is_empty())
    }

    fn catch_up(&mut self, cx: CoordinatorContext<'_>) {
        while let Some(id) = self.timers.pop_due(cx.now) {
            let entry = self.entries.get_mut(&id).expect("only an open transaction has a timer");
            if let Some(markers) = entry.retry.take() {
                self.markers.push(markers);
            } else {
                let (_, ProducerIdentity { id: producer_id, .. }) = entry.transaction.status();
                let timeout_ms = entry.transaction.timeout_ms();
                entry.transaction.time_out();
                self.stats.timed_out.add(1);
                self.store(cx, &id);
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
            let expired = self.entries.extract_if(.., |_, entry| {
                let idle_ms = entry.transaction.idle_since().map(|time| cx.expiry.age_ms(time));
                idle_ms.is_some_and(|idle_ms| idle_ms >= cx.config.transactions.id_expiry_ms)
            });
            let mut transactional_ids = 0_usize;
            let mut example = None;
            for (id, entry) in expired {
                self.bytes -= entry.bytes;
                self.outbox.allow_split();
                self.outbox.store(key_of(&id), None);
                transactional_ids += 1;
                example.get_or_insert(id);
            }
            // Some applications use a new id for each transaction, so a sweep gets only one line.
            if let Some(example) = example {
                self.outbox.when_durable(move || {
                    tracing::info!(
                        target: "coordinator", transactional_ids, example = &*example,
                        "unused transactional ids expired"
                    );
                });
            }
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
        } else if self.entries.contains_key(id) {
            self.update(cx, id, reply, |transaction| {
                transaction.init(holder, timeout_ms, spare_id)
            });
        } else if cx.headroom.allows_new_id {
            self.insert(&id.into(), Transaction::new(spare_id, timeout_ms));
            self.store(cx, id);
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
        let entry = self.entries.get_mut(&*request.id);
        let transaction = &mut entry.ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?.transaction;
        transaction.check_writer(request.producer)?;
        let mut all = Vec::new();
        let mut new = Vec::new();
        for TopicPartitions { name, partitions } in &request.topics {
            let topic = cx.catalog.topic(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
            for &index in partitions {
                let partition = TxnPartition::find(cx.catalog, name, index);
                all.push(partition.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?);
                new.extend((!transaction.has(name, index)).then(|| (topic.name.clone(), index)));
            }
        }
        if new.is_empty() {
            return Ok(all);
        } else if request.for_write == Some(TransactionVersion::V1) {
            return Err(ErrorCode::TRANSACTION_ABORTABLE);
        } else if new.len() * ENTRY_BYTES > cx.headroom.for_growth {
            return Err(ErrorCode::POLICY_VIOLATION);
        }
        transaction.add(new, request.for_write.unwrap_or(TransactionVersion::V1), cx.time);
        self.store(cx, &request.id);
        Ok(all)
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
        let entry = self.entries.get_mut(&failed.id);
        let Some(entry) = entry.filter(|entry| entry.token == Some(failed.token)) else { return };
        // The decision is durable and stands, whatever has become of its markers.
        if let Some((reply, answer)) = entry.waiting.take() {
            let _ = reply.send(answer);
        }
        if !failed.partitions.is_empty() {
            entry.retry = Some(failed);
            return self.timers.wake_by(&entry.id, cx.now + RETRY_MARKERS_AFTER);
        }
        entry.token = None;
        entry.transaction.complete(failed.decision);
        match failed.decision {
            Decision::Commit => self.stats.committed.add(1),
            Decision::Abort => self.stats.aborted.add(1),
        }
        self.store(cx, &failed.id);
    }

    pub fn describe(&self, id: &str) -> Option<DescribedTransaction> {
        Some(self.entries.get(id)?.transaction.describe(id))
    }

    pub fn list(&self, cx: CoordinatorContext<'_>, filter: &Filter) -> Vec<ListedTransaction> {
        let all = self.entries.iter().map(|(id, entry)| (id, &entry.transaction));
        let found = all.filter(|(id, transaction)| filter.matches(id, transaction, cx.time));
        let listed = found.map(|(id, transaction)| {
            let (state, ProducerIdentity { id: producer_id, .. }) = transaction.status();
            ListedTransaction { id: id.to_string(), producer_id, state: state.name().into() }
        });
        listed.collect()
    }

    /// The producer id and the transactional id of each open transaction.
    pub fn open_transactions(&self) -> Vec<(i64, Arc<str>)> {
        let open = self.entries.values().filter(|entry| entry.is_open);
        open.map(|entry| (entry.transaction.status().1.id, entry.id.clone())).collect()
    }

    fn insert(&mut self, id: &Arc<str>, transaction: Transaction) {
        let (token, retry, waiting, bytes, is_open) = Default::default();
        let entry = Entry { id: id.clone(), transaction, token, retry, waiting, bytes, is_open };
        self.entries.insert(id.clone(), Box::new(entry));
    }

    /// Runs a request's transition, and stores the result if the state or the producer has changed.
    fn update(
        &mut self,
        cx: CoordinatorContext<'_>,
        id: &str,
        reply: Reply<ProducerResult>,
        transition: impl FnOnce(&mut Transaction) -> ProducerResult,
    ) {
        let Some(entry) = self.entries.get_mut(id) else {
            return self.outbox.reply(reply, Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
        };
        let before = entry.transaction.status();
        let answer = transition(&mut entry.transaction);
        if entry.transaction.status() == before {
            self.outbox.reply(reply, answer);
        } else if let (State::Prepare(_), _) = entry.transaction.status() {
            entry.waiting = Some((reply, answer));
            self.store(cx, id);
        } else {
            self.store(cx, id);
            self.outbox.reply(reply, answer);
        }
    }

    fn store(&mut self, cx: CoordinatorContext<'_>, id: &str) {
        let entry = self.entries.get_mut(id).expect("the caller has found it");
        self.outbox.allow_split();
        self.outbox.store(key_of(id), Some(entry.transaction.touch_and_encode(cx.time)));
        self.act_on_state(cx, id);
    }

    /// Call this when a transaction has been stored or loaded. It counts the transaction, and
    /// starts its timeout if it has just begun, or its markers if it has just been decided.
    fn act_on_state(&mut self, cx: CoordinatorContext<'_>, id: &str) {
        let entry = self.entries.get_mut(id).expect("the caller has found it");
        let (state, producer) = entry.transaction.status();
        self.bytes -= std::mem::replace(&mut entry.bytes, entry.transaction.footprint(id));
        self.bytes += entry.bytes;
        let was_open = std::mem::replace(&mut entry.is_open, state.is_open());
        self.stats.open.add(u64::from(state.is_open()).wrapping_sub(was_open.into()));
        if state == State::Ongoing && !was_open {
            self.timers.wake_by(&entry.id, cx.now + entry.transaction.time_left(cx.time));
        } else if let State::Prepare(decision) = state {
            // A topic that has been deleted needs no markers.
            let find = |(name, index)| TxnPartition::find(cx.catalog, name, index);
            let partitions = entry.transaction.partitions().filter_map(find).collect();
            let token = self.rng.u64(..);
            assert!(entry.token.replace(token).is_none(), "a transaction was decided twice");
            self.timers.cancel(id);
            let id = entry.id.clone();
            self.markers.push(PendingMarkers { producer, decision, partitions, id, token });
        }
    }
}

impl Drop for TransactionCoordinator {
    fn drop(&mut self) {
        let open = self.entries.values().filter(|entry| entry.is_open);
        self.stats.open.subtract(open.count() as u64);
    }
}

//! The transactional ids of one partition of `__transaction_state`.
//!
//! A transaction is decided by one durable record. Its driver then [takes](Transactions::take_verdicts)
//! the verdict, writes the markers and [reports](Transactions::marked) back, until all are written. A
//! coordinator that is loaded with a decided transaction starts that over.

mod filter;
mod stored;
mod transaction;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub use self::filter::Filter;
pub use self::stored::Loader;
use self::stored::key_of;
pub use self::transaction::{LAST_EPOCH, Protocol};
use self::transaction::{State, Transaction};
use super::limits::ENTRY_BYTES;
use super::{CoordinatorContext, Outbox, Reply};
use crate::base::PartitionId;
use crate::base::config::TransactionsConfig;
use crate::base::expiry::Hold;
use crate::base::metrics::TransactionStats;
use crate::catalog::{OFFSETS_TOPIC, Snapshot};
use crate::kafka::format::transaction::{Decision, Identity};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::messages::transactions::{DescribedTransaction, ListedTransaction};

const RETRY_MARKERS_AFTER: Duration = Duration::from_millis(500);

/// Who the producer is from now on.
pub type Answer = Result<Identity, ErrorCode>;

/// A partition that is in a transaction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    pub id: PartitionId,
    pub slot: usize,
    /// Then its group coordinator is the one to write to it.
    pub has_offsets: bool,
}

impl Target {
    pub fn find(catalog: &Snapshot, name: &str, index: i32) -> Option<Self> {
        let topic = catalog.topic(name)?;
        let (id, slot) = (PartitionId { topic: topic.id, index }, topic.partition(index)?.slot);
        Some(Self { id, slot, has_offsets: name == OFFSETS_TOPIC })
    }
}

/// A producer's request to write to some partitions.
pub struct Claim {
    pub id: String,
    pub producer: Identity,
    pub topics: Vec<TopicPartitions>,
    pub protocol: Protocol,
    /// If not, they must be in its transaction already.
    pub may_add: bool,
}

/// The markers that a decided transaction still needs.
pub struct Verdict {
    pub producer: Identity,
    pub decision: Decision,
    pub targets: Vec<Target>,
    id: Arc<str>,
    /// Tells its report from that of a verdict which an earlier coordinator gave out.
    token: u64,
}

pub struct Transactions {
    pub outbox: Outbox,
    config: TransactionsConfig,
    entries: BTreeMap<Arc<str>, Box<Entry>>,
    alarms: BTreeSet<(Instant, Arc<str>)>,
    next_sweep: Instant,
    verdicts: Vec<Verdict>,
    bytes: usize,
    stats: Arc<TransactionStats>,
    rng: fastrand::Rng,
}

struct Entry {
    id: Arc<str>,
    transaction: Transaction,
    /// When it times out or, once it is decided, when its markers are tried again.
    alarm: Option<Instant>,
    token: Option<u64>,
    unmarked: Option<Verdict>,
    /// Whoever decided it is answered after the markers, and so finds them in force.
    decider: Option<(Reply<Answer>, Answer)>,
    /// As of its last record.
    counted: (State, usize),
}

impl Transactions {
    pub fn load(
        Loader(stored): Loader,
        scene: CoordinatorContext<'_>,
        (config, stats): (TransactionsConfig, Arc<TransactionStats>),
        rng: fastrand::Rng,
    ) -> Self {
        let (outbox, entries, alarms, verdicts, bytes) = Default::default();
        let next_sweep = scene.now + config.expiry_check_interval;
        let mut loaded =
            Self { outbox, config, entries, alarms, next_sweep, verdicts, bytes, stats, rng };
        let is_restored = scene.catalog.expiry.hold == Some(Hold::Restore);
        for (id, transaction) in stored {
            let is_ongoing = transaction.state == State::Ongoing;
            loaded.insert(&id, transaction);
            loaded.follow(scene, &id);
            // Its producer may have ended it since the backup, and would take it for its next one.
            if is_restored && is_ongoing {
                loaded.set_alarm(&id, Some(scene.now));
            }
        }
        loaded
    }

    /// How many ids there are, and their bytes.
    pub fn usage(&self) -> (usize, usize) {
        (self.entries.len(), self.bytes)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let sweep = (!self.entries.is_empty()).then_some(self.next_sweep);
        self.alarms.first().map(|(at, _)| *at).into_iter().chain(sweep).min()
    }

    /// Follows time. It comes before every request.
    pub fn catch_up(&mut self, scene: CoordinatorContext<'_>) {
        while let Some((_, id)) = self.alarms.first().filter(|it| it.0 <= scene.now).cloned() {
            self.set_alarm(&id, None);
            let entry = self.entry(&id);
            if let Some(verdict) = entry.unmarked.take() {
                self.verdicts.push(verdict);
            } else {
                entry.transaction.time_out();
                self.stats.timed_out.add(1);
                self.store(scene, &id);
            }
        }
        if self.next_sweep <= scene.now {
            self.next_sweep = scene.now + self.config.expiry_check_interval;
            self.entries.retain(|id, entry| {
                let Transaction { state, updated, .. } = entry.transaction;
                let stays =
                    state.is_open() || scene.expiry.age_ms(updated) < self.config.id_expiry_ms;
                if !stays {
                    self.bytes -= entry.counted.1;
                    self.outbox.allow_break();
                    self.outbox.store(key_of(id), None);
                }
                stays
            });
        }
    }

    /// InitProducerId. `spare_id` is one that no producer has had.
    pub fn init(
        &mut self,
        scene: CoordinatorContext<'_>,
        (id, holder): (&str, Option<Identity>),
        (timeout_ms, spare_id): (i32, i64),
        reply: Reply<Answer>,
    ) {
        if !(1..=self.config.max_timeout_ms).contains(&timeout_ms) {
            self.outbox.reply(reply, Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT));
        } else if self.entries.contains_key(id) {
            self.change(scene, id, reply, |it| it.init(holder, timeout_ms, spare_id));
        } else if scene.room.for_one_more {
            let transaction = Transaction::new(spare_id, timeout_ms);
            let producer = transaction.producer;
            self.insert(id, transaction);
            self.store(scene, id);
            self.outbox.reply(reply, Ok(producer));
        } else {
            self.outbox.reply(reply, Err(ErrorCode::POLICY_VIOLATION));
        }
    }

    /// On `Ok`, each of the partitions will get a marker. They may be written to once the outbox has
    /// come this far.
    pub fn admit(
        &mut self,
        scene: CoordinatorContext<'_>,
        claim: &Claim,
    ) -> Result<Vec<Target>, ErrorCode> {
        let entry =
            self.entries.get_mut(&*claim.id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?;
        let transaction = &mut entry.transaction;
        transaction.check_writer(claim.producer)?;
        let (mut targets, mut new) = (Vec::new(), Vec::new());
        for TopicPartitions { name, partitions } in &claim.topics {
            let topic = scene.catalog.topic(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
            for &index in partitions {
                let target = Target::find(scene.catalog, name, index);
                targets.push(target.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?);
                new.extend((!transaction.has(name, index)).then(|| (topic.name.clone(), index)));
            }
        }
        if new.is_empty() {
            return Ok(targets);
        } else if !claim.may_add {
            return Err(ErrorCode::TRANSACTION_ABORTABLE);
        } else if new.len() * ENTRY_BYTES > scene.room.for_growth {
            return Err(ErrorCode::POLICY_VIOLATION);
        }
        transaction.add(new.into_iter(), claim.protocol, scene.time);
        self.store(scene, &claim.id);
        Ok(targets)
    }

    /// EndTxn. A producer at the last epoch but one needs a `spare_id`.
    pub fn end(
        &mut self,
        scene: CoordinatorContext<'_>,
        (id, producer): (&str, Identity),
        (wish, spare_id): ((Decision, Protocol), Option<i64>),
        reply: Reply<Answer>,
    ) {
        match self.entries.contains_key(id) {
            true => self.change(scene, id, reply, |it| it.end(producer, wish, spare_id)),
            false => self.outbox.reply(reply, Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING)),
        }
    }

    /// They are to be carried out once the outbox has come this far.
    pub fn take_verdicts(&mut self) -> Vec<Verdict> {
        std::mem::take(&mut self.verdicts)
    }

    /// Takes a verdict back, with the targets whose markers could not be written.
    pub fn marked(&mut self, scene: CoordinatorContext<'_>, verdict: Verdict) {
        let id = verdict.id.clone();
        let Some(entry) = self.entries.get_mut(&id).filter(|it| it.token == Some(verdict.token))
        else {
            return;
        };
        // The decision is durable and stands, whatever has become of its markers.
        if let Some((reply, answer)) = entry.decider.take() {
            let _ = reply.send(answer);
        }
        if !verdict.targets.is_empty() {
            entry.unmarked = Some(verdict);
            return self.set_alarm(&id, Some(scene.now + RETRY_MARKERS_AFTER));
        }
        entry.token = None;
        entry.transaction.complete(verdict.decision);
        match verdict.decision {
            Decision::Commit => self.stats.committed.add(1),
            Decision::Abort => self.stats.aborted.add(1),
        }
        self.store(scene, &id);
    }

    pub fn describe(&self, id: &str) -> Option<DescribedTransaction> {
        Some(self.entries.get(id)?.transaction.describe(id))
    }

    pub fn list(&self, scene: CoordinatorContext<'_>, filter: &Filter) -> Vec<ListedTransaction> {
        let entries =
            self.entries.values().filter(|it| filter.passes(&it.id, &it.transaction, scene.time));
        let listed = entries.map(|entry| ListedTransaction {
            id: entry.id.to_string(),
            producer_id: entry.transaction.producer.id,
            state: entry.transaction.state.name().into(),
        });
        listed.collect()
    }

    fn insert(&mut self, id: &str, transaction: Transaction) {
        let (id, counted) = (Arc::<str>::from(id), (State::Empty, 0));
        let (alarm, token, unmarked, decider) = Default::default();
        let entry = Entry { id: id.clone(), transaction, alarm, token, unmarked, decider, counted };
        self.entries.insert(id, Box::new(entry));
    }

    fn change(
        &mut self,
        scene: CoordinatorContext<'_>,
        id: &str,
        reply: Reply<Answer>,
        act: impl FnOnce(&mut Transaction) -> Answer,
    ) {
        let transaction = &mut self.entry(id).transaction;
        let before = (transaction.state, transaction.producer);
        let answer = act(transaction);
        let after @ (state, _) = (transaction.state, transaction.producer);
        if after != before {
            self.store(scene, id);
        }
        match state {
            State::Prepare(_) if after != before => self.entry(id).decider = Some((reply, answer)),
            _ => self.outbox.reply(reply, answer),
        }
    }

    fn store(&mut self, scene: CoordinatorContext<'_>, id: &str) {
        let transaction = &mut self.entry(id).transaction;
        transaction.updated = scene.time;
        let value = transaction.encode();
        self.outbox.allow_break();
        self.outbox.store(key_of(id), Some(value));
        self.follow(scene, id);
    }

    /// Does what its state now calls for.
    fn follow(&mut self, scene: CoordinatorContext<'_>, id: &str) {
        let entry = self.entries.get_mut(id).expect("the caller has found it");
        let transaction @ &Transaction { state, producer, timeout_ms, began, .. } =
            &entry.transaction;
        let (was, had) = std::mem::replace(&mut entry.counted, (state, transaction.footprint(id)));
        self.bytes = self.bytes + entry.counted.1 - had;
        self.stats.open.add(u64::from(state.is_open()).wrapping_sub(was.is_open().into()));
        match state {
            State::Ongoing if was != state => {
                let left = i64::from(timeout_ms).saturating_sub(scene.time.since(began).max(0));
                self.set_alarm(id, Some(scene.now + Duration::from_millis(left.max(0) as u64)));
            }
            State::Prepare(decision) => {
                // A topic that has been deleted needs none.
                let targets = transaction.topics.iter().flat_map(|(name, partitions)| {
                    partitions.iter().filter_map(|index| Target::find(scene.catalog, name, *index))
                });
                let (targets, token) = (targets.collect(), *entry.token.insert(self.rng.u64(..)));
                self.verdicts.push(Verdict {
                    producer,
                    decision,
                    targets,
                    id: entry.id.clone(),
                    token,
                });
                self.set_alarm(id, None);
            }
            State::Empty | State::Ongoing | State::Complete(_) => {}
        }
    }

    fn set_alarm(&mut self, id: &str, at: Option<Instant>) {
        let entry = self.entry(id);
        let (id, old) = (entry.id.clone(), std::mem::replace(&mut entry.alarm, at));
        old.map(|old| self.alarms.remove(&(old, id.clone())));
        self.alarms.extend(at.map(|at| (at, id)));
    }

    fn entry(&mut self, id: &str) -> &mut Entry {
        self.entries.get_mut(id).expect("the caller has found it")
    }
}

impl Drop for Transactions {
    fn drop(&mut self) {
        let open = self.entries.values().filter(|entry| entry.counted.0.is_open());
        self.stats.open.subtract(open.count() as u64);
    }
}

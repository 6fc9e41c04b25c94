//! A shard's account of what its partitions remember of producers: the memory that this takes,
//! whether there is room for another, and which are the next to expire.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use tokio::task::{spawn_local, yield_now};

use crate::base::memory::Charge;
use crate::base::{PartitionId, Timestamp};
use crate::storage::checkpoint::Checkpointer;
use crate::storage::log::{ClientKey, Footprint, Log, NewPair, ProducerLimit};
use crate::storage::partition::{Partition, PartitionTable};
use crate::storage::{AppendError, StoreEnv};

/// Memory is charged in steps of this, so that most changes leave the budget alone.
const CHARGE_STEP_BYTES: usize = 4 << 10;
/// The producers of deleted partitions may take this part of the broker's memory.
const FORMER_PRODUCERS_DIVISOR: usize = 4;
/// Expiry lets other tasks run once it has been through partitions whose producers take this much.
const EXPIRY_STEP_BYTES: usize = 64 << 10;
/// One commit must hold all of a partition's changes. A checkpoint is due when they reach one for
/// this much of a shard's memory. By default that is 65,536, which take about 2 MB.
const MEMORY_PER_CHANGE: usize = 4 << 10;
const WARN_EVERY_MS: i64 = 60_000;

pub struct ProducerLedger {
    env: Rc<StoreEnv>,
    partitions: Rc<PartitionTable>,
    checkpointer: Rc<Checkpointer>,
    most_pairs: usize,
    most_changes: usize,
    /// The sum of the partitions' footprints.
    bytes: Cell<usize>,
    /// For `bytes`, rounded down to a step.
    charge: RefCell<Charge>,
    /// The partitions that have a producer that can expire, by [`Footprint::oldest`].
    by_oldest: RefCell<BTreeSet<(Timestamp, PartitionId)>>,
    is_expiring: Cell<bool>,
    last_warning: Cell<Option<Timestamp>>,
}

impl ProducerLedger {
    pub fn new(
        env: Rc<StoreEnv>,
        partitions: Rc<PartitionTable>,
        checkpointer: Rc<Checkpointer>,
    ) -> Self {
        let most_pairs = ProducerLimit::most_pairs(env.memory.whole());
        env.stats.max_producer_pairs.set(most_pairs as u64);
        Self {
            most_pairs,
            most_changes: env.memory.share() / MEMORY_PER_CHANGE,
            bytes: Cell::new(0),
            charge: RefCell::new(env.memory.state.charge(0)),
            by_oldest: RefCell::default(),
            is_expiring: Cell::new(false),
            last_warning: Cell::new(None),
            env,
            partitions,
            checkpointer,
        }
    }

    /// Counts the producers with which a partition has been recovered. The run's first checkpoint
    /// has all of them.
    pub fn adopt(&self, partition: &Partition) {
        while partition.log_mut().take_changes().is_some() {}
        self.update(partition.id, Footprint::default(), partition.log().head.footprint());
    }

    /// Stops counting a partition that has been deleted. Its producers become former producers.
    pub fn release(&self, partition: &Partition) {
        let StoreEnv { former_producers, memory, .. } = &*self.env;
        let head = &partition.log().head;
        self.update(partition.id, head.footprint(), Footprint::default());
        let most_bytes = memory.whole() / FORMER_PRODUCERS_DIVISOR;
        let now = self.env.date();
        former_producers.remember(&partition.name, &head.producers, now, &memory.state, most_bytes);
    }

    /// Makes a `change` to the log of the partition `id`, and accounts for what that does to its
    /// producers. Every such change to a partition that is being served must come through here.
    pub fn track<T>(
        &self,
        id: PartitionId,
        log: &mut Log,
        change: impl FnOnce(&mut Log) -> T,
    ) -> T {
        let before = log.head.footprint();
        let earlier_changes = log.head.producers.changes();
        let outcome = change(log);
        let after = log.head.footprint();
        if after != before {
            self.update(id, before, after);
        }
        // It is asked for only once, since no checkpoint takes the changes of a failed partition.
        if (earlier_changes..log.head.producers.changes()).contains(&self.most_changes) {
            self.checkpointer.request();
        }
        outcome
    }

    /// Says whether the partition, whose log this is, may take another producer of the client's.
    /// If so, the caller must add that at once.
    pub fn admit(&self, partition: &Partition, log: &Log, client: ClientKey) -> bool {
        let pair = NewPair {
            topic: partition.id.topic,
            client,
            producers: log.head.producers.count(),
            period: self.env.clock.now().0 / self.env.producer_expiry_ms,
        };
        self.env.producer_limit.admit(pair, self.most_pairs)
    }

    /// Tells the operator that [`Self::admit`] has turned a batch away.
    pub fn report_refusal(&self, partition: &Partition, error: &AppendError) {
        self.env.stats.refused_producers.add(1);
        let now = self.env.clock.now();
        let is_recent = |last| (0..WARN_EVERY_MS).contains(&now.since(last));
        if !self.last_warning.get().is_some_and(is_recent) {
            self.last_warning.set(Some(now));
            tracing::warn!("{} has refused a new producer: {error}", partition.name);
        }
    }

    /// Starts to forget the producers that have been silent for too long, if there may be any.
    ///
    /// They must go even while expiry is on hold, or new ones would be refused in the end. The wall
    /// clock will do for that, as far back as it has run without a jump, which is `steady_ms`.
    pub fn forget_silent(self: &Rc<Self>, steady_ms: i64) {
        let now = self.env.clock.now();
        let expiry = self.env.expiry_time();
        let longest_ms = self.env.producer_expiry_ms;
        let is_silent = move |last_append| {
            expiry.age_ms(last_append).max(now.since(last_append).min(steady_ms)) > longest_ms
        };
        self.env.former_producers.forget_silent(is_silent);
        if self.next_due(is_silent).is_some() && !self.is_expiring.replace(true) {
            spawn_local(self.clone().expire(is_silent));
        }
    }

    async fn expire(self: Rc<Self>, is_silent: impl Fn(Timestamp) -> bool + Copy) {
        let mut step_bytes = 0;
        while let Some(partition) = self.next_due(is_silent) {
            step_bytes += partition.log().head.producers.bytes();
            let forget = |log: &mut Log| log.forget_producers(is_silent);
            let forgotten = self.track(partition.id, &mut partition.log_mut(), forget);
            self.checkpointer.push_forgotten(partition.id, forgotten);
            if step_bytes >= EXPIRY_STEP_BYTES {
                step_bytes = 0;
                yield_now().await;
            }
        }
        self.is_expiring.set(false);
    }

    fn next_due(&self, is_silent: impl Fn(Timestamp) -> bool) -> Option<Rc<Partition>> {
        let (oldest, id) = *self.by_oldest.borrow().first()?;
        let is_due = is_silent(oldest) && !self.partitions.is_closing();
        is_due.then(|| self.partitions.get(id).expect("a partition is released before it goes"))
    }

    fn update(&self, id: PartitionId, before: Footprint, after: Footprint) {
        if after.producers != before.producers {
            self.env.producer_limit.update(id.topic, before.producers, after.producers);
            let pairs = &self.env.stats.producer_pairs;
            pairs.set(pairs.get() + after.producers as u64 - before.producers as u64);
        }
        if after.oldest != before.oldest {
            let mut by_oldest = self.by_oldest.borrow_mut();
            if let Some(oldest) = before.oldest {
                assert!(by_oldest.remove(&(oldest, id)), "producers have changed untracked");
            }
            by_oldest.extend(after.oldest.map(|oldest| (oldest, id)));
        }
        let steps = |bytes| bytes / CHARGE_STEP_BYTES;
        let bytes = self.bytes.get() + after.bytes - before.bytes;
        if steps(bytes) != steps(self.bytes.replace(bytes)) {
            self.charge.borrow_mut().resize(steps(bytes) * CHARGE_STEP_BYTES);
        }
    }
}

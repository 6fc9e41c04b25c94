//! The two kinds of coordinator, as their task sees them.

use std::rc::Rc;

use tokio::time::Instant;

use super::{Coordinators, markers};
use crate::base::config::BrokerConfig;
use crate::broker::shard::Shard;
use crate::catalog::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::{
    self, CoordinatorContext, Groups, Outbox, Room, Transactions, transactions,
};
use crate::kafka::format::record::Record;
use crate::kafka::protocol::DecodeError;
use crate::storage::Spec;

pub trait Coordinator: Sized + 'static {
    const TOPIC: &str;
    /// What it keeps, for the log.
    const KEEPS: &str;
    type Loader: Default;

    fn all_on(shard: &Shard) -> &Coordinators<Self>;
    /// A record in a transaction that is still open comes with its producer's id.
    fn replay(
        loader: &mut Self::Loader,
        record: Record<'_>,
        open_for: Option<i64>,
    ) -> Result<(), DecodeError>;
    fn finish(loader: Self::Loader, scene: CoordinatorContext<'_>, shard: &Shard) -> Self;
    /// Given the `usage` of all of its kind.
    fn room(config: &BrokerConfig, usage: (usize, usize)) -> Room;
    fn usage(&self) -> (usize, usize);
    fn outbox(&mut self) -> &mut Outbox;
    fn next_deadline(&self) -> Option<Instant>;
    fn catch_up(&mut self, scene: CoordinatorContext<'_>);
    /// Comes after each turn.
    fn hand_over(&mut self, _shard: &Rc<Shard>, _own: &Spec) {}
}

impl Coordinator for Groups {
    const TOPIC: &str = OFFSETS_TOPIC;
    const KEEPS: &str = "groups";
    type Loader = coordinator::Loader;

    fn all_on(shard: &Shard) -> &Coordinators<Self> {
        &shard.groups
    }

    fn replay(
        loader: &mut Self::Loader,
        record: Record<'_>,
        open_for: Option<i64>,
    ) -> Result<(), DecodeError> {
        loader.replay(record.key.unwrap_or_default(), record.value, open_for)
    }

    fn finish(loader: Self::Loader, scene: CoordinatorContext<'_>, _: &Shard) -> Self {
        loader.finish(scene, fastrand::Rng::new())
    }

    fn room(config: &BrokerConfig, usage: (usize, usize)) -> Room {
        Room::left(&config.groups, usage)
    }

    fn usage(&self) -> (usize, usize) {
        self.usage()
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline()
    }

    fn catch_up(&mut self, scene: CoordinatorContext<'_>) {
        self.catch_up(scene);
    }
}

impl Coordinator for Transactions {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    const KEEPS: &str = "transactions";
    type Loader = transactions::Loader;

    fn all_on(shard: &Shard) -> &Coordinators<Self> {
        &shard.transactions
    }

    fn replay(
        loader: &mut Self::Loader,
        record: Record<'_>,
        _: Option<i64>,
    ) -> Result<(), DecodeError> {
        loader.replay(record.key.unwrap_or_default(), record.value)
    }

    fn finish(loader: Self::Loader, scene: CoordinatorContext<'_>, shard: &Shard) -> Self {
        let (config, stats) =
            (shard.transactions.config.transactions, shard.stats.transactions.clone());
        Self::load(loader, scene, (config, stats), fastrand::Rng::new())
    }

    fn room(config: &BrokerConfig, (_, bytes): (usize, usize)) -> Room {
        Room::of(config.transactions.memory_bytes, bytes)
    }

    fn usage(&self) -> (usize, usize) {
        self.usage()
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline()
    }

    fn catch_up(&mut self, scene: CoordinatorContext<'_>) {
        self.catch_up(scene);
    }

    fn hand_over(&mut self, shard: &Rc<Shard>, own: &Spec) {
        for verdict in self.take_verdicts() {
            let (shard, own) = (shard.clone(), (own.id.index, own.epochs.current));
            self.outbox.then(move || markers::carry_out(shard, own, verdict));
        }
    }
}

//! A coordinator with a clock, a catalog and a log of its own, all in memory.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::base::clock::SimulatedClock;
use crate::base::config::{BrokerConfig, Config, Overrides};
use crate::base::{Offset, Timestamp};
use crate::base::{expiry::ExpiryTime, metrics::TransactionStats};
use crate::catalog::Snapshot;
use crate::coordinator::group::{Heartbeat, Join, Requester};
pub use crate::coordinator::*;
use crate::kafka::format::record::{self, Record};
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{ErrorCode, Versioned};
use crate::security::Principal;

type BeatRequest = ConsumerGroupHeartbeatRequest;
type BeatResponse = ConsumerGroupHeartbeatResponse;

pub type GroupRig = Rig<GroupCoordinator>;

pub struct Rig<C = GroupCoordinator> {
    pub world: World,
    pub coordinator: C,
    /// The keys and values that have been stored.
    pub log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// What the [`CoordinatorContext`] is made from.
pub struct World {
    pub config: BrokerConfig,
    pub catalog: Snapshot,
    pub elapsed: Duration,
    /// The broker's whole memory.
    pub budget: usize,
    /// The client that sends the requests.
    pub client: Claimant,
    pub patterns: PatternCache,
    started: Instant,
    stats: Arc<TransactionStats>,
}

impl World {
    fn context(&self, headroom: Headroom) -> CoordinatorContext<'_> {
        let Self { config, catalog, patterns, stats: transaction_stats, .. } = self;
        let client = self.client;
        let now = self.started + self.elapsed;
        let time = Timestamp(SimulatedClock::START.0 + self.elapsed.as_millis() as i64);
        let expiry = ExpiryTime::at(time);
        CoordinatorContext {
            now,
            time,
            expiry,
            config,
            catalog,
            patterns,
            headroom,
            client,
            transaction_stats,
        }
    }

    fn load<C: CoordinatorState>(&self, loader: C::Loader) -> C {
        let rng = fastrand::Rng::with_seed(self.elapsed.as_millis() as u64);
        C::load(loader, self.context(Headroom::default()), rng)
    }

    pub fn create_topic(&mut self, name: &str, partitions: usize) {
        let none = Overrides::new();
        self.catalog
            .edit(&self.config, |draft| draft.create_topic(name, partitions, none))
            .unwrap();
    }

    pub fn grow_topic(&mut self, name: &str, by: usize) {
        let topic = self.catalog.topic(name).unwrap().clone();
        let count = (topic.partitions.len() + by) as i32;
        self.catalog.edit(&self.config, |draft| draft.grow_topic(&topic, count)).unwrap();
    }

    pub fn delete_topic(&mut self, name: &str) {
        let topic = self.catalog.topic(name).unwrap().clone();
        self.catalog.edit(&self.config, |draft| draft.delete_topic(&topic)).unwrap();
    }
}

impl<C: CoordinatorState> Rig<C> {
    pub fn new(settings: &[(&str, &str)]) -> Self {
        let config = settings.iter().fold(Config::new(), |all, (key, value)| all.set(key, value));
        let config = BrokerConfig::check(&config, &mut Vec::new()).unwrap();
        let (catalog, elapsed, client, patterns, stats) = Default::default();
        let started = Instant::now();
        let budget = 256 << 20;
        let world = World { config, catalog, elapsed, budget, client, patterns, started, stats };
        Self { coordinator: world.load(C::loader(Arc::default())), world, log: Vec::new() }
    }

    pub fn with_topic(mut self, name: &str, partitions: usize) -> Self {
        self.world.create_topic(name, partitions);
        self
    }

    /// Loses whatever has not been stored.
    pub fn restart(&mut self) {
        let mut loader = C::loader(Arc::new(self.world.catalog.clone()));
        for (key, value) in &self.log {
            assert!(C::replay(&mut loader, Record::new(0, Some(key), value.as_deref()), None));
        }
        self.coordinator = self.world.load(loader);
    }

    /// Runs one event. Its records and replies wait for [`Self::store_write`].
    pub fn start<T>(&mut self, job: impl FnOnce(&mut C, CoordinatorContext<'_>) -> T) -> T {
        let limit = C::limit(&self.world.config, self.world.budget);
        let cx = self.world.context(Headroom::new(limit, self.coordinator.usage()));
        self.coordinator.catch_up(cx);
        job(&mut self.coordinator, cx)
    }

    /// Runs one event, stores its records and sends its replies.
    pub fn run<T>(&mut self, job: impl FnOnce(&mut C, CoordinatorContext<'_>) -> T) -> T {
        let outcome = self.start(job);
        while self.store_write(true) {}
        outcome
    }

    /// Stores the next pending write, and returns whether there was one.
    pub fn store_write(&mut self, then_reply: bool) -> bool {
        let Some(mut write) = self.coordinator.outbox().next_write() else { return false };
        for batch in write.take_batches(Timestamp(0)) {
            let records = record::iter(&batch.records);
            self.log.extend(records.map(|one| (one.key.unwrap().into(), one.value.map(Vec::from))));
        }
        then_reply.then(|| write.complete());
        true
    }

    /// Moves the clock, and finishes any sweep. Returns how many records each of its steps stored.
    pub fn pass(&mut self, time: Duration) -> Vec<usize> {
        self.world.elapsed += time;
        self.run(|_, _| ());
        let mut steps = Vec::new();
        while self.coordinator.is_sweeping() {
            let stored = self.log.len();
            self.run(C::sweep);
            steps.push(self.log.len() - stored);
        }
        steps
    }
}

impl Rig {
    /// Compacts the log, and returns the number of records that are left.
    pub fn compact(&mut self) -> usize {
        let mut seen = BTreeSet::new();
        self.log.reverse();
        self.log.retain(|(key, value)| seen.insert(key.clone()) && value.is_some());
        self.log.reverse();
        self.log.len()
    }

    pub fn commit(&mut self, request: OffsetCommitRequest) -> ErrorCode {
        let topics = self.run(|groups, cx| groups.offset_commit(cx, request, 9, ConsumerId(0)));
        topics[0].partitions[0].error
    }

    pub fn reports(&self) -> Vec<GroupReport> {
        self.coordinator.reports_after(
            self.world.context(Headroom::default()),
            None,
            usize::MAX,
            false,
        )
    }

    pub fn committed(&mut self, group: &str) -> Vec<(String, i32, i64)> {
        let query = CommitsQuery { group: group.into(), ..Default::default() };
        let topics = self.start(|groups, _| groups.offset_fetch(query, false)).unwrap().into_iter();
        let offsets = topics.flat_map(|CommittedTopic { name, partitions }| {
            partitions.into_iter().map(move |one| (name.clone(), one.index, one.offset.0))
        });
        offsets.collect()
    }

    pub fn heartbeat(&mut self, request: BeatRequest) -> BeatResponse {
        self.heartbeat_as(Principal::anonymous(), request)
    }

    pub fn heartbeat_at(&mut self, member_epoch: i32, request: BeatRequest) -> BeatResponse {
        self.heartbeat(BeatRequest { member_epoch, ..request })
    }

    pub fn heartbeat_as(&mut self, principal: Principal, request: BeatRequest) -> BeatResponse {
        let beat = heartbeat_from(principal, request);
        self.run(|groups, cx| groups.consumer_group_heartbeat(cx, &beat))
    }

    /// Sends a JoinGroup. Returns `None` if the response has to wait for a rebalance.
    pub fn join(&mut self, request: JoinGroupRequest, version: i16) -> Option<JoinGroupResponse> {
        let (reply, mut answer) = tokio::sync::oneshot::channel();
        let join = Join { request, version, client: ClientInfo::default() };
        self.run(|groups, cx| groups.join_group(cx, join, reply));
        answer.try_recv().ok()
    }
}

pub fn heartbeat_from(principal: Principal, request: BeatRequest) -> Heartbeat {
    let requester = Requester { principal, address: Ipv4Addr::LOCALHOST.into() };
    Heartbeat { request, version: 1, client: ClientInfo::default(), requester }
}

/// A commit of one offset from outside the group.
pub fn commit_of(group: &str, topic: &str, index: i32, offset: i64) -> OffsetCommitRequest {
    let partitions = vec![PartitionCommit { index, offset: Offset(offset), ..Default::default() }];
    let topics = vec![TopicCommit { name: topic.into(), partitions }];
    OffsetCommitRequest { group: group.into(), topics, ..Default::default() }
}

pub fn join_heartbeat(group: &str, member_id: impl ToString, topics: &[&str]) -> BeatRequest {
    BeatRequest {
        group: group.into(),
        member_id: member_id.to_string(),
        rebalance_timeout_ms: 300_000,
        topics: Some(topics.iter().map(|&name| name.into()).collect()),
        owned: Some(Vec::new()),
        ..Default::default()
    }
}

pub fn join_of(group: &str, subscription: &Subscription) -> JoinGroupRequest {
    JoinGroupRequest {
        group: group.into(),
        session_timeout_ms: 1_800_000,
        protocol_type: CONSUMER_PROTOCOL.into(),
        protocols: vec![Protocol { name: "sticky".into(), metadata: subscription.encode(1) }],
        ..Default::default()
    }
}

//! A coordinator with a clock, a catalog and a log of its own, all in memory.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::time::Instant;

use crate::base::clock::SimulatedClock;
use crate::base::config::{BrokerConfig, Config, Overrides};
use crate::base::{Offset, Timestamp, Uuid};
use crate::catalog::Snapshot;
use crate::coordinator::*;
use crate::kafka::format::record;
use crate::kafka::protocol::messages::classic_group::*;
use crate::kafka::protocol::messages::commits::*;
use crate::kafka::protocol::messages::consumer_group::*;
use crate::kafka::protocol::{ErrorCode, Versioned};
use crate::security::Principal;

pub struct Rig {
    pub world: World,
    pub groups: Groups,
    log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

pub struct World {
    pub config: BrokerConfig,
    pub catalog: Snapshot,
    pub elapsed: Duration,
    started: Instant,
}

impl World {
    pub fn scene(&self, usage: (usize, usize)) -> CoordinatorContext<'_> {
        let (config, catalog) = (&self.config.groups, &self.catalog);
        let time = Timestamp(SimulatedClock::START.0 + self.elapsed.as_millis() as i64);
        let room = Room::left(config, usage);
        CoordinatorContext {
            now: self.started + self.elapsed,
            time,
            expiry: crate::base::expiry::ExpiryTime::at(time),
            config,
            catalog,
            room,
        }
    }

    pub fn create_topic(&mut self, name: &str, partitions: usize) -> Uuid {
        let created = self
            .catalog
            .edit(&self.config, |it| it.create_topic(name, partitions, Overrides::new()));
        created.unwrap()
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

impl Rig {
    pub fn new(settings: &[(&str, &str)]) -> Self {
        let config = settings.iter().fold(Config::new(), |config, (key, it)| config.set(key, it));
        let config = BrokerConfig::check(&config, &mut Vec::new()).unwrap();
        let (catalog, elapsed) = Default::default();
        let world = World { config, catalog, elapsed, started: Instant::now() };
        let groups = Loader::default().finish(world.scene((0, 0)), fastrand::Rng::with_seed(0));
        Self { world, groups, log: Vec::new() }
    }

    /// Its replies wait for [`Self::store_round`].
    pub fn start<T>(&mut self, job: impl FnOnce(&mut Groups, CoordinatorContext<'_>) -> T) -> T {
        let scene = self.world.scene(self.groups.usage());
        self.groups.catch_up(scene);
        job(&mut self.groups, scene)
    }

    pub fn run<T>(&mut self, job: impl FnOnce(&mut Groups, CoordinatorContext<'_>) -> T) -> T {
        let outcome = self.start(job);
        while self.store_round(true) {}
        outcome
    }

    /// Tells if there was one.
    pub fn store_round(&mut self, then_reply: bool) -> bool {
        let Some(mut round) = self.groups.outbox.next_round() else { return false };
        for batch in round.take_batches(Timestamp(0)) {
            let records = record::iter(&batch.records);
            self.log.extend(records.map(|it| (it.key.unwrap().into(), it.value.map(Vec::from))));
        }
        if then_reply {
            round.release();
        }
        true
    }

    pub fn pass(&mut self, time: Duration) {
        self.world.elapsed += time;
        self.run(|_, _| ());
    }

    /// Loses whatever has not been stored.
    pub fn restart(&mut self) {
        let mut loader = Loader::default();
        self.log
            .iter()
            .for_each(|(key, value)| loader.replay(key, value.as_deref(), None).unwrap());
        let rng = fastrand::Rng::with_seed(self.world.elapsed.as_millis() as u64);
        self.groups = loader.finish(self.world.scene((0, 0)), rng);
    }

    /// Gives the number of records that are left.
    pub fn compact(&mut self) -> usize {
        let mut seen = BTreeSet::new();
        self.log.reverse();
        self.log.retain(|(key, value)| seen.insert(key.clone()) && value.is_some());
        self.log.reverse();
        self.log.len()
    }

    pub fn commit(&mut self, request: OffsetCommitRequest) -> ErrorCode {
        let response = self.run(|groups, scene| groups.commit(scene, request, 9, Committer(0)));
        response.topics[0].partitions[0].error
    }

    pub fn committed(&mut self, group: &str) -> Vec<(String, i32, i64)> {
        let query = CommitsQuery { group: group.into(), ..Default::default() };
        let topics = self.start(|groups, _| groups.fetch(query, false)).unwrap().into_iter();
        let offsets = topics.flat_map(|CommittedTopic { name, partitions }| {
            partitions.into_iter().map(move |it| (name.clone(), it.index, it.offset.0))
        });
        offsets.collect()
    }

    pub fn beat(
        &mut self,
        request: ConsumerGroupHeartbeatRequest,
    ) -> ConsumerGroupHeartbeatResponse {
        self.beat_as(anyone(), request)
    }

    pub fn beat_as(
        &mut self,
        viewer: Viewer,
        request: ConsumerGroupHeartbeatRequest,
    ) -> ConsumerGroupHeartbeatResponse {
        let beat = Heartbeat { request, version: 1, client: Client::default(), viewer };
        self.run(|groups, scene| groups.consumer_heartbeat(scene, &beat))
    }

    /// `None` if the answer has to wait.
    pub fn join(&mut self, request: JoinGroupRequest, version: i16) -> Option<JoinGroupResponse> {
        let (reply, mut answer) = tokio::sync::oneshot::channel();
        let join = Join { request, version, client: Client::default() };
        self.run(|groups, scene| groups.join(scene, join, reply));
        answer.try_recv().ok()
    }
}

/// A client of a broker that has no authorizer.
pub fn anyone() -> Viewer {
    static CONFIG: LazyLock<Arc<BrokerConfig>> =
        LazyLock::new(|| Rig::new(&[]).world.config.into());
    Viewer::new(CONFIG.clone(), Principal::anonymous(), Ipv4Addr::LOCALHOST.into())
}

/// From outside the group.
pub fn commit_of(group: &str, topic: &str, index: i32, offset: i64) -> OffsetCommitRequest {
    let partitions = vec![PartitionCommit { index, offset: Offset(offset), ..Default::default() }];
    let topics = vec![TopicCommit { name: topic.into(), partitions }];
    OffsetCommitRequest { group: group.into(), topics, ..Default::default() }
}

pub fn first_beat(group: &str, member_id: &str, topics: &[&str]) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest {
        group: group.into(),
        member_id: member_id.into(),
        rebalance_timeout_ms: 300_000,
        topics: Some(topics.iter().map(|&it| it.into()).collect()),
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

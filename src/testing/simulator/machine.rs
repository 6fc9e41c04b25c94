//! A machine that can be booted, killed and have its power cut, again and again.

// The fuzz targets use only a part of it.
#![cfg_attr(not(test), allow(dead_code))]

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::task::{LocalSet, spawn_local};

use crate::base::clock::SimulatedClock;
use crate::base::config::{BrokerConfig, Config, Endpoint};
use crate::base::worker::Worker;
use crate::broker::api::{self, Context, PeerInfo, Services};
use crate::broker::server::startup::{RecoveredBroker, recover};
use crate::broker::shard::{ResourceLimits, Shard, ShardEnv, ShardInit, ShardSet};
use crate::catalog::Snapshot;
use crate::disk::{Simulated, Volume};
use crate::kafka::protocol::{Reader, Request, decode_response, encode_request};
use crate::security::Principal;

thread_local! {
    /// The shards register themselves here. An `Rc<Shard>` cannot come back through a shard's
    /// inbox, whose answers must be `Send`, although the simulator has only one thread.
    static SHARDS: RefCell<Vec<Rc<Shard>>> = const { RefCell::new(Vec::new()) };
}

pub struct Machine {
    pub disk: Simulated,
    pub volume: Volume,
    pub clock: Rc<SimulatedClock>,
    pub limits: ResourceLimits,
    config: Arc<BrokerConfig>,
}

/// A running broker, with a connection to each shard.
pub struct Node {
    pub shard_set: Rc<ShardSet>,
    pub connections: Vec<Rc<Context>>,
}

impl Machine {
    pub fn new(seed: u64, settings: &[(&str, &str)]) -> Self {
        let config =
            settings.iter().fold(Config::new(), |config, (key, value)| config.set(key, value));
        let config = BrokerConfig::check(&config, &mut Vec::new()).unwrap();
        let disk = Simulated::new(seed);
        let volume =
            Volume::new(Rc::new(disk.clone()), &Path::new(Simulated::ROOT).join("srv/data"));
        let limits = ResourceLimits {
            shards: 1,
            memory_bytes: 8 << 20,
            shard_descriptors: 64,
            ballast_bytes: config.ballast_bytes,
        };
        let clock = Rc::new(SimulatedClock::new());
        Self { disk, volume, clock, limits, config: Arc::new(config) }
    }

    /// Runs `run`, and then kills every task that it started.
    pub async fn until_killed<T>(&self, run: impl Future<Output = T>) -> T {
        let outcome = LocalSet::new().run_until(run).await;
        SHARDS.take();
        outcome
    }

    /// Starts the broker, runs `test` against it, and then kills it.
    pub async fn with_node<T>(&self, shards: usize, test: impl AsyncFnOnce(&Node) -> T) -> T {
        self.until_killed(async { test(&self.boot(shards).await.unwrap()).await }).await
    }

    /// Starts the broker with this many shards. The error is its reason for refusing to start.
    pub async fn boot(&self, shards: usize) -> Result<Node, String> {
        let launch = |init: ShardInit| {
            let disk = Rc::new(self.disk.clone());
            let clock = self.clock.clone();
            let env = ShardEnv { disk, ring_refused: None, clock, worker: Worker::default() };
            spawn_local(init.run(Ok(env)));
            Ok(None)
        };
        let limits = ResourceLimits { shards, ..self.limits };
        let mut rng = fastrand::Rng::new();
        self.volume.create_root().await.map_err(|error| error.to_string())?;
        let clock = self.clock.clone();
        let started = recover(&self.config, &self.volume, clock, limits, launch, &mut rng).await;
        let RecoveredBroker { shards: shard_set, catalog, writer, .. } =
            started.map_err(|error| error.to_string())?;
        let shard_set = Rc::new(shard_set);
        let register = async |shard| SHARDS.with_borrow_mut(|all| all.push(shard));
        join_all((0..shards).map(|shard| shard_set.inboxes.ask(shard, register))).await;
        let publisher = shard_set.clone();
        spawn_local(async move {
            let publish = async |snapshot| publisher.publish(snapshot).await;
            writer.run(publish, async || publisher.remove_deleted().await).await;
        });

        let services = Services::new(self.config.clone(), catalog);
        let connect = |shard| {
            let address = Ipv4Addr::LOCALHOST.into();
            let advertised = Endpoint { host: "localhost".into(), port: 9092 };
            let principal = Principal::anonymous();
            let peer = PeerInfo { address, listener: 0, advertised, principal, sasl: None };
            Rc::new(Context::new(shard, services.clone(), peer))
        };
        Ok(Node { shard_set, connections: SHARDS.take().into_iter().map(connect).collect() })
    }
}

impl Node {
    pub fn catalog(&self) -> Arc<Snapshot> {
        self.connections[0].shard.catalog()
    }

    /// Sends the newest version of `request`, and returns once the broker has started it. The
    /// future gives the response.
    pub async fn send<R: Request>(
        &self,
        connection: usize,
        request: &R,
    ) -> impl Future<Output = R::Response> + use<R> {
        self.send_in(R::API.max_version, connection, request).await
    }

    async fn send_in<R: Request>(
        &self,
        version: i16,
        connection: usize,
        request: &R,
    ) -> impl Future<Output = R::Response> + use<R> {
        let cx = &self.connections[connection % self.connections.len()];
        let reply = api::handle(cx, body(encode_request(request, version, 0))).await.unwrap();
        async move {
            let mut reader = Reader::new(body(reply.response.await.pieces), usize::MAX);
            decode_response::<R>(&mut reader, version).unwrap().1
        }
    }

    /// Sends the newest version of `request` on a random connection, and waits for the response.
    pub async fn call<R: Request>(&self, request: &R) -> R::Response {
        self.call_in(R::API.max_version, request).await
    }

    pub async fn call_in<R: Request>(&self, version: i16, request: &R) -> R::Response {
        self.send_in(version, fastrand::usize(..6), request).await.await
    }
}

/// Joins a frame's buffers, and drops its length prefix.
fn body(pieces: Vec<Bytes>) -> Bytes {
    Bytes::from(pieces.concat()).slice(4..)
}

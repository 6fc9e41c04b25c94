//! What a handler can see of the broker and of its request's connection.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, SetOnce};
use tokio::time::{Instant, sleep_until};

use super::login::{Login, SaslListener};
use super::stopwatch::Stopwatch;
use super::throttle::Throttle;
use super::transactions::VerifiedPartitions;
use crate::base::config::{BrokerConfig, Endpoint};
use crate::broker::shard::Shard;
use crate::catalog::Catalog;
use crate::security::Principal;
use crate::security::quota::{QuotaType, TokenBuckets};

/// How often a throttled connection looks whether its quota has changed.
const QUOTA_RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The parts of the broker that all connections share.
#[derive(Clone)]
pub struct Services {
    pub config: Arc<BrokerConfig>,
    pub catalog: Catalog,
    pub buckets: Arc<TokenBuckets>,
}

impl Services {
    pub fn new(config: Arc<BrokerConfig>, catalog: Catalog) -> Self {
        Self { config, catalog, buckets: Arc::default() }
    }
}

/// What is known of a client before its first request.
pub struct PeerInfo {
    pub address: IpAddr,
    /// The index of the connection's listener in the settings.
    pub listener: usize,
    pub advertised: Endpoint,
    /// Who the client is, unless it has to log in with SASL.
    pub principal: Principal,
    pub sasl: Option<Arc<SaslListener>>,
}

/// The state of one connection. Handlers call it `cx`.
pub struct Context {
    /// The shard that serves the connection. It need not own the partitions that a request names.
    pub shard: Rc<Shard>,
    pub config: Arc<BrokerConfig>,
    /// The handle for changing the catalog. To read it, use `shard.catalog()`.
    pub catalog: Catalog,
    pub peer: IpAddr,
    pub listener: usize,
    /// A random number that identifies the connection.
    pub id: u64,
    /// The address that this connection's client should use. It is never a wildcard.
    pub advertised: Endpoint,
    pub login: Login,
    pub throttle: Throttle,
    /// It is held by the connection's one JoinGroup or SyncGroup in progress, whose response may be
    /// large.
    pub rebalancing: Arc<Mutex<()>>,
    /// It is set when no more requests will be read. Long polls then answer with what they have.
    pub closing: SetOnce<()>,
    pub stopwatch: Stopwatch,
    /// The partitions in which the connection's transactional producer is known to be allowed.
    pub(super) verified_partitions: RefCell<Option<VerifiedPartitions>>,
    /// Whether the ACLs have denied the connection anything yet.
    pub(super) has_been_denied: Cell<bool>,
}

impl Context {
    pub fn new(
        shard: Rc<Shard>,
        Services { config, catalog, buckets }: Services,
        peer: PeerInfo,
    ) -> Self {
        shard.stats.connections.add(1);
        let (rebalancing, closing, stopwatch, admitted, has_been_denied) = Default::default();
        Self {
            shard,
            config,
            catalog,
            peer: peer.address,
            listener: peer.listener,
            id: fastrand::u64(..),
            advertised: peer.advertised,
            login: Login::new(peer.principal, peer.sasl),
            throttle: Throttle::new(buckets),
            rebalancing,
            closing,
            stopwatch,
            verified_partitions: admitted,
            has_been_denied,
        }
    }

    /// Finds the bucket that the next request is charged to. `client_id` is called only if there
    /// are quotas.
    pub(super) fn choose_bucket(&self, kind: QuotaType, client_id: impl FnOnce() -> String) {
        let Some(quotas) = self.shard.quotas() else { return self.throttle.clear(kind) };
        self.throttle.choose(kind, quotas, self.login.principal().user(), client_id());
    }

    /// Waits until the last throttle time has passed. Returns `false` if the connection began to
    /// close first.
    pub async fn wait_for_quota(&self, kind: QuotaType) -> bool {
        if !self.throttle.is_throttled(kind) {
            return true;
        }
        let waiting = async {
            while let Some(deadline) = self.throttle.deadline(kind)
                && !self.closing.initialized()
            {
                sleep_until(deadline.min(Instant::now() + QUOTA_RECHECK_INTERVAL)).await;
                self.choose_bucket(kind, || self.throttle.client_id(kind));
            }
        };
        self.shard.stats.throttled[kind as usize].add(1);
        match kind {
            QuotaType::Produce => Box::pin(waiting).await,
            QuotaType::Fetch => Box::pin(self.stopwatch.not_counting(waiting)).await,
        }
        !self.throttle.is_throttled(kind)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.shard.stats.connections.subtract(1);
        self.shard.sessions.close(self.id);
    }
}

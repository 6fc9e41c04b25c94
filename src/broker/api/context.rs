//! What a handler can see of the broker and of its request's connection.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Mutex, SetOnce};

use super::authentication::{Login, SaslListener};
use super::stopwatch::Stopwatch;
use super::throttle::Throttle;
use super::transactions::VerifiedPartitions;
use crate::base::config::{BrokerConfig, Endpoint};
use crate::broker::shard::Shard;
use crate::catalog::Catalog;
use crate::security::Principal;
use crate::security::quota::TokenBuckets;

/// The parts of the broker that all connections share.
#[derive(Clone)]
pub struct Services {
    pub config: Arc<BrokerConfig>,
    pub catalog: Catalog,
    pub buckets: Arc<TokenBuckets>,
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
    pub(super) admitted: RefCell<Option<VerifiedPartitions>>,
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
        let (rebalancing, ending, stopwatch, admitted, has_been_denied) = Default::default();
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
            closing: ending,
            stopwatch,
            admitted,
            has_been_denied,
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.shard.stats.connections.subtract(1);
        self.shard.sessions.close(self.id);
    }
}

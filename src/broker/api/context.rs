//! What a request can see of the broker and of its own connection.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Mutex, SetOnce};

use super::login::{Login, Sasl};
use super::stopwatch::Stopwatch;
use super::throttle::Throttle;
use super::transactions::Admitted;
use crate::base::config::{BrokerConfig, Endpoint};
use crate::broker::shard::Shard;
use crate::catalog::Catalog;
use crate::security::Principal;
use crate::security::quota::Buckets;

/// What all connections share.
#[derive(Clone)]
pub struct Services {
    pub config: Arc<BrokerConfig>,
    pub catalog: Catalog,
    pub buckets: Arc<Buckets>,
}

/// What is known of a client before its first request.
pub struct Peer {
    pub address: IpAddr,
    /// Its listener's place in the settings.
    pub listener: usize,
    pub advertised: Endpoint,
    /// Unless it has to log in.
    pub principal: Principal,
    pub sasl: Option<Arc<Sasl>>,
}

pub struct Context {
    pub shard: Rc<Shard>,
    pub config: Arc<BrokerConfig>,
    pub catalog: Catalog,
    pub peer: IpAddr,
    pub listener: usize,
    /// Tells it from other connections.
    pub id: u64,
    /// The address that this connection's client should use. It is never a wildcard.
    pub advertised: Endpoint,
    pub login: Login,
    pub throttle: Throttle,
    /// Held by its one JoinGroup or SyncGroup in progress, whose answer may be large.
    pub rebalancing: Arc<Mutex<()>>,
    /// Set when no more requests will be read. Long polls then answer with what they have.
    pub ending: SetOnce<()>,
    pub stopwatch: Stopwatch,
    pub(super) admitted: RefCell<Option<Admitted>>,
    pub(super) has_been_denied: Cell<bool>,
}

impl Context {
    pub fn new(
        shard: Rc<Shard>,
        Services { config, catalog, buckets }: Services,
        peer: Peer,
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
            ending,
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

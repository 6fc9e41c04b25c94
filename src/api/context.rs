//! What a request can see of the broker and of its own connection.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Mutex, SetOnce};

use super::stopwatch::Stopwatch;
use super::transactions::Admitted;
use crate::catalog::Catalog;
use crate::config::{BrokerConfig, Endpoint};
use crate::shard::Shard;

pub struct Context {
    pub shard: Rc<Shard>,
    pub config: Arc<BrokerConfig>,
    pub catalog: Catalog,
    pub peer: IpAddr,
    /// Tells it from other connections.
    pub id: u64,
    /// The address that this connection's client should use. It is never a wildcard.
    pub advertised: Endpoint,
    /// Held by its one JoinGroup or SyncGroup in progress, whose answer may be large.
    pub rebalancing: Arc<Mutex<()>>,
    /// Set when no more requests will be read. Long polls then answer with what they have.
    pub ending: SetOnce<()>,
    pub stopwatch: Stopwatch,
    pub(super) admitted: RefCell<Option<Admitted>>,
}

impl Context {
    pub fn new(
        shard: Rc<Shard>,
        (config, catalog): (Arc<BrokerConfig>, Catalog),
        (peer, advertised): (IpAddr, Endpoint),
    ) -> Self {
        shard.stats.connections.add(1);
        let (rebalancing, ending, stopwatch, admitted) = Default::default();
        let id = fastrand::u64(..);
        Self {
            shard,
            config,
            catalog,
            peer,
            id,
            advertised,
            rebalancing,
            ending,
            stopwatch,
            admitted,
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.shard.stats.connections.subtract(1);
        self.shard.sessions.close(self.id);
    }
}

//! The listening sockets, which the control thread serves. It deals accepted connections out to the
//! shards in turn, whatever partitions they will use. `connection.rs` takes over from there.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SetOnce};

use super::connection::{self, AcceptedConnection};
use super::descriptors::Descriptors;
use super::error::Cause;
use super::host::Resources;
use super::sockets::BoundSocket;
use crate::base::config::BrokerConfig;
use crate::base::metrics::Count;
use crate::broker::api::{PeerInfo, SaslListener, Services};
use crate::broker::shard::{Inboxes, Shard};
use crate::security::tls::ReloadingAcceptor;
use crate::security::{PasswordHasher, Principal};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
/// How often segments get back the descriptors of connections that have closed.
const RETURN_DESCRIPTORS_EVERY: Duration = Duration::from_secs(10);

/// One of the settings' listeners, bound and with its certificates loaded.
pub struct BoundListener {
    /// The listener's index in `BrokerConfig::listeners`.
    index: usize,
    pub sockets: Vec<BoundSocket>,
    pub tls: Option<ReloadingAcceptor>,
    sasl: Option<Arc<SaslListener>>,
}

impl BoundListener {
    /// Sets up each listener in the settings on its `sockets`, and warns of those that are exposed
    /// without protection.
    pub fn load_all(
        config: &BrokerConfig,
        sockets: Vec<Vec<BoundSocket>>,
    ) -> Result<Vec<Self>, Cause> {
        let has_sasl = config.listeners.iter().any(|listener| listener.sasl.is_some());
        let hasher = has_sasl.then(PasswordHasher::start).transpose().map_err(Cause::Thread)?;
        let mut listeners = Vec::new();
        for (index, (listener, sockets)) in config.listeners.iter().zip(sockets).enumerate() {
            let tls = listener.tls.as_ref().map(ReloadingAcceptor::load).transpose()?;
            let sasl = listener.sasl.clone().zip(hasher.clone());
            let sasl = sasl.map(|(config, hasher)| Arc::new(SaslListener { config, hasher }));
            let name = &listener.name;
            match sockets.iter().find(|socket| socket.is_exposed()).map(|socket| socket.address) {
                Some(address) if listener.allows_anonymous() => tracing::warn!(
                    "listener {name} lets in anyone who can reach {address}; see docs/security.md"
                ),
                Some(_) if listener.sends_cleartext_passwords() => tracing::warn!(
                    "listener {name} takes PLAIN without TLS, so passwords cross the network as they are"
                ),
                _ => {}
            }
            listeners.push(Self { index, sockets, tls, sasl });
        }
        Ok(listeners)
    }

    /// The listener's name and when its certificate expires, if it has one.
    pub fn certificate(&self, config: &BrokerConfig) -> Option<(String, Arc<Count>)> {
        Some((config.listeners[self.index].name.clone(), self.tls.as_ref()?.expiry.clone()))
    }
}

/// Accepts the connections of all listeners, up to one limit for the broker.
pub struct Acceptor {
    services: Services,
    inboxes: Inboxes,
    descriptors: Descriptors,
    /// How many descriptors the shards were last told that their segments may have.
    segment_descriptors: Cell<usize>,
    next_shard: Cell<usize>,
    limit: usize,
    /// Has `limit` permits, of which each open connection holds one.
    permits: Arc<Semaphore>,
    draining: Arc<SetOnce<()>>,
}

impl Acceptor {
    pub fn new(services: Services, inboxes: Inboxes, resources: &Resources) -> Self {
        let Resources { descriptors, connections: limit, .. } = *resources;
        Self {
            services,
            inboxes,
            descriptors,
            segment_descriptors: descriptors.for_segments(0).into(),
            next_shard: Cell::new(0),
            limit,
            permits: Arc::new(Semaphore::new(limit)),
            draining: Arc::default(),
        }
    }

    /// Accepts on the listeners' sockets, and reloads their certificates when the files change. It
    /// never returns, and dropping the future closes the sockets.
    pub async fn run(&self, listeners: Vec<BoundListener>) {
        let serve = async |listener: &BoundListener| {
            let name = &self.services.config.listeners[listener.index].name;
            let accepting = listener.sockets.iter().map(|socket| self.accept(listener, socket));
            let renewing = listener.tls.iter().map(|tls| tls.watch_files(name));
            tokio::join!(join_all(accepting), join_all(renewing));
        };
        let returning = async {
            loop {
                tokio::time::sleep(RETURN_DESCRIPTORS_EVERY).await;
                self.limit_segment_descriptors(usize::MAX).await;
            }
        };
        tokio::join!(join_all(listeners.iter().map(serve)), returning);
    }

    /// Has the shards keep their segments to what the open connections leave, and to `most`.
    async fn limit_segment_descriptors(&self, most: usize) {
        let connections = self.limit - self.permits.available_permits();
        let count = self.descriptors.for_segments(connections).min(most);
        if self.segment_descriptors.replace(count) != count {
            let limit = async move |shard: Rc<Shard>| shard.store.limit_descriptors(count);
            self.inboxes.gather_from_shards(limit).await;
        }
    }

    async fn accept(&self, listener: &BoundListener, socket: &BoundSocket) {
        // A run of failures is logged only once.
        let mut was_failing = false;
        loop {
            let outcome = match socket.listener.accept().await {
                Ok((stream, from)) => self.send_to_shard(listener, stream, from).await,
                Err(error) => {
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                    Err(error)
                }
            };
            if let Some(error) = outcome.as_ref().err().filter(|_| !was_failing) {
                tracing::warn!("refusing connections to {}: {error}", socket.address);
            }
            was_failing = outcome.is_err();
        }
    }

    /// Has the next shard in turn run [`connection::serve`] for this connection.
    async fn send_to_shard(
        &self,
        listener: &BoundListener,
        stream: TcpStream,
        from: SocketAddr,
    ) -> io::Result<()> {
        let permit = self.permits.clone().try_acquire_owned().map_err(|_| {
            io::Error::other(format!("{} are open; raise max.connections or ulimit -n", self.limit))
        })?;
        self.limit_segment_descriptors(self.segment_descriptors.get()).await;
        stream.set_nodelay(true)?;
        let advertise = &self.services.config.listeners[listener.index].advertise;
        let peer = PeerInfo {
            address: from.ip().to_canonical(),
            listener: listener.index,
            advertised: advertise.filled_from(stream.local_addr()?),
            principal: Principal::anonymous(),
            sasl: listener.sasl.clone(),
        };
        let index = self.next_shard.replace((self.next_shard.get() + 1) % self.inboxes.count());
        let accepted = AcceptedConnection {
            socket: stream.into_std()?,
            address: from,
            tls: listener.tls.as_ref().map(ReloadingAcceptor::subscribe),
            peer,
            services: self.services.clone(),
            draining: self.draining.clone(),
            _permit: permit,
        };
        self.inboxes.spawn(index, |shard| connection::serve(shard, accepted)).await;
        Ok(())
    }

    /// Tells the connections to read no more, and waits until they have answered and closed.
    pub async fn drain(&self) {
        let _ = self.draining.set(());
        let _ = self.permits.acquire_many(self.limit as u32).await;
    }
}

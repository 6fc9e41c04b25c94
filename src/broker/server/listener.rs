//! Listening sockets. Accepted connections are dealt out to the shards in turn.

use std::cell::Cell;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::{Semaphore, SetOnce, watch};
use tokio::task::spawn_local;

use super::connection::{self, Handover};
use super::error::Cause;
use crate::base::config::{BrokerConfig, Endpoint};
use crate::broker::api::{Peer, Sasl, Services};
use crate::broker::shard::{Inboxes, Shard};
use crate::security::tls::Renewing;
use crate::security::{Hasher, Principal, Users};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: u32 = 4096;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub struct Socket {
    pub listener: TcpListener,
    pub address: SocketAddr,
}

impl Socket {
    /// Whether other machines may be able to reach it.
    pub fn is_exposed(&self) -> bool {
        !self.address.ip().to_canonical().is_loopback()
    }
}

/// One of the settings' listeners, bound and with its certificates loaded.
pub struct BoundListener {
    /// Its place in the settings.
    pub index: usize,
    pub sockets: Vec<Socket>,
    pub tls: Option<Renewing>,
    sasl: Option<Arc<Sasl>>,
}

impl BoundListener {
    pub async fn open_all(config: &BrokerConfig) -> Result<Vec<Self>, Cause> {
        let has_sasl = config.listeners.iter().any(|it| it.sasl.is_some());
        let (hasher, mut doors) =
            (has_sasl.then(Hasher::start).transpose().map_err(Cause::Thread)?, Vec::new());
        for (index, listener) in config.listeners.iter().enumerate() {
            let tls = listener.tls.as_ref().map(Renewing::load).transpose()?;
            let sasl = listener
                .sasl
                .clone()
                .zip(hasher.clone())
                .map(|(config, hasher)| Sasl { config, hasher }.into());
            let sockets = bind(&listener.bind, "--listen").await?;
            let name = &listener.name;
            match sockets.iter().find(|it| it.is_exposed()).map(|it| it.address) {
                Some(address) if listener.is_open() => tracing::warn!(
                    "listener {name} lets in anyone who can reach {address}; see docs/security.md"
                ),
                Some(_) if listener.shows_passwords() => tracing::warn!(
                    "listener {name} takes PLAIN without TLS, so passwords cross the network as they are"
                ),
                _ => {}
            }
            doors.push(Self { index, sockets, tls, sasl });
        }
        Ok(doors)
    }
}

/// Binds each address that the host has here, since clients differ on which `localhost` to try.
pub async fn bind(endpoint: &Endpoint, flag: &'static str) -> Result<Vec<Socket>, Cause> {
    let failed = |cause| Cause::Listen { endpoint: endpoint.clone(), flag, cause };
    let every_interface = endpoint.host.is_empty();
    let mut addresses: Vec<SocketAddr> = match every_interface {
        true => vec![(Ipv4Addr::UNSPECIFIED, 0).into(), (Ipv6Addr::UNSPECIFIED, 0).into()],
        false => lookup_host((endpoint.host.as_str(), 0)).await.map_err(failed)?.collect(),
    };
    addresses.sort_unstable();
    addresses.dedup();

    let (mut sockets, mut absent) = (Vec::<Socket>::new(), io::ErrorKind::AddrNotAvailable.into());
    for mut address in addresses {
        address.set_port(sockets.first().map_or(endpoint.port, |first| first.address.port()));
        match listen(address, every_interface) {
            Ok(socket) => sockets.push(socket),
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => return Err(failed(cause)),
            // This machine may have no IPv6.
            Err(cause) => absent = cause,
        }
    }
    if sockets.is_empty() { Err(failed(absent)) } else { Ok(sockets) }
}

fn listen(address: SocketAddr, has_ipv4_twin: bool) -> io::Result<Socket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    if address.is_ipv6() && has_ipv4_twin {
        rustix::net::sockopt::set_ipv6_v6only(&socket, true)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let listener = socket.listen(BACKLOG)?;
    Ok(Socket { address: listener.local_addr()?, listener })
}

pub struct Acceptor {
    services: Services,
    users: watch::Receiver<Arc<Users>>,
    inboxes: Inboxes,
    next_shard: Cell<usize>,
    limit: u32,
    /// Each connection holds one.
    places: Arc<Semaphore>,
    draining: Arc<SetOnce<()>>,
}

impl Acceptor {
    pub fn new(
        services: Services,
        users: watch::Receiver<Arc<Users>>,
        inboxes: Inboxes,
        limit: usize,
    ) -> Self {
        Self {
            services,
            users,
            inboxes,
            next_shard: Cell::new(0),
            limit: limit as u32,
            places: Arc::new(Semaphore::new(limit)),
            draining: Arc::default(),
        }
    }

    pub async fn attend(&self, door: BoundListener) {
        let name = &self.services.config.listeners[door.index].name;
        let renewing = join_all(door.tls.iter().map(|it| it.follow_files(name)));
        tokio::join!(join_all(door.sockets.iter().map(|it| self.accept(&door, it))), renewing);
    }

    async fn accept(&self, door: &BoundListener, socket: &Socket) {
        let mut complained = false;
        loop {
            let trouble = match socket.listener.accept().await {
                Ok((stream, from)) => self.hand_over(door, stream, from).await.err(),
                Err(error) => {
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                    Some(error)
                }
            };
            if let Some(error) = trouble.as_ref().filter(|_| !complained) {
                tracing::warn!("refusing connections to {}: {error}", socket.address);
            }
            complained = trouble.is_some();
        }
    }

    async fn hand_over(
        &self,
        door: &BoundListener,
        stream: TcpStream,
        from: SocketAddr,
    ) -> io::Result<()> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            let limit = self.limit;
            io::Error::other(format!("{limit} are open; raise max.connections or ulimit -n"))
        })?;
        stream.set_nodelay(true)?;
        let peer = Peer {
            address: from.ip().to_canonical(),
            listener: door.index,
            advertised: self.services.config.listeners[door.index]
                .advertise
                .filled_from(stream.local_addr()?),
            principal: Principal::anonymous(),
            sasl: door.sasl.clone(),
        };
        let shard = self.next_shard.replace((self.next_shard.get() + 1) % self.inboxes.count());
        let handover = Handover {
            socket: stream.into_std()?,
            address: from,
            tls: door.tls.as_ref().map(Renewing::subscribe),
            users: door.sasl.as_ref().map(|_| self.users.clone()),
            peer,
            services: self.services.clone(),
            draining: self.draining.clone(),
            place,
        };
        let serve =
            |shard: &Rc<Shard>| drop(spawn_local(connection::serve(shard.clone(), handover)));
        self.inboxes.send(shard, serve).await;
        Ok(())
    }

    /// Tells the connections to read no more, and waits until they have answered and closed.
    pub async fn drain(&self) {
        let _ = self.draining.set(());
        let _ = self.places.acquire_many(self.limit).await;
    }
}

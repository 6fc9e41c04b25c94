//! Binding the addresses that the settings give, and saying why one cannot be bound.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpSocket, lookup_host};

use crate::base::config::{BrokerConfig, Endpoint, Origin};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: u32 = 4096;

pub struct BoundSocket {
    pub listener: TcpListener,
    pub address: SocketAddr,
}

impl BoundSocket {
    /// Whether other machines may be able to reach this socket.
    pub fn is_exposed(&self) -> bool {
        !self.address.ip().to_canonical().is_loopback()
    }
}

/// All the sockets of a broker.
pub struct Sockets {
    /// Those of each of `BrokerConfig::listeners`.
    pub clients: Vec<Vec<BoundSocket>>,
    /// Empty if HTTP is not served.
    pub metrics: Vec<BoundSocket>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {endpoint} ({origin}): {cause}")]
pub struct ListenError {
    pub endpoint: Endpoint,
    /// The setting that gives the endpoint.
    pub key: &'static str,
    /// The flag that overrides that setting.
    flag: &'static str,
    origin: Origin,
    pub cause: BindFailure,
}

#[derive(Debug, thiserror::Error)]
pub enum BindFailure {
    #[error("the host does not resolve: {0}")]
    Unresolved(io::Error),
    #[error("another listener of this broker has that address")]
    Repeated,
    #[error("another program is listening there")]
    Taken,
    #[error("Kafka is listening there")]
    TakenByKafka,
    #[error("this user may not use that port")]
    Privileged,
    #[error("this machine has no such address")]
    Foreign,
    #[error(transparent)]
    Other(io::Error),
}

impl ListenError {
    pub fn remedy(&self) -> String {
        let place = format!("in {} or with {}", self.key, self.flag);
        match self.cause {
            BindFailure::Unresolved(_) => {
                format!("add the name to DNS or /etc/hosts, or give another {place}")
            }
            BindFailure::Repeated => format!("give each a port of its own {place}"),
            BindFailure::Taken => format!("stop that program, or give another port {place}"),
            BindFailure::TakenByKafka => {
                format!("stop Kafka before you start sapwood, or give another port {place}")
            }
            BindFailure::Privileged => format!(
                "give a port above 1023 {place}, or grant CAP_NET_BIND_SERVICE as \
                 docs/deployment.md shows"
            ),
            BindFailure::Foreign => format!(
                "give one of its own {place}, or an empty host for all of them. An address behind \
                 NAT belongs in advertised.listeners"
            ),
            BindFailure::Other(_) => format!("give another address {place}"),
        }
    }
}

impl BindFailure {
    fn of(error: io::Error, port: u16) -> Self {
        match error.kind() {
            ErrorKind::AddrInUse => Self::Taken,
            ErrorKind::PermissionDenied if (1..1024).contains(&port) => Self::Privileged,
            ErrorKind::AddrNotAvailable => Self::Foreign,
            _ => Self::Other(error),
        }
    }
}

impl Sockets {
    /// Binds every address in the settings, or fails with each that cannot be bound.
    pub async fn bind(config: &BrokerConfig) -> Result<Self, Vec<ListenError>> {
        let mut binder = Binder::new(config, listen);
        let (clients, metrics) = binder.bind_all().await;
        if binder.errors.is_empty() { Ok(Self { clients, metrics }) } else { Err(binder.errors) }
    }

    /// Finds what [`Self::bind`] would fail with. It never listens, so it takes no client's
    /// connection, and no port from a broker that is just starting.
    pub async fn probe(config: &BrokerConfig) -> Vec<ListenError> {
        let mut binder = Binder::new(config, Ok);
        binder.bind_all().await;
        binder.errors
    }
}

/// Binds one endpoint after another, and goes on past those that fail.
struct Binder<'a, S> {
    config: &'a BrokerConfig,
    /// What is done with each socket once it is bound.
    finish: fn(TcpSocket) -> io::Result<S>,
    /// The addresses of the endpoints so far, whether or not they could be bound.
    claimed: Vec<SocketAddr>,
    errors: Vec<ListenError>,
}

impl<'a, S> Binder<'a, S> {
    fn new(config: &'a BrokerConfig, finish: fn(TcpSocket) -> io::Result<S>) -> Self {
        Self { config, finish, claimed: Vec::new(), errors: Vec::new() }
    }

    /// Returns the sockets of each listener for clients, and those of HTTP.
    async fn bind_all(&mut self) -> (Vec<Vec<S>>, Vec<S>) {
        let mut clients = Vec::new();
        for listener in &self.config.listeners {
            clients.push(self.bind(&listener.bind, "listeners", "--listen").await);
        }
        let Some(endpoint) = &self.config.metrics_listen else { return (clients, Vec::new()) };
        (clients, self.bind(endpoint, "sapwood.metrics.listen", "--metrics-listen").await)
    }

    /// Returns no sockets if it fails.
    async fn bind(&mut self, endpoint: &Endpoint, key: &'static str, flag: &'static str) -> Vec<S> {
        self.try_bind(endpoint).await.unwrap_or_else(|cause| {
            let origin = self.config.values.origin(key).clone();
            self.errors.push(ListenError { endpoint: endpoint.clone(), key, flag, origin, cause });
            Vec::new()
        })
    }

    /// Binds every address that the endpoint's host resolves to, since clients differ on which
    /// `localhost` to try.
    async fn try_bind(&mut self, endpoint: &Endpoint) -> Result<Vec<S>, BindFailure> {
        let addresses = resolve(endpoint).await.map_err(BindFailure::Unresolved)?;
        let mut covered = addresses.clone();
        if endpoint.host.parse() == Ok(Ipv6Addr::UNSPECIFIED) && is_dual_stack() {
            covered.push((Ipv4Addr::UNSPECIFIED, endpoint.port).into());
        }
        let is_claimed = |address| self.claimed.iter().any(|claimed| overlap(claimed, address));
        if covered.iter().any(is_claimed) {
            return Err(BindFailure::Repeated);
        }
        self.claimed.extend(covered);

        let mut sockets = Vec::new();
        let mut port = endpoint.port;
        let mut first_failure = None;
        for mut address in addresses {
            address.set_port(port);
            let socket = bind(address, endpoint.host.is_empty()).and_then(|socket| {
                // If the kernel has chosen the first port, the other addresses take the same.
                port = socket.local_addr()?.port();
                (self.finish)(socket)
            });
            match socket.map_err(|error| BindFailure::of(error, endpoint.port)) {
                Ok(socket) => sockets.push(socket),
                Err(BindFailure::Taken) => return Err(BindFailure::Taken),
                // This machine may have no IPv6, whose addresses come last.
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        if sockets.is_empty() {
            return Err(first_failure.unwrap_or(BindFailure::Foreign));
        }
        Ok(sockets)
    }
}

/// The distinct addresses of an endpoint, with those of IPv4 first.
async fn resolve(Endpoint { host, port }: &Endpoint) -> io::Result<Vec<SocketAddr>> {
    let of_both = |v4: Ipv4Addr, v6: Ipv6Addr| vec![(v4, *port).into(), (v6, *port).into()];
    if host.is_empty() {
        return Ok(of_both(Ipv4Addr::UNSPECIFIED, Ipv6Addr::UNSPECIFIED));
    }
    let mut addresses = match lookup_host((host.as_str(), *port)).await {
        Ok(found) => found.collect(),
        // A minimal system has no /etc/hosts, and RFC 6761 lets a program know this name itself.
        Err(_) if host == "localhost" => of_both(Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST),
        Err(error) => return Err(error),
    };
    addresses.sort_unstable();
    addresses.dedup();
    Ok(addresses)
}

/// Whether the kernel would refuse to bind both addresses.
fn overlap(one: &SocketAddr, other: &SocketAddr) -> bool {
    let covers_all = one.ip().is_unspecified() || other.ip().is_unspecified();
    one.port() != 0
        && one.port() == other.port()
        && (one == other || (covers_all && one.is_ipv4() == other.is_ipv4()))
}

/// Whether a socket that is bound to `::` takes IPv4 too.
fn is_dual_stack() -> bool {
    TcpSocket::new_v6().is_ok_and(|socket| sockopt::ipv6_v6only(socket) == Ok(false))
}

fn bind(address: SocketAddr, is_ipv6_only: bool) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    if address.is_ipv6() && is_ipv6_only {
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

fn listen(socket: TcpSocket) -> io::Result<BoundSocket> {
    let listener = socket.listen(BACKLOG)?;
    Ok(BoundSocket { address: listener.local_addr()?, listener })
}

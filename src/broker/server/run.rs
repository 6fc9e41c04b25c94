//! The control thread: it starts the shards, accepts connections, writes the catalog, observes
//! traffic for the planner and serves HTTP. No record passes through it.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::spawn_local;

use super::error::Cause;
use super::host::Resources;
use super::listener::{Acceptor, BoundListener};
use super::sockets::{BoundSocket, Sockets};
use super::startup::{self, RecoveredBroker};
use super::{aside_expiry, backups, preflight};
use crate::base::clock::{Clock, SystemClock};
use crate::base::config::{BrokerConfig, Review};
use crate::base::metrics::units::Plural;
use crate::broker::api::Services;
use crate::broker::data_dir::DaemonDir;
use crate::broker::http::{Auth, HttpServer, PageSources};
use crate::broker::observer;
use crate::broker::shard::{ResourceLimits, ShardLauncher, return_freed_memory};
use crate::catalog::{self, Snapshot};
use crate::disk::{Space, Volume};
use crate::security;

/// How long clients get to read their last responses when the broker stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// The ballast takes at most the filesystem's size divided by this, so that a small
/// filesystem is still of use.
const MAX_BALLAST_DIVISOR: u64 = 8;

/// What the control thread hands back once clients are being served.
#[derive(Debug)]
pub struct Serving {
    /// Where the first Kafka listener is bound.
    pub clients: SocketAddr,
    pub metrics: Option<SocketAddr>,
    /// Each makes one listener with TLS reload its certificates.
    pub reloads: Vec<Arc<Notify>>,
}

/// Runs a broker until `stop` is sent or dropped. It sends to `ready` once clients are being
/// served. `config` is a draft, which is served only if `review` stays free of refusals.
pub async fn run(
    config: BrokerConfig,
    review: Review,
    ready: crossbeam_channel::Sender<Serving>,
    stop: oneshot::Receiver<()>,
) -> Result<(), Cause> {
    let variables = Vec::from_iter(config.values.kafka_variables());
    if !variables.is_empty() {
        tracing::info!("taking settings from {}", variables.join(", ").escape_debug());
    }
    let resources = preflight::check(&config, review).await?;
    let config = Arc::new(config);
    // `dir` holds the lock on the data directory until this function returns.
    let DaemonDir { dir, io_lock, stats, direct_io } = DaemonDir::open(&config.data_dir).await?;

    // The sockets are bound before recovery, so that a taken port fails at once and `/healthz`
    // answers meanwhile.
    let sockets = Sockets::bind(&config).await?;
    let listeners = BoundListener::load_all(&config, sockets.clients)?;
    let clients = listeners[0].sockets[0].address;
    let with_tls = listeners.iter().filter_map(|listener| listener.tls.as_ref());
    let mut reloads = Vec::from_iter(with_tls.map(|tls| tls.reload_requested.clone()));
    let http = start_http(&config, sockets.metrics, &dir.volume, &mut reloads).await?;
    http.limit_connections(resources.descriptors.http_connections);

    let launcher = ShardLauncher { cpus: resources.cpus.clone(), direct_io, io_lock };
    let RecoveredBroker { shards, catalog, writer, ballast, volume, expiry, .. } =
        start_shards(&config, &dir.volume, &resources, launcher).await?;
    let inboxes = &shards.inboxes;
    let max_entry_bytes = catalog::max_entry_bytes(resources.memory_bytes);
    let writer = writer.with_memory(&shards.stats[0].1.state, max_entry_bytes);

    // Set up the control thread's lasting work. The futures run in the `select!` at the end.
    let (new_catalog, catalogs) = watch::channel(writer.snapshot());
    let (observed, observations) = watch::channel(None);
    let interval = config.retention_check_interval;
    spawn_local(return_freed_memory());
    spawn_local(aside_expiry::run(volume.clone(), catalogs.clone(), expiry.clone(), interval));
    let backing_up = backups::serve(volume.clone(), inboxes.clone(), catalogs.clone());
    let observing = observer::run(config.planner, volume, inboxes.clone(), catalogs, observed);
    let certificates = listeners.iter().filter_map(|listener| listener.certificate(&config));
    http.set_sources(Some(PageSources {
        config: config.metrics,
        catalog: writer.snapshot(),
        inboxes: inboxes.clone(),
        advertised: config.listeners[0].advertise.filled_from(clients),
        shards: shards.stats.clone(),
        rings: shards.rings,
        max_connections: resources.connections,
        max_partitions: config.max_partitions,
        max_entry_bytes,
        direct_io,
        data_dir: dir.volume.root().into(),
        control_disk_stats: stats,
        ballast,
        expiry,
        observations,
        certificates: certificates.chain(http.certificate()).collect(),
    }));
    security::sasl::warn_of_listeners_without_users(&config, &writer.snapshot().security.users);
    tracing::info!(
        "serving {:?} on {clients} with {} as cluster {}{}",
        dir.volume.root(),
        Plural(resources.shards, "shard"),
        writer.snapshot().cluster_id.escape_debug(),
        http.metrics_url().map(|url| format!(", metrics at {url}")).unwrap_or_default()
    );
    // The catalog's writer calls this after each durable change.
    let publish = async |catalog: Arc<Snapshot>| {
        http.set_catalog(catalog.clone());
        new_catalog.send_replace(catalog.clone());
        shards.publish(catalog).await
    };
    let writing = writer.run(publish, async || shards.remove_deleted().await);
    let services = Services::new(config, catalog);
    let acceptor = Acceptor::new(services, inboxes.clone(), &resources);
    let _ = ready.send(Serving { clients, metrics: http.address, reloads });

    // Serve until told to stop. Then drain the connections, and close the stores.
    let serving = async {
        tokio::select! {
            () = acceptor.run(listeners) => {}
            _ = stop => {}
        }
        http.set_sources(None);
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, acceptor.drain()).await;
    };
    tokio::select! {
        () = serving => {}
        () = writing => {}
        () = observing => {}
        () = backing_up => {}
    }
    Ok(shards.close().await?)
}

/// `reloads` gets the request by which the listener's certificates are reloaded, if it has any.
async fn start_http(
    config: &BrokerConfig,
    sockets: Vec<BoundSocket>,
    volume: &Volume,
    reloads: &mut Vec<Arc<Notify>>,
) -> Result<Rc<HttpServer>, Cause> {
    let is_exposed = sockets.iter().any(BoundSocket::is_exposed);
    let auth = Auth::load::<Cause>(config, volume, is_exposed).await?;
    let tls = auth.tls.as_ref().filter(|_| !sockets.is_empty());
    reloads.extend(tls.map(|tls| tls.reload_requested.clone()));
    Ok(HttpServer::start(sockets.into_iter().map(|socket| socket.listener).collect(), auth))
}

/// Starts the shards' threads, which recover the data directory, and returns once clients may be
/// let in.
async fn start_shards(
    config: &Arc<BrokerConfig>,
    volume: &Volume,
    resources: &Resources,
    launcher: ShardLauncher,
) -> Result<RecoveredBroker, Cause> {
    let disk_bytes = Space::of(volume.root().into()).await.map_or(u64::MAX, |all| all.total_bytes);
    let ballast = config.ballast_bytes.min(disk_bytes / MAX_BALLAST_DIVISOR);
    let Resources { shards, memory_bytes, descriptors, .. } = *resources;
    let shard_descriptors = descriptors.for_segments(0);
    let limits = ResourceLimits { shards, memory_bytes, shard_descriptors, ballast_bytes: ballast };
    let launcher = Arc::new(launcher);
    let launch = |init| launcher.clone().launch(init).map(Some);
    let rng = &mut fastrand::Rng::with_seed(u64::from_le_bytes(security::random()));
    let broker =
        startup::recover(config, volume, Rc::new(SystemClock), limits, launch, rng).await?;
    let inboxes = &broker.shards.inboxes;
    let checked = |shard| inboxes.ask(shard, async |shard| shard.store.first_checked().await);
    join_all((0..shards).map(checked)).await;
    // Leader epochs are taken from the clock. Wait until a restart would get a greater one.
    if broker.writer.snapshot().leader_epoch > 0 {
        tokio::time::sleep(catalog::time_left_in_epoch(broker.started_at, SystemClock.now())).await;
    }
    Ok(broker)
}

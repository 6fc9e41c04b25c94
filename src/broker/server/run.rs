//! The control thread: it starts the shards, accepts connections, writes the catalog, observes
//! traffic for the planner and serves HTTP. No record passes through it.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::task::spawn_local;

use super::error::Cause;
use super::host::Resources;
use super::listener::{Acceptor, BoundListener, BoundSocket, bind};
use super::startup::{self, RecoveredBroker};
use super::{aside_expiry, backups, cluster_id, temporary_storage};
use crate::base::clock::{Clock, SystemClock};
use crate::base::config::BrokerConfig;
use crate::base::metrics::units::Plural;
use crate::broker::api::Services;
use crate::broker::data_dir::DaemonDir;
use crate::broker::http::{Auth, HttpServer, PageSources};
use crate::broker::observer;
use crate::broker::shard::{ResourceLimits, ShardLauncher};
use crate::catalog::{self, Snapshot};
use crate::disk::{Space, Volume};
use crate::security;

/// How long clients get to read their last responses when the broker stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// The ballast takes at most the filesystem's size divided by this, so that a small
/// filesystem is still of use.
const MAX_BALLAST_DIVISOR: u64 = 8;

/// Where the first Kafka listener and the HTTP listener are bound.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub clients: SocketAddr,
    pub metrics: Option<SocketAddr>,
}

/// Runs a broker until `stop` is sent or dropped. It sends to `ready` once clients are being
/// served.
pub async fn run(
    config: BrokerConfig,
    ready: crossbeam_channel::Sender<Addresses>,
    stop: oneshot::Receiver<()>,
) -> Result<(), Cause> {
    let config = Arc::new(config);
    let resources = Resources::decide(&config)?;
    check_before_opening(&config).await?;
    // `dir` holds the lock on the data directory until this function returns.
    let DaemonDir { dir, io_lock, stats, direct_io } = DaemonDir::open(&config.data_dir).await?;

    // The sockets are bound before recovery, so that a taken port fails at once and `/healthz`
    // answers meanwhile.
    let listeners = BoundListener::bind_all(&config).await?;
    let clients = listeners[0].sockets[0].address;
    let http = start_http(&config, &dir.volume).await?;

    let launcher = ShardLauncher { cpus: resources.cpus.clone(), direct_io, io_lock };
    let RecoveredBroker { shards, catalog, writer, ballast, volume, expiry, .. } =
        start_shards(&config, &dir.volume, &resources, launcher).await?;
    let inboxes = &shards.inboxes;

    // Set up the control thread's lasting work. The futures run in the `select!` at the end.
    let (new_catalog, catalogs) = watch::channel(writer.snapshot());
    let (new_users, users) = watch::channel(writer.snapshot().security.users.clone());
    let (observed, observations) = watch::channel(None);
    let interval = config.retention_check_interval;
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
        direct_io,
        data_dir: dir.volume.root().into(),
        control_disk_stats: stats,
        ballast,
        expiry,
        observations,
        certificates: certificates.chain(http.certificate()).collect(),
    }));
    tracing::info!(
        "serving {:?} on {clients} with {} as cluster {}{}",
        dir.volume.root(),
        Plural(resources.shards, "shard"),
        writer.snapshot().cluster_id.escape_debug(),
        http.metrics_url().map(|url| format!(", metrics at {url}")).unwrap_or_default()
    );
    // The catalog's writer calls this after each durable change.
    let writing = writer.run(async |catalog: Arc<Snapshot>| {
        http.set_catalog(catalog.clone());
        new_catalog.send_replace(catalog.clone());
        let users = catalog.security.users.clone();
        let published = shards.publish(catalog).await;
        // Connections recheck their logins only now that every shard has the new users.
        if !Arc::ptr_eq(&new_users.borrow(), &users) {
            new_users.send_replace(users);
        }
        published
    });
    let services = Services::new(config, catalog);
    let acceptor = Acceptor::new(services, users, inboxes.clone(), resources.connections);
    let _ = ready.send(Addresses { clients, metrics: http.address });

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

/// Refuses a data directory that will not last, or that lacks the expected cluster, before anything
/// is created in it.
async fn check_before_opening(config: &BrokerConfig) -> Result<(), Cause> {
    let variables = Vec::from_iter(config.values.kafka_variables());
    if !variables.is_empty() {
        tracing::info!("taking settings from {}", variables.join(", ").escape_debug());
    }
    temporary_storage::check(config)?;
    cluster_id::check_not_missing(config).await
}

async fn start_http(config: &BrokerConfig, volume: &Volume) -> Result<Rc<HttpServer>, Cause> {
    let sockets = match &config.metrics_listen {
        Some(endpoint) => bind(endpoint, "--metrics-listen").await?,
        None => Vec::new(),
    };
    let is_exposed = sockets.iter().any(BoundSocket::is_exposed);
    let auth = Auth::load::<Cause>(config, volume, is_exposed).await?;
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
    let Resources { shards, shard_memory, shard_descriptors, .. } = *resources;
    let limits = ResourceLimits { shards, shard_memory, shard_descriptors, ballast_bytes: ballast };
    let launcher = Arc::new(launcher);
    let launch = |init| launcher.clone().launch(init).map(Some);
    let rng = &mut fastrand::Rng::with_seed(u64::from_le_bytes(security::random()));
    let broker =
        startup::recover(config, volume, Rc::new(SystemClock), limits, launch, rng).await?;
    // Leader epochs are taken from the clock. Wait until a restart would get a greater one.
    if broker.writer.snapshot().leader_epoch > 0 {
        tokio::time::sleep(catalog::time_left_in_epoch(broker.started_at, SystemClock.now())).await;
    }
    Ok(broker)
}

//! The control thread: it starts the shards, accepts connections, writes the catalog, observes
//! traffic for the planner and serves HTTP. No record passes through it.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{oneshot, watch};

use super::aside_expiry::AsideExpiry;
use super::error::Cause;
use super::host::{self, Resources};
use super::listener::{Acceptor, BoundListener, BoundSocket, bind};
use super::startup::{RecoveredBroker, ResourceLimits};
use super::{cluster_id, temporary_storage};
use crate::base::clock::{Clock, SystemClock};
use crate::base::config::{BrokerConfig, METRICS_LISTENER};
use crate::base::metrics::units::Plural;
use crate::broker::api::Services;
use crate::broker::data_dir::DaemonDir;
use crate::broker::http::{self, PageSources};
use crate::broker::observer;
use crate::broker::shard::ShardLauncher;
use crate::catalog;
use crate::disk::Space;

/// How long clients get to read their last responses when the broker stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// The space reserve takes at most the filesystem's size divided by this, so that a small
/// filesystem is still of use.
const MAX_RESERVE_DIVISOR: u64 = 8;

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
    let variables = Vec::from_iter(config.values.kafka_variables());
    if !variables.is_empty() {
        tracing::info!("taking settings from {}", variables.join(", ").escape_debug());
    }
    temporary_storage::check(&config)?;
    cluster_id::check_not_missing(&config).await?;
    // `dir` holds the lock on the data directory until this function returns.
    let DaemonDir { dir, io_lock, stats, direct_io } = DaemonDir::open(&config.data_dir).await?;
    let volume = &dir.volume;
    let path = volume.root();

    // The sockets are bound before recovery, so that a taken port fails at once and `/healthz`
    // answers meanwhile.
    let listeners = BoundListener::bind_all(&config).await?;
    let http_sockets = match &config.metrics_listen {
        Some(endpoint) => bind(endpoint, "--metrics-listen").await?,
        None => Vec::new(),
    };
    let is_exposed = http_sockets.iter().any(BoundSocket::is_exposed);
    let auth = http::Auth::load::<Cause>(&config, volume, is_exposed).await?;
    let names = config.listeners.iter().map(|listener| listener.name.as_str());
    let certificates = (names.zip(listeners.iter().map(|listener| &listener.tls)))
        .chain([(METRICS_LISTENER, &auth.tls)])
        .filter_map(|(name, tls)| Some((name.into(), tls.as_ref()?.expiry.clone())))
        .collect();
    let scheme = if auth.tls.is_some() { "https" } else { "http" };
    let sources = watch::Sender::new(None);
    let metrics = http_sockets.first().map(|socket| socket.address);
    if metrics.is_some() {
        let sockets = http_sockets.into_iter().map(|socket| socket.listener);
        http::serve(sockets, auth, sources.subscribe());
    }

    // Start the shards, and recover the data directory.
    let launcher = Arc::new(ShardLauncher { cpus: resources.cpus, direct_io, io_lock });
    let disk_bytes = Space::of(path.into()).await.map_or(u64::MAX, |space| space.total_bytes);
    let limits = ResourceLimits {
        shards: resources.shards,
        shard_memory: resources.shard_memory,
        shard_descriptors: resources.shard_descriptors,
        reserve_bytes: config.ballast_bytes.min(disk_bytes / MAX_RESERVE_DIVISOR),
    };
    let launch = move |init| launcher.clone().launch(init).map(Some);
    let mut rng = host::random_source();
    let RecoveredBroker { shards, catalog, writer, reserve, volume, expiry, started_at } =
        RecoveredBroker::start(&config, (volume, Rc::new(SystemClock)), limits, launch, &mut rng)
            .await?;
    let snapshot = writer.snapshot();
    // Leader epochs are taken from the clock. Wait until a restart would get a greater one.
    if snapshot.leader_epoch > 0 {
        tokio::time::sleep(catalog::time_left_in_epoch(started_at, SystemClock.now())).await;
    }
    let cluster_id = snapshot.cluster_id.escape_debug().to_string();

    // Set up the control thread's lasting work. The futures run in the `select!` at the end.
    let inboxes = shards.inboxes.clone();
    let clients = listeners[0].sockets[0].address;
    let (catalogs, catalog_feed) = watch::channel(snapshot.clone());
    let (found, observations) = watch::channel(None);
    let (new_users, users) = watch::channel(snapshot.security.users.clone());
    let aside = AsideExpiry {
        volume: volume.clone(),
        catalog: catalog.clone(),
        expiry: expiry.clone(),
        clock: Rc::new(SystemClock),
    };
    tokio::task::spawn_local(aside.run(config.retention_check_interval));
    let backing_up = super::backups::serve(volume.clone(), inboxes.clone(), catalog_feed.clone());
    let observing = observer::run(config.planner, volume, inboxes.clone(), catalog_feed, found);
    sources.send_replace(Some(PageSources {
        config: config.metrics,
        catalog: snapshot,
        inboxes: inboxes.clone(),
        advertised: config.listeners[0].advertise.filled_from(clients),
        shards: shards.stats.clone(),
        rings: shards.rings,
        max_connections: resources.connections,
        direct_io,
        data_dir: path.into(),
        control_disk_stats: stats,
        reserve,
        expiry,
        observations,
        certificates,
    }));
    // The catalog's writer calls this after each durable change.
    let writing = writer.run(async |catalog: Arc<catalog::Snapshot>| {
        sources.send_modify(|ready| {
            ready.iter_mut().for_each(|ready| ready.catalog = catalog.clone())
        });
        catalogs.send_replace(catalog.clone());
        let users = catalog.security.users.clone();
        let published = shards.publish(catalog).await;
        // Connections recheck their logins only now that every shard has the new users.
        if !Arc::ptr_eq(&new_users.borrow(), &users) {
            new_users.send_replace(users);
        }
        published
    });
    let services = Services { config, catalog, buckets: Arc::default() };
    let acceptor = Acceptor::new(services, users, inboxes, resources.connections);
    let metrics_note = metrics.map(|at| format!(", metrics at {scheme}://{at}/metrics"));
    tracing::info!(
        "serving {path:?} on {clients} with {} as cluster {cluster_id}{}",
        Plural(resources.shards, "shard"),
        metrics_note.unwrap_or_default()
    );
    let _ = ready.send(Addresses { clients, metrics });

    // Serve until told to stop. Then drain the connections, and close the stores.
    let serving = async {
        let accepting = listeners.into_iter().map(|listener| acceptor.run(listener));
        tokio::select! {
            _ = join_all(accepting) => {}
            _ = stop => {}
        }
        sources.send_replace(None);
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

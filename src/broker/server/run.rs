//! The control thread: it starts the shards, accepts connections, writes the catalog, observes
//! traffic for the planner and serves HTTP. No record passes through it.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{oneshot, watch};

use super::aside::AsideExpiry;
use super::core::{Allowance, Core};
use super::data_dir::DataDir;
use super::error::Cause;
use super::host::{self, Resources};
use super::listener::{Acceptor, BoundListener, Socket, bind};
use super::{identity, permanence};
use crate::base::clock::{Clock, SystemClock};
use crate::base::config::{BrokerConfig, METRICS_LISTENER};
use crate::base::metrics::units::Many;
use crate::broker::api::Services;
use crate::broker::http::{self, Sources};
use crate::broker::observer;
use crate::broker::shard::Hardware;
use crate::catalog;
use crate::disk::Space;
use crate::security::tls::Renewing;

/// How long clients get to take their last answers.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);
/// Of the filesystem, so that a small one is still of use.
const MOST_BALLAST_ONE_IN: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub clients: SocketAddr,
    pub metrics: Option<SocketAddr>,
}

/// Runs a broker until `stop` is sent or dropped.
pub async fn run(
    config: BrokerConfig,
    ready: impl FnOnce(Addresses),
    stop: oneshot::Receiver<()>,
) -> Result<(), Cause> {
    let (config, mut rng) = (Arc::new(config), host::random_source());
    let resources = Resources::decide(&config)?;
    let variables = Vec::from_iter(config.values.kafka_variables());
    if !variables.is_empty() {
        tracing::info!("taking settings from {}", variables.join(", ").escape_debug());
    }
    permanence::check(&config)?;
    identity::check_not_missing(&config).await?;
    let (data_dir, io_lock) = DataDir::open(&config).await?;
    let DataDir { volume, path, direct_io, .. } = &data_dir;

    // Bound before recovery, so that a taken port fails at once and `/healthz` answers meanwhile.
    let doors = BoundListener::open_all(&config).await?;
    let http_sockets = match &config.metrics_listen {
        Some(endpoint) => bind(endpoint, "--metrics-listen").await?,
        None => Vec::new(),
    };
    let is_exposed = http_sockets.iter().any(Socket::is_exposed);
    let lock = http::Lock::load::<Cause>(&config, volume, is_exposed).await?;
    let expiry =
        |(name, tls): (&str, &Option<Renewing>)| Some((name.into(), tls.as_ref()?.expiry.clone()));
    let with_tls = doors.iter().map(|it| (config.listeners[it.index].name.as_str(), &it.tls));
    let certificates = with_tls.chain([(METRICS_LISTENER, &lock.tls)]).filter_map(expiry).collect();
    let scheme = if lock.tls.is_some() { "https" } else { "http" };
    let (sources, metrics_sources) = watch::channel(None);
    let metrics = http_sockets.first().map(|socket| socket.address);
    if metrics.is_some() {
        http::serve(http_sockets.into_iter().map(|socket| socket.listener), lock, metrics_sources);
    }

    let hardware = Arc::new(Hardware { cpus: resources.cpus, direct_io: *direct_io, io_lock });
    let disk_bytes = Space::of(path.clone()).await.map_or(u64::MAX, |it| it.total_bytes);
    let allowance = Allowance {
        shards: resources.shards,
        memory_each: resources.memory_each,
        descriptors_each: resources.descriptors_each,
        ballast_bytes: config.ballast_bytes.min(disk_bytes / MOST_BALLAST_ONE_IN),
    };
    let launch = move |seat| hardware.launch(seat).map(Some);
    let Core { fleet, catalog, writer, ballast, volume, expiry, started_at } =
        Core::start(&config, (volume, Rc::new(SystemClock)), allowance, launch, &mut rng).await?;
    let snapshot = writer.snapshot();
    if snapshot.leader_epoch > 0 {
        tokio::time::sleep(catalog::time_left_in_epoch(started_at, SystemClock.now())).await;
    }
    let cluster_id = snapshot.cluster_id.escape_debug().to_string();

    let (clients, advertise) = (doors[0].sockets[0].address, &config.listeners[0].advertise);
    let (catalogs, observed_catalog) = watch::channel(snapshot.clone());
    let (found, findings) = watch::channel(None);
    let (new_users, users) = watch::channel(snapshot.policy.users.clone());
    let aside = AsideExpiry {
        volume: volume.clone(),
        catalog: catalog.clone(),
        expiry: expiry.clone(),
        clock: Rc::new(SystemClock),
    };
    tokio::task::spawn_local(aside.run(config.retention_check_interval));
    let backing_up = super::backups::attend(volume.clone(), fleet.inboxes.clone());
    let observed = (volume, fleet.inboxes.clone());
    let observing = observer::run(config.planner, observed, observed_catalog, found);
    sources.send_replace(Some(Sources {
        config: config.metrics,
        catalog: snapshot,
        inboxes: fleet.inboxes.clone(),
        advertised: advertise.filled_from(clients),
        shards: fleet.gauges.clone(),
        rings: fleet.rings,
        max_connections: resources.connections,
        direct_io: *direct_io,
        data_dir: path.clone(),
        control_disk: data_dir.stats.clone(),
        ballast,
        expiry,
        findings,
        certificates,
    }));
    let writing = writer.run(async |catalog: Arc<catalog::Snapshot>| {
        sources.send_modify(|it| it.iter_mut().for_each(|it| it.catalog = catalog.clone()));
        catalogs.send_replace(catalog.clone());
        let users = catalog.policy.users.clone();
        let published = fleet.publish(catalog).await;
        if !Arc::ptr_eq(&new_users.borrow(), &users) {
            new_users.send_replace(users);
        }
        published
    });
    let services = Services { config, catalog, buckets: Arc::default() };
    let acceptor = Acceptor::new(services, users, fleet.inboxes.clone(), resources.connections);
    let metrics_note = metrics.map(|it| format!(", metrics at {scheme}://{it}/metrics"));
    tracing::info!(
        "serving {path:?} on {clients} with {} as cluster {cluster_id}{}",
        Many(resources.shards, "shard"),
        metrics_note.unwrap_or_default()
    );
    ready(Addresses { clients, metrics });

    let serving = async {
        let accepting = doors.into_iter().map(|door| acceptor.attend(door));
        tokio::select! {
            _ = join_all(accepting) => {}
            _ = stop => {}
        }
        sources.send_replace(None);
        let _ = tokio::time::timeout(DRAIN_PATIENCE, acceptor.drain()).await;
    };
    tokio::select! {
        () = serving => {}
        () = writing => {}
        () = observing => {}
        () = backing_up => {}
    }
    Ok(fleet.close().await?)
}

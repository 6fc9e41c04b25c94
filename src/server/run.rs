//! The control thread: it starts the shards, accepts connections, writes the catalog, observes
//! traffic for the planner and serves HTTP. No record passes through it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_local;

use super::data_dir::DataDir;
use super::error::Cause;
use super::host::{self, Resources};
use super::listener::{Acceptor, bind};
use crate::catalog;
use crate::config::BrokerConfig;
use crate::http::{self, Sources};
use crate::metrics::units::Many;
use crate::observer;
use crate::shard::{Fleet, Plan};
use crate::storage::layout::{self, Run};

/// How long clients get to take their last answers.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);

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
    let (data_dir, io_lock) = DataDir::open(&config, &mut rng).await?;
    let DataDir { volume, path, direct_io, .. } = &data_dir;

    // Bound before recovery, so that a taken port fails at once and `/healthz` answers meanwhile.
    let mut sockets = Vec::new();
    for listener in &config.listeners {
        let bound = bind(&listener.bind, "--listen").await?;
        sockets.extend(bound.into_iter().map(|socket| (socket, listener.advertise.clone())));
    }
    let (sources, metrics_sources) = watch::channel(None);
    let mut metrics = None;
    if let Some(endpoint) = &config.metrics_listen {
        let bound = bind(endpoint, "--metrics-listen").await?;
        metrics = bound.first().map(|socket| socket.address);
        http::serve(bound.into_iter().map(|socket| socket.listener), metrics_sources);
    }

    let last_run = Run::last(volume).await?;
    let (writer, catalog) = catalog::Writer::open(volume, config.clone(), rng.fork()).await?;
    let snapshot = writer.snapshot();
    if config.node_id.is_some_and(|id| id != snapshot.node_id) {
        let key = if config.values.given("node.id").is_some() { "node.id" } else { "broker.id" };
        let problem = format!("differs from {}, which {path:?} was made with", snapshot.node_id);
        return Err(config.values.error(key, problem).into());
    }
    let plan = Plan {
        config: config.clone(),
        catalog: snapshot.clone(),
        data_dir: path.clone(),
        last_run,
        shards: resources.shards,
        cpus: resources.cpus,
        memory_each: resources.memory_each,
        descriptors_each: resources.descriptors_each,
        direct_io: *direct_io,
        io_lock,
    };
    let fleet = Fleet::start(plan, volume, &mut rng).await?;

    let (clients, advertise) = (sockets[0].0.address, &sockets[0].1);
    let (catalogs, observed_catalog) = watch::channel(snapshot.clone());
    let (found, findings) = watch::channel(None);
    let observed = (volume.clone(), fleet.inboxes.clone());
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
        findings,
    }));
    let writing = writer.run(async |catalog: Arc<catalog::Snapshot>| {
        sources.send_modify(|it| it.iter_mut().for_each(|it| it.catalog = catalog.clone()));
        catalogs.send_replace(catalog.clone());
        fleet.publish(catalog).await
    });
    let trash_volume = volume.clone();
    spawn_local(async move {
        layout::empty_trash(&trash_volume).await.unwrap_or_else(|error| tracing::warn!("{error}"));
    });
    let acceptor = Acceptor::new(config, catalog, fleet.inboxes.clone(), resources.connections);
    let metrics_note = metrics.map(|it| format!(", metrics at http://{it}/metrics"));
    tracing::info!(
        "serving {path:?} on {clients} with {}{}",
        Many(resources.shards, "shard"),
        metrics_note.unwrap_or_default()
    );
    ready(Addresses { clients, metrics });

    let serving = async {
        let accepting = sockets.into_iter().map(|(it, advertise)| acceptor.accept(it, advertise));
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
    }
    Ok(fleet.close().await?)
}

//! A broker without its sockets: the catalog and the shards. The simulator starts this too.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;

use tokio::task::spawn_local;

use super::error::Cause;
use super::identity;
use crate::base::Timestamp;
use crate::base::clock::Clock;
use crate::base::config::BrokerConfig;
use crate::base::expiry::{ExpiryClock, Moment};
use crate::broker::shard::{Plan, ShardInit, ShardSet};
use crate::catalog::{self, Catalog};
use crate::disk::{Ballast, SpacePriority, Volume};
use crate::storage::layout::{self, Run};

/// What the broker may use of the machine.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub shards: usize,
    pub memory_each: usize,
    pub descriptors_each: usize,
    pub ballast_bytes: u64,
}

pub struct Core {
    pub fleet: ShardSet,
    pub catalog: Catalog,
    /// The caller runs it, and has it publish to the fleet.
    pub writer: catalog::Writer,
    pub ballast: Arc<Ballast>,
    /// The caller's, drawing on the ballast.
    pub volume: Volume,
    pub expiry: Arc<ExpiryClock>,
    /// The time from which this run's leader epoch was taken.
    pub started_at: Timestamp,
}

pub async fn format_if_new(
    volume: &Volume,
    config: &BrokerConfig,
    rng: &mut fastrand::Rng,
) -> Result<(), Cause> {
    if !layout::is_formatted(volume).await? {
        layout::format(volume).await?;
        catalog::Writer::format(volume, config, rng).await?;
        layout::mark_formatted(volume).await?;
    }
    Ok(())
}

impl Core {
    /// Formats the directory if it is new, and recovers it. The caller has locked it.
    pub async fn start(
        config: &Arc<BrokerConfig>,
        (volume, clock): (&Volume, Rc<dyn Clock>),
        Allowance { shards, memory_each, descriptors_each, ballast_bytes }: Allowance,
        launch: impl Fn(ShardInit) -> io::Result<Option<JoinHandle<()>>>,
        rng: &mut fastrand::Rng,
    ) -> Result<Self, Cause> {
        let started_at = clock.now();
        format_if_new(volume, config, rng).await?;
        let ballast = Arc::new(Ballast::new(layout::BALLAST, ballast_bytes));
        let volume = volume.with(SpacePriority::Vital).drawing_on(ballast.clone());
        let last_run = Run::last(&volume).await?;
        ballast.top_up(&volume).await;

        let (mut writer, catalog) =
            catalog::Writer::open(&volume, config.clone(), rng.fork()).await?;
        if let Some(node_id) = config.node_id.filter(|_| last_run.number == 0) {
            // `sapwood user add` may have made the directory, without knowing the settings.
            writer.change_unpublished(|draft| draft.renumber_unused_node(node_id)).await?;
        }
        identity::establish(config, &mut writer, last_run).await?;
        let (snapshot, data_dir) = (writer.snapshot(), volume.root().to_owned());
        if config.node_id.is_some_and(|id| id != snapshot.node_id) {
            let key =
                if config.values.given("node.id").is_some() { "node.id" } else { "broker.id" };
            let problem =
                format!("differs from {}, which {data_dir:?} was made with", snapshot.node_id);
            return Err(config.values.error(key, problem).into());
        }
        layout::upgrade_format(&volume).await?;
        let is_first_run = last_run.number == 0;
        let now = Moment::of(&*clock);
        writer.change_unpublished(|draft| draft.prepare_expiry(is_first_run, now)).await?;
        let snapshot = writer.snapshot();
        let expiry = Arc::new(ExpiryClock::new(snapshot.expiry, now));
        let config = Arc::new(config.inheriting(&snapshot.inherited)?);
        let plan = Plan {
            config: config.clone(),
            catalog: snapshot,
            data_dir,
            last_run,
            shards,
            memory_each,
            descriptors_each,
            ballast: ballast.clone(),
            expiry: expiry.clone(),
        };
        let begin_epoch = async |logs| {
            let run = (is_first_run, started_at);
            writer.change_unpublished(|draft| draft.start(&config, run, &logs)).await?;
            Ok(writer.snapshot())
        };
        let fleet = ShardSet::start(plan, launch, begin_epoch, &volume, rng).await?;
        spawn_local(super::expiry::watch_clock(expiry.clone(), clock, catalog.clone()));

        let (own_volume, own_ballast) = (volume.clone(), ballast.clone());
        spawn_local(async move { own_ballast.top_up_forever(&own_volume).await });
        let own_volume = volume.clone();
        spawn_local(async move {
            layout::empty_trash(&own_volume)
                .await
                .unwrap_or_else(|error| tracing::warn!("{error}"));
        });
        Ok(Self { fleet, catalog, writer, ballast, volume, expiry, started_at })
    }
}

//! The part of start-up that needs no sockets: it opens the catalog, and has the shards recover
//! their partitions. The daemon calls it from `run.rs`, and the simulator calls it on a simulated
//! disk.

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
use crate::base::expiry::{ClockReading, ExpiryClock};
use crate::broker::data_dir::format_if_new;
use crate::broker::shard::{ResourceLimits, ShardInit, ShardSet, StartupPlan};
use crate::catalog::{Catalog, CatalogWriter, Start};
use crate::disk::{Ballast, DiskError, Entry, SpacePriority, Volume};
use crate::storage::layout::{self, Run};

/// A broker that has recovered, and has no sockets yet.
pub struct RecoveredBroker {
    pub shards: ShardSet,
    pub catalog: Catalog,
    /// The catalog's writer. The caller runs it, and has it publish each change to the shards.
    pub writer: CatalogWriter,
    pub ballast: Arc<Ballast>,
    /// The data directory, which draws on `ballast` when the disk is full.
    pub volume: Volume,
    pub expiry: Arc<ExpiryClock>,
    /// The time from which this run's leader epoch was taken.
    pub started_at: Timestamp,
}

/// Formats the data directory if it is new, and recovers it. The caller has locked it.
///
/// `launch` runs one shard, as [`ShardSet::start`] describes.
pub async fn recover(
    config: &Arc<BrokerConfig>,
    volume: &Volume,
    clock: Rc<dyn Clock>,
    limits: ResourceLimits,
    launch: impl Fn(ShardInit) -> io::Result<Option<JoinHandle<()>>>,
    rng: &mut fastrand::Rng,
) -> Result<RecoveredBroker, Cause> {
    let started_at = clock.now();
    format_if_new(volume, config, rng).await?;
    let ballast = Arc::new(Ballast::new(layout::BALLAST, limits.ballast_bytes));
    let volume = volume.with_priority(SpacePriority::Critical).with_ballast(ballast.clone());
    let last_run = Run::last(&volume).await?;
    let is_first_run = last_run.number == 0;
    ballast.top_up(&volume).await;

    // Read the catalog, and check that the directory belongs to this node.
    let (mut writer, catalog) = CatalogWriter::open(&volume, config.clone(), rng.fork()).await?;
    identity::establish(config, &mut writer, last_run).await?;
    layout::upgrade_format(&volume).await?;

    // Decide how much of the downtime counts towards expiry, before anything can expire.
    let now = ClockReading::of(&*clock);
    writer.change_unpublished(|draft| draft.prepare_expiry(is_first_run, now)).await?;
    let snapshot = writer.snapshot();
    let expiry = Arc::new(ExpiryClock::new(snapshot.expiry, now));

    // Start the shards, which recover the partitions.
    let config = Arc::new(config.inheriting(&snapshot.inherited_settings)?);
    let plan = StartupPlan {
        config: config.clone(),
        catalog: snapshot,
        data_dir: volume.root().to_owned(),
        last_run,
        limits,
        ballast: ballast.clone(),
        expiry: expiry.clone(),
    };
    let begin_epoch = async |logs| {
        let start = Start { config: &config, is_first_run, at: started_at, logs };
        writer.change_unpublished(|draft| draft.record_start(start)).await?;
        Ok(writer.snapshot())
    };
    let shards = ShardSet::start(plan, launch, begin_epoch, &volume, rng).await?;

    spawn_local(super::expiry::watch_clock(expiry.clone(), clock, catalog.clone()));
    spawn_local(ballast.clone().top_up_forever(volume.clone()));
    // The trash is listed before any request is served, since a backup keeps its links there.
    let trash = volume.list_if_exists(layout::TRASH_DIR).await;
    spawn_local(empty_trash(volume.clone(), trash));
    Ok(RecoveredBroker { shards, catalog, writer, ballast, volume, expiry, started_at })
}

/// Removes the deleted partitions and compaction's spill files that earlier runs left behind.
async fn empty_trash(volume: Volume, trash: Result<Vec<Entry>, DiskError>) {
    let emptied = async {
        for Entry { name, len } in trash? {
            let path = format!("{}/{name}", layout::TRASH_DIR);
            if len.is_some() {
                volume.remove(&path).await
            } else {
                volume.remove_dir(&path).await
            }?;
        }
        Ok(())
    };
    emptied.await.unwrap_or_else(|error: DiskError| tracing::warn!("{error}"));
}

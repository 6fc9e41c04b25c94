//! `/metrics`. A scrape first gathers what is not in a counter, such as lag and free space. It then
//! writes the page on a thread of low priority, where it delays no client.

use std::path::PathBuf;
use std::sync::Arc;

use prometheus::TextEncoder;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use tokio::sync::watch;
use tokio::time::timeout;

use super::lag::{self, Detail};
use super::page::Page;
use super::{
    HttpError, broker, groups, internal_error, partitions, planner, requests, security,
    transactions,
};
use crate::base::config::{Endpoint, MetricsConfig};
use crate::base::expiry::ExpiryClock;
use crate::base::memory::Memory;
use crate::base::metrics::{Count, DiskStats, ShardStats};
use crate::base::worker::{Priority, Worker};
use crate::broker::observer::Observations;
use crate::broker::shard::Inboxes;
use crate::catalog::Snapshot;
use crate::disk::{Space, SpaceReserve};

/// The parts of a running broker from which the HTTP pages are made.
#[derive(Clone)]
pub struct PageSources {
    pub config: MetricsConfig,
    pub catalog: Arc<Snapshot>,
    pub inboxes: Inboxes,
    /// The address that clients of the first listener are told.
    pub advertised: Endpoint,
    /// Each shard's counters and memory budgets.
    pub shards: Vec<(Arc<ShardStats>, Memory)>,
    /// How many of the shards have a ring.
    pub rings: usize,
    pub max_connections: usize,
    pub direct_io: bool,
    pub data_dir: PathBuf,
    /// The counters of the control thread's own file I/O, such as the catalog's.
    pub control_disk_stats: Arc<DiskStats>,
    pub reserve: Arc<SpaceReserve>,
    pub expiry: Arc<ExpiryClock>,
    pub observations: watch::Receiver<Option<Arc<Observations>>>,
    /// The name of each listener that has a certificate, and when that expires, in Unix seconds.
    pub certificates: Vec<(String, Arc<Count>)>,
}

impl PageSources {
    /// Makes the page of metrics. Whatever a stuck disk or shard has not answered in time is left
    /// out.
    pub async fn scrape(self, gzip: bool) -> Result<Vec<u8>, HttpError> {
        let (survey, space, observations) = tokio::join!(
            lag::survey(&self.inboxes, &self.catalog, Detail::Metrics),
            timeout(Inboxes::SURVEY_TIMEOUT, Space::of(self.data_dir.clone())),
            self.observations()
        );
        let observations = observations.unwrap_or_default();
        let make = move || {
            let mut page = Page::new(gzip);
            broker::add_to(&mut page, &self, space.ok().and_then(Result::ok));
            requests::add_to(&mut page, &self);
            security::add_to(&mut page, &self);
            transactions::add_to(&mut page, &self);
            let process = ProcessCollector::for_self().collect();
            page.add_text(&TextEncoder::new().encode_to_string(&process).unwrap_or_default());
            partitions::add_to(&mut page, &self.catalog, self.config);
            planner::add_to(&mut page, &self.catalog, &survey, &observations);
            groups::add_to(&mut page, &survey, &observations, self.config);
            page.finish()
        };
        in_the_background(make).await
    }

    /// The observer's latest results. Just after start-up it may still be reading its history, so
    /// this waits a little, and then returns `None`.
    pub(super) async fn observations(&self) -> Option<Arc<Observations>> {
        let mut observations = self.observations.clone();
        let first = timeout(Inboxes::SURVEY_TIMEOUT, observations.wait_for(Option::is_some));
        first.await.ok()?.ok()?.clone()
    }

    /// Each shard's counters.
    pub fn stats(&self) -> impl Iterator<Item = &ShardStats> + Clone {
        self.shards.iter().map(|(stats, _)| &**stats)
    }

    /// One counter, summed over the shards.
    pub fn total(&self, count: fn(&ShardStats) -> &Count) -> u64 {
        self.stats().map(|stats| count(stats).get()).sum()
    }
}

/// Makes a page at low priority. Each page gets a new thread, so an idle broker keeps none for
/// this.
pub async fn in_the_background(
    make: impl FnOnce() -> Vec<u8> + Send + 'static,
) -> Result<Vec<u8>, HttpError> {
    Ok(Worker::start("scrape", Priority::Low).map_err(internal_error)?.execute(make).await)
}

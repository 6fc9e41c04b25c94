//! One scrape: gathering what is not in a counter, then making the page where it delays nobody.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use prometheus::TextEncoder;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use tokio::sync::watch;
use tokio::time::timeout;

use super::lag::{self, Detail};
use super::page::Page;
use super::{broker, groups, partitions, planner, requests, security, transactions};
use crate::base::config::{Endpoint, MetricsConfig};
use crate::base::expiry::ExpiryClock;
use crate::base::memory::Memory;
use crate::base::metrics::{Count, DiskStats, ShardStats};
use crate::base::worker::{Priority, Worker};
use crate::broker::observer::Findings;
use crate::broker::shard::Inboxes;
use crate::catalog::Snapshot;
use crate::disk::{Space, SpaceReserve};

#[derive(Clone)]
pub struct Sources {
    pub config: MetricsConfig,
    pub catalog: Arc<Snapshot>,
    pub inboxes: Inboxes,
    pub advertised: Endpoint,
    pub shards: Vec<(Arc<ShardStats>, Memory)>,
    /// How many of the shards have a ring.
    pub rings: usize,
    pub max_connections: usize,
    pub direct_io: bool,
    pub data_dir: PathBuf,
    /// Of the catalog's files.
    pub control_disk: Arc<DiskStats>,
    pub reserve: Arc<SpaceReserve>,
    pub expiry: Arc<ExpiryClock>,
    pub findings: watch::Receiver<Option<Arc<Findings>>>,
    /// Each listener that has one, and when it expires.
    pub certificates: Vec<(String, Arc<Count>)>,
}

impl Sources {
    /// What a stuck disk or shard has not told in time is left out, and the page is still made.
    pub async fn scrape(self, gzip: bool) -> io::Result<Vec<u8>> {
        let (survey, space, findings) = tokio::join!(
            lag::survey(&self.inboxes, &self.catalog, Detail::Metrics),
            timeout(Inboxes::SURVEY_TIMEOUT, Space::of(self.data_dir.clone())),
            self.findings()
        );
        let (space, findings) = (space.ok().and_then(Result::ok), findings.unwrap_or_default());
        let making = in_the_background(move || {
            let mut page = Page::new(gzip);
            broker::add_to(&mut page, &self, space);
            requests::add_to(&mut page, &self);
            security::add_to(&mut page, &self);
            transactions::add_to(&mut page, &self);
            let process =
                TextEncoder::new().encode_to_string(&ProcessCollector::for_self().collect());
            page.add_text(&process.unwrap_or_default());
            partitions::add_to(&mut page, &self.catalog, self.config);
            planner::add_to(&mut page, &self.catalog, &survey, &findings);
            groups::add_to(&mut page, &survey, &findings, self.config);
            page.finish()
        });
        making.await
    }

    /// Just after start-up, they may take a moment to be read.
    pub(super) async fn findings(&self) -> Option<Arc<Findings>> {
        let mut findings = self.findings.clone();
        timeout(Inboxes::SURVEY_TIMEOUT, findings.wait_for(Option::is_some))
            .await
            .ok()?
            .ok()?
            .clone()
    }

    pub fn stats(&self) -> impl Iterator<Item = &ShardStats> + Clone {
        self.shards.iter().map(|(stats, _)| &**stats)
    }
}

/// Makes a page at low priority. Each page gets a new thread, so an idle broker keeps none for this.
pub async fn in_the_background(
    make: impl FnOnce() -> Vec<u8> + Send + 'static,
) -> io::Result<Vec<u8>> {
    Ok(Worker::start("scrape", Priority::Low)?.execute(make).await)
}

//! One scrape: gathering what is not in a counter, then making the page where it delays nobody.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use prometheus::TextEncoder;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::page::Page;
use super::{broker, groups, lag, partitions, requests};
use crate::catalog::Snapshot;
use crate::config::{Endpoint, MetricsConfig};
use crate::disk::Space;
use crate::memory::Memory;
use crate::metrics::{DiskStats, ShardStats};
use crate::shard::Inboxes;

/// What a stuck disk or shard has not told by then is left out, and the page is still sent.
pub const PATIENCE: Duration = Duration::from_secs(2);
/// It shares a CPU with a shard, and gets a tenth of it while both want all.
const NICENESS: i32 = 10;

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
}

impl Sources {
    pub async fn scrape(self, gzip: bool) -> io::Result<Vec<u8>> {
        let (survey, space) = tokio::join!(
            lag::survey(&self.inboxes, &self.catalog),
            timeout(PATIENCE, Space::of(self.data_dir.clone()))
        );
        let space = space.ok().and_then(Result::ok);
        let (made, page) = oneshot::channel();
        // A thread of its own, since one that has lowered its priority cannot raise it again.
        std::thread::Builder::new().name("scrape".into()).spawn(move || {
            let _ = rustix::process::nice(NICENESS);
            let mut page = Page::new(gzip);
            broker::add_to(&mut page, &self, space);
            requests::add_to(&mut page, &self);
            let process =
                TextEncoder::new().encode_to_string(&ProcessCollector::for_self().collect());
            page.add_text(&process.unwrap_or_default());
            partitions::add_to(&mut page, &self.catalog, self.config);
            groups::add_to(&mut page, &survey, self.config);
            let _ = made.send(page.finish());
        })?;
        page.await.map_err(io::Error::other)
    }

    pub fn stats(&self) -> impl Iterator<Item = &ShardStats> + Clone {
        self.shards.iter().map(|(stats, _)| &**stats)
    }
}

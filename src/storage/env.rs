//! What a shard gives its storage to work with.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::FormerProducers;
use crate::base::Timestamp;
use crate::base::clock::Clock;
use crate::base::expiry::{ExpiryClock, ExpiryTime};
use crate::base::memory::Memory;
use crate::base::metrics::ShardStats;
use crate::base::worker::Worker;
use crate::disk::Volume;

#[derive(Clone)]
pub struct Env {
    pub volume: Volume,
    pub clock: Rc<dyn Clock>,
    pub expiry: Arc<ExpiryClock>,
    pub memory: Memory,
    pub stats: Arc<ShardStats>,
    pub journal_bytes: u64,
    /// The most that segments and indexes may have open.
    pub descriptors: usize,
    pub producer_expiry_ms: i64,
    pub former_producers: Arc<FormerProducers>,
    pub retention_check_interval: Duration,
    /// `None` turns compaction off.
    pub cleaner_backoff: Option<Duration>,
    pub max_expanded_bytes: usize,
    pub worker: Worker,
}

impl Env {
    /// For dating what is written now.
    pub fn date(&self) -> Timestamp {
        self.expiry.date(&*self.clock)
    }

    pub(super) fn expiry_time(&self) -> ExpiryTime {
        self.expiry.now(&*self.clock)
    }
}

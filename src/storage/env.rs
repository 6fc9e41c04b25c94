//! What a shard gives its storage to work with: a disk, clocks, memory and settings.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::log::{FormerProducers, ProducerLimit};
use crate::base::Timestamp;
use crate::base::clock::Clock;
use crate::base::expiry::{ExpiryClock, ExpiryTime};
use crate::base::memory::Memory;
use crate::base::metrics::ShardStats;
use crate::base::worker::Worker;
use crate::disk::Volume;

#[derive(Clone)]
pub struct StoreEnv {
    /// The data directory.
    pub volume: Volume,
    pub clock: Rc<dyn Clock>,
    pub expiry: Arc<ExpiryClock>,
    pub memory: Memory,
    pub stats: Arc<ShardStats>,
    /// The most disk space that the shard's journal may take.
    pub journal_bytes: u64,
    /// The most file descriptors that segments and indexes may have open.
    pub descriptors: usize,
    pub producer_expiry_ms: i64,
    pub producer_limit: Arc<ProducerLimit>,
    pub former_producers: Arc<FormerProducers>,
    pub retention_check_interval: Duration,
    /// The pause between rounds of compaction. `None` turns compaction off.
    pub cleaner_backoff: Option<Duration>,
    /// The thread on which compaction decompresses and filters records.
    pub worker: Worker,
}

impl StoreEnv {
    /// The append time of what is written now, which the code calls its *date*. Rolls, retention
    /// and lag go by it. It is the wall clock's time, except just after that has been set back: see
    /// [`ExpiryClock::date`].
    pub fn date(&self) -> Timestamp {
        self.expiry.date(&*self.clock)
    }

    /// The time to compare those dates with, when deciding what has expired.
    pub(super) fn expiry_time(&self) -> ExpiryTime {
        self.expiry.now(&*self.clock)
    }
}

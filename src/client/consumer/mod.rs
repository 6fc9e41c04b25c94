//! A consumer that reads the partitions of one topic that it is assigned. It knows nothing of
//! groups.
//!
//! The `Fetcher` keeps a call in flight to each leader, and fills a `Buffer`, from which a poll
//! visits records. Each partition has a `Cursor`, and fails and recovers on its own.

mod buffer;
mod calls;
mod cursor;
mod epochs;
mod fetcher;
mod selection;
mod survey;
mod window;

use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::timeout;

use self::buffer::Allowance;
pub use self::epochs::ReadEpochs;
use self::fetcher::Fetcher;
use self::selection::Selection;
pub use self::selection::{Start, Until};
use super::leaders::Leaders;
use super::routes::Routes;
use super::{Cluster, Offsets, Result};
use crate::kafka::format::batch::Header;
use crate::kafka::format::record::Record;

/// A poll stops after about this many bytes of records, so that what its caller makes of them is
/// still in the processor's cache when it is used.
const POLL_BYTES: usize = 512 << 10;
/// The longest that an assignment waits for a leader that does not answer.
const ASSIGN_WAIT: Duration = Duration::from_secs(2);

pub struct Consumer {
    fetcher: Fetcher,
}

impl Consumer {
    /// Finds the topic's leaders. With `stops_at_end`, the consumer reads only what a partition
    /// holds at the time when it is assigned.
    pub async fn connect(
        cluster: Cluster,
        topic: String,
        start: Start,
        stops_at_end: bool,
    ) -> Result<Self> {
        let routes = Routes::new(Leaders::find(cluster, topic, false).await?);
        let selection = Selection {
            start,
            stops_at_end,
            until: None,
            is_read_committed: false,
            is_highest_first: false,
        };
        Ok(Self { fetcher: Fetcher::new(routes, selection) })
    }

    /// Leaves out aborted records, and takes a log to end at its first open transaction.
    pub fn read_committed(&mut self) {
        self.fetcher.selection.is_read_committed = true;
    }

    /// Begins with the highest partition of each leader, and not the lowest.
    pub fn read_highest_first(&mut self) {
        self.fetcher.selection.is_highest_first = true;
    }

    /// Ends at a time. This must come before the first assignment.
    pub fn read_until(&mut self, until: Until) {
        self.fetcher.selection.until = Some(until);
    }

    /// Assigns one partition, or all of them if that is `None`. This is for a consumer without a
    /// group.
    pub async fn assign_one_or_all(&mut self, partition: Option<i32>) -> Result<()> {
        self.fetcher.assign_one_or_all(partition)?;
        self.find_starts().await
    }

    /// Replaces the assignment. A partition in `resume` goes on from that offset, or from the
    /// nearest one that the log still has. The others begin at the consumer's `Start`.
    pub async fn assign(&mut self, indexes: &[i32], resume: &Offsets) -> Result<()> {
        self.fetcher.assign(indexes, resume);
        self.find_starts().await
    }

    /// Waits for the start of each partition whose leader answers, so that one that is out of range
    /// is reported before any record is visited. The others find theirs later.
    async fn find_starts(&mut self) -> Result<()> {
        let finding = async {
            while self.fetcher.is_finding_starts() {
                self.fetcher.work().await;
            }
        };
        let _ = timeout(ASSIGN_WAIT, finding).await;
        self.fetcher.take_failure()
    }

    /// The next offset of each partition that has found its start. It is past the records visited,
    /// and past any markers and gaps that follow them.
    pub fn positions(&self) -> Offsets {
        self.fetcher.positions()
    }

    /// The epochs of what has been read. An offset to resume from is checked against the log if the
    /// epoch before it has been noted there.
    pub fn epochs(&self) -> ReadEpochs {
        self.fetcher.epochs.clone()
    }

    /// Takes what the user should be told.
    pub fn take_notices(&mut self) -> Vec<String> {
        self.fetcher.take_notices()
    }

    /// For how long the brokers have said that they throttled this consumer, in all.
    pub fn throttled(&self) -> Duration {
        self.fetcher.throttled()
    }

    /// Waits for records, or for a change of the positions or the notices. Calls `visit` with the
    /// partition, the batch's header and the content of some records. Returns `false` once every
    /// partition has reached its end. Nothing is lost if the future is dropped.
    pub async fn poll(&mut self, visit: impl FnMut(i32, &Header, Record<'_>)) -> Result<bool> {
        self.poll_at_most(u64::MAX, visit).await
    }

    /// As [`Self::poll`], for a caller that wants no more than so many `records`.
    pub async fn poll_at_most(
        &mut self,
        records: u64,
        mut visit: impl FnMut(i32, &Header, Record<'_>),
    ) -> Result<bool> {
        while !self.fetcher.has_batches() {
            self.fetcher.take_failure()?;
            if self.fetcher.is_finished() {
                return Ok(false);
            }
            if self.fetcher.take_news() {
                return Ok(true);
            }
            self.fetcher.work().await;
        }
        // The next fetch is sent first, so that the leader works while the records are visited. The
        // runtime looks at the sockets only when this task yields.
        tokio::select! {
            biased;
            () = self.fetch_ahead() => {}
            () = yield_now() => {}
        }
        self.fetcher.visit(Allowance { records, bytes: POLL_BYTES }, &mut visit).map(|()| true)
    }

    /// Keeps the buffer full, for a caller that waits for something else. It never returns.
    pub async fn fetch_ahead(&mut self) {
        while !self.fetcher.has_failed() {
            self.fetcher.work().await;
        }
        std::future::pending().await
    }
}

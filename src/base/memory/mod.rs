//! What `sapwood.memory.bytes` is used for. It is one budget for the process, from which each
//! shard's uses borrow (`budget.rs`).
//!
//! Work reserves its memory before it allocates anything large. A shortage makes it wait, and never
//! fails it. So that no two can wait for each other, nobody waits for a use while holding some of
//! the same, and uses are taken in this order: frames, requests, reads, codecs, and then tails or
//! responses.

mod budget;
#[cfg(test)]
mod tests;
mod waiters;

use std::sync::Arc;

pub use self::budget::{Budget, Charge};
use self::budget::{Pool, Share};

/// However many shards there are, one of them may cache this much if the others leave it.
const LEAST_CACHE_CEILING: usize = 16 << 20;
/// What a batch needs besides its copies: a codec's usual window, and a frame of the journal.
const WORKING_BYTES: usize = 12 << 20;

/// Declares [`Memory`] from its uses. Each has its allowance, in percent of what the other uses
/// leave. A cache also has a ceiling, in eighths of a shard's share.
macro_rules! uses {
    ($($(#[$doc:meta])* $name:ident: $percent:literal $(, at most $eighths:literal eighths)?;)*) => {
        /// One shard's part of each use of memory.
        #[derive(Clone)]
        pub struct Memory {
            pool: Arc<Pool>,
            $($(#[$doc])* pub $name: Arc<Budget>,)*
        }

        impl Memory {
            /// Makes a budget of `bytes` for the process, and each shard's view of it.
            pub fn for_shards(bytes: usize, shards: usize) -> Vec<Self> {
                let ceiling = |eighths: usize| (bytes / shards / 8 * eighths).max(LEAST_CACHE_CEILING);
                let shares = [$(
                    Share { percent: $percent, shard_bytes: usize::MAX $(.min(ceiling($eighths)))? }
                ),*];
                let pool = Pool::new(bytes, shards, shares.into_iter());
                let view = |_| {
                    let mut budgets = (0..).map(|index| pool.budget(index));
                    $(let $name = budgets.next().expect("the range has no end");)*
                    Self { pool: pool.clone(), $($name),* }
                };
                (0..shards).map(view).collect()
            }

            fn budgets(&self) -> impl Iterator<Item = &Arc<Budget>> {
                [$(&self.$name),*].into_iter()
            }
        }
    };
}

uses! {
    /// The tasks and TLS buffers of connections. They are charged, and never wait.
    connections: 12;
    /// Frames that are still arriving, and that have memory only for what has come so far.
    growing_frames: 25;
    /// Frames from clients whose earlier ones came quickly.
    proven_frames: 20;
    /// Other frames that have begun to come quickly.
    quick_frames: 50;
    /// Frames that would fill one of the other uses for frames.
    large_frames: 25;
    /// Frames that come slowly.
    slow_frames: 50;
    /// Small requests, until they have been answered. A client can draw that out, so only requests
    /// that would queue behind others wait for this.
    small_requests: 10;
    /// Other requests that have arrived, until they have been served.
    requests: 33;
    /// Recently appended bytes, both unwritten and cached.
    tails: 38, at most 3 eighths;
    /// Bytes read from disk, until they have been sent.
    reads: 33, at most 2 eighths;
    /// Responses that are being made or sent.
    responses: 33;
    /// What is left of responses that their clients are slow to take.
    slow_responses: 12;
    /// Fetch sessions.
    sessions: 6;
    /// The windows and buffers of codecs, for batches that need little memory and little time.
    quick_codecs: 25;
    /// The same for other batches, and for compaction. One batch may hold this for many seconds.
    codecs: 25;
    /// The keys and buffers of compaction.
    compaction: 50;
    /// What is remembered for clients: producers, transactional ids, groups and their offsets. It is
    /// charged, and never waits.
    state: 50;
    /// The figures and pages of scrapes, until they have been sent.
    scrapes: 12;
}

impl Memory {
    /// A budget of `bytes` for a process with one shard.
    pub fn new(bytes: usize) -> Self {
        Self::for_shards(bytes, 1).remove(0)
    }

    /// The least budget that holds a batch of `bytes` on its whole way: in its request, in its tail,
    /// in a reader's response, and in a codec. The number of shards makes no difference.
    pub fn needed_for_batch(bytes: usize) -> usize {
        3 * bytes + WORKING_BYTES
    }

    /// The process's budget.
    pub fn whole(&self) -> usize {
        self.pool.bytes
    }

    /// The process's budget, divided by the number of shards.
    pub fn share(&self) -> usize {
        self.pool.bytes / self.pool.shards
    }

    /// The uses in which a frame waits for the memory of its whole length.
    pub fn lanes(&self) -> [&Arc<Budget>; 4] {
        [&self.proven_frames, &self.quick_frames, &self.large_frames, &self.slow_frames]
    }

    /// How full the fullest is of the uses that clients wait for. From 1 on, they do.
    ///
    /// Caches are normally full, so reads count only while someone waits for them, and tails are
    /// left out. When appends must wait for memory, that shows here as requests that pile up.
    pub fn pressure(&self) -> f64 {
        let budgets = self.lanes().into_iter().chain([&self.requests, &self.responses]);
        let fullness = |budget: &Arc<Budget>| {
            let used = budget.used() as f64;
            // A limit of nothing means that other shards have far too much.
            if budget.limit() == 0 { 1.0 } else { used / budget.limit() as f64 }
        };
        budgets.map(fullness).fold(f64::from(self.reads.is_wanted()), f64::max)
    }

    /// What this shard has of all uses. It is more than its share while it borrows.
    pub fn used(&self) -> usize {
        self.budgets().map(|budget| budget.used()).sum()
    }
}

//! How much memory a pass takes, and how it divides that.
//!
//! A pass holds a *share* from start to end, which follows from the size of its log. It borrows more
//! while the budget can spare that, which saves it runs, or spilling altogether.
//!
//! | Part of the share | Holds |
//! |---|---|
//! | 1/2 | The table of keys |
//! | 1/4 | The filter of the dirty keys. The runs that are being merged get this part and the first |
//! | 1/8 | Superseded offsets that have yet to be sorted |
//! | 1/8 | Those that have been sorted, and have yet to be written |

use std::sync::Arc;

use crate::base::memory::{Budget, Charge, Memory};

/// What every pass needs beside its share: buffers for I/O, and the codec of its runs.
const BUFFER_BYTES: usize = 1 << 20;
/// The part of those buffers that a merge may count on, however small the share is.
const MIN_MERGE_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct PassMemory {
    pub budget: Arc<Budget>,
    share: usize,
    _held: Arc<Charge>,
}

impl PassMemory {
    /// Waits for the share of a log of `log_bytes`. The large passes of all shards take turns at
    /// this, so that each has enough to merge its runs at once.
    pub async fn reserve(memory: &Memory, log_bytes: u64) -> Self {
        let share = share_for(memory, log_bytes, memory.whole() / 16);
        let held = memory.compaction.reserve(share + BUFFER_BYTES).await;
        Self { budget: memory.compaction.clone(), share, _held: Arc::new(held) }
    }

    /// Takes a share at once, for a pass that must not wait for the large ones.
    pub fn charge(memory: &Memory, log_bytes: u64) -> Self {
        let share = share_for(memory, log_bytes, memory.share() / 16);
        let held = memory.compaction.charge(share + BUFFER_BYTES);
        Self { budget: memory.compaction.clone(), share, _held: Arc::new(held) }
    }

    pub fn for_keys(&self) -> Allowance {
        self.allowance(self.share / 2)
    }

    pub fn for_merging(&self) -> Allowance {
        self.allowance((self.share / 4 * 3).max(MIN_MERGE_BYTES))
    }

    pub fn key_filter_bytes(&self) -> usize {
        self.share / 4
    }

    /// The size of each of the two buffers of superseded offsets.
    pub fn superseded_bytes(&self) -> usize {
        self.share / 8
    }

    /// The size of a run's blocks. Large ones compress better, and small ones let more runs merge.
    pub fn block_bytes(&self) -> usize {
        (self.share / 512).clamp(1 << 10, 16 << 10)
    }

    fn allowance(&self, own: usize) -> Allowance {
        Allowance { budget: self.budget.clone(), own, borrowed: self.budget.charge(0) }
    }
}

fn share_for(memory: &Memory, log_bytes: u64, most: usize) -> usize {
    let wanted = usize::try_from(log_bytes / 16).unwrap_or(usize::MAX);
    wanted.clamp(memory.share() / 256, most)
}

/// A part of a pass's share, with what has been borrowed on top of it until this is dropped.
pub struct Allowance {
    budget: Arc<Budget>,
    own: usize,
    borrowed: Charge,
}

impl Allowance {
    /// Says whether `needed` bytes may be used, and borrows if the budget can spare them now.
    pub fn covers(&mut self, needed: usize) -> bool {
        let bytes = self.bytes();
        if needed > bytes {
            let more = (needed - bytes).max(bytes / 16);
            if self.budget.can_spare(more) && !self.budget.is_wanted() {
                self.borrowed.grow(more);
            }
        }
        needed <= self.bytes()
    }

    /// Counts `used` bytes even if the budget has no room, as a single long key may require.
    pub fn stretch_to(&mut self, used: usize) {
        if used > self.bytes() {
            self.borrowed.resize(used - self.own);
        }
    }

    fn bytes(&self) -> usize {
        self.own + self.borrowed.bytes()
    }
}

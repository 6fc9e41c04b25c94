//! How the coordinators count their memory, and what they refuse as it fills.

/// What one small item counts for, besides its strings: an offset, a subscribed topic, a protocol,
/// or a partition that is assigned or in a transaction.
pub const ENTRY_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryUse {
    /// The number of groups, or of transactional ids.
    pub count: usize,
    pub bytes: usize,
}

/// What the coordinators may still take. New things are refused first, so that those in use carry
/// on: new groups and ids at 3/4 of a limit, new members and offsets at 7/8, and growth only at the
/// limit.
#[derive(Clone, Copy, Default)]
pub struct Headroom {
    /// Whether another group or transactional id may be created.
    pub allows_new_id: bool,
    /// Bytes for new members, offsets and assigned partitions.
    pub for_new: usize,
    /// Bytes by which what exists may grow, as members do in a rebalance.
    pub for_growth: usize,
}

impl Headroom {
    pub fn new(limit: usize, used: usize) -> Self {
        let for_new = (limit / 8 * 7).saturating_sub(used);
        let for_growth = limit.saturating_sub(used);
        Self { allows_new_id: used < limit / 4 * 3, for_new, for_growth }
    }

    /// Narrows the bytes by a further limit, of which `used` is taken.
    pub(super) fn within(self, limit: usize, used: usize) -> Self {
        let Self { for_new, for_growth, .. } = Self::new(limit, used);
        let for_new = self.for_new.min(for_new);
        Self { for_new, for_growth: self.for_growth.min(for_growth), ..self }
    }

    /// The bytes available to a member or an offset that is new, or that already exists.
    pub(super) fn bytes(self, is_new: bool) -> usize {
        if is_new { self.for_new } else { self.for_growth }
    }
}

//! How the coordinators count their memory, and what they refuse as it fills.

/// What one small item in use counts for, besides its strings: a subscribed topic, a protocol, or a
/// partition that is assigned or in a transaction.
pub const ENTRY_BYTES: usize = 128;

/// What a packed row counts for besides its own bytes, given the id that it is about. Rows share the
/// start of their ids, but a listing and a tombstone each hold a whole id. So that those are bounded
/// too, the part of an id beyond any usual length is counted for every row.
pub fn long_id_bytes(id: &str) -> usize {
    id.len().saturating_sub(256)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryUse {
    /// The number of groups, or of transactional ids.
    pub count: usize,
    pub bytes: usize,
    /// The part of `bytes` that measures consumers for the planner.
    pub measuring: usize,
}

/// The most that all coordinators of one kind may hold together.
#[derive(Clone, Copy)]
pub struct MemoryLimit {
    pub count: usize,
    pub bytes: usize,
}

/// What the coordinators may still take. Long before it runs out, `claims.rs` stops whoever holds
/// most of the memory. The last 1/64 of the limit is kept for what is in use, so that it carries on.
#[derive(Clone, Copy, Default)]
pub struct Headroom {
    /// Whether another group or transactional id may be created.
    pub allows_new_id: bool,
    /// Bytes for new members, offsets and assigned partitions.
    pub for_new: usize,
    /// Bytes by which what exists may grow, as members do in a rebalance.
    pub for_growth: usize,
    /// The bytes in use, for each one that is free.
    pub scarcity: f64,
    /// Whether more of the groups' members may be measured for the planner.
    pub measures_members: bool,
    /// Whether more of the consumers that are no members may be. They never say that they have left,
    /// so they get less room.
    pub measures_others: bool,
    /// Whether those that are being measured must be forgotten, to make room.
    pub stops_measuring: bool,
}

impl Headroom {
    pub fn new(limit: MemoryLimit, used: MemoryUse) -> Self {
        let for_new = (limit.bytes / 64 * 63).saturating_sub(used.bytes);
        let for_growth = limit.bytes.saturating_sub(used.bytes);
        // Measuring gives way before the first refusal, which comes at 7/8.
        let is_roomy = used.bytes < limit.bytes / 4 * 3;
        Self {
            allows_new_id: for_new > 0 && used.count < limit.count,
            for_new,
            for_growth,
            scarcity: used.bytes as f64 / for_growth.max(1) as f64,
            measures_members: is_roomy && used.measuring < limit.bytes / 2,
            measures_others: is_roomy && used.measuring < limit.bytes / 16,
            stops_measuring: used.bytes >= limit.bytes / 16 * 13,
        }
    }

    /// Narrows the bytes by a further limit, of which `used` is taken. The last eighth of that one is
    /// kept for growth.
    pub(super) fn within(self, limit: usize, used: usize) -> Self {
        let for_new = self.for_new.min((limit / 8 * 7).saturating_sub(used));
        Self { for_new, for_growth: self.for_growth.min(limit.saturating_sub(used)), ..self }
    }

    /// The bytes available to a member or an offset that is new, or that already exists.
    pub(super) fn bytes(self, is_new: bool) -> usize {
        if is_new { self.for_new } else { self.for_growth }
    }
}

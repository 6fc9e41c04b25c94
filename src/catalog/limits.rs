//! The catalog's memory, and the last limit on what only memory limits.

use super::snapshot::Snapshot;

/// Each kind of entry may take the memory budget divided by this.
const BUDGET_DIVISOR: usize = 8;
/// Each kind may take this much under any budget. It holds about 200,000 ACLs.
pub(super) const MIN_ENTRY_BYTES: usize = 128 << 20;
/// What the state and the snapshot together take for a topic, and for each of its partitions.
const TOPIC_BYTES: usize = 600;
const PARTITION_BYTES: usize = 200;

/// A kind of entry. Each has a limit of its own, so that too many of one keep out none of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Users,
    Acls,
    Quotas,
    GroupSettings,
}

/// A kind of entry has reached its limit. The text is sent to the client.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "The broker's {} fill the {limit} bytes that they may take. Delete some, or raise \
     sapwood.memory.bytes above {BUDGET_DIVISOR} times that.",
    kind.noun()
)]
pub struct EntryLimitError {
    kind: EntryKind,
    limit: usize,
}

/// The memory that each kind of entry may take, on a broker with this whole budget.
pub fn max_entry_bytes(budget_bytes: usize) -> usize {
    (budget_bytes / BUDGET_DIVISOR).max(MIN_ENTRY_BYTES)
}

impl EntryKind {
    pub const ALL: [Self; 4] = [Self::Users, Self::Acls, Self::Quotas, Self::GroupSettings];

    /// The memory that the entries of this kind take.
    pub fn bytes_in(self, catalog: &Snapshot) -> usize {
        match self {
            Self::Users => catalog.security.users.footprint(),
            Self::Acls => catalog.security.acls.footprint(),
            Self::Quotas => catalog.security.quotas.footprint(),
            Self::GroupSettings => catalog.group_overrides_bytes,
        }
    }

    /// Checks that `catalog` has room for one more.
    pub(super) fn check_room(
        self,
        catalog: &Snapshot,
        limit: usize,
    ) -> Result<(), EntryLimitError> {
        if self.bytes_in(catalog) < limit {
            Ok(())
        } else {
            Err(EntryLimitError { kind: self, limit })
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Users => "users",
            Self::Acls => "ACLs",
            Self::Quotas => "quotas",
            Self::GroupSettings => "settings of groups",
        }
    }
}

/// The memory that the whole catalog takes.
pub(super) fn footprint(catalog: &Snapshot) -> usize {
    let entries: usize = EntryKind::ALL.iter().map(|kind| kind.bytes_in(catalog)).sum();
    entries + catalog.topic_count() * TOPIC_BYTES + catalog.partition_count * PARTITION_BYTES
}

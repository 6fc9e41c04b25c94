//! How near the broker is to each limit on what clients can make it keep.

use super::PageSources;
use super::page::{Family, Page, families};
use crate::catalog::EntryKind;

families! {
    USAGE = Gauge("sapwood_limit_usage", "How much of a limit is in use.");
    MAX = Gauge("sapwood_limit_max", "The usage at which a limit refuses more.");
}

pub fn add_to(page: &mut Page, sources: &PageSources) {
    let catalog = &sources.catalog;
    let entries = |name, kind: EntryKind| (name, [kind.bytes_in(catalog), sources.max_entry_bytes]);
    let limits = [
        ("partitions", [catalog.client_partition_count(), sources.max_partitions]),
        entries("user_bytes", EntryKind::Users),
        entries("acl_bytes", EntryKind::Acls),
        entries("quota_bytes", EntryKind::Quotas),
        entries("group_setting_bytes", EntryKind::GroupSettings),
    ];
    for (at, family) in [USAGE, MAX].into_iter().enumerate() {
        for (name, values) in limits {
            page.add(family, &[("limit", name.into())], values[at]);
        }
    }
}

//! How near the broker is to each limit on what clients can make it keep.

use std::rc::Rc;

use super::PageSources;
use super::page::{Family, Page, families};
use crate::broker::shard::{Inboxes, Occupancy, Shard};
use crate::catalog::EntryKind;

families! {
    USAGE = Gauge("sapwood_limit_usage", "How much of a limit is in use.");
    MAX = Gauge("sapwood_limit_max", "The usage at which a limit refuses more.");
    REFUSED = Counter("sapwood_producers_refused_total", "Batches of new producers that were refused because their client or topic has too many.");
    IDS = Gauge("sapwood_coordinator_ids", "Groups, or transactional ids, that the broker remembers.");
}

/// How full the broker's coordinators of each kind are.
#[derive(Clone, Copy)]
pub struct Occupancies {
    groups: Occupancy,
    transactions: Occupancy,
}

struct Limit {
    name: &'static str,
    usage: usize,
    max: usize,
}

impl Limit {
    fn fullness(&self) -> f64 {
        self.usage as f64 / self.max as f64
    }
}

impl Occupancies {
    /// Any shard can tell, so this is `None` only if all are stuck.
    pub async fn gather(inboxes: &Inboxes) -> Option<Self> {
        let ask = async |shard: Rc<Shard>| Self {
            groups: shard.groups.occupancy(&shard),
            transactions: shard.transactions.occupancy(&shard),
        };
        inboxes.gather_from_shards(ask).await.pop()
    }
}

pub fn add_to(page: &mut Page, sources: &PageSources, coordinators: Option<Occupancies>) {
    let PageSources { catalog, max_partitions, max_entry_bytes, .. } = sources;
    let entries = |name, kind: EntryKind| Limit {
        name,
        usage: kind.bytes_in(catalog),
        max: *max_entry_bytes,
    };
    let mut limits = vec![
        Limit { name: "partitions", usage: catalog.client_partition_count(), max: *max_partitions },
        entries("user_bytes", EntryKind::Users),
        entries("acl_bytes", EntryKind::Acls),
        entries("quota_bytes", EntryKind::Quotas),
        entries("group_setting_bytes", EntryKind::GroupSettings),
        Limit {
            name: "producer_pairs",
            usage: sources.total(|stats| &stats.producer_pairs) as usize,
            // Each shard shows the whole broker's limit.
            max: sources.shards[0].0.max_producer_pairs.get() as usize,
        },
    ];
    let sessions = sources.shards.iter().map(|(_, memory)| Limit {
        name: "fetch_session_bytes",
        usage: memory.sessions.used(),
        max: memory.sessions.limit().max(1),
    });
    limits.extend(sessions.max_by(|a, b| a.fullness().total_cmp(&b.fullness())));
    page.add(REFUSED, &[], sources.total(|stats| &stats.refused_producers));
    if let Some(Occupancies { groups, transactions }) = coordinators {
        let memory = |name, of: Occupancy| Limit { name, usage: of.bytes, max: of.limit_bytes };
        limits.extend([
            memory("group_bytes", groups),
            memory("transactional_id_bytes", transactions),
        ]);
        page.add(IDS, &[("kind", "groups".into())], groups.count);
        page.add(IDS, &[("kind", "transactions".into())], transactions.count);
    }
    limits.iter().for_each(|limit| page.add(USAGE, &[("limit", limit.name.into())], limit.usage));
    limits.iter().for_each(|limit| page.add(MAX, &[("limit", limit.name.into())], limit.max));
}

//! What a new backup lacks that earlier ones had, so that the operator sees a mistaken deletion
//! while it can still be undone.

use std::collections::BTreeMap;

use super::catalog_copy::read_backed_up_catalog;
use crate::catalog::Snapshot;
use crate::disk::Volume;
use crate::security::acl::Acl;
use crate::storage::StorageError;
use crate::storage::offline::transfer::{CopySummary, Generation};

/// Something that the previous backup has, and the new one lacks.
pub enum Dropped {
    /// A topic that has been deleted. A newer topic may have its name.
    Topic(String),
    /// Retention or DeleteRecords has taken this many offsets from the front of a topic's
    /// partitions.
    Records {
        topic: String,
        offsets: u64,
    },
    User(String),
    Acl(Acl),
}

impl Dropped {
    pub(super) fn between(before: &Snapshot, after: &Snapshot, copied: &CopySummary) -> Vec<Self> {
        let mut expired = BTreeMap::<String, u64>::new();
        for (id, offsets) in &copied.expired {
            if let Some(topic) = after.topic_by_id(id.topic) {
                let count = expired.entry(topic.name.to_string()).or_default();
                *count = count.saturating_add((offsets.end - offsets.start) as u64);
            }
        }
        let topics = deleted_topics(before, after).into_iter().map(Self::Topic);
        let records = expired.into_iter().map(|(topic, offsets)| Self::Records { topic, offsets });
        let users = before.security.users.iter().map(|(name, _)| name);
        let users = users.filter(|name| after.security.users.credentials(name).is_empty());
        let acls = before.security.acls.iter().filter(|acl| !after.security.acls.contains(acl));
        let security = users.map(|name| Self::User(name.into())).chain(acls.map(Self::Acl));
        topics.chain(records).chain(security).collect()
    }
}

/// A generation that has been removed to make way for a new one.
pub struct RemovedGeneration {
    pub generation: u64,
    /// The topics of which it had the target's last copy.
    pub last_of: Vec<String>,
}

/// Removes all but the newest `keep` generations in `target`.
pub(super) async fn remove_oldest(
    target: &Volume,
    keep: usize,
) -> Result<Vec<RemovedGeneration>, StorageError> {
    let all = Generation::all_in(target).await?;
    let (going, kept) = all.split_at(all.len().saturating_sub(keep));
    // An unreadable catalog counts as empty, so that damage does not keep a generation for ever.
    let read = async |volume| read_backed_up_catalog(volume).await.unwrap_or_default();
    let mut removed = Vec::new();
    for (generation, next) in going.iter().zip(&all[1..]) {
        let last_of = deleted_topics(&read(&generation.volume).await, &read(&next.volume).await);
        removed.push(RemovedGeneration { generation: generation.number, last_of });
    }
    Generation::remove_before(target, kept[0].number).await?;
    Ok(removed)
}

fn deleted_topics(before: &Snapshot, after: &Snapshot) -> Vec<String> {
    let deleted = before.topics().filter(|topic| after.topic_by_id(topic.id).is_none());
    deleted.map(|topic| topic.name.to_string()).collect()
}

//! What a backup lacks that the one before it has, so that a mistake is seen while it can be undone.

use std::collections::BTreeMap;

use super::read_backed_up_catalog;
use crate::catalog::{Snapshot, Topic};
use crate::security::acl::Acl;
use crate::storage::offline::transfer::{Copied, Generation};

pub enum Dropped {
    /// It has been deleted. A newer topic may have its name.
    Topic(String),
    /// Retention or DeleteRecords has taken this many offsets from the front of its partitions.
    Records {
        topic: String,
        offsets: u64,
    },
    User(String),
    Acl(Acl),
}

impl Dropped {
    pub(super) fn between(before: &Snapshot, after: &Snapshot, copied: &Copied) -> Vec<Self> {
        let mut expired = BTreeMap::<String, u64>::new();
        for (id, offsets) in &copied.expired {
            if let Some(topic) = after.topic_by_id(id.topic) {
                let count = expired.entry(topic.name.to_string()).or_default();
                *count = count.saturating_add((offsets.end - offsets.start) as u64);
            }
        }
        let topics = deleted_topics(before, after).into_iter().map(Self::Topic);
        let records = expired.into_iter().map(|(topic, offsets)| Self::Records { topic, offsets });
        let users = before.policy.users.iter().map(|(name, _)| name);
        let users = users.filter(|name| after.policy.users.credentials(name).is_empty());
        let acls = before.policy.acls.iter().filter(|acl| !after.policy.acls.contains(acl));
        let security = users.map(|name| Self::User(name.into())).chain(acls.map(Self::Acl));
        topics.chain(records).chain(security).collect()
    }
}

/// A generation that has been removed to make way for a new one.
pub struct Removed {
    pub generation: u64,
    /// The topics of which it had the target's last copy.
    pub last_of: Vec<String>,
}

impl Removed {
    /// A catalog that cannot be read counts as empty, so that damage does not keep a generation for ever.
    pub(super) async fn of(generation: &Generation, successor: &Generation) -> Self {
        let read =
            async |it: &Generation| read_backed_up_catalog(&it.volume).await.unwrap_or_default().1;
        let last_of = deleted_topics(&read(generation).await, &read(successor).await);
        Self { generation: generation.number, last_of }
    }
}

fn deleted_topics(before: &Snapshot, after: &Snapshot) -> Vec<String> {
    let is_deleted = |topic: &Topic| after.topic_by_id(topic.id).is_none();
    before.topics().filter(|topic| is_deleted(topic)).map(|topic| topic.name.to_string()).collect()
}

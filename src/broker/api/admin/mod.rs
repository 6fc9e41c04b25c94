//! The requests of Kafka's admin client.
//!
//! A request that only asks reads the shard's snapshot of the catalog. One that makes a change
//! sends a closure to the catalog's one writer, which runs it on a draft and makes the result
//! durable. `change_each` and `change_all` do that, and log each change and each refusal.

mod acls;
mod alter_configs;
mod client_quotas;
mod cluster;
mod config_resources;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_configs;
mod describe_topic_partitions;
mod log_dirs;
mod replicas;
mod retention;
mod scram_credentials;

use std::collections::BTreeMap;

pub use self::{
    acls::*, alter_configs::*, client_quotas::*, cluster::*, config_resources::*,
    create_partitions::*, create_topics::*, delete_records::*, delete_topics::*,
    describe_configs::*, describe_topic_partitions::*, log_dirs::*, replicas::*, retention::*,
    scram_credentials::*,
};
use super::Context;
use crate::catalog::{CatalogDraft, EntryLimitError, TopicError};
use crate::kafka::protocol::{ErrorCode, Refusal};

impl Refusal {
    fn unknown_topic(name: &str) -> Self {
        Self(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, format!("The topic '{name}' does not exist."))
    }

    fn bad_assignment(node_id: i32) -> Self {
        let why = format!("Each partition must be assigned to broker {node_id} alone.");
        Self(ErrorCode::INVALID_REPLICA_ASSIGNMENT, why)
    }
}

impl From<TopicError> for Refusal {
    fn from(error: TopicError) -> Self {
        Self::new((&error).into(), error)
    }
}

impl From<EntryLimitError> for Refusal {
    fn from(error: EntryLimitError) -> Self {
        Self::new(ErrorCode::POLICY_VIOLATION, error)
    }
}

/// Splits an outcome into the error code and the message that a response has.
fn code_and_message<T>(outcome: Result<T, Refusal>) -> (ErrorCode, Option<String>) {
    outcome.err().map_or((ErrorCode::NONE, None), |Refusal(code, why)| (code, Some(why)))
}

/// What identifies an item of a request.
trait Key {
    /// The item's name in the log.
    fn name(&self) -> String;
}

impl Key for String {
    fn name(&self) -> String {
        self.clone()
    }
}

/// Applies `plan` to each item, in one commit of the catalog. Each item has a key, such as a
/// topic's name, and the outcomes come in the order of the keys. A key that comes twice is refused,
/// with one outcome.
async fn change_each<K, I, T>(
    cx: &Context,
    items: impl Iterator<Item = (K, I)>,
    plan: impl Fn(&mut CatalogDraft<'_>, &K, I) -> Result<T, Refusal> + Send + 'static,
) -> impl Iterator<Item = (K, Result<T, Refusal>)>
where
    K: Key + Clone + Ord + Send + 'static,
    I: Send + 'static,
    T: Send + 'static,
{
    let mut unique = BTreeMap::new();
    for (key, item) in items {
        unique.entry(key).and_modify(|first| *first = None).or_insert(Some(item));
    }
    let keys: Vec<_> = unique.keys().cloned().collect();
    let plan_all = move |draft: &mut CatalogDraft<'_>| {
        let repeated = || Refusal::invalid("The request names it more than once.");
        let each = |(key, item): (K, Option<I>)| plan(draft, &key, item.ok_or_else(repeated)?);
        unique.into_iter().map(each).collect::<Vec<_>>()
    };
    let outcomes = commit(cx, keys.len(), plan_all).await;
    for (key, outcome) in keys.iter().zip(&outcomes) {
        if let Err(refusal) = outcome {
            log_refusal(cx, Some(&key.name()), refusal);
        }
    }
    keys.into_iter().zip(outcomes)
}

/// Like [`change_each`], for items that have no key. `plan` must return `count` outcomes.
async fn change_all<T: Send + 'static>(
    cx: &Context,
    count: usize,
    plan: impl FnOnce(&mut CatalogDraft<'_>) -> Vec<Result<T, Refusal>> + Send + 'static,
) -> Vec<Result<T, Refusal>> {
    let outcomes = commit(cx, count, plan).await;
    let refusals = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    refusals.for_each(|refusal| log_refusal(cx, None, refusal));
    outcomes
}

/// Runs `plan` in one commit of the catalog. If the commit fails, each of the `count` outcomes
/// becomes that failure.
async fn commit<T: Send + 'static>(
    cx: &Context,
    count: usize,
    plan: impl FnOnce(&mut CatalogDraft<'_>) -> Vec<Result<T, Refusal>> + Send + 'static,
) -> Vec<Result<T, Refusal>> {
    let outcomes = cx.change_catalog(plan).await;
    outcomes.unwrap_or_else(|error| {
        (0..count).map(|_| Err(Refusal::new((&error).into(), &error))).collect()
    })
}

/// Applications create and delete without looking first. So a refusal is not logged if it only says
/// that something is there already, or is not there.
fn log_refusal(cx: &Context, name: Option<&str>, refusal: &Refusal) {
    let is_routine = matches!(
        refusal.0,
        ErrorCode::TOPIC_ALREADY_EXISTS
            | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
            | ErrorCode::UNKNOWN_TOPIC_ID
            | ErrorCode::RESOURCE_NOT_FOUND
    );
    if !is_routine {
        cx.log_refusal(cx.notes.latest_request(), name, refusal);
    }
}

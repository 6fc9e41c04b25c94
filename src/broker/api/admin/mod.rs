//! The requests of Kafka's admin client.

pub mod acls;
pub mod alter_configs;
pub mod cluster;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_records;
pub mod delete_topics;
pub mod describe_configs;
pub mod describe_partitions;
pub mod log_dirs;
pub mod quotas;
pub mod replicas;
pub mod resources;
pub mod retention;
pub mod users;

use std::collections::BTreeMap;

use super::Context;
use crate::catalog::{Draft, Full, TopicError};
use crate::kafka::protocol::{ErrorCode, Refusal};

impl Refusal {
    fn no_topic(name: &str) -> Self {
        Self(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, format!("The topic '{name}' does not exist."))
    }

    fn not_alone_on(node_id: i32) -> Self {
        let why = format!("Each partition must be assigned to broker {node_id} alone.");
        Self(ErrorCode::INVALID_REPLICA_ASSIGNMENT, why)
    }
}

impl From<TopicError> for Refusal {
    fn from(error: TopicError) -> Self {
        Self::new((&error).into(), error)
    }
}

impl From<Full> for Refusal {
    fn from(error: Full) -> Self {
        Self::new(ErrorCode::POLICY_VIOLATION, error)
    }
}

/// An outcome as a response has it.
fn code_and_message<T>(outcome: Result<T, Refusal>) -> (ErrorCode, Option<String>) {
    outcome.err().map_or((ErrorCode::NONE, None), |Refusal(code, why)| (code, Some(why)))
}

/// Applies `plan` to each item in one commit. A subject that comes twice is refused, once.
async fn change_each<K, I, T>(
    cx: &Context,
    items: impl Iterator<Item = (K, I)>,
    plan: impl Fn(&mut Draft<'_>, &K, I) -> Result<T, Refusal> + Send + 'static,
) -> impl Iterator<Item = (K, Result<T, Refusal>)>
where
    K: Clone + Ord + Send + 'static,
    I: Send + 'static,
    T: Send + 'static,
{
    let mut unique = BTreeMap::new();
    for (subject, item) in items {
        unique.entry(subject).and_modify(|first| *first = None).or_insert(Some(item));
    }
    let subjects: Vec<_> = unique.keys().cloned().collect();
    let plan_all = move |draft: &mut Draft<'_>| {
        let repeated = || Refusal::invalid("The request names it more than once.");
        let each =
            |(subject, item): (K, Option<I>)| plan(draft, &subject, item.ok_or_else(repeated)?);
        unique.into_iter().map(each).collect::<Vec<_>>()
    };
    let outcomes = change_all(cx, subjects.len(), plan_all).await;
    subjects.into_iter().zip(outcomes)
}

/// `plan` gives `count` outcomes, which all fail if the commit does.
async fn change_all<T: Send + 'static>(
    cx: &Context,
    count: usize,
    plan: impl FnOnce(&mut Draft<'_>) -> Vec<Result<T, Refusal>> + Send + 'static,
) -> Vec<Result<T, Refusal>> {
    let outcomes = cx.catalog.change(plan).await;
    outcomes.unwrap_or_else(|error| {
        (0..count).map(|_| Err(Refusal::new((&error).into(), &error))).collect()
    })
}

//! Metadata, which may also create the topics that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::Context;
use crate::base::Uuid;
use crate::base::config::Overrides;
use crate::catalog::{Draft, METADATA_TOPIC, Snapshot, Topic, TopicError, check_name, is_internal};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::metadata::*;
use crate::security::acl::{Operation, Resource};

/// Creates what is missing. The future describes the catalog as it is by then.
pub async fn start(
    cx: Rc<Context>,
    request: MetadataRequest,
    version: i16,
) -> impl Future<Output = MetadataResponse> + use<> {
    let mut queries = request.topics.filter(|topics| version > 0 || !topics.is_empty());
    // Otherwise a short request could repeat a large topic without end.
    let mut seen = BTreeSet::new();
    let subject = |it: &TopicQuery| (it.id, it.name.clone().filter(|_| it.id == Uuid::ZERO));
    queries.iter_mut().for_each(|queries| queries.retain(|it| seen.insert(subject(it))));

    let refusals = match request.allow_auto_creation && cx.config.auto_create_topics {
        true => create_missing(&cx, queries.as_deref().unwrap_or_default()).await,
        false => BTreeMap::new(),
    };
    async move {
        cx.shard.memory.responses.room().await;
        let catalog = cx.shard.catalog();
        let mut topics: Vec<_> = match queries {
            None => catalog.topics().map(|topic| describe(topic)).collect(),
            Some(queries) => {
                queries.into_iter().map(|it| answer(&catalog, it, &refusals, version)).collect()
            }
        };
        if request.include_topic_operations {
            for topic in topics.iter_mut() {
                topic.operations =
                    topic.name.as_ref().map_or(NOT_ASKED, |it| cx.operations(Resource::Topic(it)));
            }
        }
        let broker = BrokerMetadata {
            node_id: catalog.node_id,
            host: cx.advertised.host.clone(),
            port: cx.advertised.port.into(),
            rack: cx.config.rack.clone(),
        };
        MetadataResponse {
            brokers: vec![broker],
            cluster_id: Some(catalog.cluster_id.clone()),
            controller_id: catalog.node_id,
            topics,
            cluster_operations: cluster_operations(&cx, request.include_cluster_operations),
            ..Default::default()
        }
    }
}

pub fn cluster_operations(cx: &Context, is_asked: bool) -> i32 {
    match is_asked {
        true if cx.may(Operation::Describe, Resource::Cluster) => cx.operations(Resource::Cluster),
        true => 0,
        false => NOT_ASKED,
    }
}

/// Gives the reason for each name that could not be created.
async fn create_missing(cx: &Context, queries: &[TopicQuery]) -> BTreeMap<String, ErrorCode> {
    let catalog = cx.shard.catalog();
    let names = queries.iter().filter(|it| it.id == Uuid::ZERO).filter_map(|it| it.name.as_ref());
    let creatable = |name: &&String| check_name(name).is_ok() && *name != METADATA_TOPIC;
    let missing: Vec<_> =
        names.filter(|name| catalog.topic(name).is_none()).filter(creatable).cloned().collect();
    if missing.is_empty() {
        return BTreeMap::new();
    }
    let partitions = cx.config.default_partitions as usize;
    let create = move |draft: &mut Draft<'_>| {
        let refusals = missing.into_iter().filter_map(|name| {
            draft.create_coordinators_topic(&name);
            match draft.create_topic(&name, partitions, Overrides::new()) {
                Ok(_) | Err(TopicError::Exists(_) | TopicError::BeingDeleted(_)) => None,
                Err(error) => Some((name, ErrorCode::from(&error))),
            }
        });
        refusals.collect()
    };
    // If the catalog cannot be written, the topics are unknown, and clients ask again.
    cx.catalog.change(create).await.unwrap_or_default()
}

fn answer(
    catalog: &Snapshot,
    TopicQuery { id, name }: TopicQuery,
    refusals: &BTreeMap<String, ErrorCode>,
    version: i16,
) -> TopicMetadata {
    let (found, error) = match name.as_deref().filter(|_| id == Uuid::ZERO) {
        None => (catalog.topic_by_id(id), ErrorCode::UNKNOWN_TOPIC_ID),
        Some(name) if check_name(name).is_err() => (None, ErrorCode::INVALID_TOPIC_EXCEPTION),
        Some(name) => {
            let refusal = refusals.get(name).copied();
            (catalog.topic(name), refusal.unwrap_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION))
        }
    };
    let name = name.or_else(|| (version < NULL_NAMES_FROM).then(String::new));
    let is_internal = name.as_deref().is_some_and(is_internal);
    let missing = || TopicMetadata { error, name, id, is_internal, ..Default::default() };
    found.map_or_else(missing, |it| describe(it))
}

fn describe(topic: &Topic) -> TopicMetadata {
    let partitions = (0..).zip(&topic.partitions).map(|(index, partition)| PartitionMetadata {
        index,
        leader: partition.leadership.leader,
        leader_epoch: partition.leadership.epochs.current,
        replicas: partition.leadership.replicas.clone(),
        in_sync_replicas: partition.leadership.replicas.clone(),
        ..Default::default()
    });
    TopicMetadata {
        name: Some(topic.name.to_string()),
        id: topic.id,
        is_internal: is_internal(&topic.name),
        partitions: partitions.collect(),
        ..Default::default()
    }
}

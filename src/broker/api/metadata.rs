//! Metadata, which may also create the topics that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::Context;
use crate::base::config::Overrides;
use crate::catalog::{
    CatalogDraft, METADATA_TOPIC, Snapshot, Topic, TopicError, check_topic_name, is_internal,
};
use crate::kafka::protocol::messages::metadata::*;
use crate::kafka::protocol::{ErrorCode, Refusal, Request};
use crate::security::acl::{Operation, Resource};

/// Creates the topics that are missing, if that is allowed. The returned future describes the
/// catalog as it is when the reply is due.
pub async fn metadata(
    cx: Rc<Context>,
    request: MetadataRequest,
    version: i16,
) -> impl Future<Output = MetadataResponse> + use<> {
    let mut queries = request.topics.filter(|topics| version > 0 || !topics.is_empty());
    // Repeats are dropped, or a short request could ask for a large topic's description without
    // end.
    let mut seen = BTreeSet::new();
    let key = |query: &TopicQuery| (query.id, query.by_name().map(String::from));
    queries.iter_mut().for_each(|queries| queries.retain(|query| seen.insert(key(query))));

    let mut refusals = BTreeMap::new();
    if request.allow_auto_creation && cx.config.auto_create_topics {
        refusals = create_missing(&cx, queries.as_deref().unwrap_or_default()).await;
    }
    async move {
        cx.shard.memory.responses.room().await;
        let catalog = cx.shard.catalog();
        let answer = |query| answer(&catalog, query, &refusals, version);
        let mut topics: Vec<_> = match queries {
            None => {
                let visible = catalog.topics().filter(|topic| cx.may_see_topic(&topic.name));
                visible.map(|topic| describe(topic)).collect()
            }
            Some(queries) => queries.into_iter().map(answer).collect(),
        };
        for topic in topics.iter_mut().filter(|_| request.include_topic_operations) {
            if let Some(name) = &topic.name {
                topic.operations = cx.operations(Resource::Topic(name));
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

/// The operations on the cluster that the client is allowed, as a response lists them.
pub fn cluster_operations(cx: &Context, is_asked: bool) -> i32 {
    if !is_asked {
        NOT_ASKED
    } else if cx.may(Operation::Describe, Resource::Cluster) {
        cx.operations(Resource::Cluster)
    } else {
        0
    }
}

/// Creates the named topics that do not exist, and returns the error for each that the response is
/// not to describe.
///
/// In Kafka, a topic that has just been created is unknown until the client asks again. A client
/// that checks whether its deletion has worked relies on that, so it is the answer for a name that
/// has been deleted. For a new name it would only delay the first write.
async fn create_missing(cx: &Context, queries: &[TopicQuery]) -> BTreeMap<String, ErrorCode> {
    let catalog = cx.shard.catalog();
    let names = queries.iter().filter_map(TopicQuery::by_name);
    let missing = names.filter(|name| catalog.topic(name).is_none());
    let creatable = |name: &&str| check_topic_name(name).is_ok() && *name != METADATA_TOPIC;
    let missing = Vec::from_iter(missing.filter(creatable).map(String::from));
    if missing.is_empty() {
        return BTreeMap::new();
    }
    let deleted = missing.iter().filter(|name| catalog.may_have_deleted(name));
    let mut errors = BTreeMap::from_iter(
        deleted.map(|name| (name.clone(), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)),
    );
    let partitions = cx.config.default_partitions as usize;
    let create = move |draft: &mut CatalogDraft<'_>| {
        let mut refusals = Vec::new();
        for name in missing {
            draft.create_coordinators_topic(&name);
            match draft.create_topic(&name, partitions, Overrides::new()) {
                Ok(_) | Err(TopicError::Exists(_) | TopicError::BeingDeleted(_)) => {}
                Err(error) => refusals.push((name, Refusal::from(error))),
            }
        }
        refusals
    };
    // If the catalog cannot be written, the topics are unknown, and clients ask again.
    for (name, refusal) in cx.change_catalog(create).await.unwrap_or_default() {
        cx.log_refusal(MetadataRequest::API.name, Some(&name), &refusal);
        errors.insert(name, refusal.0);
    }
    errors
}

fn answer(
    catalog: &Snapshot,
    query: TopicQuery,
    refusals: &BTreeMap<String, ErrorCode>,
    version: i16,
) -> TopicMetadata {
    let (found, error) = match query.by_name() {
        None => (catalog.topic_by_id(query.id), ErrorCode::UNKNOWN_TOPIC_ID),
        Some(name) if check_topic_name(name).is_err() => (None, ErrorCode::INVALID_TOPIC_EXCEPTION),
        Some(name) => match refusals.get(name) {
            Some(&error) => (None, error),
            None => (catalog.topic(name), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        },
    };
    let is_internal = query.name.as_deref().is_some_and(is_internal);
    let missing = || TopicMetadata { is_internal, ..query.refuse(error, version) };
    found.map_or_else(missing, |topic| describe(topic))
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

//! ListConfigResources, and how the requests for settings name a resource.

use std::collections::BTreeSet;

use super::{Context, Refusal};
use crate::base::config::DynamicScope;
use crate::catalog::check_topic_name;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::configs::resource::*;
use crate::kafka::protocol::messages::configs::*;

const TYPES: [i8; 5] = [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP];

pub(super) enum Resource {
    /// A topic with a valid name. It may not exist.
    Topic,
    /// A group, which can have settings before it exists.
    Group,
    Broker(DynamicScope),
    /// A type of resource that has settings in Kafka and none here, with its name for messages.
    Unsupported(&'static str),
}

impl Resource {
    pub(super) fn parse(resource_type: i8, name: &str, node_id: i32) -> Result<Self, Refusal> {
        match (resource_type, name) {
            (BROKER, "") => Ok(Self::Broker(DynamicScope::Cluster)),
            (BROKER | BROKER_LOGGER, _) if name != node_id.to_string() => Err(Refusal::invalid(
                format!("Unexpected broker id, expected {node_id}, but received '{name}'."),
            )),
            (BROKER, _) => Ok(Self::Broker(DynamicScope::Broker)),
            (BROKER_LOGGER, _) => Ok(Self::Unsupported("loggers")),
            (TOPIC | CLIENT_METRICS | GROUP, "") => {
                Err(Refusal::invalid("Only brokers have a default resource; give a name."))
            }
            (TOPIC, _) => Ok(check_topic_name(name).map(|()| Self::Topic)?),
            (CLIENT_METRICS, _) => Ok(Self::Unsupported("client metrics")),
            (GROUP, _) => Ok(Self::Group),
            _ => Err(Refusal::invalid(format!("Unknown resource type {resource_type}."))),
        }
    }
}

pub fn list_config_resources(
    cx: &Context,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let mut types = BTreeSet::from_iter(request.resource_types);
    if !types.iter().all(|asked| TYPES.contains(asked)) {
        let error = ErrorCode::UNSUPPORTED_VERSION;
        return ListConfigResourcesResponse { error, ..Default::default() };
    }
    if types.is_empty() {
        types.extend(TYPES);
    }
    let catalog = cx.shard.catalog();
    let resources = types.into_iter().flat_map(|resource_type| {
        let names = match resource_type {
            TOPIC => catalog.topics().map(|topic| topic.name.to_string()).collect(),
            GROUP => catalog.configured_groups().map(String::from).collect(),
            BROKER | BROKER_LOGGER => vec![catalog.node_id.to_string()],
            _ => Vec::new(),
        };
        names.into_iter().map(move |name| ConfigResource { name, resource_type })
    });
    ListConfigResourcesResponse { resources: resources.collect(), ..Default::default() }
}

//! DescribeConfigs, for topics, groups and the broker.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::config_resources::Resource;
use super::{Context, Refusal, code_and_message};
use crate::base::config::{ConfigDescription, ConfigSource, ConfigType, is_secret, table};
use crate::catalog::Snapshot;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::configs::*;

/// Describing thousands of resources without yielding would hold up the shard's appends.
const YIELD_AFTER_RESOURCES: usize = 32;
/// The memory of a described setting with a short value and a synonym.
const USUAL_SETTING_BYTES: usize = 256;
/// `PASSWORD` in Kafka's `ConfigType`.
const PASSWORD_TYPE: i8 = 9;

pub async fn describe_configs(
    cx: Rc<Context>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    // A few bytes of request stand for kilobytes of settings, so the total has a limit, and repeats
    // are dropped. Each GiB of the budget has room for about 80,000 topics.
    let limit = cx.shard.memory.whole() / 2;
    let expected = request.resources.iter().map(expected_footprint).sum::<usize>().min(limit);
    let mut charge = cx.shard.memory.responses.reserve(expected).await;
    let catalog = cx.shard.catalog();
    let mut bytes = 0;
    let mut seen = BTreeSet::new();
    let mut resources = Vec::new();
    let queries = request.resources.iter();
    for query in
        queries.filter(|query| seen.insert((query.resource_type, &query.name, &query.keys)))
    {
        let too_many = "Describe fewer resources at a time, or raise sapwood.memory.bytes.";
        let mut outcome = if bytes < limit {
            settings(&catalog, query, &request)
        } else {
            Err(Refusal::new(ErrorCode::POLICY_VIOLATION, too_many))
        };
        let configs = outcome.as_mut().map(std::mem::take).unwrap_or_default();
        bytes += configs.iter().map(footprint).sum::<usize>();
        charge.resize(bytes.max(expected));
        let (error, error_message) = code_and_message(outcome);
        let ConfigQuery { resource_type, name, .. } = query.clone();
        resources.push(DescribedResource { error, error_message, resource_type, name, configs });
        // A response that has outgrown both its reservation and the budget no longer yields, so that
        // only one at a time can do so.
        let fits = bytes <= expected || cx.shard.memory.responses.has_room();
        if resources.len() % YIELD_AFTER_RESOURCES == 0 && fits {
            tokio::task::yield_now().await;
        }
    }
    DescribeConfigsResponse { throttle_time_ms: 0, resources }
}

fn settings(
    catalog: &Snapshot,
    ConfigQuery { resource_type, name, keys }: &ConfigQuery,
    request: &DescribeConfigsRequest,
) -> Result<Vec<DescribedConfig>, Refusal> {
    let keys = keys.as_deref().unwrap_or_default();
    let wanted =
        |setting: &&table::Setting| keys.is_empty() || keys.iter().any(|key| key == setting.name);
    let defaults = &catalog.described_defaults;
    let entry = |description| entry(description, request);
    let own = |source, overrides, settings: &'static [table::Setting]| {
        let settings = settings.iter().filter(wanted);
        settings
            .map(|setting| entry(defaults.describe_resource(source, overrides, setting)))
            .collect()
    };
    Ok(match Resource::parse(*resource_type, name, catalog.node_id)? {
        Resource::Topic => {
            let topic = catalog.topic(name).ok_or_else(|| Refusal::unknown_topic(name))?;
            own(ConfigSource::Topic, &topic.overrides, table::TOPIC)
        }
        Resource::Group => own(ConfigSource::Group, catalog.group_overrides(name), table::GROUP),
        Resource::Broker(scope) => {
            let settings = table::ALL_BROKER.iter().filter(wanted);
            let described = settings.filter_map(|setting| defaults.describe_broker(scope, setting));
            described.map(entry).collect()
        }
        Resource::Unsupported(_) => Vec::new(),
    })
}

fn entry(description: ConfigDescription<'_>, request: &DescribeConfigsRequest) -> DescribedConfig {
    let source = description.source() as i8;
    let ConfigDescription { setting, value, synonyms, read_only } = description;
    let is_sensitive = is_secret(setting.name);
    let synonyms =
        synonyms.iter().filter(|_| request.include_synonyms).map(|synonym| ConfigSynonym {
            name: synonym.name.into(),
            value: (!is_sensitive).then(|| synonym.value.into()),
            source: synonym.source as i8,
        });
    let effect = setting.effect.unwrap_or("Checked and stored, with no effect.");
    DescribedConfig {
        name: setting.name.into(),
        value: value.filter(|_| !is_sensitive),
        read_only,
        source,
        is_sensitive,
        synonyms: synonyms.collect(),
        config_type: if is_sensitive { PASSWORD_TYPE } else { type_number(setting.kind) },
        documentation: request.include_documentation.then(|| effect.into()),
    }
}

/// The setting's number in Kafka's `ConfigType`.
fn type_number(kind: ConfigType) -> i8 {
    match kind {
        ConfigType::Bool => 1,
        ConfigType::OneOf(_) | ConfigType::Word(_) | ConfigType::Text(_) => 2,
        ConfigType::Int(..) => 3,
        ConfigType::Long(_) => 5,
        ConfigType::Ratio => 6,
        ConfigType::AnyOf(_) | ConfigType::List(_) => 7,
    }
}

/// About the memory that the answer to `query` will take.
fn expected_footprint(query: &ConfigQuery) -> usize {
    let all = match query.resource_type {
        resource::TOPIC => table::TOPIC.len(),
        resource::GROUP => table::GROUP.len(),
        _ => table::ALL_BROKER.len(),
    };
    let named = query.keys.as_ref().map(Vec::len).filter(|count| *count > 0);
    named.map_or(all, |named| named.min(all)) * USUAL_SETTING_BYTES
}

/// The memory that a described setting takes.
fn footprint(config: &DescribedConfig) -> usize {
    let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
    let size = |synonym: &ConfigSynonym| {
        size_of_val(synonym) + synonym.name.len() + length(&synonym.value)
    };
    let synonyms: usize = config.synonyms.iter().map(size).sum();
    let texts = config.name.len() + length(&config.value) + length(&config.documentation);
    size_of_val(config) + texts + synonyms
}

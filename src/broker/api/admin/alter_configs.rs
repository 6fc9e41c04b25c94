//! AlterConfigs and IncrementalAlterConfigs. Each resource changes wholly or not at all.

use std::collections::BTreeMap;

use super::config_resources::Resource;
use super::{Context, Refusal, change_each, code_and_message};
use crate::base::config::{
    AlterConfigError, AlterConfigOp, ConfigResourceType, Defaults, DynamicScope, Overrides,
    check_compaction_lags,
};
use crate::broker::api::error_codes;
use crate::catalog::{CatalogDraft, is_internal};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::configs::*;

/// A group need not exist to have settings, and they stay until they are removed. So their number
/// and the length of their names have limits.
const MAX_CONFIGURED_GROUPS: usize = 10_000;
const MAX_CONFIGURED_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy)]
struct AlterOptions {
    /// Whether the settings that the request does not name keep their values.
    incremental: bool,
    validate_only: bool,
}

pub async fn alter_configs(cx: &Context, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let set = |ConfigValue { name, value }| ConfigEdit { name, operation: operation::SET, value };
    let resources = request.resources.into_iter().map(|resource| ResourceEdits {
        resource_type: resource.resource_type,
        name: resource.name,
        edits: resource.configs.into_iter().map(set).collect(),
    });
    let options = AlterOptions { incremental: false, validate_only: request.validate_only };
    alter_all(cx, resources, options).await
}

pub async fn incremental_alter_configs(
    cx: &Context,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let options = AlterOptions { incremental: true, validate_only: request.validate_only };
    alter_all(cx, request.resources.into_iter(), options).await
}

async fn alter_all(
    cx: &Context,
    resources: impl Iterator<Item = ResourceEdits>,
    options: AlterOptions,
) -> AlterConfigsResponse {
    let asked = resources.map(|resource| ((resource.resource_type, resource.name), resource.edits));
    let alter = move |draft: &mut CatalogDraft<'_>, (resource_type, name): &(i8, String), edits| {
        let edits = parse(edits)?;
        match Resource::parse(*resource_type, name, draft.snapshot().node_id)? {
            Resource::Topic => alter_topic(draft, name, &edits, options),
            Resource::Group => alter_group(draft, name, &edits, options),
            Resource::Broker(scope) => alter_broker(draft, scope, &edits, options),
            Resource::Unsupported(kind) => {
                let why = format!("sapwood has no settings for {kind}.");
                Err(Refusal::new(ErrorCode::INVALID_CONFIG, why))
            }
        }
    };
    let resources = change_each(cx, asked, alter).await.map(|((resource_type, name), outcome)| {
        let (error, error_message) = code_and_message(outcome);
        AlteredResource { error, error_message, resource_type, name }
    });
    AlterConfigsResponse { throttle_time_ms: 0, resources: resources.collect() }
}

fn parse(given: Vec<ConfigEdit>) -> Result<BTreeMap<String, AlterConfigOp>, Refusal> {
    let mut edits = BTreeMap::new();
    for ConfigEdit { name, operation, value } in given {
        let edit = match (operation, value) {
            _ if edits.contains_key(&name) => Err(format!("Duplicate config key {name}")),
            (operation::DELETE, _) => Ok(AlterConfigOp::Delete),
            (_, None) => Err(AlterConfigError::Null(name.clone()).to_string()),
            (operation::SET, Some(value)) => Ok(AlterConfigOp::Set(value)),
            (operation::APPEND, Some(value)) => Ok(AlterConfigOp::Append(value)),
            (operation::SUBTRACT, Some(value)) => Ok(AlterConfigOp::Subtract(value)),
            _ => Err(format!("Unknown operation {operation} on {name}")),
        };
        edits.insert(name, edit.map_err(Refusal::invalid)?);
    }
    Ok(edits)
}

fn alter_topic(
    draft: &mut CatalogDraft<'_>,
    name: &str,
    edits: &BTreeMap<String, AlterConfigOp>,
    options: AlterOptions,
) -> Result<(), Refusal> {
    let topic = draft.snapshot().topic(name).cloned();
    let old = topic.as_ref().filter(|_| options.incremental).map(|topic| &*topic.overrides);
    // As in Kafka, a bad setting is reported before a missing topic.
    let overrides = apply(ConfigResourceType::Topic, old, edits)?;
    check_compaction_lags(&overrides, &draft.snapshot().defaults)
        .map_err(refuse(ConfigResourceType::Topic))?;
    let topic = topic.ok_or_else(|| Refusal::unknown_topic(name))?;
    if is_internal(name) && overrides.get("cleanup.policy").is_none_or(|policy| policy != "compact")
    {
        let why = format!("{name} must keep cleanup.policy=compact, or its state would be lost.");
        return Err(Refusal::new(ErrorCode::INVALID_CONFIG, why));
    }
    if !options.validate_only {
        draft.configure_topic(&topic, overrides);
    }
    Ok(())
}

fn alter_group(
    draft: &mut CatalogDraft<'_>,
    group: &str,
    edits: &BTreeMap<String, AlterConfigOp>,
    options: AlterOptions,
) -> Result<(), Refusal> {
    let catalog = draft.snapshot();
    let old = catalog.group_overrides(group);
    let overrides = apply(ConfigResourceType::Group, options.incremental.then_some(old), edits)?;
    draft.config.groups.check_overrides(&overrides).map_err(refuse(ConfigResourceType::Group))?;
    if old.is_empty() && !overrides.is_empty() {
        let names = catalog.configured_groups();
        if names.len() >= MAX_CONFIGURED_GROUPS || group.len() > MAX_CONFIGURED_NAME_BYTES {
            let why = format!(
                "At most {MAX_CONFIGURED_GROUPS} groups, with names of up to \
                 {MAX_CONFIGURED_NAME_BYTES} bytes, can have settings of their own."
            );
            return Err(Refusal::new(ErrorCode::POLICY_VIOLATION, why));
        }
    }
    if !options.validate_only {
        draft.configure_group(group, overrides);
    }
    Ok(())
}

fn alter_broker(
    draft: &mut CatalogDraft<'_>,
    scope: DynamicScope,
    edits: &BTreeMap<String, AlterConfigOp>,
    options: AlterOptions,
) -> Result<(), Refusal> {
    let defaults = Defaults::clone(&draft.snapshot().defaults);
    let old = options.incremental.then(|| defaults.dynamic(scope));
    let overrides = apply(ConfigResourceType::Broker, old, edits)?;
    check_compaction_lags(&Overrides::new(), &defaults.with(scope, overrides.clone()))
        .map_err(refuse(ConfigResourceType::Broker))?;
    if !options.validate_only {
        draft.configure_broker(scope, overrides);
    }
    Ok(())
}

/// Returns the overrides that result from applying `edits` to `old`.
fn apply(
    subject: ConfigResourceType,
    old: Option<&Overrides>,
    edits: &BTreeMap<String, AlterConfigOp>,
) -> Result<Overrides, Refusal> {
    let mut overrides = old.cloned().unwrap_or_default();
    for (key, edit) in edits {
        edit.apply(subject, key, &mut overrides).map_err(refuse(subject))?;
    }
    Ok(overrides)
}

fn refuse(subject: ConfigResourceType) -> impl Fn(AlterConfigError) -> Refusal {
    move |error| Refusal::new(error_codes::for_config_error(&error, subject), error)
}

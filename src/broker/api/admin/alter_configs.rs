//! AlterConfigs and IncrementalAlterConfigs. Each resource changes wholly or not at all.

use std::collections::BTreeMap;

use super::config_resources::Resource;
use super::{Context, Key, Refusal, change_each, code_and_message};
use crate::base::config::ConfigResourceType::{Broker, Group, Topic};
use crate::base::config::{
    AlterConfigError, AlterConfigOp, ConfigResourceType, Defaults, DynamicScope, Overrides,
    check_compaction_lags,
};
use crate::broker::api::error_codes;
use crate::catalog::{CatalogDraft, EntryKind, MIN_INSYNC_REPLICAS, is_internal};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::configs::*;

/// What a request asks of one resource.
struct Alteration {
    edits: BTreeMap<String, AlterConfigOp>,
    /// Whether the settings that the request does not name keep their values.
    incremental: bool,
    validate_only: bool,
}

/// A resource's type and name.
impl Key for (i8, String) {
    fn name(&self) -> String {
        self.1.clone()
    }
}

pub async fn alter_configs(cx: &Context, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let set = |ConfigValue { name, value }| ConfigEdit { name, operation: operation::SET, value };
    let resources = request.resources.into_iter().map(|resource| ResourceEdits {
        resource_type: resource.resource_type,
        name: resource.name,
        edits: resource.configs.into_iter().map(set).collect(),
    });
    let resources = resources.collect();
    let validate_only = request.validate_only;
    alter_all(cx, IncrementalAlterConfigsRequest { resources, validate_only }, false).await
}

pub async fn incremental_alter_configs(
    cx: &Context,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    alter_all(cx, request, true).await
}

async fn alter_all(
    cx: &Context,
    IncrementalAlterConfigsRequest { resources, validate_only }: IncrementalAlterConfigsRequest,
    incremental: bool,
) -> AlterConfigsResponse {
    let asked = resources.into_iter().map(|asked| ((asked.resource_type, asked.name), asked.edits));
    let alter = move |draft: &mut CatalogDraft<'_>, (resource_type, name): &(i8, String), edits| {
        let alteration = Alteration { edits: parse(edits)?, incremental, validate_only };
        match Resource::parse(*resource_type, name, draft.snapshot().node_id)? {
            Resource::Topic => alteration.topic(draft, name),
            Resource::Group => alteration.group(draft, name),
            Resource::Broker(scope) => alteration.broker(draft, scope),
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

fn parse(asked: Vec<ConfigEdit>) -> Result<BTreeMap<String, AlterConfigOp>, Refusal> {
    let mut edits = BTreeMap::new();
    for ConfigEdit { name, operation, value } in asked {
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

impl Alteration {
    fn topic(&self, draft: &mut CatalogDraft<'_>, name: &str) -> Result<(), Refusal> {
        let topic = draft.snapshot().topic(name).cloned();
        // As in Kafka, a bad setting is reported before a missing topic.
        let overrides = self.apply(Topic, topic.as_ref().map(|topic| &*topic.overrides))?;
        check_compaction_lags(&overrides, &draft.snapshot().defaults).map_err(refuse(Topic))?;
        let topic = topic.ok_or_else(|| Refusal::unknown_topic(name))?;
        let only_compacts = overrides.get("cleanup.policy").is_some_and(|value| value == "compact");
        if is_internal(name) && !only_compacts {
            let why =
                format!("{name} must keep cleanup.policy=compact, or its state would be lost.");
            return Err(Refusal::new(ErrorCode::INVALID_CONFIG, why));
        }
        if !self.validate_only {
            draft.configure_topic(&topic, overrides);
        }
        Ok(())
    }

    fn group(&self, draft: &mut CatalogDraft<'_>, group: &str) -> Result<(), Refusal> {
        let old = draft.snapshot().group_overrides(group);
        let overrides = self.apply(Group, Some(old))?;
        draft.config.groups.check_overrides(&overrides).map_err(refuse(Group))?;
        if old.is_empty() && !overrides.is_empty() {
            draft.check_room_for(EntryKind::GroupSettings)?;
        }
        if !self.validate_only {
            draft.configure_group(group, overrides);
        }
        Ok(())
    }

    fn broker(&self, draft: &mut CatalogDraft<'_>, scope: DynamicScope) -> Result<(), Refusal> {
        let defaults = Defaults::clone(&draft.snapshot().defaults);
        let stored = defaults.dynamic(scope);
        let mut overrides = self.apply(Broker, Some(stored))?;
        // A client that replaces all settings sends back those that it was told of, and this one
        // may have been described without being stored.
        let described = draft.snapshot().described_defaults.dynamic(scope);
        if !self.incremental
            && !stored.contains_key(MIN_INSYNC_REPLICAS)
            && overrides.get(MIN_INSYNC_REPLICAS) == described.get(MIN_INSYNC_REPLICAS)
        {
            overrides.remove(MIN_INSYNC_REPLICAS);
        }
        let defaults = defaults.with(scope, overrides.clone());
        check_compaction_lags(&Overrides::new(), &defaults).map_err(refuse(Broker))?;
        if !self.validate_only {
            draft.configure_broker(scope, overrides);
        }
        Ok(())
    }

    /// Returns the overrides that the resource has after the edits, given its `old` ones.
    fn apply(
        &self,
        kind: ConfigResourceType,
        old: Option<&Overrides>,
    ) -> Result<Overrides, Refusal> {
        let mut overrides = old.filter(|_| self.incremental).cloned().unwrap_or_default();
        for (key, edit) in &self.edits {
            edit.apply(kind, key, &mut overrides).map_err(refuse(kind))?;
        }
        Ok(overrides)
    }
}

fn refuse(kind: ConfigResourceType) -> impl Fn(AlterConfigError) -> Refusal {
    move |error| Refusal::new(error_codes::for_config_error(&error, kind), error)
}

//! Reads and changes the settings of topics, brokers and groups.

use std::collections::HashMap;
use std::fmt;

use super::{Admin, Target};
use crate::client::{ClientError, Result};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::configs::*;

/// A topic has some 40 settings, so this keeps a response to about a megabyte.
const OWNERS_PER_DESCRIBE: usize = 500;

/// The names that are printed for the protocol's numbers of a setting's source.
const SOURCES: [&str; 9] = [
    "unknown",
    "topic",
    "dynamic_broker",
    "dynamic_cluster",
    "static_broker",
    "default",
    "broker_logger",
    "client_metrics",
    "group",
];

/// A key, with its new value or `None` to go back to the one that it inherits.
pub type ConfigChange = (String, Option<String>);

/// Something that has settings.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConfigOwner {
    /// The default of all brokers.
    Cluster,
    Broker(i32),
    BrokerLogger(i32),
    Topic(String),
    Group(String),
    ClientMetrics(String),
}

pub fn source_name(source: i8) -> &'static str {
    SOURCES.get(source as usize).unwrap_or(&SOURCES[0])
}

impl ConfigOwner {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Broker(_) => "broker",
            Self::BrokerLogger(_) => "broker_logger",
            Self::Topic(_) => "topic",
            Self::Group(_) => "group",
            Self::ClientMetrics(_) => "client_metrics",
        }
    }

    /// The name in requests, which is empty for the cluster.
    pub fn name(&self) -> String {
        match self {
            Self::Cluster => String::new(),
            Self::Broker(id) | Self::BrokerLogger(id) => id.to_string(),
            Self::Topic(name) | Self::Group(name) | Self::ClientMetrics(name) => name.clone(),
        }
    }

    /// The broker that alone knows these settings, if it is so.
    fn node_id(&self) -> Option<i32> {
        if let Self::Broker(id) | Self::BrokerLogger(id) = self { Some(*id) } else { None }
    }

    fn resource_type(&self) -> i8 {
        match self {
            Self::Cluster | Self::Broker(_) => resource::BROKER,
            Self::BrokerLogger(_) => resource::BROKER_LOGGER,
            Self::Topic(_) => resource::TOPIC,
            Self::Group(_) => resource::GROUP,
            Self::ClientMetrics(_) => resource::CLIENT_METRICS,
        }
    }

    /// Whether the setting was made on this owner, and is not inherited.
    fn has_set(&self, setting: &DescribedConfig) -> bool {
        let source = source_name(setting.source);
        source.strip_prefix("dynamic_").unwrap_or(source) == self.kind()
    }

    fn query(&self) -> ConfigQuery {
        ConfigQuery { resource_type: self.resource_type(), name: self.name(), keys: None }
    }

    fn check(&self, code: ErrorCode, message: Option<String>) -> Result<()> {
        match self {
            Self::Topic(name) => super::check(name, code, message),
            // An older Kafka says only that the request is malformed.
            Self::Group(_) if code == ErrorCode::INVALID_REQUEST => {
                let subject = || format!("{self} (Kafka has settings for groups from 4.0 on)");
                ClientError::check(code, message, subject)
            }
            _ => ClientError::check(code, message, || self.to_string()),
        }
    }

    fn unanswered(&self) -> ClientError {
        ClientError::Unanswered(self.to_string())
    }

    /// Takes this owner's settings from its part of a response, in order of name.
    fn settings_in(&self, answer: Option<DescribedResource>) -> Result<Vec<DescribedConfig>> {
        let mut answer = answer.ok_or_else(|| self.unanswered())?;
        self.check(answer.error, answer.error_message)?;
        answer.configs.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(answer.configs)
    }

    /// Whether `settings` show the change. Brokers describe a value in their own spelling, so
    /// numbers, case and spaces are normalised first.
    fn shows(&self, (key, wanted): &ConfigChange, settings: &[DescribedConfig]) -> bool {
        let spelling = |text: &str| match text.trim().parse::<f64>() {
            Ok(number) => number.to_string(),
            Err(_) => text.replace(' ', "").to_lowercase(),
        };
        let own = settings.iter().find(|setting| setting.name == *key && self.has_set(setting));
        match (own, wanted) {
            // A secret has no value to compare.
            (Some(own), Some(wanted)) => {
                own.value.as_deref().is_none_or(|value| spelling(value) == spelling(wanted))
            }
            (own, wanted) => own.is_none() && wanted.is_none(),
        }
    }
}

impl fmt::Display for ConfigOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("the cluster"),
            Self::Broker(id) => write!(f, "broker {id}"),
            Self::BrokerLogger(id) => write!(f, "the loggers of broker {id}"),
            Self::Topic(name) => write!(f, "topic {name:?}"),
            Self::Group(name) => write!(f, "group {name:?}"),
            Self::ClientMetrics(name) => write!(f, "client metrics {name:?}"),
        }
    }
}

impl Admin {
    /// All of an owner's settings with their synonyms, in order of name.
    pub async fn describe_configs(&mut self, owner: &ConfigOwner) -> Result<Vec<DescribedConfig>> {
        let resources = vec![owner.query()];
        let request =
            DescribeConfigsRequest { resources, include_synonyms: true, ..Default::default() };
        let read =
            |mut response: DescribeConfigsResponse| owner.settings_in(response.resources.pop());
        self.brokers.ask(self.target(owner), &request, read).await
    }

    /// The settings of the first broker that can be reached.
    pub async fn describe_any_broker(&mut self) -> Result<Vec<DescribedConfig>> {
        let mut result = Ok(Vec::new());
        for node_id in self.node_ids() {
            let owner = ConfigOwner::Broker(node_id);
            let request =
                DescribeConfigsRequest { resources: vec![owner.query()], ..Default::default() };
            let response = self.brokers.call_to(self.node(node_id), &request).await;
            result = response.and_then(|mut response| owner.settings_in(response.resources.pop()));
            if result.is_ok() {
                break;
            }
        }
        result
    }

    /// Returns every setting that has been made at run time, in order of owner and name, and the
    /// reasons why some may be missing.
    pub async fn dynamic_configs(
        &mut self,
    ) -> (Vec<(ConfigOwner, DescribedConfig)>, Vec<ClientError>) {
        let mut errors = Vec::new();
        let mut owners = vec![ConfigOwner::Cluster];
        match self.topics().await {
            Ok(topics) => {
                let names = topics.into_iter().filter_map(|topic| topic.name);
                owners.extend(names.map(ConfigOwner::Topic));
            }
            Err(error) => return (Vec::new(), vec![error]),
        }
        owners.extend(self.node_ids().into_iter().map(ConfigOwner::Broker));
        match self.list_config_resources().await {
            Ok(listed) => owners.extend(listed),
            // Kafka before 3.7 has no settings for groups or client metrics.
            Err(ClientError::Unsupported { .. }) => {}
            Err(error) => errors.push(error),
        }
        owners.sort();

        let mut found = Vec::new();
        let by_broker = owners.chunk_by(|a, b| a.node_id() == b.node_id());
        for owners in by_broker.flat_map(|owners| owners.chunks(OWNERS_PER_DESCRIBE)) {
            let resources = owners.iter().map(ConfigOwner::query).collect();
            let request = DescribeConfigsRequest { resources, ..Default::default() };
            let mut answers = match self.brokers.ask(self.target(&owners[0]), &request, Ok).await {
                Ok(response) => by_resource(response.resources),
                Err(error) => {
                    errors.push(error);
                    continue;
                }
            };
            for owner in owners {
                match owner.settings_in(answers.remove(&(owner.resource_type(), owner.name()))) {
                    Ok(settings) => {
                        let own = settings.into_iter().filter(|setting| owner.has_set(setting));
                        found.extend(own.map(|setting| (owner.clone(), setting)));
                    }
                    // It has been deleted since it was listed.
                    Err(ClientError::NoTopic(_)) => {}
                    Err(error) => errors.push(error),
                }
            }
        }
        (found, errors)
    }

    /// The groups and the subscriptions to client metrics that have settings.
    async fn list_config_resources(&mut self) -> Result<Vec<ConfigOwner>> {
        let resource_types = vec![resource::GROUP, resource::CLIENT_METRICS];
        let read = |response: ListConfigResourcesResponse| {
            ClientError::check(response.error, None, || "the groups that have settings".into())?;
            let owner = |ConfigResource { name, resource_type }| match resource_type {
                resource::GROUP => ConfigOwner::Group(name),
                _ => ConfigOwner::ClientMetrics(name),
            };
            Ok(response.resources.into_iter().map(owner).collect())
        };
        self.brokers.ask(Target::Any, &ListConfigResourcesRequest { resource_types }, read).await
    }

    /// Makes all of the changes to an owner's settings, or none.
    pub async fn incremental_alter_configs(
        &mut self,
        owner: &ConfigOwner,
        changes: &[ConfigChange],
    ) -> Result<()> {
        let edit = |(name, value): ConfigChange| {
            let operation = if value.is_some() { operation::SET } else { operation::DELETE };
            ConfigEdit { name, operation, value }
        };
        let edits = changes.iter().cloned().map(edit).collect();
        let resources =
            vec![ResourceEdits { resource_type: owner.resource_type(), name: owner.name(), edits }];
        let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
        let read = |mut response: AlterConfigsResponse| {
            let answer = response.resources.pop().ok_or_else(|| owner.unanswered())?;
            owner.check(answer.error, answer.error_message)
        };
        self.brokers.ask(self.target(owner), &request, read).await?;

        let node_ids = match owner {
            // A broker changes its loggers before it answers.
            ConfigOwner::BrokerLogger(_) => Vec::new(),
            ConfigOwner::Broker(id) => vec![*id],
            _ => self.node_ids(),
        };
        let shows = |mut response: DescribeConfigsResponse| {
            let Ok(settings) = owner.settings_in(response.resources.pop()) else { return true };
            changes.iter().all(|change| owner.shows(change, &settings))
        };
        let request =
            DescribeConfigsRequest { resources: vec![owner.query()], ..Default::default() };
        self.await_on(&node_ids, &request, shows).await;
        Ok(())
    }

    fn target(&self, owner: &ConfigOwner) -> Target<'static> {
        owner.node_id().map_or(Target::Any, |node_id| self.node(node_id))
    }
}

/// Kafka does not answer in the order of the request.
fn by_resource(answers: Vec<DescribedResource>) -> HashMap<(i8, String), DescribedResource> {
    let keyed = |answer: DescribedResource| ((answer.resource_type, answer.name.clone()), answer);
    answers.into_iter().map(keyed).collect()
}

//! Translating Kafka's settings into ours. Where it cannot be known whether Kafka would have
//! deleted a record, the setting that would delete it is switched off.

use std::collections::BTreeSet;

use super::error::{MigrationError, listing};
use super::image::{BROKER, GROUP, MetadataImage, TOPIC};
use super::node::KafkaNode;
use super::topics::KafkaTopic;
use crate::base::config::{
    AlterConfigError, AlterConfigOp, ConfigResourceType, KafkaConfig, Overrides,
};
use crate::catalog::{CatalogRecord, is_internal};

pub const POLICY: &str = "cleanup.policy";
pub const BY_TIME: &str = "retention.ms";
pub const BY_SIZE: &str = "retention.bytes";
pub const MIN_LAG: &str = "min.compaction.lag.ms";
pub const MAX_LAG: &str = "max.compaction.lag.ms";
const FOREVER: &str = "9223372036854775807";
/// The settings under which nothing expires.
pub const RETENTION_OFF: [(&str, &str); 2] = [(BY_TIME, "-1"), (BY_SIZE, "-1")];
/// The settings under which nothing is compacted.
pub const COMPACTION_OFF: [(&str, &str); 2] = [(MIN_LAG, FOREVER), (MAX_LAG, FOREVER)];
const OFFSETS_RETENTION: &str = "offsets.retention.minutes";
/// Until Kafka 4 this limited a timestamp both ways, wherever one of the next two was not set.
const TIME_DIFFERENCE: &str = "message.timestamp.difference.max.ms";
const TIME_BEFORE: &str = "message.timestamp.before.max.ms";
const TIME_AFTER: &str = "message.timestamp.after.max.ms";

pub struct SettingsTranslator<'a> {
    node: &'a KafkaNode,
    /// Kafka's `server.properties`, if the operator has given it.
    config: Option<&'a KafkaConfig>,
    /// The topics whose retention has been switched off, and those whose compaction has.
    never_expired: Vec<String>,
    never_compacted: Vec<String>,
    /// A note for each topic that has lost a setting of its own in that way.
    replaced: Vec<String>,
    /// The names of the settings that cannot be set here.
    left_out: BTreeSet<String>,
}

impl<'a> SettingsTranslator<'a> {
    pub fn new(node: &'a KafkaNode, config: Option<&'a KafkaConfig>) -> Self {
        let (never_expired, never_compacted, replaced, left_out) = Default::default();
        Self { node, config, never_expired, never_compacted, replaced, left_out }
    }

    /// Returns the catalog records for the settings of the broker and of groups.
    pub fn broker_wide(&mut self) -> Result<Vec<CatalogRecord>, MigrationError> {
        let mut records = vec![CatalogRecord::Inherited { settings: self.inherited()? }];
        for ((kind, name), in_kafka) in self.node.image.iter().flat_map(|image| &image.settings) {
            match (*kind, name.parse().ok()) {
                (BROKER, node_id) if node_id.is_none_or(|id| id == self.node.id()) => {
                    let overrides =
                        self.translate(ConfigResourceType::Broker, "the broker", in_kafka)?;
                    records.push(CatalogRecord::BrokerConfigured { node_id, overrides });
                }
                (GROUP, _) => {
                    let owner = format!("group {name:?}");
                    let overrides = self.translate(ConfigResourceType::Group, &owner, in_kafka)?;
                    records.push(CatalogRecord::GroupConfigured { group: name.clone(), overrides });
                }
                (TOPIC | BROKER, _) => {}
                _ => self.left_out.extend(in_kafka.keys().cloned()),
            }
        }
        Ok(records)
    }

    /// The settings that Kafka had from its file, and those of its built-in defaults that differ
    /// from ours.
    fn inherited(&mut self) -> Result<Overrides, MigrationError> {
        let keep_offsets = || [(OFFSETS_RETENTION.into(), i32::MAX.to_string())].into();
        let mut settings = self.config.map_or_else(keep_offsets, |file| file.inherited.clone());
        if self.node.is_before_kafka_4() {
            // Kafka 4 lowered the limit on future timestamps from none to an hour.
            let key = format!("log.{TIME_DIFFERENCE}");
            let difference = self.config.and_then(|file| file.given(&key)).unwrap_or(FOREVER);
            let limit = [(key, difference.to_owned())].into();
            for (key, value) in self.translate(ConfigResourceType::Broker, "the broker", &limit)? {
                settings.entry(key).or_insert(value);
            }
        }
        Ok(settings)
    }

    /// The overrides that the topic is to have here.
    pub fn of_topic(&mut self, topic: &KafkaTopic) -> Result<Overrides, MigrationError> {
        let name = &topic.name;
        let mut logs = topic.partitions.iter().map(|partition| &partition.log);
        let has_been_compacted = logs.any(|log| log.clean_below.is_some());
        let owner = format!("topic {name:?}");
        let likely_policy =
            if has_been_compacted || is_internal(name) { "compact" } else { "delete" };
        let mut own = match self.node.image.as_ref().map(|image| image.settings_of(TOPIC, name)) {
            Some(in_kafka) => self.translate(ConfigResourceType::Topic, &owner, in_kafka)?,
            // Without metadata the topic gets a policy of its own, since it may not have followed
            // the broker's default.
            None => [(POLICY.into(), likely_policy.into())].into(),
        };
        if has_been_compacted {
            self.check_policy_is_known(name, &own)?;
        }
        if (self.node.image.is_none() || self.config.is_none()) && !is_internal(name) {
            self.switch_off_uncertain_deletion(name, &mut own);
        }
        Ok(own)
    }

    /// Switches off the retention and compaction of a topic, as far as they depended on defaults
    /// that are unknown.
    fn switch_off_uncertain_deletion(&mut self, name: &str, own: &mut Overrides) {
        let policy = self.policy(own).map(String::from);
        // The topic's own limit was in force only if the policy had `delete` in it.
        let is_uncertain = |key: &str| policy.is_none() || !own.contains_key(key);
        let mut changes =
            Vec::from_iter(RETENTION_OFF.into_iter().filter(|(key, _)| is_uncertain(key)));
        if is_uncertain(BY_TIME) {
            self.never_expired.push(name.into());
        }
        // Kafka's cleaner may have been off, or have kept records and tombstones for longer than
        // ours.
        if policy.is_some_and(|policy| policy.contains("compact")) {
            changes.extend(COMPACTION_OFF);
            self.never_compacted.push(name.into());
        }
        let mut replaced = String::new();
        for (key, off) in changes {
            if let Some(value) = own.insert(key.into(), off.into()).filter(|value| value != off) {
                replaced += &format!(" --config {key}={value}");
            }
        }
        if !replaced.is_empty() {
            self.replaced.push(format!(
                "{name} had settings whose effect depended on Kafka's file, and they are off. To apply them, \
                 run `sapwood topic alter {name}{replaced}`"
            ));
        }
    }

    /// Refuses a topic that looks compacted and whose policy is unknown. Our default policy would
    /// delete from a topic that Kafka's default only compacted.
    pub fn check_policy_is_known(&self, name: &str, own: &Overrides) -> Result<(), MigrationError> {
        let is_known = self.config.is_some() || self.policy(own).is_some();
        is_known.then_some(()).ok_or_else(|| MigrationError::UnknownPolicy(name.into()))
    }

    /// The topic's cleanup policy, or `None` if it came from Kafka's file or built-in default.
    fn policy<'b>(&'b self, own: &'b Overrides) -> Option<&'b str> {
        let dynamic = |image: &'b MetadataImage| {
            let in_scope = |scope: &str| image.settings_of(BROKER, scope).get("log.cleanup.policy");
            in_scope(&self.node.id().to_string()).or(in_scope(""))
        };
        own.get(POLICY).or_else(|| self.node.image.as_ref().and_then(dynamic)).map(String::as_str)
    }

    /// Keeps those of `in_kafka` that can be set here, and notes the rest. `owner` is for messages.
    fn translate(
        &mut self,
        resource_type: ConfigResourceType,
        owner: &str,
        in_kafka: &Overrides,
    ) -> Result<Overrides, MigrationError> {
        let mut in_kafka = in_kafka.clone();
        let prefix = if resource_type == ConfigResourceType::Broker { "log." } else { "" };
        if self.node.is_before_kafka_4()
            && let Some(difference) = in_kafka.remove(&format!("{prefix}{TIME_DIFFERENCE}"))
        {
            for key in [TIME_BEFORE, TIME_AFTER] {
                in_kafka.entry(format!("{prefix}{key}")).or_insert(difference.clone());
            }
        }
        let mut overrides = Overrides::new();
        for (key, value) in in_kafka {
            match AlterConfigOp::Set(value).apply(resource_type, &key, &mut overrides) {
                Ok(()) => {}
                Err(AlterConfigError::Unknown { .. } | AlterConfigError::Static(_)) => {
                    self.left_out.extend([key])
                }
                Err(AlterConfigError::RemoteStorage) => {
                    return Err(MigrationError::Tiered(owner.into()));
                }
                Err(why) => return Err(MigrationError::Setting(owner.into(), why)),
            }
        }
        Ok(overrides)
    }

    /// What the operator should know about the settings that were changed or left out.
    pub fn into_notes(self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.node.identity.is_kraft {
            notes.push("users, ACLs and quotas are in ZooKeeper, and were not imported".into());
        }
        let why = match self.node.image {
            None => "without --source-topics, the settings of topics are unknown",
            Some(_) => "without --source-config, Kafka's defaults are unknown",
        };
        let switched_off = |topics, what, key| {
            let note = listing(topics, &format!("{why}, so {what} is off for"))?;
            Some(format!("{note}; set {key} with `sapwood topic alter`"))
        };
        notes.extend(switched_off(&self.never_expired, "retention by time", BY_TIME));
        notes.extend(switched_off(&self.never_compacted, "compaction", MIN_LAG));
        notes.extend(self.replaced);
        if self.config.is_none() {
            notes.push(format!(
                "committed offsets do not expire until the broker is given {OFFSETS_RETENTION}"
            ));
        }
        let left_out = Vec::from_iter(self.left_out);
        notes.extend(listing(&left_out, "left out, since they cannot be set here while running:"));
        notes
    }
}

//! Kafka's settings as ours. Where it cannot be known whether Kafka would have deleted a record, the
//! setting that would delete it is switched off.

use std::collections::BTreeSet;

use super::image::{BROKER, GROUP, Image, TOPIC};
use super::node::Node;
use super::topics::Topic;
use super::{MigrationError, some_of};
use crate::base::config::{ChangeError, Edit, KafkaConfig, Overrides, Subject};
use crate::catalog::{Record, is_internal};

pub const POLICY: &str = "cleanup.policy";
pub const BY_TIME: &str = "retention.ms";
pub const BY_SIZE: &str = "retention.bytes";
pub const MIN_LAG: &str = "min.compaction.lag.ms";
pub const MAX_LAG: &str = "max.compaction.lag.ms";
const FOREVER: &str = "9223372036854775807";
/// With these, nothing expires.
pub const RETENTION_OFF: [(&str, &str); 2] = [(BY_TIME, "-1"), (BY_SIZE, "-1")];
/// With these, nothing is compacted.
pub const COMPACTION_OFF: [(&str, &str); 2] = [(MIN_LAG, FOREVER), (MAX_LAG, FOREVER)];
const OFFSETS_RETENTION: &str = "offsets.retention.minutes";
/// Until Kafka 4 this limited a timestamp both ways, wherever one of the next two was not set.
const TIME_DIFFERENCE: &str = "message.timestamp.difference.max.ms";
const TIME_BEFORE: &str = "message.timestamp.before.max.ms";
const TIME_AFTER: &str = "message.timestamp.after.max.ms";

pub struct Translator<'a> {
    node: &'a Node,
    config: Option<&'a KafkaConfig>,
    /// The topics whose retention has been switched off, and those whose compaction has.
    never_expired: Vec<String>,
    never_compacted: Vec<String>,
    /// A note for each topic that has lost a setting of its own in that way.
    replaced: Vec<String>,
    left_out: BTreeSet<String>,
}

impl<'a> Translator<'a> {
    pub fn new(node: &'a Node, config: Option<&'a KafkaConfig>) -> Self {
        let (never_expired, never_compacted, replaced, left_out) = Default::default();
        Self { node, config, never_expired, never_compacted, replaced, left_out }
    }

    /// All but the topics' own.
    pub fn broker_wide(&mut self) -> Result<Vec<Record>, MigrationError> {
        let mut records = vec![Record::Inherited { settings: self.inherited()? }];
        for ((kind, name), given) in self.node.image.iter().flat_map(|image| &image.settings) {
            match (*kind, name.parse().ok()) {
                (BROKER, node_id) if node_id.is_none_or(|id| id == self.node.identity.node_id) => {
                    let overrides = self.translate(Subject::Broker, "the broker", given)?;
                    records.push(Record::BrokerConfigured { node_id, overrides });
                }
                (GROUP, _) => {
                    let overrides =
                        self.translate(Subject::Group, &format!("group {name:?}"), given)?;
                    records.push(Record::GroupConfigured { group: name.clone(), overrides });
                }
                (TOPIC | BROKER, _) => {}
                _ => self.left_out.extend(given.keys().cloned()),
            }
        }
        Ok(records)
    }

    /// What Kafka had from its file, and those of its built-in defaults that are not ours.
    fn inherited(&mut self) -> Result<Overrides, MigrationError> {
        let for_good = || [(OFFSETS_RETENTION.into(), i32::MAX.to_string())].into();
        let mut settings = self.config.map_or_else(for_good, |it| it.inherited.clone());
        if self.node.is_before_kafka_4() {
            // Kafka 4 lowered the limit on future timestamps from none to an hour.
            let key = format!("log.{TIME_DIFFERENCE}");
            let difference =
                self.config.and_then(|it| it.given(&key)).unwrap_or(FOREVER).to_owned();
            for (key, value) in
                self.translate(Subject::Broker, "the broker", &[(key, difference)].into())?
            {
                settings.entry(key).or_insert(value);
            }
        }
        Ok(settings)
    }

    pub fn of_topic(&mut self, topic: &Topic) -> Result<Overrides, MigrationError> {
        let name = &topic.name;
        let has_been_compacted = topic.partitions.iter().any(|it| it.log.clean_below.is_some());
        let mut own = match &self.node.image {
            Some(image) => self.translate(
                Subject::Topic,
                &format!("topic {name:?}"),
                image.settings_of(TOPIC, name),
            )?,
            // Even the broker's default may be one that the topic did not follow.
            None if has_been_compacted || is_internal(name) => {
                [(POLICY.into(), "compact".into())].into()
            }
            None => [(POLICY.into(), "delete".into())].into(),
        };
        if has_been_compacted {
            self.check_compacted(name, &own)?;
        }
        if (self.node.image.is_none() || self.config.is_none()) && !is_internal(name) {
            self.stop_guessed_deletions(name, &mut own);
        }
        Ok(own)
    }

    /// For a topic that followed defaults which are unknown.
    fn stop_guessed_deletions(&mut self, name: &str, own: &mut Overrides) {
        let policy = self.policy(own).map(String::from);
        // A limit of its own was in force only if the policy had `delete` in it.
        let is_guess = |key: &str| policy.is_none() || !own.contains_key(key);
        let mut changes =
            Vec::from_iter(RETENTION_OFF.into_iter().filter(|(key, _)| is_guess(key)));
        if is_guess(BY_TIME) {
            self.never_expired.push(name.into());
        }
        // Kafka's cleaner may have been off, or have kept records and tombstones for longer than ours.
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

    /// Our default policy would delete from a topic that Kafka's default only compacted.
    pub fn check_compacted(&self, name: &str, own: &Overrides) -> Result<(), MigrationError> {
        let is_known = self.config.is_some() || self.policy(own).is_some();
        is_known.then_some(()).ok_or_else(|| MigrationError::UnknownPolicy(name.into()))
    }

    /// The topic's cleanup policy, unless it came from Kafka's file.
    fn policy<'b>(&'b self, own: &'b Overrides) -> Option<&'b str> {
        let dynamic = |image: &'b Image| {
            let scopes = [self.node.identity.node_id.to_string(), String::new()];
            scopes
                .iter()
                .find_map(|scope| image.settings_of(BROKER, scope).get("log.cleanup.policy"))
        };
        own.get(POLICY).or_else(|| self.node.image.as_ref().and_then(dynamic)).map(String::as_str)
    }

    fn translate(
        &mut self,
        subject: Subject,
        owner: &str,
        given: &Overrides,
    ) -> Result<Overrides, MigrationError> {
        let mut given = given.clone();
        let prefix = if subject == Subject::Broker { "log." } else { "" };
        if self.node.is_before_kafka_4()
            && let Some(difference) = given.remove(&format!("{prefix}{TIME_DIFFERENCE}"))
        {
            for key in [TIME_BEFORE, TIME_AFTER] {
                given.entry(format!("{prefix}{key}")).or_insert(difference.clone());
            }
        }
        let mut overrides = Overrides::new();
        for (key, value) in given {
            match Edit::Set(value).apply(subject, &key, &mut overrides) {
                Ok(()) => {}
                Err(ChangeError::Unknown { .. } | ChangeError::Static(_)) => {
                    self.left_out.extend([key])
                }
                Err(ChangeError::RemoteStorage) => {
                    return Err(MigrationError::Tiered(owner.into()));
                }
                Err(why) => return Err(MigrationError::Setting(owner.into(), why)),
            }
        }
        Ok(overrides)
    }

    pub fn into_notes(self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.node.identity.is_kraft {
            notes.push("users, ACLs and quotas are in ZooKeeper, and were not imported".into());
        }
        let why = match self.node.image {
            None => "without --source-topics, the settings of topics are unknown",
            Some(_) => "without --source-config, Kafka's defaults are unknown",
        };
        if !self.never_expired.is_empty() {
            let topics = some_of(&self.never_expired);
            notes.push(format!("{why}, so retention by time is off for {topics}; set {BY_TIME} with `sapwood topic alter`"));
        }
        if !self.never_compacted.is_empty() {
            let topics = some_of(&self.never_compacted);
            notes.push(format!(
                "{why}, so compaction is off for {topics}; set {MIN_LAG} with `sapwood topic alter`"
            ));
        }
        notes.extend(self.replaced);
        if self.config.is_none() {
            notes.push(format!(
                "committed offsets do not expire until the broker is given {OFFSETS_RETENTION}"
            ));
        }
        if !self.left_out.is_empty() {
            let keys = some_of(&Vec::from_iter(self.left_out));
            notes.push(format!("left out, since they cannot be set here while running: {keys}"));
        }
        notes
    }
}

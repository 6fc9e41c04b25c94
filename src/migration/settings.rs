//! Kafka's settings as ours. Where it cannot be known how long Kafka kept something, it is kept for good.

use std::collections::BTreeSet;

use super::image::{BROKER, GROUP, Image, TOPIC};
use super::topics::Topic;
use super::{MigrationError, some_of};
use crate::catalog::{Record, is_internal};
use crate::config::{ChangeError, Edit, KafkaConfig, Overrides, Subject};

const POLICY: &str = "cleanup.policy";
const BY_TIME: &str = "retention.ms";
const BY_SIZE: &str = "retention.bytes";
/// Those that decide what retention removes.
pub const RETENTION: [&str; 3] = [POLICY, BY_TIME, BY_SIZE];
const OFF: &str = "-1";
const OFFSETS_RETENTION: &str = "offsets.retention.minutes";

pub struct Translator<'a> {
    image: Option<&'a Image>,
    config: Option<&'a KafkaConfig>,
    node_id: i32,
    /// The topics that have been given no limit.
    kept_for_good: Vec<String>,
    /// Those whose own limit is in force only if Kafka's default policy was ours.
    presumed: Vec<String>,
    left_out: BTreeSet<String>,
}

impl<'a> Translator<'a> {
    pub fn new(image: Option<&'a Image>, config: Option<&'a KafkaConfig>, node_id: i32) -> Self {
        let (kept_for_good, presumed, left_out) = Default::default();
        Self { image, config, node_id, kept_for_good, presumed, left_out }
    }

    /// All but the topics' own.
    pub fn broker_wide(&mut self) -> Result<Vec<Record>, MigrationError> {
        let for_good = || [(OFFSETS_RETENTION.into(), i32::MAX.to_string())].into();
        let settings = self.config.map_or_else(for_good, |it| it.inherited.clone());
        let mut records = vec![Record::Inherited { settings }];
        for ((kind, name), given) in self.image.into_iter().flat_map(|image| &image.settings) {
            match (*kind, name.parse().ok()) {
                (BROKER, node_id) if node_id.is_none_or(|id| id == self.node_id) => {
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

    pub fn of_topic(&mut self, topic: &Topic) -> Result<Overrides, MigrationError> {
        let name = &topic.name;
        let mut own = match self.image {
            Some(image) => self.translate(
                Subject::Topic,
                &format!("topic {name:?}"),
                image.settings_of(TOPIC, name),
            )?,
            // Even the broker's default may be one that the topic did not follow.
            None => [(POLICY.into(), if is_internal(name) { "compact" } else { "delete" }.into())]
                .into(),
        };
        if topic.partitions.iter().any(|it| it.log.clean_below.is_some()) {
            self.check_compacted(name, &own)?;
        }
        if (self.image.is_some() && self.config.is_some()) || is_internal(name) {
            return Ok(own);
        }
        let has_limit =
            [BY_TIME, BY_SIZE].iter().any(|key| own.get(*key).is_some_and(|it| it != OFF));
        if has_limit && !self.knows_policy(&own) {
            self.presumed.push(name.clone());
        }
        if !own.contains_key(BY_TIME) {
            self.kept_for_good.push(name.clone());
        }
        for key in [BY_TIME, BY_SIZE] {
            own.entry(key.into()).or_insert(OFF.into());
        }
        Ok(own)
    }

    /// Our default policy would delete from a topic that Kafka's default only compacted.
    pub fn check_compacted(&self, name: &str, own: &Overrides) -> Result<(), MigrationError> {
        self.knows_policy(own)
            .then_some(())
            .ok_or_else(|| MigrationError::UnknownPolicy(name.into()))
    }

    fn knows_policy(&self, own: &Overrides) -> bool {
        let is_dynamic = |image: &Image| {
            let scopes = [String::new(), self.node_id.to_string()];
            scopes.iter().any(|it| image.settings_of(BROKER, it).contains_key("log.cleanup.policy"))
        };
        own.contains_key(POLICY) || self.config.is_some() || self.image.is_some_and(is_dynamic)
    }

    fn translate(
        &mut self,
        subject: Subject,
        owner: &str,
        given: &Overrides,
    ) -> Result<Overrides, MigrationError> {
        let mut overrides = Overrides::new();
        for (key, value) in given {
            match Edit::Set(value.clone()).apply(subject, key, &mut overrides) {
                Ok(()) => {}
                Err(ChangeError::Unknown { .. } | ChangeError::Static(_)) => {
                    self.left_out.extend([key.clone()])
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
        let (mut notes, kept) = (Vec::new(), some_of(&self.kept_for_good));
        if self.image.is_none() {
            notes.push(
                "this node's settings of topics, users and ACLs are in ZooKeeper, and were not imported. \
                 Nor can it tell a topic's partition count, so check those"
                    .into(),
            );
        }
        match (kept.is_empty(), self.image) {
            (true, _) => {}
            (false, None) => notes.push(format!("retention and compaction are off for {kept}; set them with `sapwood topic alter`")),
            (false, Some(_)) => notes.push(format!(
                "without --source-config, Kafka's default is unknown, so retention by time is off for {kept}; \
                 set it with `sapwood topic alter`"
            )),
        }
        if !self.presumed.is_empty() {
            notes.push(format!(
                "their own retention is in force for {}. If Kafka's log.cleanup.policy was not `delete`, it was \
                 not there; in that case import again with --source-config, before serving",
                some_of(&self.presumed)
            ));
        }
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

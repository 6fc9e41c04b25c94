//! What a record changes, in words for the log.
//!
//! Every change to the catalog is a record, and every record passes through [`describe`]. So no
//! request can make a change here that the log does not tell of.

use std::collections::BTreeSet;

use super::record::CatalogRecord::{self, *};
use super::snapshot::Snapshot;
use crate::base::config::{DynamicScope, Overrides, SaslMechanism, is_secret, table};
use crate::security::SecurityRecord;
use crate::security::acl::Acl;
use crate::security::quota::{QuotaEntity, QuotaType, Rates, describe_entity};
use crate::security::scram::Credential;

/// One line of the log. Users' text is in the fields, and never in the action.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    /// What was done, such as "deleted a topic".
    pub action: &'static str,
    /// What it was done to: a topic, a group, a user and so on.
    pub name: Option<String>,
    /// Which part of that has changed, such as a setting or a partition.
    pub key: Option<String>,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Change {
    pub fn of(action: &'static str, name: impl ToString) -> Self {
        Self { action, name: Some(name.to_string()), ..Self::default() }
    }

    pub fn key(self, key: impl ToString) -> Self {
        Self { key: Some(key.to_string()), ..self }
    }

    pub fn was(self, old: impl ToString) -> Self {
        Self { old: Some(old.to_string()), ..self }
    }

    pub fn is(self, new: impl ToString) -> Self {
        Self { new: Some(new.to_string()), ..self }
    }
}

/// The changes that `record` makes to `before`. The match lists every kind of record, so that a new
/// one has to choose its words.
pub(super) fn describe(before: &Snapshot, record: &CatalogRecord) -> Vec<Change> {
    let default_in = |settings: &'static [table::Setting]| {
        move |key: &str| {
            let setting = settings.iter().find(|setting| setting.name == key)?;
            Some(format!("{} (default)", before.defaults.lookup(&Overrides::new(), setting).0))
        }
    };
    match record {
        TopicCreated { name, overrides, partitions, .. } => {
            vec![Change::of("created a topic", name).is(topic_text(partitions.len(), overrides))]
        }
        TopicDeleted { id } => Vec::from_iter(before.topic_by_id(*id).map(|topic| {
            let old = topic_text(topic.partitions.len(), &topic.overrides);
            Change::of("deleted a topic", &topic.name).was(old)
        })),
        PartitionsAdded { id, partitions } => {
            Vec::from_iter(before.topic_by_id(*id).map(|topic| {
                let had = topic.partitions.len();
                Change::of("added partitions to a topic", &topic.name)
                    .was(had)
                    .is(had + partitions.len())
            }))
        }
        TopicConfigured { id, overrides } => before.topic_by_id(*id).map_or(Vec::new(), |topic| {
            let change = Change::of("changed a topic's setting", &topic.name);
            settings(change, &topic.overrides, overrides, default_in(table::TOPIC))
        }),
        GroupConfigured { group, overrides } => {
            let change = Change::of("changed a group's setting", group);
            settings(change, before.group_overrides(group), overrides, default_in(table::GROUP))
        }
        BrokerConfigured { node_id: Some(node_id), overrides } => {
            let change = Change::of("changed a broker's setting", node_id);
            settings(change, before.broker_overrides(DynamicScope::Broker), overrides, |_| None)
        }
        BrokerConfigured { node_id: None, overrides } => {
            let change = Change { action: "changed a default of the cluster", ..Change::default() };
            settings(change, before.broker_overrides(DynamicScope::Cluster), overrides, |_| None)
        }
        Security(SecurityRecord::User { name, credentials }) => {
            vec![user(name, before.security.users.credentials(name), credentials)]
        }
        Security(SecurityRecord::AclCreated(acl)) => {
            vec![Change::of("created an ACL", &acl.principal).is(acl_text(acl))]
        }
        Security(SecurityRecord::AclDeleted(acl)) => {
            vec![Change::of("deleted an ACL", &acl.principal).was(acl_text(acl))]
        }
        Security(SecurityRecord::Quota { entity, rates }) => {
            quotas(entity, before.security.quotas.rates(entity), *rates)
        }
        Expiry(state) if state.hold.is_none() => {
            vec![Change { action: "resumed expiry", ..Change::default() }]
        }
        // These are the broker's own bookkeeping.
        Security(SecurityRecord::DecoyKey(_))
        | Expiry(_)
        | Identity { .. }
        | ProducerIds { .. }
        | TopicPurged { .. }
        | Revision { .. }
        | Inherited { .. }
        | Imported
        | Started { .. } => Vec::new(),
    }
}

/// For example, "partitions=3 retention.ms=1000".
fn topic_text(partitions: usize, overrides: &Overrides) -> String {
    let settings = overrides.iter().map(|(key, value)| format!(" {key}={}", shown(key, value)));
    format!("partitions={partitions}{}", String::from_iter(settings))
}

/// Makes a copy of `change` for each setting that differs. `default` gives the value of one that is
/// not set.
fn settings(
    change: Change,
    old: &Overrides,
    new: &Overrides,
    default: impl Fn(&str) -> Option<String>,
) -> Vec<Change> {
    let value_in = |overrides: &Overrides, key: &str| {
        overrides.get(key).map(|value| shown(key, value).to_owned()).or_else(|| default(key))
    };
    let keys = BTreeSet::from_iter(old.keys().chain(new.keys()));
    let changed = keys.into_iter().filter(|key| old.get(*key) != new.get(*key));
    let describe = |key: &String| Change {
        old: value_in(old, key),
        new: value_in(new, key),
        ..change.clone().key(key)
    };
    changed.map(describe).collect()
}

fn shown<'a>(key: &str, value: &'a str) -> &'a str {
    if is_secret(key) { "[hidden]" } else { value }
}

/// It names the user's mechanisms, and nothing else of the credentials.
fn user(name: &str, old: &[Credential], new: &[Credential]) -> Change {
    let mechanisms = |credentials: &[Credential]| {
        let names = credentials.iter().map(|one| SaslMechanism::Scram(one.hash).name());
        Vec::from_iter(names).join(",")
    };
    match (old, new) {
        ([], _) => Change::of("added a user", name).is(mechanisms(new)),
        (_, []) => Change::of("deleted a user", name).was(mechanisms(old)),
        _ => Change::of("changed a user's credentials", name)
            .was(mechanisms(old))
            .is(mechanisms(new)),
    }
}

/// For example, "Allow Read from * on Prefixed Topic orders".
fn acl_text(Acl { kind, pattern, name, rule, .. }: &Acl) -> String {
    format!(
        "{:?} {:?} from {} on {pattern:?} {kind:?} {name}",
        rule.permission, rule.operation, rule.host
    )
}

fn quotas(entity: &QuotaEntity, old: Rates, new: Rates) -> Vec<Change> {
    let change = Change::of("changed a quota", describe_entity(entity.parts()));
    let changed =
        QuotaType::ALL.into_iter().filter(|kind| old[*kind as usize] != new[*kind as usize]);
    let describe = |kind: QuotaType| Change {
        old: old[kind as usize].map(|rate| rate.to_string()),
        new: new[kind as usize].map(|rate| rate.to_string()),
        ..change.clone().key(kind.key())
    };
    changed.map(describe).collect()
}

#[test]
fn a_secret_is_seen_to_change_but_is_not_shown() {
    let password = |value: &str| Overrides::from([("ssl.key.password".into(), value.into())]);
    let changes = settings(Change::default(), &password("old"), &password("new"), |_| None);
    assert_eq!(changes, [Change::default().key("ssl.key.password").was("[hidden]").is("[hidden]")]);
}

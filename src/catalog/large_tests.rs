//! What a change to a large catalog touches, and what it tells those who follow the catalog.

use std::num::NonZero;
use std::sync::Arc;

use super::recent::CHANGES_KEPT;
use super::*;
use crate::base::config::{BrokerConfig, Config, DynamicScope, Overrides};
use crate::security::acl::*;
use crate::security::quota::{EntityName, QuotaEntity};

fn config() -> BrokerConfig {
    BrokerConfig::check(&Config::new(), &mut Vec::new()).unwrap()
}

fn with_topics(count: usize) -> Snapshot {
    let mut catalog = Snapshot::default();
    catalog.edit(&config(), |draft| {
        for number in 0..count {
            draft.create_topic(&format!("t{number}"), 1, Overrides::new()).unwrap();
        }
    });
    catalog
}

fn acl(number: usize) -> Acl {
    let rule = AccessControlEntry {
        host: WILDCARD.into(),
        operation: Operation::Read,
        permission: Permission::Allow,
    };
    let name = format!("t{number}");
    let principal = format!("User:u{number}");
    Acl { kind: ResourceType::Topic, pattern: PatternType::Literal, name, principal, rule }
}

fn setting(key: &str, value: &str) -> Overrides {
    Overrides::from([(key.into(), value.into())])
}

fn changed<'a>(catalog: &'a Snapshot, known: &Snapshot) -> Vec<&'a str> {
    catalog.topics_changed_since(known).map(|topic| &*topic.name).collect()
}

#[test]
fn a_snapshot_tells_exactly_which_topics_and_acls_have_changed() {
    let before = with_topics(100);
    let mut after = before.clone();
    let topic = |name| before.topic(name).unwrap();
    after.edit(&config(), |draft| {
        draft.configure_topic(topic("t1"), setting("retention.ms", "1"));
        draft.grow_topic(topic("t2"), 2).unwrap();
        draft.configure_topic(topic("t2"), setting("retention.ms", "2"));
        draft.create_acl(acl(7)).unwrap();
        draft.delete_topic(topic("t3")).unwrap();
        draft.create_topic("new", 1, Overrides::new()).unwrap();
    });
    assert_eq!(changed(&after, &before), ["t1", "t2", "new"]);
    assert_eq!(changed(&after, &after), [""; 0]);
    assert_eq!(changed(&after, &Snapshot::default()).len(), 100);

    let changes = after.topic_changes_since(before.version()).unwrap();
    let events = Vec::from_iter(changes.map(|change| (&*change.name, change.event)));
    use TopicEvent::*;
    assert_eq!(events, [("t2", Grown), ("t3", Deleted), ("new", Created)]);
    assert!(after.acl_changes_since(before.version()).unwrap().eq([&acl(7)]));
    assert_eq!(after.topic_changes_since(after.version()).unwrap().count(), 0);
    assert!(after.topic("t3").or(after.topic_by_id(topic("t3").id)).is_none());

    // A new default changes the topics that do not override it, and no others.
    let known = after.clone();
    let retention = setting("log.retention.ms", "3");
    after.edit(&config(), |draft| draft.configure_broker(DynamicScope::Cluster, retention));
    assert_eq!(changed(&after, &known).len(), 98);
    assert_eq!(after.topic("t0").unwrap().config.retention_ms, Some(3));
}

#[test]
fn whoever_is_too_far_behind_is_told_so_and_is_never_given_only_some_changes() {
    let mut catalog = with_topics(1);
    let after_first = catalog.version();
    catalog.edit(&config(), |draft| {
        for number in 0..CHANGES_KEPT {
            draft.create_topic(&format!("u{number}"), 1, Overrides::new()).unwrap();
        }
    });
    assert!(catalog.topic_changes_since(Version::default()).is_none());
    assert_eq!(catalog.topic_changes_since(after_first).unwrap().count(), CHANGES_KEPT);
}

/// A node that is copied takes another reference to each topic in it.
#[test]
fn a_change_among_twenty_thousand_topics_copies_the_entries_of_few() {
    let before = with_topics(20_000);
    let references = || Vec::from_iter(before.topics().map(Arc::strong_count));
    let unshared = references();
    let mut after = before.clone();
    after.edit(&config(), |draft| draft.create_topic("t1x", 1, Overrides::new())).unwrap();
    let copied = references().into_iter().zip(unshared).filter(|(now, then)| now != then).count();
    assert!((1..800).contains(&copied), "{copied}");
    assert!(before.topics().all(|topic| after.topic(&topic.name).is_some()));
    assert!(before.topics().all(|topic| after.topic_by_id(topic.id).is_some()));
}

#[test]
fn a_kind_of_entry_that_is_full_keeps_out_no_other_and_has_room_again_after_a_deletion() {
    let config = config();
    let rng = &mut fastrand::Rng::new();
    let mut draft = CatalogDraft::new(&Snapshot::default(), &config, 10_000, rng);
    let taken = (0..).take_while(|number| draft.create_acl(acl(*number)).is_ok()).count();
    assert!((10..20).contains(&taken), "{taken}");
    let refusal = draft.create_acl(acl(taken)).unwrap_err().to_string();
    assert!(refusal.contains("ACLs") && refusal.contains("sapwood.memory.bytes"), "{refusal}");
    assert_eq!(draft.create_acl(acl(0)), Ok(()));

    let entity = QuotaEntity { user: Some(EntityName::Default), client: None };
    assert_eq!(draft.configure_quota(entity, [NonZero::new(1), None]), Ok(()));
    draft.delete_acl(acl(taken - 1));
    assert_eq!(draft.create_acl(acl(taken)), Ok(()));
}

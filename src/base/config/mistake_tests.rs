//! A setting that protects data or access is applied or refused, however it is spelt.

use super::tests::{accepted, from_file, refusal};
use super::unknown_keys::{self, KeyClass};
use super::*;

#[test]
fn a_typo_in_a_critical_name_stops_start_up_and_names_the_setting() {
    for (line, meant) in [
        ("log.retention.hour=720", "log.retention.hours"),
        ("LOG.RETENTION.HOURS=720", "log.retention.hours"),
        ("log_retention_hours=720", "log.retention.hours"),
        ("logRetentionHours=720", "log.retention.hours"),
        ("log.retension.hours=720", "log.retention.hours"),
        ("log.retention.days=30", "log.retention."),
        ("log.retention=720", "log.retention."),
        ("retention.hours=720", "log.retention."),
        ("\"log.retention.hours\": 720", "log.retention.hours"),
        ("log.retention.hours\u{ff1d}720", "log.retention.hours"),
        ("KAFKA_CFG_LOG_RETENTION_BYTES=1", "log.retention.bytes"),
        ("export KAFKA_LOG_CLEANUP_POLICY=compact", "log.cleanup.policy"),
        ("- KAFKA_DELETE_TOPIC_ENABLE=false", "delete.topic.enable"),
        ("log.cleaner.policy=compact", "log.cleanup.policy"),
        ("offset.retention.minutes=1", "offsets.retention.minutes"),
        ("offsets.retention.hours=1", "offsets.retention.minutes"),
        ("transactional.id.expiration=1", "transactional.id.expiration.ms"),
        ("delete.topics.enable=false", "delete.topic.enable"),
        ("auto.create.topic.enable=false", "auto.create.topics.enable"),
        ("logs.dir=/a", "log.dir"),
        ("log.directory=/a", "log.dirs"),
        ("data.dir=/a", "log.dirs"),
        ("clusterid=a", "cluster.id"),
        ("listener=SASL_SSL://:1", "listeners"),
        ("listener.security.protocol.maps=A:SSL", "listener.security.protocol.map"),
        ("superusers=User:a", "super.users"),
        ("allow.everyone.if.no.acls.found=false", "allow.everyone.if.no.acl.found"),
        ("allow.everyone=false", "allow.everyone.if.no.acl.found"),
        ("log.cleanup=compact", "log.cleanup.policy"),
        ("log.retain.days=30", "log.retention."),
        ("sapwood.metrics.auth=token", "sapwood.metrics."),
        ("metrics.tls=true", "sapwood.metrics.tls"),
        ("sapwood.log.retention.ms=-1", "log.retention.ms"),
    ] {
        let message = refusal(&format!("\n{line}"));
        let suggestion = format!("did you mean {meant}");
        assert!(message.contains("line 2") && message.contains(&suggestion), "{line}: {message}");
    }
}

#[test]
fn a_topics_name_for_a_brokers_setting_stops_start_up() {
    for topic in table::TOPIC.iter().filter(|topic| topic.effect.is_some()) {
        if table::broker(topic.name).is_none() {
            let message = refusal(&format!("{}=1", topic.name));
            let meant = topic.synonyms[0].name;
            assert!(message.ends_with(&format!("topic's setting; did you mean {meant}?")));
        }
    }
}

#[test]
fn a_security_setting_that_would_close_nothing_stops_start_up() {
    assert!(refusal("allow.everyone.if.no.acl.found=false").contains("without an authorizer"));
    let only_one_host = "max.connections.per.ip=0\nmax.connections.per.ip.overrides=10.0.0.1:99";
    assert!(refusal(only_one_host).contains("cannot be honoured"));
    let both = "sapwood.metrics.access=open\nsapwood.metrics.token.file=token";
    assert!(refusal(both).contains("contradicts"));
}

#[test]
fn a_data_directory_that_only_a_shell_would_understand_stops_start_up() {
    for value in ["\"/a\"", "~/a", "$HOME/a", "/a/${name}", "/a # the SSD"] {
        assert!(refusal(&format!("log.dirs={value}")).contains("as it stands"), "{value}");
    }
}

/// The list is `KafkaConfig.configDef().names()` of Kafka 3.9 and 4.4.
#[test]
fn no_setting_of_kafkas_is_taken_for_a_typo() {
    let names = include_str!("../../../tests/data/kafka-setting-names.txt").lines();
    let security_words = ["ssl.", "sasl.", "delegation.", "class", "security."];
    let is_mistaken = |name: &&str| match unknown_keys::classify(name, "1") {
        KeyClass::Misspelt { .. } | KeyClass::TopicSetting { .. } => true,
        KeyClass::Insecure => !security_words.iter().any(|word| name.contains(word)),
        KeyClass::NoEffect | KeyClass::Unknown { .. } => false,
    };
    let mistaken =
        Vec::from_iter(names.filter(|key| table::find(key).is_none()).filter(is_mistaken));
    assert_eq!(mistaken, [""; 0]);
}

#[test]
fn vendors_settings_and_other_formats_comments_do_not_stop_start_up() {
    let text = "confluent.metrics.reporter.topic.retention.ms=1\ncruise.control.metrics.topic=a\n\
                my.plugin.colour=red\n;log.retention.hours=1\n// log.dirs=/a\n[broker]";
    assert_eq!(accepted(&from_file(text)).0.values.given("log.retention.hours"), None);
}

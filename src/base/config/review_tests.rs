//! One check reports every mistake, and nothing that only follows from another.

use super::tests::{accepted, from_file, refusal};
use super::*;

const AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";

/// The numbers of the lines that are refused, in the order of the report.
fn refused_lines(text: &str) -> Vec<usize> {
    let (_, mut review) = BrokerConfig::draft(&from_file(text));
    let line = |error: &ConfigError| match error.origin() {
        Some(Origin::File { line, .. }) => *line,
        _ => panic!("{error} has no line"),
    };
    review.take_refusals().iter().map(line).collect()
}

#[test]
fn mistakes_of_every_kind_are_reported_together_in_the_files_order() {
    let lines = [
        "sapwood.cpus=3-1",
        "retention.ms=1",
        r"broker.rack=C:\users",
        "principal.builder.class=com.example.Builder",
        "num.partitions=many",
        "log.retention.hour=720",
        "log.dirs=/a,/b",
        "listeners=SASL_SSL://:1",
        "sasl.enabled.mechanisms=GSSAPI",
        "advertised.listeners=OTHER://host:1",
        "listener.name.outer.ssl.client.auth=required",
        "default.replication.factor=3",
        "authorizer.class.name=com.example.Authorizer",
        "group.min.session.timeout.ms=9999999",
        "group.consumer.assignors=sticky",
        "group.consumer.heartbeat.interval.ms=1",
        "group.consumer.session.timeout.ms=1",
        "cluster.id=two words",
        "sapwood.initial.cluster.id=two words",
        "sapwood.metrics.listen=9308",
        "sapwood.planner.history.ms=500",
        "super.users=alice",
        "sapwood.metrics.tls=true",
        "sapwood.metrics.token.file=",
    ];
    assert_eq!(refused_lines(&lines.join("\n")), Vec::from_iter(1..=lines.len()));
}

#[test]
fn what_only_follows_from_a_mistake_is_left_out() {
    let authorizer = format!("authorizer.class.name={AUTHORIZER}");
    let store = "ssl.keystore.location=k";
    // Each has a wrong line, the line as it was meant, and other lines that depend on it.
    for (wrong, right, rest) in [
        ("ssl.keystore.locaton=k", store, "listeners=SSL://:1"),
        (r"ssl.keystore.location=C:\users", store, "listeners=SSL://:1"),
        ("listener.name.ssl.ssl.keystore.locaton=k", store, "listeners=SSL://:1"),
        ("listener.name.sls.ssl.keystore.location=k", store, "listeners=SSL://:1"),
        (
            "listener=A://:1",
            "listeners=A://:1",
            "advertised.listeners=A://a:1\nlistener.security.protocol.map=A:SASL_PLAINTEXT\n\
             listener.name.a.sasl.enabled.mechanisms=SCRAM-SHA-256",
        ),
        (
            "listeners=PLAINTEXT://:1,A:/:2",
            "listeners=PLAINTEXT://:1,A://:2",
            "advertised.listeners=A://a:2\nlistener.security.protocol.map=A:PLAINTEXT",
        ),
        (
            "listener.security.protocol.maps=A:PLAINTEXT",
            "listener.security.protocol.map=A:PLAINTEXT",
            "listeners=A://:1",
        ),
        (
            &authorizer.replace("authorizer.class", "authoriser.class"),
            &authorizer,
            "allow.everyone.if.no.acl.found=false",
        ),
        (
            "sapwood.metrics.tls=yes",
            "sapwood.metrics.tls=true",
            "listener.name.metrics.ssl.client.auth=required\nssl.keystore.location=k\n\
             ssl.truststore.location=t",
        ),
        (
            "sapwood.single.copy.accepted=yes",
            "sapwood.single.copy.accepted=true",
            "default.replication.factor=3",
        ),
        (
            "group.consumer.min.session.timeout.ms=10s",
            "group.consumer.min.session.timeout.ms=10000",
            "group.consumer.session.timeout.ms=10000",
        ),
        (
            "sapwood.planner.window.ms=1s",
            "sapwood.planner.window.ms=1000",
            "sapwood.planner.history.ms=5000",
        ),
    ] {
        accepted(&from_file(&format!("{right}\n{rest}")));
        let text = format!("{wrong}\n{rest}");
        assert_eq!(refused_lines(&text), [1], "{}", refusal(&text));
    }
}

#[test]
fn a_warning_that_only_follows_from_a_mistake_is_left_out() {
    let text = format!("authoriser.class.name={AUTHORIZER}\nsuper.users=User:a");
    assert_eq!(BrokerConfig::draft(&from_file(&text)).1.warnings, [""; 0]);
}

#[test]
fn a_mistake_that_several_listeners_meet_is_reported_once() {
    let text = "listeners=A://:1,B://:2\nsasl.enabled.mechanisms=GSSAPI\n\
                listener.security.protocol.map=A:SASL_PLAINTEXT,B:SASL_PLAINTEXT";
    assert_eq!(refused_lines(text), [2]);
}

#[test]
fn a_listener_with_a_bad_address_still_has_its_other_settings_checked() {
    let text = "listeners=SASL_PLAINTEXT://host\nsasl.enabled.mechanisms=GSSAPI";
    assert_eq!(refused_lines(text), [1, 2]);
}

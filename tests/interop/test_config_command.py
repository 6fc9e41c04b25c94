"""`sapwood config` on both brokers. kafka-configs and raw requests say what it has done."""

import pytest

from harness import admin, api
from harness.admin import Source
from harness.batches import encode_batch
from harness.broker import fresh_topic_name
from harness.commands import command, failure, report, rows, succeed
from harness.errors import Error
from harness.process import run, wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from harness.security import PASSWORD, guarded
from harness.tools import tool

pytestmark = pytest.mark.sapwood_only
quick = pytest.mark.quick

# It has no effect on the other tests, which share the brokers.
KEY = "log.cleaner.delete.retention.ms"
LISTED = "resource_type", "resource", "setting", "value"


def described(broker, resource):
    with broker.connect() as connection:
        return admin.describe_configs(connection, resource)[1]


@quick
def test_each_layer_is_set_shown_with_its_source_and_removed(broker):
    topic = broker.create_topic()
    layers = [
        ("--cluster", KEY, Source.CLUSTER, "dynamic_cluster", ("cluster", None)),
        ("--broker 1", KEY, Source.BROKER, "dynamic_broker", ("broker", "1")),
        (f"--topic {topic}", "delete.retention.ms", Source.TOPIC, "topic", ("topic", topic)),
    ]
    describe = f"config describe --topic {topic} delete.retention.ms"
    before = rows(broker, "config list", *LISTED)
    added = set()
    for n, (flags, key, source, name, owner) in enumerate(layers):
        value = str(90_000_000 + n)
        succeed(broker, f"config alter {flags} --config {key}={value}")
        assert described(broker, (admin.TOPIC, topic))["delete.retention.ms"][:2] == (value, source)
        assert rows(broker, describe, "source", "value") == [(name, value)]
        added.add((*owner, key, value))
    assert set(rows(broker, "config list", *LISTED)) == set(before) | added
    assert [(it["source"], it["value"]) for it in report(broker, describe)["synonyms"]] == [
        ("topic", "90000002"),
        ("dynamic_broker", "90000001"),
        ("dynamic_cluster", "90000000"),
        ("default", "86400000"),
    ]
    for flags, key, *_ in 2 * layers:
        succeed(broker, f"config alter {flags} --delete-config {key}")
    assert rows(broker, "config list", *LISTED) == before


@quick
def test_describe_has_every_setting_that_the_broker_gives(broker):
    topic = broker.create_topic()
    for flags, resource in {
        "--broker 1": (admin.BROKER, "1"),
        f"--topic {topic}": (admin.TOPIC, topic),
        "--group g": (admin.GROUP, "g"),
    }.items():
        theirs = [(key, it.value, it.read_only) for key, it in described(broker, resource).items()]
        ours = rows(broker, f"config describe {flags}", "setting", "value", "read_only")
        assert ours == sorted(theirs) != []


@quick
def test_a_groups_setting_is_set_listed_and_removed(broker):
    group, key = f"{fresh_topic_name()} é", "consumer.session.timeout.ms"
    succeed(broker, f"config alter --group '{group}' --config {key}=50000")
    assert described(broker, (admin.GROUP, group))[key][:2] == ("50000", Source.GROUP)
    assert ("group", group, key, "50000") in rows(broker, "config list", *LISTED)
    succeed(broker, f"config alter --group '{group}' --delete-config {key}")
    assert described(broker, (admin.GROUP, group))[key].source != Source.GROUP


@quick
def test_a_file_of_settings_takes_effect(broker, tmp_path):
    topic = broker.create_topic()
    text = "# small records\r\nmax.message.bytes = 500 \r\ncleanup.policy=compact,delete"
    (tmp_path / "f").write_text(text, encoding="utf-8-sig")
    succeed(broker, f"config alter --topic {topic} --config-file {tmp_path / 'f'}")
    own = [it[2:] for it in rows(broker, "config list", *LISTED) if it[1] == topic]
    assert own == [("cleanup.policy", "compact,delete"), ("max.message.bytes", "500")]
    batch = encode_batch([Record(b"k", bytes(600))])
    with broker.connect() as connection:
        wait_for(
            "a refusal",
            lambda: api.produce(connection, topic, batch).error == Error.MESSAGE_TOO_LARGE,
        )


def test_kafka_configs_and_the_command_see_each_others_settings(broker):
    tool("kafka-configs", broker.bootstrap, f"--alter --broker 1 --add-config {KEY}=91000000")
    wait_for("it", lambda: ("broker", "1", KEY, "91000000") in rows(broker, "config list", *LISTED))
    succeed(broker, f"config alter --broker 1 --delete-config {KEY}")
    succeed(broker, f"config alter --cluster --config {KEY}=92000000")
    assert KEY not in tool("kafka-configs", broker.bootstrap, "--describe --broker 1")
    defaults = tool("kafka-configs", broker.bootstrap, "--describe --broker-defaults")
    succeed(broker, f"config alter --cluster --delete-config {KEY}")
    assert f"{KEY}=92000000" in defaults


@quick
def test_kafkas_secrets_loggers_and_client_metrics(kafka):
    key = "listener.name.unused.ssl.key.password"
    said = succeed(kafka, f"config alter --broker 1 --config {key}=hunter2")
    describe = f"config describe --broker 1 {key}"
    said += succeed(kafka, describe) + succeed(kafka, "config list")
    assert rows(kafka, describe, "value", "sensitive") == [(None, True)]
    succeed(kafka, f"config alter --broker 1 --delete-config {key}")
    assert ("[hidden]" in said, "hunter2" in said) == (True, False)

    succeed(kafka, "config alter --client-metrics m --config interval.ms=9000")
    assert ("client_metrics", "m", "interval.ms", "9000") in rows(kafka, "config list", *LISTED)
    succeed(kafka, "config alter --client-metrics m --delete-config interval.ms")

    plugins = "config alter --broker 1 --config com.example.audit.topic=t"
    assert b"only a plugin" in run(command(kafka, plugins)).stderr
    succeed(kafka, "config alter --broker 1 --delete-config com.example.audit.topic")
    throttle = "leader.replication.throttled.rate"
    assert run(command(kafka, f"config alter --broker 1 --config {throttle}=9000000")).stderr == b""
    succeed(kafka, f"config alter --broker 1 --delete-config {throttle}")

    before = described(kafka, (admin.BROKER_LOGGER, "1"))["root"].value
    for level in "TRACE", before:
        succeed(kafka, f"config alter --broker-logger 1 --config root={level}")
        assert described(kafka, (admin.BROKER_LOGGER, "1"))["root"].value == level
    assert "LOUD" in failure(kafka, "config alter --broker-logger 1 --config root=LOUD")
    theirs = described(kafka, (admin.BROKER_LOGGER, "1"))
    ours = rows(kafka, "config describe --broker-logger 1", "setting", "value")
    assert dict(ours) == {name: it.value for name, it in theirs.items()}


@quick
def test_sapwoods_secrets_are_hidden(tmp_path):
    with Sapwood(tmp_path, guarded(["a"]), protocols=["SASL_PLAINTEXT"]) as broker:
        said = succeed(broker, "config describe --broker 1") + succeed(broker, "config list")
    assert ("[hidden]" in said, PASSWORD in said) == (True, False)


@quick
def test_mistakes_are_named_and_change_nothing(broker, tmp_path):
    topic = broker.create_topic()
    (tmp_path / "empty").write_text("# nothing\n")
    (tmp_path / "latin").write_bytes(b"segment.ms=90000\nx=caf\xe9\n")
    pem = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n"
    (tmp_path / "pasted").write_text(f"listener.name.unused.ssl.keystore.key={pem}")
    on_topic, on_cluster = f"alter --topic {topic}", f"alter --cluster --config {KEY}=93000000"
    before = rows(broker, "config list", *LISTED)
    for words, exit_code, message in [
        ("alter --config a=b", 2, "--cluster"),
        ("alter --cluster", 2, "--delete-config"),
        (f"{on_topic} --broker 1 --config a=b", 2, "cannot be used with"),
        (f"{on_topic} --config segment.ms=1 --delete-config segment.ms", 2, "named twice"),
        (f"{on_topic} --config-file {tmp_path / 'absent'}", 2, "cannot read"),
        (f"{on_topic} --config-file {tmp_path / 'empty'}", 2, "has no settings"),
        (f"{on_topic} --config-file {tmp_path / 'latin'}", 2, "line 2"),
        (f"alter --broker 1 --config-file {tmp_path / 'pasted'}", 2, "line 3: expected KEY=VALUE"),
        (f"{on_cluster} --config =1", 2, "expected KEY=VALUE"),
        (f"{on_cluster} --config leader.replication.throttle.rate=1", 1, "throttled.rate?"),
        (f"{on_topic} --config segment.ms=90000 --config retention.ms=soon", 1, "retention.ms"),
        (f"{on_topic} --delete-config retension.ms", 1, "did you mean retention.ms"),
        (f"{on_cluster} --config log.retension.ms=1", 1, "did you mean log.retention.ms"),
        (f"{on_cluster} --config retention.ms=1", 1, "did you mean log.retention.ms"),
        (f"{on_cluster} --config log.dirs=/x", 1, "log.dirs"),
        ("alter --topic absent --config segment.ms=90000", 1, 'no topic "absent"'),
        (f"alter --broker 7 --config {KEY}=1", 1, "no broker 7"),
        ("describe --cluster log.retension.ms", 1, "did you mean log.retention.ms"),
    ]:
        assert message in failure(broker, f"config {words}", exit_code), words
    assert rows(broker, "config list", *LISTED) == before

"""Admin requests, sent raw, get Kafka's answers."""

import pytest

from harness import admin, api
from harness.admin import APPEND, DELETE, SET, SUBTRACT, Source
from harness.batches import encode_batch
from harness.broker import fresh_topic_name
from harness.errors import Error
from harness.process import wait_for
from harness.records import Record

pytestmark = pytest.mark.quick

BROKER = (admin.BROKER, "1")
LAGS_THAT_CROSS = {"min.compaction.lag.ms": 20, "max.compaction.lag.ms": 10}
BAD_TOPIC_EDITS = {
    "unknown": ([(SET, "no.such.setting", 1)], Error.INVALID_CONFIG),
    "out-of-range": ([(SET, "segment.ms", 0)], Error.INVALID_CONFIG),
    "null": ([(SET, "segment.ms", None)], Error.INVALID_REQUEST),
    "not-a-list": ([(APPEND, "segment.ms", 1)], Error.INVALID_CONFIG),
    "bad-item": ([(APPEND, "cleanup.policy", "shred")], Error.INVALID_CONFIG),
    "twice": ([(SET, "segment.ms", 1), (DELETE, "segment.ms", None)], Error.INVALID_REQUEST),
    "remote": ([(SET, "remote.storage.enable", "true")], Error.INVALID_CONFIG),
    "lags": ([(SET, *lag) for lag in LAGS_THAT_CROSS.items()], Error.INVALID_CONFIG),
}
BAD_BROKER_EDITS = {
    "static": ((SET, "num.partitions", 2), Error.INVALID_REQUEST),
    "coarse-unit": ((SET, "log.retention.hours", 1), Error.INVALID_REQUEST),
    "bad-value": ((SET, "log.roll.ms", 0), Error.INVALID_REQUEST),
    "not-a-list": ((APPEND, "log.roll.ms", 1), Error.INVALID_CONFIG),
}
BAD_RESOURCES = [
    ((admin.TOPIC, "missing"), Error.UNKNOWN_TOPIC_OR_PARTITION),
    ((admin.TOPIC, "a b"), Error.INVALID_TOPIC),
    ((admin.BROKER, "7"), Error.INVALID_REQUEST),
    ((admin.BROKER, "x"), Error.INVALID_REQUEST),
    ((admin.BROKER_LOGGER, "7"), Error.INVALID_REQUEST),
    ((9, "x"), Error.INVALID_REQUEST),
]


@pytest.fixture
def connection(broker):
    with broker.connect() as connection:
        yield connection


def await_own_settings(connection, topic, expected):
    """Kafka answers a change before its broker has applied it."""

    def own():
        _, settings = admin.describe_configs(connection, (admin.TOPIC, topic))
        return {name: it.value for name, it in settings.items() if it.source == Source.TOPIC}

    wait_for(f"{topic} to have {expected}", lambda: own() == expected)


def test_every_topic_setting_is_described_alike(kafka, sapwood):
    def described(broker):
        topic = broker.create_topic({"segment.ms": " 0500", "cleanup.policy": "compact, delete"})
        with broker.connect() as connection:
            return admin.describe_configs(connection, (admin.TOPIC, topic))[1]

    theirs, ours = described(kafka), described(sapwood)
    assert ours["min.insync.replicas"].source == Source.CLUSTER
    assert ours == theirs


def test_the_broker_settings_that_both_have_are_described_alike(kafka, sapwood):
    with kafka.connect() as one, sapwood.connect() as other:
        theirs, ours = (admin.describe_configs(it, BROKER)[1] for it in (one, other))
    passwords = ("ssl.key.password", "ssl.keystore.password", "ssl.truststore.password")
    assert all(ours[name] == theirs[name]._replace(read_only=True) for name in passwords)
    assert {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]} == {
        # Set by the harness.
        *("listeners", "log.dirs", "node.id", "broker.id"),
        # Kafka's defaults name its TLS protocols and /tmp.
        *("listener.security.protocol.map", "log.dir"),
        # Kafka's defaults are empty, and GSSAPI.
        *("authorizer.class.name", "sasl.enabled.mechanisms"),
        # Kafka can change these while running.
        *("max.connections", "producer.id.expiration.ms", "log.cleaner.backoff.ms"),
        *("ssl.cipher.suites", "ssl.client.auth", "ssl.enabled.protocols"),
        *("ssl.keystore.location", "ssl.keystore.key", "ssl.keystore.certificate.chain"),
        *("ssl.truststore.location", "ssl.truststore.certificates"),
        *passwords,
        # Smaller on purpose, so that there is little to read at start-up.
        *("offsets.topic.segment.bytes", "transaction.state.log.segment.bytes"),
    }


@pytest.mark.parametrize(("edits", "error"), BAD_TOPIC_EDITS.values(), ids=BAD_TOPIC_EDITS)
def test_a_bad_edit_changes_nothing(broker, connection, edits, error):
    topic = broker.create_topic()
    resource = (admin.TOPIC, topic)
    assert admin.edit_configs(connection, resource, (SET, "flush.ms", 1), *edits).error == error
    assert admin.edit_configs(connection, resource, (SET, "retention.ms", 5)).error == Error.NONE
    await_own_settings(connection, topic, {"retention.ms": "5"})


@pytest.mark.parametrize(("edit", "error"), BAD_BROKER_EDITS.values(), ids=BAD_BROKER_EDITS)
def test_a_bad_broker_edit_is_named(connection, edit, error):
    outcome = admin.edit_configs(connection, BROKER, edit)
    assert outcome.error == error
    assert edit[1] in (outcome.message or "")


@pytest.mark.parametrize(("resource", "error"), BAD_RESOURCES)
def test_a_bad_resource(connection, resource, error):
    assert admin.describe_configs(connection, resource) == (error, {})
    assert admin.edit_configs(connection, resource, (SET, "segment.ms", 5)).error == error


def test_other_resources_are_described_and_refuse_what_they_lack(connection):
    for resource in (admin.BROKER_LOGGER, "1"), (admin.CLIENT_METRICS, "a"), (admin.GROUP, "a"):
        assert admin.describe_configs(connection, resource)[0] == Error.NONE
    outcome = admin.edit_configs(connection, (admin.BROKER_LOGGER, "1"), (SET, "nobody", "INFO"))
    assert outcome.error == Error.INVALID_CONFIG


def test_lags_that_cross_create_no_topic(connection):
    name = fresh_topic_name()
    assert api.create_topic(connection, name, configs=LAGS_THAT_CROSS) == Error.INVALID_CONFIG
    assert api.create_topic(connection, name) == Error.NONE


def test_settings_are_edited_validated_and_replaced(broker, connection):
    topic = broker.create_topic({"segment.ms": 5})
    resource = (admin.TOPIC, topic)
    validated = admin.edit_configs(connection, resource, (SET, "flush.ms", 1), validate_only=True)
    assert validated.error == Error.NONE
    for operation, items, policy in [
        (APPEND, "compact,delete", "delete,compact"),
        (SUBTRACT, "delete", "compact"),
        (SUBTRACT, "delete,compact", ""),
    ]:
        edits = (operation, "cleanup.policy", items), (DELETE, "no.such.setting", None)
        assert admin.edit_configs(connection, resource, *edits).error == Error.NONE
        await_own_settings(connection, topic, {"segment.ms": "5", "cleanup.policy": policy})
    assert admin.replace_configs(connection, resource, {"flush.ms": 2}).error == Error.NONE
    await_own_settings(connection, topic, {"flush.ms": "2"})


def test_create_partitions(broker, connection):
    topic = broker.create_topic(partitions=2)
    for count, assignment, error in [
        (2, None, Error.INVALID_PARTITIONS),
        (-1, None, Error.INVALID_PARTITIONS),
        (2**31 - 1, None, Error.POLICY_VIOLATION),
        (3, [], Error.INVALID_REPLICA_ASSIGNMENT),
        (3, [[2]], Error.INVALID_REPLICA_ASSIGNMENT),
        (3, [[1, 1]], Error.INVALID_REPLICA_ASSIGNMENT),
    ]:
        assert admin.create_partitions(connection, topic, count, assignment).error == error
    missing = admin.create_partitions(connection, "missing", 2)
    assert missing.error == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert admin.create_partitions(connection, topic, 9, validate_only=True).error == Error.NONE
    assert admin.create_partitions(connection, topic, 3, [[1]]).error == Error.NONE
    broker.await_topic(topic, 3)


def test_delete_topics(broker, connection):
    topic = broker.create_topic()
    assert admin.delete_topics(connection, topic, topic) == [Error.INVALID_REQUEST]
    assert admin.delete_topics(connection, topic) == [Error.NONE]
    assert admin.delete_topics(connection, topic, "a b") == [Error.UNKNOWN_TOPIC_OR_PARTITION] * 2


def test_delete_records(broker, connection):
    topic = broker.create_topic()
    api.produce(connection, topic, encode_batch([Record(None, b"x")] * 5))
    for offset in 6, -2:
        assert admin.delete_records(connection, topic, offset) == (Error.OFFSET_OUT_OF_RANGE, -1)
    beyond = admin.delete_records(connection, topic, 0, partition=1)
    assert beyond == (Error.UNKNOWN_TOPIC_OR_PARTITION, -1)
    for offset, start in (3, 3), (1, 3), (-1, 5):
        assert admin.delete_records(connection, topic, offset) == (Error.NONE, start)
        assert api.list_offset(connection, topic, api.EARLIEST).offset == start
        assert api.fetch(connection, topic, start - 1).error == Error.OFFSET_OUT_OF_RANGE


@pytest.mark.parametrize(
    ("policy", "error"),
    [("compact", Error.POLICY_VIOLATION), ("compact,delete", Error.NONE), ("", Error.NONE)],
)
def test_delete_records_by_policy(broker, connection, policy, error):
    topic = broker.create_topic({"cleanup.policy": policy})
    assert admin.delete_records(connection, topic, -1)[0] == error


def test_partitions_are_described_in_pages(broker, connection):
    prefix, ok = f"zz{fresh_topic_name()}", Error.NONE
    a = broker.create_topic(name=f"{prefix}a", partitions=3)
    b = broker.create_topic(name=f"{prefix}b", partitions=2)

    def page(topics, limit, cursor=None):
        return admin.describe_partitions(connection, topics, limit, cursor)

    assert page([b, a, a], 3) == ([(a, ok, [0, 1, 2])], (b, 0))
    assert page([b, a], 0) == ([(a, ok, [0])], (a, 1))
    assert page([], 3, (a, 1)) == ([(a, ok, [1, 2]), (b, ok, [0])], (b, 1))
    assert page([b, a], 9, (a, 7)) == ([(a, ok, []), (b, ok, [0, 1])], None)
    assert page([b], 9, (a, 0)) == page([b], 9, (b, -1)) == ([(b, Error.INVALID_REQUEST, [])], None)
    assert page(["missing", "a b"], 9) == (
        [("a b", Error.INVALID_TOPIC, []), ("missing", Error.UNKNOWN_TOPIC_OR_PARTITION, [])],
        None,
    )


def test_one_node_has_nothing_to_elect_or_move(broker, connection):
    topic, unknown = broker.create_topic(), Error.UNKNOWN_TOPIC_OR_PARTITION
    assert admin.elect_leader(connection, topic, 0).error == Error.ELECTION_NOT_NEEDED
    assert admin.elect_leader(connection, topic, 1).error == unknown
    assert admin.move_replica(connection, topic, 0, broker.data_dir) == Error.NONE
    assert admin.move_replica(connection, topic, 1, broker.data_dir) == unknown
    assert admin.move_replica(connection, topic, 0, broker.home) == Error.LOG_DIR_NOT_FOUND
    assert admin.reassign(connection, topic, 0, [1]).error == Error.NONE
    assert admin.reassign(connection, topic, 1, [1]).error == unknown
    assert admin.reassign(connection, topic, 0, None).error == Error.NO_REASSIGNMENT_IN_PROGRESS
    for nodes in [], [2], [1, 1]:
        assert admin.reassign(connection, topic, 0, nodes).error == Error.INVALID_REPLICA_ASSIGNMENT

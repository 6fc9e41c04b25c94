"""CreateTopics refuses what Kafka refuses, with the same code."""

import pytest

from harness import api
from harness.broker import fresh_topic_name
from harness.errors import Error

pytestmark = pytest.mark.quick

BAD_NAMES = ["", ".", "..", "../up", "a/b", "a b", "größe", "x" * 250]
BAD_CONFIGS = [
    ("no.such.setting", 1),
    ("segment.bytes", "many"),
    ("segment.bytes", 2**31),
    ("segment.bytes", None),
    ("segment.ms", 0),
    ("segment.index.bytes", 3),
    ("index.interval.bytes", -1),
    ("max.message.bytes", -1),
    ("retention.ms", -2),
    ("cleanup.policy", "shred"),
    ("compression.type", "brotli"),
    ("message.timestamp.type", "Sundial"),
]
BAD_SHAPES = {
    "no-partitions": ({"partitions": 0}, Error.INVALID_PARTITIONS),
    "negative-partitions": ({"partitions": -2}, Error.INVALID_PARTITIONS),
    "no-replicas": ({"replicas": 0}, Error.INVALID_REPLICATION_FACTOR),
    "three-replicas": ({"replicas": 3}, Error.INVALID_REPLICATION_FACTOR),
    "unknown-node": ({"assignment": {0: [77]}}, Error.INVALID_REPLICA_ASSIGNMENT),
    "count-and-assignment": ({"partitions": 1, "assignment": {0: [1]}}, Error.INVALID_REQUEST),
}


@pytest.fixture
def create(broker):
    with broker.connect() as connection:
        yield lambda name, **request: api.create_topic(connection, name, **request)


@pytest.mark.parametrize("name", BAD_NAMES, ids=lambda name: name[:8])
def test_a_bad_name(create, name):
    assert create(name) == Error.INVALID_TOPIC


def test_the_longest_name(create):
    assert create("x" * 249) == Error.NONE


def test_a_name_that_is_taken_or_differs_only_by_dot_and_underscore(create):
    name = fresh_topic_name()
    assert create(f"{name}.a") == Error.NONE
    assert create(f"{name}.a") == Error.TOPIC_ALREADY_EXISTS
    assert create(f"{name}_a") == Error.INVALID_TOPIC


@pytest.mark.parametrize(("key", "value"), BAD_CONFIGS)
def test_a_bad_setting_creates_nothing(create, key, value):
    name = fresh_topic_name()
    assert create(name, configs={key: value}) == Error.INVALID_CONFIG
    assert create(name) == Error.NONE


@pytest.mark.parametrize(("request_", "error"), BAD_SHAPES.values(), ids=BAD_SHAPES)
def test_a_bad_shape_creates_nothing(create, request_, error):
    name = fresh_topic_name()
    assert create(name, **request_) == error
    assert create(name) == Error.NONE


def test_validate_only_checks_and_creates_nothing(create):
    name = fresh_topic_name()
    assert create(name, validate_only=True, partitions=0) == Error.INVALID_PARTITIONS
    assert create(name, validate_only=True) == Error.NONE
    assert create(name) == Error.NONE


def test_the_smallest_segment_is_each_brokers_own(broker, create):
    name, smallest = fresh_topic_name(), broker.MIN_SEGMENT_BYTES
    assert create(name, configs={"segment.bytes": smallest - 1}) == Error.INVALID_CONFIG
    assert create(name, configs={"segment.bytes": smallest}) == Error.NONE

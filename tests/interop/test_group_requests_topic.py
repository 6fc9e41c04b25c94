"""`__consumer_offsets` looks as it does in Kafka, and clients cannot write to it.

Kafka lets a client delete the topic or add partitions to it. sapwood refuses on purpose: see
test_group_departures.py.
"""

import struct

import pytest

from harness import admin, api, groups_admin
from harness.batches import encode_batch
from harness.errors import Error
from harness.groups_admin import OFFSETS_TOPIC
from harness.groups_classic import Identity
from harness.groups_fixtures import ON_GROUP_BROKERS
from harness.kafka import Kafka
from harness.records import Record

pytest_plugins = ["harness.groups_fixtures"]
pytestmark = [pytest.mark.quick, ON_GROUP_BROKERS]

# A group's partition is its id's Java hash code, made positive, modulo 50.
PARTITIONS = {
    "a": 47,
    "negative hash": 47,
    # The hash is of UTF-16 units.
    "arbre 🌳": 5,
    # This one's hash is the least integer, which has no opposite.
    "polygenelubricants": 0,
}
KAFKAS_SIZING = {"segment.bytes": str(100 << 20)}
SAPWOODS_SIZING = {
    "segment.bytes": str(512 << 10),
    "file.delete.delay.ms": "0",
    "min.compaction.lag.ms": "0",
}


def test_it_is_internal_compacted_and_has_fifty_partitions(broker, group):
    ordinary = broker.create_topic()
    topics = groups_admin.topics(group.connection)
    assert (topics[OFFSETS_TOPIC].is_internal, topics[OFFSETS_TOPIC].partitions) == (True, 50)
    assert not topics[ordinary].is_internal
    _, settings = admin.describe_configs(group.connection, (admin.TOPIC, OFFSETS_TOPIC))
    own = {name: it.value for name, it in settings.items() if it.source == admin.Source.TOPIC}
    # sapwood keeps the topic small on purpose.
    sizing = KAFKAS_SIZING if isinstance(broker, Kafka) else SAPWOODS_SIZING
    assert own == {"cleanup.policy": "compact", "compression.type": "producer", **sizing}


@pytest.mark.parametrize(("name", "partition"), PARTITIONS.items(), ids=range(len(PARTITIONS)))
def test_a_commit_is_a_record_in_its_groups_partition(broker, group, name, partition):
    topic = broker.create_topic()
    end = api.list_offset(group.connection, OFFSETS_TOPIC, api.LATEST, partition=partition).offset
    assert group.commit(Identity(name), (topic, 0)) == Error.NONE
    texts = b"".join(struct.pack(">h", len(it)) + it for it in (name.encode(), topic.encode()))
    key = struct.pack(">h", 1) + texts + struct.pack(">i", 0)
    assert key in api.fetch(group.connection, OFFSETS_TOPIC, end, partition=partition).batches


def test_a_client_cannot_write_to_it_trim_it_or_create_it_again(group):
    batch = encode_batch([Record(b"key", b"value")])
    assert api.produce(group.connection, OFFSETS_TOPIC, batch).error == Error.INVALID_TOPIC
    assert admin.delete_records(group.connection, OFFSETS_TOPIC, -1) == (Error.INVALID_TOPIC, -1)
    assert api.create_topic(group.connection, OFFSETS_TOPIC) == Error.TOPIC_ALREADY_EXISTS

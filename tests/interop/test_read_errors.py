"""Fetch and ListOffsets at and beyond their limits answer as in Kafka."""

import base64
from uuid import UUID

import pytest

from harness import api
from harness.batches import decode_batches, encode_batch
from harness.errors import Error
from harness.process import wait_for
from harness.records import Record

pytestmark = pytest.mark.quick

BATCH = encode_batch([Record(None, bytes(100))] * 3)


@pytest.fixture
def connection(broker):
    with broker.connect() as connection:
        yield connection


@pytest.fixture
def topic(broker, connection):
    """Two batches, at offsets 0 and 3."""
    topic = broker.create_topic()
    for offset in 0, 3:
        assert api.produce(connection, topic, BATCH) == (Error.NONE, offset)
    return topic


def base_offsets(fetched: api.Fetched) -> list[int]:
    assert (fetched.error, fetched.high_watermark) == (Error.NONE, 6)
    return [batch.base_offset for batch in decode_batches(fetched.batches)]


BAD_FETCHES = {
    "past-the-end": ({"offset": 7}, Error.OFFSET_OUT_OF_RANGE),
    "negative-offset": ({"offset": -1}, Error.OFFSET_OUT_OF_RANGE),
    "unknown-topic": ({"topic": "absent"}, Error.UNKNOWN_TOPIC_OR_PARTITION),
    "unknown-topic-id": ({"topic": UUID(int=12345)}, Error.UNKNOWN_TOPIC_ID),
    "unknown-partition": ({"partition": 1}, Error.UNKNOWN_TOPIC_OR_PARTITION),
    "negative-partition": ({"partition": -1}, Error.UNKNOWN_TOPIC_OR_PARTITION),
    "newer-epoch": ({"leader_epoch": 1}, Error.UNKNOWN_LEADER_EPOCH),
    "unknown-session": ({"session": (12345, 1)}, Error.FETCH_SESSION_ID_NOT_FOUND),
}


@pytest.mark.parametrize(("request_", "error"), BAD_FETCHES.values(), ids=BAD_FETCHES)
def test_a_bad_fetch_gets_an_error_and_empty_records(connection, topic, request_, error):
    fetched = api.fetch(connection, **{"topic": topic, "offset": 0} | request_)
    assert fetched == (error, -1, b"")


@pytest.mark.parametrize(("offset", "expected"), [(0, [0, 3]), (2, [0, 3]), (3, [3]), (6, [])])
def test_a_fetch_starts_at_the_batch_holding_the_offset(connection, topic, offset, expected):
    assert base_offsets(api.fetch(connection, topic, offset, leader_epoch=0)) == expected


@pytest.mark.parametrize("epoch", [-1, -2])
def test_a_fetch_with_any_negative_epoch_skips_the_check(connection, topic, epoch):
    assert base_offsets(api.fetch(connection, topic, 0, leader_epoch=epoch)) == [0, 3]


@pytest.mark.parametrize("max_bytes", [0, 1, len(BATCH)])
def test_the_first_batch_comes_whole_whatever_the_limit(connection, topic, max_bytes):
    assert base_offsets(api.fetch(connection, topic, 0, max_bytes=max_bytes)) == [0]


def test_the_id_in_partition_metadata_is_the_one_on_the_wire(broker, connection, topic):
    path = broker.partition_dir(topic) / "partition.metadata"
    text = wait_for(str(path), lambda: path.exists() and path.read_text())
    topic_id = UUID(bytes=base64.urlsafe_b64decode(text.split()[-1] + "=="))
    assert base_offsets(api.fetch(connection, topic_id, 0)) == [0, 3]


BAD_LOOK_UPS = {
    "unknown-topic": ({"topic": "absent"}, Error.UNKNOWN_TOPIC_OR_PARTITION),
    "unknown-partition": ({"partition": 1}, Error.UNKNOWN_TOPIC_OR_PARTITION),
    "newer-epoch": ({"leader_epoch": 1}, Error.UNKNOWN_LEADER_EPOCH),
    "older-epoch": ({"leader_epoch": -2}, Error.FENCED_LEADER_EPOCH),
    "unknown-special-time": ({"time": -100}, Error.UNSUPPORTED_VERSION),
}


@pytest.mark.parametrize(("request_", "error"), BAD_LOOK_UPS.values(), ids=BAD_LOOK_UPS)
def test_a_bad_look_up_gets_an_error(connection, topic, request_, error):
    listed = api.list_offset(connection, **{"topic": topic, "time": api.LATEST} | request_)
    assert listed == (error, -1, -1, -1)


def test_look_ups_in_an_empty_partition(broker, connection):
    topic = broker.create_topic()
    for time in api.LATEST, api.EARLIEST:
        assert api.list_offset(connection, topic, time) == (Error.NONE, -1, 0, 0)
    for time in api.MAX_TIMESTAMP, 0:
        assert api.list_offset(connection, topic, time) == (Error.NONE, -1, -1, -1)

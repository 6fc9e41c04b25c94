"""A bad batch gets Kafka's error code, and stores nothing."""

import struct
import time
from typing import NamedTuple

import pytest

from harness import api
from harness.batches import (
    CONTROL_BIT,
    HOUR_MS,
    LOG_APPEND_TIME_BIT,
    YESTERDAY,
    Producer,
    encode_batch,
    encode_record,
)
from harness.broker import Broker
from harness.compression import CODECS, compress
from harness.errors import Error
from harness.kafka import Kafka
from harness.records import Record
from harness.transactions import Transactor

pytestmark = pytest.mark.quick

RECORD = Record(b"key", b"value")
TWO = [RECORD, RECORD]
GOOD = encode_batch(TWO)
PAYLOAD = encode_record(RECORD, 0) + encode_record(RECORD, 1)
SKIPS_AN_OFFSET = encode_record(RECORD, 0) + encode_record(RECORD, 2)
TOMORROW = int(time.time()) * 1000 + 24 * HOUR_MS
LOG_APPEND_TIME = {"message.timestamp.type": "LogAppendTime"}
ONLY_RECENT = {"message.timestamp.before.max.ms": HOUR_MS}


class Case(NamedTuple):
    batch: bytes
    error: Error
    configs: dict | None = None
    request: dict | None = None


def with_length(length: int) -> bytes:
    return GOOD[:8] + struct.pack(">i", length) + GOOD[12:]


def holding(payload: bytes, codec: str = "none", **overrides) -> bytes:
    return encode_batch(TWO, codec=codec, payload=compress(codec, payload), **overrides)


CORRUPT, INVALID, UNKNOWN = Error.CORRUPT_MESSAGE, Error.INVALID_RECORD, Error.UNKNOWN_SERVER_ERROR
REFUSED = {
    "bad-crc": Case(GOOD[:-2] + b"!" + GOOD[-1:], CORRUPT),
    "length-below-any-header": Case(with_length(5), CORRUPT),
    "length-just-below-this-header": Case(with_length(48)[:60], CORRUPT),
    "negative-length": Case(with_length(-1), CORRUPT),
    "magic-3": Case(encode_batch(TWO, magic=3), CORRUPT),
    "magic-1": Case(encode_batch(TWO, magic=1), INVALID),
    "no-batch": Case(b"", INVALID),
    "cut-short": Case(GOOD[:-1], INVALID),
    "two-batches": Case(GOOD + GOOD, INVALID),
    "base-offset-not-0": Case(encode_batch(TWO, base_offset=5), INVALID),
    "count-0": Case(holding(b"", count=0), INVALID),
    "negative-count": Case(encode_batch(TWO, count=-1, last_offset_delta=1), INVALID),
    "count-against-last-delta": Case(encode_batch(TWO, last_offset_delta=5), INVALID),
    "control-bit": Case(encode_batch(TWO, attributes=CONTROL_BIT), INVALID),
    "negative-sequence": Case(encode_batch(TWO, producer=Producer(9, 0, -1)), INVALID),
    "malformed-record": Case(holding(b"\x02\0" + PAYLOAD), INVALID),
    "record-cut-short": Case(holding(PAYLOAD[:-3]), INVALID),
    "missing-record": Case(holding(PAYLOAD, count=3), INVALID),
    "surplus-record": Case(holding(PAYLOAD, count=1), INVALID),
    "surplus-record-compressed": Case(holding(PAYLOAD, "gzip", count=1), INVALID),
    "null-key-when-compacted": Case(
        encode_batch([Record(None, b"value")]), INVALID, {"cleanup.policy": "compact"}
    ),
    "over-max-message-bytes": Case(
        GOOD, Error.MESSAGE_TOO_LARGE, {"max.message.bytes": len(GOOD) - 1}
    ),
    "over-the-default-max": Case(
        encode_batch([Record(None, bytes(1 << 20))]), Error.MESSAGE_TOO_LARGE
    ),
    "too-new": Case(encode_batch(TWO, [YESTERDAY, TOMORROW]), Error.INVALID_TIMESTAMP),
    "too-old": Case(GOOD, Error.INVALID_TIMESTAMP, ONLY_RECENT),
    "claims-log-append-time": Case(
        encode_batch(TWO, attributes=LOG_APPEND_TIME_BIT), Error.INVALID_TIMESTAMP, LOG_APPEND_TIME
    ),
    "zstd-in-version-6": Case(
        holding(PAYLOAD, "zstd"), Error.UNSUPPORTED_COMPRESSION_TYPE, request={"version": 6}
    ),
    "unknown-codec": Case(encode_batch(TWO, attributes=5), UNKNOWN),
    **{
        f"undecodable-{codec}": Case(encode_batch(TWO, codec=codec, payload=b"\xff" * 40), UNKNOWN)
        for codec in CODECS[1:]
    },
    "compressed-offsets-skip": Case(holding(SKIPS_AN_OFFSET, "gzip"), UNKNOWN),
    "acks-2": Case(GOOD, Error.INVALID_REQUIRED_ACKS, request={"acks": 2}),
    "unknown-partition": Case(GOOD, Error.UNKNOWN_TOPIC_OR_PARTITION, request={"partition": 1}),
    "negative-partition": Case(GOOD, Error.UNKNOWN_TOPIC_OR_PARTITION, request={"partition": -1}),
}

# Each lies just inside one of the limits above.
ACCEPTED = {
    "exactly-max-message-bytes": Case(GOOD, Error.NONE, {"max.message.bytes": len(GOOD)}),
    "over-the-max-only-when-expanded": Case(
        encode_batch([RECORD, Record(None, bytes(2 << 20))], codec="zstd"), Error.NONE
    ),
    "no-timestamp-is-never-too-old": Case(encode_batch(TWO, [-1, -1]), Error.NONE, ONLY_RECENT),
    "zstd-in-version-7": Case(holding(PAYLOAD, "zstd"), Error.NONE, request={"version": 7}),
    "no-producer-id-but-an-epoch": Case(encode_batch(TWO, producer=Producer(-1, 0, 0)), Error.NONE),
    "acks-1-in-version-3": Case(GOOD, Error.NONE, request={"acks": 1, "version": 3}),
}
CASES = REFUSED | ACCEPTED

# Where sapwood departs on purpose: what it answers, then what Kafka does.
DEPARTURES = {
    # Kafka stores a record whose offset lies outside its batch.
    "plain-offsets-skip": (Case(holding(SKIPS_AN_OFFSET), INVALID), Error.NONE),
    # Kafka acknowledges the request and drops what follows the first batch.
    "bytes-after-the-batch": (Case(GOOD + b"\0\0\0", INVALID), Error.NONE),
    "second-batch-cut-short": (Case(GOOD + GOOD[:-1], INVALID), Error.NONE),
    # Kafka reads past the end of the batch before it checks the length.
    "length-far-below-this-header": (Case(with_length(30)[:42], CORRUPT), UNKNOWN),
    "larger-than-a-segment": (
        Case(
            encode_batch([RECORD, Record(None, bytes(1 << 20))]),
            Error.NONE,
            {"segment.bytes": 1 << 20, "max.message.bytes": 2 << 20},
        ),
        Error.RECORD_LIST_TOO_LARGE,
    ),
}


def check(broker: Broker, case: Case) -> None:
    topic = broker.create_topic(case.configs)
    with broker.connect() as connection:
        answer = api.produce(connection, topic, case.batch, **(case.request or {}))
        end = api.list_offset(connection, topic, api.LATEST).offset
    assert answer.error == case.error
    assert (answer.offset, end) == ((0, 2) if case.error == Error.NONE else (-1, 0))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_batch_is_stored_whole_or_refused(broker, case):
    check(broker, case)


@pytest.mark.parametrize(("case", "kafkas_error"), DEPARTURES.values(), ids=DEPARTURES)
def test_each_broker_has_its_own_answer(broker, case, kafkas_error):
    check(broker, case._replace(error=kafkas_error) if isinstance(broker, Kafka) else case)


def test_produce_does_not_create_a_topic(broker):
    with broker.connect() as connection:
        assert api.produce(connection, "absent", GOOD).error == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_an_internal_topic_takes_no_writes(broker):
    with Transactor(broker, v2=True) as producer, broker.connect() as connection:
        # This has the broker make the topic.
        assert producer.init() == Error.NONE
        answer = api.produce(connection, "__transaction_state", GOOD)
    assert answer.error == Error.INVALID_TOPIC

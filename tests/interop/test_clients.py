"""Real clients write records and read the same back."""

import random
from collections import Counter

import pytest

from harness import api
from harness.batches import YESTERDAY, encode_batch
from harness.clients import CLIENTS, CONFLUENT_KAFKA, Client
from harness.errors import Error
from harness.records import Record
from harness.segments import placed_records, settled_batches

PARTITIONS = 3
COMPRESSIBLE = b"sapwood is the living part of the trunk. " * 20


def sample_records(client: Client) -> list[Record]:
    """All different, so that their order can be checked."""
    noise = random.Random(0).randbytes
    headers = (("trace", b"first"), ("trace", b"second"), ("empty", b""), ("größe", b"7"))
    if client.null_header_values:
        headers += (("null", None),)
    return [
        Record(None, b"no key"),
        Record(b"", b"empty key"),
        Record(b"empty value", b""),
        Record(b"no value", None),
        Record(bytes(range(256)), noise(3000)),
        Record(b"large", noise(500) * 400 + COMPRESSIBLE),
        Record(b"headers", COMPRESSIBLE, headers),
        *(Record(b"key %d" % (n % 17), b"%d %b" % (n, COMPRESSIBLE)) for n in range(200)),
    ]


def round_trips():
    for client in CLIENTS:
        for codec in ("default", *client.codecs):
            marks = [pytest.mark.quick] if codec == client.codecs[-1] else []
            yield pytest.param(client, codec, id=f"{client.name}-{codec}", marks=marks)


@pytest.mark.parametrize(("client", "codec"), list(round_trips()))
def test_records_come_back_and_are_stored_under_the_codec(sapwood, client, codec):
    topic = sapwood.create_topic(partitions=PARTITIONS)
    written = sample_records(client)

    client.produce(sapwood, topic, written, codec)
    reader = client if client.reads else CONFLUENT_KAFKA
    read = reader.consume(sapwood, topic, partitions=PARTITIONS, count=len(written))

    assert Counter(placed.record for placed in read) == Counter(written)
    for partition in range(PARTITIONS):
        order = [written.index(placed.record) for placed in read if placed.partition == partition]
        assert order == sorted(order)

    stored = settled_batches(sapwood, topic, partitions=PARTITIONS, records=len(written))
    assert placed_records(stored) == read
    # Some clients send a batch plain when compressing would not shrink it.
    codecs = {
        batch.codec
        for batches in stored
        for batch in batches
        if any(COMPRESSIBLE in (record.value or b"") for record in batch.records)
    }
    assert codecs == {client.default_codec if codec == "default" else codec}


@pytest.mark.parametrize(
    "client",
    [
        pytest.param(c, id=c.name, marks=[pytest.mark.quick] if c is CONFLUENT_KAFKA else [])
        for c in CLIENTS
        if c.reads
    ],
)
def test_a_time_finds_the_first_record_at_or_after_it(sapwood, client):
    topic = sapwood.create_topic()
    with sapwood.connect() as connection:
        for codec, times in ("none", [10, 30, 20]), ("lz4", [25, 50, 40]):
            timestamps = [YESTERDAY + time for time in times]
            batch = encode_batch([Record(None, b"x")] * 3, timestamps, codec=codec)
            assert api.produce(connection, topic, batch).error == Error.NONE

    offsets = {0: 0, 10: 0, 11: 1, 25: 1, 31: 4, 50: 4, 51: -1}
    found = client.offsets_at(sapwood, topic, [YESTERDAY + time for time in offsets])
    assert found == list(offsets.values())

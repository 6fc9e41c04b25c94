"""A batch is taken if Kafka takes it, and whatever is stored, consumers can read."""

import pytest

from harness import api, framings
from harness.clients import CLIENTS
from harness.compression import CODECS
from harness.errors import Error
from harness.process import run
from harness.tools import java

pytestmark = pytest.mark.quick

# Kafka takes these, though their own codec's specification calls them corrupt.
ONLY_KAFKA_TAKES = {
    "gzip": {"reserved flag"},
    "lz4": {"wrong content checksum", "wrong content size"},
}


def taken(broker, topic, batches):
    with broker.connect() as connection:
        errors = {name: api.produce(connection, topic, it).error for name, it in batches.items()}
    # A client would send any other error's batch again.
    assert set(errors.values()) <= {Error.NONE, Error.INVALID_RECORD, Error.UNKNOWN_SERVER_ERROR}
    return {name for name, error in errors.items() if error == Error.NONE}


def readable_to_java(batches):
    lines = "".join(f"{batch.hex()}\n" for batch in batches.values())
    outcomes = run(java("Decoder"), lines.encode()).stdout.decode().splitlines()
    values = "".join(record.value.hex() for record in framings.RECORDS)
    return {name for name, it in zip(batches, outcomes, strict=True) if it == values}


@pytest.mark.sapwood_only
@pytest.mark.parametrize("codec", CODECS)
def test_a_batch_is_taken_if_kafka_takes_it_and_java_reads_it(kafka, sapwood, codec):
    batches = framings.batches(codec)
    kafkas = taken(kafka, kafka.create_topic(), batches)
    assert kafkas == readable_to_java(batches)
    ours = taken(sapwood, sapwood.create_topic(), batches)
    assert ours == kafkas - ONLY_KAFKA_TAKES.get(codec, set())


@pytest.fixture(scope="module")
def everything_taken(sapwood):
    topic = sapwood.create_topic()
    return topic, sum(len(taken(sapwood, topic, framings.batches(it))) for it in CODECS[1:])


@pytest.mark.sapwood_only
@pytest.mark.parametrize("client", [it for it in CLIENTS if it.reads], ids=lambda it: it.name)
def test_every_client_reads_every_compressed_batch_that_was_taken(
    sapwood, everything_taken, client
):
    topic, batches = everything_taken
    expected = [record.value for record in framings.RECORDS] * batches
    read = client.consume(sapwood, topic, count=len(expected))
    assert [placed.record.value for placed in read] == expected

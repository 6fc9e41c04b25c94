"""`sapwood produce` and `sapwood consume` work on either broker."""

from datetime import datetime, timedelta, timezone

import pytest

from harness import api
from harness.batches import YESTERDAY, encode_batch
from harness.clients import CONFLUENT_KAFKA, JAVA
from harness.compression import CODECS
from harness.errors import Error
from harness.paths import sapwood_binary
from harness.process import run
from harness.records import Record
from harness.segments import settled_batches

pytestmark = pytest.mark.sapwood_only

LINES = [f"line {n}" for n in range(15)]


def command(name, broker, topic, *options, stdin=()) -> list[str]:
    words = [sapwood_binary(), name, topic, "--bootstrap", broker.bootstrap, *options]
    return run(words, "".join(f"{line}\n" for line in stdin).encode()).stdout.decode().splitlines()


@pytest.fixture
def topic(broker):
    """Partition 1 has LINES, a second apart, three under each codec. Partition 0 has one more."""
    topic = broker.create_topic(partitions=2)
    with broker.connect() as connection:
        other = encode_batch([Record(b"other", b"partition 0")])
        assert api.produce(connection, topic, other).error == Error.NONE
        for index, codec in enumerate(CODECS):
            numbers = range(3 * index, 3 * index + 3)
            records = [Record(b"k%d" % n, LINES[n].encode()) for n in numbers]
            batch = encode_batch(records, [YESTERDAY + 1000 * n for n in numbers], codec=codec)
            assert api.produce(connection, topic, batch, partition=1).error == Error.NONE
    return topic


@pytest.mark.parametrize("codec", [*CODECS[:-1], pytest.param(CODECS[-1], marks=pytest.mark.quick)])
def test_produce_writes_lines_to_a_partition_under_the_codec(broker, codec):
    topic = broker.create_topic(partitions=2)
    lines = [f"{n} größe " * 50 for n in range(300)]
    command("produce", broker, topic, "--partition", 1, "--compression", codec, stdin=lines)

    read = CONFLUENT_KAFKA.consume(broker, topic, partitions=2, count=len(lines))
    assert [placed.record for placed in read] == [Record(None, line.encode()) for line in lines]
    unused, batches = settled_batches(broker, topic, partitions=2, records=len(lines))
    assert (unused, {batch.codec for batch in batches}) == ([], {codec})


def test_produce_sends_each_key_where_the_java_client_does(broker):
    keys = [f"{'é' * (n % 3)}{'k' * (n % 7)}{n}" for n in range(200)]
    ours, javas = broker.create_topic(partitions=7), broker.create_topic(partitions=7)
    command("produce", broker, ours, "--key-separator", "=", stdin=[f"{k}=a=b" for k in keys])
    JAVA.produce(broker, javas, [Record(key.encode(), b"a=b") for key in keys])

    def places(topic):
        read = CONFLUENT_KAFKA.consume(broker, topic, partitions=7, count=len(keys))
        return [(placed.partition, placed.record) for placed in read]

    assert places(ours) == places(javas)


@pytest.mark.quick
def test_consume_reads_every_partition_and_codec(broker, topic):
    lines = command("consume", broker, topic, "--from-beginning", "--exit-at-end")
    lines.remove("partition 0")
    assert lines == LINES


def rfc3339(millis: int) -> str:
    return datetime.fromtimestamp(millis / 1000, timezone(timedelta(hours=2))).isoformat()


READS = {
    "from-an-offset-inside-a-batch": (["--offset", 4, "--exit-at-end"], LINES[4:]),
    "from-milliseconds": (["--time", YESTERDAY + 6500, "--exit-at-end"], LINES[7:]),
    "from-a-date": (["--time", rfc3339(YESTERDAY + 8000), "--exit-at-end"], LINES[8:]),
    "from-after-the-last-record": (["--time", YESTERDAY + 99_000, "--exit-at-end"], []),
    "from-the-end-by-default": (["--exit-at-end"], []),
    "a-few-records": (["--from-beginning", "--max-records", 4], LINES[:4]),
    "with-keys": (["--offset", 14, "--key-separator", "=", "--exit-at-end"], ["k14=line 14"]),
}


@pytest.mark.parametrize(("options", "expected"), READS.values(), ids=READS)
def test_consume_reads_what_its_options_choose(broker, topic, options, expected):
    assert command("consume", broker, topic, "--partition", 1, *options) == expected

"""Kafka's own command-line tools work on sapwood."""

import pytest

from harness import api
from harness.batches import YESTERDAY, encode_batch
from harness.broker import fresh_topic_name
from harness.errors import Error
from harness.records import Record
from harness.segments import placed_records, settled_batches
from harness.tools import tool

pytestmark = pytest.mark.quick


@pytest.fixture
def trees(sapwood):
    """A topic with an empty partition 0, and three records in partition 1."""
    topic = sapwood.create_topic(partitions=2)
    records = [Record(b"a", b"ash"), Record(b"b", b"birch"), Record(None, b"cedar")]
    batch = encode_batch(records, [YESTERDAY, YESTERDAY + 20, YESTERDAY + 10])
    with sapwood.connect() as connection:
        assert api.produce(connection, topic, batch, partition=1).error == Error.NONE
    return topic


def test_console_producer_creates_its_topic_and_writes(sapwood):
    topic = fresh_topic_name()
    arguments = f"--topic {topic} --reader-property parse.key=true"
    tool("kafka-console-producer", sapwood.bootstrap, arguments, "a\tash\nb\tbirch\n")

    stored = placed_records(settled_batches(sapwood, topic, records=2))
    assert [placed.record for placed in stored] == [Record(b"a", b"ash"), Record(b"b", b"birch")]


def test_console_consumer_reads_a_partition(sapwood, trees):
    arguments = f"--topic {trees} --partition 1 --offset 1 --max-messages 2"
    arguments += " --formatter-property print.key=true"
    output = tool("kafka-console-consumer", sapwood.bootstrap, arguments)
    assert output == "b\tbirch\nnull\tcedar\n"


@pytest.mark.parametrize(
    ("time", "lines"),
    [
        ("latest", ["0:0", "1:3"]),
        ("earliest", ["0:0", "1:0"]),
        ("max-timestamp", ["1:1"]),
        pytest.param(YESTERDAY + 5, ["1:1"], id="a-time"),
    ],
)
def test_get_offsets(sapwood, trees, time, lines):
    output = tool("kafka-get-offsets", sapwood.bootstrap, f"--topic {trees} --time {time}")
    assert output.splitlines() == [f"{trees}:{line}" for line in lines]


def test_producer_perf_test_has_every_record_stored(sapwood):
    topic = sapwood.create_topic(partitions=4)
    arguments = f"--topic {topic} --num-records 20000 --record-size 500 --throughput -1"
    output = tool("kafka-producer-perf-test", sapwood.bootstrap, arguments)

    assert output.splitlines()[-1].startswith("20000 records sent")
    with sapwood.connect() as connection:
        ends = [api.list_offset(connection, topic, api.LATEST, partition=i) for i in range(4)]
    assert sum(end.offset for end in ends) == 20000


def test_topics_creates_a_topic_with_its_settings(sapwood):
    topic = fresh_topic_name()
    arguments = f"--create --topic {topic} --partitions 2 --config max.message.bytes=500"
    assert tool("kafka-topics", sapwood.bootstrap, arguments) == f"Created topic {topic}.\n"
    sapwood.await_topic(topic, partitions=2)

    small, large = (encode_batch([Record(None, bytes(size))]) for size in (400, 500))
    with sapwood.connect() as connection:
        assert api.produce(connection, topic, small, partition=1).error == Error.NONE
        assert api.produce(connection, topic, large, partition=1).error == Error.MESSAGE_TOO_LARGE
        beyond = api.produce(connection, topic, small, partition=2)
        assert beyond.error == Error.UNKNOWN_TOPIC_OR_PARTITION

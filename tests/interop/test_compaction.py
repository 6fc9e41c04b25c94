"""Compaction leaves what Kafka's leaves, and real consumers get through its gaps."""

import itertools
import random
import re
from collections.abc import Iterator

import pytest

from harness import admin, api
from harness.batches import YESTERDAY, Producer, encode_batch
from harness.broker import Broker
from harness.clients import CLIENTS, CONFLUENT_KAFKA, JAVA
from harness.compression import CODECS
from harness.errors import Error
from harness.kafka import Kafka
from harness.process import run, wait_for
from harness.records import Placed, Record
from harness.segments import segment_files
from harness.tools import tool_command

TOPIC = "compacted"
SEGMENT_MS = 3_600_000
SETTINGS = {"log.cleaner.backoff.ms": 100, "log.cleaner.dedupe.buffer.size": 8 << 20}
BATCH_LINE = re.compile(
    r"baseOffset: (\d+) lastOffset: (\d+) count: (\d+) .* producerId: (\S+) .*"
    r" deleteHorizonMs: OptionalLong(.) ?.* CreateTime: (\d+) .* compresscodec: (\w+)"
)


def workload() -> Iterator[tuple[list[Record], int, str, Producer | None]]:
    """Records, their time, a codec and a producer. The times make both brokers roll alike."""
    rng = random.Random(0)
    # All of this producer's records go, and so does all of the second segment.
    yield [Record(b"key 0", b"superseded")] * 2, YESTERDAY, "gzip", Producer(7, 0, 0)
    for segment in range(5):
        time = YESTERDAY + segment * (SEGMENT_MS + 1000)
        for number, codec in zip(range(40), itertools.cycle(CODECS), strict=False):
            keys = [0 if segment == 1 else rng.randrange(400) for _ in range(rng.randint(1, 6))]
            values = [None if rng.random() < 0.15 else rng.randbytes(40) * 5 for _ in keys]
            records = [
                Record(b"key %d" % key, value, (("n", b"%d" % number),))
                for key, value in zip(keys, values, strict=True)
            ]
            yield records, time + number, codec, None
    yield [Record(b"key 0", b"last")], time + 100, "none", None
    yield [Record(b"active", b"segment")], time + 2 * SEGMENT_MS, "none", None


def survivors() -> list[Placed]:
    sent = [(time, record) for records, time, *_ in workload() for record in records]
    placed = (Placed(0, offset, time, record) for offset, (time, record) in enumerate(sent))
    return sorted({it.record.key: it for it in placed}.values(), key=lambda it: it.offset)


def compact(broker: Broker) -> None:
    broker.create_topic({"segment.ms": SEGMENT_MS}, name=TOPIC)
    expected = survivors()
    with broker.connect() as connection:
        for records, time, codec, producer in workload():
            batch = encode_batch(records, [time] * len(records), codec=codec, producer=producer)
            assert api.produce(connection, TOPIC, batch).error == Error.NONE
        edit = (admin.SET, "cleanup.policy", "compact")
        assert admin.edit_configs(connection, (admin.TOPIC, TOPIC), edit)[0] == Error.NONE
    wait_for(
        f"compaction in {broker.home}",
        lambda: CONFLUENT_KAFKA.consume(broker, TOPIC, count=len(expected)) == expected,
    )


@pytest.fixture(scope="module")
def ours(sapwood_type, tmp_path_factory):
    with sapwood_type(tmp_path_factory.mktemp("sapwood"), SETTINGS) as broker:
        compact(broker)
        yield broker


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka"), SETTINGS) as broker:
        compact(broker)
        yield broker


def dump_log(broker: Broker, option: str, *suffixes: str) -> tuple[str, str]:
    files = ",".join(map(str, segment_files(broker.partition_dir(TOPIC), *suffixes)))
    done = run([*tool_command("kafka-dump-log"), *option.split(), "--files", files])
    return done.stdout.decode(), done.stderr.decode()


@pytest.mark.quick
@pytest.mark.parametrize("client", [it for it in CLIENTS if it.reads], ids=lambda it: it.name)
def test_a_client_reads_through_gaps_and_empty_batches(ours, client):
    expected = survivors()
    assert client.consume(ours, TOPIC, count=len(expected)) == expected


def test_times_are_found_as_in_kafka(ours, theirs):
    times = [YESTERDAY + segment * (SEGMENT_MS + 1000) + 20 for segment in range(8)]
    assert JAVA.offsets_at(ours, TOPIC, times) == JAVA.offsets_at(theirs, TOPIC, times)


def test_batches_keep_the_offsets_producers_codecs_and_horizons_that_kafkas_do(ours, theirs):
    def batches(broker):
        return BATCH_LINE.findall(dump_log(broker, "", ".log")[0])

    expected = batches(theirs)
    assert expected[0][:4] == ("0", "1", "0", "7"), "the producer's last batch stays, empty"
    assert {batch[4] for batch in expected} == {".", "["}, "some have a horizon"
    wait_for("the same batches", lambda: batches(ours) == expected)


def test_dump_log_finds_that_the_indexes_match_the_compacted_logs(ours):
    output, complaints = dump_log(ours, "--verify-index-only", ".index", ".timeindex")
    assert complaints == ""
    assert output.count("Dumping") > 2

"""A full filesystem refuses producers, everything else works, and writes resume by themselves."""

import random
import time
from collections import defaultdict
from contextlib import contextmanager

import pytest
from confluent_kafka import Producer

from harness import admin, api
from harness.batches import encode_batch
from harness.clients import CONFLUENT_KAFKA
from harness.errors import Error
from harness.paths import sapwood_binary
from harness.process import PATIENCE_SECONDS, run, wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from harness.segments import fetch_batches, segment_files
from harness.small_disk import Squatter, free_bytes, small_disk
from harness.steady_consumers import commit_offset, committed_offsets
from harness.steady_producer import EAGER, IDEMPOTENT

pytestmark = pytest.mark.sapwood_only

MIB = 1 << 20
DISK_BYTES = 96 * MIB
BALLAST_BYTES = 8 * MIB
SETTINGS = {
    "sapwood.disk.ballast.bytes": BALLAST_BYTES,
    "log.segment.bytes": MIB,
    "log.retention.check.interval.ms": 50,
    "log.segment.delete.delay.ms": 0,
    "offsets.topic.segment.bytes": 4096,
}
# Either side of 128 KiB, from where a commit skips the journal.
SMALL, LARGE = 20_000, 200_000


class Ledger:
    """Writes, and remembers what was acknowledged."""

    def __init__(self, sapwood):
        self.records = defaultdict(list)
        self.offsets = {}
        self._sapwood = sapwood

    def produce(self, topic, size):
        record = Record(None, random.randbytes(size))
        with self._sapwood.connect() as connection:
            error, offset = api.produce(connection, topic, encode_batch([record]))
        assert error in (Error.NONE, Error.KAFKA_STORAGE_ERROR)
        if error == Error.NONE:
            assert offset == len(self.records[topic]), "a refused batch was stored"
            self.records[topic].append(record)
        return error == Error.NONE

    def produce_until_refused(self, topic, *sizes):
        while all(self.produce(topic, size) for size in sizes):
            pass

    def commit(self, group, offset):
        with self._sapwood.connect() as connection:
            committed_offsets(connection, group)
            assert commit_offset(connection, group, ("other", 0), offset) == Error.NONE
        self.offsets[group] = offset

    def check(self):
        with self._sapwood.connect() as connection:
            for topic, records in self.records.items():
                start = api.list_offset(connection, topic, api.EARLIEST).offset
                assert start == 0 or topic == "hog"
                served = [batch.records[0] for batch in fetch_batches(self._sapwood, topic)]
                holds_what_was_acknowledged = served == records[start:]
                assert holds_what_was_acknowledged, topic
            for group, offset in self.offsets.items():
                assert committed_offsets(connection, group) == {("other", 0): offset}
        assert self._sapwood.metrics().value("sapwood_partitions_offline") == 0


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path, DISK_BYTES) as mount:
        (tmp_path / "data").symlink_to(mount)
        yield mount


@pytest.fixture
def sapwood(tmp_path, disk):
    with Sapwood(tmp_path, SETTINGS, shards=2) as sapwood:
        yield sapwood


@pytest.fixture
def ledger(sapwood):
    ledger = Ledger(sapwood)
    for topic in ("hog", "other"):
        sapwood.create_topic(name=topic)
        for size in (SMALL, LARGE) * 15:
            assert ledger.produce(topic, size)
    assert ballast(sapwood) == BALLAST_BYTES
    return ledger


def ballast(sapwood):
    return sapwood.metrics().value("sapwood_disk_ballast_bytes")


@contextmanager
def squatted(sapwood, disk, ledger):
    """Inside, a foreign file takes every block that comes free. Afterwards all must be well."""
    with Squatter(disk) as squatter:
        squatter.await_full()
        # They use up what their partitions had reserved.
        ledger.produce_until_refused("hog", LARGE)
        ledger.produce_until_refused("other", SMALL)
        yield squatter
        squatter.await_full()
        assert not ledger.produce("other", LARGE)
        ledger.check()
    squatter.leave()
    assert_writes_resume(sapwood, ledger)


def assert_writes_resume(sapwood, ledger):
    began = time.monotonic()
    # A write may get through before that, in space that its partition had reserved.
    full, room = "producers are refused until", "has room again"
    wait_for("room", lambda: (log := sapwood.log()).rfind(room) >= log.rfind(full))
    wait_for("writes to resume", lambda: ledger.produce("other", LARGE))
    print(f"writes resumed after {time.monotonic() - began:.2f} s")
    for size in (SMALL, LARGE) * 6:
        assert ledger.produce("other", size)
    assert ballast(sapwood) == BALLAST_BYTES
    ledger.check()
    sapwood.kill()
    sapwood.start()
    ledger.check()
    sapwood.stop()
    run([sapwood_binary(), "verify", sapwood.data_dir])


def free_the_hog(sapwood, ledger, remedy):
    with sapwood.connect() as connection:
        if remedy == "deletion":
            assert admin.delete_topics(connection, "hog") == [Error.NONE]
            del ledger.records["hog"]
        elif remedy == "delete-records":
            end = len(ledger.records["hog"])
            assert admin.delete_records(connection, "hog", -1) == (Error.NONE, end)
        else:
            # By age, the active segment goes too, and that takes a roll.
            edit = (admin.SET, remedy, 1)
            assert admin.edit_configs(connection, (admin.TOPIC, "hog"), edit)[0] == Error.NONE
    directory, trash = sapwood.partition_dir("hog"), sapwood.data_dir / ".sapwood/trash"

    def has_gone():
        logs = segment_files(directory, ".log", ".deleted")
        if remedy in ("retention.bytes", "delete-records"):
            # The active segment stays, as in Kafka. If it is empty, it does not hold the one byte.
            return len(logs) == 1 or (len(logs) == 2 and not logs[1].stat().st_size)
        is_empty = [int(log.name[:20]) for log in logs] == [len(ledger.records.get("hog", ()))]
        return (not directory.exists() and not any(trash.iterdir())) or is_empty

    wait_for("the hog's files to go", has_gone)


def quick(value):
    return pytest.param(value, marks=pytest.mark.quick)


@pytest.mark.parametrize("remedy", [quick("retention.bytes"), "deletion"])
def test_f11_a_disk_that_producers_filled_is_freed_and_writes_resume(sapwood, disk, ledger, remedy):
    ledger.produce_until_refused("hog", SMALL, LARGE)
    assert free_bytes(disk) < DISK_BYTES // 10
    ledger.commit("first", 1)
    ledger.check()
    free_the_hog(sapwood, ledger, remedy)
    assert_writes_resume(sapwood, ledger)


@pytest.mark.parametrize(
    "remedy", ["retention.bytes", quick("retention.ms"), "delete-records", quick("deletion")]
)
def test_f11_segments_are_removed_while_the_disk_stays_full(sapwood, disk, ledger, remedy):
    with squatted(sapwood, disk, ledger):
        free_the_hog(sapwood, ledger, remedy)


@pytest.mark.parametrize("groups", ["known", quick("first")])
def test_f11_consumers_read_and_commit_while_the_disk_stays_full(sapwood, disk, ledger, groups):
    """The first group of all has to create the offsets' topic."""
    if groups == "known":
        ledger.commit("old", 0)
    with squatted(sapwood, disk, ledger):
        # Enough to roll the offsets' segment several times.
        for offset in range(150):
            ledger.commit("old", offset)
        for number in range(5):
            ledger.commit(f"new {number}", number)
        expected = ledger.records["other"]
        placed = CONFLUENT_KAFKA.consume(sapwood, "other", count=len(expected))
        reads_what_was_acknowledged = [it.record for it in placed] == expected
        assert reads_what_was_acknowledged
        metrics = sapwood.metrics()
        assert metrics.value("sapwood_disk_ballast_bytes") < BALLAST_BYTES
        assert metrics.value(
            "sapwood_request_errors_total", api="Produce", error="KAFKA_STORAGE_ERROR"
        )


@pytest.mark.parametrize("ending", [quick("stop"), quick("kill")])
def test_f11_the_daemon_restarts_while_the_disk_stays_full(sapwood, disk, ledger, ending):
    ledger.commit("old", 0)
    with squatted(sapwood, disk, ledger) as squatter:
        for offset, shards in enumerate([2, 3, 1]):
            ledger.commit("old", offset)
            getattr(sapwood, ending)()
            squatter.await_full()
            sapwood.shards = shards
            sapwood.start()
            ledger.check()
        ledger.commit("new", 1)


@pytest.mark.quick
def test_f11_a_real_producer_waits_out_a_full_disk(sapwood, disk, ledger):
    topic = sapwood.create_topic()
    values = [random.randbytes(size) for size in (SMALL, LARGE) * 20]
    producer = Producer({"bootstrap.servers": sapwood.bootstrap, **IDEMPOTENT, **EAGER})
    outcomes = []

    def refusals():
        labels = {"api": "Produce", "error": "KAFKA_STORAGE_ERROR"}
        return sapwood.metrics().value("sapwood_request_errors_total", **labels)

    with Squatter(disk) as squatter:
        squatter.await_full()
        for value in values:
            producer.produce(
                topic, value, on_delivery=lambda error, it: outcomes.append((error, it.offset()))
            )
        wait_for("the producer to be refused again and again", lambda: refusals() > 10)
        assert producer.flush(0) > 0
    squatter.leave()
    assert producer.flush(PATIENCE_SECONDS) == 0
    assert outcomes == [(None, offset) for offset in range(len(values))]
    served = [record.value for batch in fetch_batches(sapwood, topic) for record in batch.records]
    holds_each_once = served == values
    assert holds_each_once
    assert_writes_resume(sapwood, ledger)

"""Thousands of stalled connections neither break the memory budget nor keep others out."""

import itertools
import random
import struct
import time
from collections import defaultdict
from contextlib import contextmanager

import pytest

from harness import admin, api
from harness.batches import decode_batches, encode_batch
from harness.crowd import Crowd
from harness.errors import Error
from harness.process import wait_for
from harness.procfs import open_files, peak_resident_bytes
from harness.records import Record
from harness.sapwood import Sapwood
from harness.steady_consumers import commit_offset, committed_offsets
from harness.wire import Connection

pytestmark = pytest.mark.sapwood_only

MIB = 1 << 20
BUDGET_BYTES, MOST_RESIDENT_BYTES = 256 * MIB, 384 * MIB
CONNECTIONS = 2000
# Java's request.timeout.ms.
SERVED_WITHIN_SECONDS = 30
SETTINGS = {
    "sapwood.memory.bytes": BUDGET_BYTES,
    "log.segment.bytes": 8 * MIB,
    "log.segment.delete.delay.ms": 0,
    "log.retention.check.interval.ms": 100,
    "offsets.topic.num.partitions": 2,
    # Only this can close a connection whose answers all fitted its socket.
    "connections.max.idle.ms": 20_000,
}

SMALL, LARGE = (Record(None, random.Random(0).randbytes(size)) for size in (100, MIB // 2 - 100))
SMALL_BATCH, LARGE_BATCH = encode_batch([SMALL]), encode_batch([LARGE])
PARTITIONS = 4
# Of LARGE_BATCH in each partition: together, a little more than the budget for each use.
COLD_BATCHES, CACHED_BATCHES = 40, 44


def half_sent(rng):
    sizes = (200, 3000, 60_000, MIB // 2, MIB - 200)
    batches = (encode_batch([Record(None, bytes(size))]) for size in sizes)
    frames = [memoryview(api.produce_frame("cached", batch)) for batch in batches]
    while True:
        frame = rng.choice(frames)
        yield frame[: rng.choice([len(frame) // 2, len(frame) - 1])]


def huge_frames(rng):
    """Most are under the limit, and so have to be waited for."""
    lengths = (8 * MIB, 31 * MIB, 32 * MIB, 32 * MIB, 100 * MIB, 2**31 - 1)
    frames = [memoryview(struct.pack(">i", it) + bytes(min(it, 32 * MIB) - 1)) for it in lengths]
    while True:
        yield rng.choice(frames)[: rng.choices([4, 5000, MIB // 4, None], [30, 30, 39, 1])[0]]


def fetches(rng, topic, batches):
    """Some ask once, and some for more than a connection may have in progress."""
    frames = [
        api.fetch_frame(topic, offset, partition=partition, max_bytes=max_bytes)
        for offset in range(batches)
        for partition in range(PARTITIONS)
        for max_bytes in (MIB, 50 * MIB)
    ]
    while True:
        yield b"".join(rng.choices(frames, k=rng.choice([1, 8, 300])))


def cached_fetches(rng):
    return fetches(rng, "cached", CACHED_BATCHES)


def cold_fetches(rng):
    return fetches(rng, "cold", COLD_BATCHES)


KINDS = (half_sent, huge_frames, cached_fetches, cold_fetches)


def mixed(rng):
    return itertools.chain.from_iterable(zip(*(kind(rng) for kind in KINDS), strict=True))


def fill(sapwood, topic, batches):
    sapwood.create_topic(name=topic, partitions=PARTITIONS)
    with sapwood.connect() as connection:
        for offset, partition in itertools.product(range(batches), range(PARTITIONS)):
            produced = api.produce(connection, topic, LARGE_BATCH, partition=partition)
            assert produced == (Error.NONE, offset)


@pytest.fixture
def sapwood(tmp_path):
    """Its caches are already full."""
    with Sapwood(tmp_path, SETTINGS, shards=2) as sapwood:
        fill(sapwood, "cold", COLD_BATCHES)
        fill(sapwood, "archive", 4)
        sapwood.stop()
        sapwood.start()
        fill(sapwood, "cached", CACHED_BATCHES)
        sapwood.create_topic(name="live")
        yield sapwood
        sapwood.stop()


class Bystander:
    """Behaves well. Connections are dealt out in turn, so its visits reach every shard."""

    def __init__(self, sapwood):
        self.slowest = defaultdict(float)
        self.visits = 0
        self._sapwood = sapwood

    def visit(self):
        with Connection(self._sapwood.port, SERVED_WITHIN_SECONDS) as connection:
            with self._timed("small produce"):
                error, offset = api.produce(connection, "live", SMALL_BATCH)
                assert error == Error.NONE
            with self._timed("large produce"):
                assert api.produce(connection, "live", LARGE_BATCH) == (Error.NONE, offset + 1)
            with self._timed("fetch"):
                self._expect(connection, "live", 0, offset, [SMALL, LARGE])
            with self._timed("cold fetch"):
                offset, partition = divmod(self.visits % 16, PARTITIONS)
                self._expect(connection, "archive", partition, offset, [LARGE])
            with self._timed("commit"):
                committed_offsets(connection, "bystander")
                assert commit_offset(connection, "bystander", ("live", 0), offset) == Error.NONE
        with self._timed("scrape"):
            self._sapwood.metrics()
        self.visits += 1

    def keep_visiting(self, seconds):
        deadline, fewest = time.monotonic() + seconds, self.visits + 4
        while time.monotonic() < deadline or self.visits < fewest:
            self.visit()
            time.sleep(0.2)

    @staticmethod
    def _expect(connection, topic, partition, offset, expected):
        """A short or empty answer is allowed, and costs a real client a round trip."""
        records = []

        def has_all():
            fetched = api.fetch(connection, topic, offset + len(records), partition=partition)
            assert fetched.error == Error.NONE
            for batch in decode_batches(fetched.batches, cut_tail=True):
                records.extend(batch.records)
            return len(records) >= len(expected)

        wait_for(f"the records of {topic}", has_all)
        are_right = records[: len(expected)] == expected
        assert are_right

    @contextmanager
    def _timed(self, what):
        began = time.monotonic()
        try:
            yield
        finally:
            seconds = time.monotonic() - began
            self.slowest[what] = max(self.slowest[what], round(seconds, 2))
        assert seconds < SERVED_WITHIN_SECONDS, f"a {what} took {seconds:.0f} s"


@contextmanager
def crowded(sapwood, kind):
    bystander = Bystander(sapwood)
    bystander.visit()
    bystander.slowest.clear()
    crowd = Crowd(sapwood.port, list(itertools.islice(kind(random.Random(0)), CONNECTIONS)))
    wait_for("the crowd to be let in", lambda: connections(sapwood) >= CONNECTIONS)
    try:
        with crowd:
            yield bystander
    finally:
        peak = peak_resident_bytes(sapwood.pid)
        print(f"{kind.__name__}: peak {peak / MIB:.0f} MiB, slowest {dict(bystander.slowest)}")
    assert peak < MOST_RESIDENT_BYTES
    bystander.visit()


def connections(sapwood):
    return sapwood.metrics().value("sapwood_connections")


def pinned_files(sapwood):
    return [path for path, _ in open_files(sapwood.pid) if "deleted" in path.name]


@pytest.mark.quick
def test_f24_a_mixed_crowd_stays_inside_the_budget_and_others_are_served(sapwood):
    with crowded(sapwood, mixed) as bystander:
        bystander.keep_visiting(5)


@pytest.mark.parametrize("kind", [*KINDS, mixed])
def test_f24_the_stalled_are_closed_in_the_end_and_pin_no_segment(sapwood, kind):
    with crowded(sapwood, kind) as bystander:
        bystander.keep_visiting(15)

        with sapwood.connect() as connection:
            assert admin.delete_topics(connection, "cached") == [Error.NONE]
            for partition in range(PARTITIONS):
                deleted = admin.delete_records(connection, "cold", -1, partition=partition)
                assert deleted == (Error.NONE, COLD_BATCHES)

        def all_are_closed():
            bystander.keep_visiting(0)
            return connections(sapwood) == 0

        wait_for("the stalled to be closed", all_are_closed)
        wait_for("deleted files to be let go", lambda: not pinned_files(sapwood))
        files = ("cold-*/*.log*", ".sapwood/trash/**/*.log*")
        wait_for(
            "the deleted segments to go",
            lambda: sum(len(list(sapwood.data_dir.glob(it))) for it in files) == PARTITIONS,
        )


@pytest.mark.quick
def test_f24_idle_connections_time_out_and_a_busy_one_stays(tmp_path):
    idle_seconds = 2
    settings = {"connections.max.idle.ms": idle_seconds * 1000}
    with Sapwood(tmp_path, settings) as sapwood:
        topic = sapwood.create_topic()
        # Silent from the start, within a frame's length, and after a request.
        scripts = [b"", b"\0\0", api.fetch_frame(topic, 0)] * 50
        began = time.monotonic()
        with Crowd(sapwood.port, scripts) as crowd, sapwood.connect() as busy:

            def closed():
                assert api.broker_count(busy) == 1
                return crowd.closed()

            wait_for("the first to be closed", closed)
            assert time.monotonic() - began >= idle_seconds
            wait_for("all to be closed", lambda: closed() == len(scripts))
            later = began + 1.5 * idle_seconds
            wait_for("the busy one to outlive them", lambda: closed() and time.monotonic() > later)
        sapwood.stop()

"""When descriptors are short, new connections are refused and storage goes on."""

import resource
import time

import pytest

from harness import api
from harness.batches import encode_batch
from harness.crowd import Crowd
from harness.errors import Error
from harness.process import wait_for
from harness.procfs import cpu_seconds
from harness.records import Record
from harness.sapwood import Sapwood
from harness.segments import fetch_batches, segment_files
from harness.steady_consumers import commit_offset, committed_offsets

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

LIMIT = 128
FLOOD = 1000
PARTITIONS = 30
# Each fills a segment. One goes by the journal, and one straight to its file.
RECORDS = [Record(None, bytes(size)) for size in (1000, 140_000, 1000)]


@pytest.fixture
def sapwood(tmp_path):
    settings = {"log.segment.bytes": 1000, "offsets.topic.num.partitions": 2}
    launcher = ["prlimit", f"--nofile={LIMIT}"]
    with Sapwood(tmp_path, settings, shards=2, launcher=launcher) as sapwood:
        yield sapwood
        assert sapwood.metrics().value("sapwood_partitions_offline") == 0
        sapwood.stop()


def assert_idle(sapwood):
    """A spinning thread takes far more than this, even on a busy machine."""
    before = cpu_seconds(sapwood.pid)
    time.sleep(1)
    used = cpu_seconds(sapwood.pid) - before
    assert used < 0.1
    print(f"{used:.2f} s of CPU in a second")


def test_f23_a_flood_is_refused_while_rolls_and_syncs_go_on(sapwood):
    places = int(sapwood.metrics().value("sapwood_connections_max"))
    with sapwood.connect() as connection:
        assert api.create_topic(connection, "t", partitions=PARTITIONS) == Error.NONE
        began = time.monotonic()
        with Crowd(sapwood.port, [b""] * FLOOD) as crowd:
            wait_for("refusals", lambda: crowd.closed() == FLOOD - (places - 1))
            seconds = time.monotonic() - began
            assert seconds < 10, "a refusal must not wait"
            print(f"{places} places; {crowd.closed()} refusals in {seconds:.2f} s")
            assert_idle(sapwood)

            with Crowd(sapwood.metrics_port, [b""] * 100):
                for offset, record in enumerate(RECORDS):
                    batch = encode_batch([record])
                    for partition in range(PARTITIONS):
                        produced = api.produce(connection, "t", batch, partition=partition)
                        assert produced == (Error.NONE, offset)
                assert committed_offsets(connection, "g") == {}
                assert commit_offset(connection, "g", ("t", 0), 1) == Error.NONE
                assert api.fetch(connection, "t", 0).batches
                assert sapwood.metrics().value("sapwood_connections") == places
    assert sapwood.log().count("refusing connections") == 1

    wait_for("places", lambda: sapwood.metrics().value("sapwood_connections") == 0)
    sapwood.kill()
    sapwood.start()
    for partition in range(PARTITIONS):
        assert [it.records[0] for it in fetch_batches(sapwood, "t", partition)] == RECORDS
        assert len(segment_files(sapwood.partition_dir("t", partition), ".log")) == len(RECORDS)


def test_f23_with_no_descriptor_at_all_nothing_spins_and_all_resumes(sapwood):
    """The limit is lowered under the running daemon, as if its machine had run out."""
    topic, batch = sapwood.create_topic(), encode_batch(RECORDS[:1])
    with sapwood.connect() as connection:
        assert api.produce(connection, topic, batch) == (Error.NONE, 0)
        resource.prlimit(sapwood.pid, resource.RLIMIT_NOFILE, (3, LIMIT))
        with sapwood.connect() as waiting, Crowd(sapwood.metrics_port, [b""]):
            wait_for("accept to fail", lambda: "Too many open files" in sapwood.log())
            assert api.produce(connection, topic, batch).error == Error.KAFKA_STORAGE_ERROR
            assert_idle(sapwood)

            resource.prlimit(sapwood.pid, resource.RLIMIT_NOFILE, (LIMIT, LIMIT))
            wait_for("the roll", lambda: api.produce(waiting, topic, batch).error == Error.NONE)
    assert [it.base_offset for it in fetch_batches(sapwood, topic)] == [0, 1]

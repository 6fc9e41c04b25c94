"""The daemon really uses O_DIRECT, io_uring and a CPU for each shard."""

import os
import re

import pytest

from harness import api, procfs
from harness.batches import encode_batch
from harness.errors import Error
from harness.paths import REPO
from harness.process import run
from harness.records import Record
from harness.sapwood import Sapwood

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

BUILD_SECONDS = 1800


@pytest.fixture
def two_cpus():
    cpus = sorted(os.sched_getaffinity(0))
    assert len(cpus) >= 2, "this test needs two CPUs"
    return cpus[:2]


def shard_threads(sapwood):
    threads = procfs.threads(sapwood.pid)
    return sorted((name, sorted(cpus)) for name, cpus in threads if re.match(r"shard-\d+$", name))


def test_segments_are_written_with_o_direct(sapwood):
    topic = sapwood.create_topic()
    log = sapwood.partition_dir(topic).resolve() / f"{0:020}.log"
    batch = encode_batch([Record(None, bytes(300_000))])
    modes = []
    with sapwood.connect() as connection:
        for _ in range(20):
            assert api.produce(connection, topic, batch).error == Error.NONE
            modes += [flags for path, flags in procfs.open_files(sapwood.pid) if path == log]

    writable = [flags for flags in modes if flags & os.O_ACCMODE != os.O_RDONLY]
    assert writable, f"{log} was never seen open for writing"
    assert all(flags & os.O_DIRECT for flags in writable)


def test_the_back_end_is_io_uring_with_o_direct(sapwood):
    (info,) = sapwood.metrics().series("sapwood_io_backend_info")
    assert (info.labels, info.value) == ({"backend": "uring", "direct": "true"}, 1)
    assert "anon_inode:[io_uring]" in [str(path) for path, _ in procfs.open_files(sapwood.pid)]


def test_two_shards_are_pinned_to_two_cpus(tmp_path, two_cpus):
    with Sapwood(tmp_path, shards=2) as sapwood:
        names, masks = zip(*shard_threads(sapwood), strict=True)
    assert names == ("shard-0", "shard-1")
    assert [len(mask) for mask in masks] == [1, 1]
    assert masks[0] != masks[1]


@pytest.mark.parametrize("count", [1, 2])
def test_by_default_there_is_a_shard_on_each_allowed_cpu(tmp_path, two_cpus, count):
    allowed = two_cpus[-count:]
    launcher = ["taskset", "--cpu-list", ",".join(map(str, allowed))]
    with Sapwood(tmp_path, launcher=launcher) as sapwood:
        assert sorted(mask for _, mask in shard_threads(sapwood)) == [[cpu] for cpu in allowed]


@pytest.mark.timeout(BUILD_SECONDS + 60)
def test_the_rust_tests_that_need_io_uring_pass():
    command = ["cargo", "test", "--locked", "--lib", "--", "--ignored"]
    output = run(command, cwd=REPO, timeout=BUILD_SECONDS).stdout.decode()
    assert re.search(r"test result: ok\. [1-9]\d* passed; 0 failed", output), output

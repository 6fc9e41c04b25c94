"""Where io_uring or O_DIRECT is refused, the daemon says so once and stays durable."""

import errno
import os
import pwd
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import api
from harness.batches import encode_batch
from harness.clients import CONFLUENT_KAFKA
from harness.confine import confined
from harness.errors import Error
from harness.paths import sapwood_binary
from harness.process import run
from harness.records import Record
from harness.sapwood import Sapwood

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

NOBODY = pwd.getpwnam("nobody").pw_uid
USUAL_MEMLOCK_BYTES = 8 << 20


@pytest.fixture
def root():
    assert os.geteuid() == 0, "this test needs root"


@pytest.fixture
def nobodys_home(root):
    """With a copy of the binary, since the repository may be closed to other users."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        os.chown(home, NOBODY, NOBODY)
        shutil.copy(sapwood_binary(), Path(home, "sapwood"))
        Path(home, "sapwood").chmod(0o755)
        yield Path(home)


@pytest.fixture
def ramfs(root, tmp_path):
    run(["mount", "-t", "ramfs", "ramfs", tmp_path])
    yield tmp_path
    run(["umount", tmp_path])


def kernels_answer_to_a_ring(launcher) -> str:
    return run(launcher).stdout.decode().strip()


def exercise(sapwood: Sapwood) -> tuple[dict[str, str], list[str]]:
    """Checks that records survive a kill, and returns the first run's back end and log."""
    records = [Record(b"%d" % n, os.urandom(size)) for n, size in enumerate([9, 200_000, 900] * 3)]
    with sapwood:
        topic = sapwood.create_topic(partitions=3)
        (info,) = sapwood.metrics().series("sapwood_io_backend_info")
        assert info.value == 1
        with sapwood.connect() as connection:
            for partition in range(3):
                for offset, record in enumerate(records):
                    batch = encode_batch([record])
                    answer = api.produce(connection, topic, batch, partition=partition)
                    assert answer == (Error.NONE, offset)
        sapwood.kill()
        log = sapwood.log().splitlines()

        sapwood.start()
        read = CONFLUENT_KAFKA.consume(sapwood, topic, partitions=3, count=3 * len(records))
        assert [placed.record for placed in read] == records * 3
        sapwood.stop()
    return info.labels, log


def test_io_uring_refused_by_seccomp(tmp_path):
    launcher = confined("--deny-io-uring", errno.EPERM)
    assert kernels_answer_to_a_ring(launcher) == "EPERM"

    labels, log = exercise(Sapwood(tmp_path, shards=2, launcher=launcher))
    assert labels["backend"] == "blocking"
    assert sum("io_uring" in line and "seccomp" in line for line in log) == 1, log


def test_no_lockable_memory_for_a_ring(nobodys_home):
    # Only some kernels count rings against the limit, so a filter gives their answer everywhere.
    launcher = confined("--user", NOBODY, "--memlock", 0, "--deny-io-uring", errno.ENOMEM)
    assert kernels_answer_to_a_ring(launcher) == "ENOMEM"

    binary = nobodys_home / "sapwood"
    labels, log = exercise(Sapwood(nobodys_home, shards=2, launcher=launcher, binary=binary))
    assert labels["backend"] == "blocking"
    assert sum("memlock" in line for line in log) == 1, log


def test_a_filesystem_without_o_direct(ramfs):
    with pytest.raises(OSError, match="Invalid argument"):
        os.open(ramfs / "probe", os.O_CREAT | os.O_WRONLY | os.O_DIRECT)

    labels, log = exercise(Sapwood(ramfs, {"sapwood.temporary.storage": "accept"}, shards=2))
    assert labels["direct"] == "false"
    assert sum("O_DIRECT" in line for line in log) == 1, log


def test_an_unprivileged_user_needs_no_fallback(nobodys_home):
    launcher = confined("--user", NOBODY, "--memlock", USUAL_MEMLOCK_BYTES)
    answer = kernels_answer_to_a_ring(launcher)
    assert answer == "OK", "this test needs a kernel that gives io_uring to any user"

    binary = nobodys_home / "sapwood"
    labels, log = exercise(Sapwood(nobodys_home, shards=2, launcher=launcher, binary=binary))
    assert labels == {"backend": "uring", "direct": "true"}
    assert [line for line in log if "memlock" in line or "seccomp" in line] == []
    assert (nobodys_home / "data").stat().st_uid == NOBODY

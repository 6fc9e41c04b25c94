"""A full filesystem refuses writes, and whatever frees it still works."""

import os

import pytest

from harness import admin, api
from harness.batches import encode_batch
from harness.errors import Error
from harness.process import run, wait_for
from harness.records import Record
from harness.sapwood import Sapwood

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

SETTINGS = {
    "sapwood.journal.bytes": 1 << 20,
    "log.segment.bytes": 1 << 20,
    "log.retention.check.interval.ms": 50,
    "log.segment.delete.delay.ms": 0,
}
BATCH = encode_batch([Record(None, bytes(50_000))])


@pytest.fixture
def small_disk(tmp_path):
    assert os.geteuid() == 0, "this test needs root"
    image, mount = tmp_path / "image", tmp_path / "mount"
    mount.mkdir()
    run(["mkfs.ext4", "-q", "-m", 0, "-b", 4096, image, "24M"])
    run(["mount", "-o", "loop", image, mount])
    yield mount
    run(["umount", mount])


def take_the_last_blocks(path):
    with path.open("wb", buffering=0) as filler, pytest.raises(OSError, match="No space"):
        filler.writelines(iter(lambda: bytes(4096), None))


@pytest.mark.parametrize("remedy", ["retention", "deletion"])
def test_space_is_freed_and_writes_resume(tmp_path, small_disk, remedy):
    (tmp_path / "data").symlink_to(small_disk)
    with Sapwood(tmp_path, SETTINGS, shards=2) as sapwood, sapwood.connect() as connection:
        hog, other = sapwood.create_topic(), sapwood.create_topic()
        assert api.produce(connection, other, BATCH) == (Error.NONE, 0)
        while (error := api.produce(connection, hog, BATCH).error) == Error.NONE:
            pass
        assert error == Error.KAFKA_STORAGE_ERROR
        take_the_last_blocks(small_disk / "filler")
        assert api.fetch(connection, hog, 0).error == Error.NONE

        if remedy == "retention":
            edit = (admin.SET, "retention.bytes", 1 << 20)
            assert admin.edit_configs(connection, (admin.TOPIC, hog), edit)[0] == Error.NONE
        else:
            assert admin.delete_topics(connection, hog) == [Error.NONE]
        wait_for("room", lambda: os.statvfs(small_disk).f_bavail > 2000)
        for offset in range(1, 50):
            assert api.produce(connection, other, BATCH) == (Error.NONE, offset)
        assert sapwood.metrics().value("sapwood_partitions_offline") == 0
        sapwood.stop()

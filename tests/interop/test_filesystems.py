"""The daemon serves on filesystems and devices that are unlike ext4 on a common disk."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from harness import api
from harness.batches import encode_batch
from harness.errors import Error
from harness.paths import sapwood_binary
from harness.process import run, wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from harness.segments import fetch_batches
from harness.small_disk import free_bytes, small_disk

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

MIB = 1 << 20
XFS_BYTES = 640 * MIB
BALLAST_BYTES = 64 * MIB
# Either side of 128 KiB, from where a commit skips the journal.
RECORDS = [Record(None, os.urandom(size)) for size in (9, 200_000, 900)]


@contextmanager
def mounted(mount, *arguments):
    mount.mkdir()
    run(["mount", *arguments, mount])
    try:
        yield mount
    finally:
        umount = ["umount", str(mount)]
        wait_for("umount", lambda: subprocess.run(umount, capture_output=True).returncode == 0)


@contextmanager
def xfs_with_sectors(home, sector_bytes):
    """It needs Linux 6.15 for sectors that are larger than a page."""
    image = home / "image"
    with image.open("wb") as file:
        file.truncate(XFS_BYTES)
    attach = ["losetup", "--find", "--show", "--sector-size", sector_bytes, image]
    device = run(attach).stdout.decode().strip()
    try:
        run(["mkfs.xfs", "-q", "-b", f"size={sector_bytes}", "-s", f"size={sector_bytes}", device])
        with mounted(home / "mount", device) as mount:
            yield mount
    finally:
        run(["losetup", "--detach", device])


def write(sapwood, topic):
    with sapwood.connect() as connection:
        for record in RECORDS:
            assert api.produce(connection, topic, encode_batch([record])).error == Error.NONE


def assert_holds(sapwood, topic, writes):
    served = [record for batch in fetch_batches(sapwood, topic) for record in batch.records]
    holds_what_was_written = served == RECORDS * writes
    assert holds_what_was_written


def assert_ballast_is_whole(sapwood, size):
    assert sapwood.metrics().value("sapwood_disk_ballast_bytes") == size
    assert (sapwood.data_dir / ".sapwood/ballast").stat().st_blocks * 512 >= size


def test_a_whole_ballast_on_xfs_needs_no_free_space_at_a_start(tmp_path):
    with small_disk(tmp_path, XFS_BYTES, xfs=True) as mount, Sapwood(mount, shards=1) as sapwood:
        topic = sapwood.create_topic()
        write(sapwood, topic)
        sapwood.stop()
        run(["fallocate", "--length", free_bytes(mount) - 56 * MIB, mount / "foreign"])
        sapwood.start()
        write(sapwood, topic)
        assert_ballast_is_whole(sapwood, BALLAST_BYTES)
        assert "is full" not in sapwood.log()


def test_the_ballast_holds_its_space_without_preallocation_and_after_a_sparse_copy(tmp_path):
    """Like NFS before version 4.2, a filesystem without extents cannot preallocate."""
    image, size = tmp_path / "image", 8 * MIB
    run(["mkfs.ext4", "-q", "-O", "^extent,^64bit", "-b", 4096, image, "256m"])
    with mounted(tmp_path / "mount", "-o", "loop", image) as mount:
        run(["fallocate", "--length", 1, mount / "probe"], exit_code=1)
        with Sapwood(mount, {"sapwood.disk.ballast.bytes": size}, shards=1) as sapwood:
            assert_ballast_is_whole(sapwood, size)
            sapwood.stop()
            for length in (0, size):
                os.truncate(sapwood.data_dir / ".sapwood/ballast", length)
            sapwood.start()
            assert_ballast_is_whole(sapwood, size)


@pytest.mark.parametrize(("sector_bytes", "direct"), [(4096, "true"), (16384, "false")])
def test_direct_io_is_used_only_if_the_sectors_allow_it(tmp_path, sector_bytes, direct):
    with xfs_with_sectors(tmp_path, sector_bytes) as mount, Sapwood(mount, shards=1) as sapwood:
        (info,) = sapwood.metrics().series("sapwood_io_backend_info")
        topic = sapwood.create_topic()
        write(sapwood, topic)
        sapwood.kill()
        sapwood.start()
        assert_holds(sapwood, topic, 1)
        sapwood.stop()
        run([sapwood_binary(), "verify", sapwood.data_dir])
        assert info.labels["direct"] == direct


def test_a_partition_may_be_linked_to_a_device_with_larger_sectors(tmp_path):
    with xfs_with_sectors(tmp_path, 16384) as mount, Sapwood(tmp_path, shards=1) as sapwood:
        topic = sapwood.create_topic()
        write(sapwood, topic)
        sapwood.stop()
        run(["mv", sapwood.partition_dir(topic), mount / "moved"])
        sapwood.partition_dir(topic).symlink_to(mount / "moved")
        sapwood.start()
        write(sapwood, topic)
        assert_holds(sapwood, topic, 2)


def test_verify_runs_on_a_read_only_mount(tmp_path):
    with Sapwood(tmp_path, shards=1) as sapwood:
        write(sapwood, sapwood.create_topic())
        sapwood.stop()
    with mounted(tmp_path / "view", "-o", "bind,ro", sapwood.data_dir) as view:
        run([sapwood_binary(), "verify", view])

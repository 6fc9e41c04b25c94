"""A filesystem of a test's own, and a foreign file that fills it."""

import errno
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.background import Background
from harness.process import run, wait_for

_BLOCK_BYTES = 4096


@contextmanager
def small_disk(home: Path, size_bytes: int, *, xfs: bool = False) -> Iterator[Path]:
    """Gives the mount point. No blocks are kept back for root."""
    assert os.geteuid() == 0, "this test needs root"
    image, mount = home / "image", home / "mount"
    mount.mkdir()
    if xfs:
        run(["mkfs.xfs", "-q", "-d", f"file,name={image},size={size_bytes}"])
    else:
        run(["mkfs.ext4", "-q", "-m", 0, "-b", _BLOCK_BYTES, image, f"{size_bytes >> 10}k"])
    run(["mount", "-o", "loop", image, mount])
    try:
        yield mount
    finally:
        # A killed daemon's rings hold its files for a moment longer.
        umount = ["umount", str(mount)]
        wait_for("umount", lambda: subprocess.run(umount, capture_output=True).returncode == 0)


def free_bytes(mount: Path) -> int:
    status = os.statvfs(mount)
    return status.f_bavail * status.f_frsize


class Squatter(Background):
    """Takes every free block, and every 10 ms those freed since. It keeps them until `leave`."""

    def __init__(self, mount: Path) -> None:
        super().__init__(pause_seconds=0.01)
        self._path = mount / "squatter"
        self._file = self._path.open("ab", buffering=0)
        self._rounds = 0

    def await_full(self) -> None:
        goal = self._rounds + 2

        def is_full() -> bool:
            self.check()
            return self._rounds >= goal

        wait_for("the disk to be full", is_full)

    def leave(self) -> None:
        self._path.unlink()

    def _step(self) -> None:
        for size in (1 << 20, 64 << 10, _BLOCK_BYTES):
            try:
                while True:
                    end = os.fstat(self._file.fileno()).st_size
                    os.posix_fallocate(self._file.fileno(), end, size)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
        self._rounds += 1

    def _finish(self, *, failed: bool) -> None:
        self._file.close()

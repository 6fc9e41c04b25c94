"""While a recovery is held up, the daemon shows that it is alive but not ready."""

import fcntl
import signal
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

import pytest

from harness import api
from harness.batches import encode_batch
from harness.errors import Error
from harness.process import PATIENCE_SECONDS, wait_for
from harness.records import Record
from harness.sapwood import Sapwood

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]


@contextmanager
def leased(path: Path) -> Iterator[None]:
    """Whoever else opens the file waits, for up to fs.lease-break-time."""
    with path.open("rb") as file:
        # We are told of the waiter by a signal, and the usual one is fatal.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield


@pytest.fixture
def systemd() -> Iterator[socket.socket]:
    # pytest's own directory may be too long for a socket's address.
    with (
        tempfile.TemporaryDirectory() as directory,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener,
    ):
        listener.bind(f"{directory}/notify")
        listener.settimeout(PATIENCE_SECONDS)
        yield listener


def test_a_long_recovery_tells_its_progress_and_is_not_ready(
    tmp_path: Path, systemd: socket.socket
) -> None:
    batch = encode_batch([Record(None, b"oak")])
    launcher = ["env", f"NOTIFY_SOCKET={systemd.getsockname()}"]
    with Sapwood(tmp_path, shards=1, launcher=launcher) as sapwood:
        topic = sapwood.create_topic(partitions=3)
        with sapwood.connect() as connection:
            assert api.produce(connection, topic, batch) == (Error.NONE, 0)
        sapwood.stop()
        assert [systemd.recv(99).strip() for _ in range(2)] == [b"READY=1", b"STOPPING=1"]

        (checkpoint,) = (sapwood.data_dir / ".sapwood/checkpoints").iterdir()
        with leased(checkpoint):
            sapwood.spawn()
            wait_for("the progress", lambda: "recovering 3 partitions" in sapwood.log())
            assert sapwood._get("/healthz")[0] == HTTPStatus.OK
            assert sapwood._get("/readyz")[0] == HTTPStatus.SERVICE_UNAVAILABLE
            systemd.setblocking(False)
            with pytest.raises(BlockingIOError):
                systemd.recv(99)

        systemd.settimeout(PATIENCE_SECONDS)
        assert systemd.recv(99).strip() == b"READY=1"
        assert sapwood._get("/readyz")[0] == HTTPStatus.OK
        with sapwood.connect() as connection:
            assert api.produce(connection, topic, batch) == (Error.NONE, 1)
        sapwood.stop()

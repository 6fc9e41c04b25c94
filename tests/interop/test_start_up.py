"""While a recovery is held up, the daemon shows that it is alive but not ready."""

import fcntl
import signal
import socket
import uuid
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


def test_a_long_recovery_tells_its_progress_and_is_not_ready(tmp_path: Path) -> None:
    name = uuid.uuid4().hex
    batch = encode_batch([Record(None, b"oak")])
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(PATIENCE_SECONDS)
        with Sapwood(tmp_path, shards=1, launcher=["env", f"NOTIFY_SOCKET=@{name}"]) as sapwood:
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

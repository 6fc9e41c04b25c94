"""Many connections that send what they are given, and never read."""

import resource
import select
import selectors
import socket
from collections.abc import Sequence

from harness.background import Background
from harness.wire import HOST

_SPARE_DESCRIPTORS = 500
_SOCKET_BUFFER_BYTES = 16 << 10
# Loopback's huge segments would earn each socket megabytes of buffer, and the kernel would then
# hold what the daemon is meant to be stuck with.
_SEGMENT_BYTES = 1400


class Crowd(Background):
    """A connection for each script. It connects at once, and sends inside a `with` block."""

    def __init__(self, port: int, scripts: Sequence[bytes | memoryview]) -> None:
        super().__init__(pause_seconds=0)
        _allow_descriptors(len(scripts) + _SPARE_DESCRIPTORS)
        self._sockets = [_connect(port) for _ in scripts]
        self._sending = selectors.DefaultSelector()
        for connection, script in zip(self._sockets, scripts, strict=True):
            if script:
                self._sending.register(connection, selectors.EVENT_WRITE, memoryview(script))

    def closed(self) -> int:
        """How many the broker has closed. One with answers unread may not know it yet."""
        poller = select.poll()
        for connection in self._sockets:
            poller.register(connection, select.POLLRDHUP)
        return len(poller.poll(0))

    def _step(self) -> None:
        for key, _ in self._sending.select(0.05):
            assert isinstance(key.fileobj, socket.socket)
            try:
                rest = key.data[key.fileobj.send(key.data) :]
            except BlockingIOError:
                continue
            except ConnectionError:
                rest = None
            self._sending.unregister(key.fileobj)
            if rest:
                self._sending.register(key.fileobj, selectors.EVENT_WRITE, rest)

    def _finish(self, *, failed: bool) -> None:
        self._sending.close()
        for connection in self._sockets:
            connection.close()


def _allow_descriptors(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    assert hard >= count, f"this test needs {count} descriptors"
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))


def _connect(port: int) -> socket.socket:
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER_BYTES)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SEGMENT_BYTES)
    connection.connect((HOST, port))
    connection.setblocking(False)
    return connection

"""One connection that sends exactly the bytes it is given."""

import selectors
import socket
import struct
from typing import Self

from harness.encoding import Reader, Writer
from harness.process import PATIENCE_SECONDS

HOST = "127.0.0.1"
CLIENT_ID = "interop"


def frame(key: int, version: int, body: Writer, correlation_id: int = 0) -> bytes:
    header = Writer()
    header.ints("hhi", key, version, correlation_id)
    header.string(CLIENT_ID)
    request = header.data + (b"\0" if body.flexible else b"") + body.data
    return struct.pack(">i", len(request)) + request


class Connection:
    def __init__(self, port: int, timeout: float = PATIENCE_SECONDS) -> None:
        self._socket = socket.create_connection((HOST, port), timeout=timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._correlation_id = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def call(self, key: int, version: int, body: Writer) -> Reader:
        """Sends a request, and returns a reader at the start of the response's body."""
        self.send(key, version, body)
        return self.receive(flexible=body.flexible)

    def send(self, key: int, version: int, body: Writer) -> None:
        """For a request that the broker may hold. `receive` must come before the next one."""
        self._correlation_id += 1
        self._socket.sendall(frame(key, version, body, self._correlation_id))

    def send_bare(self, data: bytes) -> None:
        self._socket.sendall(data)

    def reset(self) -> int:
        """Gives the port that it had."""
        port: int = self._socket.getsockname()[1]
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()
        return port

    def stop_sending(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def receive_bare(self) -> bytes:
        """A frame, less its length."""
        return self._receive(struct.unpack(">i", self._receive(4))[0])

    def has_answer(self) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return bool(selector.select(timeout=0))

    def receive(self, *, flexible: bool) -> Reader:
        response = Reader(self.receive_bare(), flexible=flexible)
        assert response.ints("i") == (self._correlation_id,), "wrong correlation id"
        response.skip_tagged_fields()
        return response

    def _receive(self, length: int) -> bytes:
        data = bytearray()
        while len(data) < length:
            chunk = self._socket.recv(length - len(data))
            if not chunk:
                raise ConnectionError("the broker closed the connection")
            data += chunk
        return bytes(data)

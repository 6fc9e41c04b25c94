"""A TCP forwarder, as may stand between a client and its broker."""

import socket
import threading
import time
from contextlib import suppress
from typing import Self

from harness.broker import free_port
from harness.wire import HOST


class Forwarder:
    """Like a load balancer, it accepts a connection even if the broker is down, and closes it.

    With `rate`, its connections share a link that carries that many bytes a second to the broker.
    """

    def __init__(
        self, target: int = 0, *, host: str = HOST, port: int = 0, rate: float | None = None
    ) -> None:
        self.target, self.port = target, port or free_port()
        self.bootstrap = f"{host}:{self.port}"
        self.turned_away = 0
        self._rate, self._link, self._link_free_at = rate, threading.Lock(), 0.0
        self._listener = socket.create_server((host, self.port))
        self._sockets: list[socket.socket] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        _hang_up(self._listener)
        self._listener.close()
        self.cut()

    def cut(self) -> None:
        """Closes every connection that is open."""
        _hang_up(*self._sockets)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket() as broker:
            if broker.connect_ex((HOST, self.target)):
                self.turned_away += 1
                return
            for it in client, broker:
                it.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets.append(it)
            responses = threading.Thread(target=self._copy, args=[broker, client], daemon=True)
            responses.start()
            self._copy(client, broker, self._rate)
            responses.join()

    def _copy(self, source: socket.socket, sink: socket.socket, rate: float | None = None) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 18):
                if rate:
                    self._occupy_link(len(data) / rate)
                sink.sendall(data)
        _hang_up(source, sink)

    def _occupy_link(self, seconds: float) -> None:
        with self._link:
            until = self._link_free_at = max(self._link_free_at, time.monotonic()) + seconds
        time.sleep(max(0, until - time.monotonic()))


def _hang_up(*sockets: socket.socket) -> None:
    for it in sockets:
        with suppress(OSError):
            it.shutdown(socket.SHUT_RDWR)

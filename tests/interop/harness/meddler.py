"""A proxy in front of one broker, through which a test reads and changes the broker's answers."""

import socket
import socketserver
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from harness.broker import Broker
from harness.encoding import Reader, Writer
from harness.schemas import Message, _Codec, schemas
from harness.wire import HOST, Connection

# Takes a request and a function that gets the broker's answer to it, and gives the answer.
# Raising ConnectionError closes the client's connection instead.
Handler = Callable[[Message, Callable[[], Message]], Message]


class Meddler:
    """Runs inside a `with` block. Each of `handlers` is named for its API."""

    def __init__(self, broker: Broker, **handlers: Handler) -> None:
        self._broker = broker
        self._handlers = handlers
        requests = (it for it in schemas().values() if it["type"] == "request")
        self._apis = {it["apiKey"]: it["name"].removesuffix("Request") for it in requests}
        self._server = socketserver.ThreadingTCPServer((HOST, 0), self._serve)  # type: ignore[arg-type]
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]
        self.bootstrap = f"{HOST}:{self.port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, client: socket.socket, *_: object) -> None:
        with suppress(OSError), self._broker.connect() as broker, client.makefile("rb") as stream:
            while length := stream.read(4):
                answer = self._answer(stream.read(int.from_bytes(length)), broker)
                client.sendall(struct.pack(">i", len(answer)) + answer)

    def _answer(self, frame: bytes, broker: Connection) -> bytes:
        def relay() -> bytes:
            broker.send_bare(struct.pack(">i", len(frame)) + frame)
            return broker.receive_bare()

        header = Reader(frame)
        key, version, correlation_id = header.ints("hhi")
        api = self._apis[key]
        if api != "Metadata" and api not in self._handlers:
            return relay()
        asking, answering = _Codec(f"{api}Request", version), _Codec(f"{api}Response", version)
        header.string()  # client id

        def forward() -> Message:
            response = _decode(answering, relay()[4:])
            for node in response.get("Brokers", []):
                node["Port"] = self.port
            return response

        handler = self._handlers.get(api, lambda _, forward: forward())
        response = handler(_decode(asking, header.rest()), forward)
        out = Writer(flexible=answering.flexible)
        out.ints("i", correlation_id)
        out.end()
        answering.write_struct(out, answering.schema, response)
        return bytes(out.data)


def _decode(codec: _Codec, data: bytes) -> Message:
    """`data` begins with the header's tagged fields."""
    reader = Reader(data, flexible=codec.flexible)
    reader.skip_tagged_fields()
    return codec.read_struct(reader, codec.schema)

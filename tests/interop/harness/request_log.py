"""A guarded daemon whose log is JSON, and connections that have a client id of their own."""

import json
from pathlib import Path
from typing import Any

from harness.broker import Broker
from harness.encoding import Writer
from harness.sapwood import Sapwood
from harness.security import guarded, say_password
from harness.wire import Connection

Line = dict[str, Any]


class NamedConnection(Connection):
    """It is logged in as `user`, unless that is None."""

    def __init__(self, broker: Broker, user: str | None, client_id: str) -> None:
        super().__init__(broker.ports["SASL_PLAINTEXT"])
        self.client_id = client_id
        if user is not None:
            assert say_password(self, user)["ErrorCode"] == 0

    def send(self, key: int, version: int, body: Writer) -> None:
        self._correlation_id += 1
        header = Writer()
        header.ints("hhi", key, version, self._correlation_id)
        header.string(self.client_id)
        request = Writer()
        request.blob(bytes(header.data + (b"\0" if body.flexible else b"") + body.data))
        self.send_bare(bytes(request.data))


def logging_sapwood(home: Path) -> Sapwood:
    """`admin` may do anything, and `alice` and `bob` nothing."""
    settings = guarded(["admin", "alice", "bob"]) | {
        "super.users": "User:ANONYMOUS;User:admin",
        "sapwood.logging.format": "json",
        "connection.failed.authentication.delay.ms": 0,
    }
    return Sapwood(home, settings, protocols=["SASL_PLAINTEXT"], shards=2)


def lines(broker: Broker, **wanted: object) -> list[Line]:
    """The whole lines so far that have these fields."""
    found = map(json.loads, broker.log().split("\n")[:-1])
    return [it for it in found if wanted.items() <= it.items()]

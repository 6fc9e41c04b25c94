"""A forwarder with a meddler behind it, which follows a script and notes each request."""

import copy
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

from harness.broker import Broker
from harness.forwarder import Forwarder
from harness.meddler import Meddler
from harness.schemas import Message
from harness.wire import HOST

_WATCHED = (
    *("Metadata", "FindCoordinator", "SaslHandshake", "CreateTopics"),
    *("Produce", "Fetch", "ListOffsets", "JoinGroup", "SyncGroup", "Heartbeat"),
)


class Seen(NamedTuple):
    connection: object
    api: str
    at: float


class Proxy(Forwarder):
    """Clients stay with it, since it advertises itself in the broker's place."""

    def __init__(
        self, broker: Broker, *, listener: str = "PLAINTEXT", rate: float | None = None
    ) -> None:
        behind = copy.copy(broker)
        behind.port = broker.ports[listener]
        self._meddler = Meddler(behind, **{it: partial(self._handle, it) for it in _WATCHED})
        super().__init__(self._meddler.port, rate=rate)
        self._has_ended = threading.Event()
        self.advertised = [self.port]
        """The broker's port, and then those of any others that Metadata is to list."""
        self.seen: list[Seen] = []
        self.edits: defaultdict[str, deque[Callable[[Message], object]]] = defaultdict(deque)
        """By API, what changes its next responses in place, one each."""
        self.answers: defaultdict[str, deque[Message | None]] = defaultdict(deque)
        """By API, the proxy's own answers to the next requests. `None` is silence."""

    def __enter__(self) -> Self:
        self._meddler.__enter__()
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()
        self.close()
        self._meddler.__exit__()

    def requests(self, api: str) -> list[Seen]:
        return [it for it in self.seen if it.api == api]

    def is_spent(self) -> bool:
        """Whether every edit and answer has been used."""
        return not any(self.edits[it] or self.answers[it] for it in _WATCHED)

    def _handle(self, api: str, _request: Message, forward: Callable[[], Message]) -> Message:
        # Each connection has a thread of its own.
        self.seen.append(Seen(threading.current_thread(), api, time.monotonic()))
        if self.answers[api]:
            if answer := self.answers[api].popleft():
                return answer
            self._has_ended.wait()
            raise ConnectionError
        response = forward()
        for it in response.get("Brokers", []) + response.get("Coordinators", []):
            it["Port"] = self.advertised[0]
        if api == "Metadata":
            others = enumerate(self.advertised[1:], 100)
            response["Brokers"] += [{"NodeId": n, "Host": HOST, "Port": it} for n, it in others]
        if self.edits[api]:
            self.edits[api].popleft()(response)
        return response

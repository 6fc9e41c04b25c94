"""A consumer's side of a fetch session on one topic, in version 12."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from harness.batches import decode_batches
from harness.encoding import Reader, Writer
from harness.errors import Error
from harness.wire import Connection

_FETCH, _VERSION = 1, 12
_MIB = 1 << 20


class News(NamedTuple):
    partition: int
    log_start: int
    high_watermark: int
    batches: list[int]
    """Their base offsets."""


class Session:
    def __init__(self, connection: Connection, topic: str) -> None:
        self.connection = connection
        self.id = self.epoch = 0
        self._topic = topic

    def fetch(
        self,
        offsets: Mapping[int, int] | None = None,
        *,
        forget: Collection[int] = (),
        max_bytes: int = _MIB,
    ) -> list[News | Error]:
        self.send(offsets or {}, forget=forget, max_bytes=max_bytes)
        return self.receive()

    def send(
        self,
        offsets: Mapping[int, int],
        *,
        forget: Collection[int] = (),
        max_bytes: int = _MIB,
        max_wait_ms: int = 0,
        min_bytes: int = 1,
    ) -> None:
        request = Writer(flexible=True)
        request.ints("iiiibii", -1, max_wait_ms, min_bytes, max_bytes, 0, self.id, self.epoch)
        request.count(bool(offsets))
        if offsets:
            request.string(self._topic)
            request.count(len(offsets))
            for partition, offset in offsets.items():
                request.ints("iiqiqi", partition, -1, offset, -1, -1, _MIB)
                request.end()
            request.end()
        request.count(bool(forget))
        if forget:
            request.string(self._topic)
            request.numbers(forget)
            request.end()
        request.string("")  # rack
        request.end()
        self.connection.send(_FETCH, _VERSION, request)

    def receive(self) -> list[News | Error]:
        response = self.connection.receive(flexible=True)
        _, error, self.id = response.ints("ihi")
        assert error == Error.NONE, Error(error)
        self.epoch += 1

        def topic() -> list[News | Error]:
            assert response.text() == self._topic
            return response.structures(lambda: _partition(response))

        topics = response.structures(topic)
        response.finish()
        return [answer for answers in topics for answer in answers]


def _partition(response: Reader) -> News | Error:
    partition, error, high_watermark, _, log_start = response.ints("ihqqq")
    assert response.count() <= 0, "unexpected aborted transactions"
    response.ints("i")  # preferred replica
    batches = decode_batches(response.blob() or b"", cut_tail=True)
    bases = [batch.base_offset for batch in batches]
    return Error(error) if error else News(partition, log_start, high_watermark, bases)

"""Seeded runs of batches, each aimed at one rule of Kafka's files."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from harness import api
from harness.batches import (
    HOUR_MS,
    LOG_APPEND_TIME_BIT,
    YESTERDAY,
    Producer,
    encode_batch,
)
from harness.broker import Broker
from harness.compression import CODECS
from harness.errors import Error
from harness.records import Record


@dataclass(frozen=True)
class Workload:
    name: str
    batches: Callable[[random.Random], Iterator[bytes]]
    configs: Mapping[str, int] = field(default_factory=dict)
    rolls: bool = False

    def encoded(self) -> Iterator[bytes]:
        """The same batches at every call."""
        return self.batches(random.Random(self.name))

    def send(self, broker: Broker) -> list[int]:
        """Fills a new topic named after the workload, and returns each batch's offset."""
        broker.create_topic(self.configs, name=self.name)
        with broker.connect() as connection:
            answers = [api.produce(connection, self.name, batch) for batch in self.encoded()]
        assert {answer.error for answer in answers} == {Error.NONE}, self.name
        return [answer.offset for answer in answers]


def _records(rng: random.Random, size: int) -> list[Record]:
    count = rng.randint(1, 12)
    return [
        Record(
            rng.choice([None, b"", rng.randbytes(8)]),
            rng.choice([rng.randbytes(size // count), rng.randbytes(size // count // 4) * 4]),
            rng.choice([(), (("h", b"1"), ("h", None))]),
        )
        for _ in range(count)
    ]


def _jittered(rng: random.Random, step: int, records: Sequence[Record]) -> list[int]:
    """Times that rise on the whole, but often fall back or repeat."""
    return [YESTERDAY + 100 * (step + rng.randint(-8, 8)) for _ in records]


def _sized(rng: random.Random, count: int, sizes: Sequence[int]) -> Iterator[bytes]:
    for step in range(count):
        records = _records(rng, rng.choice(sizes))
        yield encode_batch(records, _jittered(rng, step, records), codec=rng.choice(CODECS))


def _small(rng: random.Random) -> Iterator[bytes]:
    return _sized(rng, 200, [0, 50, 400, 3000])


def _mixed(rng: random.Random) -> Iterator[bytes]:
    return _sized(rng, 120, [0, 50, 400, 3000, 5000, 40_000, 140_000, 600_000])


def _exact_sizes(size: int, count: int) -> Iterator[bytes]:
    """Lands right on the limits, where `>` and `>=` differ."""
    overhead = len(encode_batch([Record(None, bytes(size))])) - size
    for step in range(count):
        batch = encode_batch([Record(None, bytes(size - overhead))], [YESTERDAY + step])
        assert len(batch) == size
        yield batch


def _one_timestamp(rng: random.Random) -> Iterator[bytes]:
    """The time index gets a single entry, so the offset index fills first."""
    for _ in range(100):
        yield encode_batch(_records(rng, 500))


def _idempotent(rng: random.Random) -> Iterator[bytes]:
    sequences = {7000: 0, 7001: 0, 7002: 0}
    for step in range(100):
        producer_id = rng.choice(list(sequences))
        records = _records(rng, rng.choice([100, 3000, 200_000]))
        producer = Producer(producer_id, 0, sequences[producer_id])
        sequences[producer_id] += len(records)
        times = _jittered(rng, step, records)
        batch = encode_batch(records, times, codec=rng.choice(CODECS), producer=producer)
        yield from [batch] * rng.choice([1, 1, 2])  # A retry must leave no trace.


def _wrong_max_timestamp(rng: random.Random) -> Iterator[bytes]:
    for step in range(90):
        records = _records(rng, 2000)
        times = _jittered(rng, step, records)
        wrong = rng.choice([-1, min(times) - 1, max(times) + 5000])
        yield encode_batch(records, times, codec=rng.choice(CODECS), max_timestamp=wrong)


def _claims_log_append_time(rng: random.Random) -> Iterator[bytes]:
    for step in range(30):
        records = _records(rng, 2000)
        times = _jittered(rng, step, records)
        yield encode_batch(records, times, codec=rng.choice(CODECS), attributes=LOG_APPEND_TIME_BIT)


def _no_timestamps(rng: random.Random) -> Iterator[bytes]:
    for _ in range(30):
        records = _records(rng, 2000)
        yield encode_batch(records, [-1] * len(records), codec=rng.choice(CODECS))


def _hours_apart(rng: random.Random) -> Iterator[bytes]:
    """Exactly an hour after a segment's first batch does not roll; a millisecond more does."""
    for millis in 0, HOUR_MS, 5, HOUR_MS + 1, -HOUR_MS, 2 * HOUR_MS + 1, 2 * HOUR_MS + 2:
        yield encode_batch([Record(None, rng.randbytes(3000))], [YESTERDAY + millis])
    for step in range(40):
        records = _records(rng, 3000)
        start = YESTERDAY + 2 * HOUR_MS + step * HOUR_MS // 4
        yield encode_batch(records, [start + rng.randrange(HOUR_MS) for _ in records])


_MIB_SEGMENTS = {"segment.bytes": 1 << 20}

WORKLOADS = (
    Workload("one-batch", lambda rng: _sized(rng, 1, [10])),
    Workload("mixed-sizes", _mixed),
    *(Workload(f"interval-{n}", _small, {"index.interval.bytes": n}) for n in (0, 100, 50_000)),
    Workload("exact-interval", lambda _: _exact_sizes(1024, 40)),
    Workload("wrong-max-timestamp", _wrong_max_timestamp),
    Workload("claims-log-append-time", _claims_log_append_time),
    Workload("no-timestamps", _no_timestamps),
    Workload("idempotent", _idempotent, _MIB_SEGMENTS, rolls=True),
    Workload("roll-by-size", _mixed, _MIB_SEGMENTS, rolls=True),
    Workload("roll-by-exact-size", lambda _: _exact_sizes(1 << 18, 9), _MIB_SEGMENTS, rolls=True),
    Workload("roll-by-record-time", _hours_apart, {"segment.ms": HOUR_MS}, rolls=True),
    Workload(
        "roll-by-time-index",
        _small,
        {"segment.index.bytes": 100, "index.interval.bytes": 1000},
        rolls=True,
    ),
    Workload(
        "roll-by-offset-index",
        _one_timestamp,
        {"segment.index.bytes": 100, "index.interval.bytes": 0},
        rolls=True,
    ),
)

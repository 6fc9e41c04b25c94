"""Runs `sapwood produce` and `sapwood consume`, and reads back what a topic holds."""

import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

from harness.broker import Broker
from harness.paths import sapwood_binary
from harness.process import environment, run
from harness.records import Placed
from harness.segments import fetch_batches, placed_records


class Reachable(Protocol):
    bootstrap: str


def words(name: str, broker: Reachable, topic: str, *options: object) -> list[str]:
    return [
        str(it) for it in [sapwood_binary(), name, topic, "--bootstrap", broker.bootstrap, *options]
    ]


def as_input(lines: Iterable[object]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def produce(
    broker: Reachable, topic: str, stdin: bytes, *options: object, exit_code: int = 0
) -> str:
    """Gives stderr."""
    command = words("produce", broker, topic, *options)
    return run(command, stdin, exit_code=exit_code).stderr.decode()


def consume(broker: Reachable, topic: str, *options: object) -> list[str]:
    return run(words("consume", broker, topic, *options)).stdout.decode().splitlines()


@contextmanager
def running(
    name: str, broker: Reachable, topic: str, *options: object
) -> Iterator[subprocess.Popen[bytes]]:
    """All three of its streams are pipes."""
    pipe = subprocess.PIPE
    command = words(name, broker, topic, *options)
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment()) as it:
        try:
            yield it
        finally:
            it.kill()


def stored(broker: Broker, topic: str, partitions: int = 1) -> list[Placed]:
    return placed_records([list(fetch_batches(broker, topic, it)) for it in range(partitions)])


def stored_values(broker: Broker, topic: str, partition: int = 0) -> list[str]:
    records = (it for batch in fetch_batches(broker, topic, partition) for it in batch.records)
    return [(it.value or b"").decode() for it in records]

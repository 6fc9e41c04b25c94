"""What must be the same on both sides of an import, a backup or an export."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from harness import admin, api
from harness.batches import HOUR_MS, YESTERDAY
from harness.broker import Broker
from harness.errors import Error
from harness.paths import sapwood_binary
from harness.process import run
from harness.schemas import call
from harness.transactions import read_with_kcat
from harness.wire import Connection

TIMES = [0, *(YESTERDAY + step * HOUR_MS // 3 + 7 for step in range(40))]


class Log(NamedTuple):
    start: int
    end: int
    stable: int
    # With their leader epochs left out.
    batches: list[bytes]
    at_times: list[tuple[int, int]]
    epochs: list[int]


class Outcome(NamedTuple):
    report: dict[str, Any]
    notes: str


def sapwood(*arguments: str | Path) -> Outcome:
    done = run([sapwood_binary(), *arguments, "--json"])
    return Outcome(json.loads(done.stdout), done.stderr.decode())


def refusal(*arguments: str | Path) -> str:
    return run([sapwood_binary(), *arguments], exit_code=1).stderr.decode()


def topics(broker: Broker) -> dict[str, Any]:
    """By name, as Metadata has them."""
    with broker.connect() as connection:
        return {it["Name"]: it for it in call(connection, "Metadata", 12, Topics=None)["Topics"]}


def logs(broker: Broker) -> dict[tuple[str, int], Log]:
    """Of every partition but the coordinators'."""
    counts = {name: len(it["Partitions"]) for name, it in topics(broker).items()}
    with broker.connect() as connection:
        found: dict[tuple[str, int], Log] = {}
        for name, count in counts.items():
            broker.await_topic(name, count)
            if not name.startswith("__"):
                found |= {(name, it): _log(connection, name, it) for it in range(count)}
        return found


def committed_records(broker: Broker, topic: str) -> list[str]:
    return sorted(read_with_kcat(broker, topic, "%p %o %T %k %s"))


def settings(broker: Broker, topic: str) -> dict[str | None, str | None]:
    with broker.connect() as connection:
        _, described = admin.describe_configs(connection, (admin.TOPIC, topic))
    return {name: it.value for name, it in described.items()}


def _log(connection: Connection, topic: str, partition: int) -> Log:
    def look_up(time: int, *, committed: bool = False) -> api.Listed:
        listed = api.list_offset(connection, topic, time, partition=partition, committed=committed)
        assert listed.error == Error.NONE
        return listed

    start, end = look_up(api.EARLIEST).offset, look_up(api.LATEST).offset
    batches = list(_batches(connection, (topic, partition), start, end))
    # Kafka may give the largest timestamp of a record that has been deleted.
    found = map(look_up, [*TIMES, api.MAX_TIMESTAMP])
    at_times = [(it.timestamp, it.offset) if it.offset >= start else (-1, -1) for it in found]
    return Log(
        start,
        end,
        look_up(api.LATEST, committed=True).offset,
        [it[:12] + it[16:] for it in batches],
        at_times,
        [int.from_bytes(it[12:16]) for it in batches],
    )


def _batches(
    connection: Connection, partition: tuple[str, int], offset: int, end: int
) -> Iterator[bytes]:
    while offset < end:
        fetched = api.fetch(connection, partition[0], offset, partition=partition[1])
        assert fetched.error == Error.NONE
        rest = fetched.batches
        assert rest, f"nothing at {offset} in {partition}"
        while len(rest) >= 27:
            base, length, last_delta = struct.unpack_from(">qi11xi", rest)
            if len(rest) < 12 + length:
                break
            yield rest[: 12 + length]
            offset, rest = base + last_delta + 1, rest[12 + length :]

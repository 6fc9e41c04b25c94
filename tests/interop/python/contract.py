"""The command line described in the suite's README.md."""

import json
import select
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Literal, Protocol

from harness.records import Placed, Record

POLL_SECONDS = 0.2


class Partition(Protocol):
    @property
    def topic(self) -> str: ...

    @property
    def partition(self) -> int: ...


class Program(ABC):
    def __init__(self, bootstrap: str, topic: str) -> None:
        self.bootstrap = bootstrap
        self.topic = topic

    @abstractmethod
    def produce(self, records: list[Record], codec: str | None) -> None: ...

    @abstractmethod
    def consume(self, partitions: int, count: int) -> Iterator[Placed]: ...

    @abstractmethod
    def offset_at(self, millis: int) -> int: ...

    def group(self, name: str, settings: dict[str, str]) -> Iterator[Placed]:
        """Reads as a member until stdin ends, and then commits and leaves."""
        raise NotImplementedError

    def copy(self, output: str, name: str) -> None:
        """Copies the topic in transactions, until something fails."""
        raise NotImplementedError


def stdin_is_open() -> bool:
    """Nothing is written to a member, so its stdin becomes readable only by ending."""
    return not select.select([sys.stdin], [], [], 0)[0]


def announce(change: Literal["assigned", "revoked"], partitions: Iterable[Partition]) -> None:
    _print(json.dumps({change: [f"{it.topic}-{it.partition}" for it in partitions]}))


def _print(line: str) -> None:
    """In one write, since a library may call back from a thread of its own."""
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def main(program_type: type[Program]) -> None:
    command, bootstrap, topic, *arguments = sys.argv[1:]
    program = program_type(bootstrap, topic)
    match command, arguments:
        case "produce", [codec]:
            records = [Record.from_json(line) for line in sys.stdin]
            program.produce(records, None if codec == "default" else codec)
        case "consume", [partitions, count]:
            for placed in program.consume(int(partitions), int(count)):
                print(placed.to_json())
        case "offsets-at", times:
            for millis in times:
                print(program.offset_at(int(millis)))
        case "group", [name, *settings]:
            for placed in program.group(name, dict(it.split("=", 1) for it in settings)):
                _print(placed.to_json())
        case "copy", [output, name]:
            program.copy(output, name)
        case _:
            sys.exit(f"unknown command {command} {arguments}")

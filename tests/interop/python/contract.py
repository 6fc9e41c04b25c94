"""The command line described in the suite's README.md."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator

from harness.records import Placed, Record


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
        case _:
            sys.exit(f"unknown command {command} {arguments}")

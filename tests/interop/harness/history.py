"""What clients saw while their broker came and went, and the judge of it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32


class Entry(NamedTuple):
    """A record in a partition. No two records have the same key."""

    offset: int
    key: bytes | None
    checksum: int

    @staticmethod
    def of(offset: int, key: bytes | None, value: bytes | None) -> "Entry":
        return Entry(offset, key, crc32(value or b""))


class Sent(NamedTuple):
    producer: str
    partition: int
    checksum: int


class Reading(NamedTuple):
    """A look at a committed offset that only ever rises. -1 stands for none."""

    name: str
    acknowledged_before: int
    found: int
    attempted_by_then: int


@dataclass
class History:
    """Threads may add to it at once. `sent` is in each producer's order."""

    sent: dict[bytes, Sent] = field(default_factory=dict)
    acknowledged: dict[bytes, int] = field(default_factory=dict)
    shown: list[tuple[int, Entry]] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)

    def violations(self, logs: Mapping[int, Sequence[Entry]]) -> list[str]:
        """Judges what each partition holds in the end. Each line starts with its kind."""
        return [
            *(line for index, log in logs.items() for line in self._of_log(index, log)),
            *self._of_acknowledgements(logs),
            *self._of_consumer(logs),
            *self._of_commits(),
        ]

    def _of_log(self, partition: int, log: Sequence[Entry]) -> Iterator[str]:
        for before, after in pairwise([-1, *(entry.offset for entry in log)]):
            if after != before + 1:
                yield f"gap: offset {after} follows {before} in partition {partition}"
        for key, count in Counter(entry.key for entry in log).items():
            if count > 1:
                yield f"repeated: {key!r} is in partition {partition} {count} times"

        turns = {key: turn for turn, key in enumerate(self.sent)}
        latest: dict[str, int] = {}
        for entry in log:
            key = entry.key or b""
            sent = self.sent.get(key)
            if sent is None or sent.partition != partition:
                yield f"foreign: {entry} was never sent to partition {partition}"
                continue
            if sent.checksum != entry.checksum:
                yield f"changed: {entry} in partition {partition} is not what was sent"
            if turns[key] < latest.get(sent.producer, -1):
                yield f"reordered: {entry} in partition {partition} follows a later record"
            latest[sent.producer] = turns[key]

    def _of_acknowledgements(self, logs: Mapping[int, Sequence[Entry]]) -> Iterator[str]:
        stored = {(index, it.key): it.offset for index, log in logs.items() for it in log}
        for key, offset in self.acknowledged.items():
            partition = self.sent[key].partition
            found = stored.get((partition, key))
            if found is None:
                yield f"lost: {key!r}, acknowledged at {offset} in partition {partition}"
            elif found != offset:
                yield f"moved: {key!r} from {offset} to {found} in partition {partition}"

    def _of_consumer(self, logs: Mapping[int, Sequence[Entry]]) -> Iterator[str]:
        stored = {(index, entry) for index, log in logs.items() for entry in log}
        due: dict[int, int] = {}
        for partition, entry in self.shown:
            if (partition, entry) not in stored:
                yield f"withdrawn: {entry} was shown in partition {partition}"
            if entry.offset != (expected := due.get(partition, 0)):
                yield f"jumped: from {expected} to {entry.offset} in partition {partition}"
            due[partition] = entry.offset + 1

    def _of_commits(self) -> Iterator[str]:
        seen: dict[str, int] = {}
        for reading in self.readings:
            if reading.found < max(reading.acknowledged_before, seen.get(reading.name, -1)):
                yield f"uncommitted: {reading}"
            if reading.found > reading.attempted_by_then:
                yield f"overcommitted: {reading}"
            seen[reading.name] = reading.found

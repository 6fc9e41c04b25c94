"""Clients that keep reading and committing while their broker comes and goes."""

import itertools
from collections import defaultdict

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from harness import groups_admin, groups_offsets
from harness.background import Background
from harness.broker import Broker
from harness.errors import Error
from harness.groups_classic import Identity
from harness.groups_offsets import Committed, Partition
from harness.history import Entry, History, Reading
from harness.process import wait_for
from harness.steady_producer import EAGER
from harness.wire import Connection

_COORDINATOR_NOT_READY = (
    Error.COORDINATOR_LOAD_IN_PROGRESS,
    Error.COORDINATOR_NOT_AVAILABLE,
    Error.NOT_COORDINATOR,
)


def committed_offsets(connection: Connection, group: str) -> dict[Partition, int]:
    """Waits for the group's coordinator first."""

    def ask() -> groups_offsets.Offsets | None:
        groups_admin.find_coordinator(connection, group)
        answer = groups_offsets.fetch(connection, Identity(group))
        return None if answer.error in _COORDINATOR_NOT_READY else answer

    error, partitions = wait_for(f"the coordinator of {group}", ask)
    assert error == Error.NONE
    return {partition: committed.offset for partition, committed in partitions.items()}


def commit_offset(connection: Connection, group: str, partition: Partition, offset: int) -> Error:
    offsets = {partition: Committed(offset)}
    return groups_offsets.commit(connection, Identity(group), offsets)[partition]


class TailingConsumer(Background):
    """librdkafka, which reads every partition from offset 0 and commits as it goes."""

    GROUP = "tailing"

    def __init__(self, bootstrap: str, topic: str, partitions: int, history: History) -> None:
        super().__init__(pause_seconds=0)
        self.commits = 0
        self._topic = topic
        self._history = history
        self._positions = dict.fromkeys(range(partitions), -1)
        self._acknowledged = dict(self._positions)
        self._is_committing = False
        self._consumer = Consumer(
            {
                "bootstrap.servers": bootstrap,
                "group.id": self.GROUP,
                "enable.auto.commit": False,
                "on_commit": self._committed,
                "auto.offset.reset": "error",
                "check.crcs": True,
                "fetch.wait.max.ms": 50,
                "fetch.error.backoff.ms": 10,
                **EAGER,
            }
        )
        self._consumer.assign([TopicPartition(topic, index, 0) for index in range(partitions)])

    def progress(self) -> int:
        self.check()
        return len(self._history.shown)

    def read_commits_back(self, broker: Broker) -> None:
        acknowledged = dict(self._acknowledged)
        with broker.connect() as connection:
            stored = committed_offsets(connection, self.GROUP)
        for index, before in acknowledged.items():
            found = stored.get((self._topic, index), -1)
            reading = Reading(f"{self.GROUP} {index}", before, found, self._positions[index])
            self._history.readings.append(reading)

    def _step(self) -> None:
        messages = self._consumer.consume(500, 0.01)
        for message in messages:
            if error := message.error():
                raise KafkaException(error)
            partition, offset = message.partition(), message.offset()
            assert partition is not None
            assert offset is not None
            self._positions[partition] = offset + 1
            entry = Entry.of(offset, message.key(), message.value())
            self._history.shown.append((partition, entry))
        # One at a time, or a retry could overtake a later commit.
        if messages and not self._is_committing:
            self._is_committing = True
            read = [(index, offset) for index, offset in self._positions.items() if offset > 0]
            offsets = [TopicPartition(self._topic, *position) for position in read]
            self._consumer.commit(offsets=offsets, asynchronous=True)

    def _committed(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        self._is_committing = False
        if not error and not any(it.error for it in partitions):
            self._acknowledged.update({it.partition: it.offset for it in partitions})
            self.commits += 1

    def _finish(self, *, failed: bool) -> None:
        # Closing waits for a commit, which a dead broker never answers.
        if not failed:
            self._consumer.close()


class SteadyCommitter(Background):
    """Commits rising numbers, and on each new connection first reads them back.

    A real client's next commit would cover up the loss of its last.
    """

    _GROUPS = tuple(f"counting {number}" for number in range(6))

    def __init__(self, broker: Broker, topic: str, history: History) -> None:
        super().__init__(pause_seconds=0.005)
        self._broker = broker
        self._partition = (topic, 0)
        self._history = history
        self._turns = enumerate(itertools.cycle(self._GROUPS))
        self._attempted: dict[str, int] = defaultdict(lambda: -1)
        self._acknowledged: dict[str, int] = defaultdict(lambda: -1)
        self._commits = 0

    def progress(self) -> int:
        self.check()
        return self._commits

    def _step(self) -> None:
        try:
            with self._broker.connect() as connection:
                self._read_back(connection)
                while not self._stopping.wait(0.002):
                    self._commit(connection)
        except ConnectionError:
            pass

    def _read_back(self, connection: Connection) -> None:
        for group in self._GROUPS:
            found = committed_offsets(connection, group).get(self._partition, -1)
            reading = Reading(group, self._acknowledged[group], found, self._attempted[group])
            self._history.readings.append(reading)

    def _commit(self, connection: Connection) -> None:
        number, group = next(self._turns)
        self._attempted[group] = number
        error = commit_offset(connection, group, self._partition, number)
        assert error == Error.NONE, f"committing for {group} gave {error!r}"
        self._acknowledged[group] = number
        self._commits += 1

    def _finish(self, *, failed: bool) -> None:
        if not failed:
            with self._broker.connect() as connection:
                self._read_back(connection)

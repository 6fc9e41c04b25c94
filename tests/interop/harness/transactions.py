"""The requests of a transactional producer, one at a time, under either protocol."""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Self

from harness import api
from harness.batches import TRANSACTIONAL_BIT, Producer, encode_batch
from harness.broker import Broker
from harness.encoding import Reader, Writer
from harness.errors import Error
from harness.groups_classic import Identity
from harness.groups_offsets import Partition, each_partition, write_partitions
from harness.process import run, wait_for
from harness.records import Record

_FIND_COORDINATOR, _INIT, _ADD_PARTITIONS, _ADD_OFFSETS, _END, _COMMIT = 10, 22, 24, 25, 26, 28
_DESCRIBE_PRODUCERS, _DESCRIBE = 61, 65
# Kafka gives these while it loads, and while it writes markers.
_NOT_YET = {
    Error.COORDINATOR_LOAD_IN_PROGRESS,
    Error.COORDINATOR_NOT_AVAILABLE,
    Error.NOT_COORDINATOR,
    Error.NOT_ENOUGH_REPLICAS,
    Error.CONCURRENT_TRANSACTIONS,
}
_numbers = itertools.count()


class Described(NamedTuple):
    error: Error
    state: str
    timeout_ms: int
    epoch: int
    partitions: set[Partition]


class Transactor:
    """Runs inside a `with` block. Each request is repeated while the broker says to wait."""

    def __init__(self, broker: Broker, *, v2: bool, name: str | None = None) -> None:
        self.broker, self.v2 = broker, v2
        self.name = f"transactor{next(_numbers)}" if name is None else name
        self.id = self.epoch = -1
        self._sequences = Counter[tuple[int, Partition]]()
        self._connection = broker.connect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def reconnect(self) -> None:
        self._connection.close()
        self._connection = self.broker.connect()

    def init(self, *, timeout_ms: int = 60_000, resumes: bool = False, version: int = 5) -> Error:
        def attempt() -> Error:
            self._find_coordinator(self.name, 1)
            request = Writer(flexible=True)
            request.string(self.name)
            request.ints("iqh", timeout_ms, *((self.id, self.epoch) if resumes else (-1, -1)))
            request.end()
            return self._take_identity(self._connection.call(_INIT, version, request))

        return _patiently(attempt)

    def add(self, *partitions: Partition, version: int = 3) -> dict[Partition, Error]:
        def attempt() -> dict[Partition, Error] | None:
            request = self._request(version)
            write_partitions(request, partitions)
            request.end()
            errors = _partition_errors(self._connection.call(_ADD_PARTITIONS, version, request))
            return None if _NOT_YET & set(errors.values()) else errors

        return wait_for("AddPartitionsToTxn", attempt)

    def write(
        self, partition: Partition, value: bytes = b"v", *, version: int | None = None
    ) -> Error:
        """Adds nothing by itself under the first protocol."""
        topic, index = partition
        producer = Producer(self.id, self.epoch, self._sequences[self.epoch, partition])
        batch = encode_batch(
            [Record(b"key", value)], producer=producer, attributes=TRANSACTIONAL_BIT
        )
        version = version or (12 if self.v2 else 11)
        error = _patiently(
            lambda: (
                api.produce(
                    self._connection,
                    topic,
                    batch,
                    partition=index,
                    version=version,
                    transactional_id=self.name,
                ).error
            )
        )
        self._sequences[self.epoch, partition] += error == Error.NONE
        return error

    def send(self, partition: Partition, value: bytes = b"v") -> None:
        """As a client would."""
        assert self.v2 or self.add(partition) == {partition: Error.NONE}
        assert self.write(partition, value) == Error.NONE

    def add_offsets(self, group: str) -> Error:
        def attempt() -> Error:
            self._find_coordinator(group, 0)
            request = self._request(4)
            request.string(group)
            request.end()
            return Error(self._connection.call(_ADD_OFFSETS, 4, request).ints("ih")[1])

        return _patiently(attempt)

    def commit(
        self, who: Identity, partition: Partition, offset: int, *, version: int | None = None
    ) -> Error:
        def attempt() -> Error:
            self._find_coordinator(who.group, 0)
            request = Writer(flexible=True)
            request.string(self.name)
            request.string(who.group)
            request.ints("qhi", self.id, self.epoch, who.generation)
            request.string(who.member)
            request.string(who.instance)
            request.count(1)
            request.string(partition[0])
            request.count(1)
            request.ints("iqi", partition[1], offset, -1)
            request.string("")  # metadata
            request.end(3)
            response = self._connection.call(_COMMIT, version or (5 if self.v2 else 4), request)
            return _partition_errors(response)[partition]

        return _patiently(attempt)

    def end(self, *, commits: bool, version: int | None = None) -> Error:
        """Also waits for the markers."""
        chosen = version or (5 if self.v2 else 4)

        def attempt() -> Error:
            request = self._request(chosen)
            request.ints("?", commits)
            request.end()
            response = self._connection.call(_END, chosen, request)
            return self._take_identity(response) if chosen >= 5 else Error(response.ints("ih")[1])

        error = _patiently(attempt)
        wait_for("the markers", lambda: not self.describe().state.startswith("Prepare"))
        return error

    def describe(self) -> Described:
        request = Writer(flexible=True)
        request.strings([self.name])
        request.end()
        response = self._connection.call(_DESCRIBE, 0, request)
        response.ints("i")  # throttle time
        response.only_element()
        error, _, state = Error(response.ints("h")[0]), response.text(), response.text()
        timeout_ms, _, _, epoch = response.ints("iqqh")
        topics = response.structures(lambda: (response.text(), response.numbers()))
        partitions = {(topic, index) for topic, indexes in topics for index in indexes}
        return Described(error, state, timeout_ms, epoch, partitions)

    def state_in(self, partition: Partition) -> tuple[int, ...] | None:
        """Its epoch, its last sequence and its open transaction's first offset."""
        request = Writer(flexible=True)
        write_partitions(request, [partition])
        request.end()
        response = self._connection.call(_DESCRIBE_PRODUCERS, 0, request)
        response.ints("i")  # throttle time
        response.only_element()
        response.string()
        response.only_element()
        assert response.ints("ih")[1] == Error.NONE
        response.string()  # error message
        producers = response.structures(lambda: response.ints("qiiqiq"))
        return next(((it[1], it[2], it[5]) for it in producers if it[0] == self.id), None)

    def _request(self, version: int) -> Writer:
        request = Writer(flexible=version >= 3)
        request.string(self.name)
        request.ints("qh", self.id, self.epoch)
        return request

    def _take_identity(self, response: Reader) -> Error:
        _, error, producer_id, epoch = response.ints("ihqh")
        if error == Error.NONE:
            self.id, self.epoch = producer_id, epoch
        return Error(error)

    def _find_coordinator(self, key: str, kind: int) -> None:
        request = Writer()
        request.string(key)
        request.ints("b", kind)
        self._connection.call(_FIND_COORDINATOR, 1, request)


def _patiently(attempt: Callable[[], Error]) -> Error:
    return wait_for("a coordinator", lambda: [it for it in [attempt()] if it not in _NOT_YET])[0]


def _partition_errors(response: Reader) -> dict[Partition, Error]:
    response.ints("i")  # throttle time
    return each_partition(response, lambda: Error(response.ints("h")[0]))


def read_with_kcat(
    broker: Broker, topic: str, layout: str = "%s", *, committed: bool = True
) -> list[str]:
    """A line for each record that librdkafka gives, in kcat's `layout`."""
    level = "read_committed" if committed else "read_uncommitted"
    command = ["kcat", "-C", "-e", "-q", "-b", broker.bootstrap, "-t", topic, "-f", f"{layout}\n"]
    settings = ["-X", f"isolation.level={level}", "-X", "fetch.wait.max.ms=10"]
    return run([*command, *settings]).stdout.decode().splitlines()

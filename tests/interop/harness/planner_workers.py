"""Real consumers whose handler takes a known time for each record.

A handler works to deadlines: a record is due one handling time after the one before it, or after it
was written if that is later. So a late timer or a slow commit does not lengthen that time.
"""

import subprocess
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from harness.broker import Broker
from harness.process import PATIENCE_SECONDS, environment, wait_for
from harness.tools import java

# It calls a deprecated function of importlib for each of its schemas.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import kafka
    from kafka.errors import CommitFailedError, RebalanceInProgressError

HANDLING_SECONDS = 0.02
RECORDS_PER_SECOND = 1 / HANDLING_SECONDS
_POLL_SECONDS = 0.05
_BATCH_RECORDS = 10
_STALE_MEMBER_EPOCH = 113

Commits = Literal["each-record", "each-batch", "automatically"]
Library = Literal["confluent-kafka", "kafka-python", "java"]
Protocol = Literal["classic", "consumer"]


@dataclass(frozen=True)
class Job:
    """What a consumer does. All that is not set here is its library's default."""

    topic: str
    group: str
    commits: Commits = "each-batch"
    library: Library = "confluent-kafka"
    protocol: Protocol = "classic"
    # If not 0, it assigns itself this many partitions and does not join the group.
    assigns: int = 0
    settings: Mapping[str, object] = field(default_factory=dict)

    def config(self, bootstrap: str) -> dict[str, Any]:
        config = {
            "bootstrap.servers": bootstrap,
            "group.id": self.group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": self.commits == "automatically",
            **self.settings,
        }
        if self.protocol != "classic":
            config["group.protocol"] = self.protocol
        if self.commits == "each-batch" and self.library != "confluent-kafka":
            config["max.poll.records"] = _BATCH_RECORDS
        return config


class _Fetched(NamedTuple):
    partition: int
    offset: int
    written_at: float


class Worker(ABC):
    """A consumer on a thread of its own. A test may change its public attributes as it runs."""

    def __init__(self, job: Job, bootstrap: str, *, held: bool) -> None:
        self.handling_seconds = HANDLING_SECONDS
        self.hand_over_seconds = 0.0
        # It stays in its group and fetches, but handles and commits nothing.
        self.held = held
        # It goes back to the start of its partitions, and then clears this.
        self.rewinds = False
        self.owned: frozenset[int] = frozenset()
        self._job = job
        self._config = job.config(bootstrap)
        self._waiting: deque[_Fetched] = deque()
        self._due: float | None = None
        self._failure: Exception | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _poll(self) -> list[_Fetched]: ...

    @abstractmethod
    def _commit(self, offsets: Mapping[int, int]) -> None:
        """A rebalance may refuse it."""

    @abstractmethod
    def _seek_to_start(self) -> None: ...

    @abstractmethod
    def _close(self) -> None: ...

    def check_running(self) -> None:
        if self._failure:
            raise AssertionError(f"{self._job} failed") from self._failure

    def ask_to_stop(self) -> None:
        self._stopping.set()

    def stop(self) -> None:
        self.ask_to_stop()
        self._thread.join(PATIENCE_SECONDS)
        assert not self._thread.is_alive(), f"{self._job} does not stop"
        self.check_running()

    def _assigned(self, partitions: Iterable[Any]) -> None:
        self.owned |= {it.partition for it in partitions}
        self._due = None

    def _revoked(self, partitions: Iterable[Any]) -> None:
        self._stopping.wait(self.hand_over_seconds)
        self.owned -= {it.partition for it in partitions}
        self._waiting = deque(it for it in self._waiting if it.partition in self.owned)
        self._due = None

    def _run(self) -> None:
        try:
            self._open()
            try:
                while not self._stopping.is_set():
                    self._take_a_turn()
            finally:
                self._close()
        except Exception as failure:
            self._failure = failure

    def _take_a_turn(self) -> None:
        if self.rewinds:
            self._seek_to_start()
            self._waiting.clear()
            self.rewinds, self._due = False, None
        if self.held or not self._waiting:
            fetched = self._poll()  # Its callbacks may replace the queue.
            self._waiting += fetched
        if self.held:
            self._due = None
            return
        most = 1 if self._job.commits == "each-record" else _BATCH_RECORDS
        offsets = {}
        for _ in range(min(most, len(self._waiting))):
            record = self._waiting.popleft()
            self._due = max(self._due or time.time(), record.written_at) + self.handling_seconds
            time.sleep(max(0, self._due - time.time()))
            offsets[record.partition] = record.offset + 1
        if offsets and self._job.commits != "automatically":
            self._commit(offsets)


class _ConfluentKafka(Worker):
    def _open(self) -> None:
        self._consumer = confluent_kafka.Consumer(self._config)
        if self._job.assigns:
            self.owned = frozenset(range(self._job.assigns))
            self._consumer.assign(
                self._at(dict.fromkeys(self.owned, confluent_kafka.OFFSET_STORED))
            )
        else:
            self._consumer.subscribe(
                [self._job.topic],
                on_assign=lambda _, partitions: self._assigned(partitions),
                on_revoke=lambda _, partitions: self._revoked(partitions),
            )

    def _poll(self) -> list[_Fetched]:
        most = _BATCH_RECORDS if self._job.commits == "each-batch" else 1
        fetched = []
        for message in self._consumer.consume(most, _POLL_SECONDS):
            if error := message.error():
                raise KafkaException(error)
            partition, offset = message.partition(), message.offset()
            assert partition is not None
            assert offset is not None
            fetched.append(_Fetched(partition, offset, message.timestamp()[1] / 1000))
        return fetched

    def _commit(self, offsets: Mapping[int, int]) -> None:
        try:
            self._consumer.commit(offsets=self._at(offsets), asynchronous=False)
        except KafkaException as refusal:
            rebalancing = (KafkaError.REBALANCE_IN_PROGRESS, KafkaError.ILLEGAL_GENERATION)
            if refusal.args[0].code() not in (*rebalancing, _STALE_MEMBER_EPOCH):
                raise

    def _seek_to_start(self) -> None:
        for start in self._at(dict.fromkeys(self.owned, 0)):
            self._consumer.seek(start)

    def _close(self) -> None:
        self._consumer.close()

    def _at(self, offsets: Mapping[int, int]) -> list[confluent_kafka.TopicPartition]:
        return [confluent_kafka.TopicPartition(self._job.topic, *it) for it in offsets.items()]


class _Listener(kafka.ConsumerRebalanceListener):  # type: ignore[misc]  # The library has no types.
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        self._worker._assigned(assigned)

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self._worker._revoked(revoked)


class _KafkaPython(Worker):
    def _open(self) -> None:
        config = {key.replace(".", "_"): value for key, value in self._config.items()}
        self._consumer = kafka.KafkaConsumer(**config)
        if self._job.assigns:
            self.owned = frozenset(range(self._job.assigns))
            self._consumer.assign([kafka.TopicPartition(self._job.topic, it) for it in self.owned])
        else:
            self._consumer.subscribe([self._job.topic], listener=_Listener(self))
            # It may miss the topic's metadata otherwise, and then assigns nothing as the leader.
            wait_for("the metadata", lambda: self._consumer.partitions_for_topic(self._job.topic))

    def _poll(self) -> list[_Fetched]:
        polled = self._consumer.poll(timeout_ms=_POLL_SECONDS * 1000).values()
        return [_Fetched(it.partition, it.offset, it.timestamp / 1000) for p in polled for it in p]

    def _commit(self, offsets: Mapping[int, int]) -> None:
        named = {
            kafka.TopicPartition(self._job.topic, index): kafka.OffsetAndMetadata(offset, "", -1)
            for index, offset in offsets.items()
        }
        with suppress(CommitFailedError, RebalanceInProgressError):
            self._consumer.commit(named)

    def _seek_to_start(self) -> None:
        self._consumer.seek_to_beginning()

    def _close(self) -> None:
        self._consumer.close()


class Crew:
    """The consumers of one broker. They stop at the end of a `with` block."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._workers: list[Worker] = []
        self._java: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._java:
            self._java.kill()
            self._java.communicate()
        stop(self._workers)

    def start(self, job: Job, members: int = 1, *, held: bool = False) -> list[Worker]:
        """Java's members share one JVM and cannot be steered, so they are not returned."""
        if job.library == "java":
            for _ in range(members):
                self._start_in_java(job)
            return []
        kind = _ConfluentKafka if job.library == "confluent-kafka" else _KafkaPython
        workers: list[Worker] = [
            kind(job, self._broker.bootstrap, held=held) for _ in range(members)
        ]
        self._workers += workers
        return workers

    def await_a_partition_each(self, workers: list[Worker]) -> None:
        def has_settled() -> bool:
            self.check_running()
            return sorted([*it.owned] for it in workers) == [[it] for it in range(len(workers))]

        wait_for("a partition for each member", has_settled)

    def check_running(self) -> None:
        assert not self._java or self._java.poll() is None, "the Java consumers failed"
        for worker in self._workers:
            worker.check_running()

    def _start_in_java(self, job: Job) -> None:
        if not self._java:
            command = [*map(str, java("Worker")), str(round(HANDLING_SECONDS * 1000))]
            self._java = subprocess.Popen(
                command, stdin=subprocess.PIPE, bufsize=0, env=environment()
            )
        settings = (f"{key}={value}" for key, value in job.config(self._broker.bootstrap).items())
        assert self._java.stdin
        line = f"{job.topic} {job.commits} {job.assigns} {' '.join(settings)}\n"
        self._java.stdin.write(line.encode())


def stop(workers: list[Worker]) -> None:
    """All at once, so that none takes over another's partitions."""
    for worker in workers:
        worker.ask_to_stop()
    for worker in workers:
        worker.stop()

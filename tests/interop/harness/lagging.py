"""Real consumers that fall behind in chosen ways, and the three places that say why."""

import copy
import json
import threading
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_STORED, Consumer, TopicPartition

from harness import api
from harness.batches import encode_batch
from harness.broker import Broker
from harness.errors import Error
from harness.paths import sapwood_binary
from harness.process import PATIENCE_SECONDS, run, wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from harness.schemas import call
from harness.transactions import Transactor
from harness.wire import HOST

SLOW_SECONDS = 0.1
_BATCH_RECORDS = 10


class Cause(NamedTuple):
    cause: str
    subject: str | None = None


class Reader:
    """A librdkafka consumer on a thread of its own. A test may change its public attributes."""

    def __init__(self, config: Mapping[str, Any], topic: str, *, assigns: bool) -> None:
        self.handling_seconds = 0.0
        # It stops polling once it has handled this many records, and librdkafka fetches on.
        self.sticks_after: int | None = None
        self.pauses: int | None = None
        self.handled = 0
        self.member_id = ""
        self.owned: set[int] = set()
        self._consumer = Consumer(dict(config))
        self._topic = topic
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[assigns], daemon=True)
        self._thread.start()

    def ask_to_stop(self) -> None:
        self._stopping.set()

    def stop(self) -> None:
        self.ask_to_stop()
        self._thread.join(PATIENCE_SECONDS)

    def _run(self, assigns: bool) -> None:
        consumer = self._consumer
        if assigns:
            consumer.assign([TopicPartition(self._topic, 0, OFFSET_STORED)])
        else:
            consumer.subscribe([self._topic])
        while not self._stopping.is_set():
            if self.handled == self.sticks_after:
                self._stopping.wait(0.05)
                continue
            if self.pauses is not None:
                consumer.pause([TopicPartition(self._topic, self.pauses)])
                self.pauses = None
            if consumer.poll(0.1):
                self.handled += 1
                self._stopping.wait(self.handling_seconds)
            if self.handled % _BATCH_RECORDS == 0 or not self.owned:
                self.member_id = "" if assigns else consumer.memberid() or ""
                self.owned = {it.partition for it in consumer.assignment()}
        consumer.close()


class Scene:
    """A topic and a group of its own. What it starts ends with `stack`."""

    def __init__(self, broker: Broker, stack: ExitStack, partitions: int = 1) -> None:
        self.broker, self.stack = broker, stack
        self.topic = broker.create_topic(partitions=partitions)
        self.group = f"group-{uuid.uuid4()}"

    def beside(self) -> "Scene":
        """Another group on the same topic."""
        other = copy.copy(self)
        other.group = f"group-{uuid.uuid4()}"
        return other

    def write(self, records: int, partition: int = 0, *, age_ms: int = 0, size: int = 10) -> None:
        with self.broker.connect() as connection:
            for first in range(0, records, _BATCH_RECORDS):
                count = min(_BATCH_RECORDS, records - first)
                dates = [round(time.time() * 1000) - age_ms] * count
                batch = encode_batch([Record(None, bytes(size))] * count, dates)
                written = api.produce(connection, self.topic, batch, partition=partition)
                assert written.error == Error.NONE

    def feed(self, partition: int = 0) -> None:
        """Writes a record ten times a second from now on."""
        stopping = threading.Event()

        def write() -> None:
            while not stopping.wait(0.1):
                self.write(1, partition)

        thread = threading.Thread(target=write, daemon=True)
        thread.start()
        self.stack.callback(thread.join)
        self.stack.callback(stopping.set)

    def open_transaction(self) -> Transactor:
        transactor = self.stack.enter_context(Transactor(self.broker, v2=False))
        assert transactor.init(timeout_ms=600_000) == Error.NONE
        transactor.send((self.topic, 0))
        return transactor

    def read(self, settings: Mapping[str, Any] | None = None, *, assigns: bool = False) -> Reader:
        config = {
            "bootstrap.servers": self.broker.bootstrap,
            "group.id": self.group,
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": 200,
            **(settings or {}),
        }
        if "group.protocol" not in config:
            config["heartbeat.interval.ms"] = 200
        reader = Reader(config, self.topic, assigns=assigns)
        self.stack.callback(reader.stop)
        return reader

    def members(self, count: int, settings: Mapping[str, Any] | None = None) -> list[Reader]:
        """They have a partition each, and are in the order of those."""
        readers = [self.read(settings) for _ in range(count)]
        each = [[index] for index in range(count)]
        wait_for("a partition each", lambda: sorted([*it.owned] for it in readers) == each)
        return sorted(readers, key=lambda it: min(it.owned))

    def describe(self, *flags: str) -> tuple[str, str]:
        """What `group describe` prints on stdout and on stderr."""
        address = [] if "--bootstrap" in flags else ["--bootstrap", self.broker.bootstrap]
        done = run([sapwood_binary(), "group", "describe", self.group, *address, *flags])
        return done.stdout.decode(), done.stderr.decode()

    def report(self, *flags: str) -> dict[str, Any]:
        return dict(json.loads(self.describe("--json", *flags)[0]))

    def await_commit(self, offset: int = 1) -> None:
        """Until each committed partition has at least this offset."""

        def has_committed() -> bool:
            with self.broker.connect() as connection:
                query = [{"GroupId": self.group, "Topics": None}]
                (group,) = call(connection, "OffsetFetch", 8, Groups=query)["Groups"]
            rows = [it for topic in group["Topics"] for it in topic["Partitions"]]
            return bool(rows) and all(it["CommittedOffset"] >= offset for it in rows)

        wait_for(f"a commit of {self.group}", has_committed)

    def described(self, *flags: str) -> list[Cause]:
        return [Cause(it["cause"], it["subject"]) for it in self.report(*flags)["causes"]]

    def in_metrics(self) -> list[Cause]:
        assert isinstance(self.broker, Sapwood)
        series = self.broker.metrics().series("sapwood_consumergroup_lag_cause")
        own = [it.labels for it in series if it.labels["consumergroup"] == self.group]
        return [Cause(it["cause"], it["subject"] or None) for it in own]

    def in_top(self) -> list[Cause]:
        assert isinstance(self.broker, Sapwood)
        own = [it for it in top(self.broker)["causes"] if it["group"] == self.group]
        assert all(it["remedy"] for it in own)
        return [Cause(it["cause"], it["subject"]) for it in own]


def top_text(daemon: Sapwood, *flags: str, interval: str = "100ms") -> str:
    url = f"http://{HOST}:{daemon.metrics_port}"
    return run(
        [sapwood_binary(), "top", "--url", url, "--interval", interval, *flags]
    ).stdout.decode()


def top(daemon: Sapwood, interval: str = "100ms") -> dict[str, Any]:
    return dict(json.loads(top_text(daemon, "--json", interval=interval)))


def set_quota(broker: Broker, entity: Mapping[str, str], key: str, rate: int | None) -> None:
    parts = [{"EntityType": kind, "EntityName": name} for kind, name in entity.items()]
    change = {"Key": key, "Value": float(rate or 0), "Remove": rate is None}
    with broker.connect() as connection:
        entries = [{"Entity": parts, "Ops": [change]}]
        (answer,) = call(connection, "AlterClientQuotas", 1, Entries=entries)["Entries"]
    assert answer["ErrorCode"] == 0

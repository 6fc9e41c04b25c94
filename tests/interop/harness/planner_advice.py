"""A daemon with short planner windows, traffic for it, and what `sapwood advise` makes of them."""

import itertools
import json
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from confluent_kafka import KafkaError, Message, Producer

from harness import api
from harness.batches import encode_batch
from harness.errors import Error
from harness.paths import sapwood_binary
from harness.process import PATIENCE_SECONDS, run
from harness.records import Record
from harness.sapwood import Sapwood
from harness.wire import HOST

Json = dict[str, Any]

_VALUE = bytes(100)
_BATCH = [Record(None, _VALUE)] * 50
# As stored, with its share of the batch's header.
BACKLOG_RECORD_BYTES = len(encode_batch(_BATCH)) / len(_BATCH)
BACKLOG_RECORDS = 10_000


class Observed(Sapwood):
    def __init__(self, home: Path, window_seconds: int) -> None:
        settings = {
            "sapwood.planner.window.ms": window_seconds * 1000,
            "group.consumer.heartbeat.interval.ms": 500,
            "group.consumer.min.heartbeat.interval.ms": 500,
        }
        super().__init__(home, settings)
        self.window_seconds = window_seconds

    def advise(self, topic: str, *flags: str) -> Json:
        (found,) = self._advise(topic, *flags)
        assert found["topic"] == topic
        return found

    def groups(self) -> dict[str, Json]:
        """What is said of each group, which must have read only one topic."""
        return {it["group"]: it for topic in self._advise() for it in topic["groups"]}

    def create_backlog(self, partitions: int = 1) -> str:
        """A new topic. Each partition has enough to keep a worker busy for minutes."""
        topic = self.create_topic(partitions=partitions)
        batch = encode_batch(_BATCH, [int(time.time() * 1000)] * len(_BATCH))
        with self.connect() as connection:
            for index in range(partitions):
                for _ in range(BACKLOG_RECORDS // len(_BATCH)):
                    assert (
                        api.produce(connection, topic, batch, partition=index).error == Error.NONE
                    )
        return topic

    def _advise(self, *arguments: str) -> list[Json]:
        url = f"http://{HOST}:{self._metrics_port}"
        done = run([sapwood_binary(), "advise", *arguments, "--url", url, "--json"])
        topics: list[Json] = json.loads(done.stdout)["topics"]
        return topics


class Traffic:
    """Inside a `with` block, writes at an even rate to each partition of a new topic in turn."""

    # As stored. Each has a batch to itself, so that a busy machine does not change this.
    RECORD_BYTES = len(encode_batch([Record(None, _VALUE)]))

    def __init__(
        self,
        broker: Sapwood,
        records_per_second: float,
        partitions: int = 1,
        turns: Sequence[int] = (),
    ) -> None:
        """`turns` is the order in which partitions are written to, if that is to be uneven."""
        self.partitions = partitions
        self._turns = turns or range(partitions)
        self._records_per_second = records_per_second
        self._errors: list[object] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._producer = Producer(
            {"bootstrap.servers": broker.bootstrap, "linger.ms": 0, "batch.num.messages": 1}
        )
        self.topic = broker.create_topic(partitions=partitions)

    def __enter__(self) -> Self:
        # Left to itself, librdkafka may take a second to look a new topic up.
        self._producer.list_topics(self.topic, PATIENCE_SECONDS)
        self._thread.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        unacknowledged = 0 if failure else self._producer.flush(PATIENCE_SECONDS)
        # Or it would go on calling a port that a later test may take.
        self._producer.purge()
        self._producer.close()
        assert failure or (unacknowledged, self._errors[:3]) == (0, [])

    def _write(self) -> None:
        began = time.monotonic()
        for number in itertools.count():
            if self._stopping.wait(began + number / self._records_per_second - time.monotonic()):
                return
            partition = self._turns[number % len(self._turns)]
            self._producer.produce(self.topic, _VALUE, None, partition, on_delivery=self._delivered)
            self._producer.poll(0)

    def _delivered(self, error: KafkaError | None, _: Message) -> None:
        if error:
            self._errors.append(error)

"""The soak's clients, beside its producers."""

import itertools
import random
import time

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from harness import admin, api, groups_admin
from harness.background import Background
from harness.batches import decode_batches, encode_batch
from harness.broker import Broker
from harness.errors import Error
from harness.records import Record
from harness.steady_consumers import commit_offset, committed_offsets


def _batch_of_now(size: int) -> bytes:
    return encode_batch([Record(None, random.randbytes(size))], [int(time.time() * 1000)])


class GroupReader(Background):
    """librdkafka in a group, committing five times a second. It insists on every offset in turn."""

    def __init__(self, bootstrap: str, topic: str) -> None:
        super().__init__(pause_seconds=0.05)
        self.records = self.commits = 0
        self._due: dict[int | None, int] = {}
        self._consumer = Consumer(
            {
                "bootstrap.servers": bootstrap,
                "group.id": "soak",
                "auto.offset.reset": "earliest",
                "auto.commit.interval.ms": 200,
                "on_commit": self._committed,
                "check.crcs": True,
            }
        )
        self._consumer.subscribe([topic])

    def _step(self) -> None:
        for message in self._consumer.consume(10_000, 0):
            if error := message.error():
                raise KafkaException(error)
            due = self._due.get(message.partition(), 0)
            assert message.offset() == due, f"read offset {message.offset()} in place of {due}"
            self._due[message.partition()] = due + 1
            self.records += 1

    def _committed(self, error: KafkaError | None, _: list[TopicPartition]) -> None:
        if not error:
            self.commits += 1
        elif error.code() != KafkaError._NO_OFFSET:
            raise KafkaException(error)

    def _finish(self, *, failed: bool) -> None:
        if not failed:
            self._consumer.close()


class LateReader(Background):
    """Reads the oldest records of each partition in turn, which retention is about to take."""

    def __init__(self, broker: Broker, topic: str, partitions: int) -> None:
        super().__init__(pause_seconds=0.25)
        self._connection = broker.connect()
        self._topic = topic
        self._partitions = itertools.cycle(range(partitions))

    def _step(self) -> None:
        partition = next(self._partitions)
        start = api.list_offset(self._connection, self._topic, api.EARLIEST, partition=partition)
        assert start.error == Error.NONE, start
        error = api.fetch(self._connection, self._topic, start.offset, partition=partition).error
        assert error in (Error.NONE, Error.OFFSET_OUT_OF_RANGE), error

    def _finish(self, *, failed: bool) -> None:
        self._connection.close()


class Churn(Background):
    """Makes, uses and deletes a connection, a topic and a group, each time with new names."""

    _PARTITIONS = 3

    def __init__(self, broker: Broker) -> None:
        super().__init__(pause_seconds=0.5)
        self.topics = 0
        self._broker = broker

    def _step(self) -> None:
        name = self._broker.create_topic(partitions=self._PARTITIONS, name=f"brief{self.topics}")
        with self._broker.connect() as connection:
            assert committed_offsets(connection, name) == {}
            for index, size in enumerate((100, 10_000, 200_000)):
                produced = api.produce(connection, name, _batch_of_now(size), partition=index)
                assert produced == (Error.NONE, 0)
                fetched = api.fetch(connection, name, 0, partition=index)
                assert len(decode_batches(fetched.batches or b"")) == 1, fetched.error
                assert commit_offset(connection, name, (name, index), 1) == Error.NONE
            assert groups_admin.delete(connection, name) == {name: Error.NONE}
            assert admin.delete_topics(connection, name) == [Error.NONE]
        self.topics += 1

    def _finish(self, *, failed: bool) -> None:
        pass


class LatencyProbe(Background):
    """Times lone produces, so that no client's batching is counted."""

    def __init__(self, broker: Broker, topic: str) -> None:
        super().__init__(pause_seconds=0.05)
        self._connection = broker.connect()
        self._topic = topic
        self._seconds: list[float] = []

    def take_seconds(self) -> list[float]:
        taken, self._seconds = self._seconds, []
        return taken

    def _step(self) -> None:
        batch = _batch_of_now(1000)
        began = time.monotonic()
        error = api.produce(self._connection, self._topic, batch).error
        self._seconds.append(time.monotonic() - began)
        assert error == Error.NONE, error

    def _finish(self, *, failed: bool) -> None:
        self._connection.close()

"""confluent-kafka, which bundles a current librdkafka."""

import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice, repeat
from typing import Any, cast

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from harness.records import Headers, Placed, Record
from python.contract import POLL_SECONDS, Program, announce, main, stdin_is_open

OPEN_SECONDS = 0.1


class ConfluentKafka(Program):
    def produce(self, records: list[Record], codec: str | None) -> None:
        settings = {"compression.type": codec} if codec else {}
        producer = Producer({"bootstrap.servers": self.bootstrap, **settings})
        for key, value, headers in records:
            producer.produce(self.topic, value, key, headers=list(headers), on_delivery=_check)
        producer.flush()

    def consume(self, partitions: int, count: int) -> Iterator[Placed]:
        with closing(self._consumer()) as consumer:
            consumer.assign(
                [TopicPartition(self.topic, index, OFFSET_BEGINNING) for index in range(partitions)]
            )
            # One by one, since the batch call drops what it holds when it finds a truncation.
            polled = (consumer.poll(POLL_SECONDS) for _ in repeat(None))
            for message in islice((it for it in polled if it is not None), count):
                _check(message.error(), message)
                yield _placed(message)

    def offset_at(self, millis: int) -> int:
        with closing(self._consumer()) as consumer:
            (found,) = consumer.offsets_for_times([TopicPartition(self.topic, 0, millis)])
        if found.error:
            raise KafkaException(found.error)
        return found.offset

    def group(self, name: str, settings: dict[str, str]) -> Iterator[Placed]:
        base = {"bootstrap.servers": self.bootstrap, "auto.offset.reset": "earliest"}
        with closing(Consumer({**base, "group.id": name, **settings})) as consumer:
            consumer.subscribe(
                [self.topic],
                on_assign=lambda _, partitions: announce("assigned", partitions),
                on_revoke=lambda _, partitions: announce("revoked", partitions),
            )
            while stdin_is_open():
                if (message := consumer.poll(POLL_SECONDS)) is not None:
                    _check(message.error(), message)
                    yield _placed(message)

    def copy(self, output: str, name: str) -> None:
        # Otherwise, after a broker's restart, it may wait for ever to send its offsets.
        writing = {"transactional.id": name, "metadata.recovery.strategy": "none"}
        producer = Producer({"bootstrap.servers": self.bootstrap, **writing})
        producer.init_transactions()
        settings: dict[str, Any] = {"group.id": output, "group.instance.id": name}
        settings |= {"enable.auto.commit": False, "auto.offset.reset": "earliest"}
        consumer = Consumer({"bootstrap.servers": self.bootstrap, **settings})
        consumer.subscribe([self.topic])
        while True:
            first = consumer.poll(POLL_SECONDS)
            if first is None:
                continue
            # Taken now, so that the commit is refused if a rebalance comes during the next polls.
            membership = consumer.consumer_group_metadata()
            messages = [first, *iter(lambda: consumer.poll(0), None)]
            records = [_placed(it) for it in messages if not it.error()]
            if not records:
                continue
            producer.begin_transaction()
            for placed in records:
                producer.produce(output, placed.record.value, placed.record.key)
            ends = {it.partition: it.offset + 1 for it in records}
            offsets = [TopicPartition(self.topic, *end) for end in ends.items()]
            producer.send_offsets_to_transaction(offsets, membership)
            producer.flush()
            time.sleep(OPEN_SECONDS)
            producer.commit_transaction()

    def _consumer(self) -> Consumer:
        # The binding insists on a group id. With no commits and no subscription it is not used.
        settings: dict[str, Any] = {"group.id": "unused", "enable.auto.commit": False}
        return Consumer({"bootstrap.servers": self.bootstrap, **settings})


def _check(error: KafkaError | None, _: Message) -> None:
    if error:
        raise KafkaException(error)


def _placed(message: Message) -> Placed:
    partition, offset = message.partition(), message.offset()
    assert partition is not None
    assert offset is not None
    headers = cast(Headers, tuple(message.headers() or ()))
    record = Record(message.key(), message.value(), headers)
    return Placed(partition, offset, message.timestamp()[1], record)


if __name__ == "__main__":
    main(ConfluentKafka)

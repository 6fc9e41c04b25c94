"""kafka-python."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice

from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.consumer.fetcher import ConsumerRecord

from harness.records import Placed, Record
from python.contract import POLL_SECONDS, Partition, Program, announce, main, stdin_is_open


class KafkaPython(Program):
    def produce(self, records: list[Record], codec: str | None) -> None:
        settings = {} if codec in (None, "none") else {"compression_type": codec}
        with closing(KafkaProducer(bootstrap_servers=self.bootstrap, **settings)) as producer:
            sent = [
                producer.send(self.topic, value, key, list(headers))
                for key, value, headers in records
            ]
            for acknowledgement in sent:
                acknowledgement.get()

    def consume(self, partitions: int, count: int) -> Iterator[Placed]:
        with closing(KafkaConsumer(bootstrap_servers=self.bootstrap)) as consumer:
            consumer.assign([TopicPartition(self.topic, index) for index in range(partitions)])
            consumer.seek_to_beginning()
            yield from map(_placed, islice(consumer, count))

    def offset_at(self, millis: int) -> int:
        partition = TopicPartition(self.topic, 0)
        with closing(KafkaConsumer(bootstrap_servers=self.bootstrap)) as consumer:
            found = consumer.offsets_for_times({partition: millis})[partition]
        return -1 if found is None else int(found.offset)

    def group(self, name: str, settings: dict[str, str]) -> Iterator[Placed]:
        consumer = KafkaConsumer(
            bootstrap_servers=self.bootstrap,
            group_id=name,
            auto_offset_reset="earliest",
            **{key.replace(".", "_"): int(value) for key, value in settings.items()},
        )
        with closing(consumer):
            consumer.subscribe([self.topic], listener=_Announcer())
            while stdin_is_open():
                polled = consumer.poll(timeout_ms=POLL_SECONDS * 1000)
                yield from map(_placed, chain.from_iterable(polled.values()))


class _Announcer(ConsumerRebalanceListener):  # type: ignore[misc]  # The library has no types.
    def on_partitions_assigned(self, assigned: Iterable[Partition]) -> None:
        announce("assigned", assigned)

    def on_partitions_revoked(self, revoked: Iterable[Partition]) -> None:
        announce("revoked", revoked)


def _placed(message: ConsumerRecord) -> Placed:
    record = Record(message.key, message.value, tuple(message.headers))
    return Placed(message.partition, message.offset, message.timestamp, record)


if __name__ == "__main__":
    main(KafkaPython)

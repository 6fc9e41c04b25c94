"""kafka-python."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from harness.records import Placed, Record
from python.contract import Program, main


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
            for message in islice(consumer, count):
                record = Record(message.key, message.value, tuple(message.headers))
                yield Placed(message.partition, message.offset, message.timestamp, record)

    def offset_at(self, millis: int) -> int:
        partition = TopicPartition(self.topic, 0)
        with closing(KafkaConsumer(bootstrap_servers=self.bootstrap)) as consumer:
            found = consumer.offsets_for_times({partition: millis})[partition]
        return -1 if found is None else int(found.offset)


if __name__ == "__main__":
    main(KafkaPython)

"""The real clients, each a program that keeps the contract in README.md."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from harness.broker import Broker
from harness.compression import CODECS
from harness.paths import PEERS
from harness.process import Command, run
from harness.records import Placed, Record
from harness.tools import java


@dataclass(frozen=True)
class Client:
    name: str
    program: Command
    codecs: Sequence[str] = CODECS
    default_codec: str = "none"
    reads: bool = True
    joins_groups: bool = True
    null_header_values: bool = True

    def produce(
        self, broker: Broker, topic: str, records: Sequence[Record], codec: str = "default"
    ) -> None:
        lines = "".join(f"{record.to_json()}\n" for record in records)
        run([*self.program, "produce", broker.bootstrap, topic, codec], lines.encode())

    def consume(
        self, broker: Broker, topic: str, *, count: int, partitions: int = 1
    ) -> list[Placed]:
        """By partition, and within each in the order that the client gave them."""
        done = run([*self.program, "consume", broker.bootstrap, topic, partitions, count])
        records = [Placed.from_json(line) for line in done.stdout.splitlines()]
        return sorted(records, key=lambda placed: placed.partition)

    def offsets_at(self, broker: Broker, topic: str, times: Sequence[int]) -> list[int]:
        done = run([*self.program, "offsets-at", broker.bootstrap, topic, *times])
        return [int(line) for line in done.stdout.splitlines()]


def _python(module: str) -> Command:
    return [sys.executable, "-m", f"python.{module}"]


JAVA = Client("java", java("Client"))
CONFLUENT_KAFKA = Client("confluent-kafka", _python("with_confluent_kafka"))
CLIENTS = (
    JAVA,
    CONFLUENT_KAFKA,
    Client("kcat", _python("with_kcat"), joins_groups=False),
    Client("kafka-python", _python("with_kafka_python"), null_header_values=False),
    Client("franz-go", [PEERS / "bin/franz"], default_codec="snappy"),
    Client("sarama", [PEERS / "bin/sarama"]),
    Client(
        "kafkajs",
        ["node", PEERS / "node/client.js"],
        codecs=("none", "gzip"),
        reads=False,
        null_header_values=False,
    ),
)

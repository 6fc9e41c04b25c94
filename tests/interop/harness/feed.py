"""A trickle of records, all different, that carries on while the broker comes and goes."""

import itertools
import threading

from harness import api
from harness.batches import encode_batch
from harness.broker import Broker
from harness.errors import Error
from harness.records import Record

_ROUND_SECONDS = 0.25


class Feed:
    """Writes one record to each partition in each round, until it is stopped."""

    def __init__(self, broker: Broker, topic: str, partitions: int) -> None:
        self.acknowledged: dict[str, list[bytes]] = {
            f"{topic}-{index}": [] for index in range(partitions)
        }
        self._broker = broker
        self._topic = topic
        # A write in doubt is not tried again, so no value is ever stored twice.
        self._numbers = itertools.count()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _write(self) -> None:
        while not self._stopping.wait(_ROUND_SECONDS):
            try:
                self._write_round()
            except ConnectionError:
                continue

    def _write_round(self) -> None:
        with self._broker.connect() as connection:
            for index, (name, values) in enumerate(self.acknowledged.items()):
                value = f"{name}:{next(self._numbers)}".encode()
                batch = encode_batch([Record(None, value)])
                if api.produce(connection, self._topic, batch, partition=index).error == Error.NONE:
                    values.append(value)

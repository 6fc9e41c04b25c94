"""An idempotent producer that writes at a fixed rate, and keeps no history."""

import random
import time

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from harness.background import Background
from harness.process import PATIENCE_SECONDS
from harness.steady_producer import EAGER, IDEMPOTENT

_PAUSE_SECONDS = 0.02


class PacedProducer(Background):
    """Spreads its records over partitions by key. It does not make up for time that it loses."""

    def __init__(self, bootstrap: str, topic: str, *, rate: float, size: int, keys: int) -> None:
        super().__init__(_PAUSE_SECONDS)
        self.acknowledged = 0
        self._topic = topic
        self._rate = rate
        self._keys = keys
        self._rng = random.Random(topic)
        self._value = self._rng.randbytes(size)
        self._owed = 0.0
        self._last_step = time.monotonic()
        self._producer = Producer({"bootstrap.servers": bootstrap, **IDEMPOTENT, **EAGER})

    def _step(self) -> None:
        self._producer.poll(0)
        now = time.monotonic()
        if len(self._producer) < max(self._rate, 10):
            self._owed += self._rate * min(now - self._last_step, 10 * _PAUSE_SECONDS)
        self._last_step = now
        while self._owed >= 1:
            self._owed -= 1
            key = b"%d" % self._rng.randrange(self._keys)
            self._producer.produce(self._topic, self._value, key, on_delivery=self._delivered)

    def _finish(self, *, failed: bool) -> None:
        if failed:
            self._producer.purge()
        else:
            assert self._producer.flush(PATIENCE_SECONDS) == 0, "records are unacknowledged"

    def _delivered(self, error: KafkaError | None, _: Message) -> None:
        if error:
            raise KafkaException(error)
        self.acknowledged += 1

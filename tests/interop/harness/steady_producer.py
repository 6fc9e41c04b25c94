"""An idempotent producer that keeps writing while its broker comes and goes."""

import random
from functools import partial
from zlib import crc32

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from harness.background import Background
from harness.history import History, Sent
from harness.process import PATIENCE_SECONDS

# For librdkafka, whose own pauses would take longer than a restart.
EAGER = {
    "reconnect.backoff.ms": 10,
    "reconnect.backoff.max.ms": 20,
    "retry.backoff.ms": 10,
    "retry.backoff.max.ms": 20,
    "enable.sparse.connections": False,
    "metadata.recovery.strategy": "none",
    "log_level": 2,
}
IDEMPOTENT = {
    "enable.idempotence": True,
    # Fail on a gap in the sequence, rather than hide it under a new epoch.
    "enable.gapless.guarantee": True,
    "message.timeout.ms": 0,
}

_MAX_UNACKNOWLEDGED = 50
# Either side of 128 KiB, from where a commit skips the journal.
_SIZES, _WEIGHTS = (20, 900, 9000, 150_000), (60, 31, 7, 2)


class SteadyProducer(Background):
    """At the end of its `with` block, it waits for the last acknowledgements."""

    def __init__(
        self, bootstrap: str, topic: str, partitions: int, history: History, *, name: str, seed: int
    ) -> None:
        super().__init__(pause_seconds=0.002)
        self._topic = topic
        self._partitions = partitions
        self._history = history
        self._name = name
        self._rng = random.Random(f"{seed} {name}")
        self._sent = self._acknowledged = 0
        self._producer = Producer(
            {"bootstrap.servers": bootstrap, "linger.ms": 1, **IDEMPOTENT, **EAGER}
        )

    def progress(self) -> int:
        self.check()
        return self._acknowledged

    def _step(self) -> None:
        self._producer.poll(0)
        for _ in range(min(3, _MAX_UNACKNOWLEDGED - len(self._producer))):
            key = f"{self._name} {self._sent}".encode()
            value = self._rng.randbytes(self._rng.choices(_SIZES, _WEIGHTS)[0])
            partition = self._rng.randrange(self._partitions)
            self._history.sent[key] = Sent(self._name, partition, crc32(value))
            delivered = partial(self._delivered, key)
            self._producer.produce(self._topic, value, key, partition, on_delivery=delivered)
            self._sent += 1

    def _finish(self, *, failed: bool) -> None:
        if failed:
            self._producer.purge()
        else:
            assert self._producer.flush(PATIENCE_SECONDS) == 0, "records are unacknowledged"

    def _delivered(self, key: bytes, error: KafkaError | None, message: Message) -> None:
        if error:
            raise KafkaException(error)
        offset = message.offset()
        assert offset is not None, f"{key!r} was acknowledged without an offset"
        self._history.acknowledged[key] = offset
        self._acknowledged += 1

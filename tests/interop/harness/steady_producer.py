"""One idempotent producer that keeps writing while its broker comes and goes."""

import random
import threading
from functools import partial
from typing import Self

from confluent_kafka import KafkaError, Message, Producer

from harness.process import PATIENCE_SECONDS

_MAX_UNACKNOWLEDGED = 500
# Either side of 128 KiB, from where a commit skips the journal.
_SIZES, _WEIGHTS = (20, 900, 9000, 150_000), (60, 30, 7, 3)


def value_of(number: int) -> bytes:
    """The record that is sent with this number as its key."""
    rng = random.Random(number)
    return rng.randbytes(rng.choices(_SIZES, _WEIGHTS)[0])


class SteadyProducer:
    """Writes inside a `with` block, and at its end waits for the last acknowledgements."""

    def __init__(self, bootstrap: str, topic: str, partitions: int, seed: int) -> None:
        self.sent: list[list[int]] = [[] for _ in range(partitions)]
        self.offsets: dict[int, int | None] = {}
        self.errors: list[object] = []
        self._topic = topic
        self._rng = random.Random(seed)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._producer = Producer(
            {
                "bootstrap.servers": bootstrap,
                "enable.idempotence": True,
                # Fail on a gap in the sequence, rather than hide it under a new epoch.
                "enable.gapless.guarantee": True,
                "message.timeout.ms": 0,
                "linger.ms": 1,
                "reconnect.backoff.ms": 10,
                "reconnect.backoff.max.ms": 50,
                "retry.backoff.ms": 10,
                "retry.backoff.max.ms": 50,
                "log_level": 2,
            }
        )

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        if failure:
            self._producer.purge()
        else:
            assert self._producer.flush(PATIENCE_SECONDS) == 0, "records are unacknowledged"

    def acknowledged(self) -> int:
        assert not self.errors, self.errors[:3]
        return len(self.offsets)

    def _write(self) -> None:
        number = 0
        try:
            while not self._stopping.wait(0.001):
                self._producer.poll(0)
                for _ in range(min(3, _MAX_UNACKNOWLEDGED - len(self._producer))):
                    self._send(number)
                    number += 1
        except Exception as error:
            self.errors.append(error)

    def _send(self, number: int) -> None:
        partition = self._rng.randrange(len(self.sent))
        self._producer.produce(
            self._topic,
            value_of(number),
            b"%d" % number,
            partition,
            on_delivery=partial(self._delivered, number),
        )
        self.sent[partition].append(number)

    def _delivered(self, number: int, error: KafkaError | None, message: Message) -> None:
        if error:
            self.errors.append(error)
        else:
            self.offsets[number] = message.offset()

"""Sequence numbers and epochs are judged as Kafka judges them."""

import pytest

from harness import api
from harness.batches import Producer, encode_batch
from harness.errors import Error
from harness.records import Record

pytestmark = pytest.mark.quick

OUT_OF_ORDER, OLD_EPOCH = Error.OUT_OF_ORDER_SEQUENCE_NUMBER, Error.INVALID_PRODUCER_EPOCH
LAST_SEQUENCE = 2**31 - 1
SIX_BATCHES = [(0, 2 * n, 2, 2 * n) for n in range(6)]

# Each step is an epoch, a first sequence, a record count, and the offset or error that they get.
HISTORIES = {
    "any-of-the-last-five-is-a-retry": [*SIX_BATCHES, *SIX_BATCHES[1:], (0, 12, 1, 12)],
    "the-sixth-last-is-forgotten": [*SIX_BATCHES, (0, 0, 2, OUT_OF_ORDER), (0, 12, 1, 12)],
    "a-gap": [(0, 0, 2, 0), (0, 3, 1, OUT_OF_ORDER), (0, 2, 1, 2)],
    "an-overlap": [(0, 0, 2, 0), (0, 1, 2, OUT_OF_ORDER), (0, 0, 3, OUT_OF_ORDER), (0, 2, 1, 2)],
    "a-lower-epoch": [(3, 0, 2, 0), (2, 2, 1, OLD_EPOCH), (3, 2, 1, 2)],
    "a-higher-epoch-starts-at-0": [(0, 0, 2, 0), (1, 2, 1, OUT_OF_ORDER), (1, 0, 2, 2)],
    "a-retry-from-an-old-epoch": [(0, 0, 2, 0), (1, 0, 1, 2), (0, 0, 2, OLD_EPOCH)],
    "an-unknown-producer-starts-anywhere": [(0, 70, 2, 0), (0, 72, 1, 2)],
    "wrapping-between-batches": [(0, LAST_SEQUENCE - 1, 2, 0), (0, 0, 1, 2)],
    "wrapping-inside-a-batch": [(0, LAST_SEQUENCE, 3, 0), (0, LAST_SEQUENCE, 3, 0), (0, 2, 1, 3)],
}


def play(broker, topic, history):
    with broker.connect() as connection:
        for step, (epoch, sequence, count, outcome) in enumerate(history):
            producer = Producer(4242, epoch, sequence)
            batch = encode_batch([Record(None, b"x")] * count, producer=producer)
            expected = (outcome, -1) if isinstance(outcome, Error) else (Error.NONE, outcome)
            assert api.produce(connection, topic, batch) == expected, f"step {step}"


@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
def test_each_batch_gets_its_offset_or_error(broker, history):
    play(broker, broker.create_topic(), history)


@pytest.mark.sapwood_only
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_last_five_batches_are_remembered_across_a_restart(sapwood_type, tmp_path, ending):
    with sapwood_type(tmp_path) as sapwood:
        topic = sapwood.create_topic()
        play(sapwood, topic, SIX_BATCHES)
        getattr(sapwood, ending)()
        sapwood.start()
        play(sapwood, topic, [*SIX_BATCHES[1:], (0, 13, 1, OUT_OF_ORDER), (0, 12, 1, 12)])

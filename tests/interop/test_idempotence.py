"""Sequence numbers and epochs are judged as Kafka judges them."""

import confluent_kafka
import pytest

from harness import admin, api
from harness.batches import Producer, encode_batch
from harness.errors import Error
from harness.process import PATIENCE_SECONDS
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
}
# On a partition that another producer has written one record to.
LATE_HISTORIES = {
    "an-unknown-producer-starts-anywhere": [(0, 70, 2, 1), (0, 72, 1, 3)],
    "wrapping-between-batches": [(0, LAST_SEQUENCE - 1, 2, 1), (0, 0, 1, 3)],
    "wrapping-inside-a-batch": [(0, LAST_SEQUENCE, 3, 1), (0, LAST_SEQUENCE, 3, 1), (0, 2, 1, 4)],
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


@pytest.mark.parametrize("history", LATE_HISTORIES.values(), ids=LATE_HISTORIES)
def test_a_partition_that_has_held_a_record_takes_any_first_sequence(broker, history):
    topic = broker.create_topic()
    with broker.connect() as connection:
        api.produce(connection, topic, encode_batch([Record(None, b"x")]))
        assert admin.delete_records(connection, topic, 1) == (Error.NONE, 1)
    play(broker, topic, history)


@pytest.mark.sapwood_only
def test_a_partition_that_never_has_takes_only_sequence_0(sapwood):
    """Kafka has this rule from 4.5."""
    play(sapwood, sapwood.create_topic(), [(0, 5, 1, OUT_OF_ORDER), (0, 0, 5, 0), (0, 5, 1, 5)])


def create_again(broker, topic):
    with broker.connect() as connection:
        assert admin.delete_topics(connection, topic) == [Error.NONE]
        # A client's request for metadata may have created it already.
        assert api.create_topic(connection, topic) in (Error.NONE, Error.TOPIC_ALREADY_EXISTS)
    broker.await_topic(topic)


@pytest.mark.sapwood_only
def test_only_a_producer_of_the_deleted_topic_goes_on_in_its_namesake_and_in_order(sapwood):
    topic = sapwood.create_topic()
    play(sapwood, topic, [(0, 0, 5, 0)])
    create_again(sapwood, topic)
    with sapwood.connect() as connection:
        strangers = encode_batch([Record(None, b"x")], producer=Producer(7, 0, 5))
        assert api.produce(connection, topic, strangers).error == OUT_OF_ORDER
    refused = [(0, 6, 1, OUT_OF_ORDER), (1, 5, 1, OUT_OF_ORDER)]
    play(sapwood, topic, [*refused, (0, 5, 1, 0), (0, 6, 1, 1)])


def test_librdkafka_writes_on_when_its_topic_is_created_again(broker):
    """It takes a refusal of its sequence for fatal."""
    topic, outcomes = broker.create_topic(), []
    settings = {"bootstrap.servers": broker.bootstrap, "enable.idempotence": True}
    producer = confluent_kafka.Producer(settings)
    for _ in range(2):
        producer.produce(topic, b"x", on_delivery=lambda e, it: outcomes.append((e, it.offset())))
        assert producer.flush(PATIENCE_SECONDS) == 0
        create_again(broker, topic)
    assert outcomes == [(None, 0)] * 2


@pytest.mark.sapwood_only
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_last_five_batches_are_remembered_across_a_restart(sapwood_type, tmp_path, ending):
    with sapwood_type(tmp_path) as sapwood:
        topic = sapwood.create_topic()
        play(sapwood, topic, SIX_BATCHES)
        getattr(sapwood, ending)()
        sapwood.start()
        play(sapwood, topic, [*SIX_BATCHES[1:], (0, 13, 1, OUT_OF_ORDER), (0, 12, 1, 12)])

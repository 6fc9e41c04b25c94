"""Incremental fetch sessions (KIP-227) list only what has changed, as in Kafka."""

from uuid import UUID

import pytest

from harness import admin, api
from harness.batches import encode_batch
from harness.errors import Error
from harness.fetch_session import Session
from harness.process import wait_for
from harness.records import Record

pytestmark = pytest.mark.quick

BATCH = encode_batch([Record(None, bytes(100))])
PARTITIONS = 4
ALL_FROM_THE_START = dict.fromkeys(range(PARTITIONS), 0)
# Longer than a connection waits, so a poll that is not woken fails its test.
FOR_EVER_MS = 3_600_000


@pytest.fixture
def topic(broker):
    return broker.create_topic(partitions=PARTITIONS)


@pytest.fixture
def other(broker):
    with broker.connect() as connection:
        yield connection


@pytest.fixture
def session(broker, topic):
    with broker.connect() as connection:
        session = Session(connection, topic)
        assert session.fetch(ALL_FROM_THE_START) == [(it, 0, 0, []) for it in range(PARTITIONS)]
        assert session.id != 0
        yield session


def produce(connection, topic, *partitions):
    for partition in partitions:
        assert api.produce(connection, topic, BATCH, partition=partition).error == Error.NONE


def test_records_are_listed_until_the_consumer_has_moved_past_them(session, other, topic):
    assert session.fetch() == []
    produce(other, topic, 2, 2)
    assert session.fetch() == [(2, 0, 2, [0, 1])]
    assert session.fetch() == [(2, 0, 2, [0, 1])]
    assert session.fetch({2: 2}) == []
    assert session.fetch({2: 1}) == [(2, 0, 2, [1])]


def test_a_long_poll_that_lists_nothing_is_woken_by_any_partition(session, other, topic):
    for partition in range(PARTITIONS):
        session.send({partition - 1: 1} if partition else {}, max_wait_ms=FOR_EVER_MS)
        produce(other, topic, partition)
        assert session.receive() == [(partition, 0, 1, [0])]


def test_a_long_poll_gathers_its_least_bytes_from_idle_partitions(session, other, topic):
    session.send({}, max_wait_ms=FOR_EVER_MS, min_bytes=3 * len(BATCH))
    produce(other, topic, 3, 0, 3)
    assert sorted(session.receive()) == [(0, 0, 1, [0]), (3, 0, 2, [0, 1])]


def test_a_new_log_start_is_news(session, other, topic):
    produce(other, topic, 0)
    assert session.fetch({0: 1}) == [(0, 0, 1, [])]
    assert admin.delete_records(other, topic, 1) == (Error.NONE, 1)
    assert session.fetch() == [(0, 1, 1, [])]
    assert session.fetch() == []


def test_a_limit_on_the_response_starves_no_partition(session, other, topic):
    produce(other, topic, *range(PARTITIONS))
    answers = (session.fetch(max_bytes=1) for _ in range(2 * PARTITIONS))
    served = [it.partition for answer in answers for it in answer if it.batches]
    assert sorted(served) == sorted([*range(PARTITIONS)] * 2)


def test_a_forgotten_partition_is_silent_until_it_is_added_again(session, other, topic):
    assert session.fetch(forget=[1]) == []
    produce(other, topic, 1)
    assert session.fetch() == []
    assert session.fetch({1: 0}) == [(1, 0, 1, [0])]


def test_forgetting_all_partitions_ends_the_session(session):
    assert session.fetch(forget=range(PARTITIONS)) == []
    assert session.id == 0


def test_a_deleted_topic_is_an_error_in_every_answer(session, other, topic):
    assert admin.delete_topics(other, topic) == [Error.NONE]
    expected = [Error.UNKNOWN_TOPIC_OR_PARTITION] * PARTITIONS
    wait_for("the deletion to show", lambda: session.fetch() == expected)
    assert session.fetch() == expected


def test_a_wrong_epoch_or_version_is_refused_and_a_closed_session_is_gone(session, topic):
    def error(topic, epoch):
        return api.fetch(session.connection, topic, 0, session=(session.id, epoch)).error

    assert error(topic, session.epoch + 1) == Error.INVALID_FETCH_SESSION_EPOCH
    assert error(UUID(int=7), session.epoch) == Error.FETCH_SESSION_TOPIC_ID_ERROR
    assert session.fetch() == []
    assert error(topic, -1) == Error.NONE
    assert error(topic, session.epoch) == Error.FETCH_SESSION_ID_NOT_FOUND

"""Which member epochs may commit and fetch a KIP-848 group's offsets.

A commit can cross the heartbeat that raises its sender's epoch. So an older epoch is good for a
partition that the member has held ever since.
"""

import pytest

from harness import groups_offsets as offsets
from harness.errors import Error
from harness.groups_consumer import JOIN, LEAVE, PAUSE
from harness.groups_fixtures import ON_GROUP_BROKERS
from harness.groups_members import Consumer, settle
from harness.groups_offsets import Committed

pytest_plugins = ["harness.groups_fixtures"]
pytestmark = [pytest.mark.quick, ON_GROUP_BROKERS]

OK, STALE = Error.NONE, Error.STALE_MEMBER_EPOCH


@pytest.fixture
def early(broker):
    return broker.create_topic(), 0


@pytest.fixture
def late(broker):
    return broker.create_topic(), 0


@pytest.fixture
def consumer(group, early):
    settle([early], consumer := Consumer(group, [early[0]], instance="static").join())
    return consumer


def move_to(consumer, *partitions):
    """Gives the epoch that the consumer has left behind."""
    epoch = consumer.epoch
    consumer.heartbeat(topics=[topic for topic, _ in partitions])
    settle(partitions, consumer)
    assert consumer.epoch > epoch
    return epoch


def commits(consumer, epoch, *partitions):
    """A request for each partition."""
    return [consumer.group.commit(consumer.at(epoch), partition) for partition in partitions]


def test_the_current_epoch_commits_even_what_is_not_assigned(group, consumer, early, late):
    assert commits(consumer, consumer.epoch, early, late) == [OK, OK]
    assert group.offsets().keys() == {early, late}


def test_an_epoch_that_the_member_never_had_commits_nothing(group, consumer, early, late):
    for epoch in LEAVE, JOIN, consumer.epoch + 1:
        assert commits(consumer, epoch, early, late) == [STALE, STALE]
    assert group.offsets() == {}


def test_an_older_epoch_commits_only_what_was_already_assigned(broker, consumer, early, late):
    last, unassigned = (broker.create_topic(), 0), (broker.create_topic(), 0)
    first = move_to(consumer, early, late)
    second = move_to(consumer, early, late, last)
    assert commits(consumer, first, early, late, last, unassigned) == [OK, STALE, STALE, STALE]
    assert commits(consumer, second, early, late, last, unassigned) == [OK, OK, STALE, STALE]


def test_one_stale_partition_fails_the_whole_commit(group, consumer, early, late):
    old = consumer.at(move_to(consumer, early, late))
    errors = offsets.commit(group.connection, old, {early: Committed(1), late: Committed(1)})
    assert errors == {early: STALE, late: STALE}
    assert group.offsets() == {}


def test_an_older_epoch_commits_a_partition_until_it_is_let_go(consumer, early, late):
    old = move_to(consumer, early, late)
    consumer.heartbeat(topics=[late[0]])
    consumer.await_partitions(1)
    assert commits(consumer, old, early) == [OK]
    settle([late], consumer)
    assert commits(consumer, old, early) == [STALE]


def test_an_older_epoch_does_not_commit_a_partition_that_was_lost_and_regained(
    consumer, early, late
):
    move_to(consumer, early, late)
    old = move_to(consumer, late)
    move_to(consumer, early, late)
    assert commits(consumer, old, early, late) == [STALE, OK]


def test_a_fetch_needs_the_current_epoch_or_no_member(group, consumer, early, late):
    assert group.commit(consumer.who, early, 7) == OK
    old = move_to(consumer, early, late)
    for who in consumer.who, group.outsider:
        assert offsets.fetch(group.connection, who, [early]) == (OK, {early: Committed(7)})
    for epoch in LEAVE, old, consumer.epoch + 1:
        assert offsets.fetch(group.connection, consumer.at(epoch), [early]) == (STALE, {})
    stranger = consumer.who._replace(member="stranger")
    assert offsets.fetch(group.connection, stranger) == (Error.UNKNOWN_MEMBER_ID, {})
    assert offsets.fetch(group.connection, group.outsider, version=2) == (OK, {early: Committed(7)})


def test_a_member_cannot_commit_below_version_9(group, consumer, early):
    for version in 2, 8:
        assert group.commit(consumer.who, early, version=version) == Error.UNSUPPORTED_VERSION
    assert group.offsets() == {}


def test_a_paused_member_cannot_commit(consumer, early):
    assert consumer.heartbeat(epoch=PAUSE).error == OK
    assert commits(consumer, consumer.epoch, early) == [STALE]


def test_an_outsider_commits_only_once_the_group_is_empty(group, consumer, early):
    for who in group.outsider, consumer.who._replace(member="stranger", instance=None):
        assert group.commit(who, early) == Error.UNKNOWN_MEMBER_ID
    consumer.leave()
    assert group.commit(consumer.who, early) == Error.UNKNOWN_MEMBER_ID
    assert group.commit(group.outsider, early, 7, version=2) == OK
    assert group.offsets() == {early: 7}
    assert group.listed() == ("consumer", "Empty", "consumer")

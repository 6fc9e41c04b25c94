"""KIP-848's heartbeats are checked, and move partitions between members, as in Kafka."""

import time
from uuid import uuid4

import pytest

from harness import groups_classic, groups_consumer
from harness.errors import Error
from harness.groups_classic import Identity
from harness.groups_consumer import JOIN, LEAVE, PAUSE
from harness.groups_fixtures import HEARTBEAT_MS, MAX_MEMBERS, ON_GROUP_BROKERS
from harness.groups_members import NEVER_MS, Consumer, partitions, settle

pytest_plugins = ["harness.groups_fixtures"]
pytestmark = [pytest.mark.quick, ON_GROUP_BROKERS]

GOOD_JOIN = {"rebalance_ms": NEVER_MS, "topics": ["absent"], "owned": {}}
# Each has changes to a good join's identity, and to its other fields.
BAD_JOINS = {
    "no-group": ({"group": ""}, {}, Error.INVALID_REQUEST),
    "blank-group": ({"group": " "}, {}, Error.INVALID_REQUEST),
    "no-member": ({"member": ""}, {}, Error.INVALID_REQUEST),
    "empty-instance": ({"instance": ""}, {}, Error.INVALID_REQUEST),
    "pause-without-instance": ({"generation": PAUSE}, {}, Error.INVALID_REQUEST),
    "bad-epoch": ({"generation": -3}, {}, Error.INVALID_REQUEST),
    "empty-rack": ({}, {"rack": ""}, Error.INVALID_REQUEST),
    "no-rebalance-timeout": ({}, {"rebalance_ms": -1}, Error.INVALID_REQUEST),
    "no-subscription": ({}, {"topics": None}, Error.INVALID_REQUEST),
    "null-partitions": ({}, {"owned": None}, Error.INVALID_REQUEST),
    "some-partitions": ({}, {"owned": {uuid4(): [0]}}, Error.INVALID_REQUEST),
    "unknown-assignor": ({}, {"assignor": "sticky"}, Error.UNSUPPORTED_ASSIGNOR),
    "empty-assignor": ({}, {"assignor": ""}, Error.UNSUPPORTED_ASSIGNOR),
    "unclosed-pattern": ({}, {"pattern": "("}, Error.INVALID_REGULAR_EXPRESSION),
    "look-ahead-pattern": ({}, {"pattern": "(?=a)a"}, Error.INVALID_REGULAR_EXPRESSION),
}
ODD_JOINS = {
    "no-topics": {"topics": []},
    "empty-pattern": {"topics": None, "pattern": ""},
    "illegal-topic": {"topics": ["not a name"]},
}


@pytest.fixture
def topic(broker):
    return broker.create_topic(partitions=2)


@pytest.fixture
def owner(group, topic):
    """The group's only member, which has both partitions."""
    settle(partitions(topic, 2), owner := Consumer(group, [topic]).join())
    return owner


def send(group, who, **fields):
    return groups_consumer.heartbeat(group.connection, who, **fields)


@pytest.mark.parametrize(("identity", "fields", "error"), BAD_JOINS.values(), ids=BAD_JOINS)
def test_a_bad_join_makes_no_group(group, identity, fields, error):
    who = Identity(group.name, "member", JOIN)._replace(**identity)
    beat = send(group, who, **GOOD_JOIN | fields)
    assert beat._replace(message=None) == (error, None, None, 0, 0, None)
    assert beat.message
    assert group.listed() is None


@pytest.mark.parametrize("fields", ODD_JOINS.values(), ids=ODD_JOINS)
def test_a_member_may_join_for_nothing(group, fields):
    beat = send(group, Identity(group.name, "member", JOIN), **GOOD_JOIN | fields)
    assert (beat.error, beat.member, beat.assignment) == (Error.NONE, "member", {})
    assert beat.epoch > 0


def test_version_0_gives_an_id_to_a_member_that_brings_none(group):
    ids = [
        send(group, Identity(group.name, member, JOIN), **GOOD_JOIN, version=0).member
        for member in ("", "", "own")
    ]
    assert all(ids)
    assert ids[2] == "own"
    assert sorted(group.describe_consumers().members) == sorted(ids)


def test_a_refused_heartbeat_changes_nothing(group, owner):
    before = group.describe_consumers()
    for fields, error in [
        ({"pattern": "("}, Error.INVALID_REGULAR_EXPRESSION),
        ({"assignor": "sticky"}, Error.UNSUPPORTED_ASSIGNOR),
    ]:
        assert send(group, owner.who, topics=["other"], **fields).error == error
    ahead = owner.heartbeat(epoch=owner.epoch + 1, topics=["other"])
    assert ahead.error == Error.FENCED_MEMBER_EPOCH
    assert group.describe_consumers() == before


@pytest.mark.parametrize("epoch", [1, LEAVE])
def test_only_a_join_can_come_from_a_stranger(group, epoch):
    stranger = Identity(group.name, "stranger", epoch)
    assert send(group, stranger).error == Error.GROUP_ID_NOT_FOUND
    Consumer(group, ["absent"]).join()
    assert send(group, stranger).error == Error.UNKNOWN_MEMBER_ID


def test_a_full_group_refuses_a_newcomer_but_not_a_member(group):
    members = [Consumer(group, ["absent"]).join() for _ in range(MAX_MEMBERS)]
    newcomer = Consumer(group, ["absent"])
    assert newcomer.try_join().error == Error.GROUP_MAX_SIZE_REACHED
    members[0].join().leave()
    newcomer.join()


def test_an_unchanged_assignment_is_repeated_only_to_a_request_with_every_field(
    group, topic, owner
):
    assert owner.heartbeat() == (Error.NONE, None, owner.id, owner.epoch, HEARTBEAT_MS, None)
    full = {"rebalance_ms": NEVER_MS, "topics": [topic], "owned": owner.assignment}
    assert send(group, owner.who, **full).assignment == owner.assignment
    for omitted in full:
        beat = send(group, owner.who, **{key: full[key] for key in full.keys() - {omitted}})
        assert (beat.error, beat.assignment) == (Error.NONE, None)


def test_a_partition_moves_only_once_its_owner_has_let_go(group, topic, owner):
    both, epoch = owner.assignment, owner.epoch
    newcomer = Consumer(group, [topic]).join()
    owner.await_partitions(1)
    moving = partitions(topic, 2) - owner.partitions

    # Neither saying nothing nor still claiming it is letting go.
    for owned in None, both:
        beat = owner.heartbeat(owned=owned)
        assert (beat.error, beat.epoch, beat.assignment) == (Error.NONE, epoch, None)
        newcomer.confirm()
        assert newcomer.partitions == set()
    described = group.describe_consumers()
    assert described.state == "Reconciling"
    assert described.members[owner.id].assignment == partitions(topic, 2)
    assert described.members[owner.id].target == owner.partitions
    assert described.members[newcomer.id].target == moving

    released = owner.confirm()
    assert released.epoch > epoch
    assert released.assignment is None
    newcomer.await_partitions(1)
    assert (newcomer.partitions, newcomer.epoch) == (moving, owner.epoch)


def test_a_member_that_missed_an_answer_may_repeat_its_previous_epoch(group, topic, owner):
    both, previous = owner.assignment, owner.epoch
    Consumer(group, [topic]).join()
    owner.await_partitions(1)
    current = owner.confirm().epoch
    for owned in None, both:
        assert owner.heartbeat(epoch=previous, owned=owned).error == Error.FENCED_MEMBER_EPOCH
    for owned in owner.assignment, {}:
        beat = owner.heartbeat(epoch=previous, owned=owned)
        assert (beat.error, beat.epoch) == (Error.NONE, current)


def test_an_epoch_before_the_previous_one_is_fenced(broker, topic, owner):
    oldest, topics = owner.epoch, [topic]
    for count in 3, 4:
        topics.append(broker.create_topic())
        owner.heartbeat(topics=topics)
        owner.await_partitions(count)
    assert owner.heartbeat(epoch=oldest, owned={}).error == Error.FENCED_MEMBER_EPOCH


def test_a_member_that_joins_again_is_told_what_it_had(owner):
    epoch, assignment = owner.epoch, owner.assignment
    beat = owner.try_join()
    assert (beat.error, beat.epoch, beat.assignment) == (Error.NONE, epoch, assignment)


def test_joining_again_lets_go_of_what_was_being_revoked(group, topic, owner):
    newcomer = Consumer(group, [topic]).join()
    owner.await_partitions(1)
    owner.join()
    newcomer.await_partitions(1)


def test_a_leavers_partitions_go_to_the_others(group, topic, owner):
    settle(partitions(topic, 2), owner, other := Consumer(group, [topic]).join())
    left = owner.heartbeat(epoch=LEAVE)
    assert left == (Error.NONE, None, owner.id, LEAVE, 0, None)
    assert owner.heartbeat().error == Error.UNKNOWN_MEMBER_ID
    settle(partitions(topic, 2), other)


def test_leave_group_removes_a_consumer_though_no_other_classic_request_knows_it(group, owner):
    assert groups_classic.heartbeat(group.connection, owner.who) == Error.UNKNOWN_MEMBER_ID
    assert groups_classic.leave(group.connection, owner.who) == (Error.NONE, [Error.NONE])
    assert owner.heartbeat().error == Error.UNKNOWN_MEMBER_ID


def test_a_member_that_does_not_let_go_is_evicted_after_its_rebalance_timeout(group, topic):
    stubborn = Consumer(group, [topic], rebalance_ms=500).join()
    settle(partitions(topic, 2), stubborn)
    start = time.monotonic()
    newcomer = Consumer(group, [topic]).join()
    stubborn.await_partitions(1)
    settle(partitions(topic, 2), newcomer)
    assert time.monotonic() - start >= 0.99 * stubborn.rebalance_ms / 1000
    assert stubborn.heartbeat().error == Error.UNKNOWN_MEMBER_ID

"""A member with an instance id is replaced without a rebalance, in either protocol."""

import pytest

from harness import groups_classic as classic
from harness import groups_consumer
from harness.errors import Error
from harness.groups_consumer import PAUSE
from harness.groups_fixtures import ON_GROUP_BROKERS
from harness.groups_members import Consumer, Member, form, gather, partitions, settle

pytest_plugins = ["harness.groups_fixtures"]
pytestmark = [pytest.mark.quick, ON_GROUP_BROKERS]


def test_a_follower_is_replaced_without_a_rebalance(group):
    form(leader := Member(group), old := Member(group, "static"))
    new = Member(group, "static", protocols={"plain": b"changed"})
    joined = new.join()
    assert (joined.generation, joined.leader) == (leader.who.generation, leader.id)
    assert (joined.skip_assignment, joined.members) == (False, {})
    assert new.id != old.id
    assert new.sync() == old.share
    assert leader.heartbeat() == new.heartbeat() == Error.NONE
    assert group.describe().members[new.id].metadata == b"changed"


def test_a_leaders_replacement_is_told_to_skip_the_assignment(group):
    form(old := Member(group, "static"), follower := Member(group))
    new = Member(group, "static")
    joined = new.join()
    assert (joined.generation, joined.leader) == (old.who.generation, new.id)
    assert joined.skip_assignment
    metadata = new.protocols["plain"]
    assert joined.members == {new.id: ("static", metadata), follower.id: (None, metadata)}
    assert new.sync() == old.share
    assert follower.heartbeat() == Error.NONE


@pytest.mark.parametrize("version", [5, 8])
def test_a_leaders_replacement_that_cannot_skip_is_not_told_that_it_leads(group, version):
    form(old := Member(group, "static"))
    new = Member(group, "static")
    joined = new.join(version)
    assert (joined.generation, joined.leader, joined.members) == (old.who.generation, old.id, {})
    assert new.sync() == old.share


def test_a_replacement_that_changes_the_groups_protocol_starts_a_rebalance(group):
    form(old := Member(group, "static", protocols={"a": b"", "b": b""}))
    joined = Member(group, "static", protocols={"b": b"", "a": b""}).join()
    assert (joined.generation, joined.protocol) == (old.who.generation + 1, "b")
    assert not joined.skip_assignment


def test_a_replacement_before_the_sync_starts_a_rebalance(group):
    gather(leader := Member(group), Member(group, "static"))
    new = Member(group, "static")
    held = new.start_join()
    leader.await_rebalance()
    assert leader.join().members.keys() == {leader.id, held.answer().member}


def test_a_replaced_member_is_fenced(broker, group):
    partition = broker.create_topic(), 0
    form(old := Member(group, "static"))
    new = Member(group, "static")
    new.join()
    fenced = Error.FENCED_INSTANCE_ID
    assert old.heartbeat() == group.commit(old.who, partition) == fenced
    assert old.start_sync().answer().error == old.start_join().answer().error == fenced
    assert classic.leave(group.connection, old.who) == (Error.NONE, [fenced])
    anonymous = old.who._replace(instance=None)
    assert classic.heartbeat(group.connection, anonymous) == Error.UNKNOWN_MEMBER_ID
    assert new.heartbeat() == Error.NONE


def test_a_replaced_members_held_join_is_fenced(group):
    form(leader := Member(group))
    old = Member(group, "static").start_join()
    leader.await_rebalance()
    new = Member(group, "static").start_join()
    assert old.answer().error == Error.FENCED_INSTANCE_ID
    assert leader.join().members.keys() == {leader.id, new.answer().member}


def test_a_static_member_that_misses_a_rebalance_stays_but_does_not_lead(group):
    form(absent := Member(group, "static", rebalance_ms=1500))
    newcomer = Member(group, rebalance_ms=1500)
    joined = newcomer.join()
    assert (joined.leader, joined.members.keys()) == (newcomer.id, {absent.id, newcomer.id})


def test_a_paused_consumers_partitions_wait_for_its_replacement(broker, group):
    topic = broker.create_topic(partitions=2)
    old, other = Consumer(group, [topic], instance="static").join(), Consumer(group, [topic]).join()
    settle(partitions(topic, 2), old, other)
    epoch = other.epoch

    paused = old.heartbeat(epoch=PAUSE)
    assert (paused.error, paused.epoch, paused.assignment) == (Error.NONE, PAUSE, None)
    described = group.describe_consumers().members[old.id]
    assert (described.epoch, described.assignment) == (PAUSE, old.partitions)
    assert other.confirm().assignment is None
    assert old.heartbeat().error == Error.FENCED_MEMBER_EPOCH

    new = Consumer(group, [topic], instance="static").join()
    assert new.partitions == old.partitions
    settle(partitions(topic, 2), new, other)
    assert other.epoch == epoch
    assert group.describe_consumers().members.keys() == {new.id, other.id}
    assert old.heartbeat().error == Error.FENCED_INSTANCE_ID


def test_an_instance_id_is_not_taken_from_a_live_consumer(group):
    owner = Consumer(group, ["absent"], instance="static").join()
    rival = Consumer(group, ["absent"], instance="static")
    assert rival.try_join().error == Error.UNRELEASED_INSTANCE_ID
    for epoch in owner.epoch, PAUSE:
        assert rival.heartbeat(epoch=epoch).error == Error.FENCED_INSTANCE_ID
    unknown = owner.who._replace(instance="unknown")
    assert groups_consumer.heartbeat(group.connection, unknown).error == Error.UNKNOWN_MEMBER_ID
    owner.confirm()


def test_a_static_consumer_that_leaves_frees_its_partitions_and_its_instance_id(broker, group):
    topic = broker.create_topic(partitions=2)
    old, other = Consumer(group, [topic], instance="static").join(), Consumer(group, [topic]).join()
    settle(partitions(topic, 2), old, other)
    old.leave()
    settle(partitions(topic, 2), other)
    assert Consumer(group, [topic], instance="static").join().partitions == set()

"""A group changes protocol, and holds members of both, as in Kafka."""

import pytest

from harness import groups_classic as classic
from harness import groups_offsets as offsets
from harness.errors import Error
from harness.groups_consumer import (
    CLASSIC,
    CONSUMER,
    decode_assignment,
    encode_assignment,
    encode_subscription,
)
from harness.groups_fixtures import ON_GROUP_BROKERS
from harness.groups_members import Consumer, Member, classic_consumer, form, partitions, settle
from harness.process import wait_for

pytest_plugins = ["harness.groups_fixtures"]
pytestmark = [pytest.mark.quick, ON_GROUP_BROKERS]


@pytest.fixture
def topic(broker):
    return broker.create_topic(partitions=2)


@pytest.fixture
def veteran(group, topic):
    """A classic group's only member, which has both partitions."""
    veteran = classic_consumer(group, topic)
    veteran.join()
    veteran.sync({veteran.id: encode_assignment(partitions(topic, 2))})
    return veteran


def rejoin(member, topic, owned=()):
    """Gives the partitions that the broker assigns to a classic member."""
    member.protocols = {"range": encode_subscription([topic], owned, member.who.generation)}
    joined = member.join()
    # Nobody leads, so the member does not try to assign.
    assert (joined.protocol, joined.leader, joined.members) == ("range", "", {})
    return decode_assignment(member.sync())


def upgrade(veteran, topic):
    """Gives the KIP-848 member, which ends up with one of the two partitions."""
    newcomer = Consumer(veteran.group, [topic]).join()
    veteran.await_rebalance()
    kept = rejoin(veteran, topic)
    settle(partitions(topic, 2) - kept, newcomer)
    assert len(kept) == 1
    return newcomer


def test_an_upgrade_keeps_the_members_their_partitions_and_the_offsets(group, topic, veteran):
    assert group.commit(veteran.who, (topic, 0), 7) == Error.NONE
    newcomer = Consumer(group, [topic]).join()
    assert newcomer.partitions == set()
    assert group.listed().type == "consumer"
    members = group.describe_consumers().members
    assert {id_: (it.type, it.topics, it.assignment) for id_, it in members.items()} == {
        veteran.id: (CLASSIC, [topic], partitions(topic, 2)),
        newcomer.id: (CONSUMER, [topic], set()),
    }
    assert members[veteran.id].epoch == veteran.who.generation

    veteran.await_rebalance()
    assert veteran.start_sync().answer().error == Error.REBALANCE_IN_PROGRESS
    assert group.commit(veteran.who, (topic, 1), 8, version=7) == Error.NONE
    assert group.offsets() == {(topic, 0): 7, (topic, 1): 8}


def test_a_cooperative_classic_member_lets_go_in_a_second_join(group, topic, veteran):
    newcomer = Consumer(group, [topic]).join()
    veteran.await_rebalance()
    kept = rejoin(veteran, topic, owned=partitions(topic, 2))
    assert len(kept) == 1
    newcomer.confirm()
    assert newcomer.partitions == set()
    assert rejoin(veteran, topic, owned=kept) == kept
    settle(partitions(topic, 2) - kept, newcomer)
    assert veteran.heartbeat() == Error.NONE


def test_a_classic_newcomer_is_called_back_once_its_partition_is_free(group, topic):
    settle(partitions(topic, 2), owner := Consumer(group, [topic]).join())
    newcomer = classic_consumer(group, topic)
    assert rejoin(newcomer, topic) == set()
    owner.await_partitions(1)
    owner.confirm()
    newcomer.await_rebalance()
    assert rejoin(newcomer, topic) == partitions(topic, 2) - owner.partitions
    assert newcomer.heartbeat() == Error.NONE
    newcomer.leave()
    settle(partitions(topic, 2), owner)


def test_a_silent_classic_member_is_evicted_after_its_own_session(group, topic):
    owner = Consumer(group, [topic]).join()
    silent = classic_consumer(group, topic)
    silent.session_ms = 500
    silent.join(version=3)
    wait_for("the eviction", lambda: group.describe_consumers().members.keys() == {owner.id})
    assert silent.heartbeat() == Error.UNKNOWN_MEMBER_ID


def test_a_classic_members_older_generation_only_commits_what_it_has_kept(group, topic, veteran):
    old = veteran.who
    (lost,) = upgrade(veteran, topic).partitions
    (kept,) = partitions(topic, 2) - {lost}
    future = old._replace(generation=veteran.who.generation + 1)
    ok, illegal = Error.NONE, Error.ILLEGAL_GENERATION
    for who, errors in (veteran.who, [ok, ok]), (old, [ok, illegal]), (future, [illegal] * 2):
        for version in 8, 9:
            assert [group.commit(who, it, version=version) for it in (kept, lost)] == errors
    for who in old, future:
        assert classic.heartbeat(group.connection, who) == illegal
        assert (
            classic.sync(group.connection, who, {}, "consumer", "range").answer().error == illegal
        )
        assert offsets.fetch(group.connection, who).error == illegal


def test_a_consumer_group_refuses_a_classic_member_that_does_not_fit(group, topic, veteran):
    upgrade(veteran, topic)
    before, subscription = group.describe_consumers(), encode_subscription([topic])
    for misfit in [
        Member(group, protocols={"range": subscription}),
        Member(group, protocol_type="consumer", protocols={"sticky": subscription}),
        Member(group, protocol_type="consumer", protocols={"range": b"?"}),
    ]:
        assert misfit.send_join(3).answer().error == Error.INCONSISTENT_GROUP_PROTOCOL
    for protocol in ("connect", "range"), ("consumer", "sticky"):
        synced = classic.sync(group.connection, veteran.who, {}, *protocol).answer()
        assert synced.error == Error.INCONSISTENT_GROUP_PROTOCOL
    assert group.describe_consumers() == before


def test_a_group_is_classic_again_when_only_classic_members_are_left(group, topic, veteran):
    newcomer = upgrade(veteran, topic)
    assert group.commit(veteran.who, (topic, 0), 7) == Error.NONE
    newcomer.leave()
    assert group.listed() == ("consumer", "PreparingRebalance", "classic")
    # A client rejoins on either.
    assert veteran.heartbeat() in (Error.ILLEGAL_GENERATION, Error.REBALANCE_IN_PROGRESS)
    generation, joined = veteran.who.generation, veteran.join()
    assert (joined.leader, joined.members.keys()) == (veteran.id, {veteran.id})
    assert joined.generation > generation
    assert veteran.sync({veteran.id: b"its own choice"}) == b"its own choice"
    assert group.offsets() == {(topic, 0): 7}


def test_an_empty_group_takes_the_next_members_type_and_keeps_its_offsets(group, topic):
    assert group.commit(group.outsider, (topic, 0), 7) == Error.NONE
    for _ in range(2):
        settle(partitions(topic, 2), consumer := Consumer(group, [topic]).join())
        assert group.listed() == ("consumer", "Stable", "consumer")
        consumer.leave()
        form(member := Member(group))
        assert group.listed() == ("connect", "Stable", "classic")
        member.leave()
    assert group.offsets() == {(topic, 0): 7}


@pytest.mark.parametrize(
    ("protocol_type", "metadata", "assignment"),
    [
        ("connect", encode_subscription(["absent"]), encode_assignment([])),
        ("consumer", b"?", encode_assignment([])),
        ("consumer", encode_subscription(["absent"]), b"?"),
    ],
    ids=["not-consumers", "unreadable-subscription", "unreadable-assignment"],
)
def test_a_group_that_the_broker_cannot_read_is_not_upgraded(
    group, protocol_type, metadata, assignment
):
    member = Member(group, protocol_type=protocol_type, protocols={"range": metadata})
    member.join()
    member.sync({member.id: assignment})
    before = group.describe()
    assert Consumer(group, ["absent"]).try_join().error == Error.GROUP_ID_NOT_FOUND
    assert group.describe() == before
    assert member.heartbeat() == Error.NONE


def test_only_a_join_upgrades_a_group(group, topic, veteran):
    assert Consumer(group, [topic]).heartbeat(epoch=1).error == Error.GROUP_ID_NOT_FOUND
    assert group.listed() == ("consumer", "Stable", "classic")

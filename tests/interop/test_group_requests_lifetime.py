"""What needs a broker to itself: the first group, a kill, and offsets that expire."""

import time
from contextlib import ExitStack

import pytest

from harness import admin, groups_admin
from harness import groups_offsets as offsets
from harness.errors import Error
from harness.groups_admin import OFFSETS_TOPIC
from harness.groups_fixtures import SETTINGS, await_coordinator
from harness.groups_members import (
    Consumer,
    Group,
    Member,
    classic_consumer,
    form,
    partitions,
    settle,
)
from harness.groups_offsets import Committed
from harness.kafka import Kafka
from harness.process import wait_for

RETENTION_SECONDS = 60
EXPIRY = {"offsets.retention.minutes": 1, "offsets.retention.check.interval.ms": 100}
# With --stand-in, Kafka's own turn would only repeat sapwood's.
KAFKA = pytest.param("kafka", marks=pytest.mark.sapwood_only)
# Kafka takes too long to start for its turn to be quick.
ON_BOTH_QUICK_ON_OURS = pytest.mark.parametrize(
    "start", [KAFKA, pytest.param("sapwood", marks=pytest.mark.quick)], indirect=True
)


@pytest.fixture
def start(request, sapwood_type, tmp_path):
    """Starts a broker, which lasts until the test ends."""
    broker_type = Kafka if request.param == "kafka" else sapwood_type
    with ExitStack() as brokers:
        yield lambda settings: brokers.enter_context(broker_type(tmp_path, settings))


@pytest.fixture
def new_group():
    with ExitStack() as groups:
        yield lambda broker: groups.enter_context(Group(broker))


def restart_after_kill(broker, *groups):
    broker.kill()
    broker.start()
    await_coordinator(broker)
    for group in groups:
        group.connection = group.connect()


@ON_BOTH_QUICK_ON_OURS
@pytest.mark.parametrize("trigger", ["find-coordinator", "metadata"])
def test_the_offsets_topic_appears_when_it_is_first_needed(start, trigger):
    with start({}).connect() as connection:
        absent = groups_admin.topics(connection, OFFSETS_TOPIC)[OFFSETS_TOPIC]
        assert (absent.error, absent.is_internal) == (Error.UNKNOWN_TOPIC_OR_PARTITION, True)
        assert groups_admin.try_list(connection) == (Error.NONE, {})
        assert groups_admin.topics(connection) == {}
        if trigger == "metadata":
            groups_admin.topics(connection, OFFSETS_TOPIC, create=True)
        else:
            groups_admin.find_coordinator(connection, "group")
        topic = wait_for("the topic", lambda: groups_admin.topics(connection).get(OFFSETS_TOPIC))
        assert (topic.is_internal, topic.partitions) == (True, 50)
        _, settings = admin.describe_configs(connection, (admin.TOPIC, OFFSETS_TOPIC))
        assert settings["cleanup.policy"].value == "compact"


@ON_BOTH_QUICK_ON_OURS
def test_a_new_group_waits_for_more_members(start, new_group):
    delay_ms = 1500
    await_coordinator(broker := start({"group.initial.rebalance.delay.ms": delay_ms}))
    group = new_group(broker)
    began = time.monotonic()
    held = [Member(group).start_join() for _ in range(2)]
    first, second = (join.answer() for join in held)
    assert time.monotonic() - began >= 0.99 * delay_ms / 1000
    assert first.generation == second.generation
    assert first.members.keys() | second.members.keys() == {first.member, second.member}


@ON_BOTH_QUICK_ON_OURS
def test_what_was_acknowledged_survives_a_kill(start, new_group):
    await_coordinator(broker := start(SETTINGS))
    topic, doomed = broker.create_topic(partitions=2), broker.create_topic()
    groups = classic, modern, simple, deleted = [new_group(broker) for _ in range(4)]

    form(leader := Member(classic), follower := Member(classic, "static"))
    resource = admin.GROUP, modern.name
    session = admin.SET, "consumer.session.timeout.ms", 59_000
    assert admin.edit_configs(modern.connection, resource, session).error == Error.NONE
    owner = Consumer(modern, [topic], instance="static", rack="rack").join()
    settle(partitions(topic, 2), owner)
    newcomer = Consumer(modern, [topic]).join()
    owner.await_partitions(1)
    newcomer.confirm()

    committed = Committed(7, "metadata", leader_epoch=3)
    everything = dict.fromkeys([(topic, 0), (topic, 1), (doomed, 0)], committed)
    for who in leader.who, owner.who, simple.outsider, deleted.outsider:
        assert set(offsets.commit(simple.connection, who, everything).values()) == {Error.NONE}
    assert offsets.delete(simple.connection, simple.name, (topic, 1))[0] == Error.NONE
    assert groups_admin.delete(deleted.connection, deleted.name) == {deleted.name: Error.NONE}
    assert admin.delete_topics(simple.connection, doomed) == [Error.NONE]
    wait_for("the offsets to go", lambda: all((doomed, 0) not in it.offsets() for it in groups))
    broker.create_topic(name=doomed)

    def snapshot():
        return (
            groups_admin.try_list(classic.connection),
            classic.describe(),
            modern.describe_consumers(),
            admin.describe_configs(modern.connection, resource),
            [offsets.fetch(it.connection, it.outsider) for it in groups],
        )

    before = snapshot()
    restart_after_kill(broker, *groups)
    assert snapshot() == before
    assert simple.offsets() == {(topic, 0): 7}
    assert leader.heartbeat() == follower.heartbeat() == Error.NONE
    # The revocation goes on from where it was.
    newcomer.confirm()
    assert newcomer.partitions == set()
    settle(partitions(topic, 2), owner, newcomer)


@ON_BOTH_QUICK_ON_OURS
def test_an_old_commits_own_retention_time_is_honoured(start, new_group):
    await_coordinator(broker := start(EXPIRY))
    topic, group = broker.create_topic(partitions=4), new_group(broker)
    assert group.commit(group.outsider, (topic, 0), version=2) == Error.NONE
    began = time.monotonic()
    for index, version in enumerate([2, 3, 4], start=1):
        brief = {(topic, index): Committed(1)}
        errors = offsets.commit(
            group.connection, group.outsider, brief, retention_ms=500, version=version
        )
        assert errors == {(topic, index): Error.NONE}
    wait_for("the offsets to expire", lambda: len(group.offsets()) <= 1)
    assert time.monotonic() - began >= 0.49
    assert group.offsets().keys() == {(topic, 0)}


@pytest.mark.parametrize("start", [KAFKA, "sapwood"], indirect=True)
def test_offsets_expire_once_nobody_reads_their_topic(start, new_group):
    await_coordinator(broker := start(SETTINGS | EXPIRY))
    read, unread = (broker.create_topic(), 0), (broker.create_topic(), 0)
    groups = simple, classic, opaque, emptied, modern = [new_group(broker) for _ in range(5)]
    members = classic_consumer(classic, read[0]), Member(opaque), Member(emptied)
    for member in members:
        # A sweep may remove an empty group between a later version's two joins.
        member.join(version=3)
        member.sync()
    settle([read], consumer := Consumer(modern, [read[0]]).join())
    for who in simple.outsider, consumer.who, *(member.who for member in members):
        assert simple.commit(who, read) == simple.commit(who, unread) == Error.NONE

    def kept_at(moment):
        while time.monotonic() < moment:
            consumer.confirm()
            time.sleep(0.5)
        return [set(group.offsets()) for group in groups]

    began, both = time.monotonic(), {read, unread}
    assert kept_at(began + RETENTION_SECONDS - 15) == [both] * len(groups)
    # From here this group's offsets have a whole retention period again.
    members[-1].leave()
    assert kept_at(began + RETENTION_SECONDS + 10) == [set(), {read}, both, both, {read}]
    assert simple.listed() is None
    wait_for("the emptied group to go", lambda: emptied.listed() is None)
    assert emptied.offsets() == {}

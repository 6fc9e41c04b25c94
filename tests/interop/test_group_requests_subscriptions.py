"""What a KIP-848 member is assigned follows its subscription, its assignor and the topics."""

import pytest

from harness import admin
from harness.broker import fresh_topic_name
from harness.errors import Error
from harness.groups_admin import OFFSETS_TOPIC
from harness.groups_fixtures import ON_GROUP_BROKERS
from harness.groups_members import Consumer, partitions, settle
from harness.process import wait_for

pytest_plugins = ["harness.groups_fixtures"]
pytestmark = ON_GROUP_BROKERS


@pytest.mark.quick
@pytest.mark.parametrize(
    ("assignor", "used", "sizes"),
    [(None, "uniform", [3, 3]), ("uniform", "uniform", [3, 3]), ("range", "range", [2, 4])],
    ids=["default", "uniform", "range"],
)
def test_uniform_evens_out_partitions_and_range_pairs_them(broker, group, assignor, used, sizes):
    left, right = (broker.create_topic(partitions=3) for _ in range(2))
    members = [Consumer(group, [left, right], assignor=assignor).join() for _ in range(2)]
    settle(partitions(left, 3) | partitions(right, 3), *members)
    assert group.describe_consumers().assignor == used
    assert sorted(len(member.partitions) for member in members) == sizes
    if used == "range":
        for member in members:
            lefts, rights = member.assignment.values()
            assert lefts == rights
            assert lefts in ({0, 1}, {2})


@pytest.mark.quick
def test_the_assignor_that_most_members_name_is_used(group):
    members = [
        Consumer(group, ["absent"], assignor=it).join() for it in ("uniform", "range", "range")
    ]
    settle([], *members)
    assert group.describe_consumers().assignor == "range"


@pytest.mark.quick
def test_uniform_moves_no_more_partitions_than_it_must(broker, group):
    topic = broker.create_topic(partitions=6)
    members = [Consumer(group, [topic]).join() for _ in range(2)]
    settle(partitions(topic, 6), *members)
    before = [member.partitions for member in members]
    settle(partitions(topic, 6), *members, Consumer(group, [topic]).join())
    for member, had in zip(members, before, strict=True):
        assert len(member.partitions) == 2
        assert member.partitions < had


@pytest.mark.quick
@pytest.mark.parametrize("assignor", ["uniform", "range"])
def test_a_member_gets_only_what_it_subscribes_to(broker, group, assignor):
    left, right = (broker.create_topic(partitions=2) for _ in range(2))
    one, other = (Consumer(group, [it], assignor=assignor).join() for it in (left, right))
    everything = partitions(left, 2) | partitions(right, 2)
    settle(everything, one, other)
    assert one.partitions == partitions(left, 2)
    one.heartbeat(topics=[right])
    other.heartbeat(topics=[left])
    settle(everything, one, other)
    assert one.partitions == partitions(right, 2)
    one.heartbeat(topics=[])
    settle(partitions(left, 2), one, other)


@pytest.mark.quick
def test_an_assignment_follows_a_topics_creation_growth_and_deletion(broker, group):
    topic = fresh_topic_name()
    settle([], consumer := Consumer(group, [topic]).join())
    broker.create_topic(name=topic)
    settle(partitions(topic, 1), consumer)
    assert admin.create_partitions(group.connection, topic, 3).error == Error.NONE
    settle(partitions(topic, 3), consumer)
    assert admin.delete_topics(group.connection, topic) == [Error.NONE]
    settle([], consumer)


@pytest.mark.quick
def test_a_topic_replaced_between_two_heartbeats_is_assigned_under_its_new_id(broker, group):
    topic = broker.create_topic()
    settle(partitions(topic, 1), consumer := Consumer(group, [topic]).join())
    (old_id,) = consumer.assignment
    assert admin.delete_topics(group.connection, topic) == [Error.NONE]
    broker.create_topic(name=topic)
    wait_for("a new id", lambda: consumer.confirm() and consumer.assignment.keys() - {old_id})
    assert old_id not in consumer.assignment
    assert consumer.partitions == partitions(topic, 1)


@pytest.mark.quick
def test_a_pattern_matches_whole_names_and_adds_to_the_named_topics(broker, group):
    stem = f"{group.name}-"
    first, second, *_ = (
        broker.create_topic(name=name)
        for name in (f"{stem}1", f"{stem}22", f"{stem}1x", f"x{stem}1", f"{stem}22x")
    )
    named = broker.create_topic()
    # Anchors that were merely put around this would leave each branch open at one end.
    pattern = rf"{stem}1|{stem}\d{{2}}"
    consumer = Consumer(group, [named], pattern).join()
    settle([(first, 0), (second, 0), (named, 0)], consumer)
    described = group.describe_consumers().members[consumer.id]
    assert (described.topics, described.pattern) == ([named], pattern)
    consumer.heartbeat(pattern="")
    settle([(named, 0)], consumer)


@pytest.mark.quick
def test_a_pattern_matches_an_internal_topic(group):
    settle(partitions(OFFSETS_TOPIC, 50), Consumer(group, pattern="__consumer.*").join())


# Not quick: Kafka resolves a group's patterns at most once in ten seconds.
def test_a_pattern_finds_a_new_topic(broker, group):
    old = broker.create_topic(name=f"{group.name}-old")
    settle([(old, 0)], consumer := Consumer(group, pattern=f"{group.name}-.*").join())
    new = broker.create_topic(name=f"{group.name}-new")
    settle([(old, 0), (new, 0)], consumer)

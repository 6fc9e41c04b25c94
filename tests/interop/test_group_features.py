"""Cooperative rebalancing, static members, KIP-848's options, and a change of protocol."""

from contextlib import ExitStack

import pytest

from harness.clients import CONFLUENT_KAFKA, JAVA
from harness.live_group import CLASSIC, CONSUMER, LiveGroup

STRATEGY = "partition.assignment.strategy"
JAVA_COOPERATIVE = {STRATEGY: "org.apache.kafka.clients.consumer.CooperativeStickyAssignor"}
# By default Java forgets its metadata while no broker answers, and a leader then rejoins.
KEEP_METADATA = {"metadata.recovery.strategy": "none"}
PROTOCOLS = {"classic": CLASSIC, "consumer": CONSUMER}

each_client = pytest.mark.parametrize("client", [JAVA, CONFLUENT_KAFKA], ids=lambda it: it.name)


@pytest.mark.parametrize(
    ("client", "settings"),
    [
        pytest.param(JAVA, JAVA_COOPERATIVE, id="java"),
        pytest.param(CONFLUENT_KAFKA, {STRATEGY: "cooperative-sticky"}, id="confluent-kafka"),
    ],
)
def test_a_cooperative_member_gives_up_only_what_moves(sapwood, client, settings):
    with LiveGroup(sapwood, client, settings) as group:
        group.add_topic()
        first = group.join()
        group.settle()
        second = group.join()
        group.settle()
        assert group.describe().assignor == "cooperative-sticky"
        assert first.revoked() == second.owned
        assert len(second.owned) == 3

        group.leave(first)
        group.settle()
        assert second.revoked() == set()
        assert group.repeated() == set()


@each_client
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_static_member_restarts_without_a_rebalance(sapwood, client, protocol):
    with LiveGroup(sapwood, client, PROTOCOLS[protocol]) as group:
        group.add_topic()
        for instance in "ash", "birch":
            group.join({"group.instance.id": instance})
            group.settle()

        # In a classic group the first is the leader, whose return takes a path of its own.
        for instance in "ash", "birch":
            leaver, other = group.members
            changes, before = other.changes[:], group.describe()
            group.leave(leaver)
            assert group.describe() == before
            group.join({"group.instance.id": instance})
            group.settle()
            assert other.changes == changes
            assert len(group.describe().member_ids - before.member_ids) == 1
        assert group.repeated() == set()


def test_stable_groups_carry_on_through_a_broker_restart(sapwood_type, tmp_path):
    with sapwood_type(tmp_path) as broker, ExitStack() as stack:
        groups = {
            (client.name, protocol): stack.enter_context(
                LiveGroup(broker, client, {**settings, **KEEP_METADATA})
            )
            for client in (JAVA, CONFLUENT_KAFKA)
            for protocol, settings in PROTOCOLS.items()
        }

        def histories():
            for group in groups.values():
                group.settle()
                # The broker takes a commit only from a member of the current generation or epoch.
                group.await_commits()
            return {
                key: (group.describe(), [member.changes[:] for member in group.members])
                for key, group in groups.items()
            }

        for group in groups.values():
            group.add_topic()
            group.join()
            group.join()
        before = histories()
        broker.kill()
        broker.start()
        assert histories() == before
        assert not any(group.repeated() for group in groups.values())


@each_client
def test_the_range_assignor_keeps_like_numbered_partitions_together(sapwood, client):
    with LiveGroup(sapwood, client, {**CONSUMER, "group.remote.assignor": "range"}) as group:
        topics = [group.add_topic(partitions=3) for _ in range(2)]
        for _ in range(2):
            group.join(topic=group.topic_pattern)
            group.settle()

        assert group.describe().assignor == "range"
        # The default assignor would give each member three.
        assert {member.owned for member in group.members} == {
            frozenset(f"{topic}-{index}" for topic in topics for index in indexes)
            for indexes in ([0, 1], [2])
        }
        assert group.repeated() == set()


@each_client
def test_a_pattern_picks_up_a_later_topic(sapwood, client):
    with LiveGroup(sapwood, client, CONSUMER) as group:
        topic = group.add_topic(partitions=1)
        member = group.join(topic=group.topic_pattern)
        group.settle()

        # A pattern must match the whole name.
        sapwood.create_topic(name=f"{topic}.not")
        later = group.add_topic(partitions=2)
        group.settle()
        assert member.owned == {f"{topic}-0", f"{later}-0", f"{later}-1"}
        assert group.repeated() == set()


def test_a_live_group_moves_to_the_consumer_protocol_and_back(sapwood):
    with LiveGroup(sapwood, JAVA) as group:
        group.add_topic()
        types = []

        def settle():
            group.settle()
            types.append(group.describe().type)

        group.join()
        group.join()
        settle()
        for protocol in CONSUMER, CONSUMER, CLASSIC, CLASSIC:
            group.leave(group.members[0])
            settle()
            group.join(protocol)
            settle()

        # From the first KIP-848 member's joining until the last one's leaving.
        assert types == ["classic"] * 2 + ["consumer"] * 5 + ["classic"] * 2
        assert group.repeated() == set()

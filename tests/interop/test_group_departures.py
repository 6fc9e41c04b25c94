"""Where sapwood's groups differ from Kafka's on purpose."""

import pytest

from harness import admin, groups_admin
from harness.errors import Error
from harness.groups_admin import OFFSETS_TOPIC
from harness.groups_consumer import encode_subscription
from harness.groups_fixtures import HEARTBEAT_MS, SETTINGS
from harness.groups_members import (
    Consumer,
    Group,
    Member,
    form,
    partitions,
    settle,
)
from harness.sapwood import Sapwood

pytest_plugins = ["harness.groups_fixtures"]
pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]


@pytest.fixture
def broker(group_sapwood):
    return group_sapwood


def test_a_member_that_waits_for_a_partition_is_told_to_ask_again_sooner(broker, group):
    topic = broker.create_topic(partitions=2)
    settle(partitions(topic, 2), owner := Consumer(group, [topic]).join())
    newcomer = Consumer(group, [topic])
    assert newcomer.try_join().interval_ms == newcomer.confirm().interval_ms == HEARTBEAT_MS // 10
    settle(partitions(topic, 2), owner, newcomer)
    assert owner.confirm().interval_ms == newcomer.confirm().interval_ms == HEARTBEAT_MS


def test_each_change_is_assigned_at_the_next_heartbeat(broker, group):
    topic = broker.create_topic(partitions=3)
    first = Consumer(group, [topic]).join()
    assert len(first.partitions) == 3
    for share in 2, 1:
        Consumer(group, [topic]).join()
        first.confirm()
        assert len(first.partitions) == share


def test_the_offsets_topic_is_neither_deleted_nor_grown(group):
    assert admin.delete_topics(group.connection, OFFSETS_TOPIC) == [Error.INVALID_TOPIC]
    grown = admin.create_partitions(group.connection, OFFSETS_TOPIC, 51)
    assert grown.error == Error.INVALID_TOPIC
    assert groups_admin.topics(group.connection)[OFFSETS_TOPIC].partitions == 50


def test_a_join_over_a_mebibyte_is_refused_and_disturbs_nobody(group):
    form(leader := Member(group))
    giant = Member(group, protocols={"plain": bytes((1 << 20) + 1)})
    assert giant.send_join(3).answer().error == Error.MESSAGE_TOO_LARGE
    assert leader.heartbeat() == Error.NONE
    leader.leave()
    large = Member(group, protocols={"plain": bytes(1_000_000)})
    assert large.join().members == {large.id: (None, large.protocols["plain"])}
    large.leave()


def test_a_group_has_two_settings(group):
    resource = admin.GROUP, group.name
    _, settings = admin.describe_configs(group.connection, resource)
    assert settings.keys() == {"consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"}
    edit = admin.SET, "consumer.assignment.interval.ms", 0
    assert admin.edit_configs(group.connection, resource, edit).error == Error.INVALID_CONFIG


def test_a_static_member_that_returns_with_other_topics_starts_a_rebalance(group):
    def static(*topics):
        return Member(group, "static", "consumer", {"range": encode_subscription(topics)})

    form(old := static("ash", "birch"))
    assert static("birch", "ash").join().generation == old.who.generation
    assert static("ash", "cedar").join().generation == old.who.generation + 1


def test_the_coordinator_answers_its_first_request_and_the_first_after_a_kill(tmp_path):
    with Sapwood(tmp_path, SETTINGS) as broker:
        partition = broker.create_topic(), 0
        with Group(broker) as group:
            found = groups_admin.find_coordinator(group.connection, group.name)
            assert found == (Error.NONE, broker.port)
            assert group.commit(group.outsider, partition, 7) == Error.NONE
        broker.kill()
        broker.start()
        with Group(broker, group.name) as group:
            assert group.offsets() == {partition: 7}

"""Groups are described, listed and deleted as in Kafka."""

import pytest

from harness import groups_admin as admin
from harness import groups_consumer
from harness import groups_offsets as offsets
from harness.errors import Error
from harness.groups_admin import OPERATIONS_OMITTED, Described, DescribedMember, Listed
from harness.groups_consumer import CONSUMER, UNKNOWN, DescribedConsumer, DescribedConsumers
from harness.groups_fixtures import ON_GROUP_BROKERS
from harness.groups_members import (
    Consumer,
    Group,
    Member,
    classic_consumer,
    form,
    gather,
    partitions,
    settle,
)
from harness.wire import CLIENT_ID, HOST

pytest_plugins = ["harness.groups_fixtures"]
pytestmark = [pytest.mark.quick, ON_GROUP_BROKERS]

CLIENT = CLIENT_ID, f"/{HOST}"
# Read, delete, describe, describe configs and alter configs.
ALL_OPERATIONS = sum(1 << operation for operation in (3, 6, 8, 10, 11))


@pytest.mark.parametrize("version", range(7))
def test_a_stable_group_is_described_in_each_version(group, version):
    form(member := Member(group, "static"))
    instance = "static" if version >= 4 else None
    assert admin.describe(group.connection, group.name, version=version) == Described(
        error=Error.NONE,
        message=None,
        group=group.name,
        state="Stable",
        protocol_type="connect",
        protocol="plain",
        members={
            member.id: DescribedMember(instance, *CLIENT, member.protocols["plain"], member.share)
        },
        operations=OPERATIONS_OMITTED,
    )


def test_a_group_that_is_not_stable_shows_no_protocol_and_no_metadata(group):
    def described():
        it = group.describe()
        assert (it.error, it.protocol_type, it.protocol) == (Error.NONE, "connect", "")
        assert group.listed() == Listed("connect", it.state, "classic")
        return it.state, it.members

    bare = DescribedMember(None, *CLIENT, b"", b"")
    gather(leader := Member(group), follower := Member(group))
    assert described() == ("CompletingRebalance", {leader.id: bare, follower.id: bare})
    follower.leave()
    assert described() == ("PreparingRebalance", {leader.id: bare})
    leader.leave()
    assert described() == ("Empty", {})


@pytest.mark.parametrize("version", range(2))
def test_a_consumer_group_is_described_in_each_version(broker, group, version):
    topic = broker.create_topic(partitions=2)
    consumer = Consumer(group, [topic, "absent"], instance="static", rack="rack").join()
    settle(owned := partitions(topic, 2), consumer)
    member = DescribedConsumer(
        "static",
        "rack",
        consumer.epoch,
        *CLIENT,
        topics=["absent", topic],
        pattern="",
        assignment=owned,
        target=owned,
        type=CONSUMER if version >= 1 else UNKNOWN,
    )
    described = groups_consumer.describe(group.connection, group.name, version=version)
    assert described == DescribedConsumers(
        error=Error.NONE,
        message=None,
        group=group.name,
        state="Stable",
        epoch=consumer.epoch,
        assignment_epoch=consumer.epoch,
        assignor="uniform",
        members={consumer.id: member},
        operations=OPERATIONS_OMITTED,
    )
    consumer.leave()
    described = group.describe_consumers()
    assert (described.error, described.state, described.members) == (Error.NONE, "Empty", {})


def test_everyone_may_do_everything_to_a_group(group):
    form(member := Member(group))
    described = admin.describe(group.connection, group.name, operations=True)
    assert described.operations == ALL_OPERATIONS
    member.leave()
    Consumer(group, ["absent"]).join()
    described = groups_consumer.describe(group.connection, group.name, operations=True)
    assert described.operations == ALL_OPERATIONS


@pytest.mark.parametrize("exists", [False, True], ids=["unknown", "consumer"])
def test_describe_groups_calls_what_is_not_a_classic_group_dead(group, exists):
    if exists:
        Consumer(group, ["absent"]).join()
    dead = Described(Error.NONE, None, group.name, "Dead", "", "", {}, OPERATIONS_OMITTED)
    assert admin.describe(group.connection, group.name, version=5) == dead
    described = group.describe()
    assert described._replace(message=None) == dead._replace(error=Error.GROUP_ID_NOT_FOUND)
    assert group.name in described.message


@pytest.mark.parametrize("exists", [False, True], ids=["unknown", "classic"])
def test_consumer_group_describe_does_not_find_what_is_not_a_consumer_group(group, exists):
    if exists:
        form(classic_consumer(group, "absent"))
    described = group.describe_consumers()
    assert (described.error, described.group) == (Error.GROUP_ID_NOT_FOUND, group.name)
    assert described.members == {}
    assert group.name in described.message


def test_two_requests_refuse_an_empty_group_id(group):
    assert groups_consumer.describe(group.connection, "").error == Error.INVALID_GROUP_ID
    assert offsets.delete(group.connection, "", ("absent", 0)) == (Error.INVALID_GROUP_ID, {})


@pytest.mark.parametrize("version", range(6))
def test_a_group_is_listed_in_each_version(group, version):
    form(Member(group))
    error, groups = admin.try_list(group.connection, version=version)
    state, type_ = "Stable" if version >= 4 else None, "classic" if version >= 5 else None
    assert (error, groups[group.name]) == (Error.NONE, Listed("connect", state, type_))


def test_a_list_is_filtered_by_state_and_type(broker, group):
    with Group(broker) as simple, Group(broker) as modern:
        form(Member(group))
        assert simple.commit(simple.outsider, (broker.create_topic(), 0)) == Error.NONE
        settle([], Consumer(modern, ["absent"]).join())
        assert simple.listed() == Listed("", "Empty", "classic")
        assert modern.listed() == Listed("consumer", "Stable", "consumer")

    def listed(**filters):
        error, groups = admin.try_list(group.connection, **filters)
        assert error == Error.NONE
        return [it for it in (group, simple, modern) if it.name in groups]

    assert listed() == listed(states=["Empty", "Stable"]) == [group, simple, modern]
    assert listed(states=["Stable"]) == listed(states=[" sTABLE "]) == [group, modern]
    assert listed(types=["classic"]) == [group, simple]
    assert listed(types=["CONSUMER"]) == listed(types=["unheard of", "consumer"]) == [modern]
    assert listed(states=["Stable"], types=["classic"]) == [group]
    assert listed(states=["unheard of"]) == listed(types=["unheard of"]) == []


def classic_member(group, topic):
    form(member := classic_consumer(group, topic))
    return member


def consumer_member(group, topic):
    settle(partitions(topic, 1), member := Consumer(group, [topic]).join())
    return member


@pytest.mark.parametrize("version", range(3))
@pytest.mark.parametrize("subscribe", [classic_member, consumer_member])
def test_only_an_empty_group_is_deleted_and_its_offsets_with_it(broker, group, subscribe, version):
    def delete():
        errors = admin.delete(group.connection, group.name, "never made", version=version)
        assert errors.pop("never made") == Error.GROUP_ID_NOT_FOUND
        return errors[group.name]

    topic = broker.create_topic()
    member = subscribe(group, topic)
    assert group.commit(member.who, (topic, 0), 7) == Error.NONE
    assert delete() == Error.NON_EMPTY_GROUP
    member.leave()
    assert group.offsets() == {(topic, 0): 7}
    assert delete() == Error.NONE
    assert (group.listed(), group.offsets()) == (None, {})
    assert delete() == Error.GROUP_ID_NOT_FOUND
    subscribe(group, topic)
    assert group.offsets() == {}


@pytest.mark.parametrize("subscribe", [classic_member, consumer_member])
def test_offsets_are_deleted_unless_a_member_subscribes_to_their_topic(broker, group, subscribe):
    read, other = broker.create_topic(), broker.create_topic(partitions=3)
    member = subscribe(group, read)
    for partition in (read, 0), (other, 0), (other, 1):
        assert group.commit(member.who, partition) == Error.NONE
    expected = {
        (read, 0): Error.GROUP_SUBSCRIBED_TO_TOPIC,
        (other, 0): Error.NONE,
        (other, 2): Error.NONE,
        (other, 3): Error.UNKNOWN_TOPIC_OR_PARTITION,
        ("absent", 0): Error.UNKNOWN_TOPIC_OR_PARTITION,
    }
    assert offsets.delete(group.connection, group.name, *expected) == (Error.NONE, expected)
    assert group.offsets().keys() == {(read, 0), (other, 1)}
    member.leave()
    deleted = offsets.delete(group.connection, group.name, (read, 0))
    assert deleted == (Error.NONE, {(read, 0): Error.NONE})
    assert group.offsets().keys() == {(other, 1)}


def test_a_pattern_protects_its_topics_offsets(broker, group):
    partition = broker.create_topic(), 0
    settle([partition], Consumer(group, pattern=partition[0]).join())
    refused = offsets.delete(group.connection, group.name, partition)
    assert refused == (Error.NONE, {partition: Error.GROUP_SUBSCRIBED_TO_TOPIC})


def test_an_unreadable_subscription_protects_every_offset(broker, group):
    partition = broker.create_topic(), 0
    form(Member(group, protocol_type="consumer", protocols={"range": b"?"}))
    refused = offsets.delete(group.connection, group.name, partition)
    assert refused == (Error.NONE, {partition: Error.GROUP_SUBSCRIBED_TO_TOPIC})


def test_no_offset_is_deleted_from_an_unknown_group_or_a_live_one_of_non_consumers(broker, group):
    partition = broker.create_topic(), 0
    assert offsets.delete(group.connection, group.name, partition) == (Error.GROUP_ID_NOT_FOUND, {})
    form(member := Member(group))
    assert group.commit(member.who, partition, 7) == Error.NONE
    assert offsets.delete(group.connection, group.name, partition) == (Error.NON_EMPTY_GROUP, {})
    assert group.offsets() == {partition: 7}

"""Offsets are committed and fetched as in Kafka."""

import pytest

from harness import admin, groups_admin
from harness import groups_offsets as offsets
from harness.errors import Error
from harness.groups_classic import Identity
from harness.groups_fixtures import ON_GROUP_BROKERS
from harness.groups_members import Group, Member, form
from harness.groups_offsets import NO_OFFSET, Committed
from harness.process import wait_for

pytest_plugins = ["harness.groups_fixtures"]
pytestmark = [pytest.mark.quick, ON_GROUP_BROKERS]

MAX_METADATA = 4096
METADATA = {
    "null": (None, Error.NONE),
    "longest": ("x" * MAX_METADATA, Error.NONE),
    "too-long": ("x" * (MAX_METADATA + 1), Error.OFFSET_METADATA_TOO_LARGE),
    # The limit is in UTF-16 units, whatever its setting's name says.
    "longest-in-two-bytes": ("é" * MAX_METADATA, Error.NONE),
    "too-long-in-pairs": ("🌳" * (MAX_METADATA // 2 + 1), Error.OFFSET_METADATA_TOO_LARGE),
}


@pytest.fixture
def topic(broker):
    return broker.create_topic(partitions=2)


def commit(group, committed, version=9):
    return offsets.commit(group.connection, group.outsider, committed, version=version)


def fetch(group, partitions=None, version=9):
    error, found = offsets.fetch(group.connection, group.outsider, partitions, version=version)
    assert error == Error.NONE
    return found


@pytest.mark.parametrize("version", range(2, 10))
def test_what_each_version_commits_every_version_fetches(group, topic, version):
    committed = Committed(2**40, "métadonnées", leader_epoch=7)
    assert commit(group, {(topic, 1): committed}, version) == {(topic, 1): Error.NONE}
    for fetch_version in range(1, 10):
        has_epoch = version >= 6 and fetch_version >= 5
        expected = {(topic, 1): committed if has_epoch else committed._replace(leader_epoch=-1)}
        found = fetch(group, [(topic, 0), (topic, 1)], fetch_version)
        assert found == {(topic, 0): NO_OFFSET, **expected}
        if fetch_version >= 2:
            assert fetch(group, None, fetch_version) == expected


def test_the_last_commit_wins_whatever_its_offset(group, topic):
    for committed in Committed(9, "first", 3), Committed(2), Committed(-5), Committed(2**63 - 1):
        assert commit(group, {(topic, 0): committed}) == {(topic, 0): Error.NONE}
        assert fetch(group) == {(topic, 0): committed}


@pytest.mark.parametrize(("metadata", "error"), METADATA.values(), ids=METADATA)
def test_metadata_is_judged_for_each_partition(group, topic, metadata, error):
    errors = commit(group, {(topic, 0): Committed(1, metadata), (topic, 1): Committed(2)})
    assert errors == {(topic, 0): error, (topic, 1): Error.NONE}
    assert fetch(group, errors) == {
        (topic, 0): NO_OFFSET if error else Committed(1, metadata or ""),
        (topic, 1): Committed(2),
    }


@pytest.mark.parametrize("version", [2, 9])
def test_an_unknown_partition_takes_no_offset_and_is_fetched_without_error(group, topic, version):
    unknown = [(topic, 2), (topic, -1), ("absent", 0), ("not a name", 0)]
    errors = commit(group, dict.fromkeys([*unknown, (topic, 0)], Committed(1)), version)
    assert errors.pop((topic, 0)) == Error.NONE
    assert errors == dict.fromkeys(unknown, Error.UNKNOWN_TOPIC_OR_PARTITION)
    assert fetch(group, unknown, version) == dict.fromkeys(unknown, NO_OFFSET)
    assert group.offsets() == {(topic, 0): 1}


def test_no_group_is_made_by_a_fetch_or_by_a_commit_that_stores_nothing(group, topic):
    assert fetch(group) == {}
    assert fetch(group, [(topic, 0)]) == {(topic, 0): NO_OFFSET}
    assert commit(group, {}) == {}
    assert group.commit(group.outsider, ("absent", 0)) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert group.listed() is None


@pytest.mark.parametrize(
    ("version", "error"), [(8, Error.ILLEGAL_GENERATION), (9, Error.GROUP_ID_NOT_FOUND)]
)
def test_a_commit_with_a_generation_makes_no_group(group, topic, version, error):
    who = Identity(group.name, "member", 0)
    committed = {(topic, 0): Committed(1), ("absent", 0): Committed(1)}
    assert offsets.commit(group.connection, who, committed, version=version) == {
        (topic, 0): error,
        ("absent", 0): Error.UNKNOWN_TOPIC_OR_PARTITION,
    }
    assert group.listed() is None


def test_an_outsider_commits_only_while_the_group_is_empty_but_always_fetches(group, topic):
    assert group.commit(group.outsider, (topic, 0), 1) == Error.NONE
    form(member := Member(group))
    assert group.commit(group.outsider, (topic, 0), 2) == Error.UNKNOWN_MEMBER_ID
    stranger = Identity(group.name, "stranger", 99)
    assert offsets.fetch(group.connection, stranger) == (Error.NONE, {(topic, 0): Committed(1)})
    member.leave()
    assert group.commit(group.outsider, (topic, 0), 3) == Error.NONE
    assert group.offsets() == {(topic, 0): 3}


def test_the_empty_group_id_can_hold_offsets(group, topic):
    assert group.commit(Identity(""), (topic, 0), 7) == Error.NONE
    assert offsets.stored(group.connection, "") == {(topic, 0): 7}
    assert groups_admin.describe(group.connection, "").state == "Empty"
    assert groups_admin.delete(group.connection, "") == {"": Error.NONE}
    assert offsets.stored(group.connection, "") == {}


@pytest.mark.parametrize("version", [8, 9])
def test_several_groups_are_fetched_at_once(broker, group, topic, version):
    with Group(broker) as some, Group(broker) as none:
        for offset, it in enumerate([group, some, none]):
            commit(it, {(topic, 0): Committed(offset), (topic, 1): Committed(offset)})
    wanted = {
        group.outsider: None,
        some.outsider: [(topic, 1)],
        none.outsider: [],
        Identity("never made"): [(topic, 0)],
    }
    assert offsets.fetch_groups(group.connection, wanted, version=version) == {
        group.name: (Error.NONE, {(topic, 0): Committed(0), (topic, 1): Committed(0)}),
        some.name: (Error.NONE, {(topic, 1): Committed(1)}),
        none.name: (Error.NONE, {}),
        "never made": (Error.NONE, {(topic, 0): NO_OFFSET}),
    }


def test_offsets_go_with_their_topic_and_do_not_return_for_a_namesake(broker, group, topic):
    kept = broker.create_topic(), 0
    commit(group, {(topic, 0): Committed(1), (topic, 1): Committed(2), kept: Committed(3)})
    assert admin.delete_topics(group.connection, topic) == [Error.NONE]
    wait_for("the offsets to go", lambda: group.offsets() == {kept: 3})
    broker.create_topic(name=topic, partitions=2)
    assert fetch(group, [(topic, 0)]) == {(topic, 0): NO_OFFSET}
    assert group.commit(group.outsider, (topic, 1), 4) == Error.NONE
    assert group.offsets() == {kept: 3, (topic, 1): 4}

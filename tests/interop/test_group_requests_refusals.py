"""A bad request to a classic group gets Kafka's code, and disturbs no member."""

import pytest

from harness import groups_classic as classic
from harness.errors import Error
from harness.groups_fixtures import MAX_MEMBERS, MIN_SESSION_MS, ON_GROUP_BROKERS
from harness.groups_members import Member, form, gather

pytest_plugins = ["harness.groups_fixtures"]
pytestmark = [pytest.mark.quick, ON_GROUP_BROKERS]

MAX_SESSION_MS = 1_800_000
BAD_JOINS = {
    "short-session": ({"session_ms": MIN_SESSION_MS - 1}, Error.INVALID_SESSION_TIMEOUT),
    "long-session": ({"session_ms": MAX_SESSION_MS + 1}, Error.INVALID_SESSION_TIMEOUT),
    "no-type": ({"protocol_type": ""}, Error.INCONSISTENT_GROUP_PROTOCOL),
    "other-type": ({"protocol_type": "consumer"}, Error.INCONSISTENT_GROUP_PROTOCOL),
    "no-protocol": ({"protocols": {}}, Error.INCONSISTENT_GROUP_PROTOCOL),
    "other-protocol": ({"protocols": {"other": b""}}, Error.INCONSISTENT_GROUP_PROTOCOL),
}
BAD_IDENTITIES = {
    "unknown-member": ({"member": "stranger"}, Error.UNKNOWN_MEMBER_ID),
    "no-member": ({"member": "", "generation": -1}, Error.UNKNOWN_MEMBER_ID),
    "unknown-instance": ({"instance": "stranger"}, Error.UNKNOWN_MEMBER_ID),
    "others-instance": ({"instance": "static"}, Error.FENCED_INSTANCE_ID),
    "past-generation": ({"generation": 0}, Error.ILLEGAL_GENERATION),
    "future-generation": ({"generation": 99}, Error.ILLEGAL_GENERATION),
    "no-generation": ({"generation": -1}, Error.ILLEGAL_GENERATION),
}


@pytest.fixture
def leader(group):
    """Of a stable group, which must be the same after the test."""
    form(leader := Member(group), follower := Member(group, "static"))
    before = group.describe()
    yield leader
    assert group.describe() == before
    assert leader.heartbeat() == follower.heartbeat() == Error.NONE


def sync(group, who, protocol_type="connect", protocol="plain"):
    return classic.sync(group.connection, who, {}, protocol_type, protocol).answer()


@pytest.mark.parametrize(("fields", "error"), BAD_JOINS.values(), ids=BAD_JOINS)
def test_a_bad_join(group, leader, fields, error):
    newcomer, returning = Member(group, **fields), Member(group, **fields)
    returning.who = leader.who
    for member in newcomer, returning, Member(group, "static", **fields):
        assert member.send_join().answer() == (error, -1, None, None, "", False, member.id, {})
    # The protocol cannot be null before version 7.
    assert newcomer.send_join(3).answer() == (error, -1, None, "", "", False, "", {})


@pytest.mark.parametrize("case", ["no-type", "no-protocol"])
def test_a_first_member_needs_a_protocol(group, case):
    fields, error = BAD_JOINS[case]
    assert Member(group, **fields).send_join().answer().error == error


def test_the_bounds_on_a_session_are_inclusive(group):
    for session_ms in MIN_SESSION_MS, MAX_SESSION_MS:
        joined = Member(group, session_ms=session_ms).send_join().answer()
        assert joined.error == Error.MEMBER_ID_REQUIRED


def test_a_protocol_must_be_shared_with_every_member(group):
    form(Member(group, protocols={"a": b"", "b": b""}), Member(group, protocols={"a": b""}))
    joined = Member(group, protocols={"b": b""}).send_join().answer()
    assert joined.error == Error.INCONSISTENT_GROUP_PROTOCOL


def test_a_member_id_cannot_be_made_up(group, leader):
    stranger = Member(group)
    stranger.who = stranger.who._replace(member="stranger")
    assert stranger.send_join().answer().error == Error.UNKNOWN_MEMBER_ID
    for version, answer in [
        (2, (Error.UNKNOWN_MEMBER_ID, [])),
        (3, (Error.NONE, [Error.UNKNOWN_MEMBER_ID])),
    ]:
        assert classic.leave(group.connection, stranger.who, version=version) == answer


@pytest.mark.parametrize(("fields", "error"), BAD_IDENTITIES.values(), ids=BAD_IDENTITIES)
def test_a_bad_identity(broker, group, leader, fields, error):
    who, partition = leader.who._replace(**fields), (broker.create_topic(), 0)
    assert classic.heartbeat(group.connection, who) == error
    assert sync(group, who) == (error, None, None, b"")
    assert group.commit(who, partition) == group.commit(who, partition, version=7) == error
    assert group.offsets() == {}


@pytest.mark.parametrize(
    "protocol", [("other", "plain"), ("connect", "other"), (None, "plain"), ("connect", None)]
)
def test_a_sync_must_name_the_groups_protocol(group, leader, protocol):
    assert sync(group, leader.who, *protocol).error == Error.INCONSISTENT_GROUP_PROTOCOL


@pytest.mark.parametrize(
    ("name", "error", "left"),
    [
        ("", Error.INVALID_GROUP_ID, (Error.INVALID_GROUP_ID, [])),
        ("unknown", Error.UNKNOWN_MEMBER_ID, (Error.NONE, [Error.UNKNOWN_MEMBER_ID])),
    ],
    ids=["empty", "unknown"],
)
def test_a_bad_group_id(group, name, error, left):
    member = Member(group)
    member.who = classic.Identity(name, "member", 1)
    assert member.heartbeat() == sync(group, member.who).error == error
    assert classic.leave(group.connection, member.who) == left
    assert member.send_join().answer().error == error


def test_a_full_group_refuses_a_newcomer_but_not_a_member(group):
    form(*(members := [Member(group) for _ in range(MAX_MEMBERS)]))
    for newcomer in Member(group), Member(group, "static"):
        assert newcomer.send_join().answer().error == Error.GROUP_MAX_SIZE_REACHED
    members[-1].join()
    assert {member.heartbeat() for member in members} == {Error.NONE}


def test_a_member_may_commit_but_not_sync_while_a_rebalance_is_prepared(broker, group):
    partition = broker.create_topic(), 0
    form(leader := Member(group), follower := Member(group))
    follower.leave()
    assert leader.heartbeat() == sync(group, leader.who).error == Error.REBALANCE_IN_PROGRESS
    assert group.commit(leader.who, partition, 7) == Error.NONE
    assert group.offsets() == {partition: 7}


def test_a_member_may_heartbeat_but_not_commit_while_a_rebalance_is_completed(broker, group):
    partition = broker.create_topic(), 0
    gather(leader := Member(group))
    assert leader.heartbeat() == Error.NONE
    assert group.commit(leader.who, partition) == Error.REBALANCE_IN_PROGRESS
    assert group.offsets() == {}
    leader.sync()
    assert group.commit(leader.who, partition) == Error.NONE


def test_an_emptied_group_has_forgotten_its_member(broker, group):
    partition = broker.create_topic(), 0
    form(member := Member(group))
    member.leave()
    assert member.heartbeat() == sync(group, member.who).error == Error.UNKNOWN_MEMBER_ID
    assert group.commit(member.who, partition) == Error.UNKNOWN_MEMBER_ID
    assert member.send_join().answer().error == Error.UNKNOWN_MEMBER_ID
    assert Member(group, protocol_type="other", protocols={"other": b""}).join().protocol == "other"

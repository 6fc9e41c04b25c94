"""A classic group forms, rebalances and loses members as in Kafka."""

import time

import pytest

from harness import groups_classic as classic
from harness.errors import Error
from harness.groups_fixtures import ON_GROUP_BROKERS
from harness.groups_members import Member, form, gather
from harness.process import wait_for

pytest_plugins = ["harness.groups_fixtures"]
pytestmark = [pytest.mark.quick, ON_GROUP_BROKERS]

SHORT_MS = 500


@pytest.mark.parametrize("version", range(10))
def test_a_whole_cycle_in_each_version(group, version):
    sync_version = leave_version = min(version, 5)
    leader = Member(group, protocols={"plain": b"\x00\xff first"})
    follower = Member(group, protocols={"plain": b""})
    led, followed = gather(leader, follower, version=version)
    assert led == classic.Joined(
        error=Error.NONE,
        generation=followed.generation,
        protocol_type="connect" if version >= 7 else None,
        protocol="plain",
        leader=leader.id,
        skip_assignment=False,
        member=leader.id,
        members={leader.id: (None, b"\x00\xff first"), follower.id: (None, b"")},
    )
    assert followed == led._replace(member=follower.id, members={})

    held = follower.start_sync(version=sync_version)
    shares = {leader.id: leader.share, follower.id: follower.share}
    protocol = ("connect", "plain") if sync_version >= 5 else (None, None)
    assert leader.start_sync(shares, sync_version).answer() == (Error.NONE, *protocol, leader.share)
    assert held.answer() == (Error.NONE, *protocol, follower.share)

    def heartbeat(member):
        return classic.heartbeat(group.connection, member.who, version=min(version, 4))

    assert heartbeat(leader) == heartbeat(follower) == Error.NONE
    left = classic.leave(group.connection, leader.who, version=leave_version)
    assert left == (Error.NONE, [Error.NONE] if leave_version >= 3 else [])
    assert heartbeat(leader) == Error.UNKNOWN_MEMBER_ID
    assert heartbeat(follower) == Error.REBALANCE_IN_PROGRESS
    alone = follower.join(version)
    assert (alone.leader, alone.generation) == (follower.id, led.generation + 1)
    assert alone.members.keys() == {follower.id}


def test_a_member_that_was_only_given_an_id_is_not_in_the_group(group):
    form(leader := Member(group))
    newcomer = Member(group)
    refused = newcomer.send_join().answer()
    assert (refused.error, refused.generation) == (Error.MEMBER_ID_REQUIRED, -1)
    assert refused.member not in ("", leader.id)
    assert newcomer.heartbeat() == Error.UNKNOWN_MEMBER_ID
    assert leader.heartbeat() == Error.NONE
    newcomer.leave()
    assert newcomer.send_join().answer().error == Error.UNKNOWN_MEMBER_ID


def test_a_rebalance_waits_for_a_member_that_was_given_an_id(group):
    form(leader := Member(group))
    newcomer = Member(group)
    assert newcomer.send_join().answer().error == Error.MEMBER_ID_REQUIRED
    held = leader.start_join()
    leader.await_rebalance()
    newcomer.join()
    assert held.answer().members.keys() == {leader.id, newcomer.id}


def test_an_id_that_is_never_used_holds_up_a_rebalance_only_for_a_session(group):
    form(leader := Member(group))
    newcomer = Member(group, session_ms=SHORT_MS)
    assert newcomer.send_join().answer().error == Error.MEMBER_ID_REQUIRED
    assert leader.join().members.keys() == {leader.id}
    assert newcomer.send_join().answer().error == Error.UNKNOWN_MEMBER_ID


def test_the_shared_protocol_with_most_votes_wins(group):
    def member(*names):
        return Member(group, protocols={name: f"{name} of {names}".encode() for name in names})

    # Two members like "unshared" best, and the leader prefers the loser.
    members = member("unshared", "a", "b"), member("unshared", "b", "a"), member("b", "a")
    joins = gather(*members)
    assert {joined.protocol for joined in joins} == {"b"}
    assert joins[0].members == {it.id: (None, it.protocols["b"]) for it in members}


def test_a_follower_that_rejoins_unchanged_starts_no_rebalance(group):
    form(leader := Member(group), follower := Member(group))
    joined = follower.join()
    assert (joined.generation, joined.leader) == (leader.who.generation, leader.id)
    assert follower.sync() == follower.share
    assert leader.heartbeat() == Error.NONE


def test_a_follower_that_rejoins_with_other_metadata_starts_a_rebalance(group):
    form(leader := Member(group), follower := Member(group))
    follower.protocols = {"plain": b"changed"}
    held = follower.start_join()
    leader.await_rebalance()
    assert leader.join().members[follower.id] == (None, b"changed")
    assert held.answer().generation == leader.who.generation


def test_a_leader_that_rejoins_starts_a_rebalance(group):
    form(leader := Member(group), follower := Member(group))
    generation = leader.who.generation
    held = leader.start_join()
    follower.await_rebalance()
    assert not held.is_answered()
    assert follower.join().generation == held.answer().generation == generation + 1


def test_a_join_repeated_before_the_sync_gets_the_same_answer(group):
    leader, follower = Member(group), Member(group)
    assert gather(leader, follower) == [leader.join(), follower.join()]


def test_a_member_that_the_leader_leaves_out_gets_no_bytes(group):
    form(leader := Member(group), follower := Member(group))
    held = leader.start_join()
    follower.await_rebalance()
    follower.join()
    held.answer()
    assert leader.sync({leader.id: b"all", "stranger": b"ignored"}) == b"all"
    assert follower.sync() == b""


def test_only_the_leaders_first_assignment_counts(group):
    gather(leader := Member(group), follower := Member(group))
    held = follower.start_sync({follower.id: b"from the follower"})
    leader.sync({leader.id: b"first", follower.id: b"from the leader"})
    assert held.answer().assignment == b"from the leader"
    assert leader.sync({leader.id: b"second"}) == b"first"


def test_a_rebalance_releases_a_held_sync(group):
    gather(leader := Member(group), follower := Member(group))
    held = follower.start_sync()
    leader.leave()
    assert held.answer().error == Error.REBALANCE_IN_PROGRESS


def test_a_leave_completes_the_rebalance_that_waited_for_the_leaver(group):
    form(leader := Member(group))
    newcomer = Member(group)
    held = newcomer.start_join()
    leader.await_rebalance()
    leader.leave()
    assert held.answer().members.keys() == {newcomer.id}


def test_several_members_leave_in_one_request(group):
    form(leader := Member(group), dynamic := Member(group), Member(group, "static"))
    leavers = dynamic.who, group.outsider._replace(member="stranger")
    by_instance = group.outsider._replace(instance="static")
    assert classic.leave(group.connection, *leavers, by_instance) == (
        Error.NONE,
        [Error.NONE, Error.UNKNOWN_MEMBER_ID, Error.NONE],
    )
    assert leader.join().members.keys() == {leader.id}


def test_a_closed_connection_is_not_a_leave(group):
    form(leader := Member(group), follower := Member(group))
    follower.connection.close()
    time.sleep(0.2)
    assert leader.heartbeat() == follower.heartbeat() == Error.NONE


@pytest.mark.parametrize("instance", [None, "static"])
def test_a_silent_member_is_evicted_after_its_session(group, instance):
    leader, silent = Member(group), Member(group, instance, session_ms=SHORT_MS)
    start = time.monotonic()
    # Below version 4 there is no id to ask for, which could lapse on a slow machine.
    gather(leader, silent, version=9 if instance else 3)
    leader.start_sync().answer()
    leader.await_rebalance()
    assert time.monotonic() - start >= SHORT_MS / 1000
    assert silent.heartbeat() == Error.UNKNOWN_MEMBER_ID
    assert leader.join().members.keys() == {leader.id}


def test_heartbeats_and_held_joins_outlast_a_session(group):
    session_ms = 2000
    form(leader := Member(group, session_ms=session_ms))
    newcomer = Member(group, session_ms=session_ms)
    held = newcomer.start_join()
    leader.await_rebalance()
    end = time.monotonic() + 1.25 * session_ms / 1000
    while time.monotonic() < end:
        assert leader.heartbeat() == Error.REBALANCE_IN_PROGRESS
        time.sleep(0.05)
    assert leader.join().members.keys() == {leader.id, newcomer.id}
    assert held.answer().error == Error.NONE


def test_a_member_that_does_not_rejoin_is_evicted_after_the_longest_rebalance_timeout(group):
    absent, newcomer = Member(group, rebalance_ms=1500), Member(group, rebalance_ms=2000)
    form(absent)
    start = time.monotonic()
    assert newcomer.join().members.keys() == {newcomer.id}
    assert time.monotonic() - start >= 0.99 * newcomer.rebalance_ms / 1000
    assert absent.heartbeat() == Error.UNKNOWN_MEMBER_ID


def test_a_leader_that_never_syncs_is_evicted_though_it_heartbeats(group):
    leader = Member(group, rebalance_ms=SHORT_MS)
    leader.join()
    wait_for("the eviction", lambda: leader.heartbeat() == Error.UNKNOWN_MEMBER_ID)

"""The log tells what the coordinators expire or decide by themselves, and is not flooded by it."""

import json
from collections.abc import Iterator
from typing import Any

import pytest

from harness.errors import Error
from harness.groups_classic import Identity
from harness.groups_offsets import Committed, commit
from harness.paths import sapwood_binary
from harness.process import run, wait_for
from harness.sapwood import Sapwood
from harness.schemas import call
from harness.transactions import Transactor
from harness.wire import HOST

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

SETTINGS = {
    "sapwood.logging.format": "json",
    "offsets.retention.check.interval.ms": 100,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 100,
    "group.consumer.min.session.timeout.ms": 1000,
    "group.consumer.session.timeout.ms": 1000,
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.heartbeat.interval.ms": 100,
    "transactional.id.expiration.ms": 3000,
    "transaction.remove.expired.transaction.cleanup.interval.ms": 100,
}


@pytest.fixture
def daemon(tmp_path) -> Iterator[Sapwood]:
    with Sapwood(tmp_path, SETTINGS, shards=2) as daemon:
        with daemon.connect() as connection:
            call(connection, "FindCoordinator", 1, Key="any", KeyType=0)
        yield daemon


def lines(daemon: Sapwood, message: str) -> list[Any]:
    whole = daemon.log().split("\n")[:-1]
    return [it for it in map(json.loads, whole) if message in it["message"]]


def await_line(daemon: Sapwood, message: str, **fields: object) -> None:
    def has_it() -> bool:
        wanted = (fields | {"level": "INFO"}).items()
        return any(wanted <= line.items() for line in lines(daemon, message))

    wait_for(f"{message} with {fields}", has_it)


def commit_for(daemon: Sapwood, groups: list[str], topic: str, retention_ms: int) -> None:
    with daemon.connect() as connection:
        for group in groups:
            offsets = {(topic, index): Committed(0) for index in (0, 1)}
            errors = commit(
                connection, Identity(group), offsets, retention_ms=retention_ms, version=4
            )
            assert set(errors.values()) == {Error.NONE}


def test_offsets_and_groups_that_go_are_named_and_a_crowd_of_them_is_counted(daemon):
    topic, doomed = daemon.create_topic(partitions=2), daemon.create_topic(partitions=2)
    group = "one\n{group}"
    commit_for(daemon, [group], topic, retention_ms=1)
    await_line(daemon, "offsets expired", group=group, offsets=2, topics=topic)
    await_line(daemon, "removed a group", group=group)
    commit_for(daemon, ["orphan"], doomed, retention_ms=-1)
    with daemon.connect() as connection:
        call(connection, "DeleteTopics", 5, TopicNames=[doomed], TimeoutMs=10_000)
    await_line(daemon, "in deleted topics", group="orphan", offsets=2, topics=doomed)

    commit_for(daemon, [f"crowd{it}" for it in range(1000)], topic, retention_ms=1)
    listing = [sapwood_binary(), "group", "list", "--bootstrap", daemon.bootstrap]
    wait_for("the crowd to go", lambda: b"crowd" not in run(listing).stdout)
    daemon.stop()
    found = lines(daemon, "offsets expired")
    assert sum(it.get("left_out", 1) for it in found) == 1001
    # The limits may start afresh once meanwhile.
    assert len(found) <= 202


def test_a_member_whose_session_runs_out_is_named_under_either_protocol(daemon):
    topic = daemon.create_topic()
    protocols = [{"Name": "range", "Metadata": b""}]
    with daemon.connect() as connection:
        classic = call(
            connection,
            "JoinGroup",
            3,
            GroupId="classic",
            SessionTimeoutMs=100,
            RebalanceTimeoutMs=600_000,
            ProtocolType="consumer",
            Protocols=protocols,
        )
        joining = {"SubscribedTopicNames": [topic], "TopicPartitions": [], "MemberId": "silent"}
        beat = call(
            connection,
            "ConsumerGroupHeartbeat",
            1,
            GroupId="new",
            RebalanceTimeoutMs=600_000,
            **joining,
        )
    assert classic["ErrorCode"] == beat["ErrorCode"] == 0
    for group, member in ("classic", classic["MemberId"]), ("new", "silent"):
        await_line(daemon, "its session timed out", group=group, member_id=member, host=HOST)


def test_a_transaction_that_times_out_is_named_and_so_is_its_id_when_that_expires(daemon):
    topic = daemon.create_topic()
    with Transactor(daemon, v2=False) as transactor:
        assert transactor.init(timeout_ms=2000) == Error.NONE
        assert transactor.add((topic, 0)) == {(topic, 0): Error.NONE}
        named = {"transactional_id": transactor.name, "producer_id": transactor.id}
        await_line(daemon, "aborted a transaction that timed out", timeout_ms=2000, **named)
        await_line(daemon, "ids expired", transactional_ids=1, example=transactor.name)

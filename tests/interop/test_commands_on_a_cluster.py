"""The commands that manage a broker, on two Kafka nodes: spread out, throttled, and one down."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import admin
from harness.commands import command, failure, rows, succeed
from harness.kafka import Kafka, SecondNode
from harness.process import run, wait_for
from harness.schemas import call
from harness.security import ANY_ACL, guarded
from harness.transactions import Transactor

pytestmark = pytest.mark.sapwood_only

AUTHORIZER = {it: guarded([])[it] for it in ("authorizer.class.name", "super.users")}
# Their hashes are odd and even.
IDS = "a", "b"
KEY = "log.cleaner.delete.retention.ms"


def two_nodes(stack, home, copies):
    settings = AUTHORIZER | {
        "transaction.state.log.num.partitions": 2,
        "transaction.state.log.replication.factor": copies,
        "offsets.topic.num.partitions": 2,
        "offsets.topic.replication.factor": copies,
    }
    first = stack.enter_context(Kafka(home / "first", settings))
    return first, stack.enter_context(SecondNode(home / "second", first, settings))


def open_transactions(nodes):
    """Opens one at each coordinator, in the partition of `t` that the same node leads."""
    first = nodes[0]
    for name in IDS:
        assert "no transactional id" in failure(first, f"transaction describe {name}")
    leaders = {it["leader"]: it["partition"] for it in describe(first, "t")["partitions"]}
    opened = {}
    for name in IDS:
        with first.connect() as connection:
            node_id = call(connection, "FindCoordinator", 3, Key=name, KeyType=1)["NodeId"]
        with Transactor(nodes[node_id - 1], v2=False, name=name) as producer:
            producer.init(timeout_ms=900_000)
            producer.send(("t", leaders[node_id]))
        opened[node_id] = name
    assert opened.keys() == {1, 2}
    return opened


def describe(broker, topic):
    return json.loads(succeed(broker, f"topic describe {topic} --json"))


def test_changes_show_on_every_node_and_a_lost_node_costs_only_its_part(tmp_path):
    with ExitStack() as stack:
        nodes = first, second = two_nodes(stack, tmp_path, copies=1)
        succeed(first, "topic create t --partitions 2")
        succeed(first, "acl add --allow-principal User:a --topic t --operation Read")
        succeed(first, "quota set --user a --producer-byte-rate 1MB/s")
        succeed(first, f"config alter --broker 2 --config {KEY}=90000000")
        with second.connect() as connection:
            assert call(connection, "DescribeAcls", 3, **ANY_ACL)["Resources"]
            assert call(connection, "DescribeClientQuotas", 1)["Entries"]
            _, settings = admin.describe_configs(connection, (admin.BROKER, "2"))
            assert settings[KEY].value == "90000000"
        assert rows(second, f"config describe --broker 1 {KEY}", "source") == [("default",)]
        assert ("2", KEY) in rows(first, "config list", "resource", "setting")

        # Each of these takes the quota of several seconds, so the later ones are refused at first.
        succeed(first, "quota set --client sapwood --controller-mutation-rate 1")
        for name in "uv":
            succeed(first, f"topic create {name} --partitions 14")
        succeed(first, "quota delete --client sapwood")

        opened = open_transactions(nodes)
        listed = rows(second, "transaction list", "coordinator", "transactional_id")
        assert dict(listed) == opened
        assert len(rows(first, "transaction producers --topic t")) == 2
        assert rows(first, "transaction find-hanging") == []

        second.kill()
        # First the metadata still has the node, and then its partitions have no leader.
        for _ in range(2):
            done = run(command(first, "transaction list --json"), exit_code=1)
            listed = json.loads(done.stdout)["transactions"]
            assert [it["transactional_id"] for it in listed] == [opened[1]]
            done = run(command(first, "transaction find-hanging --topic t"), exit_code=1)
            assert done.stdout == b"no transactions\n"
            succeed(first, "acl add --allow-principal User:b --topic t --operation Read")
            succeed(first, f"config alter --cluster --config {KEY}=91000000")
            wait_for(
                "the node to be dropped",
                lambda: "no broker 2" in failure(first, "config describe --broker 2"),
            )


def test_commands_wait_for_the_replica_that_takes_over(tmp_path):
    with ExitStack() as stack:
        nodes = first, second = two_nodes(stack, tmp_path, copies=2)
        succeed(first, "topic create t --partitions 2 --replication-factor 2")
        opened = open_transactions(nodes)
        for group in IDS:
            succeed(first, f"group reset {group} --topic t --to-earliest --execute")
        second.kill()
        # They all start before the controller has noticed.
        reads = ["transaction list", "transaction producers --topic t", "group list"]
        with ThreadPoolExecutor(max_workers=5) as pool:
            ends = pool.submit(describe, first, "t")
            found = pool.map(lambda words: len(rows(first, words)), reads)
            succeed(first, f"transaction terminate {opened[2]}")
            assert list(found) == [2, 2, 2]
            assert None not in [it["end_offset"] for it in ends.result()["partitions"]]
        assert rows(first, "transaction list --state Ongoing", "transactional_id") == [(opened[1],)]

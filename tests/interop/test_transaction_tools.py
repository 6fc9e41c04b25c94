"""Kafka's tools and sapwood's see transactions, and lag leaves out what no consumer can read."""

import json
import re
import struct

import pytest

from harness import groups_offsets
from harness.errors import Error
from harness.groups_classic import Identity
from harness.groups_offsets import Committed
from harness.paths import sapwood_binary
from harness.process import run, wait_for
from harness.sapwood import Sapwood
from harness.segments import segment_files
from harness.tools import tool, tool_command
from harness.transactions import Transactor, read_with_kcat

pytestmark = pytest.mark.quick


def table(broker, arguments):
    header, *rows = (
        line.split("\t")
        for line in tool("kafka-transactions", broker.bootstrap, arguments).splitlines()
    )
    return [
        {key.strip(): cell.strip() for key, cell in zip(header, row, strict=True)} for row in rows
    ]


def command(broker, *words):
    return run([sapwood_binary(), *words, "--bootstrap", broker.bootstrap]).stdout.decode()


def commit_then_abort(producer, topic):
    """The group has read the one committed record."""
    producer.init()
    producer.send((topic, 0), b"committed")
    assert producer.commit(Identity(topic), (topic, 0), 1) == Error.NONE
    producer.end(commits=True)
    producer.send((topic, 0), b"aborted")
    producer.end(commits=False)


def test_kafka_transactions_lists_describes_and_aborts(broker):
    topic = broker.create_topic()
    with (
        Transactor(broker, v2=True, name="listed-open") as producer,
        Transactor(broker, v2=False, name="listed-idle") as idle,
    ):
        idle.init()
        producer.init()
        producer.send((topic, 0))
        listed = table(broker, "list --transactional-id-pattern listed-.*")
        assert {
            it["TransactionalId"]: (int(it["ProducerId"]), it["TransactionState"]) for it in listed
        } == {
            producer.name: (producer.id, "Ongoing"),
            idle.name: (idle.id, "Empty"),
        }
        (described,) = table(broker, f"describe --transactional-id {producer.name}")
        expected = {
            "ProducerEpoch": "0",
            "TransactionState": "Ongoing",
            "TransactionTimeoutMs": "60000",
            "TopicPartitions": f"{topic}-0",
        }
        assert described.items() >= expected.items()
        assert 0 < int(described["TransactionDurationMs"]) < 60_000
        (state,) = table(broker, f"describe-producers --topic {topic} --partition 0")
        assert (
            state.items()
            >= {
                "ProducerId": str(producer.id),
                "LastSequence": "0",
                "CurrentTransactionStartOffset": "0",
            }.items()
        )
        assert table(broker, f"find-hanging --topic {topic} --max-transaction-timeout 0") == []

        abort = f"abort --topic {topic} --partition 0 --start-offset 0"
        assert tool("kafka-transactions", broker.bootstrap, abort) == ""
        assert producer.state_in((topic, 0))[2] == -1
        assert read_with_kcat(broker, topic) == []


def test_sapwoods_commands_leave_out_what_is_aborted(broker):
    topic = broker.create_topic()

    def lag():
        described = json.loads(command(broker, "group", "describe", topic, "--json"))
        return described["group"]["lag_records"]

    with Transactor(broker, v2=True) as producer:
        commit_then_abort(producer, topic)
        assert lag() == 0
        producer.send((topic, 0), b"open")
        assert lag() == 4
        consume = ["consume", topic, "--from-beginning", "--exit-at-end"]
        assert command(broker, *consume).split() == ["committed", "aborted", "open"]
        assert command(broker, *consume, "--read-committed").split() == ["committed"]

    (index,) = wait_for(
        "the index",
        lambda: [
            it
            for it in segment_files(broker.partition_dir(topic), ".txnindex")
            if it.stat().st_size
        ],
    )
    assert struct.unpack(">hqqqq", index.read_bytes()) == (0, producer.id, 2, 3, 4)
    entries = json.loads(run([sapwood_binary(), "inspect", index, "--json"]).stdout)["entries"]
    assert entries == [
        {
            "entry": 0,
            "producer_id": producer.id,
            "first_offset": 2,
            "offset": 3,
            "last_stable_offset": 4,
        }
    ]


def test_kafkas_decoder_reads_the_coordinators_records(sapwood_type, tmp_path):
    with sapwood_type(tmp_path, {"transaction.state.log.num.partitions": 1}) as broker:
        with Transactor(broker, v2=True) as producer:
            commit_then_abort(producer, broker.create_topic())
        broker.stop()
    (log,) = segment_files(broker.partition_dir("__transaction_state"), ".log")
    dumped = run([*tool_command("kafka-dump-log"), "--transaction-log-decoder", "--files", log])
    states = re.findall(r'"transactionStatus":"(\w+)"', dumped.stdout.decode())
    committed = ["Ongoing", "Ongoing", "PrepareCommit", "CompleteCommit"]
    assert states == ["Empty", *committed, "Ongoing", "PrepareAbort", "CompleteAbort"]
    assert dumped.stderr == b""


@pytest.mark.sapwood_only
def test_metrics_show_open_transactions_and_no_lag_for_markers_even_after_a_kill(tmp_path):
    with Sapwood(tmp_path, shards=2) as broker, Transactor(broker, v2=True) as producer:
        topic = broker.create_topic(partitions=2)

        def gauges():
            with broker.connect() as connection:
                assert groups_offsets.fetch(connection, Identity(topic)).partitions == {
                    (topic, 0): Committed(1)
                }
            names = (
                "consumergroup_lag_records",
                "consumergroup_lag_seconds",
                "transactions_open",
                "transaction_oldest_age_seconds",
            )
            metrics = broker.metrics()
            return [metrics.total(f"sapwood_{name}") for name in names]

        commit_then_abort(producer, topic)
        assert gauges() == [0, 0, 0, 0]
        assert [
            broker.metrics().value("sapwood_transactions_total", outcome=it)
            for it in ("committed", "aborted")
        ] == [1, 1]
        producer.send((topic, 1))
        wait_for("it to age", lambda: gauges()[3] > 1)
        broker.kill()
        broker.start()
        producer.reconnect()
        assert producer.describe().state == "Ongoing"
        assert gauges()[:3] == [0, 0, 1]
        assert gauges()[3] > 0

        producer.send((topic, 1))
        assert producer.end(commits=True) == Error.NONE
        assert gauges() == [0, 0, 0, 0]
        producer.init(timeout_ms=1)
        producer.add((topic, 1))
        wait_for(
            "a timeout", lambda: broker.metrics().total("sapwood_transaction_timeouts_total") == 1
        )

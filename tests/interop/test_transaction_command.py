"""`sapwood transaction` on both brokers, beside kafka-transactions and real readers."""

import re

import pytest

from harness import moves
from harness.commands import failure, report, rows, succeed
from harness.errors import Error
from harness.kafka import Kafka
from harness.meddler import Meddler
from harness.paths import sapwood_binary
from harness.process import run, wait_for
from harness.sapwood import Sapwood
from harness.security import DENY, PASSWORD, PREFIXED, Acl, Kind, Operation, grant, guarded
from harness.tools import tool
from harness.transactions import Transactor, read_with_kcat

pytestmark = pytest.mark.sapwood_only
quick = pytest.mark.quick

PLACE = "topic", "partition", "first_offset"


def table(broker, arguments, *columns):
    lines = tool("kafka-transactions", broker.bootstrap, arguments).splitlines()
    header, *cells = ([it.strip() for it in line.split("\t")] for line in lines)
    return sorted(tuple(row[header.index(it)] for it in columns) for row in cells)


def as_text(found):
    return sorted(tuple(map(str, it)) for it in found)


def write(broker, topic, value):
    run(["kcat", "-P", "-b", broker.bootstrap, "-t", topic, "-p", "0"], value)


@quick
def test_list_describe_and_producers_show_an_open_transaction(broker):
    topic = broker.create_topic(partitions=2)
    with Transactor(broker, v2=True) as busy, Transactor(broker, v2=False) as idle:
        assert busy.init() == idle.init() == Error.NONE
        write(broker, topic, b"plain")
        busy.send((topic, 0))
        busy.send((topic, 1))
        ours = f"transaction list --producer-id {busy.id},{idle.id}"
        fields = "transactional_id", "producer_id", "state", "partitions"
        open_row, idle_row = (busy.name, busy.id, "Ongoing", 2), (idle.name, idle.id, "Empty", 0)
        assert set(rows(broker, ours, *fields)) == {open_row, idle_row}
        assert rows(broker, f"{ours} --state empty", *fields) == [idle_row]
        assert rows(broker, f"{ours} --longer-than 0", *fields) == [open_row]
        assert rows(broker, f"{ours} --longer-than 1h") == []
        assert rows(broker, f"{ours} --transactional-id-pattern {idle.name}", *fields) == [idle_row]
        assert rows(broker, f"{ours} --transactional-id-pattern trans") == []

        described = report(broker, f"transaction describe {busy.name}")
        expected = {"timeout_seconds": 60, "producer_epoch": busy.epoch, "coordinator": 1}
        assert described["transaction"].items() >= expected.items()
        assert described["partitions"] == [{"topic": topic, "partition": it} for it in (0, 1)]
        producers = f"transaction producers --topic {topic}"
        assert rows(broker, producers, *PLACE) == [(topic, 0, 1), (topic, 1, 0)]
        assert rows(broker, f"transaction find-hanging --topic {topic}") == []
        assert busy.end(commits=True) == Error.NONE
        assert rows(broker, f"{producers} --partition 1", *PLACE) == [(topic, 1, None)]


def test_the_values_are_those_of_kafka_transactions(broker):
    topic = broker.create_topic()
    with Transactor(broker, v2=True) as producer:
        producer.init()
        producer.send((topic, 0))
        producer.end(commits=True)
        producer.send((topic, 0))
        for words, arguments, names in [
            (
                f"list --producer-id {producer.id}",
                f"describe --transactional-id {producer.name}",
                {
                    "transactional_id": "TransactionalId",
                    "coordinator": "CoordinatorId",
                    "producer_id": "ProducerId",
                    "producer_epoch": "ProducerEpoch",
                    "state": "TransactionState",
                    "start_timestamp": "CurrentTransactionStartTimeMs",
                },
            ),
            (
                f"producers --topic {topic}",
                f"describe-producers --topic {topic} --partition 0",
                {
                    "producer_id": "ProducerId",
                    "producer_epoch": "ProducerEpoch",
                    "coordinator_epoch": "LatestCoordinatorEpoch",
                    "last_sequence": "LastSequence",
                    "last_timestamp": "LastTimestamp",
                    "first_offset": "CurrentTransactionStartOffset",
                },
            ),
        ]:
            ours = as_text(rows(broker, f"transaction {words}", *names))
            assert ours == table(broker, arguments, *names.values()) != []
        producer.end(commits=False)
    words = "list --transactional-id-pattern transactor.*"
    ours = as_text(rows(broker, f"transaction {words}", "transactional_id", "producer_id"))
    assert ours == table(broker, words, "TransactionalId", "ProducerId") != []


@quick
@pytest.mark.parametrize("v2", [False, True])
def test_terminate_frees_readers_and_fences_the_producer_and_abort_defers_to_it(broker, v2):
    topic = broker.create_topic()
    with Transactor(broker, v2=v2) as producer:
        producer.init()
        producer.send((topic, 0), b"open")
        write(broker, topic, b"behind")
        abort = f"transaction abort --topic {topic} --partition 0 --start-offset 0"
        assert f'terminate` on the transactional id "{producer.name}"' in failure(broker, abort)
        assert read_with_kcat(broker, topic) == []
        succeed(broker, f"transaction terminate {producer.name}")
        assert producer.state_in((topic, 0))[2] == -1
        assert wait_for("the reader", lambda: read_with_kcat(broker, topic)) == ["behind"]
        assert producer.end(commits=True) == Error.PRODUCER_FENCED

        producer.init()
        producer.send((topic, 0), b"forced")
        succeed(broker, f"{abort[:-1]}3 --force")
        assert producer.state_in((topic, 0))[2] == -1
        producer.end(commits=False)


@quick
def test_an_abort_whose_answer_is_lost_spares_the_next_transaction(broker):
    topic = broker.create_topic()
    with Transactor(broker, v2=False) as producer:
        producer.init()
        producer.send((topic, 0), b"first")
        markers = []

        def lose_answer(request, forward):
            markers.append(request)
            response = forward()
            if len(markers) > 1:
                return response
            producer.end(commits=False)
            producer.send((topic, 0), b"next")
            raise ConnectionError

        with Meddler(broker, WriteTxnMarkers=lose_answer) as meddler:
            place = f"--topic {topic} --partition 0 --start-offset 0"
            succeed(meddler, f"transaction abort {place} --force")
        assert (len(markers), producer.end(commits=True)) == (1, Error.NONE)
    assert wait_for("the reader", lambda: read_with_kcat(broker, topic)) == ["next"]


@quick
def test_find_hanging_fails_if_it_has_missed_a_partition(sapwood):
    topic = sapwood.create_topic(partitions=2)
    refusals = [Error.POLICY_VIOLATION]

    def refuse_once(_, forward):
        response = forward()
        for it in response["Topics"][0]["Partitions"]:
            if it["PartitionIndex"] == 1 and refusals:
                it["ErrorCode"] = refusals.pop()
        return response

    def forget(_, forward):
        return forward() | {"TransactionStates": []}

    with (
        Transactor(sapwood, v2=True) as producer,
        Meddler(sapwood, DescribeProducers=refuse_once, ListTransactions=forget) as meddler,
    ):
        producer.init()
        producer.send((topic, 0))
        said = failure(meddler, f"transaction find-hanging --topic {topic}")
        producer.end(commits=False)
    assert "--partition 0 --start-offset 0" in said
    assert "POLICY_VIOLATION for partition 1" in said


@quick
@pytest.mark.timeout(300)
def test_hanging_transactions_are_found_and_aborted(tmp_path):
    """Kafka leaves them hanging without its check, and an import brings one to sapwood."""
    settings = guarded(["alice", "bob"])
    unverified = {
        "transaction.partition.verification.enable": "false",
        "transaction.state.log.num.partitions": 1,
    }
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"

    def refusal(broker, user, words):
        (tmp_path / user).write_text(
            "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
            f'sasl.jaas.config={module} required username="{user}" password="{PASSWORD}";'
        )
        address = f"127.0.0.1:{broker.ports['SASL_PLAINTEXT']}"
        login = ["--bootstrap", address, "--command-config", tmp_path / user]
        done = run([sapwood_binary(), "transaction", *words.split(), *login], exit_code=1)
        assert b"Describe on all" in done.stderr
        return done.stdout

    def abort_first(broker, hanging):
        topic = hanging[0][0]
        assert rows(broker, "transaction find-hanging", *PLACE) == hanging
        assert rows(broker, "transaction find-hanging --broker 1", *PLACE) == hanging
        assert rows(broker, "transaction find-hanging --longer-than 30d") == []
        # Alice sees no coordinator's transactions and Bob only some, so others would seem to hang.
        for user in "alice", "bob":
            assert refusal(broker, user, "find-hanging") == b"no transactions\n"
        assert refusal(broker, "bob", "abort --topic c --partition 0 --start-offset 0") == b""

        assert read_with_kcat(broker, topic) == []
        done = run(
            [sapwood_binary(), "transaction", "find-hanging", "--bootstrap", broker.bootstrap]
        )
        succeed(broker, re.search(r"`sapwood (.*)`", done.stderr.decode())[1])
        assert wait_for("the reader", lambda: read_with_kcat(broker, topic)) == ["behind"]
        assert rows(broker, "transaction find-hanging", *PLACE) == hanging[1:]

    hanging = [("a", 0, 0), ("b", 0, 0)]
    with Kafka(tmp_path / "kafka", settings | unverified, protocols=["SASL_PLAINTEXT"]) as kafka:
        grant(
            kafka,
            Acl("*", Operation.READ, Kind.TOPIC, "*"),
            Acl("bob", Operation.ALTER, Kind.CLUSTER, "kafka-cluster"),
            Acl("bob", Operation.DESCRIBE, Kind.TRANSACTIONAL_ID, "*"),
            Acl("bob", Operation.DESCRIBE, Kind.TRANSACTIONAL_ID, "transactor", PREFIXED, DENY),
        )
        with Transactor(kafka, v2=False) as lost, Transactor(kafka, v2=False) as ongoing:
            assert lost.init() == ongoing.init(timeout_ms=900_000) == Error.NONE
            for topic in "ab":
                assert lost.write((kafka.create_topic(name=topic), 0)) == Error.NONE
                write(kafka, topic, b"behind")
            ongoing.send((kafka.create_topic(name="c"), 0))
        search = "find-hanging --broker-id 1 --max-transaction-timeout 0"
        assert table(kafka, search, "Topic", "Partition", "StartOffset") == as_text(hanging)
        abort_first(kafka, hanging)
        kafka.stop()
    broker = Sapwood(tmp_path / "sapwood", settings, protocols=["SASL_PLAINTEXT"])
    moves.sapwood("import", kafka.data_dir, "--data-dir", broker.data_dir)
    with broker:
        abort_first(broker, hanging[1:])


@quick
def test_mistakes_are_named_and_change_nothing(broker):
    topic = broker.create_topic()
    abort = f"abort --topic {topic} --partition"
    for words, exit_code, message in [
        ("describe misspelt", 1, "sapwood transaction list"),
        ("terminate misspelt", 1, "sapwood transaction list"),
        ("terminate ''", 2, "expected a name"),
        ("list --state open", 2, "Ongoing"),
        ("list --transactional-id-pattern 'a)(b'", 2, "regular expression"),
        ("list --longer-than 15", 2, "no unit"),
        ("producers --topic absent", 1, 'no topic "absent"'),
        ("find-hanging --partition 0", 2, "--topic"),
        ("find-hanging --broker 7", 1, "no broker 7"),
        (f"{abort} 1 --start-offset 0", 1, "no partition 1"),
        (f"{abort} 0 --start-offset 0", 1, "no open transaction starts at offset 0"),
        (f"{abort} 0 --start-offset -1", 2, "--start-offset"),
    ]:
        assert message in failure(broker, f"transaction {words}", exit_code), words
    assert ("misspelt",) not in rows(broker, "transaction list", "transactional_id")

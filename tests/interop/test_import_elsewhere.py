"""`sapwood import` from Kafka 3, from ZooKeeper's clusters, and from one node of several.

Also `sapwood export` into a Kafka that has other defaults, and that then gains a replica.
"""

import re
import shutil
import time

import pytest

from harness import admin, api, filled_kafka, groups_offsets, moves
from harness.batches import HOUR_MS, YESTERDAY, Producer, encode_batch
from harness.commands import succeed
from harness.errors import Error
from harness.kafka import Kafka, Kafka3, Kafka3OnZooKeeper, SecondNode
from harness.moves import refusal, sapwood
from harness.paths import sapwood_binary
from harness.process import run, wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from harness.tools import tool
from harness.transactions import Transactor

pytestmark = [pytest.mark.sapwood_only, pytest.mark.timeout(300)]

SETTINGS = {k: v for k, v in filled_kafka.BROKER_SETTINGS.items() if "authorizer" not in k}
# Without this check, a write outside a transaction is left hanging.
UNVERIFIED = {"transaction.partition.verification.enable": "false"}
FOREVER = str(2**63 - 1)


def errors_of_future_writes(broker):
    """Two hours and two days ahead, where there is no limit and where there is one of a day."""
    now = int(time.time() * 1000)
    batches = [encode_batch([Record(None, b"early")], [now + it * HOUR_MS]) for it in (2, 48)]
    with broker.connect() as connection:
        return [
            api.produce(connection, topic, batch).error
            for topic in ("unlimited", "limited")
            for batch in batches
        ]


def leave_transactions_open(kafka):
    """The one at offset 0 hangs. The coordinator knows of the one at offset 1."""
    kafka.create_topic(name="open")
    with Transactor(kafka, v2=False) as hanging, Transactor(kafka, v2=False) as ongoing:
        assert hanging.init() == ongoing.init(timeout_ms=900_000) == Error.NONE
        assert hanging.write(("open", 0)) == Error.NONE
        ongoing.send(("open", 0))


def await_retention(broker, topic):
    with broker.connect() as connection:
        wait_for("retention", lambda: api.list_offset(connection, topic, api.EARLIEST).offset > 0)


def accepting(refused):
    """The flag that a refusal offers."""
    return re.search(r"--accept-loss=\S+", refused)[0]


def check_undescribed_import(kafka, home, expected):
    """Nothing shows that it is complete, or what the settings of its topics were."""
    broker = Sapwood(home)
    command = "import", kafka.data_dir, "--data-dir", broker.data_dir
    refused = refusal(*command)
    assert "--source-topics" in refused
    assert "codecs,compacted" in accepting(refused)
    assert "may be incomplete" in refusal(*command, accepting(refused).replace("codecs,", ""))
    assert "a loss has been accepted" in sapwood(*command, accepting(refused)).notes
    with broker:
        assert moves.logs(broker) == expected
        compacted, plain = (moves.settings(broker, it) for it in ("compacted", "codecs"))
        assert (compacted["cleanup.policy"], compacted["min.compaction.lag.ms"]) == (
            "compact",
            FOREVER,
        )
        assert (plain["cleanup.policy"], plain["retention.ms"]) == ("delete", "-1")


@pytest.mark.parametrize("kind", [Kafka3, pytest.param(Kafka3OnZooKeeper, marks=pytest.mark.quick)])
def test_kafka_3(kind, tmp_path):
    on_zookeeper = kind is Kafka3OnZooKeeper
    broker = Sapwood(tmp_path / "sapwood", {"log.retention.check.interval.ms": 10})
    with kind(tmp_path / "kafka", SETTINGS | UNVERIFIED) as kafka:
        for name, (partitions, settings) in filled_kafka.TOPICS.items():
            old = {"message.downconversion.enable": "false"}
            kafka.create_topic(settings | old, name=name, partitions=partitions)
        filled_kafka.fill(kafka, range(4), v2=False)
        filled_kafka.settle(kafka)
        kafka.create_topic(name="unlimited")
        kafka.create_topic({"message.timestamp.difference.max.ms": 24 * HOUR_MS}, name="limited")
        future_errors = errors_of_future_writes(kafka)
        assert future_errors == [*[Error.NONE] * 3, Error.INVALID_TIMESTAMP]
        leave_transactions_open(kafka)
        expected, topics = moves.logs(kafka), moves.topics(kafka)
        committed = moves.committed_records(kafka, "transactions")
        described = tool("kafka-topics", kafka.bootstrap, "--describe") if on_zookeeper else ""
        kafka.stop()
    command = ["import", kafka.data_dir, "--data-dir", broker.data_dir]
    command += ["--source-config", kafka.properties]
    if on_zookeeper:
        check_undescribed_import(kafka, tmp_path / "undescribed", expected)
        description = tmp_path / "topics.txt"
        command += ["--source-topics", description]
        for text, why in [
            (described.replace("Isr: 1", "Isr: 2", 1), "is not in sync"),
            (described.replace("Isr: 1", "Isr: 1,2", 1), "another replica may have"),
            (re.sub(r".*Topic: empty\t.*\n", "", described), "--source-topics lacks empty-0"),
            (described.replace("Topic: empty", "Topic: more") + described, "lack more-0"),
        ]:
            description.write_text(text.replace("Replicas: 1", "Replicas: 1,2", 1))
            assert why in refusal(*command)
        description.write_text(described)
    notes = sapwood(*command).notes
    assert "message.downconversion.enable" in notes
    assert re.findall(r"(\S+) has a hanging transaction from offset (\d+)", notes) == [
        ("open-0", "0")
    ]
    with broker, broker.connect() as connection:
        assert moves.logs(broker) == expected
        assert moves.committed_records(broker, "transactions") == committed
        assert groups_offsets.stored(connection, "by-hand") == {("codecs", 1): 3}
        for name, found in moves.topics(broker).items():
            assert found["TopicId"] == topics[name]["TopicId"]
            assert (
                found["Partitions"][0]["LeaderEpoch"] > topics[name]["Partitions"][0]["LeaderEpoch"]
            )
        policies = [
            moves.settings(broker, it)["cleanup.policy"]
            for it in ("compacted", "__consumer_offsets")
        ]
        assert policies == ["compact", "compact"]
        assert moves.settings(broker, "codecs")["retention.ms"] == str(720 * HOUR_MS)
        assert errors_of_future_writes(broker) == future_errors
        succeed(broker, re.search(r"`sapwood (transaction abort[^`]*)", notes)[1])
        assert moves.logs(broker)["open", 0].stable == 1


def test_an_old_message_format_is_refused(tmp_path):
    old = {"inter.broker.protocol.version": "2.8", "log.message.format.version": "0.10.2"}
    with Kafka3OnZooKeeper(tmp_path / "kafka", old) as kafka:
        kafka.create_topic(name="ancient")
        filled_kafka.write(kafka, "ancient", encode_batch([Record(None, b"converted")]))
        kafka.kill()
    command = "import", kafka.data_dir, "--data-dir", tmp_path / "data"
    refused = refusal(*command, "--accept-loss=ancient,@unknown")
    assert "ancient-0/00000000000000000000.log" in refused
    assert "before Kafka 0.11" in refused


@pytest.mark.quick
def test_a_node_of_several_must_hold_every_partition(tmp_path):
    broker = Sapwood(tmp_path / "sapwood")
    with Kafka(tmp_path / "first") as first, SecondNode(tmp_path / "second", first) as second:
        with first.connect() as connection:
            assert api.create_topic(connection, "both", assignment={0: [1, 2]}) == Error.NONE
            assert api.create_topic(connection, "theirs", assignment={0: [2]}) == Error.NONE
        first.await_topic("both")
        second.await_topic("theirs")
        filled_kafka.write(first, "both", encode_batch([Record(None, b"on both")]))
        # These are the files that a kill would leave now. The other broker goes on without them.
        killed = shutil.copytree(second.data_dir, tmp_path / "killed")
        filled_kafka.write(first, "both", encode_batch([Record(None, b"after the kill")]))
        command = "import", killed, "--data-dir", tmp_path / "short"
        refused = refusal(*command)
        assert "another replica may have taken later records for both-0" in refused
        assert "brokers [1] were running" in refused
        assert accepting(refused) == "--accept-loss=both,@unknown"
        assert "may be incomplete" in refusal(*command, "--accept-loss=both")
        assert "a loss has been accepted" in sapwood(*command, accepting(refused)).notes

        second.stop()
        command = "import", second.data_dir, "--data-dir", broker.data_dir
        assert "is not in sync, and may lack records, for both-0" in refusal(*command)
        first.stop()
        command = "import", first.data_dir, "--data-dir", broker.data_dir
        assert "only other nodes hold theirs-0" in refusal(*command)
        first.start()
        with first.connect() as connection:
            assert admin.delete_topics(connection, "theirs") == [Error.NONE]
        expected = moves.logs(first)
        first.stop()
    sapwood(*command)
    with broker:
        assert moves.logs(broker) == expected


@pytest.mark.quick
def test_after_an_export_kafkas_defaults_delete_nothing_and_a_new_replica_drops_no_write(tmp_path):
    hasty = {
        "log.retention.ms": 1,
        "log.retention.bytes": 1,
        "log.cleanup.policy": "compact,delete",
        "log.retention.check.interval.ms": 50,
        "log.initial.task.delay.ms": 50,
    }
    # As an import would have left it. Kafka gives this id to its first producer.
    numbered = encode_batch([Record(b"key", b"value")], producer=Producer(0, 0, 0))
    with Kafka(tmp_path / "first", hasty) as first:
        with Sapwood(tmp_path / "sapwood", {"log.retention.hours": 8760}) as broker:
            filled_kafka.write(broker, broker.create_topic(name="t"), numbered)
            broker.stop()
        export = "export", "--data-dir", broker.data_dir
        arguments = run([sapwood_binary(), *export, "--print-topics"]).stdout.decode()
        settings = dict(re.findall(r"--config (\S+?)=(\S+)", arguments))
        assert settings["retention.ms"] == str(8760 * HOUR_MS)
        first.create_topic(name="t")
        first.stop()
        assert "other settings of retention" in refusal(*export, first.data_dir)
        first.start()
        with first.connect() as connection:
            edits = [(admin.SET, *it) for it in settings.items()]
            assert not admin.edit_configs(connection, (admin.TOPIC, "t"), *edits).error
        first.stop()
        segment = broker.partition_dir("t") / "00000000000000000000.log"
        sound = segment.read_bytes()
        segment.write_bytes(sound[:-1] + b"!")
        assert "is damaged" in refusal(*export, first.data_dir)
        assert "sapwood-export-is-unfinished" in first.failed_start()
        segment.write_bytes(sound)
        sapwood(*export, first.data_dir)
        first.start()
        filled_kafka.write(first, first.create_topic(name="canary"), numbered)
        await_retention(first, "canary")
        assert moves.logs(first)["t", 0][:2] == (0, 1)

        with SecondNode(tmp_path / "second", first, hasty) as second:
            with first.connect() as connection:
                assert admin.reassign(connection, "t", 0, [2]).error == Error.NONE
            second.await_topic("t")
            assert filled_kafka.write(second, "t", numbered) == 1


@pytest.mark.quick
def test_without_kafkas_file_even_a_careless_resume_deletes_nothing_that_kafka_kept(tmp_path):
    patient = {"log.cleanup.policy": "compact", "log.cleaner.min.compaction.lag.ms": 999 * HOUR_MS}
    topics = {
        "by-time": {"retention.ms": 1000},
        "by-size": {"retention.bytes": 1},
        "table": {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0},
    }
    with Kafka(tmp_path / "kafka", patient) as kafka:
        for name, settings in topics.items():
            kafka.create_topic(settings | filled_kafka.HOURLY, name=name)
            for hour in range(0, 8, 2):
                batch = encode_batch([Record(b"key", b"value")], [YESTERDAY + hour * HOUR_MS])
                filled_kafka.write(kafka, name, batch)
        expected = moves.logs(kafka)
        kafka.stop()
    hurried = {"log.retention.check.interval.ms": 10, "log.cleaner.backoff.ms": 10}
    broker = Sapwood(tmp_path / "sapwood", hurried)
    notes = sapwood("import", kafka.data_dir, "--data-dir", broker.data_dir).notes
    assert "`sapwood topic alter by-size --config retention.bytes=1`" in notes
    assert "compaction is off for table;" in notes
    with broker:
        resumed = sapwood("retention", "resume", "--bootstrap", broker.bootstrap).report
        assert resumed["hold"]["reason"] == "import"
        # Topics with the same settings of their own show when retention and compaction have run.
        for name, settings in topics.items():
            canary = broker.create_topic(settings | {"segment.bytes": 14}, name=f"canary-{name}")
            for _ in range(4):
                filled_kafka.write(broker, canary, encode_batch([Record(b"key", b"value")]))
        wait_for("compaction", lambda: broker.metrics().total("sapwood_compactions_total") > 0)
        await_retention(broker, "canary-by-size")
        with broker.connect() as connection:
            canaries = [f"canary-{name}" for name in topics]
            assert admin.delete_topics(connection, *canaries) == [Error.NONE] * 3
        assert moves.logs(broker) == expected

"""`sapwood import` from Kafka 3, from ZooKeeper's clusters, and from one node of several."""

import pytest

from harness import admin, api, filled_kafka, groups_offsets, moves
from harness.batches import encode_batch
from harness.errors import Error
from harness.kafka import Kafka, Kafka3, Kafka3OnZooKeeper, SecondNode
from harness.moves import refusal, sapwood
from harness.records import Record
from harness.sapwood import Sapwood

pytestmark = [pytest.mark.sapwood_only, pytest.mark.timeout(300)]

SETTINGS = {k: v for k, v in filled_kafka.BROKER_SETTINGS.items() if "authorizer" not in k}


@pytest.mark.parametrize("kind", [Kafka3, pytest.param(Kafka3OnZooKeeper, marks=pytest.mark.quick)])
def test_kafka_3(kind, tmp_path):
    on_zookeeper = kind is Kafka3OnZooKeeper
    broker = Sapwood(tmp_path / "sapwood", {"log.retention.check.interval.ms": 10})
    with kind(tmp_path / "kafka", SETTINGS) as kafka:
        for name, (partitions, settings) in filled_kafka.TOPICS.items():
            old = {"message.downconversion.enable": "false"}
            kafka.create_topic(settings | old, name=name, partitions=partitions)
        filled_kafka.fill(kafka, range(4), v2=False)
        filled_kafka.settle(kafka)
        expected, topics = moves.logs(kafka), moves.topics(kafka)
        committed = moves.committed_records(kafka, "transactions")
        kafka.stop()
    config = "--source-config", kafka.properties
    notes = sapwood("import", kafka.data_dir, "--data-dir", broker.data_dir, *config).notes
    assert ("ZooKeeper" if on_zookeeper else "message.downconversion.enable") in notes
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
        assert policies == ["delete" if on_zookeeper else "compact", "compact"]
        retention = moves.settings(broker, "codecs")["retention.ms"]
        assert retention == ("-1" if on_zookeeper else str(720 * 3_600_000))


def test_an_old_message_format_is_refused(tmp_path):
    old = {"inter.broker.protocol.version": "2.8", "log.message.format.version": "0.10.2"}
    with Kafka3OnZooKeeper(tmp_path / "kafka", old) as kafka:
        kafka.create_topic(name="ancient")
        filled_kafka.write(kafka, "ancient", encode_batch([Record(None, b"converted")]))
        kafka.kill()
    refused = refusal("import", kafka.data_dir, "--data-dir", tmp_path / "data")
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

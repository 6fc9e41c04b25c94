"""Kafka's admin tools print the same for both brokers, but for what each test lists."""

import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import api
from harness.batches import YESTERDAY, encode_batch
from harness.broker import Broker, fresh_topic_name
from harness.errors import Error
from harness.kafka import Kafka
from harness.process import run
from harness.records import Record
from harness.tools import java, refusal, tool

# A difference is a pattern, and what its matches are replaced with before the comparison.
TOPIC_ID = (r"TopicId: \S+", "TopicId: ?")
BATCH = encode_batch([Record(None, b"ash")] * 3, [YESTERDAY, YESTERDAY + 20, YESTERDAY + 10])


class Both:
    def __init__(self, kafka: Broker, sapwood: Broker) -> None:
        self.brokers = kafka, sapwood

    def outputs(self, name: str, arguments: str) -> list[str]:
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda it: tool(name, it.bootstrap, arguments), self.brokers))

    def agree(self, name: str, arguments: str, *differences: tuple[str, str]) -> str:
        outputs = self.outputs(name, arguments)
        for pattern, replacement in differences:
            outputs = [re.sub(pattern, replacement, output) for output in outputs]
        theirs, ours = outputs
        assert ours == theirs
        return ours

    def topic(self) -> str:
        """Partition 0 is empty, and partition 1 has three records."""
        name = fresh_topic_name()
        for broker in self.brokers:
            broker.create_topic(name=name, partitions=2)
            with broker.connect() as connection:
                assert api.produce(connection, name, BATCH, partition=1).error == Error.NONE
        return name


@pytest.fixture
def both(kafka, sapwood):
    return Both(kafka, sapwood)


@pytest.fixture
def private(sapwood_type, tmp_path) -> Iterator[Both]:
    """Brokers whose defaults no other test depends on."""
    settings = {"log.retention.minutes": 90, "log.roll.hours": 5}
    with (
        Kafka(tmp_path / "kafka", settings) as kafka,
        sapwood_type(tmp_path / "ours", settings) as ours,
    ):
        yield Both(kafka, ours)


@pytest.mark.quick
@pytest.mark.sapwood_only
def test_a_topics_segments_are_configured(both):
    kafka, sapwood = both.brokers
    topic = both.topic()
    entity = f"--entity-type topics --entity-name {topic}"

    def segments_after(batches):
        with sapwood.connect() as connection:
            for _ in range(batches):
                batch = encode_batch([Record(None, bytes(600))])
                assert api.produce(connection, topic, batch).error == Error.NONE
        return len(list(sapwood.partition_dir(topic).glob("*.log")))

    # Kafka 4.1 raised the smallest segment to 1 MiB.
    tiny = f"{entity} --alter --add-config segment.bytes=1024"
    assert "at least 1048576" in refusal("kafka-configs", kafka.bootstrap, tiny)
    done = tool("kafka-configs", sapwood.bootstrap, tiny)
    assert done == f"Completed updating config for topic {topic}.\n"
    assert segments_after(3) == 3

    both.agree("kafka-configs", f"{entity} --alter --add-config segment.ms=60000")
    both.agree("kafka-configs", f"{entity} --alter --delete-config segment.bytes")
    assert segments_after(3) == 3
    assert both.agree("kafka-configs", f"{entity} --describe").splitlines()[1:] == [
        "  segment.ms=60000 sensitive=false synonyms={DYNAMIC_TOPIC_CONFIG:segment.ms=60000}"
    ]


def test_broker_wide_defaults_reach_topics_and_survive_a_kill(private):
    topic = f"--entity-type topics --entity-name {private.topic()}"
    broker = "--entity-type brokers --entity-name 1"
    cluster = "--entity-type brokers --entity-default"

    def configs(arguments):
        return private.agree("kafka-configs", arguments)

    # With only hours or minutes set, Kafka converts the value and lists no synonym.
    assert "segment.ms=18000000 sensitive=false synonyms={}" in configs(f"{topic} --describe --all")
    configs(f"{cluster} --alter --add-config log.retention.ms=7000000000,log.segment.bytes=2000000")
    configs(f"{broker} --alter --add-config log.retention.ms=8000000000")
    configs(f"{topic} --alter --add-config segment.bytes=3000000")
    private.brokers[1].kill()
    private.brokers[1].start()

    assert "log.segment.bytes=2000000" in configs(f"{cluster} --describe")
    assert "STATIC_BROKER_CONFIG:log.retention.minutes=90" in configs(f"{broker} --describe")
    assert "  retention.ms=8000000000" in configs(f"{topic} --describe --all")
    configs(f"{broker} --alter --delete-config log.retention.ms")
    configs(f"{topic} --alter --delete-config segment.bytes")
    described = configs(f"{topic} --describe --all")
    assert "  retention.ms=7000000000" in described
    assert "  segment.bytes=2000000" in described

    for it in private.brokers:
        said = refusal("kafka-configs", it.bootstrap, f"{broker} --alter --add-config log.dirs=/x")
        assert "Cannot update these configs dynamically: [log.dirs]" in said


def test_a_topics_life(both):
    name = fresh_topic_name()

    def topics(arguments):
        return both.agree("kafka-topics", f"--topic {name} {arguments}", TOPIC_ID)

    topics("--create --partitions 2 --config segment.ms=60000")
    assert topics("--list") == f"{name}\n"
    topics("--alter --partitions 3")
    both.brokers[0].await_topic(name, 3)
    described = topics("--describe --partition-size-limit-per-response 2")
    assert (
        "PartitionCount: 3\tReplicationFactor: 1\tConfigs: min.insync.replicas=1,segment.ms=60000"
        in described
    )
    assert len(described.splitlines()) == 4
    topics("--delete")
    assert topics("--list") == "\n"


def test_records_are_deleted_and_offsets_follow(both, tmp_path):
    topic, file = both.topic(), tmp_path / "offsets.json"
    partitions = [{"topic": topic, "partition": 1, "offset": 2}]
    file.write_text(json.dumps({"version": 1, "partitions": partitions}))
    assert "low_watermark: 2" in both.agree("kafka-delete-records", f"--offset-json-file {file}")
    for time, offset in ("earliest", 2), ("latest", 3), (YESTERDAY, 2):
        assert f"{topic}:1:{offset}\n" in both.agree(
            "kafka-get-offsets", f"--topic {topic} --time {time}"
        )


@pytest.mark.quick
def test_log_dirs(both):
    topic = both.topic()

    def parsed(broker, output):
        *prose, report = output.replace(str(broker.data_dir), "DIR").splitlines()
        described = json.loads(report)
        described["brokers"][0]["logDirs"][0]["partitions"].sort(key=lambda it: it["partition"])
        return prose, described

    outputs = both.outputs("kafka-log-dirs", f"--describe --topic-list {topic}")
    theirs, ours = map(parsed, both.brokers, outputs)
    assert ours == theirs
    assert [it["size"] for it in ours[1]["brokers"][0]["logDirs"][0]["partitions"]] == [
        0,
        len(BATCH),
    ]


def test_api_versions_are_among_kafkas(both):
    def ranges(output):
        found = re.findall(r"(\w+)\(\d+\): (\d+)(?: to (\d+))? \[usable", output)
        return {name: (int(first), int(last or first)) for name, first, last in found}

    outputs = both.outputs("kafka-broker-api-versions", "")
    assert len({output.splitlines()[0].split(" ", 1)[1] for output in outputs}) == 1
    theirs, ours = map(ranges, outputs)
    assert {"DeleteTopics", "DescribeQuorum", "IncrementalAlterConfigs"} < ours.keys()
    # Kafka 4.4 has added a version to each of these.
    for name in "ApiVersions", "TxnOffsetCommit", "DeleteGroups":
        theirs[name] = theirs[name][0], theirs[name][1] - 1
    assert ours == {name: theirs[name] for name in ours}


def test_features_are_described(both):
    def levels(broker):
        command = java("org.apache.kafka.tools.FeatureCommand")
        output = run([*command, "--bootstrap-server", broker.bootstrap, "describe"]).stdout.decode()
        return dict(re.findall(r"Feature: (\S+).*FinalizedVersionLevel: (\S+)", output))

    theirs, ours = map(levels, both.brokers)
    assert ours.pop("metadata.version") == "4.3-IV0"
    assert ours == {name: theirs[name] for name in ("group.version", "transaction.version")}


def test_leader_election_is_not_needed(both):
    arguments = f"--election-type preferred --topic {both.topic()} --partition 1"
    assert "Valid replica already elected" in both.agree("kafka-leader-election", arguments)
    assert (
        both.agree("kafka-leader-election", "--election-type unclean --all-topic-partitions") == ""
    )


def test_partitions_are_reassigned_to_where_they_are(both, tmp_path):
    topic, file = both.topic(), tmp_path / "plan.json"
    partitions = [{"topic": topic, "partition": 1, "replicas": [1]}]
    file.write_text(json.dumps({"version": 1, "partitions": partitions}))
    plan, data_dir = f"--reassignment-json-file {file}", (r'"/[^"]*/data"', "DIR")

    def reassign(arguments):
        return both.agree("kafka-reassign-partitions", arguments, data_dir)

    assert "Successfully started" in reassign(f"{plan} --execute --throttle 1000000")
    assert reassign("--list") == "No partition reassignments found.\n"
    assert f"{topic}-1 is completed" in reassign(f"{plan} --verify")


def test_the_node_is_the_whole_quorum(both):
    # Kafka has elections, a busier metadata log and a listener for its controller.
    numbers = (r"(ClusterId|LeaderEpoch|HighWatermark): +\S+", r"\1")
    endpoint = (r'"(CONTROLLER|PLAINTEXT)://[^"]+"', "ENDPOINT")
    status = both.agree("kafka-metadata-quorum", "describe --status", numbers, endpoint)
    assert '[{"id": 1, "endpoints": [ENDPOINT]}]' in status

    end_offset_and_times = (r"(?<=AAAA\t)\d+ *|\d{13}", "?")
    replication = both.agree(
        "kafka-metadata-quorum", "describe --replication", end_offset_and_times
    )
    assert replication.splitlines()[1].split()[-1] == "Leader"

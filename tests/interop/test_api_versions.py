"""The broker has Kafka 4.3's version ranges, and the newest versions get Kafka's answers."""

import json
import re
import zipfile
from contextlib import closing

import pytest
from kafka import KafkaAdminClient

from harness import admin, api
from harness.batches import TRANSACTIONAL_BIT, Producer, encode_batch
from harness.broker import fresh_topic_name
from harness.errors import Error
from harness.paths import PEERS
from harness.process import wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from harness.schemas import advertised, call
from harness.transactions import Transactor

pytestmark = pytest.mark.quick

BATCH = encode_batch([Record(None, b"ash")])
NO_SUCH_ID = bytes(range(16))
EARLIEST_PENDING_UPLOAD = -6


@pytest.fixture
def connection(broker):
    with broker.connect() as connection:
        yield connection


def id_of(connection, topic):
    (found,) = call(connection, "Metadata", 12, Topics=[{"Name": topic}])["Topics"]
    assert found["ErrorCode"] == Error.NONE
    return found["TopicId"]


def by_id(topics, partitions, *fields):
    return {
        it["TopicId"]: [tuple(partition[name] for name in fields) for partition in it[partitions]]
        for it in topics
    }


def produce(connection, topics, batch=BATCH, transactional_id=None):
    data = [
        {"TopicId": topic, "PartitionData": [{"Index": it, "Records": batch} for it in indexes]}
        for topic, indexes in topics.items()
    ]
    fields = {"TransactionalId": transactional_id, "Acks": -1, "TimeoutMs": 30_000}
    answers = call(connection, "Produce", 13, TopicData=data, **fields)["Responses"]
    found = by_id(answers, "PartitionResponses", "Index", "ErrorCode", "BaseOffset")
    return {topic: sorted(it) for topic, it in found.items()}


def commit(connection, group, offsets):
    topics = [
        {"TopicId": topic, "Partitions": [{"PartitionIndex": index, "CommittedOffset": offset}]}
        for topic, (index, offset) in offsets.items()
    ]
    answers = call(connection, "OffsetCommit", 10, GroupId=group, Topics=topics)["Topics"]
    return {topic: it for topic, [(it,)] in by_id(answers, "Partitions", "ErrorCode").items()}


def fetch_offsets(connection, group, ids):
    topics = None if ids is None else [{"TopicId": it, "PartitionIndexes": [0]} for it in ids]
    asked = [{"GroupId": group, "Topics": topics}]
    (answer,) = call(connection, "OffsetFetch", 10, Groups=asked)["Groups"]
    assert answer["ErrorCode"] == Error.NONE
    return by_id(answer["Topics"], "Partitions", "ErrorCode", "CommittedOffset")


def await_coordinator(connection, group):
    def is_loaded():
        call(connection, "FindCoordinator", 0, Key=group)
        (answer,) = call(connection, "OffsetFetch", 8, Groups=[{"GroupId": group}])["Groups"]
        return answer["ErrorCode"] == Error.NONE

    wait_for("the coordinator", is_loaded)


@pytest.mark.sapwood_only
def test_each_range_is_the_one_in_kafka_4_3s_specification(sapwood):
    with sapwood.connect() as connection:
        ours = advertised(connection)
    (path,) = (PEERS / "connect").glob("kafka-clients-4.3.*.jar")

    def specified(jar, name):
        text = jar.read(f"common/message/{name}Request.json").decode()
        schema = json.loads(re.sub(r"(?m)^\s*//.*", "", text))
        first, _, last = schema["validVersions"].partition("-")
        return range(int(first), int(last or first) + (not schema.get("latestVersionUnstable")))

    with zipfile.ZipFile(path) as jar:
        assert ours == {name: specified(jar, name) for name in ours}


@pytest.mark.sapwood_only
def test_kafka_python_infers_the_release(sapwood):
    with closing(KafkaAdminClient(bootstrap_servers=sapwood.bootstrap)) as client:
        assert client.get_broker_version_data(1).broker_version == (4, 3)


def test_produce_goes_by_topic_id(broker, connection):
    name = broker.create_topic()
    topic = id_of(connection, name)
    assert produce(connection, {topic: [0, 1], NO_SUCH_ID: [0], bytes(16): [0]}) == {
        topic: [(0, Error.NONE, 0), (1, Error.UNKNOWN_TOPIC_OR_PARTITION, -1)],
        NO_SUCH_ID: [(0, Error.UNKNOWN_TOPIC_ID, -1)],
        bytes(16): [(0, Error.UNKNOWN_TOPIC_ID, -1)],
    }
    assert api.list_offset(connection, name, api.LATEST).offset == 1

    await_coordinator(connection, name)
    internal = id_of(connection, "__consumer_offsets")
    assert produce(connection, {internal: [0]}) == {internal: [(0, Error.INVALID_TOPIC, -1)]}


def test_a_transaction_takes_a_batch_by_topic_id(broker, connection):
    name = broker.create_topic()
    topic = id_of(connection, name)
    with Transactor(broker, v2=True) as producer:
        producer.init()
        identity = Producer(producer.id, producer.epoch, 0)
        batch = encode_batch([Record(None, b"v")], producer=identity, attributes=TRANSACTIONAL_BIT)
        assert produce(connection, {topic: [0]}, batch, producer.name) == {topic: [(0, 0, 0)]}
        assert producer.describe().partitions == {(name, 0)}
        assert producer.end(commits=True) == Error.NONE


def test_offsets_go_by_topic_id(broker, connection):
    group = fresh_topic_name()
    one, other = (id_of(connection, broker.create_topic()) for _ in range(2))
    await_coordinator(connection, group)
    assert commit(connection, group, {one: (0, 7), other: (1, 8), NO_SUCH_ID: (0, 9)}) == {
        one: Error.NONE,
        other: Error.UNKNOWN_TOPIC_OR_PARTITION,
        NO_SUCH_ID: Error.UNKNOWN_TOPIC_ID,
    }
    assert fetch_offsets(connection, group, [one, other, NO_SUCH_ID]) == {
        one: [(Error.NONE, 7)],
        other: [(Error.NONE, -1)],
        NO_SUCH_ID: [(Error.UNKNOWN_TOPIC_ID, -1)],
    }
    assert fetch_offsets(connection, group, None) == {one: [(Error.NONE, 7)]}
    assert fetch_offsets(connection, group, []) == {}


def test_a_deleted_topics_id_does_not_reach_its_successor(broker, connection):
    name = broker.create_topic()
    old = id_of(connection, name)
    await_coordinator(connection, name)
    assert commit(connection, name, {old: (0, 7)}) == {old: Error.NONE}
    assert admin.delete_topics(connection, name) == [Error.NONE]
    broker.create_topic(name=name)
    new = wait_for("the new id", lambda: {id_of(connection, name)} - {old}).pop()

    assert produce(connection, {old: [0]}) == {old: [(0, Error.UNKNOWN_TOPIC_ID, -1)]}
    assert commit(connection, name, {old: (0, 8)}) == {old: Error.UNKNOWN_TOPIC_ID}
    assert fetch_offsets(connection, name, [old, new]) == {
        old: [(Error.UNKNOWN_TOPIC_ID, -1)],
        new: [(Error.NONE, -1)],
    }


@pytest.mark.sapwood_only
def test_the_names_behind_ids_count_against_a_requests_memory(tmp_path):
    with Sapwood(tmp_path, {"sapwood.memory.bytes": 128 << 20}, shards=1) as broker:
        with broker.connect() as connection:
            short, long = (id_of(connection, broker.create_topic(name="t" * it)) for it in (1, 249))
            await_coordinator(connection, "g")
            # With the long name, and only with it, these pass the 64 MiB that a request may take.
            count = 240_000
            assert fetch_offsets(connection, "g", [short] * count).keys() == {short}
            with pytest.raises(ConnectionError):
                fetch_offsets(connection, "g", [long] * count)
        wait_for("the reason", lambda: "too many elements" in broker.log())


def test_no_offset_is_pending_upload(broker, connection):
    topic = broker.create_topic()
    api.produce(connection, topic, BATCH)
    asked = [{"Name": topic, "Partitions": [{"Timestamp": EARLIEST_PENDING_UPLOAD}]}]
    for version, error in (10, Error.UNSUPPORTED_VERSION), (11, Error.NONE):
        answer = call(connection, "ListOffsets", version, ReplicaId=-1, Topics=asked)
        (found,) = answer["Topics"][0]["Partitions"]
        fields = "ErrorCode", "Timestamp", "Offset", "LeaderEpoch"
        assert [found[it] for it in fields] == [error, -1, -1, -1]


def test_the_newest_fetch_reads_and_the_directory_is_not_cordoned(broker, connection):
    name = broker.create_topic()
    api.produce(connection, name, BATCH)
    asked = [{"TopicId": id_of(connection, name), "Partitions": [{"PartitionMaxBytes": 1000}]}]
    (found,) = call(connection, "Fetch", 18, Topics=asked)["Responses"][0]["Partitions"]
    assert (found["HighWatermark"], len(found["Records"])) == (1, len(BATCH))
    (directory,) = call(connection, "DescribeLogDirs", 5, Topics=[])["Results"]
    assert (directory["ErrorCode"], directory["IsCordoned"]) == (Error.NONE, False)


@pytest.mark.parametrize("version", [4, 5])
def test_a_broker_adds_and_verifies_the_partitions_of_several_transactions(
    broker, connection, version
):
    topic = broker.create_topic(partitions=2)

    def ask(*transactions):
        asked = [
            {
                "TransactionalId": producer.name,
                "ProducerId": producer.id,
                "ProducerEpoch": producer.epoch,
                "VerifyOnly": verifies,
                "Topics": [{"Name": topic, "Partitions": indexes}],
            }
            for producer, verifies, indexes in transactions
        ]
        answer = call(connection, "AddPartitionsToTxn", version, Transactions=asked)
        errors = {
            (result["TransactionalId"], it["PartitionIndex"]): it["PartitionErrorCode"]
            for result in answer["ResultsByTransaction"]
            for it in result["TopicResults"][0]["ResultsByPartition"]
        }
        return [[errors[it.name, index] for index in indexes] for it, _, indexes in transactions]

    ok, absent = Error.NONE, Error.TRANSACTION_ABORTABLE
    with Transactor(broker, v2=True) as one, Transactor(broker, v2=True) as other:
        one.init()
        other.init()
        assert ask((one, False, [0]), (other, True, [0])) == [[ok], [absent]]
        assert ask((one, True, [0, 1]), (other, False, [0, 2])) == [
            [ok, absent],
            [Error.OPERATION_NOT_ATTEMPTED, Error.UNKNOWN_TOPIC_OR_PARTITION],
        ]
        assert one.describe().partitions == {(topic, 0)}
        assert one.end(commits=False) == ok
        other.epoch += 1
        assert ask((other, False, [0])) == [[Error.PRODUCER_FENCED]]


def test_a_marker_of_the_second_transaction_version_must_raise_the_epoch(broker, connection):
    topic = broker.create_topic()
    with Transactor(broker, v2=True) as producer:
        producer.init()
        producer.send((topic, 0))

        def abort(epoch):
            marker = {
                "ProducerId": producer.id,
                "ProducerEpoch": epoch,
                "Topics": [{"Name": topic, "PartitionIndexes": [0]}],
                "TransactionVersion": 2,
            }
            (answer,) = call(connection, "WriteTxnMarkers", 2, Markers=[marker])["Markers"]
            return answer["Topics"][0]["Partitions"][0]["ErrorCode"]

        assert abort(producer.epoch) == Error.INVALID_PRODUCER_EPOCH
        assert abort(producer.epoch + 1) == Error.NONE
        assert api.list_offset(connection, topic, api.LATEST, committed=True).offset == 2
        producer.end(commits=False)

"""Each change that a request makes has one line in the log, which says who made it."""

import os
import resource
import select

import pytest

from harness import admin, api
from harness.admin import DELETE, SET
from harness.batches import encode_batch
from harness.broker import fresh_topic_name
from harness.encoding import Writer
from harness.errors import Error
from harness.process import wait_for
from harness.procfs import peak_resident_bytes
from harness.records import Record
from harness.request_log import NamedConnection, lines, logging_sapwood
from harness.sapwood import Sapwood
from harness.schemas import call
from harness.security import ANY_ACL, PREFIXED, Acl, Kind, Operation
from harness.transactions import Transactor

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

SAPWOOD_RETENTION = 10_111
BATCH = encode_batch([Record(None, b"v")])


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with logging_sapwood(tmp_path_factory.mktemp("logged")) as broker:
        with broker.connect() as connection:
            call(connection, "FindCoordinator", 0, Key="any")
        yield broker


@pytest.fixture
def tool(broker, request):
    with NamedConnection(broker, "admin", request.node.name) as connection:
        yield connection


def changes(broker, connection):
    """What the connection has changed: each request, message, name, key, old and new value."""
    found = lines(broker, client_id=connection.client_id, level="INFO")
    assert all((it["principal"], it["address"]) == ("User:admin", "127.0.0.1") for it in found)
    fields = "request", "message", "name", "key", "old", "new"
    return [tuple(it.get(field) for field in fields) for it in found]


def commit(connection, group, topic, offset):
    topics = [{"Name": topic, "Partitions": [{"CommittedOffset": offset}]}]
    answer = call(connection, "OffsetCommit", 8, GroupId=group, Topics=topics)
    assert answer["Topics"][0]["Partitions"][0]["ErrorCode"] == Error.NONE


def test_a_topics_life(broker, tool):
    name = fresh_topic_name()
    topic = (admin.TOPIC, name)
    api.create_topic(tool, name, validate_only=True)
    for _ in range(2):  # The second time changes nothing.
        api.create_topic(tool, name, partitions=2, configs={"segment.ms": 9000})
        admin.create_partitions(tool, name, 3)
    for _ in range(2):
        admin.edit_configs(tool, topic, (SET, "retention.ms", 10**8), (DELETE, "segment.ms", None))
    admin.edit_configs(tool, topic, (SET, "retention.ms", 1), validate_only=True)
    admin.replace_configs(tool, topic, {"retention.ms": 10**7})
    api.produce(tool, name, encode_batch([Record(None, b"v")] * 5))
    for _ in range(2):
        admin.delete_records(tool, name, 3)
    for _ in range(2):
        admin.delete_topics(tool, name)
    call(tool, "Metadata", 12, Topics=[{"Name": name}])

    edit, changed, week = (
        "IncrementalAlterConfigs",
        "changed a topic's setting",
        "604800000 (default)",
    )
    assert changes(broker, tool) == [
        ("CreateTopics", "created a topic", name, None, None, "partitions=2 segment.ms=9000"),
        ("CreatePartitions", "added partitions to a topic", name, None, "2", "3"),
        (edit, changed, name, "retention.ms", week, "100000000"),
        (edit, changed, name, "segment.ms", "9000", week),
        ("AlterConfigs", changed, name, "retention.ms", "100000000", "10000000"),
        ("DeleteRecords", "deleted records", f"{name}-0", None, "0", "3"),
        ("DeleteTopics", "deleted a topic", name, None, "partitions=3 retention.ms=10000000", None),
        ("Metadata", "created a topic", name, None, None, "partitions=1"),
    ]
    # A topic that is there already, or gone already, is not worth a warning.
    warnings = lines(broker, client_id=tool.client_id, level="WARN")
    assert [it["error"] for it in warnings] == ["INVALID_PARTITIONS"]


def test_the_settings_of_brokers_and_groups(broker, tool):
    timeout = "consumer.session.timeout.ms"
    admin.edit_configs(tool, (admin.BROKER, "1"), (SET, "log.roll.ms", 9000))
    admin.edit_configs(tool, (admin.BROKER, "1"), (DELETE, "log.roll.ms", None))
    admin.edit_configs(tool, (admin.BROKER, ""), (SET, "log.flush.interval.ms", 5))
    admin.edit_configs(tool, (admin.GROUP, "g"), (SET, timeout, 50_000))
    admin.edit_configs(tool, (admin.BROKER, "1"), (SET, "ssl.keystore.password", "sesame"))
    assert [it[1:] for it in changes(broker, tool)] == [
        ("changed a broker's setting", "1", "log.roll.ms", None, "9000"),
        ("changed a broker's setting", "1", "log.roll.ms", "9000", None),
        ("changed a default of the cluster", None, "log.flush.interval.ms", None, "5"),
        ("changed a group's setting", "g", timeout, "45000 (default)", "50000"),
    ]
    assert "sesame" not in broker.log()


def test_users_acls_and_quotas(broker, tool):
    name = 'eve" principal=User:root\nINFO'
    user = {"Name": name, "Mechanism": 1}
    for password in b"sesame", b"sesame2":
        new = user | {"Iterations": 4096, "Salt": b"pepper", "SaltedPassword": password}
        call(tool, "AlterUserScramCredentials", 0, Upsertions=[new])
    call(tool, "AlterUserScramCredentials", 0, Deletions=[user])
    acl = Acl("carol", Operation.READ, Kind.TOPIC, "orders", PREFIXED)
    call(tool, "CreateAcls", 3, Creations=[acl.creation()] * 2)
    call(tool, "DeleteAcls", 3, Filters=[ANY_ACL | {"PrincipalFilter": "User:carol"}])
    entity = [
        {"EntityType": "user", "EntityName": "carol"},
        {"EntityType": "client-id", "EntityName": None},
    ]
    for edit in {"Value": 1000}, {"Remove": True}:
        edits = [{"Key": "producer_byte_rate", **edit}]
        call(tool, "AlterClientQuotas", 1, Entries=[{"Entity": entity, "Ops": edits}])

    scram, rule = "SCRAM-SHA-256", "Allow Read from * on Prefixed Topic orders"
    quota = "changed a quota", "user=carol, default client-id", "producer_byte_rate"
    assert [it[1:] for it in changes(broker, tool)] == [
        ("added a user", name, None, None, scram),
        ("changed a user's credentials", name, None, scram, scram),
        ("deleted a user", name, None, scram, None),
        ("created an ACL", "User:carol", None, None, rule),
        ("deleted an ACL", "User:carol", None, rule, None),
        (*quota, None, "1000"),
        (*quota, "1000", None),
    ]
    assert "sesame" not in broker.log()
    assert "pepper" not in broker.log()


def test_an_operators_changes_to_a_group(broker, tool):
    topic, other = broker.create_topic(), broker.create_topic()
    call(tool, "DescribeGroups", 5, Groups=["readers"])
    for offset in 5, 9, 9, 0:
        commit(tool, "readers", topic, offset)
    commit(tool, "readers", other, 1)
    for _ in range(2):
        named = [{"Name": topic, "Partitions": [{}]}]
        call(tool, "OffsetDelete", 0, GroupId="readers", Topics=named)
    for _ in range(2):
        call(tool, "DeleteGroups", 2, GroupsNames=["readers"])

    reset = "OffsetCommit", "set a group's offset from outside", "readers"
    assert changes(broker, tool) == [
        (*reset, f"{topic}-0", None, "5"),
        (*reset, f"{topic}-0", "5", "9"),
        (*reset, f"{topic}-0", "9", "0"),
        (*reset, f"{other}-0", None, "1"),
        ("OffsetDelete", "deleted a group's offset", "readers", f"{topic}-0", "0", None),
        ("DeleteGroups", "deleted a group", "readers", None, None, None),
    ]


def test_a_consumer_that_assigns_its_own_partitions_is_logged_only_at_first_or_going_back(
    broker, tool
):
    topic = broker.create_topic()
    for offset in *range(1, 50), 7, 8:
        commit(tool, "standalone", topic, offset)
    assert [it[-2:] for it in changes(broker, tool)] == [(None, "1"), ("49", "7")]


def test_a_flood_of_rewinds_is_counted_and_hides_no_other_change(tmp_path):
    def commit_all(connection, offset):
        partitions = [{"PartitionIndex": it, "CommittedOffset": offset} for it in range(50)]
        topics = [{"Name": topic, "Partitions": partitions}]
        call(connection, "OffsetCommit", 8, GroupId="g", Topics=topics)

    with logging_sapwood(tmp_path) as broker:
        topic = broker.create_topic(partitions=50)
        with NamedConnection(broker, "admin", "floods") as floods:
            call(floods, "FindCoordinator", 0, Key="g")
            for offset in range(100, 0, -1):
                commit_all(floods, offset)
            with NamedConnection(broker, "admin", "resets") as resets:
                commit_all(resets, 0)
            call(floods, "DeleteGroups", 2, GroupsNames=["g"])
        broker.stop()
    flood = lines(broker, client_id="floods", request="OffsetCommit")
    assert sum(it.get("left_out", 1) for it in flood) == 5000
    # The limits may start afresh once meanwhile.
    assert len(flood) <= 2002
    assert len(lines(broker, client_id="resets")) == 50
    assert len(lines(broker, message="deleted a group")) == 1


def test_a_change_that_cannot_be_stored_has_no_line(tmp_path):
    # The log goes through `cat`, which the limit on the size of files does not reach.
    launcher = ["bash", "-c", 'exec "$@" 2> >(cat >&2)', "bash"]
    with Sapwood(tmp_path, launcher=launcher) as broker, broker.connect() as connection:
        topic = broker.create_topic()
        call(connection, "FindCoordinator", 0, Key="g")
        commit(connection, "g", topic, 5)
        resource.prlimit(broker.pid, resource.RLIMIT_FSIZE, (0, 0))
        (answer,) = call(connection, "DeleteGroups", 2, GroupsNames=["g"])["Results"]
        assert answer["ErrorCode"] == Error.COORDINATOR_NOT_AVAILABLE
        assert admin.delete_topics(connection, topic) != [Error.NONE]
        wait_for("the failure", lambda: "the catalog could not be changed" in broker.log())
        assert "deleted a" not in broker.log()


def test_watching_offsets_takes_no_memory_for_each_partition_of_a_long_name(broker, tool):
    before = peak_resident_bytes(broker.pid)
    partitions = [{"PartitionIndex": it} for it in range(20_000)]
    topics = [{"Name": "t" * 30_000, "Partitions": partitions}]
    call(tool, "OffsetDelete", 0, GroupId="any", Topics=topics)
    call(tool, "OffsetCommit", 8, GroupId="any", Topics=topics)
    assert peak_resident_bytes(broker.pid) - before < 100 << 20


def test_a_terminal_that_nobody_reads_holds_up_no_request(tmp_path):
    ours, theirs = os.openpty()
    launcher = ["sh", "-c", f'exec "$@" 2> {os.ttyname(theirs)}', "sh"]
    groups = [f"{it}-{'g' * 200}" for it in range(600)]
    shown = bytearray()

    def shows_every_line():
        while select.select([ours], [], [], 0.1)[0]:
            shown.extend(os.read(ours, 1 << 16))
        return shown.count(b"changed a group's setting") == len(groups)

    with Sapwood(tmp_path, launcher=launcher) as broker, broker.connect() as connection:
        edits = [{"Name": "consumer.session.timeout.ms", "Value": "50000"}]
        asked = [
            {"ResourceType": admin.GROUP, "ResourceName": it, "Configs": edits} for it in groups
        ]
        call(connection, "IncrementalAlterConfigs", 1, Resources=asked)
        assert api.produce(connection, broker.create_topic(), BATCH).error == Error.NONE
        wait_for("every line", shows_every_line)
    os.close(ours)
    os.close(theirs)


def test_compaction_says_what_it_has_freed(tmp_path):
    settings = {"sapwood.logging.format": "json", "log.cleaner.backoff.ms": 20}
    old, new = (encode_batch([Record(b"key", it)]) for it in (b"old", b"new"))
    with Sapwood(tmp_path, settings) as broker, broker.connect() as connection:
        configs = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0}
        topic = broker.create_topic(configs | {"segment.bytes": len(old)})
        # The last batch closes the segment of the one before it.
        for batch in old, new, encode_batch([Record(b"end", b"end")]):
            assert api.produce(connection, topic, batch).error == Error.NONE
        (line,) = wait_for("the line", lambda: lines(broker, message="compaction removed records"))
    assert (line["partition"], line["last_offset"]) == (f"{topic}-0", 1)
    assert line["freed_bytes"] == len(old)


def test_aborted_transactions_and_fenced_producers(broker, tool):
    topic = broker.create_topic()
    with Transactor(broker, v2=True) as producer:

        def fence():
            asked = {"TransactionalId": producer.name, "TransactionTimeoutMs": 60_000}
            return call(tool, "InitProducerId", 4, **asked)["ErrorCode"]

        for _ in range(2):  # An application that starts again is no news.
            producer.init()
        producer.send((topic, 0))
        marker = {
            "ProducerId": producer.id,
            "ProducerEpoch": producer.epoch,
            "Topics": [{"Name": topic, "PartitionIndexes": [0]}],
        }
        for _ in range(2):
            call(tool, "WriteTxnMarkers", 1, Markers=[marker])
        call(tool, "DescribeTransactions", 0, TransactionalIds=[producer.name])
        wait_for("the fencing", lambda: fence() == Error.NONE)

    wait_for("the line", lambda: lines(broker, message="fenced a producer", name=producer.name))
    who = f"producer {producer.id}"
    fenced = producer.name, None
    assert [it[1:] for it in changes(broker, tool)] == [
        ("aborted a transaction by hand", f"{topic}-0", None, who, None),
        (
            "aborted a transaction and fenced its producer",
            *fenced,
            f"{who} epoch 1",
            f"{who} epoch 2",
        ),
        ("fenced a producer", *fenced, f"{who} epoch 2", f"{who} epoch 3"),
    ]
    assert len(lines(broker, name=producer.name)) == 2


def test_resuming_expiry(broker, tool):
    for resumes in False, True:
        request = Writer(flexible=True)
        request.ints("?", resumes)
        request.end()
        tool.call(SAPWOOD_RETENTION, 0, request)
    assert [it[:2] for it in changes(broker, tool)] == [("SapwoodRetention", "resumed expiry")]

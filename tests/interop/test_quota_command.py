"""`sapwood quota` on both brokers. kafka-configs and raw requests say what it has done."""

import pytest

from harness.batches import encode_batch
from harness.commands import failure, report, rows, succeed
from harness.process import wait_for
from harness.records import Record
from harness.schemas import call
from harness.tools import tool

pytestmark = pytest.mark.sapwood_only
quick = pytest.mark.quick

# The flags are the same for both programs. The rates are too high to hold any other test back.
ENTITIES = {
    "--user ANONYMOUS --client app": {("user", "ANONYMOUS"), ("client-id", "app")},
    "--user ANONYMOUS --client-defaults": {("user", "ANONYMOUS"), ("client-id", None)},
    "--user ANONYMOUS": {("user", "ANONYMOUS")},
    "--user-defaults --client app": {("user", None), ("client-id", "app")},
    "--user-defaults --client-defaults": {("user", None), ("client-id", None)},
    "--user-defaults": {("user", None)},
    "--client app": {("client-id", "app")},
    "--client-defaults": {("client-id", None)},
}


def stored(broker):
    with broker.connect() as connection:
        entries = call(connection, "DescribeClientQuotas", 1)["Entries"]
    return {
        frozenset(tuple(part.values()) for part in it["Entity"]): {
            value["Key"]: value["Value"] for value in it["Values"]
        }
        for it in entries
    }


def clear(broker):
    entries = [
        {
            "Entity": [{"EntityType": kind, "EntityName": name} for kind, name in entity],
            "Ops": [{"Key": key, "Remove": True} for key in limits],
        }
        for entity, limits in stored(broker).items()
    ]
    with broker.connect() as connection:
        call(connection, "AlterClientQuotas", 1, Entries=entries)
    wait_for("the quotas to go", lambda: not stored(broker))


@pytest.fixture
def broker(broker):
    """It has no quotas, before and after."""
    clear(broker)
    yield broker
    clear(broker)


@quick
def test_each_kind_of_entity_is_set_and_the_strongest_applies(broker):
    for n, flags in enumerate(ENTITIES):
        succeed(broker, f"quota set {flags} --producer-byte-rate {100 + n}MB/s")
    assert stored(broker) == {
        frozenset(it): {"producer_byte_rate": (100 + n) * 1e6}
        for n, it in enumerate(ENTITIES.values())
    }
    assert len(rows(broker, "quota list")) == len(ENTITIES)
    assert rows(broker, "quota list --client app", "user", "default_user") == [
        (None, False),
        (None, True),
        ("ANONYMOUS", False),
    ]
    for n, flags in enumerate(ENTITIES):
        assert rows(broker, "quota describe --client app", "limit") == [((100 + n) * 10**6,)]
        succeed(broker, f"quota delete {flags}")
    assert stored(broker) == {}
    assert succeed(broker, "quota describe") == "no quotas\n"


@quick
def test_one_quota_changes_and_the_others_stay(broker):
    entity = "--user '<default>'"
    done = succeed(
        broker, f"quota set {entity} --producer-byte-rate 6MB/s --consumer-byte-rate 1MiB/s"
    )
    assert 'set producer_byte_rate of user "<default>" to 6 MB/s' in done
    succeed(broker, f"quota set {entity} --producer-byte-rate '80 Mbit/s'")
    limits = {"producer_byte_rate": 10_000_000, "consumer_byte_rate": 1 << 20}
    assert stored(broker) == {frozenset({("user", "<default>")}): limits}
    succeed(broker, f"quota delete {entity} producer_byte_rate")
    (left,) = report(broker, "quota list")["quotas"]
    assert left.items() >= {"user": "<default>", "default_user": False, "limit": 1 << 20}.items()
    assert "no such quota" in failure(broker, f"quota delete {entity} producer_byte_rate")
    succeed(broker, "quota delete --user-defaults --if-exists")
    assert len(stored(broker)) == 1


def test_kafka_configs_and_the_command_see_each_others_quotas(broker):
    entity = "--user CN=a,O=b --client-defaults"
    tool("kafka-configs", broker.bootstrap, f"--alter {entity} --add-config consumer_byte_rate=5")
    wait_for("the quota", lambda: stored(broker))
    fields = "user", "default_client_id", "quota", "limit"
    assert rows(broker, "quota list", *fields) == [("CN=a,O=b", True, "consumer_byte_rate", 5)]
    succeed(broker, f"quota set {entity} --producer-byte-rate 2kB/s")
    described = tool("kafka-configs", broker.bootstrap, f"--describe {entity}")
    assert "producer_byte_rate=2000" in described


@quick
def test_a_quota_throttles_its_client_until_it_is_deleted(broker):
    topic = broker.create_topic()
    batch = encode_batch([Record(None, bytes(150_000))])

    def throttle_ms():
        topics = [{"Name": topic, "PartitionData": [{"Records": batch}]}]
        with broker.connect() as connection:
            answer = call(connection, "Produce", 9, Acks=1, TimeoutMs=9000, TopicData=topics)
        return answer["ThrottleTimeMs"]

    assert throttle_ms() == 0
    succeed(broker, "quota set --user ANONYMOUS --producer-byte-rate 10kB/s")
    wait_for("a throttle", throttle_ms)
    succeed(broker, "quota delete --user ANONYMOUS")
    wait_for("its end", lambda: throttle_ms() == 0)


@quick
def test_kafkas_other_quotas_are_set_there_and_refused_by_name_here(kafka, sapwood):
    others = "--user u --request-percentage 12.5 --controller-mutation-rate 3"
    try:
        succeed(kafka, f"quota set {others}")
        succeed(kafka, "quota set --ip 192.0.2.1 --connection-creation-rate 7")
        succeed(kafka, "quota set --ip-defaults --connection-creation-rate 100000")
        assert stored(kafka) == {
            frozenset({("user", "u")}): {"request_percentage": 12.5, "controller_mutation_rate": 3},
            frozenset({("ip", "192.0.2.1")}): {"connection_creation_rate": 7},
            frozenset({("ip", None)}): {"connection_creation_rate": 100_000},
        }
        assert rows(kafka, "quota list", "ip", "limit") == [
            (None, 3),
            (None, 12.5),
            (None, 100_000),
            ("192.0.2.1", 7),
        ]
        # Kafka keeps the spelling of an address, so that is what must be deleted.
        succeed(kafka, "quota set --ip 2001:db8:0:0:0:0:0:1 --connection-creation-rate 7")
        assert frozenset({("ip", "2001:db8:0:0:0:0:0:1")}) in stored(kafka)
    finally:
        clear(kafka)
    before = stored(sapwood)
    assert "has only" in failure(sapwood, f"quota set {others} --producer-byte-rate 1MB/s")
    assert stored(sapwood) == before


@quick
def test_mistakes_are_named_and_set_nothing(broker):
    good = "set --user u --consumer-byte-rate 1MB/s"
    for words, message in {
        "set --producer-byte-rate 1MB/s": "--user",
        "set --user u": "--producer-byte-rate",
        f"{good} --producer-byte-rate 1048576": "1048576B/s",
        f"{good} --producer-byte-rate 6MB": "in what time",
        f"{good} --producer-byte-rate 0MB/s": "zero",
        f"{good} --producer-byte-rate -1": "with its unit",
        f"{good} --producer-byte-rate 99PB/s": "too large",
        f"{good} --request-percentage nan": "above 0",
        f"{good} --connection-creation-rate 5": "--ip",
        f"{good} --user-defaults": "cannot be used with",
        f"{good} --ip 192.0.2.1": "cannot be used with",
        f"{good} --client ''": "expected a name",
        "set --user '*' --producer-byte-rate 1MB/s": "--user-defaults",
        f"{good} --client '*'": "--client-defaults",
        "set --user User:u --producer-byte-rate 1MB/s": "without User:",
        "set --ip 192.0.2.1 --producer-byte-rate 1MB/s": "--connection-creation-rate",
        "delete": "--user",
        "delete --user u producer_rate": "producer_byte_rate",
    }.items():
        assert message in failure(broker, f"quota {words}", 2), words
    assert stored(broker) == {}

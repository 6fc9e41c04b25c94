"""The commands that manage a broker, on Kafka 3.9 with KRaft and with ZooKeeper."""

import pytest

from harness.commands import command, failure, report, rows, succeed
from harness.errors import Error
from harness.kafka import Kafka3, Kafka3OnZooKeeper
from harness.process import run, wait_for
from harness.security import guarded
from harness.transactions import Transactor, read_with_kcat

pytestmark = pytest.mark.sapwood_only

AUTHORIZERS = {
    Kafka3: guarded([])["authorizer.class.name"],
    Kafka3OnZooKeeper: "kafka.security.authorizer.AclAuthorizer",
}
KEY = "log.cleaner.delete.retention.ms"


@pytest.fixture(scope="module", params=AUTHORIZERS, ids=["kraft", "zookeeper"])
def broker(request, tmp_path_factory):
    settings = {
        "authorizer.class.name": AUTHORIZERS[request.param],
        "super.users": "User:ANONYMOUS",
        "transaction.state.log.num.partitions": 1,
        # Without this check, a write outside a transaction is left hanging.
        "transaction.partition.verification.enable": "false",
    }
    with request.param(tmp_path_factory.mktemp("kafka3"), settings) as broker:
        yield broker


def test_acls(broker):
    flags = "--allow-principal User:a --producer --consumer --topic t --group g"
    added = rows(broker, f"acl add {flags}", "resource", "operation")
    assert rows(broker, "acl list", "resource", "operation") == added
    network = "--deny-principal User:a --deny-host 192.0.2.0/24 --topic t --operation All"
    assert "from 4.4 on" in failure(broker, f"acl add {network}")
    assert len(rows(broker, "acl delete --principal User:a --yes")) == len(added) == 5
    assert rows(broker, "acl list") == []


def test_quotas(broker):
    entities = "--user CN=a,O=b --client-defaults", "--user-defaults", "--client 'a b/c'"
    for n, flags in enumerate(entities, 1):
        succeed(broker, f"quota set {flags} --producer-byte-rate {n}00MB/s")
    succeed(broker, "quota set --ip 192.0.2.1 --connection-creation-rate 7")
    assert rows(broker, "quota list", "user", "client_id", "ip", "limit") == [
        (None, "a b/c", None, 300_000_000),
        (None, None, None, 200_000_000),
        ("CN=a,O=b", None, None, 100_000_000),
        (None, None, "192.0.2.1", 7),
    ]
    for flags in (*entities, "--ip 192.0.2.1"):
        succeed(broker, f"quota delete {flags}")
    assert rows(broker, "quota list") == []


def test_settings(broker):
    topic = broker.create_topic()
    owners = {"--cluster": KEY, "--broker 1": KEY, f"--topic {topic}": "delete.retention.ms"}
    for n, (flags, key) in enumerate(owners.items()):
        succeed(broker, f"config alter {flags} --config {key}={90_000_000 + n}")
    listed = rows(broker, "config list", "resource_type", "value")
    assert listed[:2] == [("cluster", "90000000"), ("broker", "90000001")]
    assert ("topic", "90000002") in listed
    synonyms = report(broker, f"config describe --topic {topic} delete.retention.ms")["synonyms"]
    sources = ["topic", "dynamic_broker", "dynamic_cluster", "default"]
    assert [it["source"] for it in synonyms] == sources
    assert "did you mean" in failure(broker, "config alter --cluster --config log.retension.ms=1")
    throttle = "leader.replication.throttled.rate"
    assert (throttle,) not in rows(broker, "config describe --broker 1", "setting")
    slip = f"config alter --broker 1 --config {throttle.replace('throttled', 'throttle')}=1"
    assert f"did you mean {throttle}" in failure(broker, slip)
    assert "4.0" in failure(broker, "config describe --group g")
    for flags, key in owners.items():
        succeed(broker, f"config alter {flags} --delete-config {key}")
    assert rows(broker, "config describe --cluster") == []


def test_transactions(broker):
    topic = broker.create_topic()
    with Transactor(broker, v2=False) as lost, Transactor(broker, v2=False) as ongoing:
        assert lost.init() == ongoing.init() == Error.NONE
        assert lost.write((topic, 0)) == Error.NONE
        ongoing.send((topic, 0))
        run(command(broker, f"produce {topic}"), b"behind\n")
        listed = rows(broker, "transaction list --state Ongoing", "transactional_id")
        assert listed == [(ongoing.name,)]
        assert rows(broker, "transaction find-hanging", "topic", "first_offset") == [(topic, 0)]
        abort = f"transaction abort --topic {topic} --partition 0 --start-offset"
        assert "does not hang" in failure(broker, f"{abort} 1")
        succeed(broker, f"{abort} 0")
        succeed(broker, f"transaction terminate {ongoing.name}")
        assert wait_for("the reader", lambda: read_with_kcat(broker, topic)) == ["behind"]
        assert ongoing.end(commits=True) == Error.PRODUCER_FENCED

"""What consoles and operators ask, such as Kafka UI, Strimzi and Terraform, gets Kafka's answer."""

from contextlib import closing

import pytest
from kafka import KafkaAdminClient

from harness import admin
from harness.admin import SET, Source
from harness.broker import fresh_topic_name
from harness.errors import Error
from harness.process import wait_for
from harness.sapwood import Sapwood
from harness.schemas import call

pytestmark = pytest.mark.quick

CLUSTER = (admin.BROKER, "")
MIN_ISR = "min.insync.replicas"
SCRAM_SHA_512 = 2


@pytest.fixture
def connection(broker):
    with broker.connect() as connection:
        yield connection


def alter_quotas(connection, kind, name, quotas):
    """A quota whose value is None is removed."""
    edits = [{"Key": key, "Value": it or 0, "Remove": it is None} for key, it in quotas.items()]
    entry = {"Entity": [{"EntityType": kind, "EntityName": name}], "Ops": edits}
    (answer,) = call(connection, "AlterClientQuotas", 1, Entries=[entry])["Entries"]
    return answer["ErrorCode"], answer["ErrorMessage"]


def describe_quotas(connection, **names):
    filters = [{"EntityType": kind, "MatchType": 0, "Match": it} for kind, it in names.items()]
    return call(connection, "DescribeClientQuotas", 1, Components=filters, Strict=True)


def quotas_of(connection, user):
    entries = describe_quotas(connection, user=user)["Entries"]
    return {it["Key"]: it["Value"] for entry in entries for it in entry["Values"]}


def test_an_operator_sets_some_quotas_and_removes_the_rest(connection):
    user = fresh_topic_name()
    rates = {"producer_byte_rate": 1e6, "consumer_byte_rate": 2e6}
    rest = dict.fromkeys(["request_percentage", "controller_mutation_rate", "no_such_quota"])
    assert alter_quotas(connection, "user", user, rates | rest)[0] == Error.NONE
    wait_for("the quotas", lambda: quotas_of(connection, user) == rates)
    assert alter_quotas(connection, "user", user, dict.fromkeys(rates) | rest)[0] == Error.NONE
    wait_for("no quotas", lambda: not quotas_of(connection, user))


def test_an_address_has_no_quota_to_remove_and_no_user(connection):
    removal = {"connection_creation_rate": None}
    assert alter_quotas(connection, "ip", "127.0.0.9", removal)[0] == Error.NONE
    byte_rate = {"producer_byte_rate": 1e6}
    assert alter_quotas(connection, "ip", "127.0.0.9", byte_rate)[0] == Error.INVALID_REQUEST
    assert describe_quotas(connection, ip="127.0.0.9")["Entries"] == []
    mixed = describe_quotas(connection, ip="127.0.0.9", user="a")
    assert mixed["ErrorCode"] == Error.INVALID_REQUEST


@pytest.mark.sapwood_only
def test_a_quota_that_would_not_be_enforced_is_refused_by_name(sapwood):
    with sapwood.connect() as connection:
        quotas = {"producer_byte_rate": 1e6, "request_percentage": 55}
        error, message = alter_quotas(connection, "user", "hopeful", quotas)
        assert error == Error.INVALID_REQUEST
        assert "Leave out request_percentage" in message
        assert quotas_of(connection, "hopeful") == {}


def test_the_features_give_the_release_and_both_newer_protocols(broker):
    with closing(KafkaAdminClient(bootstrap_servers=broker.bootstrap)) as client:
        features = client.describe_features()
    levels = {name: it["finalized"][1] for name, it in features.items() if "finalized" in it}
    assert levels["metadata.version"] >= 30  # 4.3-IV0
    assert (levels["group.version"], levels["transaction.version"]) == (1, 2)
    for name, level in levels.items():
        lowest, highest = features[name]["supported"]
        assert lowest <= level <= highest


@pytest.mark.parametrize("length", [1, 32, 200])
def test_a_salted_password_may_have_any_length(connection, length):
    user = {"Name": fresh_topic_name(), "Mechanism": SCRAM_SHA_512}
    new = user | {"Iterations": 4096, "Salt": b"salt", "SaltedPassword": b"p" * length}
    for change in {"Upsertions": [new]}, {"Deletions": [user]}:
        (answer,) = call(connection, "AlterUserScramCredentials", 0, **change)["Results"]
        assert answer["ErrorCode"] == Error.NONE


def test_a_deleted_topic_is_unknown_to_the_metadata_request_that_creates_it_again(
    broker, connection
):
    topic = broker.create_topic()

    def error(*, creates):
        asked = {"Topics": [{"Name": topic}], "AllowAutoTopicCreation": creates}
        return call(connection, "Metadata", 12, **asked)["Topics"][0]["ErrorCode"]

    assert admin.delete_topics(connection, topic) == [Error.NONE]
    wait_for("the deletion", lambda: error(creates=False) != Error.NONE)
    assert error(creates=True) == Error.UNKNOWN_TOPIC_OR_PARTITION
    wait_for("the new topic", lambda: error(creates=False) == Error.NONE)


@pytest.mark.sapwood_only
def test_a_new_topic_is_in_the_response_that_creates_it_so_its_first_write_does_not_wait(sapwood):
    with sapwood.connect() as connection:
        assert admin.delete_topics(connection, sapwood.create_topic()) == [Error.NONE]
        (topic,) = call(connection, "Metadata", 12, Topics=[{"Name": fresh_topic_name()}])["Topics"]
    assert (topic["ErrorCode"], len(topic["Partitions"])) == (Error.NONE, 1)


def test_the_cluster_has_a_default_for_the_minimum_of_replicas(connection):
    found = admin.describe_configs(connection, CLUSTER)[1][MIN_ISR]
    assert (found.value, found.synonyms) == ("1", [(MIN_ISR, "1", Source.CLUSTER)])
    new = {"Name": fresh_topic_name(), "NumPartitions": 1, "ReplicationFactor": 1}
    (created,) = call(connection, "CreateTopics", 7, Topics=[new], timeoutMs=30_000)["Topics"]
    sources = {it["Name"]: it["ConfigSource"] for it in created["Configs"]}
    assert sources[MIN_ISR] == Source.CLUSTER


@pytest.mark.sapwood_only
def test_that_default_is_stored_only_when_an_operator_sets_it(tmp_path):
    def value_after_a_start_with(static):
        sapwood.stop()
        sapwood.settings[MIN_ISR] = static
        sapwood.start()
        with sapwood.connect() as connection:
            return admin.describe_configs(connection, CLUSTER)[1][MIN_ISR].value

    with Sapwood(tmp_path) as sapwood:
        with sapwood.connect() as connection:
            # An older console sends back all that it was told, with its one change.
            _, told = admin.describe_configs(connection, CLUSTER)
            settings = {str(name): it.value for name, it in told.items()} | {"log.roll.ms": 9000}
            assert admin.replace_configs(connection, CLUSTER, settings).error == Error.NONE
        assert value_after_a_start_with(2) == "2"
        with sapwood.connect() as connection:
            assert admin.edit_configs(connection, CLUSTER, (SET, MIN_ISR, 2)).error == Error.NONE
        assert value_after_a_start_with(3) == "2"

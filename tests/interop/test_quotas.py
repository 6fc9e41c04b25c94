"""Quotas are managed as in Kafka, and hold for real clients and for those that ignore them."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from harness import api
from harness.batches import encode_batch
from harness.encoding import Writer
from harness.errors import Error
from harness.process import wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from harness.schemas import call
from harness.security import guarded, log_in
from harness.tools import tool
from harness.wire import CLIENT_ID, frame

pytestmark = pytest.mark.quick

# Far below what the slowest machine does, so that only the quota sets the pace.
RATE = 500_000
VALUE = bytes(10_000)
SECONDS = 8


def alter(broker, entity, **rates):
    parts = [{"EntityType": kind, "EntityName": name} for kind, name in entity.items()]
    edits = [{"Key": key, "Value": it or 0, "Remove": it is None} for key, it in rates.items()]
    with broker.connect() as connection:
        return call(connection, "AlterClientQuotas", 1, Entries=[{"Entity": parts, "Ops": edits}])[
            "Entries"
        ][0]["ErrorCode"]


def rate_of(work):
    """For work that moves a quota's worth of `SECONDS` + 1. The first second's comes free."""
    began = time.monotonic()
    work((SECONDS + 1) * RATE // len(VALUE))
    return SECONDS * RATE / (time.monotonic() - began)


@pytest.mark.sapwood_only
def test_a_quota_holds_within_a_tenth_over_all_shards(tmp_path):
    settings = guarded(["rude"]) | {"allow.everyone.if.no.acl.found": "true"}
    with Sapwood(tmp_path, settings, shards=2, protocols=["SASL_PLAINTEXT"]) as broker:
        backlog, topic = broker.create_topic(), broker.create_topic()
        batch, throttles = encode_batch([Record(None, VALUE)] * 5), []
        with broker.connect() as connection:
            for _ in range(100):
                api.produce(connection, backlog, batch)
        alter(broker, {"client-id": "polite"}, producer_byte_rate=RATE, consumer_byte_rate=RATE)
        alter(broker, {"user": "rude"}, producer_byte_rate=RATE)
        polite = {
            "bootstrap.servers": broker.bootstrap,
            "client.id": "polite",
            "throttle_cb": throttles.append,
        }

        def produce(count):
            producer = Producer(polite | {"batch.size": 50_000})
            for _ in range(count):
                producer.produce(topic, VALUE)
            assert producer.flush() == 0

        def consume(count):
            consumer = Consumer(
                polite
                | {
                    "group.id": "unused",
                    "enable.auto.commit": False,
                    "max.partition.fetch.bytes": 60_000,
                }
            )
            consumer.assign([TopicPartition(backlog, 0, 0)])
            assert len(consumer.consume(count)) == count

        def flood(count):
            def send(_):
                with log_in(broker, "rude") as connection:
                    return {api.produce(connection, topic, batch).error for _ in range(count // 10)}

            with ThreadPoolExecutor() as pool:
                assert list(pool.map(send, range(2))) == [{Error.NONE}] * 2

        with ThreadPoolExecutor(3) as pool:
            rates = list(pool.map(rate_of, (produce, consume, flood)))
        print(f"of the quota: {[round(it / RATE, 3) for it in rates]}")
        assert rates == [pytest.approx(RATE, rel=0.1)] * 3
        assert any(it.throttle_time > 0 for it in throttles)
        assert all(it.value > 0 for it in broker.metrics().series("sapwood_quota_throttles_total"))


@pytest.mark.sapwood_only
def test_lifting_a_quota_ends_a_long_wait(tmp_path):
    with Sapwood(tmp_path) as broker, broker.connect() as connection:
        topic, batch = broker.create_topic(), encode_batch([Record(None, VALUE)])
        alter(broker, {"client-id": CLIENT_ID}, producer_byte_rate=1)
        data = [{"Name": topic, "PartitionData": [{"Records": batch}]}]
        assert call(connection, "Produce", 9, Acks=-1, TopicData=data)["ThrottleTimeMs"] == 300_000
        alter(broker, {"client-id": CLIENT_ID}, producer_byte_rate=None)
        assert call(connection, "Produce", 9, Acks=-1, TopicData=data)["ThrottleTimeMs"] == 0


@pytest.mark.sapwood_only
def test_a_client_that_stops_sending_gets_no_more_than_its_quota(tmp_path):
    with Sapwood(tmp_path) as broker, broker.connect() as connection:
        topic = broker.create_topic()
        api.produce(connection, topic, encode_batch([Record(None, VALUE)]))
        alter(broker, {"client-id": CLIENT_ID}, consumer_byte_rate=1)
        fetch = Writer()
        fetch.ints("iiiibi", -1, 0, 0, 1, 0, 1)
        fetch.string(topic)
        fetch.ints("iiqi", 1, 0, 0, 1)
        connection.send_bare(frame(1, 4, fetch) * 3)
        connection.stop_sending()
        assert [VALUE in connection.receive_bare() for _ in range(3)] == [True, False, False]


def test_kafka_configs_sets_and_describes_quotas(broker):
    for entity in "--user quoted", "--user quoted --client-defaults":
        tool(
            "kafka-configs",
            broker.bootstrap,
            f"--alter {entity} --add-config producer_byte_rate=1024",
        )
    entity = "user-principal 'quoted', the default client-id"
    described = wait_for(
        "the quota",
        lambda: tool(
            "kafka-configs", broker.bootstrap, "--describe --user quoted --client-defaults"
        ),
    )
    assert described == f"Quota configs for {entity} are producer_byte_rate=1024.0\n"
    with broker.connect() as connection:
        user = [{"EntityType": "user", "MatchType": 0, "Match": "quoted"}]
        found = [
            call(connection, "DescribeClientQuotas", 1, Components=user, Strict=it)["Entries"]
            for it in (True, False)
        ]
    assert [len(it) for it in found] == [1, 2]


def test_bad_quotas_are_refused(broker):
    for entity, rates in [
        ({"user": "x"}, {"producer_byte_rate": -1}),
        ({"user": "x"}, {"producer_byte_rate": 1.5}),
        ({"user": "x"}, {"speed": 1}),
        ({"team": "x"}, {"producer_byte_rate": 1}),
        ({}, {"producer_byte_rate": 1}),
    ]:
        assert alter(broker, entity, **rates) == Error.INVALID_REQUEST

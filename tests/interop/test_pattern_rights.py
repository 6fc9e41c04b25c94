"""A KIP-848 pattern follows the ACLs, for a real consumer."""

from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer

from harness import api
from harness.batches import encode_batch
from harness.errors import Error
from harness.process import wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from harness.schemas import call
from harness.security import PASSWORD, Acl, Kind, Operation, grant, guarded, log_in
from harness.wire import HOST

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

SETTINGS = guarded(["ann"]) | {
    "group.consumer.heartbeat.interval.ms": 500,
    "group.consumer.min.heartbeat.interval.ms": 500,
}


def test_a_topic_that_is_granted_later_is_read(tmp_path: Path) -> None:
    with Sapwood(tmp_path, SETTINGS, protocols=["SASL_PLAINTEXT"]) as broker:
        for topic in "orders-eu", "orders-us":
            broker.create_topic(name=topic)
            with broker.connect() as connection:
                batch = encode_batch([Record(None, b"order")])
                assert api.produce(connection, topic, batch).error == Error.NONE
        grant(broker, Acl("ann", Operation.READ, Kind.GROUP, "g"))
        settings = {
            "bootstrap.servers": f"{HOST}:{broker.ports['SASL_PLAINTEXT']}",
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "ann",
            "sasl.password": PASSWORD,
            "group.id": "g",
            "group.protocol": "consumer",
            "auto.offset.reset": "earliest",
        }
        with closing(Consumer(settings)) as consumer, log_in(broker, "ann") as connection:
            consumer.subscribe(["^orders-.*"])
            for topic in "orders-eu", "orders-us":
                grant(broker, Acl("ann", Operation.READ, Kind.TOPIC, topic))
                [message] = wait_for(f"a record of {topic}", lambda: consumer.consume(1, 0.1))
                assert (message.topic(), message.error()) == (topic, None)
                [group] = call(connection, "ConsumerGroupDescribe", 0, GroupIds=["g"])["Groups"]
                assert group["ErrorCode"] == Error.NONE

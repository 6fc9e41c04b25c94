"""A pytest plugin: the brokers that the tests of raw group requests share, and a group on each."""

from collections.abc import Iterator

import pytest

from harness import groups_admin
from harness.broker import Broker
from harness.errors import Error
from harness.groups_members import Group
from harness.groups_twins import Twins
from harness.kafka import Kafka
from harness.process import wait_for

MAX_MEMBERS = 3
MIN_SESSION_MS = 200
MIN_HEARTBEAT_MS = 50
HEARTBEAT_MS = 500
SETTINGS = {
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": MIN_SESSION_MS,
    "group.max.size": MAX_MEMBERS,
    "group.consumer.min.session.timeout.ms": MIN_SESSION_MS,
    "group.consumer.min.heartbeat.interval.ms": MIN_HEARTBEAT_MS,
    "group.consumer.heartbeat.interval.ms": HEARTBEAT_MS,
    "group.consumer.max.size": MAX_MEMBERS,
}

# Makes the `broker` fixture take these brokers in turn. With --stand-in, Kafka's own turn would
# only repeat sapwood's.
ON_GROUP_BROKERS = pytest.mark.parametrize(
    "broker",
    [
        pytest.param("group_kafka", id="kafka", marks=pytest.mark.sapwood_only),
        pytest.param("group_sapwood", id="sapwood"),
    ],
    indirect=True,
)


def await_coordinator(broker: Broker) -> None:
    """Kafka names a coordinator before it has loaded the offsets topic's partitions."""
    with broker.connect() as connection:
        wait_for(
            "a coordinator", lambda: groups_admin.find_coordinator(connection, "")[0] == Error.NONE
        )
        # Fifty consecutive characters hash to the fifty partitions.
        probes = [chr(code) for code in range(ord("A"), ord("A") + 50)]
        wait_for(
            "every partition's groups to load",
            lambda: all(
                groups_admin.describe(connection, probe).error == Error.GROUP_ID_NOT_FOUND
                for probe in probes
            ),
        )


@pytest.fixture(scope="session")
def group_kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    # Kafka would otherwise wait a second between one target assignment and the next.
    settings = {**SETTINGS, "group.consumer.assignment.interval.ms": 0}
    with Kafka(tmp_path_factory.mktemp("group_kafka"), settings) as broker:
        await_coordinator(broker)
        yield broker


@pytest.fixture(scope="session")
def group_sapwood(
    sapwood_type: type[Broker], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Broker]:
    with sapwood_type(tmp_path_factory.mktemp("group_sapwood"), SETTINGS) as broker:
        await_coordinator(broker)
        yield broker
        broker.stop()


@pytest.fixture
def group(broker: Broker) -> Iterator[Group]:
    with Group(broker) as group:
        yield group


@pytest.fixture
def twins(group_kafka: Broker, group_sapwood: Broker) -> Iterator[Twins]:
    with Twins(group_kafka, group_sapwood) as twins:
        yield twins

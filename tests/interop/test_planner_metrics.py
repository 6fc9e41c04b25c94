"""The planner's metrics stay true for groups that read several topics, pause, or are unmeasured."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness import api
from harness.batches import encode_batch
from harness.errors import Error
from harness.groups_admin import find_coordinator
from harness.groups_classic import Identity
from harness.groups_offsets import Committed, commit
from harness.metrics import Metrics
from harness.planner_advice import Observed, Traffic
from harness.process import PATIENCE_SECONDS, wait_for
from harness.prometheus import check_queries, shipped_alerts
from harness.records import Record

pytestmark = pytest.mark.sapwood_only

CAPACITY = "sapwood_consumergroup_member_capacity_bytes_per_second"
TOPICS = ("orders", "returns")
BATCH = [Record(None, bytes(4000))] * 100
RECORDS_A_SECOND = 40
# A member that takes so many from each topic has a backlog for longer than any test waits.
RECORDS = 2 * int(PATIENCE_SECONDS) * RECORDS_A_SECOND


@pytest.fixture(scope="module")
def daemon(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Observed]:
    with Observed(tmp_path_factory.mktemp("observed"), window_seconds=1) as broker:
        yield broker


@pytest.fixture(scope="module")
def page(daemon: Observed) -> Metrics:
    """`billing` reads two topics at over 0.1 MB/s. `audit` has caught up, so it is not measured."""
    with daemon.connect() as connection:

        def commit_in_both(group: str, offset: int) -> None:
            offsets = {(topic, 0): Committed(offset) for topic in TOPICS}
            assert set(commit(connection, Identity(group), offsets).values()) == {Error.NONE}

        batch = encode_batch(BATCH, [int(time.time() * 1000)] * len(BATCH))
        for topic in TOPICS:
            daemon.create_topic(name=topic)
            for _ in range(RECORDS // len(BATCH)):
                assert api.produce(connection, topic, batch).error == Error.NONE
        assert find_coordinator(connection, "audit")[0] == Error.NONE
        commit_in_both("audit", RECORDS)
        began = time.monotonic()

        def once_measured() -> Metrics | None:
            time.sleep(0.2)
            # By the clock, so that the rate is steady however late a commit is.
            commit_in_both("billing", int((time.monotonic() - began) * RECORDS_A_SECOND))
            metrics = daemon.metrics()
            has_counts = metrics.series("sapwood_topic_recommended_partitions")
            return metrics if has_counts and metrics.series(CAPACITY) else None

        return wait_for("billing to be measured", once_measured)


@pytest.mark.quick
def test_the_sum_of_the_capacity_gauge_counts_a_member_of_two_topics_once(page: Metrics) -> None:
    record_bytes = page.value("sapwood_partition_size_bytes", topic="orders") / RECORDS
    processed = len(TOPICS) * RECORDS_A_SECOND * record_bytes
    assert page.total(CAPACITY) == pytest.approx(processed, rel=0.3)


@pytest.mark.quick
def test_a_measured_shortfall_alerts_beside_a_larger_guess(page: Metrics, tmp_path: Path) -> None:
    guess = page.value("sapwood_topic_recommended_partitions", topic="orders", basis="default")
    needs = page.series("sapwood_consumergroup_recommended_partitions")
    assert {(it.labels["consumergroup"], it.labels["topic"]) for it in needs} == {
        ("billing", topic) for topic in TOPICS
    }
    assert 1 < page.value(needs[0].name, topic="orders") < guess

    def selector(labels: dict[str, str]) -> str:
        return "{" + ", ".join(f'{key}="{value}"' for key, value in labels.items()) + "}"

    scraped = [*needs, *page.series("kafka_topic_partitions")]
    series = {it.name + selector(it.labels): [int(it.value)] for it in scraped}
    alerts = {it.name + selector(it.labels): it.value for it in needs}
    rule = shipped_alerts()["SapwoodTooFewPartitions"]["expr"]
    check_queries(tmp_path, series, {rule: alerts}, interval=15)


def test_a_paused_partition_is_no_backlog_to_measure_a_member_by(daemon: Observed) -> None:
    settings = {"bootstrap.servers": daemon.bootstrap, "group.id": "pausing"}
    with (
        Traffic(daemon, 100, partitions=2) as traffic,
        closing(Consumer({**settings, "enable.auto.commit": False})) as consumer,
    ):
        paused, read = (TopicPartition(traffic.topic, index, 0) for index in range(2))
        consumer.assign([paused, read])
        consumer.pause([paused])

        def keep_up() -> dict[str, object] | None:
            time.sleep(0.2)
            # However slow the machine is, it commits all that there was at its last commit.
            _, end = consumer.get_watermark_offsets(read, PATIENCE_SECONDS)
            while consumer.position([read])[0].offset < end and end > 0:
                consumer.poll(0.1)
            offsets = [paused, TopicPartition(traffic.topic, 1, end)]
            consumer.commit(offsets=offsets, asynchronous=False)
            advice = daemon.advise(traffic.topic)
            (group,) = advice["groups"]
            return group if advice["windows"] >= 8 and group["sustained_bytes_per_second"] else None

        group = wait_for("it to have kept up for long enough to be measured", keep_up)
    assert group["lag_records"]
    assert (group["capacity"], group["reason"]) == (None, "no backlog")

"""What `plan` and `advise` say a topic needs of a disk, against what a broker really holds.

Each case stages the moment at which a partition holds the most. Records are dated in the past, so
that a week's traffic takes no time.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pytest

from harness import admin, api
from harness.batches import encode_batch
from harness.broker import Broker
from harness.errors import Error
from harness.kafka import Kafka
from harness.paths import sapwood_binary
from harness.process import run, wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from harness.wire import HOST

PROMPT = {"log.retention.check.interval.ms": 100, "log.cleaner.backoff.ms": 100}
SMALL_SEGMENTS = {"segment.bytes": 1 << 20, "file.delete.delay.ms": 0}
HOUR_MS = 3_600_000
# One batch comes every four hours, and four of them fill a segment.
EVERY_HOURS = 4
IN_A_SEGMENT = 4
IN_A_WEEK = 7 * 24 // EVERY_HOURS
KEYS = 16
VALUE = bytes(262_000)
BATCH_BYTES = len(encode_batch([Record(b"00", VALUE)]))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sapwood]:
    settings = PROMPT | {"sapwood.planner.window.ms": 200}
    with Sapwood(tmp_path_factory.mktemp("sapwood"), settings, shards=2) as broker:
        yield broker


@pytest.fixture(scope="module")
def prompt_kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kafka]:
    settings = PROMPT | {"log.initial.task.delay.ms": 0}
    with Kafka(tmp_path_factory.mktemp("kafka"), settings) as broker:
        yield broker


@pytest.fixture(params=["prompt_kafka", pytest.param("daemon", marks=pytest.mark.quick)])
def either(request: pytest.FixtureRequest) -> Broker:
    return request.getfixturevalue(request.param)


def plan(*flags: object) -> dict[str, Any]:
    traffic = ["--avg", f"{BATCH_BYTES // EVERY_HOURS}B/h", "--segment-bytes", "1MiB"]
    found = json.loads(run([sapwood_binary(), "plan", "--json", *traffic, *flags]).stdout)
    assert found["partitions"] == 1
    return found["disk"]


def advise(daemon: Sapwood, *arguments: str) -> str:
    url = f"http://{HOST}:{daemon.metrics_port}"
    return run([sapwood_binary(), "advise", "--url", url, *arguments]).stdout.decode()


def advice_on(daemon: Sapwood, topic: str) -> dict[str, Any]:
    return json.loads(advise(daemon, topic, "--json"))["topics"][0]


def write(broker: Broker, topic: str, number: int, hours_ago: float = 0) -> None:
    record = Record(b"%02d" % (number % KEYS), VALUE)
    batch = encode_batch([record], [int(time.time() * 1000 - hours_ago * HOUR_MS)])
    with broker.connect() as connection:
        assert api.produce(connection, topic, batch).error == Error.NONE


def files(broker: Broker, topic: str, pattern: str) -> Iterator[os.stat_result]:
    for path in broker.partition_dir(topic).glob(pattern):
        with suppress(FileNotFoundError):
            yield path.stat()


def log_bytes(broker: Broker, topic: str) -> int:
    return sum(it.st_size for it in files(broker, topic, "*.log"))


def blocks_bytes(broker: Broker, topic: str) -> int:
    return sum(it.st_blocks * 512 for it in files(broker, topic, "*"))


def check_retention(
    broker: Broker, limit: dict[str, int], disk: dict[str, Any], kept_batches: int
) -> None:
    """Writes three segments more than are kept, and only then sets the limit."""
    topic = broker.create_topic(SMALL_SEGMENTS | {"retention.ms": -1})
    for number in reversed(range(kept_batches + 3 * IN_A_SEGMENT)):
        write(broker, topic, number, hours_ago=(number + 0.5) * EVERY_HOURS)
    with broker.connect() as connection:
        edits = [(admin.SET, key, value) for key, value in limit.items()]
        assert admin.edit_configs(connection, (admin.TOPIC, topic), *edits).error == Error.NONE
    held = kept_batches * BATCH_BYTES
    wait_for("retention", lambda: log_bytes(broker, topic) == held)
    wait_for("the files to go", lambda: blocks_bytes(broker, topic) <= disk["copy_bytes"])
    planned = disk["retained_bytes"] + disk["awaiting_cleanup_bytes"]
    assert disk["retained_bytes"] < 0.95 * planned < held <= planned


def test_a_week_of_records_takes_what_is_planned(either: Broker) -> None:
    # The oldest segment has one record left that is under a week old.
    kept = IN_A_WEEK + IN_A_SEGMENT - 1
    check_retention(either, {"retention.ms": 7 * 24 * HOUR_MS}, plan(), kept)


def test_a_partition_that_is_limited_by_size_takes_what_is_planned(either: Broker) -> None:
    # Without its oldest segment, the log would be one batch short of the limit.
    limit = (8 * IN_A_SEGMENT + 1) * BATCH_BYTES
    disk = plan("--retention-bytes", limit)
    assert disk["limited_by"] == "retention.bytes"
    check_retention(either, {"retention.bytes": limit}, disk, 9 * IN_A_SEGMENT)


def test_a_compacted_partition_takes_what_is_planned(either: Broker) -> None:
    live = KEYS * BATCH_BYTES
    disk = plan("--compacted", live)
    planned = disk["retained_bytes"] + disk["awaiting_cleanup_bytes"]
    # The rest of what is planned is for a pass that is under way.
    before_a_pass = planned - 1.5 * IN_A_SEGMENT * BATCH_BYTES
    topic = either.create_topic(SMALL_SEGMENTS | {"cleanup.policy": "compact"})
    most = 0
    for number in range(6 * KEYS):
        write(either, topic, number)
        most = max(most, log_bytes(either, topic))
        # At the planned rate, compaction would have hours before the next batch.
        wait_for("compaction", lambda: log_bytes(either, topic) <= before_a_pass)
    assert 0.8 * planned < most <= planned
    wait_for("the files to go", lambda: blocks_bytes(either, topic) <= disk["copy_bytes"])


@pytest.mark.quick
@pytest.mark.sapwood_only
def test_advice_rests_on_the_topics_retention_and_its_traffic_as_stored(daemon: Sapwood) -> None:
    fortnight = 14 * 24 * 3600
    topic = daemon.create_topic({"compression.type": "zstd", "retention.ms": fortnight * 1000})
    for number in range(4):
        write(daemon, topic, number)
    wait_for("the traffic", lambda: advice_on(daemon, topic)["peak_bytes_per_second"])
    then = advice_on(daemon, topic)["windows"]
    wait_for("five windows", lambda: advice_on(daemon, topic)["windows"] >= then + 5)
    advice = advice_on(daemon, topic)
    disk = advice["disk"]
    wait_for("the file", lambda: log_bytes(daemon, topic) == disk["size_bytes"])
    assert disk["size_bytes"] < len(VALUE) / 10
    rate = disk["size_bytes"] / advice["observed_seconds"]
    assert disk["retained_bytes"] == pytest.approx(rate * fortnight, abs=1)
    assert (disk["limited_by"], disk["replication_factor"]) == ("retention.ms", 1)
    assert disk["total_bytes"] == pytest.approx(disk["copy_bytes"] / 0.85, abs=2)
    assert "(set by retention.ms)" in advise(daemon, topic)


@pytest.mark.quick
@pytest.mark.sapwood_only
def test_advice_on_a_compacted_topic_rests_on_what_compaction_has_left(daemon: Sapwood) -> None:
    settings = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0}
    topic = daemon.create_topic(SMALL_SEGMENTS | settings)
    for number in range(3 * KEYS + 1):
        write(daemon, topic, number)
    live = KEYS * BATCH_BYTES
    wait_for("compaction", lambda: advice_on(daemon, topic)["disk"]["retained_bytes"] == live)
    wait_for("the files", lambda: log_bytes(daemon, topic) == live + BATCH_BYTES)
    disk = advice_on(daemon, topic)["disk"]
    assert (disk["limited_by"], disk["size_bytes"]) == ("compaction", live + BATCH_BYTES)


@pytest.mark.quick
@pytest.mark.sapwood_only
def test_advice_on_the_broker_adds_up_its_topics_and_warns_of_a_small_disk(daemon: Sapwood) -> None:
    endless = daemon.create_topic({"retention.ms": -1})
    write(daemon, endless, 0)
    daemon.create_topic({"retention.ms": -1, "retention.bytes": 10**15})
    wait_for("history", lambda: "too little history" not in advise(daemon))
    wait_for("the traffic", lambda: advice_on(daemon, endless)["disk"]["daily_bytes"])
    advice = json.loads(advise(daemon, "--json", "--headroom", "50%"))
    disks = [topic["disk"] for topic in advice["topics"]]
    logs = sum(max(it["copy_bytes"] or 0, it["size_bytes"]) for it in disks)
    journals_and_ballast = 2 * (256 << 20) + daemon.metrics().value("sapwood_disk_ballast_bytes")
    assert advice["disk"]["broker_bytes"] == 2 * (logs + journals_and_ballast)
    filesystem = os.statvfs(daemon.data_dir)
    assert advice["disk"]["filesystem_bytes"] == filesystem.f_blocks * filesystem.f_frsize
    too_small, unlimited = advice["disk"]["warnings"]
    assert "cannot hold this with 50% free" in too_small
    assert "a day for 1 topic without a limit" in unlimited
    assert "with no limit: it grows by" in advise(daemon, endless)

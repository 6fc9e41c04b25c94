"""`sapwood inspect` reads Kafka's own files, and `sapwood topic` manages either broker."""

import json
import re
import subprocess
from pathlib import Path
from time import time_ns

import pytest
from confluent_kafka import Producer

from harness import api
from harness.batches import YESTERDAY, encode_batch
from harness.broker import fresh_topic_name
from harness.compression import CODECS
from harness.errors import Error
from harness.kafka import Kafka, SecondNode
from harness.paths import sapwood_binary
from harness.process import PATIENCE_SECONDS, run, wait_for
from harness.records import Record
from harness.segments import segment_files
from harness.tools import tool, tool_command

pytestmark = pytest.mark.sapwood_only


def report(*words):
    return json.loads(run([sapwood_binary(), *words, "--json"]).stdout)


def fill(broker, topic: str, batches: int) -> list[int]:
    """Writes three records a batch under each codec in turn, with times out of order."""
    times = [YESTERDAY + 10 * n + 70 * (n % 4) for n in range(3 * batches)]
    with broker.connect() as connection:
        for n in range(batches):
            records = [Record(b"k%d" % (3 * n + i), b"v%d" % n * 20) for i in range(3)]
            batch = encode_batch(records, times[3 * n : 3 * n + 3], codec=CODECS[n % len(CODECS)])
            assert api.produce(connection, topic, batch).error == Error.NONE
    return times


def dump(paths: list[Path]) -> dict[str, list[dict[str, str]]]:
    """The `name: value` pairs on each line that kafka-dump-log prints, by file."""
    files = ",".join(map(str, paths))
    done = run([*tool_command("kafka-dump-log"), "--print-data-log", "--files", files])
    dumped = {}
    for part in done.stdout.decode().split("Dumping ")[1:]:
        name, *lines = part.splitlines()
        dumped[name] = [dict(re.findall(r"(\w+): (\S+)", line)) for line in lines]
    return dumped


def our_batch(batch):
    names = "position size_bytes base_offset last_offset records max_timestamp crc leader_epoch"
    flags = [batch["transactional"], batch["control"]]
    optional = [batch["producer_id"], batch["delete_horizon_timestamp"]]
    return [str(batch[name]) for name in [*names.split(), "codec"]], flags, optional


def their_batch(line):
    names = "position size baseOffset lastOffset count CreateTime crc partitionLeaderEpoch"
    flags = [line["isTransactional"] == "true", line["isControl"] == "true"]
    horizon = re.search(r"\d+", line["deleteHorizonMs"])
    producer = int(line["producerId"])
    optional = [None if producer < 0 else producer, int(horizon[0]) if horizon else None]
    return [line[name] for name in [*names.split(), "compresscodec"]], flags, optional


def our_record(record):
    texts = [record[name] and record[name].get("text") for name in ("key", "value")]
    return record["offset"], record["timestamp"], record["marker"] or texts


def their_record(line):
    content = line.get("endTxnMarker", "").lower() or [line.get("key"), line.get("payload")]
    return int(line["offset"]), int(line["CreateTime"]), content


def compare_with_dump_log(directory: Path) -> None:
    dumped = dump(segment_files(directory, ".log", ".index", ".timeindex"))
    segments = [it for it in report("inspect", directory)["segments"] if it["state"] != "deleted"]
    assert [it["file"] for it in segments] == [it.name for it in segment_files(directory, ".log")]
    for segment in segments:
        log = directory / segment["file"]
        batches = [line for line in dumped[str(log)] if "baseOffset" in line]
        records = [line for line in dumped[str(log)] if "keySize" in line]
        assert [*map(our_batch, report("inspect", log)["batches"])] == [*map(their_batch, batches)]
        ours = report("inspect", log, "--records")["records"]
        assert [*map(our_record, ours)] == [*map(their_record, records)]
        assert segment["size_bytes"] == log.stat().st_size
        assert segment["last_offset"] == (int(batches[-1]["lastOffset"]) if batches else None)
        times = [int(batch["CreateTime"]) for batch in batches]
        assert segment["max_timestamp"] == max(times, default=None)
        for suffix, name in (".index", "position"), (".timeindex", "timestamp"):
            index = log.with_suffix(suffix)
            # The tool takes the first zeros of an empty active index for an entry.
            lines = [line for line in dumped[str(index)] if line.get(name, "0") != "0"]
            theirs = [(int(line["offset"]), int(line[name])) for line in lines]
            assert [
                (it["offset"], it[name]) for it in report("inspect", index)["entries"]
            ] == theirs


@pytest.mark.quick
def test_inspect_agrees_with_kafka_on_a_running_partition(kafka):
    topic = kafka.create_topic({"segment.ms": 1000, "index.interval.bytes": 500})
    times = fill(kafka, topic, 90)
    directory = kafka.partition_dir(topic)
    assert len(segment_files(directory, ".log")) > 2
    compare_with_dump_log(directory)
    with kafka.connect() as connection:
        for time in [times[0] - 1, *times[::23], max(times)]:
            found = report("inspect", directory, "--time", time)["record"]
            assert found["offset"] == api.list_offset(connection, topic, time).offset


def test_inspect_agrees_with_kafka_on_compacted_transactions(tmp_path):
    with Kafka(tmp_path, {"log.cleaner.backoff.ms": 100}) as kafka:
        settings = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0, "segment.ms": 1000}
        topic = kafka.create_topic(settings | {"index.interval.bytes": 100})
        directory = kafka.partition_dir(topic)
        fill(kafka, topic, 20)
        for name, commits in ("commits", True), ("aborts", False):
            options = {"transactional.id": name, "compression.type": "zstd"}
            producer = Producer({"bootstrap.servers": kafka.bootstrap, **options})
            producer.init_transactions()
            producer.begin_transaction()
            for key, value in ("k4", "new" * 99), ("k9", None), ("k10", "new"), ("k11", "new"):
                producer.produce(topic, value, key)
            producer.flush()
            producer.commit_transaction() if commits else producer.abort_transaction()

        def has_marker(marker: str) -> bool:
            records = report("inspect", directory, "--records")["records"]
            return any(record["marker"] == marker for record in records)

        wait_for("the last marker", lambda: has_marker("abort"))
        with kafka.connect() as connection:
            in_half_an_hour = time_ns() // 1_000_000 + 1_800_000
            rolls = encode_batch([Record(b"last", b"v")], [in_half_an_hour])
            assert api.produce(connection, topic, rolls).error == Error.NONE
        checkpoint = kafka.data_dir / "cleaner-offset-checkpoint"
        active = int(segment_files(directory, ".log")[-1].stem)
        wait_for("compaction", lambda: f"{topic} 0 {active}" in checkpoint.read_text())
        kafka.stop()

    compare_with_dump_log(directory)
    logs = segment_files(directory, ".log")
    batches = [batch for log in logs for batch in report("inspect", log)["batches"]]
    assert any(batch["delete_horizon_timestamp"] for batch in batches)
    assert any(batch["records"] == 0 for batch in batches)
    assert report("inspect", directory, "--offset", 9)["record"]["offset"] == 12


def topic_command(bootstrap: str, words: str) -> None:
    run([sapwood_binary(), "topic", *words.split(), "--bootstrap", bootstrap])


@pytest.mark.quick
def test_topic_takes_a_topic_through_its_life(broker):
    topic, at = fresh_topic_name(), broker.bootstrap

    def describe():
        described = report("topic", "describe", topic, "--bootstrap", at)
        own = {
            it["setting"]: it["value"] for it in described["settings"] if it["source"] == "topic"
        }
        extents = [
            (it["start_offset"], it["end_offset"], it["size_bytes"])
            for it in described["partitions"]
        ]
        return own, extents

    def is_listed():
        return topic in [it["topic"] for it in report("topic", "list", "--bootstrap", at)["topics"]]

    topic_command(at, f"create {topic} --partitions 2 --config segment.ms=60000")
    assert describe() == ({"segment.ms": "60000"}, [(0, 0, 0)] * 2)
    topic_command(at, f"create {topic} --if-not-exists")
    assert is_listed()

    batch = encode_batch([Record(b"k", b"v")] * 3)
    with broker.connect() as connection:
        assert api.produce(connection, topic, batch, partition=1).error == Error.NONE
    changes = "--config cleanup.policy=compact,delete --delete-config segment.ms"
    topic_command(at, f"alter {topic} --partitions 3 {changes}")
    extents = [(0, 0, 0), (0, 3, len(batch)), (0, 0, 0)]
    assert describe() == ({"cleanup.policy": "compact,delete"}, extents)

    topic_command(at, f"delete {topic}")
    assert not is_listed()
    topic_command(at, f"delete {topic} --if-exists")


def test_topic_asks_each_leader_and_outlasts_the_loss_of_one(tmp_path):
    with Kafka(tmp_path / "first") as first:
        with SecondNode(tmp_path / "second", first) as second:
            topic_command(second.bootstrap, "create copied --replication-factor 2")
            assert "ReplicationFactor: 2" in tool("kafka-topics", first.bootstrap, "--describe")
            topic_command(first.bootstrap, "create t --partitions 2")
            described = report("topic", "describe", "t", "--bootstrap", first.bootstrap)
            ends = {
                it["leader"]: (it["end_offset"], it["size_bytes"]) for it in described["partitions"]
            }
            assert ends == {1: (0, 0), 2: (0, 0)}
            second.kill()

        both = f"{second.bootstrap},{first.bootstrap}"
        command = [sapwood_binary(), "topic", "describe", "t", "--json", "--bootstrap", both]
        done = subprocess.run(command, capture_output=True, timeout=PATIENCE_SECONDS)
        ends = {it["end_offset"] for it in json.loads(done.stdout)["partitions"]}
        assert (done.returncode, ends) == (1, {0, None})
        topic_command(both, "delete t")

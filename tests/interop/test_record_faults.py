"""`sapwood produce` and `sapwood consume` get past the faults that Java's clients get past."""

import fcntl
import json
import random
import re
import shutil
import signal
import struct
import threading
import zlib

import pytest

from harness import admin, moves
from harness.batches import HOUR_MS, YESTERDAY, encode_batch, encode_record
from harness.clients import JAVA
from harness.errors import Error
from harness.filled_kafka import write
from harness.meddler import Meddler
from harness.process import PATIENCE_SECONDS, run, wait_for
from harness.record_commands import (
    as_input,
    consume,
    produce,
    running,
    stored_values,
    words,
)
from harness.records import Record
from harness.sapwood import Sapwood
from harness.schemas import call
from harness.tools import tool

pytestmark = pytest.mark.sapwood_only

ALL = ["--from-beginning", "--exit-at-end"]
BRIEFLY = ["--retry-for", "2s"]


def append(broker, topic, values, partition=0) -> None:
    write(broker, topic, encode_batch([Record(None, it.encode()) for it in values]), partition)


def read_lines(process, count) -> list[str]:
    return [process.stdout.readline().decode().strip() for _ in range(count)]


def fetched(response) -> list[dict]:
    return [partition for topic in response["Responses"] for partition in topic["Partitions"]]


def refusal_of(request, code) -> dict:
    """A Produce response with this code for every partition."""
    topics = [
        {name: it[name] for name in ("Name", "TopicId") if name in it}
        | {
            "PartitionResponses": [
                {"Index": p["Index"], "ErrorCode": code} for p in it["PartitionData"]
            ]
        }
        for it in request["TopicData"]
    ]
    return {"Responses": topics}


def without_leader(index, has_leader):
    """A Metadata handler under which a partition has no leader until the event is set."""

    def handler(_, forward):
        response = forward()
        for partition in (it for topic in response["Topics"] for it in topic["Partitions"]):
            if partition["PartitionIndex"] == index and not has_leader.is_set():
                partition |= {"LeaderId": -1, "ErrorCode": Error.LEADER_NOT_AVAILABLE}
        return response

    return handler


@pytest.mark.quick
def test_a_partition_without_a_leader_holds_up_no_other(broker):
    topic, has_leader = broker.create_topic(partitions=2), threading.Event()
    append(broker, topic, ["late"], partition=0)
    with Meddler(broker, Metadata=without_leader(0, has_leader)) as proxy:
        for number in range(6):
            produce(proxy, topic, as_input([number]))
        assert consume(proxy, topic, "--partition", 1, *ALL) == list("012345")
        with (
            running("consume", proxy, topic, "--from-beginning") as reader,
            running("produce", proxy, topic, "--format", "json") as writer,
        ):
            assert read_lines(reader, 6) == list("012345")
            writer.stdin.write(b'{"partition":0,"value":"held"}\n{"partition":1,"value":"6"}\n')
            writer.stdin.close()
            assert read_lines(reader, 1) == ["6"]
            has_leader.set()
            assert read_lines(reader, 2) == ["late", "held"]
            assert writer.wait(PATIENCE_SECONDS) == 0


def test_a_partition_that_never_gets_a_leader_is_named_once_the_others_are_done(sapwood):
    topic = sapwood.create_topic(partitions=2)
    append(sapwood, topic, ["old"], partition=1)
    lines = [json.dumps({"partition": it, "value": "new"}) for it in (1, 0, 1, 1)]
    with (
        Meddler(sapwood, Metadata=without_leader(0, threading.Event())) as proxy,
        running("consume", proxy, topic, *ALL, *BRIEFLY) as reader,
    ):
        assert read_lines(reader, 1) == ["old"]
        error = produce(proxy, topic, as_input(lines), "--format", "json", *BRIEFLY, exit_code=1)
        assert "line 2: the broker answered LEADER_NOT_AVAILABLE for partition 0" in error
        assert "The lines before it were written, and also lines 3 to 4. Nothing else" in error
        assert reader.wait(PATIENCE_SECONDS) == 1
        assert b"LEADER_NOT_AVAILABLE for partition 0" in reader.stderr.read()


def test_a_busy_partition_does_not_starve_one_with_a_large_batch(broker):
    topic = broker.create_topic({"max.message.bytes": 11_000_000}, partitions=2)
    append(broker, topic, ["x" * 10_000_000], partition=1)

    def busy(_, forward):
        append(broker, topic, ["small"])
        return forward()

    with Meddler(broker, Fetch=busy) as proxy:
        lines = consume(proxy, topic, "--from-beginning", "--max-records", 5)
    assert max(map(len, lines)) == 10_000_000


@pytest.mark.parametrize("codec", [pytest.param("none", marks=pytest.mark.quick), "gzip"])
def test_a_batch_that_is_too_large_is_split(broker, codec):
    topic = broker.create_topic({"max.message.bytes": 20_000})
    chance = random.Random(1)
    lines = [f"{number} {chance.randbytes(500).hex()}" for number in range(2500)]
    assert produce(broker, topic, as_input(lines), "--compression", codec) == ""
    assert stored_values(broker, topic) == lines


REFUSED = {
    "too-large": ({"max.message.bytes": 5000}, {"value": "x" * 6000}, "max.message.bytes"),
    "no-key": ({"cleanup.policy": "compact"}, {"key": None}, "key"),
    "in-the-future": ({}, {"timestamp": YESTERDAY + 99 * HOUR_MS}, "--ignore timestamp"),
}


@pytest.mark.quick
@pytest.mark.parametrize(("settings", "fault", "remedy"), REFUSED.values(), ids=REFUSED)
def test_a_record_that_the_broker_refuses_is_found_in_its_batch(broker, settings, fault, remedy):
    topic = broker.create_topic(settings)
    records = [{"key": f"{number}", "value": f"{number}"} for number in range(1, 301)]
    records[122] |= fault
    stdin = as_input(map(json.dumps, records))
    error = produce(broker, topic, stdin, "--format", "json", exit_code=1)
    assert error.startswith("error: line 123: ")
    assert remedy in error
    assert error.endswith("The lines before it were written. Nothing else was written\n")
    assert stored_values(broker, topic) == [f"{number}" for number in range(1, 123)]


def test_what_other_partitions_wrote_after_a_refused_line_is_reported_exactly(broker):
    topic = broker.create_topic({"cleanup.policy": "compact"}, partitions=3)
    records = {it: {"partition": it % 3, "key": f"{it}", "value": f"{it}"} for it in range(1, 301)}
    records[100]["key"] = None
    stdin = as_input(map(json.dumps, records.values()))
    error = produce(broker, topic, stdin, "--format", "json", exit_code=1)

    assert error.startswith("error: line 100: ")
    shares = re.findall(r"partition (\d)'s share of lines (\d+) to (\d+)", error)
    later = {it for p, a, b in shares for it in range(int(a), int(b) + 1) if it % 3 == int(p)}
    written = [int(it) for index in range(3) for it in stored_values(broker, topic, index)]
    assert sorted(written) == sorted({*range(1, 100), *later})


LOST, LATE = "the connection is lost after the append", "it times out after the append"
PRODUCE_FAULTS = {
    "lost-answer": LOST,
    "late-answer": LATE,
    "corrupt-message": 2,
    "not-leader": 6,
    "network-exception": 13,
    "not-enough-replicas": 19,
    "out-of-order-sequence": 45,
    "unknown-producer-id": 59,
    "fenced-leader-epoch": 74,
    "unknown-topic-id": 100,
}


def with_produce_faults(faults):
    """A Produce handler under which every other request has the next of `faults`."""
    script = iter([it for fault in faults for it in (None, fault)])

    def handler(request, forward):
        fault = next(script, None)
        if isinstance(fault, int):
            return refusal_of(request, fault)
        response = forward()
        if fault == LOST:
            raise ConnectionError
        return refusal_of(request, 7) if fault == LATE else response

    return handler, script


@pytest.mark.parametrize("client", [pytest.param("sapwood", marks=pytest.mark.quick), "java"])
def test_the_producer_writes_each_record_once_and_in_order_through_errors(broker, client):
    topic = broker.create_topic()
    lines = [f"{number:0999}" for number in range(15_000 if client == "sapwood" else 1000)]
    handler, script = with_produce_faults(PRODUCE_FAULTS.values())
    with Meddler(broker, Produce=handler) as proxy:
        if client == "java":
            JAVA.produce(proxy, topic, [Record(None, it.encode()) for it in lines])
        else:
            produce(proxy, topic, as_input(lines))
    assert list(script) == []
    is_same = stored_values(broker, topic) == lines
    assert is_same


@pytest.mark.quick
@pytest.mark.parametrize("code", [45, 59])
def test_a_producer_that_the_broker_has_lost_track_of_starts_a_new_epoch(broker, code):
    topic = broker.create_topic()
    handler, _ = with_produce_faults([code])
    with Meddler(broker, Produce=handler) as proxy, running("produce", proxy, topic) as writer:
        writer.stdin.write(b"first\n")
        writer.stdin.flush()
        wait_for("the first line", lambda: stored_values(broker, topic))
        _, notes = writer.communicate(b"second\n", timeout=PATIENCE_SECONDS)
    assert writer.returncode == 0
    assert b"partition 0 no longer has the last records" in notes
    assert stored_values(broker, topic) == ["first", "second"]


def test_a_failed_look_up_for_one_line_does_not_hold_up_the_retry_of_another(sapwood):
    topic, is_retrying, is_mended = sapwood.create_topic(), threading.Event(), threading.Event()
    refusals = []

    def refusing(request, forward):
        if is_mended.is_set():
            return forward()
        refusals.append(request)
        return refusal_of(request, Error.NOT_LEADER_OR_FOLLOWER)

    def failing(_, forward):
        response = forward()
        if refusals:
            is_retrying.set()
            assert is_mended.wait(PATIENCE_SECONDS)
            response["Topics"][0]["ErrorCode"] = Error.LEADER_NOT_AVAILABLE
        return response

    with (
        Meddler(sapwood, Produce=refusing, Metadata=failing) as proxy,
        running("produce", proxy, topic, "--format", "json") as writer,
    ):
        writer.stdin.write(b'{"value":"first"}\n')
        writer.stdin.flush()
        assert is_retrying.wait(PATIENCE_SECONDS)
        # This is more than the pipe holds, so the command has read line 2 when the write ends.
        pipe_bytes = fcntl.fcntl(writer.stdin, fcntl.F_GETPIPE_SZ)
        writer.stdin.write(b'{"value":"","partition":1}\n' + b"\n" * pipe_bytes)
        writer.stdin.flush()
        is_mended.set()
        _, error = writer.communicate(timeout=PATIENCE_SECONDS)
    assert b"line 2 is for partition 1, which cannot be looked up" in error
    assert stored_values(sapwood, topic) == ["first"]


def test_a_duplicate_counts_as_written_and_an_unknown_outcome_is_called_so(sapwood):
    topic = sapwood.create_topic()
    with Meddler(sapwood, Produce=lambda request, _: refusal_of(request, 46)) as proxy:
        assert produce(proxy, topic, b"a\nb\n") == ""
    with Meddler(sapwood, Produce=lambda request, _: refusal_of(request, -1)) as proxy:
        error = produce(proxy, topic, b"a\nb\n", exit_code=1)
    assert "The broker may have written lines 1 to 2, but did not say so" in error


@pytest.mark.parametrize("client", [pytest.param("sapwood", marks=pytest.mark.quick), "java"])
def test_the_consumer_reads_on_through_errors(broker, client):
    topic = broker.create_topic()
    append(broker, topic, ["a", "b"])
    codes = iter([3, 6, 9, 56, 74, 75, 78, 100])

    def failing(_, forward):
        response = forward()
        for partition, code in zip(fetched(response), codes, strict=False):
            partition |= {"ErrorCode": code, "Records": b""}
        return response | {"SessionId": 0}

    with Meddler(broker, Fetch=failing) as proxy:
        if client == "java":
            lines = [it.record.value.decode() for it in JAVA.consume(proxy, topic, count=2)]
        else:
            lines = consume(proxy, topic, *ALL)
    assert (lines, list(codes)) == (["a", "b"], [])


def old_message(magic, offset, value) -> bytes:
    timestamp = struct.pack(">q", YESTERDAY) if magic else b""
    body = bytes([magic, 0]) + timestamp + struct.pack(">ii", -1, len(value)) + value
    return struct.pack(">qiI", offset, len(body) + 4, zlib.crc32(body)) + body


UNREADABLE = {
    "short-format-0": (old_message(0, 1, b"v"), "message format 0 at offset 1"),
    "long-format-1": (old_message(1, 1, b"v" * 200), "message format 1 at offset 1"),
    "zeros-but-magic": (bytes(16) + b"\2" + bytes(60), "offset 1 of partition 0 is damaged"),
    "checksum": (encode_batch([Record(None, b"v")], base_offset=1)[:-1] + b"\1", "is damaged"),
    "malformed-record": (
        encode_batch(
            [Record(None, b"v")], base_offset=1, payload=encode_record(Record(None, b"v"))[:-1]
        ),
        "offset 1 of partition 0 is damaged",
    ),
}


@pytest.mark.quick
@pytest.mark.parametrize(("data", "cause"), UNREADABLE.values(), ids=UNREADABLE)
def test_what_cannot_be_read_is_refused_by_name_after_the_records_before_it(sapwood, data, cause):
    topic = sapwood.create_topic()
    append(sapwood, topic, ["good"])

    def extended(_, forward):
        response = forward()
        for partition in fetched(response):
            partition["Records"] += data
        return response

    with Meddler(sapwood, Fetch=extended) as proxy:
        done = run(words("consume", proxy, topic, "--from-beginning"), exit_code=1)
        assert consume(proxy, topic, "--from-beginning", "--max-records", 1) == ["good"]
    assert done.stdout == b"good\n"
    assert cause in done.stderr.decode()


@pytest.mark.quick
@pytest.mark.parametrize("new_records", [1, 5], ids=["shorter", "longer"])
def test_after_a_restore_it_goes_back_to_where_the_logs_part(tmp_path, new_records):
    """`test_rollback.py` shows that Java and librdkafka do the same."""
    with Sapwood(tmp_path / "broker") as broker:
        topic = broker.create_topic()
        append(broker, topic, ["kept"])
        moves.sapwood("backup", tmp_path / "backup", "--data-dir", broker.data_dir)
        append(broker, topic, ["undone"] * 3)
        with running("consume", broker, topic, "--from-beginning") as reader:
            assert read_lines(reader, 4) == ["kept", "undone", "undone", "undone"]
            reader.send_signal(signal.SIGSTOP)
            broker.kill()
            shutil.rmtree(broker.data_dir)
            moves.sapwood("restore", tmp_path / "backup", "--data-dir", broker.data_dir)
            broker.start()
            new = [f"new {it}" for it in range(new_records)]
            append(broker, topic, new)
            reader.send_signal(signal.SIGCONT)
            assert read_lines(reader, len(new)) == new
            assert b"going back from 4 to 1" in reader.stderr.readline()


@pytest.mark.parametrize("client", ["sapwood", "java"])
def test_a_group_finds_that_its_commit_is_from_a_log_that_has_been_replaced(tmp_path, client):
    """The group's commit is put back after the restore, as if another broker had kept it."""
    with Sapwood(tmp_path / "broker", {"group.initial.rebalance.delay.ms": 0}) as broker:
        topic, options = broker.create_topic(), ["--group", "g", *ALL]
        append(broker, topic, ["kept"])
        moves.sapwood("backup", tmp_path / "backup", "--data-dir", broker.data_dir)
        append(broker, topic, ["undone"] * 3)
        assert len(consume(broker, topic, *options)) == 4
        with broker.connect() as connection:
            (found,) = call(connection, "OffsetFetch", 7, GroupId="g", Topics=None)["Topics"]
        names = ("PartitionIndex", "CommittedOffset", "CommittedLeaderEpoch")
        commit = {name: found["Partitions"][0][name] for name in names}

        broker.kill()
        shutil.rmtree(broker.data_dir)
        moves.sapwood("restore", tmp_path / "backup", "--data-dir", broker.data_dir)
        broker.start()
        new = [f"new {it}" for it in range(5)]
        append(broker, topic, new)
        with broker.connect() as connection:
            call(connection, "FindCoordinator", 3, Key="g")
            topics = [{"Name": topic, "Partitions": [commit]}]
            answer = call(connection, "OffsetCommit", 8, GroupId="g", Topics=topics)
        assert answer["Topics"][0]["Partitions"][0]["ErrorCode"] == Error.NONE

        if client == "sapwood":
            assert consume(broker, topic, *options) == new
        else:
            printed = tool(
                "kafka-console-consumer",
                broker.bootstrap,
                f"--topic {topic} --group g --max-messages 1",
            )
            assert printed.split() == ["new", "0"]


def test_a_topic_that_is_created_again_is_read_from_its_start(broker):
    topic = broker.create_topic()
    append(broker, topic, ["old", "old"])
    with running("consume", broker, topic, "--from-beginning") as reader:
        assert read_lines(reader, 2) == ["old", "old"]
        with broker.connect() as connection:
            assert admin.delete_topics(connection, topic) == [Error.NONE]
        broker.create_topic(name=topic, partitions=2)
        append(broker, topic, "abc")
        append(broker, topic, "d", partition=1)
        assert sorted(read_lines(reader, 4)) == list("abcd")
        assert b"was created again" in reader.stderr.readline()

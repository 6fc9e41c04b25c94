"""Damaged files give clients errors and never bad records, and after a repair they read on."""

import json
import re
import subprocess
from contextlib import closing, contextmanager

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from harness import api, damage
from harness.batches import decode_batches, encode_batch
from harness.clients import CLIENTS, JAVA
from harness.damage import BATCHES, HURT, LATER_BATCHES, RECORDS_IN_A_BATCH, SOUND, Effect
from harness.errors import Error
from harness.paths import SUITE, sapwood_binary
from harness.process import run, wait_for
from harness.records import Placed, Record
from harness.sapwood import Sapwood
from harness.segments import placed_records, segment_files
from harness.steady_producer import EAGER
from harness.tools import tool_command

pytestmark = pytest.mark.sapwood_only

(FRANZ,) = (client for client in CLIENTS if client.name == "franz-go")
SETTINGS = {
    "sapwood.disk.ballast.bytes": 1 << 20,
    "sapwood.journal.bytes": 1 << 20,
    "offsets.topic.num.partitions": 1,
}
# With --quick, only the first starts a JVM.
QUICK = (
    "f07-journal",
    "f05-closed-segment",
    "f07-checkpoint-after-kill",
    "f16-catalog",
    "f18-partition-after-kill",
)
CASES = [
    pytest.param(case, id=case.name, marks=[pytest.mark.quick] if case.name in QUICK else [])
    for case in damage.CASES
]


class Librdkafka:
    """Reads a partition from its start, and tells when it has reached the high watermark."""

    def __init__(self, broker, topic):
        self.records = []
        self.end = None
        settings = {"group.id": "unused", "enable.auto.commit": False, "auto.offset.reset": "error"}
        settings |= {"enable.partition.eof": True, "fetch.wait.max.ms": 10, **EAGER}
        self._consumer = Consumer({"bootstrap.servers": broker.bootstrap, **settings})
        self._consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])

    def poll(self):
        for message in self._consumer.consume(1000, 0):
            if not message.error():
                record = Record(message.key(), message.value())
                self.records.append(Placed(0, message.offset(), message.timestamp()[1], record))
            else:
                assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                self.end = message.offset()
        return self.end is not None

    def close(self):
        self._consumer.close()


def records(topic, offsets):
    return [damage.record_at(topic, offset) for offset in offsets]


def command(name, sapwood, *options, exit_code=0):
    return run([sapwood_binary(), name, sapwood.data_dir, *options], exit_code=exit_code).stdout


def populate(sapwood, after_kill):
    """Leaves the daemon down, and gives the number of records in each topic."""
    for topic in (HURT, SOUND):
        sapwood.create_topic(damage.TOPIC_SETTINGS, name=topic)
        damage.write(sapwood, topic, range(BATCHES))
    sapwood.stop()
    if not after_kill:
        return BATCHES * RECORDS_IN_A_BATCH
    sapwood.start()
    for topic in (HURT, SOUND):
        damage.write(sapwood, topic, range(BATCHES, BATCHES + LATER_BATCHES))
    sapwood.kill()
    return (BATCHES + LATER_BATCHES) * RECORDS_IN_A_BATCH


def assert_named(text, sapwood, found):
    name = str(found.file.relative_to(sapwood.data_dir))
    lines = [line.partition(name)[2] for line in text.splitlines() if name in line]
    assert lines, f"{name} is not in:\n{text}"
    if found.position is not None:
        assert any(re.search(rf"\b{found.position}\b", line) for line in lines), lines


def refusals(sapwood):
    errors = sapwood.metrics().series("sapwood_request_errors_total")
    return sum(it.value for it in errors if it.labels["error"] == "KAFKA_STORAGE_ERROR")


def read_until_refused(sapwood, client):
    """The error is retriable, so a client keeps trying, or gives up."""
    before = refusals(sapwood)
    words = [*client.program, "consume", sapwood.bootstrap, HURT, 1, 1000]
    output = sapwood.home / f"{client.name}.json"
    with (
        output.open("wb") as stdout,
        subprocess.Popen(map(str, words), stdout=stdout, cwd=SUITE) as process,
    ):
        try:
            wait_for(
                f"{client.name} to be refused",
                lambda: refusals(sapwood) >= before + (2 if process.poll() is None else 1),
            )
        finally:
            process.kill()
    return [Placed.from_json(line) for line in output.read_text().split("\n")[:-1]]


def check_contained(sapwood, case, found, count, clients):
    sapwood.start()
    first_unreadable = (
        found.lost.start - found.unreadable_before if case.effect == Effect.READS_FAIL else 0
    )
    reachable = records(HURT, range(first_unreadable))

    with closing(Librdkafka(sapwood, HURT)) as reader:

        def is_stuck():
            assert not reader.poll(), "the damage was passed over"
            return refusals(sapwood) >= 2 and len(reader.records) >= len(reachable)

        wait_for("librdkafka to be refused", is_stuck)
        assert reader.records == reachable
    for client in clients:
        shown = read_until_refused(sapwood, client)
        assert shown == reachable[: len(shown)], client.name

    with sapwood.connect() as connection:
        for offset in range(0, count, RECORDS_IN_A_BATCH):
            error, _, served = api.fetch(connection, HURT, offset)
            if offset in found.lost or case.effect == Effect.PARTITION_OFFLINE:
                assert (error, served or b"") == (Error.KAFKA_STORAGE_ERROR, b""), offset
            elif error != Error.NONE:
                # What follows the damage in its own segment may be out of reach.
                assert error == Error.KAFKA_STORAGE_ERROR
                assert offset >= first_unreadable
                assert damage.segment_of(offset) == damage.segment_of(found.lost.start)
            else:
                shown = placed_records([decode_batches(served, cut_tail=True)])
                assert shown == records(HURT, range(offset, offset + max(len(shown), 1)))
        if case.effect == Effect.PARTITION_OFFLINE:
            batch = encode_batch([Record(None, b"refused")])
            assert api.produce(connection, HURT, batch).error == Error.KAFKA_STORAGE_ERROR

    assert sapwood.metrics().value("sapwood_partitions_offline") == 1
    assert_named(sapwood.log(), sapwood, found)
    next_batch = count // RECORDS_IN_A_BATCH
    damage.write(sapwood, SOUND, range(next_batch, next_batch + 1))
    sound = records(SOUND, range(count + RECORDS_IN_A_BATCH))
    assert FRANZ.consume(sapwood, SOUND, count=len(sound)) == sound
    sapwood.stop()
    return len(sound)


@contextmanager
def nothing_cut(sapwood, found):
    """Recovery may still add what the journal holds."""
    files = {*sapwood.data_dir.glob("*/*.log"), found.file}
    before = {path: path.read_bytes() for path in files if path.is_file()}
    yield
    for path, data in before.items():
        assert path.read_bytes().startswith(data.rstrip(b"\0")), f"{path} was cut or changed"


def check_verify(sapwood, found):
    before = damage.contents(sapwood.data_dir)
    report = json.loads(command("verify", sapwood, "--json", exit_code=1))
    lines = "\n".join(f"{it['file']} {it['position']}" for it in report["damage"])
    assert_named(lines, sapwood, found)
    assert f"/{SOUND}-0" not in lines
    assert damage.contents(sapwood.data_dir) == before


def repair(sapwood, found):
    before = damage.contents(sapwood.data_dir)
    command("verify", sapwood, exit_code=1)
    command("repair", sapwood)
    assert damage.contents(sapwood.data_dir) == before

    command("repair", sapwood, "--apply")
    if found.remains:
        aside = (it for it in (sapwood.data_dir / ".sapwood/aside").rglob("*") if it.is_file())
        assert any(found.remains in it.read_bytes() for it in aside), "nothing was kept aside"
    command("verify", sapwood)


def check_repaired(sapwood, topic, count, lost, clients):
    survivors = records(topic, [offset for offset in range(count) if offset not in lost])
    with closing(Librdkafka(sapwood, topic)) as reader:
        wait_for("librdkafka to reach the high watermark", reader.poll)
    assert reader.records == survivors

    new = damage.record_at(topic, 0)
    with sapwood.connect() as connection:
        error, offset = api.produce(connection, topic, encode_batch([new.record], [new.timestamp]))
    assert (error, offset) == (Error.NONE, reader.end)
    assert offset >= count, "an offset was used again"
    expected = [*survivors, new._replace(offset=offset)]
    for client in clients:
        assert client.consume(sapwood, topic, count=len(expected)) == expected, client.name
    return expected


def check_dump_log(directory, expected):
    """The tool exits 0 whatever it finds, so its output has to be read."""
    files = ",".join(map(str, segment_files(directory, ".log", ".index", ".timeindex")))
    done = run([*tool_command("kafka-dump-log"), "--deep-iteration", "--files", files])
    output = done.stdout.decode()
    assert set(re.findall(r"isvalid: (\w+)", output)) == {"true"}
    assert "invalid bytes" not in output
    offsets = [int(offset) for offset in re.findall(r"^\| offset: (\d+)", output, re.MULTILINE)]
    assert offsets == [it.offset for it in expected]
    # It remarks on every gap in the offsets, as it does in a compacted log.
    gap = re.compile(r"Non-consecutive offsets in .*|\s*-?\d+ is followed by \d+")
    assert [line for line in done.stderr.decode().splitlines() if not gap.fullmatch(line)] == []


@pytest.mark.parametrize("case", CASES)
def test_damage_is_contained_and_clients_read_on_after_its_repair(tmp_path, pytestconfig, case):
    with_java = not pytestconfig.getoption("quick") or case.name == QUICK[0]
    clients = [FRANZ, JAVA] if with_java else [FRANZ]
    with Sapwood(tmp_path, SETTINGS, shards=2) as sapwood:
        count = sound_count = populate(sapwood, case.after_kill)
        command("verify", sapwood)
        found = case.inflict(sapwood.data_dir)
        check_verify(sapwood, found)

        with nothing_cut(sapwood, found):
            if case.effect == Effect.NO_START:
                assert_named(sapwood.failed_start(), sapwood, found)
            elif case.starts_first:
                sound_count = check_contained(sapwood, case, found, count, clients)
        repair(sapwood, found)

        sapwood.start()
        lost = range(0) if found.is_mendable else found.lost
        expected = check_repaired(sapwood, HURT, count, lost, clients)
        check_repaired(sapwood, SOUND, sound_count, range(0), [])
        assert sapwood.metrics().value("sapwood_partitions_offline") == 0
        sapwood.stop()
        command("verify", sapwood)
        if with_java:
            check_dump_log(sapwood.partition_dir(HURT), expected)

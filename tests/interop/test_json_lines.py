"""`sapwood consume --format json | sapwood produce --format json` copies records without loss."""

import json
import random
import shlex
import time
import uuid

import pytest

from harness.batches import YESTERDAY, encode_batch
from harness.clients import CONFLUENT_KAFKA, JAVA
from harness.compression import CODECS
from harness.errors import Error
from harness.filled_kafka import write
from harness.meddler import Meddler
from harness.paths import sapwood_binary
from harness.process import PATIENCE_SECONDS, run
from harness.record_commands import (
    as_input,
    consume,
    produce,
    running,
    stored,
    stored_values,
    words,
)
from harness.records import Record
from harness.segments import settled_batches
from harness.transactions import Transactor

pytestmark = pytest.mark.sapwood_only

JSON = ["--format", "json"]
ALL = ["--from-beginning", "--exit-at-end"]
AWKWARD = [
    Record(bytes(range(256)), b"\xff\x00\n\r\n\xfe"),
    Record(b"tombstone", None),
    Record(b"", b""),
    Record(None, b"null"),
    Record(None, None),
    Record(b"\0\0\0\1", '{\n "größe": "\\ \x7f \x9b \u202e \ufeff 🌲"\n}'.encode()),
    Record(b"k", b"v", (("h", b"1"), ("other", None), ("h", b"\x80"), ("", b""), ("h", b"1"))),
]


def copy(broker, source, target, reading, writing=(), through=None, exit_code=0) -> str:
    """Runs the real pipeline, and gives its stderr."""
    stages = [
        words("consume", broker, source, *JSON, *reading),
        through,
        words("produce", broker, target, *JSON, *writing),
    ]
    pipeline = " | ".join(shlex.join(it) for it in stages if it)
    return run(["bash", "-o", "pipefail", "-c", pipeline], exit_code=exit_code).stderr.decode()


def stamped(broker, topic, seconds, partition=0, codec="none") -> None:
    """Writes one batch. Each record's value is its time, in seconds after YESTERDAY."""
    records = [Record(None, b"%d" % it) for it in seconds]
    write(broker, topic, encode_batch(records, [at(it) for it in seconds], codec=codec), partition)


def at(seconds: int) -> int:
    return YESTERDAY + 1000 * seconds


def now() -> int:
    return int(time.time() * 1000)


@pytest.mark.parametrize(
    "reader", [pytest.param(CONFLUENT_KAFKA, marks=pytest.mark.quick), JAVA], ids=lambda it: it.name
)
def test_a_copy_keeps_every_byte_and_each_records_partition_order_and_time(broker, reader):
    source, target = broker.create_topic(partitions=3), broker.create_topic(partitions=3)
    times = [at(it) for it in (5, 9, 1, 1, 7, 3)] + [-1]
    for index, codec in enumerate(CODECS):
        write(broker, source, encode_batch(AWKWARD, times, codec=codec), 2 * (index % 2))
    assert copy(broker, source, target, ALL, through=["jq", "-c", "."]) == ""

    expected = stored(broker, source, partitions=3)
    assert len(expected) == len(AWKWARD) * len(CODECS)
    assert reader.consume(broker, target, partitions=3, count=len(expected)) == expected


@pytest.mark.parametrize("codec", [pytest.param("none", marks=pytest.mark.quick), "zstd"])
def test_a_20_mb_record_is_copied_unchanged(broker, codec):
    source, target = (broker.create_topic({"max.message.bytes": 21_000_000}) for _ in range(2))
    size = 20_000_000
    values = [b"before", random.Random(1).randbytes(size), b"after"]
    if codec != "none":
        values += [bytes(size), b'"a\\' * (size // 3)]
    for value in values:
        write(broker, source, encode_batch([Record(b"k", value)]))
    copy(broker, source, target, ALL, ["--compression", codec])

    kcat = ["kcat", "-C", "-e", "-q", "-b", broker.bootstrap, "-t", target, "-f", "%T %k %S %s"]
    read = run([*kcat, "-X", "fetch.wait.max.ms=10"]).stdout
    is_same = read == b"".join(b"%d k %d %s" % (YESTERDAY, len(it), it) for it in values)
    assert is_same


@pytest.mark.quick
def test_a_line_has_the_fields_that_inspect_shows_and_nothing_that_a_terminal_obeys(sapwood):
    topic = sapwood.create_topic()
    write(sapwood, topic, encode_batch(AWKWARD))
    settled_batches(sapwood, topic, records=len(AWKWARD))
    inspect = [sapwood_binary(), "inspect", sapwood.partition_dir(topic), "--records", "--json"]
    shared = ("offset", "timestamp", "key", "value", "headers")
    expected = [
        {"topic": topic, "partition": 0} | {name: record[name] for name in shared}
        for record in json.loads(run(inspect).stdout)["records"]
    ]
    lines = consume(sapwood, topic, *JSON, *ALL)
    assert [json.loads(line) for line in lines] == expected
    assert all(line.isprintable() for line in lines)


@pytest.mark.quick
def test_a_range_has_exactly_its_records_when_timestamps_are_out_of_order(broker):
    source, target = broker.create_topic(partitions=3), broker.create_topic(partitions=3)
    stamped(broker, source, [1, 30, 9, 10, 20])
    stamped(broker, source, [25, 40], codec="lz4")
    stamped(broker, source, [2, 19, 12])
    stamped(broker, source, [3, 4], partition=1)
    stamped(broker, source, [50, 15], partition=2)
    copy(broker, source, target, ["--time", at(10), "--until", at(20)])

    copied = [(it.partition, it.timestamp) for it in stored(broker, target, partitions=3)]
    assert copied == [(0, at(10)), (0, at(19)), (0, at(12)), (2, at(15))]
    assert consume(broker, source, "--partition", 0, "--until", at(10)) == ["1", "9", "2"]


def test_with_a_grace_period_a_range_does_not_read_the_rest_of_a_long_partition(broker):
    topic = broker.create_topic()
    stamped(broker, topic, [1, 14, 2, 15, 3])
    for _ in range(40):
        write(broker, topic, encode_batch([Record(None, bytes(1_000_000))], [at(99)]))
    offsets = []

    def noting(request, forward):
        offsets.append(request["Topics"][0]["Partitions"][0]["FetchOffset"])
        return forward()

    with Meddler(broker, Fetch=noting) as proxy:
        assert consume(proxy, topic, "--until", at(10), "--grace", "5s") == ["1", "2"]
    assert max(offsets) < 25


def test_a_range_that_ends_in_the_future_is_followed_until_then(broker):
    topic = broker.create_topic()
    stamped(broker, topic, [1])
    far = now() + 3_000_000
    assert consume(broker, topic, "--until", far, "--exit-at-end") == ["1"]
    with running("consume", broker, topic, "--until", far) as ours:
        assert ours.stdout.readline() == b"1\n"
        write(broker, topic, encode_batch([Record(None, b"too late")], [far]))
        stamped(broker, topic, [2])
        assert ours.stdout.readline() == b"2\n"

    soon = now() + 1500
    assert consume(broker, topic, "--until", soon) == ["1", "2"]
    assert now() >= soon


def test_a_group_stops_before_the_first_late_record_so_that_its_next_run_misses_none(broker):
    topic, group = broker.create_topic(), ["--group", f"group-{uuid.uuid4()}"]
    stamped(broker, topic, [1, 2, 12, 3, 15, 25])
    assert consume(broker, topic, *group, "--until", at(10)) == ["1", "2"]
    assert consume(broker, topic, *group, "--until", at(20)) == ["12", "3", "15"]


def test_a_committed_range_waits_for_an_open_transaction_and_leaves_out_aborted_ones(broker):
    topic = broker.create_topic()
    options = ["--read-committed", "--time", at(0), "--until", at(10)]
    with Transactor(broker, v2=False) as transactor:
        assert not transactor.init()
        transactor.send((topic, 0), b"aborted")
        assert not transactor.end(commits=False)
        transactor.send((topic, 0), b"open")
        stamped(broker, topic, [5])
        assert consume(broker, topic, *options, "--exit-at-end") == []
        with running("consume", broker, topic, *options) as ours:
            assert b"waiting for the transaction" in ours.stderr.readline()
            assert not transactor.end(commits=True)
            assert ours.communicate(timeout=PATIENCE_SECONDS)[0] == b"open\n5\n"
            assert ours.returncode == 0


def test_a_target_with_fewer_partitions_is_refused_unless_records_may_move(broker):
    source, target, javas = (broker.create_topic(partitions=it) for it in (5, 2, 2))
    keyed = [Record(b"key %d" % it, b"v") for it in range(20)]
    for index in range(5):
        stamped(broker, source, range(10 * index, 10 * index + 3), index)
    write(broker, source, encode_batch(keyed))

    refusal = copy(broker, source, target, ALL, exit_code=1)
    assert "line 1 is for partition 4" in refusal
    assert f"`sapwood topic alter {target} --partitions 5`" in refusal
    assert "Nothing was written" in refusal
    assert stored(broker, target, partitions=2) == []

    copy(broker, source, target, ALL, ["--ignore", "partition"])
    JAVA.produce(broker, javas, keyed)
    copied = stored(broker, target, partitions=2)
    assert [(it.partition, it.record) for it in copied if it.record.key] == [
        (it.partition, it.record) for it in stored(broker, javas, partitions=2)
    ]
    for index in range(5):
        values = [(it.partition, int(it.record.value)) for it in copied if not it.record.key]
        together = [it for it in values if it[1] // 10 == index]
        assert together == [(index % 2, 10 * index + it) for it in range(3)]


@pytest.mark.quick
def test_a_target_that_would_replace_the_times_is_refused_unless_they_may_go(broker):
    source = broker.create_topic()
    target = broker.create_topic({"message.timestamp.type": "LogAppendTime"})
    stamped(broker, source, [1, 2])
    refusal = copy(broker, source, target, ALL, exit_code=1)
    assert "LogAppendTime" in refusal
    assert "Nothing was written" in refusal

    before = now()
    assert copy(broker, source, target, ALL, ["--ignore", "timestamp"]) == ""
    records = [json.loads(it) for it in consume(broker, target, *JSON, *ALL)]
    assert [it["value"]["text"] for it in records] == ["1", "2"]
    assert all(it["timestamp"] >= before for it in records)


def without_settings(_, forward):
    """A DescribeConfigs handler that answers as to a user who may only write."""
    response = forward()
    for result in response["Results"]:
        result |= {"ErrorCode": Error.TOPIC_AUTHORIZATION_FAILED, "Configs": []}
    return response


@pytest.mark.quick
def test_without_the_right_to_see_settings_a_copy_stops_at_the_first_replaced_time(broker):
    kept = broker.create_topic()
    replaced = broker.create_topic({"message.timestamp.type": "LogAppendTime"})
    stdin = as_input(json.dumps({"value": f"{it}", "timestamp": at(it)}) for it in range(3))
    with Meddler(broker, DescribeConfigs=without_settings) as proxy:
        assert produce(proxy, kept, stdin, *JSON) == ""
        error = produce(proxy, replaced, stdin, *JSON, exit_code=1)
    assert error.startswith("error: line 1 was written with the broker's time")
    assert error.endswith("or pass --ignore timestamp. Nothing else was written\n")
    assert [it.timestamp for it in stored(broker, kept)] == [at(0), at(1), at(2)]
    assert stored_values(broker, replaced) == ["0"]


@pytest.mark.quick
def test_the_answer_to_a_repeated_batch_is_not_taken_for_a_replaced_time(broker):
    """Kafka gives an append time for a repeat, even on a topic with CreateTime."""

    def twice(_, forward):
        forward()
        return forward()

    topic = broker.create_topic()
    with Meddler(broker, Produce=twice) as proxy:
        assert produce(proxy, topic, b'{"value":"v","timestamp":%d}' % at(1), *JSON) == ""
    assert [it.timestamp for it in stored(broker, topic)] == [at(1)]


def test_records_that_the_targets_retention_would_delete_are_pointed_out_once(broker):
    topic = broker.create_topic({"retention.ms": 3_600_000})
    lines = [json.dumps({"value": "v", "timestamp": it}) for it in (now(), at(0), at(1))]
    notes = produce(broker, topic, as_input(lines), *JSON).splitlines()
    assert len(notes) == 1
    assert "line 2 is older than the topic's retention.ms" in notes[0]


TYPED = [
    ('{"value":"plain"}', Record(None, b"plain")),
    (' { "value" : null , "key" : "k\\u00e9" } ', Record("ké".encode(), None)),
    ('{"value":"","partition":0.0,"timestamp":1.5e12}', Record(None, b"")),
    ('{"value":{"base64":""},"partition":null,"headers":null}', Record(None, b"")),
    (
        '{"value":"","headers":{"a":"1","b":null,"a":{"base64":"/w=="}}}',
        Record(None, b"", (("a", b"1"), ("b", None), ("a", b"\xff"))),
    ),
    ('{"value":"v","headers":[{"value":"\\n","key":"\\t"}]}', Record(None, b"v", (("\t", b"\n"),))),
    ('{"value":"v","timestamp":"2020-01-31T14:00:00+02:00"}', Record(None, b"v")),
]


@pytest.mark.quick
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_typed_by_hand_and_saved_on_windows_are_understood(sapwood, encoding):
    topic = sapwood.create_topic({"retention.ms": -1})
    before = now()
    produce(sapwood, topic, "\r\n\r\n".join(line for line, _ in TYPED).encode(encoding), *JSON)
    found = stored(sapwood, topic)
    assert [it.record for it in found] == [record for _, record in TYPED]
    assert found[0].timestamp >= before
    assert found[-1].timestamp == 1_580_472_000_000


MALFORMED = {
    "not-json": (b"hello", "write each record like"),
    "bad-json": (b"{'value':'v'}", "not valid JSON at column 2"),
    "an-array": (b'[{"value":"v"}]', "jq -c '.[]'"),
    "pretty-printed": (b"{", "jq -c"),
    "cut-short": (b'{"value":"abc', "ends before its record does"),
    "two-records": (b'{"value":"a"}{"value":"b"}', "give each record its own line"),
    "unknown-field": (b'{"vaule":"v"}', "unknown field `vaule`, expected one of `topic`"),
    "hostile-field": (b'{"\\u001b[2J' + b"x" * 9999 + b'":1}', "unknown field `\\u{1b}[2J"),
    "repeated-field": (b'{"value":"a","value":"b"}', "`value` is repeated; keep one"),
    "no-value": (b'{"key":"k"}', 'for a tombstone, give "value":null'),
    "bad-base64": (b'{"value":{"base64":"a*=="}}', "`base64 -w0`"),
    "cut-base64": (b'{"value":{"base64":"abc"}}', "bad base64"),
    "two-forms": (b'{"value":{"text":"a","base64":"YQ=="}}', "expected a string, null"),
    "null-text": (b'{"value":{"text":null}}', "expected a string for `text`"),
    "an-object": (b'{"value":{"id":1}}', "tojson"),
    "a-number": (b'{"value":1}', "tojson"),
    "latin-1": (b'{"value":"caf\xe9"}', "save the input as UTF-8"),
    "half-a-character": (b'{"value":"\\ud83c"}', "not valid JSON"),
    "absent-partition": (b'{"value":"v","partition":1}', "--partitions 2`"),
    "negative-partition": (b'{"value":"v","partition":-1}', "a partition's number"),
    "huge-partition": (b'{"value":"v","partition":4294967296}', "no topic has a partition"),
    "fractional-time": (b'{"value":"v","timestamp":1.5}', "whole milliseconds"),
    "zoneless-time": (b'{"value":"v","timestamp":"2030-01-31 12:00"}', "with its zone"),
    "null-header-key": (b'{"value":"v","headers":[{"key":null,"value":""}]}', "give it a name"),
    "half-a-header": (b'{"value":"v","headers":[{"key":"h"}]}', "needs a `key` and a `value`"),
    "deep-nesting": (b'{"topic":' + b"[" * 100_000, "ends before its record does"),
}


@pytest.mark.quick
@pytest.mark.parametrize(("line", "remedy"), MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_line_is_named_and_only_those_before_it_are_written(sapwood, line, remedy):
    topic = sapwood.create_topic()
    stdin = b'{"value":"first"}\n\n%s\n{"value":"later"}\n' % line
    (error,) = produce(sapwood, topic, stdin, *JSON, exit_code=1).splitlines()
    assert error.startswith("error: line 3 ")
    assert error.endswith("The lines before it were written. Nothing else was written")
    assert remedy in error
    assert error.isprintable()
    assert len(error) < 500
    assert stored_values(sapwood, topic) == ["first"]


@pytest.mark.parametrize("options", [JSON, []], ids=["json", "text"])
def test_a_line_without_end_is_refused_in_bounded_memory(sapwood, options):
    command = shlex.join(words("produce", sapwood, sapwood.create_topic(), *options))
    done = run(["bash", "-c", f"ulimit -d 3000000; {command} < /dev/zero"], exit_code=1)
    assert b"line 1 has no end within" in done.stderr
    assert b"Nothing was written" in done.stderr


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "options", "remedy"),
    [
        ("consume", ["--time", 5, "--until", 5], "after --time"),
        ("consume", [*JSON, "--key-separator", "="], "leave out --key-separator"),
        ("produce", [*JSON, "--key-separator", "="], "leave out --key-separator"),
        ("produce", ["--ignore", "partition"], "needs --format json"),
    ],
)
def test_flags_that_contradict_each_other_are_refused(sapwood, name, options, remedy):
    done = run(words(name, sapwood, "unused", *options), exit_code=2)
    assert remedy in done.stderr.decode()

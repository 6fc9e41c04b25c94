"""Kafka's tools and kcat read through groups and manage them alike on both brokers."""

import csv
import re
from datetime import UTC, datetime

import pytest

from harness import api
from harness.batches import encode_batch
from harness.errors import Error
from harness.groups_members import Consumer, Group
from harness.groups_twins import TIMES, Twins, without_uuids
from harness.process import run
from harness.records import Record
from harness.tools import tool

pytest_plugins = ["harness.groups_fixtures"]

GROUPS = "kafka-consumer-groups"
each_protocol = pytest.mark.parametrize("protocol", ["classic", "consumer"])


def quick(*values):
    return pytest.param(*values, marks=pytest.mark.quick)


def rows(table):
    """A table's cells by heading. Headings are aligned with their columns, and may hold a space."""
    heading, *lines = (line for line in table.splitlines() if re.match(r"GROUP |raw\d+ ", line))
    columns = list(re.finditer(r"\S+( \(ID\))? *", heading))
    ends = [*(column.end() for column in columns[:-1]), None]
    return [
        {
            it[0].strip(): line[it.start() : end].strip()
            for it, end in zip(columns, ends, strict=True)
        }
        for line in lines
    ]


def columns(table, *names):
    return [tuple(row[name] for name in names) for row in rows(table)]


@pytest.mark.parametrize("protocol", ["classic", quick("consumer")])
def test_console_consumer_goes_on_from_its_groups_offsets(twins, protocol):
    def consume(count):
        arguments = f"--topic {twins.topic} --group {twins.name} --from-beginning"
        arguments += f" --command-property group.protocol={protocol} --max-messages {count}"
        return twins.same(lambda it: tool("kafka-console-consumer", it.broker.bootstrap, arguments))

    assert consume(2) == "ash\nbirch\n"
    assert twins.offsets()[0] == 2
    assert consume(1) == "cedar\n"
    assert twins.offsets()[0] == 3
    assert twins.same(Group.listed) == ("consumer", "Empty", protocol)


def test_console_consumer_makes_up_a_group_and_reads_a_pattern(twins):
    arguments = f"--include {twins.name}[.].* --from-beginning --max-messages 3"
    output = twins.same(lambda it: tool("kafka-console-consumer", it.broker.bootstrap, arguments))
    assert output == "ash\nbirch\ncedar\n"


@pytest.mark.parametrize("protocol", [quick("classic"), "consumer"])
def test_consumer_perf_test_reads_every_record(twins, protocol):
    batch = encode_batch([Record(None, bytes(512))] * 1024)
    arguments = f"--topic {twins.topic} --group {twins.name} --num-records {3 + 20 * 1024}"
    arguments += f" --command-property group.protocol={protocol} --timeout 50000"

    def totals(group):
        for _ in range(20):
            assert (
                api.produce(group.connection, twins.topic, batch, partition=1).error == Error.NONE
            )
        output = tool("kafka-consumer-perf-test", group.broker.bootstrap, arguments)
        (report,) = csv.DictReader(output.splitlines(), skipinitialspace=True)
        return report["data.consumed.in.MB"], report["data.consumed.in.nMsg"]

    assert twins.same(totals) == ("10.0000", "20483")
    assert twins.offsets() == {0: 3, 1: 20 * 1024}


@pytest.mark.quick
def test_kcat_goes_on_from_its_groups_offsets(twins):
    def consume(group):
        command = ["kcat", "-b", group.broker.bootstrap, "-X", "auto.offset.reset=earliest"]
        done = run([*command, "-e", "-f", r"%p %o %s\n", "-G", twins.name, twins.topic])
        notices = without_uuids(done.stderr.decode()).splitlines()
        return done.stdout.decode(), [line for line in notices if "rebalanced" in line]

    twins.commit(1)
    records, rebalances = twins.same(consume)
    assert records == "0 1 birch\n0 2 cedar\n"
    assert rebalances[0].endswith(f"assigned: {twins.topic} [0], {twins.topic} [1]")
    assert twins.offsets() == {0: 3}
    assert twins.same(consume) == ("", rebalances)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", [["classic"], ["consumer"], ["simple"]]),
        quick(
            "--state --type",
            [
                ["classic", "Classic", "Stable"],
                ["consumer", "Consumer", "Stable"],
                ["simple", "Classic", "Empty"],
            ],
        ),
        ("--state stable", [["classic", "Stable"], ["consumer", "Stable"]]),
        ("--type classic", [["classic", "Classic"], ["simple", "Classic"]]),
    ],
    ids=["names", "states-and-types", "by-state", "by-type"],
)
def test_groups_are_listed(twins, group_kafka, group_sapwood, options, expected):
    with Twins(group_kafka, group_sapwood) as modern, Twins(group_kafka, group_sapwood) as simple:
        twins.add_member("classic")
        modern.add_member("consumer")
        simple.commit(1)
    labels = {twins.name: "classic", modern.name: "consumer", simple.name: "simple"}

    def listed(group):
        """Without other tests' groups, on which the columns' widths depend too."""
        output = tool(GROUPS, group.broker.bootstrap, f"--list {options}")
        lines = filter(None, map(str.split, output.splitlines()))
        return sorted([labels[name], *rest] for name, *rest in lines if name in labels)

    assert twins.same(listed) == expected


def describe(twins, options=""):
    return twins.printed(GROUPS, f"--describe --group {twins.name} {options}")


@each_protocol
@pytest.mark.parametrize("options", ["", quick("--verbose")], ids=["plain", "verbose"])
def test_offsets_and_lag_are_described(twins, protocol, options):
    twins.add_member(protocol)
    table = describe(twins, options)
    assert columns(table, "PARTITION", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG", "HOST") == [
        ("0", "1", "3", "2", "/127.0.0.1"),
        ("1", "-", "0", "-", "/127.0.0.1"),
    ]


@each_protocol
@pytest.mark.parametrize("options", ["", quick("--verbose")], ids=["plain", "verbose"])
def test_members_are_described(twins, protocol, options):
    twins.add_member(protocol)
    table = describe(twins, f"--members {options}")
    assert columns(table, "CLIENT-ID", "#PARTITIONS") == [("interop", "2")]
    if options:
        assert columns(table, "CURRENT-ASSIGNMENT") == [(f"{twins.topic}:0,1",)]


@pytest.mark.parametrize(("protocol", "assignor"), [("classic", "range"), ("consumer", "uniform")])
@pytest.mark.parametrize("options", ["", quick("--verbose")], ids=["plain", "verbose"])
def test_the_state_is_described(twins, protocol, assignor, options):
    twins.add_member(protocol)
    table = describe(twins, f"--state {options}")
    assert columns(table, "ASSIGNMENT-STRATEGY", "STATE", "#MEMBERS") == [(assignor, "Stable", "1")]


def test_a_group_between_protocols_is_described(twins):
    twins.add_member("classic")
    for group in twins.groups:
        newcomer = Consumer(group, [twins.topic])
        newcomer.who = newcomer.who._replace(member="newcomer")
        newcomer.join()

    def members(group):
        arguments = f"--describe --group {twins.name} --members --verbose"
        output = without_uuids(tool(GROUPS, group.broker.bootstrap, arguments))
        # Which member is to get which partition is the assignor's choice.
        found = (row | {"TARGET-ASSIGNMENT": row["TARGET-ASSIGNMENT"][:-1]} for row in rows(output))
        return sorted(found, key=lambda row: row["CONSUMER-ID"])

    found = twins.same(members)
    assert [(row["#PARTITIONS"], row["UPGRADED"]) for row in found] == [
        ("2", "false"),
        ("0", "true"),
    ]


def test_a_group_without_members_is_described(twins):
    twins.commit(1)
    table = describe(twins)
    assert f"Consumer group '{twins.name}' has no active members." in table
    assert columns(table, "CURRENT-OFFSET", "LAG", "CONSUMER-ID") == [("1", "2", "-")]


def test_an_unknown_group_is_not_described(twins):
    assert f"Group {twins.name} not found" in describe(twins)


SECOND_RECORDS_TIME = datetime.fromtimestamp(TIMES[1] // 1000, UTC).strftime(
    "%Y-%m-%dT%H:%M:%S.000"
)


@pytest.mark.parametrize(
    ("scenario", "offset"),
    [
        quick("--to-earliest", 0),
        ("--to-latest", 3),
        ("--to-current", 2),
        ("--to-offset 1", 1),
        ("--shift-by -1", 1),
        pytest.param(f"--to-datetime {SECOND_RECORDS_TIME}", 1, id="--to-datetime"),
        ("--by-duration P30D", 0),
    ],
)
def test_offsets_are_reset(twins, scenario, offset):
    twins.commit(2)
    arguments = f"--reset-offsets --group {twins.name} --all-topics {scenario} --execute"
    table = twins.printed(GROUPS, arguments)
    assert columns(table, "TOPIC", "PARTITION", "NEW-OFFSET") == [(twins.topic, "0", str(offset))]
    assert twins.offsets() == {0: offset}


def test_a_reset_is_planned_and_then_makes_its_group(twins, tmp_path):
    reset = f"--reset-offsets --group {twins.name}"
    plan = twins.printed(GROUPS, f"{reset} --topic {twins.topic} --to-latest --dry-run --export")
    assert sorted(plan.split()) == [f"{twins.topic},0,3", f"{twins.topic},1,0"]
    assert twins.same(Group.listed) is None
    (file := tmp_path / "plan.csv").write_text(plan.strip())
    twins.printed(GROUPS, f"{reset} --from-file {file} --execute")
    assert twins.offsets() == {0: 3, 1: 0}


@each_protocol
@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("--reset-offsets --topic {topic} --to-latest --execute", "current state is Stable"),
        ("--delete-offsets --topic {topic}:0", "actively subscribed"),
        ("--delete", "GroupNotEmptyException"),
    ],
    ids=["reset", "delete-offsets", "delete"],
)
def test_a_live_group_keeps_its_offsets(twins, protocol, command, complaint):
    twins.add_member(protocol)
    arguments = f"--group {twins.name} {command.format(topic=twins.topic)}"
    assert complaint in twins.printed(GROUPS, arguments)
    assert twins.offsets() == {0: 1}


@pytest.mark.quick
def test_offsets_are_deleted_and_then_their_group(twins):
    twins.commit(1)
    said = twins.printed(GROUPS, f"--delete-offsets --group {twins.name} --topic {twins.topic}")
    assert said.count("Successful") == 2
    assert twins.offsets() == {}
    twins.commit(1)
    assert "was successful" in twins.printed(GROUPS, f"--delete --group {twins.name}")
    assert (twins.same(Group.listed), twins.offsets()) == (None, {})


def test_an_unknown_group_is_not_deleted(twins):
    assert "GroupIdNotFoundException" in twins.printed(GROUPS, f"--delete --group {twins.name}")

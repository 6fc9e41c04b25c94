"""`sapwood group` and `sapwood consume --group` work on either broker, beside other clients."""

import json
import re
import signal
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pytest
from confluent_kafka import Consumer

from harness import admin, api
from harness.batches import YESTERDAY, encode_batch
from harness.broker import Broker
from harness.errors import Error
from harness.groups_classic import Identity
from harness.groups_offsets import Committed, commit
from harness.kafka import Kafka, SecondNode
from harness.paths import sapwood_binary
from harness.process import PATIENCE_SECONDS, Command, run, wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from harness.tools import tool, tool_command
from harness.transactions import Transactor
from harness.wire import HOST

pytestmark = pytest.mark.sapwood_only


@pytest.fixture
def group() -> str:
    return f"group-{uuid.uuid4()}"


def command(broker: Broker, *words: str | int) -> Command:
    return [sapwood_binary(), *words, "--bootstrap", broker.bootstrap]


def lines_of(broker: Broker, *words: str | int) -> list[str]:
    return run(command(broker, *words)).stdout.decode().splitlines()


def refusal(broker: Broker, *words: str | int) -> str:
    return run(command(broker, *words), exit_code=1).stderr.decode()


def report(broker: Broker, *words: str | int) -> Any:
    return json.loads(run(command(broker, "group", *words, "--json")).stdout)


def column(broker: Broker, group: str, name: str) -> list[Any]:
    return [row[name] for row in report(broker, "describe", group)["partitions"]]


def rows(table: Any, names: str) -> list[list[str]]:
    """As Kafka's tool would show these columns."""
    cells = ([row[name] for name in names.split()] for row in table)
    return sorted(["-" if it is None else str(it) for it in row] for row in cells)


def kafkas_rows(broker: Broker, group: str, arguments: str) -> list[list[str]]:
    """Those that start with the group, less that column."""
    printed = tool("kafka-consumer-groups", broker.bootstrap, arguments).replace(f"/{HOST}", HOST)
    return sorted(it[1:] for it in map(str.split, printed.splitlines()) if it[:1] == [group])


def fill(broker: Broker, topic: str, numbers: range, partition: int = 0) -> list[str]:
    """Record n is written n seconds after YESTERDAY."""
    lines = [f"{partition}:{n:09}" for n in numbers]
    times = [YESTERDAY + 1000 * n for n in numbers]
    batch = encode_batch([Record(None, line.encode()) for line in lines], times)
    with broker.connect() as connection:
        assert api.produce(connection, topic, batch, partition=partition).error == Error.NONE
    return lines


def await_members(broker: Broker, group: str, shares: list[int]) -> Any:
    """Until the group is stable, with members that have these numbers of partitions."""

    def settled() -> Any:
        time.sleep(0.1)
        if group not in [
            it["group"] for it in report(broker, "list", "--state", "stable")["groups"]
        ]:
            return None
        described = report(broker, "describe", group)
        return sorted(it["partitions"] for it in described["members"]) == shares and described

    return wait_for(f"members with {shares} partitions", settled)


@contextmanager
def running(
    words: Command, output: Path | None = None, stderr: int | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Without `output`, stdout is a pipe."""
    with ExitStack() as stack:
        stdout = stack.enter_context(output.open("wb")) if output else subprocess.PIPE
        process = subprocess.Popen([*map(str, words)], stdout=stdout, stderr=stderr)
        stack.enter_context(process)
        stack.callback(process.kill)
        yield process


def stop(process: subprocess.Popen[bytes], how: signal.Signals = signal.SIGTERM) -> None:
    process.send_signal(how)
    assert process.wait(PATIENCE_SECONDS) == 0


@contextmanager
def other_member(
    broker: Broker, group: str, topics: list[str], settings: dict[str, object] | None = None
) -> Iterator[list[str]]:
    """A librdkafka consumer. Gives the lines that it has read so far."""
    lines: list[str] = []
    common = {"bootstrap.servers": broker.bootstrap, "group.id": group, "client.id": "other"}
    consumer = Consumer(common | {"auto.offset.reset": "earliest"} | (settings or {}))
    done = threading.Event()

    def read() -> None:
        with closing(consumer):
            consumer.subscribe(topics)
            while not done.is_set():
                lines.extend((it.value() or b"").decode() for it in consumer.consume(500, 0.1))

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield lines
    finally:
        done.set()
        reader.join()


@pytest.mark.quick
def test_a_group_is_read_reset_and_deleted(broker, group):
    topic, other = broker.create_topic(), broker.create_topic()
    lines = fill(broker, topic, range(10))
    consume = ["consume", topic, "--group", group]
    assert lines_of(broker, *consume, "--from-beginning", "--max-records", 4) == lines[:4]
    described = report(broker, "describe", group)
    listed = {"group": group, "type": "classic", "protocol_type": "consumer", "state": "Empty"}
    assert described["group"] == listed | {
        "members": 0,
        "assignor": None,
        "lag_records": 6,
        "lost_records": 0,
        "cause": "no_member",
    }
    assert listed | {"members": 0} in report(broker, "list", "--state", "empty")["groups"]

    moved = {"topic": topic, "partition": 0, "old_offset": 4, "new_offset": 3}
    assert report(broker, "reset", group, "--shift-by", -1)["offsets"] == [moved]
    assert report(broker, "reset", group, "--shift-by", -1, "--execute")["offsets"] == [moved]
    assert lines_of(broker, *consume, "--exit-at-end") == lines[3:]

    report(broker, "reset", group, "--topic", other, "--to-latest", "--execute")
    lines_of(broker, "group", "delete", group, "--topic", topic)
    assert column(broker, group, "topic") == [other]
    lines_of(broker, "group", "delete", group)
    assert "no consumer group" in refusal(broker, "group", "describe", group)


def test_reset_plans_what_kafkas_tool_does(broker, group):
    topic = broker.create_topic(partitions=2)
    fill(broker, topic, range(10))
    fill(broker, topic, range(4), partition=1)
    with broker.connect() as connection:
        admin.delete_records(connection, topic, 2)
    report(broker, "reset", group, "--topic", topic, "--to-offset", 3, "--execute")
    date = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(YESTERDAY // 1000 + 7))
    targets = "--to-earliest", "--to-latest", "--to-offset 7", "--shift-by -2", "--by-duration P3D"
    for target in [*targets, f"--to-datetime {date}"]:
        ours = report(broker, "reset", group, *target.split())["offsets"]
        arguments = f"--group {group} --reset-offsets --all-topics --dry-run {target}"
        printed = tool("kafka-consumer-groups", broker.bootstrap, arguments)
        theirs = sorted(re.findall(rf"{group} +{topic} +(\d+) +(\d+)", printed))
        assert [(str(it["partition"]), str(it["new_offset"])) for it in ours] == theirs, target


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_describe_agrees_with_kafkas_tool_and_live_members_are_spared(broker, group, protocol):
    topic, unread = broker.create_topic(), broker.create_topic()
    fill(broker, topic, range(5))
    both = ["--topic", topic, "--topic", unread]
    report(broker, "reset", group, *both, "--to-offset", 2, "--execute")
    settings = {"group.protocol": protocol, "enable.auto.commit": False}
    with (
        other_member(broker, group, [topic], settings),
        other_member(broker, group, [topic], settings),
    ):
        described = await_members(broker, group, [0, 1])
        assignor = {"classic": "range", "consumer": "uniform"}[protocol]
        assert (described["group"]["type"], described["group"]["assignor"]) == (protocol, assignor)
        names = "topic partition committed_offset end_offset lag_records member_id host client_id"
        theirs = kafkas_rows(broker, group, f"--describe --group {group}")
        assert rows(described["partitions"], names) == theirs
        theirs = kafkas_rows(broker, group, f"--describe --group {group} --members")
        assert rows(described["members"], "member_id host client_id partitions") == theirs
        [theirs] = kafkas_rows(broker, group, f"--describe --group {group} --state")
        assert rows([described["group"]], "assignor state members") == [theirs[-3:]]
        [[kind, state]] = kafkas_rows(broker, group, "--list --type --state")
        listed = [it for it in report(broker, "list")["groups"] if it["group"] == group]
        assert rows(listed, "type state members") == [[kind.lower(), state, "2"]]

        assert "live members" in refusal(broker, "group", "reset", group, "--to-latest")
        assert "live members" in refusal(broker, "group", "delete", group)
        done = run(command(broker, "group", "delete", group, *both), exit_code=1)
        assert f'subscribe to topic "{topic}"' in done.stderr.decode()
        assert f'for topic "{unread}"' in done.stdout.decode()
        assert column(broker, group, "topic") == [topic]


def test_mistakes_are_told_their_cause_and_change_nothing(broker, group):
    topic = broker.create_topic(partitions=2)
    report(broker, "reset", group, "--topic", f"{topic}:0", "--to-latest", "--execute")
    reset = ["group", "reset", group, "--execute", "--topic"]
    cases: list[tuple[list[str], str]] = [
        (["consume", topic, "--group", ""], "not empty"),
        (["consume", "absent", "--group", group], 'no topic "absent"'),
        (["group", "reset", "absent", "--to-latest"], 'no consumer group "absent"'),
        (["group", "delete", "absent\x1b"], r'no consumer group "absent\u{1b}"'),
        (
            ["group", "delete", group, "--topic", topic, "--topic", "zz"],
            'no offsets for topic "zz"',
        ),
        ([*reset, "absent", "--to-latest"], 'no topic "absent"'),
        ([*reset, f"{topic}:1,2", "--to-latest"], "no partition 2"),
        ([*reset, topic, "--shift-by", "1"], "no offset to shift"),
    ]
    for words, cause in cases:
        assert cause in refusal(broker, *words), words
    assert column(broker, group, "partition") == [0]
    with other_member(broker, group, [topic], {"partition.assignment.strategy": "roundrobin"}):
        await_members(broker, group, [2])
        assert "range assignor" in refusal(broker, "consume", topic, "--group", group)


def test_records_deleted_unread_stop_it_and_the_next_run_goes_on(broker, group):
    topic = broker.create_topic()
    # This is more than it fetches ahead.
    with broker.connect() as connection:
        for _ in range(40):
            large = encode_batch([Record(None, b"x" * 1_000_000)])
            assert api.produce(connection, topic, large).error == Error.NONE
    lines = fill(broker, topic, range(10))
    words = command(broker, "consume", topic, "--group", group, "--from-beginning")
    with running(words, stderr=subprocess.PIPE) as ours:
        # It now waits for the pipe.
        ours.stdout.raw.read(1)
        with broker.connect() as connection:
            admin.delete_records(connection, topic, 45)
        output, errors = ours.communicate(timeout=PATIENCE_SECONDS)
        printed = output.count(b"\n")
        assert ours.returncode == 1
        assert b"no longer has offset %d," % printed in errors
    assert column(broker, group, "lost_records") == [45 - printed]
    done = run([*words, "--exit-at-end"])
    assert done.stdout.decode().split() == lines[5:]
    assert b"no offset %d; going on from 45" % printed in done.stderr


def test_a_commit_past_the_end_has_no_lag_and_its_text_is_escaped(broker, group):
    topic, group, metadata = broker.create_topic(), f"{group}\x1b[2J", "größe\x9b\n"
    fill(broker, topic, range(3))
    report(broker, "reset", group, "--topic", topic, "--to-latest", "--execute")
    with broker.connect() as connection:
        errors = commit(connection, Identity(group), {(topic, 0): Committed(99, metadata)})
    assert errors == {(topic, 0): Error.NONE}
    [row] = report(broker, "describe", group)["partitions"]
    assert (row["committed_offset"], row["lag_records"], row["metadata"]) == (99, 0, metadata)
    for words in [["list"], ["describe", group], ["describe", group, "--json"]]:
        assert all(line.isprintable() for line in lines_of(broker, "group", *words))
    done = run(command(broker, "consume", topic, "--group", group, "--exit-at-end"))
    assert b"no offset 99; going on from 3" in done.stderr


def test_as_leader_it_assigns_other_topics_and_new_partitions(broker, group, tmp_path):
    topic, other = broker.create_topic(partitions=2), broker.create_topic(partitions=3)
    output = tmp_path / "out"
    words = command(broker, "consume", topic, "--group", group, "--from-beginning")
    with running(words, output) as ours:
        await_members(broker, group, [2])
        with other_member(broker, group, [topic, other]) as theirs:
            await_members(broker, group, [1, 4])
            lines_of(broker, "topic", "alter", topic, "--partitions", 4)
            await_members(broker, group, [2, 5])
            lines = [line for index in range(4) for line in fill(broker, topic, range(3), index)]
            wait_for("every line", lambda: len(theirs + output.read_text().split()) >= len(lines))
            assert sorted(theirs + output.read_text().split()) == lines
        stop(ours, signal.SIGINT)
    assert report(broker, "describe", group)["group"]["state"] == "Empty"


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_it_shares_a_group_that_the_java_client_began(broker, group, protocol, tmp_path):
    topic, outputs = broker.create_topic(partitions=2), [tmp_path / "java", tmp_path / "ours"]
    java = [*tool_command("kafka-console-consumer"), "--bootstrap-server", broker.bootstrap]
    java += ["--topic", topic, "--group", group, "--from-beginning"]
    words = command(broker, "consume", topic, "--group", group, "--from-beginning")
    with running([*java, "--command-property", f"group.protocol={protocol}"], outputs[0]):
        await_members(broker, group, [2])
        with running(words, outputs[1]) as ours:
            await_members(broker, group, [1, 1])
            shares = [fill(broker, topic, range(3), index) for index in range(2)]
            wait_for("both", lambda: sorted(it.read_text().split() for it in outputs) == shares)
            stop(ours)


def test_it_stays_in_while_its_group_changes_protocol_and_back(broker, group, tmp_path):
    topic, output = broker.create_topic(partitions=2), tmp_path / "out"
    words = command(broker, "consume", topic, "--group", group, "--from-beginning")
    with running(words, output) as ours:
        await_members(broker, group, [2])
        with other_member(broker, group, [topic], {"group.protocol": "consumer"}) as theirs:
            assert await_members(broker, group, [1, 1])["group"]["type"] == "consumer"
            lines = fill(broker, topic, range(3)) + fill(broker, topic, range(3), 1)
            wait_for("every line", lambda: len(theirs + output.read_text().split()) >= len(lines))
        assert await_members(broker, group, [2])["group"]["type"] == "classic"
        lines += fill(broker, topic, range(3, 6)) + fill(broker, topic, range(3, 6), 1)
        wait_for("the rest", lambda: len(theirs + output.read_text().split()) >= len(lines))
        stop(ours)
    assert sorted(theirs + output.read_text().split()) == sorted(lines)


def test_a_blocked_stdout_holds_up_no_rebalance_and_only_what_was_read_is_committed(broker, group):
    topic = broker.create_topic()
    lines = fill(broker, topic, range(30_000))
    with running(command(broker, "consume", topic, "--group", group, "--from-beginning")) as ours:
        await_members(broker, group, [1])
        with other_member(broker, group, [broker.create_topic()]):
            await_members(broker, group, [1, 1])
        await_members(broker, group, [1])
        taken = ours.stdout.read(100_000)
        stop(ours)
        printed = (taken + ours.stdout.read()).decode().splitlines()
    assert printed == lines[: len(printed)] != lines
    [committed] = column(broker, group, "committed_offset")
    assert 0 < committed <= taken.count(b"\n") + 1


def test_a_closed_pipe_ends_it_without_committing_the_rest(broker, group):
    topic = broker.create_topic()
    lines = fill(broker, topic, range(30_000))
    with running(command(broker, "consume", topic, "--group", group, "--from-beginning")) as ours:
        assert ours.stdout.readline().decode().strip() == lines[0]
        ours.stdout.close()
        assert ours.wait(PATIENCE_SECONDS) == 0
    assert column(broker, group, "committed_offset") == [1]
    assert report(broker, "describe", group)["members"] == []


@pytest.mark.parametrize("kind", [Kafka, Sapwood], ids=["kafka", "sapwood"])
def test_a_member_rides_out_a_restart(kind, group, tmp_path):
    with kind(tmp_path / "broker") as broker:
        topic, output = broker.create_topic(), tmp_path / "out"
        lines = fill(broker, topic, range(3))
        words = command(broker, "consume", topic, "--group", group, "--from-beginning")
        with running(words, output) as ours:
            wait_for("the first lines", lambda: output.read_text().split() == lines)
            broker.stop()
            broker.start()
            broker.await_topic(topic)
            lines += fill(broker, topic, range(3, 6))
            wait_for("the later lines", lambda: output.read_text().split() == lines)
            stop(ours)
        assert column(broker, group, "committed_offset") == [6]


def test_a_join_waits_for_a_member_that_has_died(broker, group, tmp_path):
    """Its session lasts longer than any other request is waited for."""
    topic = broker.create_topic()
    words = command(broker, "consume", topic, "--group", group)
    with running(words, tmp_path / "out"):
        await_members(broker, group, [1])
        wait_for("its start", lambda: column(broker, group, "committed_offset") == [0])
    lines = fill(broker, topic, range(3))
    assert run([*words, "--exit-at-end"], timeout=90).stdout.decode().split() == lines


def test_groups_are_found_on_each_of_two_kafka_nodes(tmp_path):
    settings = {"offsets.topic.num.partitions": 2}
    with Kafka(tmp_path / "first", settings) as first:
        with SecondNode(tmp_path / "second", first, settings) as second:
            lines_of(first, "topic", "create", "t", "--partitions", 2)
            # Their hashes are odd and even.
            for group in "ab":
                report(first, "reset", group, "--topic", "t", "--to-latest", "--execute")
                assert column(second, group, "lag_records") == [0, 0]
                assert lines_of(second, "consume", "t", "--group", group, "--exit-at-end") == []
            assert [it["group"] for it in report(second, "list")["groups"]] == ["a", "b"]
        done = subprocess.run(command(first, "group", "list", "--json"), capture_output=True)
        assert len(json.loads(done.stdout)["groups"]) == 1


def test_a_marker_that_is_deleted_unread_raises_no_alarm(sapwood, group):
    broker, topic = sapwood, sapwood.create_topic()
    with Transactor(broker, v2=False) as transactor:
        assert not transactor.init()
        transactor.send((topic, 0), b"read")
        assert not transactor.end(commits=True)
    lines_of(broker, "consume", topic, "--group", group, "--from-beginning", "--max-records", 1)
    wait_for("the marker", lambda: column(broker, group, "end_offset") == [2])
    # Where a client stands that commits the offset after the last record that it was given.
    report(broker, "reset", group, "--to-offset", 1, "--execute")
    assert column(broker, group, "committed_offset") == [1]
    with broker.connect() as connection:
        admin.delete_records(connection, topic, 2)
    fill(broker, topic, range(3))
    lost = "sapwood_consumergroup_lost_records_total"
    assert broker.metrics().value(lost, consumergroup=group, topic=topic) == 0

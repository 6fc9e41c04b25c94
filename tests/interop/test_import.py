"""`sapwood import` gives clients what Kafka gave them, and `sapwood export` gives it back."""

import re
import shlex
import shutil
import signal
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from harness import admin, api, filled_kafka, groups_offsets, moves
from harness.batches import Producer, encode_batch
from harness.clients import JAVA
from harness.damage import contents
from harness.errors import Error
from harness.filled_kafka import numbered_batch, write
from harness.groups_classic import Identity
from harness.kafka import Kafka
from harness.members import Member
from harness.moves import refusal, sapwood
from harness.paths import REPO, sapwood_binary
from harness.process import run, wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from harness.schemas import call
from harness.security import ANY_ACL, PASSWORD, guarded, say_password, stranger
from harness.small_disk import small_disk
from harness.tools import tool_command
from harness.transactions import Transactor

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only, pytest.mark.timeout(400)]

LOG_DIRS = ("data", "more-data")
GUARDS = {key: value for key, value in guarded([]).items() if "jaas" not in key}


def observe(broker):
    names = sorted(moves.topics(broker))
    logs = moves.logs(broker)
    with broker.connect() as connection:
        users = call(connection, "DescribeUserScramCredentials", 0, Users=None)["Results"]
        _, group_settings = admin.describe_configs(connection, (admin.GROUP, "consumer"))
        return {
            "group's timeout": group_settings["consumer.session.timeout.ms"].value,
            "cluster": call(connection, "Metadata", 12, Topics=[])["ClusterId"],
            "topics": {
                name: (it["TopicId"], len(it["Partitions"]))
                for name, it in moves.topics(broker).items()
            },
            "logs": logs,
            "settings": {name: moves.settings(broker, name) for name in names},
            "committed": moves.committed_records(broker, "transactions"),
            "offsets": [offsets_of(connection, it) for it in ("by-hand", "readers")],
            "users": {it["User"]: it["CredentialInfos"] for it in users},
            "acls": sorted(map(str, call(connection, "DescribeAcls", 3, **ANY_ACL)["Resources"])),
            "quotas": call(connection, "DescribeClientQuotas", 1)["Entries"],
            "epoch ends": [epoch_end(connection, it) for it in set(logs["codecs", 0].epochs)],
        }


def offsets_of(connection, group):
    def attempt():
        found = groups_offsets.fetch(connection, Identity(group))
        return found if found.error == Error.NONE else None

    return wait_for("the group's coordinator", attempt).partitions


def epoch_end(connection, epoch):
    topics = [{"Topic": "codecs", "Partitions": [{"LeaderEpoch": epoch, "CurrentLeaderEpoch": -1}]}]
    return call(connection, "OffsetForLeaderEpoch", 4, ReplicaId=-1, Topics=topics)["Topics"]


def leader_epochs(broker):
    topics = moves.topics(broker).items()
    return {
        (name, it["PartitionIndex"]): it["LeaderEpoch"]
        for name, topic in topics
        for it in topic["Partitions"]
    }


def member(broker, topic, group, home, protocol="classic"):
    command = [*JAVA.program, "group", broker.bootstrap, topic, group]
    return Member(command, {"group.protocol": protocol}, home / f"{group}.txt")


def keep(kafka, name):
    for it in LOG_DIRS:
        shutil.copytree(kafka.home / it, kafka.home.parent / name / it)
    return [kafka.home.parent / name / it for it in LOG_DIRS]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Kafka's directories after a kill and after a stop, and Java consumers that still run."""
    home = tmp_path_factory.mktemp("source")
    log_dirs = {"log.dirs": ",".join(str(home / "kafka" / it) for it in LOG_DIRS)}
    with ExitStack() as stack:
        kafka = stack.enter_context(Kafka(home / "kafka", filled_kafka.BROKER_SETTINGS | log_dirs))
        filled_kafka.create(kafka)
        filled_kafka.fill(kafka, range(4))
        reader = member(kafka, "codecs", "readers", home)
        stack.callback(reader.kill)
        read = sum(log.end for (name, _), log in moves.logs(kafka).items() if name == "codecs")
        wait_for("the group", lambda: len(reader.values) == read)
        reader.close()
        running = refusal("import", kafka.data_dir, "--data-dir", home / "never")
        kafka.stop()
        kafka.start()
        moves.logs(kafka)
        filled_kafka.fill(kafka, range(4, 8))
        retried_at = [write(kafka, "reborn", numbered_batch(it)) for it in range(3)][-1]
        transactor = stack.enter_context(Transactor(kafka, v2=True))
        assert transactor.init(timeout_ms=900_000) == Error.NONE
        transactor.send(("transactions", 0), b"still open")
        filled_kafka.settle(kafka)

        seen = {"killed": (observe(kafka), leader_epochs(kafka))}
        kafka.kill()
        dirs = {"killed": keep(kafka, "killed")}
        kafka.start()
        seen["clean"] = observe(kafka), leader_epochs(kafka)
        stayers = [member(kafka, "reborn", it, home, it) for it in ("classic", "consumer")]
        for stayer in stayers:
            stack.callback(stayer.kill)
        wait_for("the consumers that stay", lambda: all(len(it.values) == 3 for it in stayers))
        kafka.stop()
        dirs["clean"] = keep(kafka, "clean")
        yield SimpleNamespace(**locals())


def imported(source, stop, home, *flags, settings=None):
    broker = Sapwood(home, GUARDS | (settings or {}), protocols=["SASL_PLAINTEXT"])
    config = "--source-config", source.kafka.properties
    outcome = sapwood("import", *source.dirs[stop], "--data-dir", broker.data_dir, *config, *flags)
    assert sapwood("verify", broker.data_dir).report["summary"]["damaged_files"] == 0
    return broker, outcome


def check_same(found, expected):
    for topic, settings in found["settings"].items():
        assert settings == {key: expected["settings"][topic].get(key) for key in settings}, topic
    for part in expected.keys() - {"settings"}:
        assert found[part] == expected[part], part


@pytest.mark.parametrize("flags", [(), ("--link", "hard")], ids=["copied", "linked"])
@pytest.mark.parametrize("stop", ["clean", "killed"])
def test_everything_is_the_same_and_goes_on_from_there(source, stop, flags, tmp_path):
    before, (expected, epochs) = [contents(it) for it in source.dirs[stop]], source.seen[stop]
    hurried = {"log.retention.check.interval.ms": 50, "log.cleaner.backoff.ms": 50}
    broker, outcome = imported(source, stop, tmp_path, *flags, settings=hurried)
    assert (outcome.report["summary"]["linked_bytes"] > 0) == bool(flags)
    assert any(it.read_bytes() == b"\xff" * 8 for it in broker.data_dir.glob("*/*.gaps")) == bool(
        flags
    )
    assert ("preallocated-0 ends in" in outcome.notes) == (stop == "killed")
    assert len(set(expected["logs"]["codecs", 0].epochs)) > 1
    assert list(source.dirs[stop][0].glob("__cluster_metadata-0/*[1-9]*-*.checkpoint"))
    with broker:
        check_same(observe(broker), expected)
        assert all(epoch > epochs[key] for key, epoch in leader_epochs(broker).items())

        assert write(broker, "reborn", numbered_batch(2)) == source.retried_at
        assert write(broker, "reborn", numbered_batch(3)) == source.retried_at + 1
        source.transactor.broker = broker
        source.transactor.reconnect()
        identity = source.transactor.epoch
        assert source.transactor.end(commits=True) == Error.NONE
        source.transactor.epoch = identity
        assert (
            sum("still open" in it for it in moves.committed_records(broker, "transactions")) == 1
        )
        with stranger(broker) as alice:
            assert say_password(alice, "alice", PASSWORD)["ErrorCode"] == Error.NONE
            errors = [api.fetch(alice, it, 0).error for it in ("codecs", "compacted")]
        assert errors == [Error.NONE, Error.TOPIC_AUTHORIZATION_FAILED]

        # Whatever becomes of the segments, Kafka's files stay as they are.
        with broker.connect() as connection:
            for topic, edit in {
                "codecs": "cleanup.policy=compact",
                "trimmed": "retention.ms=1",
            }.items():
                edits = [(admin.SET, *it.split("=")) for it in (edit, "file.delete.delay.ms=0")]
                assert (
                    admin.edit_configs(connection, (admin.TOPIC, topic), *edits).error == Error.NONE
                )
            assert admin.delete_topics(connection, "transactions") == [Error.NONE]
        wait_for("compaction", lambda: broker.metrics().total("sapwood_compactions_total") >= 3)
        wait_for("the trash", lambda: not list(broker.data_dir.glob(".sapwood/trash/*")))
        broker.stop()
        assert "ERROR" not in broker.log()
    sapwood("verify", broker.data_dir)
    assert [contents(it) for it in source.dirs[stop]] == before


def test_groups_resume_and_kafka_then_serves_what_sapwood_went_on_to_write(source, tmp_path):
    broker, _ = imported(source, "clean", tmp_path / "sapwood")
    broker.take_port_of(source.kafka)
    with broker, ExitStack() as stack:
        write(broker, "reborn", encode_batch([Record(None, b"after the move")]))
        for stayer in source.stayers:
            wait_for("a consumer that stayed", lambda it=stayer: b"after the move" in it.values)
            # A classic leader rejoins by itself when the topic's metadata changes.
            assert stayer.name == "classic" or not stayer.revoked()
            stayer.close()
            assert stayer.values == [b"0", b"1", b"2", b"after the move"]

        reader = member(broker, "codecs", "readers", tmp_path)
        stack.callback(reader.kill)
        ends = [log.end for (name, _), log in moves.logs(broker).items() if name == "codecs"]
        wait_for("the group", lambda: len(reader.values) >= sum(ends) - source.read)
        reader.close()
        assert len(reader.values) == sum(ends) - source.read

        with Transactor(broker, v2=True, name=source.transactor.name) as successor:
            assert successor.init() == Error.NONE
        filled_kafka.fill(broker, range(8, 11))
        with broker.connect() as connection:
            assert admin.delete_topics(connection, "empty", "preallocated") == [Error.NONE] * 2
            offsets = {key: it.offset for key, it in offsets_of(connection, "readers").items()}
        committed = moves.committed_records(broker, "transactions")

        # Nothing may be compacted after it has been compared.
        kafka = Kafka(
            tmp_path / "kafka",
            {"log.cleaner.backoff.ms": 3_600_000, "offsets.topic.num.partitions": 1},
        )
        stack.enter_context(kafka)
        with_both, with_neither, with_kafka = the_way_back(tmp_path, broker, kafka)
        broker.stop()
        broker.settings["log.cleaner.enable"] = "false"
        broker.start()
        with_both()
        expected = moves.logs(broker)
        broker.stop()
        assert "Kafka is running" in refusal(
            "export", kafka.data_dir, "--data-dir", broker.data_dir
        )
        kafka.stop()
        with_neither()
        with_neither()
        kafka.start()
        found = moves.logs(kafka)
        with_kafka()

        assert {key: without_ids(it) for key, it in found.items()} == {
            key: without_ids(it) for key, it in expected.items()
        }
        assert moves.committed_records(kafka, "transactions") == committed
        assert moves.settings(kafka, "codecs")["retention.ms"] == str(720 * 3_600_000)
        with kafka.connect() as connection:
            assert groups_offsets.stored(connection, "readers") == offsets
        # A new producer may get the id of an old one, and is not taken for it even after a kill.
        kafka.kill()
        kafka.start()
        kafka.await_topic("reborn")
        again = encode_batch([Record(None, b"new")], producer=Producer(filled_kafka.PRODUCER, 0, 0))
        assert write(kafka, "reborn", again) == expected["reborn", 0].end
        reader = member(kafka, "codecs", "readers", tmp_path)
        stack.callback(reader.kill)
        unread = sum(log.end - offsets[key] for key, log in expected.items() if key[0] == "codecs")
        wait_for("the group", lambda: len(reader.values) >= unread)
        reader.close()
        assert len(reader.values) == unread
        kafka.stop()
        assert "has records" in refusal("export", kafka.data_dir, "--data-dir", broker.data_dir)
        broker.start()
        with broker.connect() as connection:
            assert not admin.edit_configs(
                connection, (admin.TOPIC, "trimmed"), (admin.SET, "retention.ms", -1)
            ).error
        broker.stop()
        assert "Kafka lacks trimmed" in refusal(
            "export", kafka.data_dir, "--data-dir", broker.data_dir
        )


def without_ids(log):
    """Less what an export changes: leader epochs, the top byte of a producer id, and so the CRC."""
    return log._replace(batches=[it[:13] + it[17:39] + it[40:] for it in log.batches], epochs=[])


def the_way_back(home, broker, kafka):
    """The manual's three scripts."""
    tools = home / "bin"
    tools.mkdir()
    (tools / "sapwood").symlink_to(sapwood_binary())
    for name in ("kafka-topics", "kafka-consumer-groups"):
        script = tools / f"{name}.sh"
        script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, tool_command(name)))} "$@"\n')
        script.chmod(0o755)
    names = {
        "SAPWOOD": broker.bootstrap,
        "KAFKA": kafka.bootstrap,
        "DATA_DIR": broker.data_dir,
        "LOG_DIR": kafka.data_dir,
    }
    start = f"PATH={tools}:$PATH; " + "".join(f"{key}={value}; " for key, value in names.items())
    section = (REPO / "docs/migration.md").read_text().split("## The way back")[1]
    return [
        lambda script=script: run(
            ["bash", "-eo", "pipefail", "-c", start + script], cwd=home, timeout=200
        )
        for script in re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    ]


def test_without_kafkas_file_nothing_can_expire(source, tmp_path):
    broker = Sapwood(tmp_path, {"log.retention.ms": 1, "log.retention.check.interval.ms": 10})
    notes = sapwood("import", *source.dirs["clean"], "--data-dir", broker.data_dir).notes
    assert re.search(
        "retention by time is off for codecs, compacted, empty, .*, transactions, trimmed;", notes
    )
    assert f"`sapwood topic alter trimmed --config retention.ms={9 * 24 * 3_600_000}`" in notes
    with broker:
        resumed = sapwood("retention", "resume", "--bootstrap", broker.bootstrap).report
        assert resumed["hold"]["reason"] == "import"
        canary = broker.create_topic()
        write(broker, canary, encode_batch([Record(None, b"expires")]))
        wait_for("retention", lambda: moves.logs(broker)[canary, 0].start == 1)
        found = moves.logs(broker)
        assert all(found[key] == log for key, log in source.seen["clean"][0]["logs"].items())
        assert moves.settings(broker, "trimmed")["retention.ms"] == "-1"
        with broker.connect() as connection:
            _, settings = admin.describe_configs(connection, (admin.BROKER, "1"))
        assert settings["offsets.retention.minutes"].value == str(2**31 - 1)


def test_a_dry_run_writes_nothing_and_an_import_that_was_killed_is_run_again(source, tmp_path):
    broker = Sapwood(tmp_path)
    command = ["import", *source.dirs["killed"], "--data-dir", broker.data_dir]
    planned = sapwood(*command, "--dry-run").report
    assert not broker.data_dir.exists()

    # Opening this blocks, so the import stands still in the middle.
    dirs = [shutil.copytree(it, tmp_path / f"kafka-{it.name}") for it in source.dirs["killed"]]
    (index, *_) = sorted(it for dir in dirs for it in dir.glob("codecs-0/*.index"))
    index.unlink()
    run(["mkfifo", index])
    stuck = [sapwood_binary(), "import", *dirs, "--data-dir", broker.data_dir, "--link", "hard"]
    with subprocess.Popen(stuck) as process:
        wait_for(
            "a segment", lambda: list(broker.data_dir.glob(".sapwood/incoming/codecs-0/*.log"))
        )
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "was not finished" in broker.failed_start()
    assert "was not finished" in refusal("verify", broker.data_dir)

    assert sapwood(*command).report == planned
    assert "is a data directory already" in refusal(*command)
    with broker:
        assert moves.logs(broker) == source.seen["killed"][0]["logs"]


def test_reflinks_share_their_blocks_where_the_filesystem_has_them(source, tmp_path):
    with small_disk(tmp_path, 320 << 20, xfs=True) as mount:
        dirs = [shutil.copytree(it, mount / it.name) for it in source.dirs["clean"]]
        broker = Sapwood(mount / "sapwood")
        sapwood("import", *dirs, "--data-dir", broker.data_dir, "--link", "reflink")
        first = min(broker.partition_dir("transactions").glob("*.log"))
        assert first.stat().st_nlink == 1
        assert b"shared" in run(["filefrag", "-v", first]).stdout
        with broker:
            assert moves.logs(broker) == source.seen["clean"][0]["logs"]
        elsewhere = refusal("import", *dirs, "--data-dir", tmp_path / "data", "--link", "reflink")
        assert "leave out --link" in elsewhere


def test_what_cannot_be_imported_whole_is_refused_by_name(source, tmp_path):
    first, second = (shutil.copytree(it, tmp_path / it.name) for it in source.dirs["clean"])
    target = "--data-dir", tmp_path / "sapwood"
    assert "Kafka is running on" in source.running
    assert re.search(r"lack .*codecs-\d.*log.dirs", refusal("import", first, *target))
    assert "metadata.log.dir" in refusal("import", second, *target)
    assert "meta.properties" in refusal("import", tmp_path, *target)
    assert "overlap" in refusal("import", first, second, "--data-dir", first / "inside")
    (tmp_path / "other").write_text("node.id=2\n")
    assert "is not node 1" in refusal(
        "import", first, second, *target, "--source-config", tmp_path / "other"
    )
    assert not (tmp_path / "sapwood").exists()

    before = contents(first)
    assert "`sapwood import`" in Sapwood(tmp_path).failed_start()
    assert contents(first) == before

    (log, lost, *_) = sorted(tmp_path.glob("*data/codecs-1/*.log"))
    lost.unlink()
    assert "give --source-config" in refusal("import", first, second, *target, "--dry-run")
    config = "--source-config", source.kafka.properties
    assert (
        "codecs-1 skips offsets"
        in sapwood("import", first, second, *target, *config, "--dry-run").notes
    )
    log.write_bytes(log.read_bytes()[:100] + b"!" + log.read_bytes()[101:])
    assert f'{log}" is damaged at byte 0' in refusal("import", first, second, *target)

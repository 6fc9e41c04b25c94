"""`sapwood backup` copies one instant of a broker that is under load, and only what is new."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pytest

from harness import admin, api, filled_kafka, groups_offsets, moves
from harness.background import Background
from harness.batches import encode_batch
from harness.damage import contents
from harness.errors import Error
from harness.filled_kafka import write
from harness.groups_classic import Identity
from harness.moves import refusal, sapwood
from harness.paths import sapwood_binary
from harness.process import wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from harness.schemas import call
from harness.security import ANY_ACL
from harness.small_disk import Squatter, small_disk
from harness.transactions import Transactor, read_with_kcat

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only, pytest.mark.timeout(300)]

BUSY = {
    "log.retention.check.interval.ms": 20,
    "log.cleaner.backoff.ms": 20,
    "log.segment.delete.delay.ms": 0,
    "offsets.topic.num.partitions": 3,
    "offsets.topic.segment.bytes": 4096,
    "transaction.state.log.num.partitions": 3,
    "transaction.state.log.segment.bytes": 4096,
}
TOPICS = {
    "kept": {"segment.bytes": 100_000},
    "expiring": {"segment.bytes": 10_000, "retention.bytes": 30_000},
    "compacted": {
        "segment.bytes": 5000,
        "cleanup.policy": "compact",
        "min.cleanable.dirty.ratio": 0,
    },
}
GUARDED = {k: v for k, v in filled_kafka.BROKER_SETTINGS.items() if k.startswith(("auth", "super"))}
KEYS = 20
PAIR = [("paired", 0), ("paired", 1)]


class Writer(Background):
    """Each record's value starts with its offset. Its group commits the log's end after each."""

    def __init__(self, broker, topic):
        super().__init__(pause_seconds=0)
        self.topic, self.acknowledged, self._connection = topic, 0, broker.connect()

    def _step(self):
        record = Record(b"%d" % (self.acknowledged % KEYS), b"%-500d" % self.acknowledged)
        produced = api.produce(self._connection, self.topic, encode_batch([record]))
        assert produced == (Error.NONE, self.acknowledged)
        offset = {(self.topic, 0): groups_offsets.Committed(self.acknowledged + 1)}
        errors = groups_offsets.commit(self._connection, Identity(self.topic), offset)
        assert not any(errors.values())
        self.acknowledged += 1

    def _finish(self, *, failed):
        self._connection.close()


class PairWriter(Background):
    """Each transaction writes its number to two partitions, and commits the next as an offset."""

    def __init__(self, broker):
        super().__init__(pause_seconds=0)
        self.acknowledged, self._transactor = 0, Transactor(broker, v2=True, name="pairer")
        assert self._transactor.init() == Error.NONE

    def _step(self):
        for partition in PAIR:
            self._transactor.send(partition, b"%d" % self.acknowledged)
        assert not self._transactor.commit(Identity("pairs"), PAIR[0], self.acknowledged + 1)
        assert self._transactor.end(commits=True) == Error.NONE
        self.acknowledged += 1

    def _finish(self, *, failed):
        self._transactor.__exit__()


def back_up(broker, target):
    return sapwood("backup", target, "--data-dir", broker.data_dir).report["summary"]


@contextmanager
def holding_a_snapshot(broker: Sapwood) -> Iterator[None]:
    """Asks the daemon for a snapshot as `sapwood backup` does, and keeps the connection open."""
    # The socket's own path may be too long for an address.
    directory = os.open(broker.data_dir / ".sapwood", os.O_PATH)
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
        connection.connect(f"/proc/self/fd/{directory}/backup.sock")
        os.close(directory)
        connection.sendall(b'"LinkSnapshot"\n')
        assert replies.readline() == b'"Accepted"\n'
        assert b"Linked" in replies.readline()
        yield


def restored(target, home, settings=None):
    """A broker on a copy of the backup, so that the next backup can go to the same place."""
    assert sapwood("verify", target).report["summary"]["damaged_files"] == 0
    broker = Sapwood(home, settings)
    shutil.copytree(target, broker.data_dir)
    return broker


def check_restored(broker, acknowledged):
    with Transactor(broker, v2=True, name="pairer") as successor:
        assert successor.init() == Error.NONE
    logs = moves.logs(broker)
    with broker.connect() as connection:
        offsets = {it: groups_offsets.stored(connection, it) for it in [*TOPICS, "pairs"]}
    for topic in TOPICS:
        log, lines = logs[topic, 0], read_with_kcat(broker, topic, "%o %s")
        found = [int(offset) for offset, value in map(str.split, lines) if offset == value]
        assert len(found) == len(lines)
        assert acknowledged[topic] <= offsets[topic][topic, 0] <= log.end
        if topic == "compacted":
            assert found[-KEYS:] == list(range(log.end - KEYS, log.end))
        else:
            assert found == list(range(log.start if topic == "expiring" else 0, log.end))
    count = offsets["pairs"][PAIR[0]]
    assert count >= acknowledged["pairs"]
    assert all(logs[it].stable == logs[it].end for it in PAIR)
    assert Counter(read_with_kcat(broker, "paired")) == {str(it): 2 for it in range(count)}


def test_backups_under_load_restore_with_nothing_acknowledged_missing(tmp_path, pytestconfig):
    target, rounds = tmp_path / "backup", 5 if pytestconfig.getoption("quick") else 40
    with Sapwood(tmp_path / "live", BUSY, shards=2) as broker, ExitStack() as load:
        for name, settings in TOPICS.items():
            broker.create_topic(settings, name=name)
        broker.create_topic(name="paired", partitions=2)
        with broker.connect() as connection:
            call(connection, "FindCoordinator", 1, Key="kept")
        writers = {name: load.enter_context(Writer(broker, name)) for name in TOPICS}
        writers["pairs"] = load.enter_context(PairWriter(broker))
        acknowledged, summaries = dict.fromkeys(writers, 0), []
        for number in range(rounds):
            wait_for(
                "more",
                lambda had=acknowledged: all(
                    it.acknowledged > had[name] + 30 for name, it in writers.items()
                ),
            )
            acknowledged = {name: it.acknowledged for name, it in writers.items()}
            summaries.append(back_up(broker, target))
            with restored(target, tmp_path / str(number)) as copy:
                check_restored(copy, acknowledged)
        load.close()
        assert {it["broker"] for it in summaries} == {"running"}
        assert summaries[-1]["copied_bytes"] < summaries[-1]["size_bytes"]
        metrics = broker.metrics()
        assert metrics.total("sapwood_compactions_total") > rounds
        assert moves.logs(broker)["expiring", 0].start > 0
        wait_for("the links to go", lambda: not list(broker.data_dir.glob(".sapwood/trash/*")))

        write(broker, "kept", encode_batch([Record(None, b"%d" % writers["kept"].acknowledged)]))
        acknowledged = {name: it.acknowledged for name, it in writers.items()}
        broker.kill()
        before = contents(broker.data_dir)
        assert back_up(broker, target)["broker"] == "stopped"
        assert contents(broker.data_dir) == before
    with restored(target, tmp_path / "after-a-kill") as copy:
        check_restored(copy, acknowledged)
        assert moves.logs(copy)["kept", 0].end == acknowledged["kept"] + 1


def test_a_later_backup_copies_only_what_is_new_and_has_all_the_rest(tmp_path):
    target, batch = tmp_path / "backup", encode_batch([Record(None, bytes(300_000))])
    with Sapwood(tmp_path / "live", GUARDED) as broker:
        filled_kafka.create(broker)
        broker.create_topic({"segment.bytes": 3_000_000}, name="large")
        for count in (25, 0, 1, 7):
            for _ in range(count):
                write(broker, "large", batch)
            assert back_up(broker, target)["copied_bytes"] == count * len(batch)
        with broker.connect() as connection:
            assert admin.delete_topics(connection, "empty", "codecs") == [Error.NONE] * 2
            wait_for("the name", lambda: api.create_topic(connection, "codecs") == Error.NONE)
            given_out = call(connection, "InitProducerId", 1, TransactionalId=None)["ProducerId"]
        expected = (
            moves.logs(broker),
            moves.topics(broker).keys(),
            moves.settings(broker, "compacted"),
        )
        broker.stop()
    min((target / "large-0").glob("*.log")).unlink()
    assert back_up(broker, target)["copied_bytes"] == 9 * len(batch)
    assert not (target / "empty-0").exists()
    with restored(target, tmp_path / "copy", GUARDED) as copy, copy.connect() as connection:
        assert (
            moves.logs(copy),
            moves.topics(copy).keys(),
            moves.settings(copy, "compacted"),
        ) == expected
        users = call(connection, "DescribeUserScramCredentials", 0, Users=None)["Results"]
        assert [it["User"] for it in users] == ["alice"]
        assert (
            call(connection, "InitProducerId", 1, TransactionalId=None)["ProducerId"]
            > given_out + 10**6
        )


def test_deleted_users_and_acls_are_named(tmp_path):
    command = "backup", tmp_path / "backup", "--data-dir"
    with Sapwood(tmp_path / "live", GUARDED) as broker, broker.connect() as connection:
        filled_kafka.create(broker)
        sapwood(*command, broker.data_dir)
        alice = [{"Name": "alice", "Mechanism": 2}]
        call(connection, "AlterUserScramCredentials", 0, Deletions=alice)
        call(connection, "DeleteAcls", 3, Filters=[ANY_ACL])
        dropped = sapwood(*command, broker.data_dir).report["dropped"]
    assert sorted((it["kind"], it["resource"]) for it in dropped) == [
        ("acl", "Allow User:alice from * to Read Prefixed Topic co"),
        ("acl", "Deny User:alice from * to All Literal Topic compacted"),
        ("user", "alice"),
    ]


def test_an_unfinished_backup_is_not_taken_for_one_and_spoils_none(tmp_path):
    batch = encode_batch([Record(None, bytes(500_000))])
    with Sapwood(tmp_path / "live") as broker, small_disk(tmp_path, 64 << 20) as mount:
        broker.create_topic({"segment.bytes": 4_000_000}, name="large")
        command = "backup", mount, "--data-dir", broker.data_dir

        def run_out_of_room():
            for _ in range(10):
                write(broker, "large", batch)
            (mount / "lost+found/room").write_bytes(bytes(3_000_000))
            with Squatter(mount / "lost+found") as squatter:
                squatter.await_full()
            (mount / "lost+found/room").unlink()
            assert "free some space" in refusal(*command)
            squatter.leave()

        run_out_of_room()
        assert "was not finished" in refusal("verify", mount)
        assert "was not finished" in refusal(
            "serve", "--data-dir", mount, "--listen", "127.0.0.1:0"
        )
        sapwood(*command)
        expected = moves.logs(broker)
        run_out_of_room()
        with restored(mount, tmp_path / "first") as copy:
            assert moves.logs(copy) == expected

        # Wherever a kill comes, it is the one backup or the other.
        for number in itertools.count():
            with subprocess.Popen(
                [sapwood_binary(), *command], stdout=subprocess.DEVNULL
            ) as process:
                try:
                    process.wait(0.03 * number)
                except subprocess.TimeoutExpired:
                    process.kill()
            copy = Sapwood(tmp_path / f"killed-{number}")
            shutil.copytree(mount, copy.data_dir)
            with copy:
                assert moves.logs(copy) in (expected, moves.logs(broker))
            if process.returncode != -signal.SIGKILL:
                break
        assert process.returncode == 0


def test_a_target_that_has_anything_of_its_own_is_refused(tmp_path):
    with Sapwood(tmp_path / "one") as one, Sapwood(tmp_path / "other") as other:
        write(one, one.create_topic(name="t"), encode_batch([Record(None, b"value")]))
        copy = Sapwood(tmp_path / "copy")
        back_up(one, copy.data_dir)
        source = "--data-dir", one.data_dir
        assert "another broker" in refusal("backup", copy.data_dir, "--data-dir", other.data_dir)
        assert "goes in --data-dir" in refusal("backup", other.data_dir, *source)
        assert "has other things in it" in refusal("backup", other.home, *source)
        assert "overlap" in refusal("backup", one.data_dir / "inside", *source)
        assert "not a data directory" in refusal("backup", tmp_path / "new", "--data-dir", tmp_path)
        assert "move its contents up" in refusal(
            "serve", "--data-dir", copy.home, "--listen", "127.0.0.1:0"
        )
        write(one, "t", encode_batch([Record(None, b"later")]))
        one.data_dir.chmod(0o750)
        back_up(one, tmp_path / "later/backup")
        assert not any(it.stat().st_mode & 0o007 for it in (tmp_path / "later").rglob("*"))
        assert "is ahead" in refusal(
            "backup", tmp_path / "later/backup", "--data-dir", copy.data_dir
        )
        with copy:
            copy.stop()
        assert "has been served" in refusal("backup", copy.data_dir, *source)
        with holding_a_snapshot(one):
            assert "another backup" in refusal("backup", tmp_path / "new", *source)
        assert "was not finished" in refusal("verify", tmp_path / "new")
        one.stop()
    log = one.partition_dir("t") / "00000000000000000000.log"
    sound = log.read_bytes()
    for position in (15, 70):
        log.write_bytes(sound[:position] + b"!" + sound[position + 1 :])
        assert f'{log}" is damaged at byte 0' in refusal("backup", tmp_path / "new", *source)

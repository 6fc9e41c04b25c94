"""Writes a small data directory with every kind of record in it, for later releases to open."""

import argparse
import json
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import admin, groups_offsets, moves, stored
from harness.batches import HOUR_MS, YESTERDAY, encode_batch
from harness.broker import Broker
from harness.compression import CODECS
from harness.errors import Error
from harness.filled_kafka import write
from harness.groups_classic import Identity
from harness.kafka import Kafka
from harness.paths import sapwood_binary
from harness.process import run, wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from harness.schemas import call
from harness.security import ANY_ACL, Acl, Kind, Operation, grant
from harness.transactions import Transactor

FOR_GOOD = {
    "transactional.id.expiration.ms": 2**31 - 1,
    "log.retention.ms": -1,
    "offsets.retention.minutes": 2**31 - 1,
}
SMALL = stored.SETTINGS | {
    "log.cleaner.enable": "true",
    "log.cleaner.backoff.ms": 10,
    "sapwood.journal.bytes": 1 << 20,
    "sapwood.disk.ballast.bytes": 0,
    "sapwood.planner.window.ms": 100,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
}


def put(
    broker: Broker, topic: str, key: str, value: str | None, hour: int = 0, codec: str = "none"
) -> None:
    record = Record(key.encode(), value.encode() if value else None, (("header", b"1"),))
    write(broker, topic, encode_batch([record], [YESTERDAY + hour * (HOUR_MS + 1)], codec=codec))


def import_two_epochs(home: Path, data_dir: Path) -> None:
    with Kafka(home, FOR_GOOD) as kafka:
        kafka.create_topic({"segment.ms": HOUR_MS}, name="imported")
        put(kafka, "imported", "first", "epoch")
        kafka.stop()
        kafka.start()
        kafka.await_topic("imported")
        put(kafka, "imported", "second", "epoch", hour=1)
        kafka.stop()
    config = "--source-config", kafka.properties
    moves.sapwood("import", kafka.data_dir, "--data-dir", data_dir, *config, "--link", "hard")


def change_the_catalog(broker: Broker) -> None:
    for name in ("alice", "bob"):
        flags = "--bootstrap", broker.bootstrap, "--password-stdin"
        run([sapwood_binary(), "user", "add", name, *flags], b"a password")
    grant(broker, *(Acl(it, Operation.READ, Kind.TOPIC, "codecs") for it in ("alice", "bob")))
    broker.create_topic(name="deleted")
    put(broker, "deleted", "is", "gone")
    with broker.connect() as connection:
        call(connection, "DeleteAcls", 3, Filters=[ANY_ACL | {"PrincipalFilter": "User:bob"}])
        entity, quota = (
            [{"EntityType": "user", "EntityName": "alice"}],
            [{"Key": "consumer_byte_rate", "Value": 1e6}],
        )
        call(connection, "AlterClientQuotas", 1, Entries=[{"Entity": entity, "Ops": quota}])
        assert admin.delete_topics(connection, "deleted") == [Error.NONE]
        assert not admin.create_partitions(connection, "codecs", 2).error
        assert admin.delete_records(connection, "codecs", 1) == (Error.NONE, 1)
        for resource, key, value in [
            ((admin.TOPIC, "compacted"), "cleanup.policy", "compact"),
            ((admin.BROKER, ""), "message.max.bytes", 2_000_000),
            ((admin.GROUP, "modern"), "consumer.session.timeout.ms", 50_000),
        ]:
            assert not admin.edit_configs(connection, resource, (admin.SET, key, value)).error


def form_groups(broker: Broker) -> None:
    with Transactor(broker, v2=True, name="t") as transactor:
        assert transactor.init() == Error.NONE
        for commits in (False, True):
            transactor.send(("codecs", 1), b"committed" if commits else b"aborted")
            assert not transactor.commit(Identity("by-transaction"), ("codecs", 1), 2 + commits)
            assert not transactor.end(commits=commits)
    with broker.connect() as connection:
        joined = call(
            connection,
            "JoinGroup",
            3,
            GroupId="classic",
            SessionTimeoutMs=1_800_000,
            RebalanceTimeoutMs=1000,
            ProtocolType="other",
            Protocols=[{"Name": "p", "Metadata": b"m"}],
        )
        who = Identity("classic", joined["MemberId"], joined["GenerationId"])
        given = [{"MemberId": who.member, "Assignment": b"a"}]
        call(
            connection,
            "SyncGroup",
            2,
            GroupId="classic",
            GenerationId=who.generation,
            MemberId=who.member,
            Assignments=given,
        )
        beat = call(
            connection,
            "ConsumerGroupHeartbeat",
            1,
            GroupId="modern",
            MemberId="member",
            RebalanceTimeoutMs=1000,
            SubscribedTopicNames=["backlog"],
            TopicPartitions=[],
        )
        expiring = {("codecs", 0): groups_offsets.Committed(2, "with a time of its own")}
        groups_offsets.commit(connection, who, expiring, retention_ms=1 << 60, version=4)
        # Works off a backlog, so that the planner measures it.
        who = Identity("modern", "member", beat["MemberEpoch"])
        for offset in range(1, 40):
            errors = groups_offsets.commit(
                connection, who, {("backlog", 0): groups_offsets.Committed(offset * 5)}
            )
            assert not any(errors.values())
            time.sleep(0.1)


def live(broker: Sapwood, home: Path) -> None:
    """Leaves the directory as a kill does."""
    with broker:
        for name, hourly in {
            "codecs": 1,
            "compacted": 1,
            "held": 0,
            "absent": 0,
            "backlog": 0,
        }.items():
            broker.create_topic(
                {"segment.ms": HOUR_MS, "index.interval.bytes": 0} if hourly else {}, name=name
            )
        for number, codec in enumerate(CODECS):
            put(broker, "codecs", codec, "value " * 9, hour=number // 2, codec=codec)
        for hour, (key, value) in enumerate(
            [("a", "1"), ("b", "1"), ("c", "1"), ("a", None), ("d", "1")]
        ):
            put(broker, "compacted", key, value, hour=hour)
        put(broker, "absent", "was", "away")
        write(broker, "backlog", encode_batch([Record(None, b"")] * 3000, codec="zstd"))
        broker.stop()
        moves.sapwood("backup", home / "backup", "--data-dir", broker.data_dir)
        shutil.rmtree(broker.data_dir)
        (home / "backup").rename(broker.data_dir)

        # A checkpoint keeps the ending and the journal's entries of a partition that is missing.
        broker.partition_dir("absent").rename(home / "absent-0")
        broker.start()
        run([sapwood_binary(), "retention", "resume", "--bootstrap", broker.bootstrap])
        put(broker, "held", "only in", "the checkpoint")
        broker.kill()
        broker.partition_dir("held").rename(home / "held-0")
        min(broker.partition_dir("codecs").glob("*.index")).unlink()
        broker.start()
        change_the_catalog(broker)
        wait_for("compaction", lambda: broker.metrics().total("sapwood_compactions_total"))
        form_groups(broker)
        put(broker, "imported", "only in", "the journal", hour=1)
        broker.kill()
    for name in ("absent-0", "held-0"):
        (home / name).rename(broker.data_dir / name)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/interop/run fixture", description=__doc__)
    parser.add_argument(
        "directory", type=Path, help="an absolute path, such as .../tests/data/releases/0.1"
    )
    directory = parser.parse_args().directory
    with TemporaryDirectory() as scratch:
        home = Path(scratch)
        broker = Sapwood(home / "sapwood", SMALL, shards=1)
        import_two_epochs(home / "kafka", broker.data_dir)
        live(broker, home)
        left_out = shutil.ignore_patterns("*lock", "*.sock")
        shutil.copytree(broker.data_dir, directory / "data", ignore=left_out)
        broker.settings = dict(stored.SETTINGS)
        with broker:
            (directory / "contents.json").write_text(
                json.dumps(stored.describe(broker), indent=1) + "\n"
            )


if __name__ == "__main__":
    main()

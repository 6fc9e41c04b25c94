"""A Kafka with some of everything that an import must carry over."""

import hashlib
import itertools
import random
from collections.abc import Sequence
from functools import partial

from harness import admin, api, groups_offsets
from harness.batches import HOUR_MS, YESTERDAY, Producer, encode_batch
from harness.broker import Broker
from harness.compression import CODECS
from harness.errors import Error
from harness.groups_classic import Identity
from harness.process import wait_for
from harness.records import Record
from harness.schemas import call
from harness.security import DENY, PASSWORD, PREFIXED, Acl, Kind, Operation, grant
from harness.transactions import Transactor

BROKER_SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    "log.retention.hours": 720,
    "offsets.topic.num.partitions": 7,
    "transaction.state.log.num.partitions": 3,
    "log.cleaner.backoff.ms": 100,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    # So that a kill finds the log starts written, and the metadata log has a snapshot.
    "log.flush.start.offset.checkpoint.interval.ms": 100,
    "log.flush.offset.checkpoint.interval.ms": 100,
    "log.initial.task.delay.ms": 100,
    "log.retention.check.interval.ms": 100,
    "metadata.log.max.record.bytes.between.snapshots": 3000,
    "group.initial.rebalance.delay.ms": 0,
}
# An hour of record time is a segment.
HOURLY = {"segment.ms": HOUR_MS}
TOPICS: dict[str, tuple[int, dict[str, object]]] = {
    "codecs": (3, HOURLY | {"index.interval.bytes": 500, "max.message.bytes": 2_000_000}),
    "compacted": (1, HOURLY | {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0.01}),
    "trimmed": (2, HOURLY | {"retention.ms": 9 * 24 * HOUR_MS}),
    "transactions": (1, {"segment.bytes": 1 << 20}),
    "preallocated": (1, {"preallocate": "true", "segment.bytes": 1 << 20}),
    "empty": (1, {}),
}
PRODUCER = 5000


def write(broker: Broker, topic: str, batch: bytes, partition: int = 0) -> int:
    with broker.connect() as connection:
        produced = api.produce(connection, topic, batch, partition=partition)
    assert produced.error == Error.NONE
    return produced.offset


def numbered_batch(sequence: int) -> bytes:
    """Its time is recent, so that its producer is remembered."""
    producer, time = Producer(PRODUCER, 0, sequence), YESTERDAY + 23 * HOUR_MS
    return encode_batch([Record(b"numbered", b"%d" % sequence)], [time], producer=producer)


def create(kafka: Broker) -> None:
    for name in ("reborn", "deleted"):
        kafka.create_topic({"retention.ms": 30 * HOUR_MS}, name=name)
        write(kafka, name, encode_batch([Record(None, b"must not come back")]))
    with kafka.connect() as connection:
        assert admin.delete_topics(connection, "reborn", "deleted") == [Error.NONE] * 2
        wait_for("the name", lambda: api.create_topic(connection, "reborn") == Error.NONE)
        for name, (partitions, settings) in TOPICS.items():
            kafka.create_topic(settings, name=name, partitions=partitions)
        edits = [
            ((admin.BROKER, ""), (admin.SET, "log.cleaner.delete.retention.ms", 5 * 24 * HOUR_MS)),
            ((admin.GROUP, "consumer"), (admin.SET, "consumer.session.timeout.ms", 55_000)),
            ((admin.TOPIC, "empty"), (admin.SET, "compression.type", "zstd")),
            ((admin.TOPIC, "codecs"), (admin.DELETE, "max.message.bytes", None)),
        ]
        for resource, edit in edits:
            assert admin.edit_configs(connection, resource, edit).error == Error.NONE
        salted = hashlib.pbkdf2_hmac("sha512", PASSWORD.encode(), b"salt", 4096)
        user = {"Mechanism": 2, "Iterations": 4096, "Salt": b"salt", "SaltedPassword": salted}
        users = [user | {"Name": name} for name in ("alice", "gone")]
        call(connection, "AlterUserScramCredentials", 0, Upsertions=users)
        gone = [{"Name": "gone", "Mechanism": 2}]
        call(connection, "AlterUserScramCredentials", 0, Deletions=gone)
        entity = [{"EntityType": "user", "EntityName": "alice"}]
        quota = [{"Key": "producer_byte_rate", "Value": 5e6}]
        call(connection, "AlterClientQuotas", 1, Entries=[{"Entity": entity, "Ops": quota}])
    grant(
        kafka,
        Acl("alice", Operation.READ, Kind.TOPIC, "co", PREFIXED),
        Acl("alice", Operation.ALL, Kind.TOPIC, "compacted", permission=DENY),
    )


def fill(broker: Broker, hours: Sequence[int], *, v2: bool = True) -> None:
    """Each call has later `hours` than the last."""
    rng, codecs = random.Random(hours[0]), itertools.cycle(CODECS)
    for hour, step in itertools.product(hours, range(6)):
        time = YESTERDAY + hour * (HOUR_MS + 1000) + step * 60_000
        for topic, partition in [("codecs", step % 3), ("compacted", 0), ("trimmed", step % 2)]:
            records = [
                Record(b"key %d" % rng.randrange(30), rng.choice([None, *[b"value" * 90] * 9]))
                for _ in range(rng.randint(1, 9))
            ]
            times = [time - rng.randrange(1000) for _ in records]
            write(broker, topic, encode_batch(records, times, codec=next(codecs)), partition)
    for _ in range(2):
        write(broker, "preallocated", encode_batch([Record(None, b"before the zeros" * 40_000)]))
    with Transactor(broker, v2=v2) as one, Transactor(broker, v2=False) as other:
        assert (one.init(), other.init()) == (Error.NONE, Error.NONE)
        # They overlap, and span segments.
        for commits in (False, True, False, True):
            for transactor in (one, other, one):
                transactor.send(("transactions", 0), b"%d" % commits * 150_000)
            assert one.end(commits=commits) == other.end(commits=not commits) == Error.NONE


def settle(kafka: Broker) -> None:
    """Deletes some records, commits an offset, and waits until Kafka has nothing left to do."""
    with kafka.connect() as connection:
        start = api.list_offset(connection, "trimmed", YESTERDAY + HOUR_MS + 100_000).offset + 1
        end = api.list_offset(connection, "trimmed", api.LATEST, partition=1).offset
        for partition, offset in enumerate([start, end]):
            deleted = admin.delete_records(connection, "trimmed", offset, partition=partition)
            assert deleted == (Error.NONE, offset)
        call(connection, "FindCoordinator", 1, Key="by-hand")
        commit = {("codecs", 1): groups_offsets.Committed(3, "a note")}
        wait_for(
            "a commit",
            lambda: (
                not any(groups_offsets.commit(connection, Identity("by-hand"), commit).values())
            ),
        )

    def is_recorded(file: str, line: str) -> bool:
        return any(line in it.read_text().splitlines() for it in kafka.home.glob(f"*/{file}"))

    active = max(int(it.stem) for it in kafka.home.glob("*/compacted-0/*.log"))
    wait_for(
        "compaction", lambda: is_recorded("cleaner-offset-checkpoint", f"compacted 0 {active}")
    )
    # Until then, Kafka finds no record at a time that lies in this segment.
    wait_for("a deleted segment", lambda: list(kafka.home.glob("*/trimmed-0/*.log.deleted")))
    for partition, offset in enumerate([start, end]):
        line = f"trimmed {partition} {offset}"
        wait_for("the log start", partial(is_recorded, "log-start-offset-checkpoint", line))

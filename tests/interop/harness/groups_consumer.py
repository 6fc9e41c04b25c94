"""The requests of KIP-848's consumer groups, and the bytes that classic consumers exchange."""

from collections.abc import Collection, Mapping
from typing import NamedTuple
from uuid import UUID

from harness.encoding import Reader, Writer
from harness.errors import Error
from harness.groups_classic import Identity
from harness.groups_offsets import Partition, write_partitions
from harness.wire import Connection

_HEARTBEAT, _DESCRIBE = 68, 69

# What a heartbeat takes in place of an epoch.
JOIN, LEAVE, PAUSE = 0, -1, -2
# A described member's protocol.
UNKNOWN, CLASSIC, CONSUMER = -1, 0, 1

ById = Mapping[UUID, Collection[int]]


class Beat(NamedTuple):
    error: Error
    message: str | None
    member: str | None
    epoch: int
    interval_ms: int
    assignment: ById | None


class DescribedConsumer(NamedTuple):
    instance: str | None
    rack: str | None
    epoch: int
    client_id: str
    host: str
    topics: list[str]
    pattern: str | None
    assignment: set[Partition]
    target: set[Partition]
    type: int


class DescribedConsumers(NamedTuple):
    error: Error
    message: str | None
    group: str
    state: str
    epoch: int
    assignment_epoch: int
    assignor: str
    members: dict[str, DescribedConsumer]
    operations: int


def heartbeat(
    connection: Connection,
    who: Identity,
    *,
    rack: str | None = None,
    rebalance_ms: int = -1,
    topics: Collection[str] | None = None,
    pattern: str | None = None,
    assignor: str | None = None,
    owned: ById | None = None,
    version: int = 1,
) -> Beat:
    """Each default means "unchanged"."""
    request = Writer(flexible=True)
    request.string(who.group)
    request.string(who.member)
    request.ints("i", who.generation)
    request.string(who.instance)
    request.string(rack)
    request.ints("i", rebalance_ms)
    request.strings(topics)
    if version >= 1:
        request.string(pattern)
    request.string(assignor)
    request.count(-1 if owned is None else len(owned))
    for topic_id, indexes in (owned or {}).items():
        request.data += topic_id.bytes
        request.numbers(indexes)
        request.end()
    request.end()

    response = connection.call(_HEARTBEAT, version, request)
    _, error = response.ints("ih")
    message, member = response.nullable_text(), response.nullable_text()
    epoch, interval_ms, presence = response.ints("iib")
    assignment = None
    if presence >= 0:
        assignment = dict(
            response.structures(lambda: (UUID(bytes=response.take(16)), set(response.numbers())))
        )
        response.skip_tagged_fields()
    response.finish()
    return Beat(Error(error), message, member, epoch, interval_ms, assignment)


def describe(
    connection: Connection, group: str, *, operations: bool = False, version: int = 1
) -> DescribedConsumers:
    request = Writer(flexible=True)
    request.strings([group])
    request.ints("?", operations)
    request.end()

    response = connection.call(_DESCRIBE, version, request)
    response.ints("i")  # throttle time
    (described,) = response.structures(
        lambda: DescribedConsumers(
            error=Error(response.ints("h")[0]),
            message=response.nullable_text(),
            group=response.text(),
            state=response.text(),
            epoch=response.ints("i")[0],
            assignment_epoch=response.ints("i")[0],
            assignor=response.text(),
            members=dict(response.structures(lambda: _member(response, version))),
            operations=response.ints("i")[0],
        )
    )
    response.finish()
    return described


def _member(response: Reader, version: int) -> tuple[str, DescribedConsumer]:
    return response.text(), DescribedConsumer(
        instance=response.nullable_text(),
        rack=response.nullable_text(),
        epoch=response.ints("i")[0],
        client_id=response.text(),
        host=response.text(),
        topics=sorted(response.text() for _ in range(response.count())),
        pattern=response.nullable_text(),
        assignment=_described_partitions(response),
        target=_described_partitions(response),
        type=response.ints("b")[0] if version >= 1 else UNKNOWN,
    )


def _described_partitions(response: Reader) -> set[Partition]:
    topics = response.structures(lambda: (response.take(16), response.text(), response.numbers()))
    response.skip_tagged_fields()
    return {(name, index) for _, name, indexes in topics for index in indexes}


def encode_subscription(
    topics: Collection[str], owned: Collection[Partition] = (), generation: int = -1
) -> bytes:
    """A classic consumer's metadata in JoinGroup."""
    subscription = Writer()
    subscription.ints("h", 3)  # version
    subscription.strings(topics)
    subscription.count(-1)  # user data
    write_partitions(subscription, owned)
    subscription.ints("i", generation)
    subscription.string(None)  # rack
    return bytes(subscription.data)


def encode_assignment(partitions: Collection[Partition]) -> bytes:
    """A classic consumer's assignment in SyncGroup."""
    assignment = Writer()
    assignment.ints("h", 3)  # version
    write_partitions(assignment, partitions)
    assignment.count(-1)  # user data
    return bytes(assignment.data)


def decode_assignment(data: bytes) -> set[Partition]:
    assignment = Reader(data)
    assignment.ints("h")  # version
    topics = assignment.structures(lambda: (assignment.text(), assignment.numbers()))
    assignment.blob()  # user data
    assignment.finish()
    return {(name, index) for name, indexes in topics for index in indexes}

"""Single-partition requests, for what no real client would send or would show."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from uuid import UUID

from harness.encoding import Writer
from harness.errors import Error
from harness.wire import Connection, frame

_PRODUCE, _FETCH, _LIST_OFFSETS, _METADATA, _CREATE_TOPICS = 0, 1, 2, 3, 19
_TIMEOUT_MS = 30_000
_NOT_A_REPLICA = -1

# What ListOffsets takes in place of a time.
LATEST, EARLIEST, MAX_TIMESTAMP, EARLIEST_LOCAL, LATEST_TIERED = -1, -2, -3, -4, -5


class Produced(NamedTuple):
    error: Error
    offset: int


class Fetched(NamedTuple):
    error: Error
    high_watermark: int
    batches: bytes | None


class Stable(NamedTuple):
    """What a fetch of committed records gives. `aborted` has producer ids and first offsets."""

    high_watermark: int
    last_stable_offset: int
    aborted: list[tuple[int, ...]]
    batches: bytes


class Listed(NamedTuple):
    error: Error
    timestamp: int
    offset: int
    leader_epoch: int


def produce(
    connection: Connection,
    topic: str,
    batch: bytes,
    *,
    partition: int = 0,
    acks: int = -1,
    version: int = 9,
    transactional_id: str | None = None,
) -> Produced:
    request = _produce_request(topic, batch, partition, acks, version, transactional_id)
    response = connection.call(_PRODUCE, version, request)
    response.only_element()
    response.string()
    response.only_element()
    _, error, offset = response.ints("ihq")
    return Produced(Error(error), offset)


def fetch(
    connection: Connection,
    topic: str | UUID,
    offset: int,
    *,
    partition: int = 0,
    max_bytes: int = 1 << 20,
    leader_epoch: int = -1,
    session: tuple[int, int] = (0, -1),
) -> Fetched:
    """Does not wait. Uses version 12 for a topic's name, and 13 for its id."""
    by_id = isinstance(topic, UUID)
    request = _fetch_request(topic, offset, partition, max_bytes, leader_epoch, session)
    response = connection.call(_FETCH, 13 if by_id else 12, request)
    _, error, _ = response.ints("ihi")
    if error:
        return Fetched(Error(error), -1, b"")
    response.only_element()
    _ = response.take(16) if by_id else response.string()
    response.only_element()
    _, error, high_watermark, _, _ = response.ints("ihqqq")
    assert response.count() <= 0, "unexpected aborted transactions"
    response.ints("i")  # preferred replica
    return Fetched(Error(error), high_watermark, response.blob())


def fetch_committed(
    connection: Connection, topic: str, offset: int, *, partition: int = 0
) -> Stable:
    request = _fetch_request(topic, offset, partition, 1 << 20, -1, (0, -1), committed=True)
    response = connection.call(_FETCH, 12, request)
    response.ints("ihi")
    response.only_element()
    response.string()
    response.only_element()
    _, error, high_watermark, last_stable_offset, _ = response.ints("ihqqq")
    assert error == Error.NONE
    aborted = response.structures(lambda: response.ints("qq"))
    response.ints("i")  # preferred replica
    return Stable(high_watermark, last_stable_offset, aborted, response.blob() or b"")


def list_offset(
    connection: Connection,
    topic: str,
    time: int,
    *,
    partition: int = 0,
    leader_epoch: int = -1,
    committed: bool = False,
) -> Listed:
    request = Writer(flexible=True)
    request.ints("ib", _NOT_A_REPLICA, committed)
    _one_partition(request, topic, partition)
    request.ints("iq", leader_epoch, time)
    request.end(3)

    response = connection.call(_LIST_OFFSETS, 9, request)
    response.ints("i")  # throttle time
    response.only_element()
    response.string()
    response.only_element()
    _, error, timestamp, offset, epoch = response.ints("ihqqi")
    return Listed(Error(error), timestamp, offset, epoch)


def create_topic(
    connection: Connection,
    name: str,
    *,
    partitions: int = -1,
    replicas: int = -1,
    assignment: Mapping[int, Sequence[int]] | None = None,
    configs: Mapping[str, object] | None = None,
    validate_only: bool = False,
) -> Error:
    request = Writer()
    request.count(1)
    request.string(name)
    request.ints("ih", partitions, replicas)
    request.count(len(assignment or {}))
    for partition, nodes in (assignment or {}).items():
        request.ints(f"ii{len(nodes)}i", partition, len(nodes), *nodes)
    request.count(len(configs or {}))
    for key, value in (configs or {}).items():
        request.string(key)
        request.string(None if value is None else str(value))
    request.ints("i?", _TIMEOUT_MS, validate_only)

    response = connection.call(_CREATE_TOPICS, 4, request)
    response.ints("i")  # throttle time
    response.only_element()
    response.string()
    return Error(response.ints("h")[0])


def broker_count(connection: Connection) -> int:
    request = Writer()
    request.count(0)  # no topics
    return connection.call(_METADATA, 1, request).count()


def produce_frame(topic: str, batch: bytes, *, partition: int = 0) -> bytes:
    """For a client that will not read the answer."""
    return frame(_PRODUCE, 9, _produce_request(topic, batch, partition, -1, 9))


def fetch_frame(topic: str, offset: int, *, partition: int = 0, max_bytes: int = 1 << 20) -> bytes:
    """Likewise."""
    return frame(_FETCH, 12, _fetch_request(topic, offset, partition, max_bytes, -1, (0, -1)))


def _produce_request(
    topic: str,
    batch: bytes,
    partition: int,
    acks: int,
    version: int,
    transactional_id: str | None = None,
) -> Writer:
    request = Writer(flexible=version >= 9)
    request.string(transactional_id)
    request.ints("hi", acks, _TIMEOUT_MS)
    _one_partition(request, topic, partition)
    request.blob(batch)
    request.end(3)
    return request


def _fetch_request(
    topic: str | UUID,
    offset: int,
    partition: int,
    max_bytes: int,
    leader_epoch: int,
    session: tuple[int, int],
    *,
    committed: bool = False,
) -> Writer:
    request = Writer(flexible=True)
    request.ints("iiiibii", _NOT_A_REPLICA, 0, 1, max_bytes, committed, *session)
    _one_partition(request, topic, partition)
    request.ints("iqiqi", leader_epoch, offset, -1, -1, max_bytes)
    request.end(2)
    request.count(0)  # forgotten topics
    request.string("")  # rack
    request.end()
    return request


def _one_partition(request: Writer, topic: str | UUID, partition: int) -> None:
    request.count(1)
    if isinstance(topic, UUID):
        request.data += topic.bytes
    else:
        request.string(topic)
    request.count(1)
    request.ints("i", partition)

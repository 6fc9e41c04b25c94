"""The requests that commit, fetch and delete a group's offsets, in every version."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, TypeVar

from harness.encoding import Reader, Writer
from harness.errors import Error
from harness.groups_classic import Identity
from harness.wire import Connection

_COMMIT, _FETCH, _DELETE = 8, 9, 47

T = TypeVar("T")
Partition = tuple[str, int]


class Committed(NamedTuple):
    offset: int
    metadata: str | None = ""
    leader_epoch: int = -1
    error: Error = Error.NONE


class Offsets(NamedTuple):
    error: Error
    partitions: dict[Partition, Committed]


NO_OFFSET = Committed(-1)


def commit(
    connection: Connection,
    who: Identity,
    offsets: Mapping[Partition, Committed],
    *,
    retention_ms: int = -1,
    version: int = 9,
) -> dict[Partition, Error]:
    request = Writer(flexible=version >= 8)
    request.string(who.group)
    request.ints("i", who.generation)
    request.string(who.member)
    if version >= 7:
        request.string(who.instance)
    if version <= 4:
        request.ints("q", retention_ms)
    topics = _by_topic(offsets)
    request.count(len(topics))
    for topic, indexes in topics.items():
        request.string(topic)
        request.count(len(indexes))
        for index in indexes:
            committed = offsets[topic, index]
            request.ints("iq", index, committed.offset)
            if version >= 6:
                request.ints("i", committed.leader_epoch)
            request.string(committed.metadata)
            request.end()
        request.end()
    request.end()

    response = connection.call(_COMMIT, version, request)
    if version >= 3:
        response.ints("i")  # throttle time
    errors = each_partition(response, lambda: _error(response))
    response.finish()
    return errors


def fetch(
    connection: Connection,
    who: Identity,
    partitions: Collection[Partition] | None = None,
    *,
    version: int = 9,
) -> Offsets:
    """With no `partitions`, asks for all that have an offset."""
    if version >= 8:
        return fetch_groups(connection, {who: partitions}, version=version)[who.group]
    request = Writer(flexible=version >= 6)
    request.string(who.group)
    write_partitions(request, partitions)
    if version >= 7:
        request.ints("?", True)  # require stable
    request.end()

    response = connection.call(_FETCH, version, request)
    if version >= 3:
        response.ints("i")  # throttle time
    offsets = _offsets(response, version)
    response.finish()
    return offsets


def fetch_groups(
    connection: Connection,
    wanted: Mapping[Identity, Collection[Partition] | None],
    *,
    version: int = 9,
) -> dict[str, Offsets]:
    request = Writer(flexible=True)
    request.count(len(wanted))
    for who, partitions in wanted.items():
        request.string(who.group)
        if version >= 9:
            request.string(who.member or None)
            request.ints("i", who.generation)
        write_partitions(request, partitions)
        request.end()
    request.ints("?", True)  # require stable
    request.end()

    response = connection.call(_FETCH, version, request)
    response.ints("i")  # throttle time
    groups = dict(response.structures(lambda: (response.text(), _offsets(response, version))))
    response.finish()
    return groups


def stored(connection: Connection, group: str) -> dict[Partition, int]:
    """All of a group's offsets, as an admin client sees them."""
    error, partitions = fetch(connection, Identity(group))
    assert error == Error.NONE
    return {partition: committed.offset for partition, committed in partitions.items()}


def delete(
    connection: Connection, group: str, *partitions: Partition
) -> tuple[Error, dict[Partition, Error]]:
    request = Writer()
    request.string(group)
    write_partitions(request, partitions)

    response = connection.call(_DELETE, 0, request)
    error, _ = response.ints("hi")
    errors = each_partition(response, lambda: _error(response))
    response.finish()
    return Error(error), errors


def write_partitions(request: Writer, partitions: Collection[Partition] | None) -> None:
    topics = _by_topic(partitions or ())
    request.count(-1 if partitions is None else len(topics))
    for topic, indexes in topics.items():
        request.string(topic)
        request.numbers(indexes)
        request.end()


def _by_topic(partitions: Collection[Partition]) -> dict[str, list[int]]:
    topics: dict[str, list[int]] = {}
    for topic, index in partitions:
        topics.setdefault(topic, []).append(index)
    return topics


def _offsets(response: Reader, version: int) -> Offsets:
    def committed() -> Committed:
        return Committed(
            offset=response.ints("q")[0],
            leader_epoch=response.ints("i")[0] if version >= 5 else -1,
            metadata=response.nullable_text(),
            error=_error(response),
        )

    partitions = each_partition(response, committed)
    return Offsets(_error(response) if version >= 2 else Error.NONE, partitions)


def each_partition(response: Reader, read: Callable[[], T]) -> dict[Partition, T]:
    def topic() -> list[tuple[Partition, T]]:
        name = response.text()
        return response.structures(lambda: ((name, response.ints("i")[0]), read()))

    answers = [answer for answers in response.structures(topic) for answer in answers]
    assert len(dict(answers)) == len(answers), f"a partition is answered twice: {answers}"
    return dict(answers)


def _error(response: Reader) -> Error:
    return Error(response.ints("h")[0])

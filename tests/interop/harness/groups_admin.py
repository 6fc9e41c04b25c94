"""The requests that find, describe, list and delete groups."""

from collections.abc import Collection
from typing import NamedTuple
from uuid import UUID

from harness.encoding import Reader, Writer
from harness.errors import Error
from harness.wire import Connection

_METADATA, _FIND_COORDINATOR, _DESCRIBE, _LIST, _DELETE = 3, 10, 15, 16, 42
_LIST_CONFIG_RESOURCES = 74

OFFSETS_TOPIC = "__consumer_offsets"
OPERATIONS_OMITTED = -(2**31)


class DescribedMember(NamedTuple):
    instance: str | None
    client_id: str
    host: str
    metadata: bytes | None
    assignment: bytes | None


class Described(NamedTuple):
    error: Error
    message: str | None
    group: str
    state: str
    protocol_type: str
    protocol: str
    members: dict[str, DescribedMember]
    operations: int


class Listed(NamedTuple):
    protocol_type: str
    state: str | None
    type: str | None


class Topic(NamedTuple):
    error: Error
    name: str
    id: UUID
    is_internal: bool
    partitions: int


def offsets_partition(group: str) -> int:
    """Where a group with an ASCII name has its records: Java's hash code, made positive."""
    code = 0
    for byte in group.encode("ascii"):
        code = (31 * code + byte + 2**31) % 2**32 - 2**31
    return abs(code) % 2**31 % 50


def find_coordinator(connection: Connection, group: str) -> tuple[Error, int]:
    """Also gives the coordinator's port."""
    request = Writer()
    request.string(group)

    response = connection.call(_FIND_COORDINATOR, 0, request)
    error, _ = response.ints("hi")
    response.string()  # host
    return Error(error), response.ints("i")[0]


def describe(
    connection: Connection, group: str, *, operations: bool = False, version: int = 6
) -> Described:
    request = Writer(flexible=version >= 5)
    request.strings([group])
    if version >= 3:
        request.ints("?", operations)
    request.end()

    response = connection.call(_DESCRIBE, version, request)
    if version >= 1:
        response.ints("i")  # throttle time
    (described,) = response.structures(
        lambda: Described(
            error=Error(response.ints("h")[0]),
            message=response.nullable_text() if version >= 6 else None,
            group=response.text(),
            state=response.text(),
            protocol_type=response.text(),
            protocol=response.text(),
            members=dict(response.structures(lambda: _member(response, version))),
            operations=response.ints("i")[0] if version >= 3 else OPERATIONS_OMITTED,
        )
    )
    response.finish()
    return described


def _member(response: Reader, version: int) -> tuple[str, DescribedMember]:
    return response.text(), DescribedMember(
        instance=response.nullable_text() if version >= 4 else None,
        client_id=response.text(),
        host=response.text(),
        metadata=response.blob(),
        assignment=response.blob(),
    )


def try_list(
    connection: Connection,
    *,
    states: Collection[str] = (),
    types: Collection[str] = (),
    version: int = 5,
) -> tuple[Error, dict[str, Listed]]:
    request = Writer(flexible=version >= 3)
    if version >= 4:
        request.strings(states)
    if version >= 5:
        request.strings(types)
    request.end()

    response = connection.call(_LIST, version, request)

    def group() -> tuple[str, Listed]:
        return response.text(), Listed(
            protocol_type=response.text(),
            state=response.text() if version >= 4 else None,
            type=response.text() if version >= 5 else None,
        )

    error = Error(response.ints("ih" if version >= 1 else "h")[-1])
    groups = dict(response.structures(group))
    response.finish()
    return error, groups


def listed(connection: Connection, group: str) -> Listed | None:
    """A group's state and type, whichever protocol it has."""
    error, groups = try_list(connection)
    assert error == Error.NONE
    return groups.get(group)


def delete(connection: Connection, *groups: str, version: int = 2) -> dict[str, Error]:
    request = Writer(flexible=version >= 2)
    request.strings(groups)
    request.end()

    response = connection.call(_DELETE, version, request)
    response.ints("i")  # throttle time
    errors = dict(response.structures(lambda: (response.text(), Error(response.ints("h")[0]))))
    response.finish()
    return errors


def config_resources(connection: Connection, resource_type: int) -> set[str]:
    request = Writer(flexible=True)
    request.count(1)
    request.ints("b", resource_type)
    request.end()

    response = connection.call(_LIST_CONFIG_RESOURCES, 1, request)
    assert response.ints("ih")[1] == Error.NONE
    resources = response.structures(lambda: (response.text(), response.ints("b")[0]))
    assert {type_ for _, type_ in resources} <= {resource_type}
    return {name for name, _ in resources}


def topics(connection: Connection, *names: str, create: bool = False) -> dict[str, Topic]:
    """Metadata for those topics, or for all if none is named."""
    request = Writer(flexible=True)
    request.count(len(names) or -1)
    for name in names:
        request.data += bytes(16)  # no id
        request.string(name)
        request.end()
    request.ints("??", create, False)  # no operations
    request.end()

    response = connection.call(_METADATA, 12, request)

    def partition() -> None:
        response.ints("hiii")
        for _ in range(3):  # lists of replicas
            response.numbers()

    def topic() -> Topic:
        found = Topic(
            error=Error(response.ints("h")[0]),
            name=response.text(),
            id=UUID(bytes=response.take(16)),
            is_internal=bool(response.ints("?")[0]),
            partitions=len(response.structures(partition)),
        )
        response.ints("i")  # operations
        return found

    response.ints("i")  # throttle time
    response.structures(  # brokers
        lambda: (response.ints("i"), response.string(), response.ints("i"), response.string())
    )
    response.string()  # cluster id
    response.ints("i")  # controller
    return {found.name: found for found in response.structures(topic)}

"""The classic group protocol's requests, in every version."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from harness.encoding import Reader, Writer
from harness.errors import Error
from harness.wire import Connection

_JOIN, _HEARTBEAT, _LEAVE, _SYNC = 11, 12, 13, 14

T = TypeVar("T")


class Identity(NamedTuple):
    """Who a request claims to be from. `generation` is the member epoch under KIP-848."""

    group: str
    member: str = ""
    generation: int = -1
    instance: str | None = None


class Joined(NamedTuple):
    error: Error
    generation: int
    protocol_type: str | None
    protocol: str | None
    leader: str
    skip_assignment: bool
    member: str
    # Each member's instance id and metadata.
    members: dict[str, tuple[str | None, bytes | None]]


class Synced(NamedTuple):
    error: Error
    protocol_type: str | None
    protocol: str | None
    assignment: bytes | None


@dataclass
class Pending(Generic[T]):
    """A request that the broker may hold until other members have acted."""

    is_answered: Callable[[], bool]
    answer: Callable[[], T]


def join(
    connection: Connection,
    who: Identity,
    protocol_type: str,
    protocols: Mapping[str, bytes],
    *,
    session_ms: int,
    rebalance_ms: int,
    version: int = 9,
) -> Pending[Joined]:
    request = Writer(flexible=version >= 6)
    request.string(who.group)
    request.ints("i", session_ms)
    if version >= 1:
        request.ints("i", rebalance_ms)
    request.string(who.member)
    if version >= 5:
        request.string(who.instance)
    request.string(protocol_type)
    _named_bytes(request, protocols)
    if version >= 8:
        request.string("a test")  # reason
    request.end()

    connection.send(_JOIN, version, request)
    return Pending(
        connection.has_answer,
        lambda: _joined(connection.receive(flexible=request.flexible), version),
    )


def _joined(response: Reader, version: int) -> Joined:
    def member() -> tuple[str, tuple[str | None, bytes | None]]:
        name = response.text()
        return name, (response.nullable_text() if version >= 5 else None, response.blob())

    joined = Joined(
        error=_error(response, throttled=version >= 2),
        generation=response.ints("i")[0],
        protocol_type=response.nullable_text() if version >= 7 else None,
        protocol=response.nullable_text() if version >= 7 else response.text(),
        leader=response.text(),
        skip_assignment=version >= 9 and bool(response.ints("?")[0]),
        member=response.text(),
        members=dict(response.structures(member)),
    )
    response.finish()
    return joined


def sync(
    connection: Connection,
    who: Identity,
    assignments: Mapping[str, bytes],
    protocol_type: str | None,
    protocol: str | None,
    *,
    version: int = 5,
) -> Pending[Synced]:
    request = _from_member(who, version)
    if version >= 5:
        request.string(protocol_type)
        request.string(protocol)
    _named_bytes(request, assignments)
    request.end()

    connection.send(_SYNC, version, request)
    return Pending(
        connection.has_answer,
        lambda: _synced(connection.receive(flexible=request.flexible), version),
    )


def _synced(response: Reader, version: int) -> Synced:
    synced = Synced(
        error=_error(response, throttled=version >= 1),
        protocol_type=response.nullable_text() if version >= 5 else None,
        protocol=response.nullable_text() if version >= 5 else None,
        assignment=response.blob(),
    )
    response.finish()
    return synced


def heartbeat(connection: Connection, who: Identity, *, version: int = 4) -> Error:
    request = _from_member(who, version)
    request.end()

    response = connection.call(_HEARTBEAT, version, request)
    error = _error(response, throttled=version >= 1)
    response.finish()
    return error


def leave(
    connection: Connection, *leavers: Identity, version: int = 5
) -> tuple[Error, list[Error]]:
    """The request's code and, from version 3, each leaver's."""
    request = Writer(flexible=version >= 4)
    request.string(leavers[0].group)
    if version >= 3:
        request.count(len(leavers))
    for who in leavers:
        request.string(who.member)
        if version >= 3:
            request.string(who.instance)
        if version >= 5:
            request.string("a test")  # reason
        request.end()
    request.end()

    response = connection.call(_LEAVE, version, request)

    def leaver() -> Error:
        response.text()
        response.nullable_text()
        return Error(response.ints("h")[0])

    error = _error(response, throttled=version >= 1)
    errors = response.structures(leaver) if version >= 3 else []
    response.finish()
    return error, errors


def _from_member(who: Identity, version: int) -> Writer:
    """SyncGroup and Heartbeat start alike, in the same versions."""
    request = Writer(flexible=version >= 4)
    request.string(who.group)
    request.ints("i", who.generation)
    request.string(who.member)
    if version >= 3:
        request.string(who.instance)
    return request


def _named_bytes(request: Writer, entries: Mapping[str, bytes]) -> None:
    request.count(len(entries))
    for name, data in entries.items():
        request.string(name)
        request.blob(data)
        request.end()


def _error(response: Reader, *, throttled: bool) -> Error:
    return Error(response.ints("ih" if throttled else "h")[-1])

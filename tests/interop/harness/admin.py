"""Admin requests as they are on the wire, including those that the tools refuse to send."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from harness.encoding import Reader, Writer
from harness.errors import Error
from harness.wire import Connection

_DELETE_TOPICS, _DELETE_RECORDS, _DESCRIBE_CONFIGS, _ALTER_CONFIGS = 20, 21, 32, 33
_MOVE_REPLICAS, _CREATE_PARTITIONS, _ELECT_LEADERS, _EDIT_CONFIGS = 34, 37, 43, 44
_REASSIGN, _DESCRIBE_PARTITIONS = 45, 75
_TIMEOUT_MS = 30_000

TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP = 2, 4, 8, 16, 32
SET, DELETE, APPEND, SUBTRACT = range(4)

Resource = tuple[int, str]
Cursor = tuple[str, int]


class Source(IntEnum):
    TOPIC = 1
    BROKER = 2
    CLUSTER = 3
    STATIC = 4
    DEFAULT = 5
    LOGGER = 6
    CLIENT_METRICS = 7
    GROUP = 8


class Setting(NamedTuple):
    value: str | None
    source: Source
    synonyms: list[tuple[str | None, str | None, Source]]
    read_only: bool
    type: int


class Outcome(NamedTuple):
    error: Error
    message: str | None


def describe_configs(
    connection: Connection, resource: Resource
) -> tuple[Error, dict[str | None, Setting]]:
    request = _one_resource(resource)
    request.count(-1)  # every key
    request.ints("??", True, False)  # synonyms, but no documentation

    response = _only_answer(connection.call(_DESCRIBE_CONFIGS, 3, request))
    error = _outcome(response).error
    response.ints("b")
    response.string()
    settings = {}
    for _ in range(response.count()):
        name, value = _text(response), _text(response)
        read_only, source, _ = response.ints("?b?")
        synonyms = [
            (_text(response), _text(response), Source(response.ints("b")[0]))
            for _ in range(response.count())
        ]
        (type_,) = response.ints("b")
        response.string()  # documentation
        settings[name] = Setting(value, Source(source), synonyms, bool(read_only), type_)
    return error, settings


def edit_configs(
    connection: Connection,
    resource: Resource,
    *edits: tuple[int, str, object],
    validate_only: bool = False,
) -> Outcome:
    request = _one_resource(resource)
    request.count(len(edits))
    for operation, key, value in edits:
        request.string(key)
        request.ints("b", operation)
        request.string(None if value is None else str(value))
    request.ints("?", validate_only)
    return _outcome(_only_answer(connection.call(_EDIT_CONFIGS, 0, request)))


def replace_configs(
    connection: Connection, resource: Resource, configs: Mapping[str, object]
) -> Outcome:
    request = _one_resource(resource)
    request.count(len(configs))
    for key, value in configs.items():
        request.string(key)
        request.string(None if value is None else str(value))
    request.ints("?", False)  # validate only
    return _outcome(_only_answer(connection.call(_ALTER_CONFIGS, 1, request)))


def delete_topics(connection: Connection, *names: str) -> list[Error]:
    request = Writer()
    request.count(len(names))
    for name in names:
        request.string(name)
    request.ints("i", _TIMEOUT_MS)

    response = connection.call(_DELETE_TOPICS, 3, request)
    response.ints("i")  # throttle time
    answers = [(response.string(), response.ints("h")[0]) for _ in range(response.count())]
    return [Error(error) for _, error in answers]


def create_partitions(
    connection: Connection,
    topic: str,
    count: int,
    assignment: Sequence[Sequence[int]] | None = None,
    *,
    validate_only: bool = False,
) -> Outcome:
    request = Writer()
    request.count(1)
    request.string(topic)
    request.ints("i", count)
    request.count(-1 if assignment is None else len(assignment))
    for nodes in assignment or []:
        _numbers(request, nodes)
    request.ints("i?", _TIMEOUT_MS, validate_only)

    response = _only_answer(connection.call(_CREATE_PARTITIONS, 1, request))
    response.string()
    return _outcome(response)


def delete_records(
    connection: Connection, topic: str, offset: int, *, partition: int = 0
) -> tuple[Error, int]:
    """Also gives the new log start."""
    request = Writer()
    _one_partition(request, topic, partition)
    request.ints("qi", offset, _TIMEOUT_MS)

    response = _only_partition(_only_answer(connection.call(_DELETE_RECORDS, 1, request)))
    start, error = response.ints("qh")
    return Error(error), start


def move_replica(connection: Connection, topic: str, partition: int, path: object) -> Error:
    request = Writer()
    request.count(1)
    request.string(str(path))
    _one_partition(request, topic, partition)
    response = _only_partition(_only_answer(connection.call(_MOVE_REPLICAS, 1, request)))
    return Error(response.ints("h")[0])


def elect_leader(connection: Connection, topic: str, partition: int) -> Outcome:
    request = Writer()
    _one_partition(request, topic, partition)
    request.ints("i", _TIMEOUT_MS)
    return _outcome(_only_partition(_only_answer(connection.call(_ELECT_LEADERS, 0, request))))


def reassign(
    connection: Connection, topic: str, partition: int, nodes: Sequence[int] | None
) -> Outcome:
    request = Writer(flexible=True)
    request.ints("i", _TIMEOUT_MS)
    _one_partition(request, topic, partition)
    _numbers(request, nodes)
    request.end(3)

    response = connection.call(_REASSIGN, 0, request)
    response.ints("i")  # throttle time
    assert _outcome(response).error == Error.NONE
    response.only_element()
    return _outcome(_only_partition(response))


def describe_partitions(
    connection: Connection, topics: Sequence[str], limit: int, cursor: Cursor | None = None
) -> tuple[list[tuple[str | None, Error, list[int]]], tuple[str | None, int] | None]:
    """One page: each topic's partitions, and where the next page starts."""
    request = Writer(flexible=True)
    request.count(len(topics))
    for topic in topics:
        request.string(topic)
        request.end()
    request.ints("ib", limit, 1 if cursor else -1)
    if cursor:
        request.string(cursor[0])
        request.ints("i", cursor[1])
        request.end()
    request.end()

    response = connection.call(_DESCRIBE_PARTITIONS, 0, request)
    response.ints("i")  # throttle time
    page = []
    for _ in range(response.count()):
        error, name, indexes = Error(response.ints("h")[0]), _text(response), []
        response.take(17)  # id, and whether it is internal
        for _ in range(response.count()):
            indexes.append(response.ints("hiii")[1])
            for _ in range(5):  # lists of replicas
                response.take(4 * max(response.count(), 0))
            response.skip_tagged_fields()
        response.ints("i")  # operations
        response.skip_tagged_fields()
        page.append((name, error, indexes))
    more = response.ints("b")[0] >= 0
    return page, (_text(response), response.ints("i")[0]) if more else None


def _one_resource(resource: Resource) -> Writer:
    request = Writer()
    request.count(1)
    request.ints("b", resource[0])
    request.string(resource[1])
    return request


def _one_partition(request: Writer, topic: str, partition: int) -> None:
    request.count(1)
    request.string(topic)
    _numbers(request, [partition])


def _numbers(request: Writer, numbers: Sequence[int] | None) -> None:
    request.count(-1 if numbers is None else len(numbers))
    for number in numbers or []:
        request.ints("i", number)


def _only_answer(response: Reader) -> Reader:
    response.ints("i")  # throttle time
    response.only_element()
    return response


def _only_partition(response: Reader) -> Reader:
    response.string()
    response.only_element()
    response.ints("i")
    return response


def _text(response: Reader) -> str | None:
    data = response.string()
    return None if data is None else data.decode()


def _outcome(response: Reader) -> Outcome:
    return Outcome(Error(response.ints("h")[0]), _text(response))

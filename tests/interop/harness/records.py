"""Records, and the JSON lines in which the client programs take and give them."""

import json
from typing import Any, NamedTuple

Headers = tuple[tuple[str, bytes | None], ...]


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Headers = ()

    def to_json(self, **more: int) -> str:
        headers = [{"key": key, "value": _hex(value)} for key, value in self.headers]
        fields = {"key": _hex(self.key), "value": _hex(self.value), "headers": headers}
        return json.dumps(more | fields)

    @staticmethod
    def from_json(line: str | bytes) -> "Record":
        return _record(json.loads(line))


class Placed(NamedTuple):
    """A record with its place in a topic."""

    partition: int
    offset: int
    timestamp: int
    record: Record

    def to_json(self) -> str:
        return self.record.to_json(
            partition=self.partition, offset=self.offset, timestamp=self.timestamp
        )

    @staticmethod
    def from_json(line: str | bytes) -> "Placed":
        fields = json.loads(line)
        return Placed(fields["partition"], fields["offset"], fields["timestamp"], _record(fields))


def _record(fields: dict[str, Any]) -> Record:
    headers = tuple((header["key"], _unhex(header["value"])) for header in fields["headers"])
    return Record(_unhex(fields["key"]), _unhex(fields["value"]), headers)


def _hex(data: bytes | None) -> str | None:
    return None if data is None else data.hex()


def _unhex(text: str | None) -> bytes | None:
    return None if text is None else bytes.fromhex(text)

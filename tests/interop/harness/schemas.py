"""Any request and its response as dictionaries, by the schemas in Kafka's own jar."""

import json
import re
import zipfile
from functools import cache
from typing import Any

from harness.encoding import Reader, Writer
from harness.paths import PEERS
from harness.wire import Connection

Message = dict[str, Any]

_LAYOUTS = {
    "bool": "?",
    "int8": "b",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "int64": "q",
    "float64": "d",
}
_EMPTY = {"string": "", "bytes": b"", "records": b"", "uuid": bytes(16)}


@cache
def schemas() -> dict[str, Message]:
    (path,) = (PEERS / "jars").glob("kafka-clients-*.jar")
    with zipfile.ZipFile(path) as jar:
        names = (it for it in jar.namelist() if it.endswith(("Request.json", "Response.json")))
        found = (json.loads(re.sub(r"(?m)^\s*//.*", "", jar.read(it).decode())) for it in names)
        return {it["name"]: it for it in found}


def _has(versions: str, version: int) -> bool:
    if versions == "none":
        return False
    first, _, last = versions.replace("+", "-32767").partition("-")
    return int(first) <= version <= int(last or first)


class _Codec:
    def __init__(self, name: str, version: int) -> None:
        self.schema, self._version = schemas()[name], version
        self.flexible = _has(self.schema["flexibleVersions"], version)
        self._common = {it["name"]: it["fields"] for it in self.schema.get("commonStructs", [])}

    def _fields(self, owner: Message) -> list[Message]:
        fields = owner.get("fields") or self._common[owner["type"].removeprefix("[]")]
        return [it for it in fields if _has(it["versions"], self._version)]

    def _is_tagged(self, field: Message) -> bool:
        return _has(field.get("taggedVersions", "none"), self._version)

    def write_struct(self, out: Writer, owner: Message, values: Message) -> None:
        fields = self._fields(owner)
        every = owner.get("fields") or self._common[owner["type"].removeprefix("[]")]
        assert values.keys() <= {it["name"] for it in every}, values
        for field in (it for it in fields if not self._is_tagged(it)):
            self._write(out, field, field["type"], values.get(field["name"], self._default(field)))
        out.end()

    def _default(self, field: Message) -> object:
        kind, default = field["type"], str(field.get("default", "0"))
        if default == "null" and _has(field.get("nullableVersions", "none"), self._version):
            return None
        if kind in _LAYOUTS:
            return default == "true" if kind == "bool" else int(default, 0)
        return _EMPTY.get(kind, [])

    def _write(self, out: Writer, field: Message, kind: str, value: Any) -> None:  # noqa: ANN401
        if kind in _LAYOUTS:
            out.ints(_LAYOUTS[kind], value)
        elif kind == "string":
            out.string(value)
        elif kind == "uuid":
            out.data += value
        elif kind in _EMPTY:
            out.blob(value)
        elif kind.startswith("[]"):
            out.count(-1 if value is None else len(value))
            for element in value or ():
                self._write(out, field, kind[2:], element)
        else:
            if "nullableVersions" in field and field["type"] == kind:
                out.ints("b", -1 if value is None else 1)
            if value is not None:
                self.write_struct(out, field, value)

    def read_struct(self, data: Reader, owner: Message) -> Message:
        fields = self._fields(owner)
        tagged = {int(it["tag"]): it for it in fields if self._is_tagged(it)}
        plain = (it for it in fields if not self._is_tagged(it))
        found = {it["name"]: self._read(data, it, it["type"]) for it in plain}
        for _ in range(data.unsigned_varint() if self.flexible else 0):
            field = tagged[data.unsigned_varint()]
            data.unsigned_varint()
            found[field["name"]] = self._read(data, field, field["type"])
        return found

    def _read(self, data: Reader, field: Message, kind: str) -> object:
        if kind in _LAYOUTS:
            return data.ints(_LAYOUTS[kind])[0]
        if kind == "string":
            return data.nullable_text()
        if kind in _EMPTY:
            return data.take(16) if kind == "uuid" else data.blob()
        if kind.startswith("[]"):
            return [self._read(data, field, kind[2:]) for _ in range(data.count())]
        if "nullableVersions" in field and field["type"] == kind and data.ints("b")[0] < 0:
            return None
        return self.read_struct(data, field)


def call(connection: Connection, api: str, version: int, /, **fields: object) -> Message:
    """Fields that are left out have their defaults, and those of other versions are dropped."""
    request, response = _Codec(f"{api}Request", version), _Codec(f"{api}Response", version)
    body = Writer(flexible=request.flexible)
    request.write_struct(body, request.schema, fields)
    answer = connection.call(request.schema["apiKey"], version, body)
    found = response.read_struct(answer, response.schema)
    assert not answer.rest()
    return found


def advertised(connection: Connection) -> dict[str, range]:
    """Each API's versions that the broker lists and Kafka 4 still has."""
    requests = {it["apiKey"]: it for it in schemas().values() if it["type"] == "request"}
    found = {}
    for it in call(connection, "ApiVersions", 0)["ApiKeys"]:
        schema = requests[it["ApiKey"]]
        first = max(it["MinVersion"], int(schema["validVersions"].split("-")[0]))
        found[schema["name"].removesuffix("Request")] = range(first, it["MaxVersion"] + 1)
    return found

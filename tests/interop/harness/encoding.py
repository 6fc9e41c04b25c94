"""The primitive types of Kafka's protocol and of its record format."""

import io
import struct
from collections.abc import Callable, Collection
from typing import TypeVar

T = TypeVar("T")


def unsigned_varint(number: int) -> bytes:
    out = bytearray()
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def varint(number: int) -> bytes:
    return unsigned_varint((number << 1) ^ (number >> 63))


def varint_bytes(data: bytes | None) -> bytes:
    return varint(-1) if data is None else varint(len(data)) + data


class Writer:
    """Builds a request. A `flexible` one has varint lengths and tagged fields."""

    def __init__(self, *, flexible: bool = False) -> None:
        self.flexible = flexible
        self.data = bytearray()

    def ints(self, layout: str, *numbers: int) -> None:
        """`layout` is in the `struct` module's letters."""
        self.data += struct.pack(f">{layout}", *numbers)

    def count(self, length: int, layout: str = "i") -> None:
        if self.flexible:
            self.data += unsigned_varint(length + 1)
        else:
            self.ints(layout, length)

    def string(self, text: str | None) -> None:
        self.count(-1 if text is None else len(text.encode()), "h")
        self.data += (text or "").encode()

    def blob(self, data: bytes) -> None:
        self.count(len(data))
        self.data += data

    def strings(self, texts: Collection[str] | None) -> None:
        self.count(-1 if texts is None else len(texts))
        for text in texts or ():
            self.string(text)

    def numbers(self, numbers: Collection[int]) -> None:
        self.count(len(numbers))
        self.ints(f"{len(numbers)}i", *numbers)

    def end(self, structures: int = 1) -> None:
        """Closes that many nested structures, each with no tagged fields."""
        if self.flexible:
            self.data += bytes(structures)


class Reader:
    """Takes a response or a batch apart."""

    def __init__(self, data: bytes, *, flexible: bool = False) -> None:
        self._stream = io.BytesIO(data)
        self._flexible = flexible

    def take(self, length: int) -> bytes:
        data = self._stream.read(length)
        if len(data) != length:
            raise ValueError(f"expected {length} bytes, found {len(data)}")
        return data

    def rest(self) -> bytes:
        return self._stream.read()

    def ints(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f">{layout}", self.take(struct.calcsize(f">{layout}")))

    def unsigned_varint(self) -> int:
        number = shift = 0
        while (byte := self.take(1)[0]) & 0x80:
            number |= (byte & 0x7F) << shift
            shift += 7
        return number | byte << shift

    def varint(self) -> int:
        number = self.unsigned_varint()
        return (number >> 1) ^ -(number & 1)

    def varint_bytes(self) -> bytes | None:
        return self._nullable(self.varint())

    def count(self, layout: str = "i") -> int:
        return self.unsigned_varint() - 1 if self._flexible else self.ints(layout)[0]

    def only_element(self) -> None:
        count = self.count()
        assert count == 1, f"expected an array of one, not of {count}"

    def string(self) -> bytes | None:
        return self._nullable(self.count("h"))

    def nullable_text(self) -> str | None:
        data = self.string()
        return None if data is None else data.decode()

    def text(self) -> str:
        text = self.nullable_text()
        assert text is not None, "expected a string, not null"
        return text

    def numbers(self) -> tuple[int, ...]:
        return self.ints(f"{self.count()}i")

    def structures(self, read: Callable[[], T]) -> list[T]:
        """An array. `read` takes one element's fields, all but the tagged ones."""
        elements = []
        for _ in range(self.count()):
            elements.append(read())
            self.skip_tagged_fields()
        return elements

    def finish(self) -> None:
        """Insists that only the response's tagged fields are left."""
        self.skip_tagged_fields()
        rest = self.rest()
        assert not rest, f"{len(rest)} bytes follow the response"

    def blob(self) -> bytes | None:
        return self._nullable(self.count())

    def skip_tagged_fields(self) -> None:
        for _ in range(self.unsigned_varint() if self._flexible else 0):
            self.unsigned_varint()
            self.take(self.unsigned_varint())

    def _nullable(self, length: int) -> bytes | None:
        return None if length < 0 else self.take(length)

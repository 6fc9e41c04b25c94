"""Builds record batches, sound or not, and reads sound ones."""

import struct
import time
from collections.abc import Sequence
from typing import NamedTuple

from crc32c import crc32c

from harness.compression import CODECS, compress, decompress
from harness.encoding import Reader, varint, varint_bytes
from harness.records import Record

HOUR_MS = 3_600_000
# Old enough to add hours to without reaching the future, young enough to outlast retention.
YESTERDAY = int(time.time()) * 1000 - 24 * HOUR_MS

LOG_APPEND_TIME_BIT = 1 << 3
TRANSACTIONAL_BIT = 1 << 4
CONTROL_BIT = 1 << 5

# Base offset, length, leader epoch, magic, CRC.
_UNCHECKED_HEADER = "qiibI"
# Attributes, last offset delta, base and max timestamps, producer id, epoch, sequence, count.
_CHECKED_HEADER = "hiqqqhii"
# Base offset and length.
_FRAMING_BYTES = 12
# The length counts the leader epoch, the magic and the CRC too.
_LENGTH_BEFORE_CHECKED = 9


class Producer(NamedTuple):
    id: int = -1
    epoch: int = -1
    sequence: int = -1


class Batch(NamedTuple):
    base_offset: int
    size: int
    codec: str
    timestamps: list[int]
    records: list[Record]


def encode_record(record: Record, offset_delta: int = 0, timestamp_delta: int = 0) -> bytes:
    fields = [b"\0", varint(timestamp_delta), varint(offset_delta)]
    fields += [varint_bytes(record.key), varint_bytes(record.value), varint(len(record.headers))]
    fields += [varint_bytes(key.encode()) + varint_bytes(value) for key, value in record.headers]
    return varint_bytes(b"".join(fields))


def encode_batch(
    records: Sequence[Record],
    timestamps: Sequence[int] | None = None,
    *,
    codec: str = "none",
    producer: Producer | None = None,
    attributes: int = 0,
    base_offset: int = 0,
    magic: int = 2,
    max_timestamp: int | None = None,
    count: int | None = None,
    last_offset_delta: int | None = None,
    payload: bytes | None = None,
) -> bytes:
    """The arguments from `attributes` on overrule what is right. The CRC always matches."""
    timestamps = timestamps or [YESTERDAY] * len(records)
    if payload is None:
        encoded = (
            encode_record(record, delta, timestamps[delta] - timestamps[0])
            for delta, record in enumerate(records)
        )
        payload = compress(codec, b"".join(encoded))
    count = len(records) if count is None else count
    checked = struct.pack(
        f">{_CHECKED_HEADER}",
        attributes | CODECS.index(codec),
        count - 1 if last_offset_delta is None else last_offset_delta,
        timestamps[0],
        max(timestamps) if max_timestamp is None else max_timestamp,
        *(producer or Producer()),
        count,
    )
    checked += payload
    length = _LENGTH_BEFORE_CHECKED + len(checked)
    header = struct.pack(f">{_UNCHECKED_HEADER}", base_offset, length, -1, magic, crc32c(checked))
    return header + checked


def decode_batches(data: bytes, *, cut_tail: bool = False) -> list[Batch]:
    """Raises ValueError unless `data` is whole batches. Only a fetch may end in a `cut_tail`."""
    batches, start = [], 0
    while start < len(data):
        end = start + _FRAMING_BYTES + int.from_bytes(data[start + 8 : start + _FRAMING_BYTES])
        if end <= len(data):
            batches.append(_decode_batch(data[start:end]))
        elif not cut_tail:
            raise ValueError(f"the batch at byte {start} is cut short")
        start = end
    return batches


def _decode_batch(data: bytes) -> Batch:
    whole = Reader(data)
    base_offset, _, _, magic, crc = whole.ints(_UNCHECKED_HEADER)
    if magic != 2 or crc != crc32c(rest := whole.rest()):
        raise ValueError(f"the batch at offset {base_offset} is damaged")
    checked = Reader(rest)
    attributes, _, base_timestamp, *_, count = checked.ints(_CHECKED_HEADER)
    batch = Batch(base_offset, len(data), CODECS[attributes & 7], [], [])
    payload = Reader(decompress(batch.codec, checked.rest()))
    for _ in range(count):
        fields = Reader(payload.take(payload.varint()))
        fields.take(1)  # attributes
        batch.timestamps.append(base_timestamp + fields.varint())
        fields.varint()  # offset delta
        key, value = fields.varint_bytes(), fields.varint_bytes()
        headers = tuple(
            (fields.take(fields.varint()).decode(), fields.varint_bytes())
            for _ in range(fields.varint())
        )
        batch.records.append(Record(key, value, headers))
    return batch

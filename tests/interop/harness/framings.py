"""The same two records, packed in every way that a codec allows and in many that it does not."""

import gzip
import struct
import zlib
from collections.abc import Iterator

import lz4.block
import lz4.frame
import snappy
import zstandard

from harness.batches import encode_batch, encode_record
from harness.compression import compress
from harness.encoding import varint
from harness.records import Record

RECORDS = [Record(b"key", b"leaf " * 8), Record(None, b"bark " * 8)]
_PLAIN = encode_record(RECORDS[0], 0) + encode_record(RECORDS[1], 1)
_FRONT, _BACK = _PLAIN[:30], _PLAIN[30:]
# Longer than any header or trailer, so that padding can pass for either.
_MOST_PADDING_BYTES = 30
_SKIPPABLE_FRAME = struct.pack("<II", 0x184D2A50, 3) + b"abc"

Streams = dict[str, bytes]


def batches(codec: str) -> dict[str, bytes]:
    """By name. Each has the right length and CRC, whatever its stream is like."""
    sound, odd = _STREAMS[codec]()
    streams = sound | odd
    for name, stream in sound.items():
        streams |= {f"{name}, {change}": changed for change, changed in _spoiled(stream)}
    return {name: encode_batch(RECORDS, codec=codec, payload=it) for name, it in streams.items()}


def _spoiled(stream: bytes) -> Iterator[tuple[str, bytes]]:
    for length in range(len(stream)):
        yield f"cut to {length}", stream[:length]
    for count in range(1, _MOST_PADDING_BYTES + 1):
        yield f"padded with {count} zeros", stream + bytes(count)
        yield f"padded with {count} ones", stream + b"\xff" * count
        yield f"padded with {count} of its own", stream + stream[:count]


def _flipped(stream: bytes, position: int) -> bytes:
    changed = bytearray(stream)
    changed[position] ^= 1
    return bytes(changed)


def _long_varint(value: int, length: int) -> bytes:
    """Of a value that would fit in one byte."""
    (byte,) = varint(value)
    return bytes([byte | 0x80, *[0x80] * (length - 2), 0])


def _plain() -> tuple[Streams, Streams]:
    fields = {"timestamp": 0, "offset": 1, "key": -1, "value": 40, "headers": 1, "name": 0}
    odd = {}
    for long_field in ["length", *fields]:
        for length in (2, 5, 6, 10, 11):
            parts = {
                name: _long_varint(value, length) if name == long_field else varint(value)
                for name, value in fields.items()
            }
            parts["value"] += b"bark " * 8
            body = b"\0" + b"".join(parts.values()) + varint(-1)
            size = _long_varint(len(body), length) if long_field == "length" else varint(len(body))
            odd[f"{long_field} in {length} bytes"] = encode_record(RECORDS[0], 0) + size + body
    return {"plain": _PLAIN}, odd


def _gzip() -> tuple[Streams, Streams]:
    whole, empty = compress("gzip", _PLAIN), compress("gzip", b"")

    def with_fields(flags: int, fields: bytes, *, checksum_error: int = 0) -> bytes:
        header = whole[:3] + bytes([flags]) + whole[4:10] + fields
        checksum = struct.pack("<H", (zlib.crc32(header) ^ checksum_error) & 0xFFFF)
        return header + (checksum if flags & 2 else b"") + whole[10:]

    sound = {
        "one member": whole,
        "two members": compress("gzip", _FRONT) + compress("gzip", _BACK),
        "every field": with_fields(0x1F, b"\2\0ab" + b"name\0" + b"comment\0"),
    }
    return sound, {
        "stored": gzip.compress(_PLAIN, compresslevel=0, mtime=0),
        "empty member first": empty + whole,
        "empty member last": whole + empty,
        "zeros between members": compress("gzip", _FRONT) + bytes(4) + compress("gzip", _BACK),
        "wrong header checksum": with_fields(2, b"", checksum_error=1),
        "wrong content checksum": _flipped(whole, -8),
        "wrong content size": _flipped(whole, -4),
        "reserved flag": with_fields(0x20, b""),
        "zlib": zlib.compress(_PLAIN),
    }


def _snappy() -> tuple[Streams, Streams]:
    raw, framed = snappy.compress(_PLAIN), compress("snappy", _PLAIN)
    header, blocks = framed[:16], framed[16:]
    front, back = compress("snappy", _FRONT), compress("snappy", _BACK)
    empty_block = struct.pack(">ib", 1, 0)
    odd = {
        "two streams": front + back,
        "empty block first": header + empty_block + blocks,
        "empty block last": framed + empty_block,
        "block of no bytes first": header + bytes(4) + blocks,
        "the official framing": snappy.StreamCompressor().add_chunk(_PLAIN),
    }
    for versions in [(0, 0), (0, 1), (-1, 1), (1, 0), (2, 2), (1 << 24, 1 << 24)]:
        changed = header[:8] + struct.pack(">ii", *versions)
        odd[f"versions {versions}"] = changed + blocks
        odd[f"versions {versions} in a second stream"] = front + changed + back[16:]
    for length in (2, 5, 6, 10):
        block = bytes([raw[0] | 0x80, *[0x80] * (length - 2), 0]) + raw[1:]
        odd[f"raw, length in {length} bytes"] = block
        odd[f"framed, length in {length} bytes"] = header + struct.pack(">i", len(block)) + block
    return {"raw": raw, "framed": framed, "two blocks": front + back[16:]}, odd


def _lz4() -> tuple[Streams, Streams]:
    def frame(data: bytes = _PLAIN, **options: object) -> bytes:
        defaults = {"block_linked": False, "store_size": False}
        return bytes(lz4.frame.compress(data, **defaults | options))

    def block(data: bytes) -> bytes:
        return struct.pack("<I", len(data)) + data

    def stored(data: bytes) -> bytes:
        return struct.pack("<I", len(data) | 1 << 31) + data

    whole, end_mark = frame(), bytes(4)
    header, blocks = whole[:7], whole[7:-4]
    full = frame(store_size=True, block_checksum=True, content_checksum=True)
    odd = {
        "two frames": frame(_FRONT) + frame(_BACK),
        "empty frame first": frame(b"") + whole,
        "skippable frame first": _SKIPPABLE_FRAME + whole,
        "skippable frame last": whole + _SKIPPABLE_FRAME,
        "empty stored block first": header + stored(b"") + blocks + end_mark,
        "empty stored block last": header + blocks + stored(b"") + end_mark,
        "empty stored block for an end mark": header + blocks + stored(b""),
        "empty block first": header + block(b"\0") + blocks + end_mark,
        "empty block last": header + blocks + block(b"\0") + end_mark,
        "empty block for an end mark": header + blocks + block(b"\0"),
        "wrong block checksum": _flipped(full, -9),
        "wrong content checksum": _flipped(full, -1),
        "wrong content size": frame(_FRONT, store_size=True)[:15] + blocks + end_mark,
    }
    for split in range(0, len(_PLAIN), 10):
        parts = filter(None, [_PLAIN[:split], _PLAIN[split:]])
        packed = (lz4.block.compress(part, store_size=False) for part in parts)
        odd[f"legacy frame split at {split}"] = b"\x02\x21\x4c\x18" + b"".join(map(block, packed))
    # The format demands that a block end with five bytes that are not copied from earlier ones.
    for literals in range(8):
        copied_to, rest = len(_PLAIN) - 1 - literals, _PLAIN[-1:]
        copied_from = _PLAIN.index(b"bark ") + 5
        sequences = bytes([0xFF, copied_from - 15]) + _PLAIN[:copied_from]
        sequences += struct.pack("<HBB", 5, copied_to - copied_from - 19, literals << 4)
        sequences += _PLAIN[copied_to:-1]
        odd[f"block ends in {literals} literals"] = (
            header + block(sequences) + stored(rest) + end_mark
        )
    # Each bit of the two bytes of options, with the one header checksum that fits and all others.
    for bit in range(16):
        options = struct.pack("<H", int.from_bytes(header[4:6], "little") ^ 1 << bit)
        for checksum in range(256):
            descriptor = header[:4] + options + bytes([checksum])
            odd[f"option bit {bit}, checksum {checksum}"] = descriptor + blocks + end_mark
    sound = {
        "bare": whole,
        "every field": full,
        "two blocks": header + stored(_FRONT) + frame(_BACK)[7:],
    }
    return sound, odd


def _zstd() -> tuple[Streams, Streams]:
    whole, empty = compress("zstd", _PLAIN), compress("zstd", b"")
    full = zstandard.ZstdCompressor(write_checksum=True).compress(_PLAIN)
    magic, blocks = whole[:4], whole[6:]
    odd = {
        "empty frame first": empty + whole,
        "empty frame last": whole + empty,
        "skippable frame first": _SKIPPABLE_FRAME + whole,
        "wrong content checksum": _flipped(full, -1),
        "wrong content size": _flipped(full, 5),
        "no magic": whole[4:],
        "unused bit": magic + b"\x10\0" + blocks,
        "reserved bit": magic + b"\x08\0" + blocks,
        "dictionary 0": magic + b"\1\0\0" + blocks,
        "dictionary 7": magic + b"\1\0\7" + blocks,
    }
    for exponent in (23, 27, 28, 31, 32):
        window = bytes([exponent - 10 << 3])
        odd[f"window of 2^{exponent}"] = magic + b"\0" + window + blocks
        size = struct.pack("<I", len(_PLAIN))
        odd[f"window of 2^{exponent} and a size"] = magic + b"\x80" + window + size + blocks
    sound = {
        "bare": whole,
        "every field": full,
        "two frames": compress("zstd", _FRONT) + compress("zstd", _BACK),
        "skippable frame last": whole + _SKIPPABLE_FRAME,
    }
    return sound, odd


# Each gives sound streams, which are also cut and padded, and then odd ones.
_STREAMS = {"none": _plain, "gzip": _gzip, "snappy": _snappy, "lz4": _lz4, "zstd": _zstd}

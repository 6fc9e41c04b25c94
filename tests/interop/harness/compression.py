"""Kafka's codecs, by name."""

import gzip
import struct

import lz4.frame
import snappy
import zstandard

from harness.encoding import Reader

# In the order of their ids in a batch's attributes.
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")

_XERIAL_HEADER = b"\x82SNAPPY\0" + struct.pack(">ii", 1, 1)
_XERIAL_BLOCK_BYTES = 32 << 10


def compress(codec: str, data: bytes) -> bytes:
    """Frames the data as the Java client does."""
    match codec:
        case "gzip":
            return gzip.compress(data, mtime=0)
        case "snappy":
            starts = range(0, len(data), _XERIAL_BLOCK_BYTES)
            blocks = [snappy.compress(data[at : at + _XERIAL_BLOCK_BYTES]) for at in starts]
            return _XERIAL_HEADER + b"".join(struct.pack(">i", len(b)) + b for b in blocks)
        case "lz4":
            return bytes(lz4.frame.compress(data, block_linked=False, store_size=False))
        case "zstd":
            return zstandard.ZstdCompressor(write_content_size=False).compress(data)
    return data


def decompress(codec: str, data: bytes) -> bytes:
    match codec:
        case "gzip":
            return gzip.decompress(data)
        case "snappy":
            return b"".join(snappy.decompress(block) for block in _snappy_blocks(data))
        case "lz4":
            return bytes(lz4.frame.decompress(data))
        case "zstd":
            return zstandard.ZstdDecompressor().decompressobj().decompress(data)
    return data


def _snappy_blocks(data: bytes) -> list[bytes]:
    if not data.startswith(_XERIAL_HEADER[:8]):
        return [data]
    blocks = []
    rest = data[len(_XERIAL_HEADER) :]
    while rest:
        reader = Reader(rest)
        blocks.append(reader.take(reader.count()))
        rest = reader.rest()
    return blocks

"""A small data directory, and ways to damage it while its daemon is down."""

import random
import shutil
from base64 import urlsafe_b64decode
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from hashlib import sha256
from pathlib import Path

from harness import api
from harness.batches import YESTERDAY, decode_batches, encode_batch
from harness.broker import Broker
from harness.errors import Error
from harness.records import Placed, Record
from harness.segments import segment_files

HURT, SOUND = "hurt", "sound"
RECORDS_IN_A_BATCH, BATCHES_IN_A_SEGMENT = 3, 10
# The last segment has room for what a later run adds.
BATCHES, LATER_BATCHES = 34, 5

# Within a batch.
_BASE_OFFSET, _LENGTH, _PAYLOAD = 7, 10, 200


def record_at(topic: str, offset: int) -> Placed:
    value = random.Random(f"{topic} {offset}").randbytes(300)
    return Placed(0, offset, YESTERDAY + offset, Record(b"%010d" % offset, value))


def segment_of(offset: int) -> int:
    return offset // (RECORDS_IN_A_BATCH * BATCHES_IN_A_SEGMENT)


def _batch(topic: str, number: int) -> bytes:
    placed = [record_at(topic, offset) for offset in _offsets(number, number + 1)]
    return encode_batch([it.record for it in placed], [it.timestamp for it in placed])


def _offsets(first_batch: int, end_batch: int) -> range:
    return range(first_batch * RECORDS_IN_A_BATCH, end_batch * RECORDS_IN_A_BATCH)


_BATCH_BYTES = len(_batch(HURT, 0))
TOPIC_SETTINGS = {"segment.bytes": BATCHES_IN_A_SEGMENT * _BATCH_BYTES}


def write(broker: Broker, topic: str, batches: range) -> None:
    """One at a time, so that each has a frame of the journal to itself."""
    with broker.connect() as connection:
        for number in batches:
            produced = api.produce(connection, topic, _batch(topic, number))
            assert produced == (Error.NONE, number * RECORDS_IN_A_BATCH)


def contents(directory: Path) -> dict[Path, str]:
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path: sha256(path.read_bytes()).hexdigest() for path in files}


class Effect(Enum):
    READS_FAIL = auto()
    PARTITION_OFFLINE = auto()
    NO_START = auto()


@dataclass(frozen=True)
class Damage:
    file: Path
    lost: range = range(0)
    # Where the damaged batch or frame starts.
    position: int | None = None
    # What the repair has to keep aside.
    remains: bytes = b""
    # Intact offsets before the lost ones, which are unreadable with them.
    unreadable_before: int = 0
    # The records are intact under their CRC, so a repair gets them back.
    is_mendable: bool = False


@dataclass(frozen=True)
class Case:
    name: str
    effect: Effect
    inflict: Callable[[Path], Damage]
    after_kill: bool = False
    # Whether the daemon meets the damage before the repair does.
    starts_first: bool = True


def _segment(data_dir: Path, index: int) -> Path:
    return segment_files(data_dir / f"{HURT}-0", ".log")[index]


def _flip(file: Path, position: int) -> bytes:
    data = bytearray(file.read_bytes())
    data[position] ^= 0x10
    with file.open("r+b") as output:
        output.write(data)
    return bytes(data)


def _flip_in_batch(number: int, byte: int) -> Callable[[Path], Damage]:
    def inflict(data_dir: Path) -> Damage:
        segment, place = divmod(number, BATCHES_IN_A_SEGMENT)
        file, position = _segment(data_dir, segment), place * _BATCH_BYTES
        before = file.read_bytes()[position : position + _BATCH_BYTES]
        assert decode_batches(before)[0].base_offset == number * RECORDS_IN_A_BATCH
        remains = _flip(file, position + byte)[position : position + _BATCH_BYTES]
        lost = _offsets(number, number + 1)
        if byte in (_BASE_OFFSET, _LENGTH):
            return Damage(file, lost, position, is_mendable=True)
        return Damage(file, lost, position, remains)

    return inflict


def _shorten_closed_segment(data_dir: Path) -> Damage:
    file = _segment(data_dir, 1)
    with file.open("r+b") as output:
        output.truncate(6 * _BATCH_BYTES + 500)
    return Damage(
        file,
        _offsets(16, 20),
        remains=file.read_bytes()[-500:],
        unreadable_before=6 * RECORDS_IN_A_BATCH,
    )


def _remove_segment(index: int) -> Callable[[Path], Damage]:
    def inflict(data_dir: Path) -> Damage:
        file, first = _segment(data_dir, index), index * BATCHES_IN_A_SEGMENT
        for sibling in list(file.parent.glob(f"{file.stem}.*")):
            sibling.unlink()
        return Damage(file, _offsets(first, min(first + BATCHES_IN_A_SEGMENT, BATCHES)))

    return inflict


def _remove_partition(data_dir: Path) -> Damage:
    directory = data_dir / f"{HURT}-0"
    shutil.rmtree(directory)
    return Damage(directory, _offsets(0, BATCHES))


def _flip_in_journal(data_dir: Path) -> Damage:
    """The frames that follow say that this one was complete, so it is not a torn end."""
    number = BATCHES + 1
    value = record_at(HURT, number * RECORDS_IN_A_BATCH).record.value
    assert value
    (file,) = (it for it in (data_dir / ".sapwood/journal").iterdir() if value in it.read_bytes())
    place = file.read_bytes().index(value)
    position = place - place % 4096
    remains = _flip(file, place)[place : place + len(value)]
    # On a slow machine, write-behind may have come before the kill.
    segment = _segment(data_dir, -1)
    if (copy := segment.read_bytes().find(value)) >= 0:
        _flip(segment, copy)
    return Damage(file, _offsets(number, number + 1), position, remains)


def _flip_in_checkpoint(data_dir: Path) -> Damage:
    """In the first record that names the topic."""
    topic_id = _topic_id(data_dir)
    checkpoints = (data_dir / ".sapwood/checkpoints").iterdir()
    (file,) = (it for it in checkpoints if topic_id in it.read_bytes())
    place = file.read_bytes().index(topic_id)
    return Damage(file, remains=_flip(file, place)[place : place + len(topic_id)])


def _flip_in_catalog(data_dir: Path) -> Damage:
    file = data_dir / ".sapwood/catalog"
    place = file.read_bytes().index(HURT.encode())
    return Damage(file, remains=_flip(file, place)[place : place + 16])


def _topic_id(data_dir: Path) -> bytes:
    text = (data_dir / f"{HURT}-0/partition.metadata").read_text()
    return urlsafe_b64decode(f"{text.split()[-1]}==")


CASES = (
    Case("f05-closed-segment", Effect.READS_FAIL, _flip_in_batch(14, _PAYLOAD)),
    Case("f06-base-offset", Effect.READS_FAIL, _flip_in_batch(14, _BASE_OFFSET)),
    Case("f06-length", Effect.READS_FAIL, _flip_in_batch(14, _LENGTH)),
    Case("f07-active-segment", Effect.READS_FAIL, _flip_in_batch(31, _PAYLOAD)),
    Case("f07-last-batch", Effect.READS_FAIL, _flip_in_batch(BATCHES - 1, _PAYLOAD)),
    Case("f07-active-after-kill", Effect.READS_FAIL, _flip_in_batch(31, _PAYLOAD), after_kill=True),
    Case("f07-journal", Effect.READS_FAIL, _flip_in_journal, after_kill=True),
    Case(
        "f07-journal-unstarted",
        Effect.READS_FAIL,
        _flip_in_journal,
        after_kill=True,
        starts_first=False,
    ),
    Case("f07-checkpoint", Effect.NO_START, _flip_in_checkpoint),
    Case("f07-checkpoint-after-kill", Effect.NO_START, _flip_in_checkpoint, after_kill=True),
    Case("f16-catalog", Effect.NO_START, _flip_in_catalog),
    Case("f18-short-segment", Effect.READS_FAIL, _shorten_closed_segment),
    Case("f18-first-segment", Effect.READS_FAIL, _remove_segment(0)),
    Case("f18-middle-segment", Effect.READS_FAIL, _remove_segment(1)),
    Case("f18-active-segment", Effect.PARTITION_OFFLINE, _remove_segment(3)),
    Case("f18-partition", Effect.PARTITION_OFFLINE, _remove_partition),
    Case(
        "f18-partition-unstarted",
        Effect.PARTITION_OFFLINE,
        _remove_partition,
        after_kill=True,
        starts_first=False,
    ),
    Case("f18-partition-after-kill", Effect.PARTITION_OFFLINE, _remove_partition, after_kill=True),
)

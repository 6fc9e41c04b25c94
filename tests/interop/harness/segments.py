"""Reads a partition's files."""

from pathlib import Path

from harness.batches import Batch, decode_batches
from harness.broker import Broker
from harness.process import wait_for
from harness.records import Placed


def segment_files(directory: Path, *suffixes: str) -> list[Path]:
    """In the order of their base offsets."""
    return sorted(path for path in directory.glob("*") if path.suffix in suffixes)


def read_batches(directory: Path) -> list[Batch]:
    """Raises ValueError if a `.log` file holds anything but whole batches."""
    logs = segment_files(directory, ".log")
    return [batch for log in logs for batch in decode_batches(log.read_bytes())]


def settled_batches(
    broker: Broker, topic: str, *, records: int, partitions: int = 1
) -> list[list[Batch]]:
    """Each partition's batches, once a running broker's files have caught up and lost padding."""

    def attempt() -> list[list[Batch]] | None:
        try:
            found = [read_batches(broker.partition_dir(topic, i)) for i in range(partitions)]
        except ValueError:
            return None
        count = sum(len(batch.records) for batches in found for batch in batches)
        return found if count >= records else None

    return wait_for(f"the files of {topic} to hold {records} records and no padding", attempt)


def placed_records(partitions: list[list[Batch]]) -> list[Placed]:
    return [
        Placed(partition, batch.base_offset + delta, batch.timestamps[delta], record)
        for partition, batches in enumerate(partitions)
        for batch in batches
        for delta, record in enumerate(batch.records)
    ]

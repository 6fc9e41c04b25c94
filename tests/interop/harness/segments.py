"""Reads a partition, from its files or from its broker."""

from collections.abc import Iterator
from pathlib import Path

from harness import api
from harness.batches import Batch, decode_batches
from harness.broker import Broker
from harness.errors import Error
from harness.process import wait_for
from harness.records import Placed


def segment_files(directory: Path, *suffixes: str) -> list[Path]:
    """In the order of their base offsets."""
    return sorted(path for path in directory.glob("*") if path.suffix in suffixes)


def read_batches(directory: Path) -> list[Batch]:
    """Raises ValueError if a `.log` file holds anything but whole batches."""
    logs = segment_files(directory, ".log")
    return [batch for log in logs for batch in decode_batches(log.read_bytes())]


def fetch_batches(broker: Broker, topic: str, partition: int = 0) -> Iterator[Batch]:
    """From the log start to the high watermark of a log without gaps."""
    with broker.connect() as connection:
        start, end = (
            api.list_offset(connection, topic, time, partition=partition)
            for time in (api.EARLIEST, api.LATEST)
        )
        assert (start.error, end.error) == (Error.NONE, Error.NONE)
        offset = start.offset
        while offset < end.offset:
            fetched = api.fetch(connection, topic, offset, partition=partition)
            assert fetched.error == Error.NONE
            assert fetched.batches, f"nothing at offset {offset}, which is below the end"
            batches = decode_batches(fetched.batches, cut_tail=True)
            yield from batches
            offset = batches[-1].base_offset + len(batches[-1].records)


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

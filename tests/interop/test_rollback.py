"""When a log goes back, by a restore or a snapshot, consumers find where it parted."""

import shutil
import signal
import subprocess

import pytest

from harness import moves
from harness.batches import encode_batch
from harness.clients import CONFLUENT_KAFKA, JAVA
from harness.filled_kafka import write
from harness.process import PATIENCE_SECONDS, environment, wait_for
from harness.records import Placed, Record
from harness.sapwood import Sapwood
from harness.transactions import Transactor, read_with_kcat

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]


def values(label, count):
    return [f"{label} {number}".encode() for number in range(count)]


def append(broker, label, count):
    write(broker, "t", encode_batch([Record(None, it) for it in values(label, count)]))


@pytest.mark.parametrize("way", ["restore", "snapshot", "live snapshot"])
def test_consumers_that_had_read_past_the_end_miss_nothing_that_is_written_next(way, tmp_path):
    kept = tmp_path / "kept"
    with Sapwood(tmp_path / "broker") as broker:
        broker.create_topic(name="t")
        append(broker, "kept", 100)
        if way == "restore":
            moves.sapwood("backup", kept, "--data-dir", broker.data_dir)
        else:
            broker.stop()
            shutil.copytree(broker.data_dir, kept)
            broker.start()
        if way == "live snapshot":
            # This run's files, as they were before its only write.
            shutil.rmtree(kept)
            shutil.copytree(broker.data_dir, kept, ignore=shutil.ignore_patterns("*.sock"))
        append(broker, "undone", 100)

        consumers = [
            subprocess.Popen(
                [str(it) for it in [*client.program, "consume", broker.bootstrap, "t", 1, 350]],
                stdout=subprocess.PIPE,
                env=environment(),
            )
            for client in (JAVA, CONFLUENT_KAFKA)
        ]
        try:
            wait_for(
                "both to read everything and wait for more",
                lambda: (
                    broker.metrics().total("sapwood_partition_egress_records_total") >= 400
                    and broker.metrics().value(
                        "sapwood_request_duration_seconds_count", api="Fetch"
                    )
                    >= 8
                ),
            )
            for consumer in consumers:
                consumer.send_signal(signal.SIGSTOP)
            broker.kill()
            shutil.rmtree(broker.data_dir)
            if way == "restore":
                moves.sapwood("restore", kept, "--data-dir", broker.data_dir)
            else:
                kept.rename(broker.data_dir)
            broker.start()
            append(broker, "new", 150)
            for consumer in consumers:
                consumer.send_signal(signal.SIGCONT)
            for consumer in consumers:
                lines = consumer.communicate(timeout=PATIENCE_SECONDS)[0].splitlines()
                read = [Placed.from_json(line).record.value for line in lines]
                assert read == values("kept", 100) + values("undone", 100) + values("new", 150)
        finally:
            for consumer in consumers:
                consumer.kill()
                consumer.wait()


def test_a_transaction_that_was_open_in_a_backup_does_not_share_the_outcome_of_the_next(tmp_path):
    with Sapwood(tmp_path / "broker") as broker:
        broker.create_topic(name="t")
        with Transactor(broker, v2=False, name="job") as transactor:
            assert not transactor.init(timeout_ms=900_000)
            transactor.send(("t", 0), b"aborted")
            moves.sapwood("backup", tmp_path / "backup", "--data-dir", broker.data_dir)
        broker.kill()
        shutil.rmtree(broker.data_dir)
        moves.sapwood("restore", tmp_path / "backup", "--data-dir", broker.data_dir)
        broker.start()
        wait_for(
            "it to be aborted, long before its timeout",
            lambda: broker.metrics().total("sapwood_transaction_timeouts_total"),
        )
        write(broker, "t", encode_batch([Record(None, b"plain")]))
        assert read_with_kcat(broker, "t") == ["plain"]

"""The same batches leave the same files in Kafka and in sapwood, and are found the same way."""

import random
import re
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import api
from harness.batches import decode_batches
from harness.broker import Broker
from harness.errors import Error
from harness.kafka import Kafka
from harness.process import run
from harness.segments import segment_files
from harness.tools import tool_command
from harness.workloads import WORKLOADS, Workload

pytestmark = pytest.mark.quick
each_workload = pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)


class Run(NamedTuple):
    """A broker after every workload and a clean stop, with what it answered to each."""

    broker: Broker
    offsets: dict[str, list[int]]
    found: dict[str, dict[int, api.Listed]]


def times_to_look_up(workload: Workload) -> list[int]:
    batches = decode_batches(b"".join(workload.encoded()))
    sent = sorted({time for batch in batches for time in batch.timestamps if time > 0})
    chosen = [*sent[:1], *sent[-1:], *random.Random(0).sample(sent, min(len(sent), 30))]
    special = [api.LATEST, api.EARLIEST, api.MAX_TIMESTAMP, api.EARLIEST_LOCAL, api.LATEST_TIERED]
    return [*special, 0, *(time + nudge for time in chosen for nudge in (-1, 0, 1))]


def look_up(broker: Broker, workload: Workload) -> dict[int, api.Listed]:
    with broker.connect() as connection:
        times = times_to_look_up(workload)
        return {time: api.list_offset(connection, workload.name, time) for time in times}


def run_workloads(broker: Broker) -> Run:
    with broker:
        offsets = {workload.name: workload.send(broker) for workload in WORKLOADS}
        found = {workload.name: look_up(broker, workload) for workload in WORKLOADS}
        broker.stop()
    return Run(broker, offsets, found)


@pytest.fixture(scope="module")
def runs(sapwood_type: type[Broker], tmp_path_factory: pytest.TempPathFactory) -> tuple[Run, Run]:
    """Kafka's, then sapwood's."""
    theirs = run_workloads(Kafka(tmp_path_factory.mktemp("kafka")))
    return theirs, run_workloads(sapwood_type(tmp_path_factory.mktemp("sapwood")))


@each_workload
def test_batches_get_the_same_offsets(runs, workload):
    theirs, ours = runs
    assert ours.offsets[workload.name] == theirs.offsets[workload.name]


@each_workload
def test_list_offsets_gives_the_same_answers(runs, workload):
    theirs, ours = (side.found[workload.name] for side in runs)
    assert {answer.error for answer in theirs.values()} == {Error.NONE}
    assert ours == theirs


@each_workload
@pytest.mark.parametrize("suffix", [".log", ".index", ".timeindex"])
def test_segment_files_are_identical(runs, workload, suffix):
    theirs, ours = (segment_files(s.broker.partition_dir(workload.name), suffix) for s in runs)
    assert len(theirs) > 2 if workload.rolls else len(theirs) == 1
    assert [path.name for path in ours] == [path.name for path in theirs]
    for our_file, their_file in zip(ours, theirs, strict=True):
        run(["cmp", our_file, their_file])


def test_leader_epoch_checkpoints_are_identical(runs):
    for workload in WORKLOADS:
        theirs, ours = (
            (side.broker.partition_dir(workload.name) / "leader-epoch-checkpoint").read_bytes()
            for side in runs
        )
        assert ours == theirs, workload.name


def test_partition_metadata_has_the_same_form_and_an_id_for_each_topic(runs):
    for side in runs:
        files = {
            (side.broker.partition_dir(workload.name) / "partition.metadata").read_bytes()
            for workload in WORKLOADS
        }
        assert len(files) == len(WORKLOADS)
        for content in files:
            assert re.fullmatch(rb"version: 0\ntopic_id: [\w-]{22}", content)


def all_files(broker: Broker, *suffixes: str) -> list[Path]:
    directories = (broker.partition_dir(workload.name) for workload in WORKLOADS)
    return [path for directory in directories for path in segment_files(directory, *suffixes)]


def dump_log(option: str, files: list[Path]) -> tuple[list[str], list[str]]:
    """The tool exits 0 whatever it finds, so its complaints have to be read."""
    done = run([*tool_command("kafka-dump-log"), option, "--files", ",".join(map(str, files))])
    return done.stdout.decode().splitlines(), done.stderr.decode().splitlines()


def test_dump_log_finds_every_batch_and_record_valid(runs):
    _, ours = runs
    output, complaints = dump_log("--deep-iteration", all_files(ours.broker, ".log"))

    # The tool expects every file to start at offset 0, and says so of Kafka's own too.
    harmless = ("Non-consecutive offsets in ", "  -1 is followed by ")
    assert [line for line in complaints if not line.startswith(harmless)] == []
    batches = sum(len(set(offsets)) for offsets in ours.offsets.values())
    records = sum(found[api.LATEST].offset for found in ours.found.values())
    assert sum(line.endswith("isvalid: true") for line in output) == batches
    assert sum(line.startswith("| offset:") for line in output) == records
    assert [line for line in output if "invalid bytes" in line] == []


def test_dump_log_finds_the_indexes_sane(runs):
    _, ours = runs
    files = all_files(ours.broker, ".index", ".timeindex")
    output, complaints = dump_log("--index-sanity-check", files)

    assert complaints == []
    passed = sum(line.endswith(("passed sanity check.", "is empty.")) for line in output)
    assert passed == len(files) > 0


def test_dump_log_finds_that_the_indexes_match_the_logs(runs):
    _, ours = runs
    files = all_files(ours.broker, ".index", ".timeindex")
    output, complaints = dump_log("--verify-index-only", files)

    assert complaints == []
    assert sum(line.startswith("Dumping") for line in output) == len(files) > 0

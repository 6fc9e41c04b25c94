"""The daemon's own wall clock is stepped, through libfaketime. Nothing expires by it."""

import json
import time
from pathlib import Path

import pytest

from harness import api, groups_offsets
from harness.batches import encode_batch
from harness.filled_kafka import write
from harness.groups_classic import Identity
from harness.paths import sapwood_binary
from harness.process import run, wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from harness.schemas import call

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

EAGER = {"log.retention.check.interval.ms": 50, "offsets.retention.check.interval.ms": 50}
MANY_CHECKS_SECONDS = 1


class Stepped(Sapwood):
    def __init__(self, home):
        (library,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
        self._offset = home / "offset"
        faking = [f"LD_PRELOAD={library}", f"FAKETIME_TIMESTAMP_FILE={self._offset}"]
        faking += ["FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
        super().__init__(home, EAGER, launcher=["env", *faking])
        self.step_to("+0")

    def step_to(self, offset):
        draft = self._offset.with_suffix(".new")
        draft.write_text(f"{offset}\n")
        draft.rename(self._offset)

    def fill(self):
        self.create_topic(name="t")
        write(self, "t", encode_batch([Record(None, b"kept")]))
        with self.connect() as connection:
            call(connection, "FindCoordinator", 3, Key="idle")
            commit = {("t", 0): groups_offsets.Committed(1)}
            wait_for(
                "the commit",
                lambda: (
                    not any(groups_offsets.commit(connection, Identity("idle"), commit).values())
                ),
            )

    def what_is_left(self):
        """The log start, and the number of groups."""
        with self.connect() as connection:
            groups = call(connection, "ListGroups", 0)["Groups"]
            return api.list_offset(connection, "t", api.EARLIEST).offset, len(groups)

    def is_held(self):
        return self.metrics().value("sapwood_retention_hold", reason="clock") == 1


def test_a_clock_that_is_a_year_ahead_for_a_while_deletes_nothing_and_is_logged(tmp_path):
    with Stepped(tmp_path) as broker:
        broker.fill()
        broker.step_to("+365d")
        time.sleep(MANY_CHECKS_SECONDS)
        assert broker.what_is_left() == (0, 1)
        assert broker.is_held()
        wait_for("the log line", lambda: "clock has jumped ahead by 31536000 s" in broker.log())
        broker.step_to("+0")
        wait_for("the hold to end", lambda: "the hold on expiry is lifted" in broker.log())
        assert (broker.what_is_left(), broker.is_held()) == ((0, 1), False)


def test_a_start_a_year_later_deletes_nothing_until_the_operator_says_so(tmp_path):
    with Stepped(tmp_path) as broker:
        broker.fill()
        broker.step_to("+365d")
        for _ in range(2):
            broker.kill()
            broker.start()
            time.sleep(MANY_CHECKS_SECONDS)
            assert (broker.what_is_left(), broker.is_held()) == ((0, 1), True)

        flags = "--json", "--bootstrap", broker.bootstrap
        said = json.loads(run([sapwood_binary(), "retention", "resume", *flags]).stdout)
        assert [(it["topic"], it["records_to_go"]) for it in said["topics"]] == [("t", 1)]
        assert said["groups"] == [{"group": "idle", "offsets_to_go": 1}]
        wait_for("both to expire", lambda: broker.what_is_left() == (1, 0))


def test_the_command_says_that_kafka_has_no_hold(kafka):
    command = [sapwood_binary(), "retention", "resume", "--bootstrap", kafka.bootstrap]
    assert b"SapwoodRetention" in run(command, exit_code=1).stderr

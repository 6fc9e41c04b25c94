"""`kill -9` under real clients loses, repeats and reorders nothing.

INTEROP_KILLS sets how many kills under load there are. INTEROP_SEED repeats a run's choices,
though not its timing.
"""

import os
import random
import time
from contextlib import ExitStack

import pytest

from harness.batches import decode_batches
from harness.history import Entry, History
from harness.process import wait_for
from harness.sapwood import Sapwood
from harness.segments import fetch_batches, segment_files
from harness.steady_consumers import SteadyCommitter, TailingConsumer
from harness.steady_producer import SteadyProducer

KILLS = int(os.environ.get("INTEROP_KILLS", 0))
PARTITIONS = 5
LARGE_BATCH_BYTES = 128 << 10
READY_LINE = "INFO serving"


class Killer:
    def __init__(self, broker, rng):
        self.kills_in_start_up = 0
        self._broker = broker
        self._rng = rng
        self._start_up_seconds = 0.05

    def kill_and_restart(self):
        # Now and then a run lasts long enough for write-behind and a timed roll.
        time.sleep(self._rng.uniform(0, 2 if self._rng.random() < 0.02 else 0.1))
        self._broker.kill()
        while self._rng.random() < 0.35:
            self._kill_in_start_up()
        self._reconfigure()
        began = time.monotonic()
        self._broker.start()
        self._start_up_seconds = time.monotonic() - began

    def _kill_in_start_up(self):
        self._reconfigure()
        logged = len(self._broker.log())
        self._broker.spawn()
        time.sleep(self._rng.uniform(0, self._start_up_seconds))
        self._broker.kill()
        self.kills_in_start_up += READY_LINE not in self._broker.log()[logged:]

    def _reconfigure(self):
        if isinstance(self._broker, Sapwood):
            self._broker.shards = self._rng.randint(1, 4)
            self._broker.settings |= {
                # The small one is recycled, with a checkpoint, several times a second.
                "sapwood.journal.bytes": self._rng.choice([1 << 20, 256 << 20]),
                "sapwood.io.backend": self._rng.choice(["auto", "auto", "auto", "blocking"]),
            }


def await_progress(clients):
    """Each kill has to find all of them at work."""
    for client, steps in clients:
        goal = client.progress() + steps
        wait_for(type(client).__name__, lambda it=client, goal=goal: it.progress() >= goal)


def entries(batches):
    return [
        Entry.of(batch.base_offset + delta, record.key, record.value)
        for batch in batches
        for delta, record in enumerate(batch.records)
    ]


def check_files(directory, served):
    stored, sizes = [], set()
    logs = segment_files(directory, ".log")
    for log in logs:
        batches = decode_batches(log.read_bytes())
        stored += entries(batches)
        sizes |= {batch.size > LARGE_BATCH_BYTES for batch in batches}
    files_hold_what_was_served = stored == served
    assert files_hold_what_was_served, directory
    return len(logs) - 1, sizes


@pytest.mark.quick
@pytest.mark.timeout(300 + 3 * KILLS)
def test_f01_f21_f25_what_was_acknowledged_or_shown_outlasts_every_kill(
    sapwood_type, tmp_path, pytestconfig
):
    # Kafka takes seconds to come back from each kill.
    usual = 3 if pytestconfig.getoption("stand_in") else 10 if pytestconfig.option.quick else 50
    kills = KILLS or usual
    seed = int(os.environ.get("INTEROP_SEED", random.randrange(2**32)))
    print(f"seed {seed}")
    history = History()
    settings = {
        "offsets.topic.num.partitions": 3,
        # So that the offsets roll and are compacted between kills too.
        "offsets.topic.segment.bytes": max(8192, sapwood_type.MIN_SEGMENT_BYTES),
    }

    with sapwood_type(tmp_path, settings) as broker:
        configs = {"segment.bytes": max(256 << 10, broker.MIN_SEGMENT_BYTES)}
        topic = broker.create_topic(configs, partitions=PARTITIONS)
        target = (broker.bootstrap, topic, PARTITIONS, history)
        killer = Killer(broker, random.Random(seed))
        with TailingConsumer(*target) as consumer:
            with ExitStack() as stack:
                clients = [
                    (stack.enter_context(SteadyProducer(*target, name="a", seed=seed)), 60),
                    (stack.enter_context(SteadyProducer(*target, name="b", seed=seed)), 60),
                    (stack.enter_context(SteadyCommitter(broker, topic, history)), 2),
                    (consumer, 1),
                ]
                wait_for("the consumer's first commit", lambda: consumer.commits)
                began = time.monotonic()
                for _ in range(kills):
                    await_progress(clients)
                    killer.kill_and_restart()
                    consumer.read_commits_back(broker)
                seconds = time.monotonic() - began
                await_progress(clients)
            logs = {i: entries(fetch_batches(broker, topic, i)) for i in range(PARTITIONS)}
            assert history.violations(logs)[:20] == []
            stored = sum(map(len, logs.values()))
            wait_for("the consumer to reach the end", lambda: consumer.progress() >= stored)
        consumer.read_commits_back(broker)
        broker.stop()

    assert history.violations(logs)[:20] == []
    assert len(history.sent) == len(history.acknowledged) == len(history.shown) == stored
    rolls, sizes = zip(
        *(check_files(broker.partition_dir(topic, index), log) for index, log in logs.items()),
        strict=True,
    )
    assert sum(rolls) > 0, "no segment rolled"
    assert set().union(*sizes) == {False, True}, "the batches were all small, or all large"
    print(
        f"{kills} kills under load and {killer.kills_in_start_up} in start-up, in {seconds:.0f} s:"
        f" {stored} records, {sum(rolls)} rolls, {clients[2][0].progress() + consumer.commits}"
        f" commits, {len(history.readings)} readings of them"
    )

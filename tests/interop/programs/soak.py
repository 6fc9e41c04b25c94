"""Runs a steady load with retention, compaction and topic churn, and fails unless the daemon's
memory, descriptors, disk use and latency stay flat. Exits 1 if not, and 3 if too short to tell.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.background import Background
from harness.paced_producer import PacedProducer
from harness.process import wait_for
from harness.procfs import descriptors, resident_bytes
from harness.sapwood import Sapwood
from programs import soak_periods
from programs.scratch import scratch_directory
from programs.soak_load import Churn, GroupReader, LatencyProbe, LateReader
from programs.soak_periods import FEWEST_JUDGED_PERIODS, Period

TOO_SHORT = 3

_MIB = 1 << 20
_PARTITIONS = 8
# Small, so that all that is bounded reaches its bound early, and a leak has nowhere to hide.
_SETTINGS = {
    "sapwood.memory.bytes": 32 * _MIB,
    "sapwood.journal.bytes": 8 * _MIB,
    "log.segment.bytes": _MIB,
    "log.retention.ms": 30_000,
    "log.retention.check.interval.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
    "log.cleaner.backoff.ms": 1000,
    "log.cleaner.delete.retention.ms": 10_000,
    "offsets.topic.num.partitions": 4,
    "offsets.topic.segment.bytes": 16 << 10,
    "group.initial.rebalance.delay.ms": 0,
}


def _disk_bytes(directory: Path) -> int:
    total = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_blocks * 512
    return total


class Soak:
    def __init__(self, sapwood: Sapwood) -> None:
        events = sapwood.create_topic(partitions=_PARTITIONS, name="events")
        compacted = {"cleanup.policy": "compact", "segment.bytes": _MIB // 8}
        table = sapwood.create_topic(compacted, partitions=2, name="table")
        self._sapwood = sapwood
        self._events = PacedProducer(sapwood.bootstrap, events, rate=1000, size=1000, keys=10_000)
        self._table = PacedProducer(sapwood.bootstrap, table, rate=300, size=300, keys=500)
        self._reader = GroupReader(sapwood.bootstrap, events)
        self._churn = Churn(sapwood)
        self._probe = LatencyProbe(sapwood, sapwood.create_topic(name="probe"))
        self._clients: list[Background] = [
            self._table,
            LateReader(sapwood, events, _PARTITIONS),
            self._churn,
            self._probe,
        ]

    def run(self, seconds: float, periods: int) -> Iterator[Period]:
        with self._reader:
            with ExitStack() as stack:
                for client in (self._events, *self._clients):
                    stack.enter_context(client)
                began = time.monotonic()
                for number in range(1, periods + 1):
                    yield self._period(began, seconds * number / periods)
            wait_for("the consumer", lambda: self._reader.records == self._events.acknowledged)

    def _period(self, began: float, end: float) -> Period:
        before, pid = self._work(), self._sapwood.pid
        samples: list[tuple[float, ...]] = []
        latencies: list[float] = []
        while (left := began + end - time.monotonic()) > 0 or len(latencies) < 2:
            time.sleep(min(1, max(left, 0.05)))
            for client in (self._reader, self._events, *self._clients):
                client.check()
            disk = _disk_bytes(self._sapwood.data_dir)
            samples.append((resident_bytes(pid) / _MIB, descriptors(pid), disk / _MIB))
            latencies += self._probe.take_seconds()
        levels = [statistics.median(column) for column in zip(*samples, strict=True)]
        percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
        work = [now - then for now, then in zip(self._work(), before, strict=True)]
        return Period(*[end, *levels, percentiles[49] * 1000, percentiles[98] * 1000, *work])

    def _work(self) -> list[float]:
        metrics = self._sapwood.metrics()
        assert metrics.value("sapwood_partitions_offline") == 0
        return [
            self._events.acknowledged + self._table.acknowledged,
            self._reader.records,
            self._reader.commits,
            metrics.total("sapwood_segments_deleted_total"),
            metrics.total("sapwood_compactions_total"),
            self._churn.topics,
        ]


def _judge(periods: list[Period]) -> int:
    judged = soak_periods.after_warm_up(periods)
    if len(judged) < FEWEST_JUDGED_PERIODS:
        print("too short to judge: give it three minutes or more")
        return TOO_SHORT
    for trend in soak_periods.trends(judged):
        print(f"{trend.name}: {trend.early:.1f}, then {trend.late:.1f}; allowed {trend.most:.1f}")
    complaints = soak_periods.complaints(judged)
    print(f"not flat: {', '.join(complaints)}" if complaints else "flat")
    return 1 if complaints else 0


def main() -> int:
    parser = argparse.ArgumentParser("run soak", description=__doc__)
    parser.add_argument("minutes", type=float, nargs="?", default=20, help="20 by default")
    seconds = parser.parse_args().minutes * 60
    if not 0 < seconds < float("inf"):
        parser.error("the minutes must be above 0")
    count = max(1, min(20, round(seconds / 15)))

    periods = []
    with scratch_directory("soak") as home, Sapwood(home, _SETTINGS, shards=2) as sapwood:
        print(Period.heading(), flush=True)
        for period in Soak(sapwood).run(seconds, count):
            print(period.row(), flush=True)
            periods.append(period)
        sapwood.stop()
        trouble = [line for line in sapwood.log().splitlines() if " INFO " not in line]
    if trouble:
        print("the daemon logged:", *trouble[:20], sep="\n")
    return max(_judge(periods), 1 if trouble else 0)


if __name__ == "__main__":
    sys.exit(main())

"""The advised count catches up in the planned time, and half of it does not.

55 records/s, over an outage of 20 s and a catch-up of 10 s, need 165 records/s. That is 3.3 members
at 50 each, so 4. They should take 7.6 s, and 2 should take 24 s.
"""

import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import api, groups_offsets
from harness.planner_advice import Json, Observed, Traffic
from harness.planner_workers import RECORDS_PER_SECOND, Crew, Job, Worker, stop
from harness.process import wait_for

pytestmark = pytest.mark.sapwood_only

WRITTEN_PER_SECOND = 55
DOWNTIME, CATCH_UP = 20, 10
GROUPS = ("advised", "halved")
# The topic's first window is partly empty. Among this many, it lowers the mean by 5% at most.
HISTORY_WINDOWS = 20
# So that joining is over well within the downtime.
SETTINGS = {"heartbeat.interval.ms": 500}


def take_advice(daemon: Observed, crew: Crew) -> int:
    """Both groups fall behind on one partition, and are measured there."""
    with Traffic(daemon, WRITTEN_PER_SECOND) as traffic:

        def advise() -> Json | None:
            crew.check_running()
            flags = ("--downtime", f"{DOWNTIME}s", "--catch-up", f"{CATCH_UP}s")
            advice = daemon.advise(traffic.topic, *flags)
            measured = [it for it in advice["groups"] if it["measured"]]
            time.sleep(0.2)
            is_ready = len(measured) == len(GROUPS) and advice["windows"] >= HISTORY_WINDOWS
            return advice if is_ready else None

        workers = [it for group in GROUPS for it in crew.start(Job(traffic.topic, group))]
        advice = wait_for("both groups to be measured", advise)
        stop(workers)

    assert (advice["basis"], advice["current_partitions"]) == ("measured", 1)
    assert advice["set_by"] in GROUPS
    written = advice["avg_bytes_per_second"] / Traffic.RECORD_BYTES
    rates = [it["capacity"]["records_per_second"] for it in advice["groups"]]
    print(f"records/s written: {written:.1f}; of each member: {rates}")
    assert written == pytest.approx(WRITTEN_PER_SECOND, rel=0.1)
    assert rates == pytest.approx([RECORDS_PER_SECOND] * len(GROUPS), rel=0.15)
    return int(advice["partitions"])


def times_caught_up(daemon: Observed, crew: Crew, traffics: dict[str, Traffic]) -> dict[str, float]:
    """When each group had committed, on every partition, all that was there at the look before."""
    behind = {group: set(range(it.partitions)) for group, it in traffics.items()}
    ends: dict[tuple[str, int], int] = {}
    times: dict[str, float] = {}

    def look() -> bool:
        crew.check_running()
        for group in behind.keys() - times.keys():
            topic, committed = traffics[group].topic, groups_offsets.stored(connection, group)
            for index in list(behind[group]):
                if committed.get((topic, index), 0) >= ends.get((topic, index), float("inf")):
                    behind[group].remove(index)
                end = api.list_offset(connection, topic, api.LATEST, partition=index)
                ends[topic, index] = end.offset
            if not behind[group]:
                times[group] = time.monotonic()
        time.sleep(0.1)
        return len(times) == len(traffics)

    with daemon.connect() as connection:
        wait_for("the groups to catch up", look)
    return times


def advice_on(daemon: Observed, traffic: Traffic) -> Json:
    group: Json
    (group,) = daemon.advise(traffic.topic)["groups"]
    assert group["members"] == traffic.partitions
    return group


def time_forecast(daemon: Observed, traffic: Traffic) -> float:
    """When the group should have caught up. While held, it is stalled and has no such time."""

    def ask() -> float | None:
        asked_at, group = time.monotonic(), advice_on(daemon, traffic)
        return asked_at + group["catch_up_seconds"] if group["catch_up"] == "expected" else None

    return wait_for("a time to catch up", ask)


def start(crew: Crew, traffics: dict[str, Traffic], *, held: bool) -> list[Worker]:
    teams = [
        crew.start(Job(it.topic, group, settings=SETTINGS), it.partitions, held=held)
        for group, it in traffics.items()
    ]
    for team in teams:
        crew.await_a_partition_each(team)
    return [worker for team in teams for worker in team]


def test_the_advised_count_catches_up_in_time_and_half_of_it_does_not(tmp_path: Path) -> None:
    with Observed(tmp_path, 1) as daemon, Crew(daemon) as crew, ExitStack() as stack:
        count = take_advice(daemon, crew)
        assert count == 4
        traffics = {
            group: stack.enter_context(Traffic(daemon, WRITTEN_PER_SECOND, partitions))
            for group, partitions in zip(GROUPS, (count, count // 2), strict=True)
        }
        workers = start(crew, traffics, held=False)
        times_caught_up(daemon, crew, traffics)

        stopped_at = time.monotonic()
        stop(workers)
        # Their successors join during the outage, and begin work as it ends.
        workers = start(crew, traffics, held=True)
        time.sleep(max(0, stopped_at + DOWNTIME - time.monotonic()))
        lags = {group: advice_on(daemon, it)["lag_records"] for group, it in traffics.items()}
        began = time.monotonic()
        for worker in workers:
            worker.held = False
        forecast = {group: time_forecast(daemon, it) - began for group, it in traffics.items()}
        took = {group: at - began for group, at in times_caught_up(daemon, crew, traffics).items()}

    print(f"{count} partitions; lags {lags}; seconds taken {took}, and forecast {forecast}")
    assert lags == pytest.approx(dict.fromkeys(GROUPS, WRITTEN_PER_SECOND * DOWNTIME), rel=0.1)
    assert took["advised"] <= CATCH_UP < took["halved"]
    assert forecast == pytest.approx(took, rel=0.15)

"""`sapwood advise` measures what real consumers can process, and says when it cannot."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

from harness import groups_offsets
from harness.errors import Error
from harness.groups_classic import Identity
from harness.groups_offsets import Committed
from harness.planner_advice import BACKLOG_RECORD_BYTES, BACKLOG_RECORDS, Json, Observed, Traffic
from harness.planner_workers import RECORDS_PER_SECOND, Commits, Crew, Job, Library, Protocol, stop

pytestmark = pytest.mark.sapwood_only

# With their defaults, Java and kafka-python commit every 500 records, which is 10 s.
PATIENCE_SECONDS = 150
CLIENTS: list[tuple[Library, Protocol]] = [
    ("confluent-kafka", "classic"),
    ("confluent-kafka", "consumer"),
    ("kafka-python", "classic"),
    ("java", "classic"),
    ("java", "consumer"),
]
# Partitions, members, and whether they assign themselves the partitions.
SHAPES = {
    "one-partition": (1, 1, False),
    "three-partitions": (3, 1, False),
    "three-members": (3, 3, False),
    "no-membership": (3, 1, True),
}
CASES: list[tuple[str, Commits]] = [
    ("one-partition", "each-record"),
    *((shape, "each-batch") for shape in SHAPES),
    *((shape, "automatically") for shape in SHAPES),
]
# So that a member with several partitions goes from one to another.
SMALL_FETCHES = {"max.partition.fetch.bytes": 8000}
# On KIP-848, Java's automatic commit may or may not include the records of the poll that makes it.
# So its 500 shrink as the window does, from 60 s to 2 s.
SMALL_POLLS = {"max.poll.records": 16}

Figures = dict[tuple[str, Commits], list[Json]]


@pytest.fixture
def window_seconds() -> int:
    """Long enough that a hiccup of the machine does not make a steady member unstable."""
    return 2


@pytest.fixture
def daemon(tmp_path: Path, window_seconds: int) -> Iterator[Observed]:
    with Observed(tmp_path, window_seconds) as daemon:
        yield daemon


@pytest.fixture
def crew(daemon: Observed) -> Iterator[Crew]:
    with Crew(daemon) as crew:
        yield crew


def readings(
    daemon: Observed, crew: Crew, seconds: float = PATIENCE_SECONDS
) -> Iterator[dict[str, Json]]:
    """What is said of the groups, a few times in each window."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        crew.check_running()
        yield daemon.groups()
        time.sleep(daemon.window_seconds / 4)


def await_group(daemon: Observed, crew: Crew, name: str, **expected: object) -> Json:
    for groups in readings(daemon, crew):
        if expected.items() <= groups.get(name, {}).items():
            return groups[name]
    pytest.fail(f"{name} never had {expected}: {groups}")


def assert_measured(group: Json) -> None:
    assert (group["measured"], group["reason"]) == (True, None), group
    capacity = group["capacity"]
    assert capacity["records_per_second"] == pytest.approx(RECORDS_PER_SECOND, rel=0.15), group
    record_bytes = capacity["bytes_per_second"] / capacity["records_per_second"]
    assert record_bytes == pytest.approx(BACKLOG_RECORD_BYTES, rel=0.05), group
    assert group["egress_bytes_per_second"] == pytest.approx(capacity["bytes_per_second"], rel=1e-3)
    assert capacity["cv"] <= 0.15
    assert capacity["windows"] >= 5


def assert_not_measured(group: Json, reason: str) -> None:
    assert (group["measured"], group["reason"], group["capacity"]) == (False, reason, None), group
    assert group["egress_bytes_per_second"] == 100_000


@pytest.mark.quick
@pytest.mark.parametrize("window_seconds", [1])
def test_only_a_consumer_with_a_backlog_is_measured(daemon: Observed, crew: Crew) -> None:
    backlog = daemon.create_backlog()
    crew.start(Job(backlog, "by-hand", protocol="consumer"))
    every_second = {"auto.commit.interval.ms": 1000}
    crew.start(
        Job(backlog, "automatic", "automatically", "confluent-kafka", "consumer", 0, every_second)
    )
    with Traffic(daemon, RECORDS_PER_SECOND / 10) as trickle:
        crew.start(Job(trickle.topic, "caught-up", protocol="consumer"))
        for name in ("by-hand", "automatic"):
            group = await_group(daemon, crew, name, measured=True)
            assert_measured(group)
            print(name, group["capacity"])
        # It has been committing for as long as those have, and records still arrive.
        group = await_group(daemon, crew, "caught-up", reason="no backlog", members=1)
        assert_not_measured(group, "no backlog")


@pytest.fixture(scope="module", params=CLIENTS, ids="-".join)
def figures(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Figures:
    """Runs every case at once for one client. Gives all that was said of each case's group."""
    library, protocol = request.param
    with Observed(tmp_path_factory.mktemp("advise"), 2) as daemon, Crew(daemon) as crew:
        topics = {count: daemon.create_backlog(count) for count in (1, 3)}
        cases = {}
        for shape, commits in CASES:
            partitions, members, assigns = SHAPES[shape]
            job = Job(topics[partitions], f"{shape}.{commits}", commits, library, protocol)
            settings = SMALL_FETCHES if partitions > members else {}
            if (library, protocol, commits) == ("java", "consumer", "automatically"):
                settings = settings | SMALL_POLLS
            crew.start(replace(job, assigns=partitions * assigns, settings=settings), members)
            cases[job.group] = shape, commits

        said: Figures = defaultdict(list)
        for groups in readings(daemon, crew):
            for name, group in groups.items():
                said[cases[name]].append(group)
            if all(any(it["measured"] for it in said[case]) for case in CASES):
                break
    return said


@pytest.mark.parametrize(("shape", "commits"), CASES)
def test_a_handler_of_20_ms_is_measured_at_50_records_a_second(
    figures: Figures, shape: str, commits: Commits
) -> None:
    measured = [it for it in figures[shape, commits] if it["measured"]]
    assert measured, figures[shape, commits][-1:]
    for group in measured:
        assert_measured(group)
    assert measured[-1]["members"] == SHAPES[shape][1]
    rates = [it["capacity"]["records_per_second"] for it in measured]
    print(f"{min(rates):.1f} to {max(rates):.1f} records/s")


def test_commits_that_are_out_by_a_poll_give_no_wrong_figure(daemon: Observed, crew: Crew) -> None:
    """Java on KIP-848 without SMALL_POLLS. Which commits run ahead is a matter of chance."""
    crew.start(Job(daemon.create_backlog(), "jumpy", "automatically", "java", "consumer"))
    for groups in readings(daemon, crew):
        group = groups.get("jumpy", {})
        if group.get("measured") or group.get("reason") == "unstable":
            break
    print(group)
    if group["measured"]:
        assert_measured(group)
    else:
        assert_not_measured(group, "unstable")


def test_a_consumer_that_keeps_up_is_never_measured_however_it_commits(
    daemon: Observed, crew: Crew
) -> None:
    with Traffic(daemon, RECORDS_PER_SECOND / 2, partitions=2) as traffic:
        jobs = [
            Job(traffic.topic, f"{library}.{commits}", commits, library)
            for library in get_args(Library)
            for commits in get_args(Commits)
        ]
        # From the end, or the time that joining takes would leave them a backlog.
        for job in jobs:
            crew.start(replace(job, settings={"auto.offset.reset": "latest"}))
        for job in jobs:
            await_group(daemon, crew, job.group, members=1, reason="no backlog")
        # Five automatic commits.
        for groups in readings(daemon, crew, 25):
            assert not [it for it in groups.values() if it["measured"]]
        # A hiccup of the machine is a true backlog for a moment.
        for job in jobs:
            group = await_group(daemon, crew, job.group, reason="no backlog")
            assert_not_measured(group, "no backlog")


def test_a_consumer_that_fetches_late_but_keeps_up_is_not_measured(
    daemon: Observed, crew: Crew
) -> None:
    """Each fetch waits 500 ms, so some partition always has a record that it has not seen."""
    settings = {"auto.offset.reset": "latest", "fetch.min.bytes": 100_000}
    with Traffic(daemon, RECORDS_PER_SECOND / 2, partitions=6) as traffic:
        for library in ("confluent-kafka", "java"):
            crew.start(Job(traffic.topic, library, "each-record", library, "consumer", 0, settings))
        for library in ("confluent-kafka", "java"):
            await_group(daemon, crew, library, members=1)
        for groups in readings(daemon, crew, 12 * daemon.window_seconds):
            assert not [it for it in groups.values() if it["measured"]]
        for name in groups:
            await_group(daemon, crew, name, reason="no backlog")


def test_a_member_that_stops_committing_is_stalled_and_a_stopped_group_is_remembered(
    daemon: Observed, crew: Crew
) -> None:
    topic = daemon.create_backlog()
    (stuck,) = crew.start(Job(topic, "stuck"))
    (stopped,) = crew.start(Job(topic, "stopped"))
    for name in ("stuck", "stopped"):
        assert_measured(await_group(daemon, crew, name, measured=True))
    stopped.stop()
    stuck.held = True

    group = await_group(daemon, crew, "stuck", reason="stalled")
    assert_not_measured(group, "stalled")
    assert (group["members"], group["catch_up"], group["catch_up_seconds"]) == (1, "unknown", None)
    with daemon.connect() as connection:
        committed = groups_offsets.stored(connection, "stuck")[topic, 0]
    assert group["lag_records"] == BACKLOG_RECORDS - committed
    assert group["lag_bytes"] == pytest.approx(
        group["lag_records"] * BACKLOG_RECORD_BYTES, rel=0.02
    )

    group = daemon.groups()["stopped"]
    assert_measured(group)
    assert (group["members"], group["catch_up"]) == (0, "never")


def test_a_group_that_comes_back_from_an_outage_is_not_stalled(
    daemon: Observed, crew: Crew
) -> None:
    job = Job(daemon.create_backlog(), "returning", "automatically", protocol="consumer")
    workers = crew.start(replace(job, commits="each-batch"))
    assert_measured(await_group(daemon, crew, job.group, measured=True))
    stop(workers)
    # Longer than a member may go without a commit.
    time.sleep(7 * daemon.window_seconds)
    crew.start(job)
    for groups in readings(daemon, crew, 4 * daemon.window_seconds):
        assert_measured(groups[job.group])
    assert groups[job.group]["members"] == 1


@pytest.mark.parametrize("window_seconds", [1])
def test_a_hot_key_is_never_caught_up_with_though_the_members_together_are_fast_enough(
    daemon: Observed, crew: Crew
) -> None:
    """One key has 70% of the records, and so partition 3 has 75%."""
    turns = [it for other in (0, 1, 2, 4, 5) for it in (other, 3, 3, 3)]
    with Traffic(daemon, 1.8 * RECORDS_PER_SECOND, 6, turns) as traffic:
        crew.start(Job(traffic.topic, "billing", protocol="consumer"), 2)
        await_group(daemon, crew, "billing", measured=True, members=2)
        advice = daemon.advise(traffic.topic)
    (group,) = advice["groups"]
    assert group["catch_up"] == "never"
    assert group["slowest_partition"] == advice["hot_partition"] == 3
    assert (advice["partitions"], advice["limited_by"]) == (6, "hot key")


def test_a_member_whose_speed_swings_is_unstable(daemon: Observed, crew: Crew) -> None:
    (worker,) = crew.start(Job(daemon.create_backlog(), "moody"))
    for groups in readings(daemon, crew):
        is_fast = time.monotonic() // (2 * daemon.window_seconds) % 2
        worker.handling_seconds = 0.01 if is_fast else 0.05
        group = groups.get("moody", {})
        if group.get("measured") or group.get("reason") == "unstable":
            break
    assert_not_measured(group, "unstable")


def assert_stays_measured(daemon: Observed, crew: Crew, name: str) -> Json:
    """Through enough windows for a new member to be judged, and too few to forget a bad sample."""
    seen = [groups[name] for groups in readings(daemon, crew, 9 * daemon.window_seconds)]
    for group in seen:
        assert_measured(group)
    assert seen[-1]["capacity"] != seen[0]["capacity"], "the figure is only remembered"
    print(seen[-1]["capacity"])
    return seen[-1]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_slow_rebalance_does_not_spoil_the_figure(
    daemon: Observed, crew: Crew, protocol: Protocol
) -> None:
    job = Job(daemon.create_backlog(2), "growing", protocol=protocol)
    (first,) = crew.start(job)
    assert_measured(await_group(daemon, crew, job.group, measured=True))
    # If this counted as work, the member would be unstable.
    first.hand_over_seconds = 2 * daemon.window_seconds
    (second,) = crew.start(job)
    crew.await_a_partition_each([first, second])
    # Else the newcomer could speak for the group.
    second.held = True
    assert assert_stays_measured(daemon, crew, job.group)["members"] == 2


def test_a_member_that_seeks_back_does_not_spoil_the_figure(daemon: Observed, crew: Crew) -> None:
    (worker,) = crew.start(Job(daemon.create_backlog(), "replaying"))
    assert_measured(await_group(daemon, crew, "replaying", measured=True))
    worker.rewinds = True
    assert_stays_measured(daemon, crew, "replaying")
    assert not worker.rewinds


@pytest.mark.parametrize("assigns", [0, 1], ids=["member", "no-membership"])
def test_offsets_that_are_reset_forwards_do_not_count_as_work(
    daemon: Observed, crew: Crew, assigns: int
) -> None:
    job = Job(daemon.create_backlog(), "skipping", protocol="consumer", assigns=assigns)
    workers = crew.start(job)
    assert_measured(await_group(daemon, crew, job.group, measured=True))
    stop(workers)
    partition, skipped = (job.topic, 0), BACKLOG_RECORDS // 2
    with daemon.connect() as connection:
        errors = groups_offsets.commit(
            connection, Identity(job.group), {partition: Committed(skipped)}
        )
    assert errors == {partition: Error.NONE}
    crew.start(job)
    group = assert_stays_measured(daemon, crew, job.group)
    assert group["lag_records"] < BACKLOG_RECORDS - skipped
    assert group["members"] == 1

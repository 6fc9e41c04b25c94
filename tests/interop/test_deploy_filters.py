"""The daemon under real system call filters, made from the seccomp profile and from the unit."""

import json
import re
import sys
from pathlib import Path

import pytest

from harness.clients import CONFLUENT_KAFKA
from harness.confine import confined
from harness.paths import sapwood_binary
from harness.process import run
from harness.records import Record
from harness.sapwood import Sapwood
from harness.seccomp import Profile, filtered, is_known
from harness.shipped import DEPLOY, unit_setting

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

RING_CALLS = {"io_uring_setup", "io_uring_enter", "io_uring_register"}
SETTINGS = {
    "group.initial.rebalance.delay.ms": 0,
    "offsets.topic.num.partitions": 1,
    "log.segment.bytes": 100_000,
}


def shipped_profile() -> Profile:
    return json.loads((DEPLOY / "seccomp.json").read_text())


def without_io_uring(profile: Profile) -> Profile:
    rules = [
        rule | {"names": sorted({*rule["names"]} - RING_CALLS)} for rule in profile["syscalls"]
    ]
    return profile | {"syscalls": rules}


def fatal(profile: Profile) -> Profile:
    """So that a refusal cannot go unnoticed, as an ignored error would."""
    return profile | {"defaultAction": "SCMP_ACT_KILL_PROCESS"}


def units_profile() -> Profile:
    sets: dict[str, list[str]] = {}
    for block in run(["systemd-analyze", "syscall-filter"]).stdout.decode().split("\n\n"):
        if words := re.sub(r"#.*", "", block).split():
            sets[words[0]] = words[1:]

    def expand(names: list[str]) -> list[str]:
        return [call for it in names for call in (expand(sets[it]) if it[0] == "@" else [it])]

    calls = expand(["@default", *unit_setting("SystemCallFilter").split()])
    return {"syscalls": [{"action": "SCMP_ACT_ALLOW", "names": sorted(set(calls))}]}


def exercise(home: Path, profile: Profile) -> tuple[str, list[str]]:
    """Returns the back end and the warnings."""
    values = [b"%d" % n * size for n, size in enumerate([9, 200_000, 900] * 2)]
    with Sapwood(home, SETTINGS, shards=2, launcher=filtered(profile)) as sapwood:
        assert "Seccomp:\t2" in Path(f"/proc/{sapwood.pid}/status").read_text()
        topic = sapwood.create_topic()
        CONFLUENT_KAFKA.produce(sapwood, topic, [Record(None, value) for value in values])
        member = [sapwood_binary(), "consume", topic, "--bootstrap", sapwood.bootstrap]
        read = run([*member, "--group", "readers", "--from-beginning", "--exit-at-end"])
        assert read.stdout.splitlines() == values
        metrics = sapwood.metrics()
        assert metrics.value("kafka_consumergroup_current_offset", topic=topic) == len(values)
        sapwood.stop()

        sapwood.start()
        placed = CONFLUENT_KAFKA.consume(sapwood, topic, count=len(values))
        assert [it.record.value for it in placed] == values
        sapwood.stop()
    (info,) = metrics.series("sapwood_io_backend_info")
    return info.labels["backend"], [it for it in sapwood.log().splitlines() if "INFO" not in it]


def test_the_profile_allows_all_that_the_daemon_does(tmp_path: Path) -> None:
    assert exercise(tmp_path, fatal(shipped_profile())) == ("uring", [])


def test_without_io_uring_the_daemon_falls_back_and_names_the_profile(tmp_path: Path) -> None:
    backend, warnings = exercise(tmp_path, without_io_uring(shipped_profile()))
    assert backend == "blocking"
    assert len(warnings) == 2, "one for each start"
    assert all("deploy/seccomp.json" in it and "io_uring_disabled" in it for it in warnings)


def test_the_units_filter_allows_all_that_the_daemon_does(tmp_path: Path) -> None:
    assert exercise(tmp_path, fatal(units_profile())) == ("uring", [])


def test_the_profile_as_shipped_gives_a_ring_but_no_namespace() -> None:
    launcher = filtered(shipped_profile())
    assert run([*launcher, *confined()]).stdout == b"OK\n"
    run(["unshare", "--uts", "true"])
    run([*launcher, "unshare", "--uts", "true"], exit_code=1)
    run([*launcher, sys.executable, "-c", "import threading; threading.Thread().start()"])


def test_the_profile_has_nothing_that_a_runtime_would_pass_over() -> None:
    for rule in shipped_profile()["syscalls"]:
        # containerd ignores Docker's `includes`, and would allow such a call to everyone.
        assert rule.keys() <= {"comment", "action", "errnoRet", "names", "args"}
        if not rule["comment"].startswith("Since Linux"):
            assert [name for name in rule["names"] if not is_known(name)] == []

"""The long runs start and sample, and the soak's judge tells a leak from noise."""

import sys

import pytest

from harness.process import run
from programs.soak import TOO_SHORT
from programs.soak_periods import Period, after_warm_up, complaints

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

STEADY = [Period(60 * minute, 50, 80, 70, 1, 8, *[100] * 6) for minute in range(1, 21)]


def first_row(program, *arguments, exit_code=0):
    done = run([sys.executable, "-m", f"programs.{program}", *arguments], exit_code=exit_code)
    heading, row, *rest = done.stdout.decode().splitlines()
    return dict(zip(heading.lower().split(), map(float, row.split()), strict=True)), rest


def test_a_short_soak_samples_and_does_not_claim_to_be_flat():
    row, rest = first_row("soak", "0.03", exit_code=TOO_SHORT)
    assert all(row[name] > 0 for name in ("resident_mib", "descriptors", "disk_mib", "p99_ms"))
    assert rest == ["too short to judge: give it three minutes or more"]


def test_the_restart_benchmark_times_a_restart():
    row, _ = first_row("restart", "0.01", "--partitions=4", "--kills=1", "--longest-run=0")
    assert row["stored_gb"] == 0.01
    assert row["median_s"] > 0


def test_the_warm_up_and_one_bad_period_are_forgiven():
    periods = [it._replace(resident_mib=9, compactions=0) for it in STEADY[:2]] + STEADY[2:]
    periods[-1] = periods[-1]._replace(p99_ms=900)
    assert complaints(after_warm_up(periods)) == []


@pytest.mark.parametrize(
    ("name", "each_minute"),
    [("resident_mib", 0.5), ("descriptors", 0.5), ("disk_mib", 1), ("p50_ms", 0.2), ("p99_ms", 3)],
)
def test_a_steady_rise_is_not_flat(name, each_minute):
    periods = [
        it._replace(**{name: getattr(it, name) + each_minute * minute})
        for minute, it in enumerate(STEADY)
    ]
    assert complaints(after_warm_up(periods)) == [f"{name} rose"]


def test_work_that_stops_is_not_flat():
    periods = [*STEADY[:-1], STEADY[-1]._replace(expired=0)]
    assert complaints(after_warm_up(periods)) == ["expired stopped"]

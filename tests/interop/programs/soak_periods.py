"""The soak's figures for each period, and whether they are flat."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

# Caches, the journal and the logs are still filling until then.
WARM_UP_SECONDS = 90
FEWEST_JUDGED_PERIODS = 6


class Period(NamedTuple):
    """Medians of a sample each second, the probe's latencies, and then the work done."""

    end_s: float
    resident_mib: float
    descriptors: float
    disk_mib: float
    p50_ms: float
    p99_ms: float
    produced: float
    consumed: float
    commits: float
    expired: float
    compactions: float
    topics: float

    @staticmethod
    def heading() -> str:
        return "  ".join(name.upper() for name in Period._fields)

    def row(self) -> str:
        return "  ".join(
            f"{value:{len(name)}.{1 if name.endswith(('_mib', '_ms')) else 0}f}"
            for name, value in self._asdict().items()
        )


class Trend(NamedTuple):
    name: str
    early: float
    late: float
    most: float


# How far a figure may rise: by a factor, and then by an amount.
_ALLOWED = {
    "resident_mib": (1.05, 2),
    "descriptors": (1, 4),
    "disk_mib": (1.1, 2),
    "p50_ms": (1.5, 0.5),
    "p99_ms": (2, 10),
}
_WORK = ("produced", "consumed", "commits", "expired", "compactions", "topics")


def after_warm_up(periods: Sequence[Period]) -> list[Period]:
    starts = (0, *(period.end_s for period in periods))
    return [it for start, it in zip(starts, periods, strict=False) if start >= WARM_UP_SECONDS]


def trends(periods: Sequence[Period]) -> list[Trend]:
    """Compares the medians of the first and the last third, so one bad period decides nothing."""
    third = -(-len(periods) // 3)
    found = []
    for name, (factor, amount) in _ALLOWED.items():
        values = [getattr(period, name) for period in periods]
        early, late = statistics.median(values[:third]), statistics.median(values[-third:])
        found.append(Trend(name, early, late, early * factor + amount))
    return found


def complaints(periods: Sequence[Period]) -> list[str]:
    """A daemon that has stopped working is flat too, so each period has to show work."""
    risen = [f"{it.name} rose" for it in trends(periods) if it.late > it.most]
    return risen + [
        f"{name} stopped" for name in _WORK if not all(getattr(p, name) for p in periods)
    ]

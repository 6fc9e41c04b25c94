"""What /proc shows of a process."""

import os
from contextlib import suppress
from pathlib import Path


def open_files(pid: int) -> list[tuple[Path, int]]:
    """Each open file with its flags."""
    files = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # closed since it was listed
            target = link.readlink()
            info = Path(f"/proc/{pid}/fdinfo/{link.name}").read_text().split()
            if link.readlink() == target:
                files.append((target, int(info[info.index("flags:") + 1], 8)))
    return files


def threads(pid: int) -> list[tuple[str, set[int]]]:
    """Each thread's name with the CPUs that it may run on."""
    found = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # ended since it was listed
            name = (task / "comm").read_text().strip()
            found.append((name, os.sched_getaffinity(int(task.name))))
    return found


def descriptors(pid: int) -> int:
    return sum(1 for _ in Path(f"/proc/{pid}/fd").iterdir())


def resident_bytes(pid: int) -> int:
    return _status_bytes(pid, "VmRSS:")


def peak_resident_bytes(pid: int) -> int:
    return _status_bytes(pid, "VmHWM:")


def cpu_seconds(pid: int) -> float:
    """Of all its threads, in user mode and in the kernel."""
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(after_name[11]) + int(after_name[12])) / os.sysconf("SC_CLK_TCK")


def _status_bytes(pid: int, field: str) -> int:
    words = Path(f"/proc/{pid}/status").read_text().split()
    return int(words[words.index(field) + 1]) << 10

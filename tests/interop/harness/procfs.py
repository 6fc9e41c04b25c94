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

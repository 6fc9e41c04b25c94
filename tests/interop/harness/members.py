"""A client program that runs as a member of a group, and what it has printed so far."""

import json
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from harness.paths import SUITE
from harness.process import PATIENCE_SECONDS, Command, environment
from harness.records import Placed

Settings = Mapping[str, object]


class Change(NamedTuple):
    """Partitions, named as in `topic-0`, that were "assigned" or "revoked"."""

    kind: str
    partitions: frozenset[str]


class Member:
    def __init__(self, command: Command, settings: Settings, log_path: Path) -> None:
        self.name = log_path.stem
        self.values: list[bytes | None] = []
        self.changes: list[Change] = []
        self.owned: frozenset[str] = frozenset()
        self._log_path = log_path
        with log_path.open("wb") as log:
            self._process = subprocess.Popen(
                [*map(str, command), *(f"{key}={value}" for key, value in settings.items())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=SUITE,
                env=environment(),
            )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __str__(self) -> str:
        log = self._log_path.read_text(errors="replace")[-1000:]
        return f"{self.name} owns {sorted(self.owned)} and read {len(self.values)} records\n{log}"

    def revoked(self) -> set[str]:
        """Every partition that it has ever given up."""
        return {name for it in self.changes if it.kind == "revoked" for name in it.partitions}

    def check_running(self) -> None:
        code = self._process.poll()
        assert code is None, f"exited {code}: {self}"

    def close(self) -> None:
        """Ends its stdin, and insists on a clean exit."""
        self.check_running()
        assert self._process.stdin
        self._process.stdin.close()
        code = self._process.wait(PATIENCE_SECONDS)
        self._reader.join()
        assert code == 0, f"exited {code}: {self}"

    def kill(self) -> None:
        self._process.kill()
        self._reader.join()
        self._process.wait()

    def _read(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            if not line.endswith(b"\n"):
                break  # It was killed in the middle of a line.
            match json.loads(line):
                case {"assigned": names}:
                    self.changes.append(Change("assigned", frozenset(names)))
                    self.owned |= frozenset(names)
                case {"revoked": names}:
                    self.changes.append(Change("revoked", frozenset(names)))
                    self.owned -= frozenset(names)
                case _:
                    self.values.append(Placed.from_json(line).record.value)

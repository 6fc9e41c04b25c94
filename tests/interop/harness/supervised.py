"""A program that is started again whenever it has ended, as a supervisor would."""

import subprocess
from pathlib import Path
from typing import Self

from harness.paths import SUITE
from harness.process import Command, environment


class Supervised:
    """Runs inside a `with` block, which prints the end of its output on a failure."""

    def __init__(self, command: Command, log_path: Path) -> None:
        self._command, self._log_path = [str(word) for word in command], log_path
        self.failures = 0
        self._process = self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._stop()
        if failure:
            print(f"{self._log_path}:\n{self._log_path.read_text(errors='replace')[-3000:]}")

    def revive(self) -> None:
        if self._process.poll() is not None:
            self.failures += 1
            self._process = self._start()

    def kill_and_restart(self) -> None:
        self._stop()
        self._process = self._start()

    def _stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        with self._log_path.open("ab") as log:
            return subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=SUITE,
                env=environment(),
            )

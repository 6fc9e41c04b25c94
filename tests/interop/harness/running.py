"""One of sapwood's commands, which goes on while a test makes trouble for it."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from harness.paths import sapwood_binary
from harness.process import PATIENCE_SECONDS, environment, wait_for


class Running:
    """Runs inside a `with` block, at whose end it is killed."""

    def __init__(self, *arguments: str | Path | int) -> None:
        self._home = TemporaryDirectory()
        self._stdout, self._stderr = (Path(self._home.name, it) for it in ("out", "err"))
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self.process = subprocess.Popen(
                [str(it) for it in (sapwood_binary(), *arguments)],
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                env=environment(),
                bufsize=0,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._home, self.process:
            self.process.kill()

    def write(self, *lines: str) -> None:
        assert self.process.stdin
        self.process.stdin.write("".join(f"{it}\n" for it in lines).encode())

    def stdout(self) -> str:
        return self._stdout.read_text()

    def stderr(self) -> str:
        return self._stderr.read_text()

    def is_running(self) -> bool:
        """True, or a failure that shows why not."""
        assert self.process.poll() is None, f"exited {self.process.returncode}: {self.stderr()}"
        return True

    def await_line(self, line: str) -> None:
        wait_for(f"line {line!r}", lambda: self.is_running() and line in self.stdout().splitlines())

    def finish(self, exit_code: int = 0) -> str:
        """Ends the input, insists on this exit code, and gives the output."""
        assert self.process.stdin
        self.process.stdin.close()
        assert self.process.wait(2 * PATIENCE_SECONDS) == exit_code, self.stderr()
        return self.stdout()

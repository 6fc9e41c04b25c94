"""A full-screen program on a pseudo-terminal."""

import os
import re
import select
import subprocess
import termios
from collections.abc import Callable
from typing import Self

from harness.process import PATIENCE_SECONDS, Command, environment, wait_for

_ROW_START = re.compile(r"\x1b\[(\d+);1H")
_CONTROL = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_MODE = re.compile(r"\x1b\[\?(\d+)([hl])")
# Line wrap, the cursor and the alternate screen.
_USUAL_MODES = {"7": "h", "25": "h", "1049": "l"}


class Terminal:
    """It understands only a program that draws every row, from the top, each time."""

    def __init__(self, command: Command, rows: int = 40, columns: int = 120) -> None:
        self._ours, self._theirs = os.openpty()
        self._output = b""
        self._settings = termios.tcgetattr(self._theirs)
        self.resize(rows, columns)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            stdin=self._theirs,
            stdout=self._theirs,
            stderr=self._theirs,
            env=environment(),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        if failure:
            print("the last screen:", *self._screen(), sep="\n")
        os.close(self._ours)
        os.close(self._theirs)

    def resize(self, rows: int, columns: int) -> None:
        termios.tcsetwinsize(self._theirs, (rows, columns))

    def press(self, keys: str) -> None:
        os.write(self._ours, keys.encode())

    def await_screen(self, what: str, test: Callable[[list[str]], object]) -> list[str]:
        def probe() -> list[str] | None:
            assert self.process.poll() is None, f"it exited: {self._text()[-500:]!r}"
            screen = self._screen()
            return screen if screen and test(screen) else None

        return wait_for(what, probe)

    def await_exit(self) -> int:
        # Unread output would block it.
        wait_for("the exit", lambda: self._text() and self.process.poll() is not None)
        return self.process.wait(PATIENCE_SECONDS)

    def is_as_found(self) -> bool:
        modes = _USUAL_MODES | dict(_MODE.findall(self._text()))
        return modes == _USUAL_MODES and termios.tcgetattr(self._theirs) == self._settings

    def _text(self) -> str:
        while select.select([self._ours], [], [], 0)[0]:
            self._output += os.read(self._ours, 1 << 16)
        return self._output.decode(errors="replace")

    def _screen(self) -> list[str]:
        """The last frame but one, since the last may be incomplete."""
        frames = self._text().rsplit("\x1b[1;1H", 2)
        rows = _ROW_START.split(frames[1])[::2] if len(frames) == 3 else []
        return [_CONTROL.sub("", row) for row in rows]

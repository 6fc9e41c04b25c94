"""Running commands and waiting for conditions."""

import os
import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from harness.paths import SUITE

Command = Sequence[str | Path | int]
T = TypeVar("T")

# Only a bound on hangs: no test passes or fails by being fast.
PATIENCE_SECONDS = 60.0


def environment() -> dict[str, str]:
    """Ours, less what the daemon would take for settings."""
    return {name: value for name, value in os.environ.items() if not name.startswith("SAPWOOD_")}


def run(
    command: Command,
    stdin: bytes = b"",
    *,
    cwd: Path = SUITE,
    timeout: float = PATIENCE_SECONDS,
    exit_code: int = 0,
) -> subprocess.CompletedProcess[bytes]:
    """Runs a command that must end with `exit_code`."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words, input=stdin, capture_output=True, cwd=cwd, env=environment(), timeout=timeout
        )
    except subprocess.TimeoutExpired as hung:
        raise AssertionError(_report(words, "hung", hung.stdout, hung.stderr)) from None
    if done.returncode != exit_code:
        raise AssertionError(_report(words, f"exited {done.returncode}", done.stdout, done.stderr))
    return done


def _report(words: list[str], outcome: str, stdout: bytes | None, stderr: bytes | None) -> str:
    out, err = ((stream or b"")[-3000:].decode(errors="replace") for stream in (stdout, stderr))
    return f"{shlex.join(words)} {outcome}\nstdout: {out}\nstderr: {err}"


def wait_for(what: str, probe: Callable[[], T | None]) -> T:
    """Polls until `probe` gives a true value, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return found

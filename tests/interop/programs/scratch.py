"""A place for a program's daemon."""

import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.paths import PEERS


@contextmanager
def scratch_directory(name: str) -> Iterator[Path]:
    """On a real disk. It goes however the program ends, short of SIGKILL."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=PEERS / "tmp") as path:
        yield Path(path)

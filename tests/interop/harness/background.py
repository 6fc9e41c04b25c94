"""Work that goes on beside a test, and cannot fail unnoticed."""

import threading
from abc import ABC, abstractmethod
from typing import Self

from harness.process import PATIENCE_SECONDS


class Background(ABC):
    """Repeats `_step` on a thread inside a `with` block, whose end raises what the thread did."""

    def __init__(self, pause_seconds: float) -> None:
        self._pause_seconds = pause_seconds
        self._failure: Exception | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._repeat, daemon=True)

    @abstractmethod
    def _step(self) -> None: ...

    @abstractmethod
    def _finish(self, *, failed: bool) -> None:
        """Runs after the last step."""

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._stopping.set()
        self._thread.join(2 * PATIENCE_SECONDS)
        assert not self._thread.is_alive(), f"{type(self).__name__} hangs"
        self._finish(failed=bool(failure or self._failure))
        if not failure:
            self.check()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def _repeat(self) -> None:
        try:
            while not self._stopping.wait(self._pause_seconds):
                self._step()
        except Exception as failure:
            self._failure = failure

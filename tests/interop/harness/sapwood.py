"""The daemon under test."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path

from harness.broker import Broker, free_port
from harness.metrics import Metrics
from harness.paths import sapwood_binary
from harness.process import PATIENCE_SECONDS, Command
from harness.wire import HOST


class Sapwood(Broker):
    """`launcher` goes before the command line, and must exec it so that the pid is the daemon's."""

    CLEAN_EXIT_CODE = 0
    MIN_SEGMENT_BYTES = 14

    def __init__(
        self,
        home: Path,
        settings: Mapping[str, object] | None = None,
        *,
        protocols: Sequence[str] = (),
        shards: int | None = None,
        launcher: Command = (),
        binary: Path | None = None,
    ) -> None:
        super().__init__(home, settings, protocols=protocols)
        self.shards = shards
        self._launcher = launcher
        self._binary = binary or sapwood_binary()
        self._metrics_port = free_port()

    def _command(self) -> Command:
        command = [*self._launcher, self._binary, "serve", "--data-dir", self.data_dir]
        command += ["--listen", self._listeners, "--metrics-listen", f"{HOST}:{self._metrics_port}"]
        if self.shards is not None:
            command += ["--shards", self.shards]
        for key, value in self.settings.items():
            command += ["--set", f"{key}={value}"]
        return command

    def _is_ready(self) -> bool:
        if self.settings.get("sapwood.metrics.tls"):
            return "serving" in self.log()
        try:
            return self._get("/readyz")[0] == HTTPStatus.OK
        except ConnectionError:
            return False

    @property
    def metrics_port(self) -> int:
        return self._metrics_port

    def metrics(self) -> Metrics:
        status, page = self._get("/metrics")
        assert status == HTTPStatus.OK, page
        return Metrics(page)

    def _get(self, path: str) -> tuple[int, str]:
        with closing(HTTPConnection(HOST, self._metrics_port, timeout=PATIENCE_SECONDS)) as http:
            http.request("GET", path)
            response = http.getresponse()
            return response.status, response.read().decode()

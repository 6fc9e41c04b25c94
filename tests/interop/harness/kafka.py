"""A real Apache Kafka: one KRaft node that is both broker and controller."""

import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import api
from harness.broker import Broker, free_port
from harness.process import Command, run
from harness.tools import java
from harness.wire import HOST

_CLUSTER_ID = "c2Fwd29vZC1pbnRlcm9wIQ"


class Kafka(Broker):
    CLEAN_EXIT_CODE = 128 + signal.SIGTERM
    MIN_SEGMENT_BYTES = 1 << 20
    _NODES = 1

    def __init__(
        self,
        home: Path,
        settings: Mapping[str, object] | None = None,
        *,
        protocols: Sequence[str] = (),
    ) -> None:
        super().__init__(home, settings, protocols=protocols)
        controller = f"{HOST}:{free_port()}"
        self.voters = f"1@{controller}"
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": self.voters,
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{self._listeners},CONTROLLER://{controller}",
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{it}:{it}" for it in self.ports)]
            ),
            "log.dirs": self.data_dir,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            **self.settings,
        }
        self._properties = home / "server.properties"
        self._properties.write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
        run([*java("kafka.tools.StorageTool"), "format", "-t", _CLUSTER_ID, "-c", self._properties])

    def _command(self) -> Command:
        return [*java("kafka.Kafka"), self._properties]

    def _is_ready(self) -> bool:
        try:
            with self.connect() as connection:
                return api.broker_count(connection) == self._NODES
        except ConnectionError:
            return False


class SecondNode(Kafka):
    """A broker alone, in the cluster of `first`."""

    _NODES = 2

    def __init__(
        self, home: Path, first: Kafka, settings: Mapping[str, object] | None = None
    ) -> None:
        port = free_port()
        own = {
            "process.roles": "broker",
            "node.id": 2,
            "controller.quorum.voters": first.voters,
            "listeners": f"PLAINTEXT://{HOST}:{port}",
        }
        super().__init__(home, {**own, **(settings or {})})
        self.port, self.bootstrap = port, f"{HOST}:{port}"

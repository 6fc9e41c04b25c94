"""A real Apache Kafka: one KRaft node that is both broker and controller."""

import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from harness import api
from harness.broker import Broker, free_port
from harness.process import Command, run, wait_for
from harness.tools import java
from harness.wire import HOST

_CLUSTER_ID = "c2Fwd29vZC1pbnRlcm9wIQ"


class Kafka(Broker):
    CLEAN_EXIT_CODE = 128 + signal.SIGTERM
    MIN_SEGMENT_BYTES = 1 << 20
    _NODES = 1
    _JARS = "jars"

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
        self.properties = home / "server.properties"
        self._prepare(properties)

    def _prepare(self, properties: Mapping[str, object]) -> None:
        self._write(properties)
        formatter = java("kafka.tools.StorageTool", self._JARS)
        run([*formatter, "format", "-t", _CLUSTER_ID, "-c", self.properties])

    def _write(self, properties: Mapping[str, object]) -> None:
        self.properties.write_text("".join(f"{k}={v}\n" for k, v in properties.items()))

    def _command(self) -> Command:
        return [*java("kafka.Kafka", self._JARS), self.properties]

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


class Kafka3(Kafka):
    _JARS = "kafka3"


class Kafka3OnZooKeeper(Kafka3):
    """Its ZooKeeper runs for as long as the `with` block."""

    def _prepare(self, properties: Mapping[str, object]) -> None:
        self._zookeeper_port = free_port()
        kraft = ("process.roles", "node.id", "controller.", "listener")
        own = {
            "broker.id": 1,
            "listeners": self._listeners,
            "zookeeper.connect": f"{HOST}:{self._zookeeper_port}",
        }
        self._write({k: v for k, v in properties.items() if not k.startswith(kraft)} | own)

    def __enter__(self) -> Self:
        settings = self.home / "zookeeper.properties"
        settings.write_text(
            f"dataDir={self.home / 'zookeeper'}\nclientPort={self._zookeeper_port}\n"
            f"clientPortAddress={HOST}\nadmin.enableServer=false\n"
        )
        command = [*java("org.apache.zookeeper.server.ZooKeeperServerMain", self._JARS), settings]
        with (self.home / "zookeeper.txt").open("wb") as log:
            self._zookeeper = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        return super().__enter__()

    def __exit__(self, failure: object, *_: object) -> None:
        super().__exit__(failure)
        self._zookeeper.kill()
        self._zookeeper.wait()


class QuorumNode(Kafka):
    """One of several nodes that are each both broker and controller."""

    # Three of these share a small machine.
    _HEAP = "-Xmx384m"

    def __init__(
        self,
        home: Path,
        node_id: int,
        controllers: Mapping[int, int],
        settings: Mapping[str, object],
        *,
        protocols: Sequence[str] = (),
    ) -> None:
        """`controllers` has the port of each node's controller listener."""
        self.node_id, self._controllers = node_id, controllers
        super().__init__(home, settings, protocols=protocols)

    def _prepare(self, properties: Mapping[str, object]) -> None:
        self.voters = ",".join(f"{node}@{HOST}:{it}" for node, it in self._controllers.items())
        own = {
            "node.id": self.node_id,
            "controller.quorum.voters": self.voters,
            "listeners": f"{self._listeners},CONTROLLER://{HOST}:{self._controllers[self.node_id]}",
        }
        super()._prepare({**properties, **own})

    def await_ready(self) -> None:
        """For a node that was spawned."""
        wait_for(f"node {self.node_id}", lambda: self._running() and self._is_ready())

    def _command(self) -> Command:
        return [self._HEAP if str(it).startswith("-Xmx") else it for it in super()._command()]

    def _is_ready(self) -> bool:
        try:
            with self.connect() as connection:
                return api.broker_count(connection) == len(self._controllers)
        except ConnectionError:
            return False

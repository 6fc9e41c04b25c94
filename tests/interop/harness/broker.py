"""What Kafka and sapwood have in common: a process, a port and a data directory."""

import itertools
import random
import socket
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Self

from harness import api
from harness.errors import Error
from harness.process import PATIENCE_SECONDS, Command, environment, run, wait_for
from harness.wire import HOST, Connection

# Below Linux's ephemeral range, so that no client socket takes a port while its broker is down.
_ports = itertools.cycle(random.sample(range(20_000, 32_000), 12_000))
_topic_numbers = itertools.count()


def free_port() -> int:
    for port in itertools.islice(_ports, 1000):
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
            return port
    raise RuntimeError("found no free port")


def fresh_topic_name() -> str:
    return f"topic{next(_topic_numbers)}"


class Broker(ABC):
    """Runs inside a `with` block. A restart keeps the port and the data."""

    CLEAN_EXIT_CODE: ClassVar[int]
    MIN_SEGMENT_BYTES: ClassVar[int]

    def __init__(
        self,
        home: Path,
        settings: Mapping[str, object] | None = None,
        *,
        protocols: Sequence[str] = (),
    ) -> None:
        """Each of `protocols` gets a listener, beside the PLAINTEXT one."""
        home.mkdir(exist_ok=True)
        self.home = home
        self.data_dir = home / "data"
        self.settings = dict(settings or {})
        self.port = free_port()
        self.bootstrap = f"{HOST}:{self.port}"
        self.ports = {"PLAINTEXT": self.port} | {it: free_port() for it in protocols}
        self._listeners = ",".join(f"{name}://{HOST}:{it}" for name, it in self.ports.items())
        self._log_path = home / "output.txt"
        self._process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def _command(self) -> Command: ...

    @abstractmethod
    def _is_ready(self) -> bool: ...

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException as failure:
            self.__exit__(failure)
            raise
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            if failure:
                print(f"log of {self.home}:\n{self.log()[-3000:]}")

    def spawn(self) -> None:
        """Starts the process without waiting for it to serve."""
        with self._log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [str(word) for word in self._command()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.home,
                env=environment(),
            )

    def start(self) -> None:
        self.spawn()
        wait_for(f"the broker in {self.home}", lambda: self._running() and self._is_ready())

    def failed_start(self, exit_code: int = 1) -> str:
        """Insists that start-up ends with this exit code, and gives what it printed."""
        return run(self._command(), cwd=self.home, exit_code=exit_code).stderr.decode()

    def stop(self) -> None:
        """Sends SIGTERM, and insists on a clean exit."""
        process = self._running()
        process.terminate()
        code = process.wait(PATIENCE_SECONDS)
        assert code == self.CLEAN_EXIT_CODE, f"exited {code}:\n{self.log()[-3000:]}"

    def kill(self) -> None:
        process = self._running()
        process.kill()
        process.wait()

    def _running(self) -> subprocess.Popen[bytes]:
        assert self._process, "the broker was never started"
        code = self._process.poll()
        assert code is None, f"the broker exited {code}:\n{self.log()[-3000:]}"
        return self._process

    @property
    def pid(self) -> int:
        return self._running().pid

    def log(self) -> str:
        """All that the broker has printed, in this run and earlier ones."""
        return self._log_path.read_text(errors="replace")

    def take_port_of(self, other: "Broker") -> None:
        """So that the other's clients come here."""
        self._listeners = self._listeners.replace(self.bootstrap, other.bootstrap)
        self.port, self.bootstrap, self.ports["PLAINTEXT"] = other.port, other.bootstrap, other.port

    def connect(self) -> Connection:
        return Connection(self.port)

    def partition_dir(self, topic: str, partition: int = 0) -> Path:
        return self.data_dir / f"{topic}-{partition}"

    def create_topic(
        self,
        configs: Mapping[str, object] | None = None,
        *,
        partitions: int = 1,
        name: str | None = None,
    ) -> str:
        """Returns the name of a new topic that is ready for writes."""
        name = name or fresh_topic_name()
        with self.connect() as connection:
            error = api.create_topic(connection, name, partitions=partitions, configs=configs)
        assert error == Error.NONE, f"creating {name} with {configs} gave {error!r}"
        self.await_topic(name, partitions)
        return name

    def await_topic(self, topic: str, partitions: int = 1) -> None:
        """Kafka answers CreateTopics before the partitions have their leader."""
        with self.connect() as connection:
            wait_for(
                f"the leaders of {topic}",
                lambda: all(
                    api.list_offset(connection, topic, api.LATEST, partition=index).error
                    == Error.NONE
                    for index in range(partitions)
                ),
            )

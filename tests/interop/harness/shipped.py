"""The files in deploy/, and a daemon that is started as they say."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path

from harness.broker import Broker
from harness.paths import PEERS, REPO, sapwood_binary
from harness.process import Command, run

DEPLOY = REPO / "deploy"


def build_package(directory: Path) -> Path:
    command: Command = [
        DEPLOY / "debian/build",
        "--binary",
        sapwood_binary(),
        "--output",
        directory,
    ]
    return Path(run(command, timeout=240).stdout.decode().strip())


def debian_tree(name: str) -> Path:
    """One of the trees that install.sh makes for the full suite."""
    tree = PEERS / "debian" / name
    assert tree.exists(), f"{tree} is missing: start the suite with tests/interop/run"
    return tree


def unit_setting(name: str) -> str:
    lines = (DEPLOY / "sapwood.service").read_text().splitlines()
    (value,) = (line.partition("=")[2] for line in lines if line.startswith(f"{name}="))
    return value


def image_instructions(name: str) -> list[str]:
    lines = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [line.partition(" ")[2] for line in lines if line.startswith(f"{name} ")]


def in_image(enter: Command, home: Path, variables: Mapping[str, str] | None = None) -> Command:
    """The binary with the image's variables and `variables`. Its volume is `home / "data"`."""
    words = [it.replace("/var/lib/sapwood", str(home / "data")) for it in image_instructions("ENV")]
    words += [f"{name}={value}" for name, value in (variables or {}).items()]
    return [*enter, "env", *words, sapwood_binary()]


def health_check() -> Command:
    (instruction,) = image_instructions("HEALTHCHECK")
    command: list[str] = json.loads(instruction.partition(" CMD ")[2])
    return command


class Shipped(Broker):
    """Runs in the private namespace that `enter` leads to, where its methods reach it."""

    CLEAN_EXIT_CODE = 0

    def __init__(self, home: Path, enter: Command, command: Command) -> None:
        super().__init__(home)
        self._enter = enter
        self._words = command

    def _command(self) -> Command:
        return self._words

    def _is_ready(self) -> bool:
        words = [str(word) for word in (*self._enter, *health_check())]
        return subprocess.run(words, capture_output=True).returncode == 0

    def kcat(self, address: str, *arguments: str, stdin: str = "") -> str:
        return run(
            [*self._enter, "kcat", "-b", address, *arguments], stdin.encode()
        ).stdout.decode()

    def status(self, path: str, *flags: str | Path, site: str = "http://127.0.0.1:9308") -> int:
        """Of the HTTP listener's answer to curl."""
        curl = ["curl", "--silent", "--noproxy", "*", "--output", "/dev/null"]
        return int(run([*self._enter, *curl, "-w", "%{http_code}", *flags, site + path]).stdout)

    def advertised(self, address: str) -> str:
        """What a client that connects to `address` is told."""
        (broker,) = json.loads(self.kcat(address, "-L", "-J"))["brokers"]
        return str(broker["name"])

    def stop_quietly(self, *, is_open: bool = False) -> None:
        """Insists on no warning, in text or in JSON, but of listeners that are open to all."""
        self.stop()
        warnings = [line for line in self.log().splitlines() if "INFO" not in line]
        kinds = {"lets in anyone" in it for it in warnings}
        assert kinds == ({True} if is_open else set()), warnings

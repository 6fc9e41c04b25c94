"""A Debian that boots under its own systemd, with no network but its own loopback."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.process import PATIENCE_SECONDS, Command, run, wait_for
from harness.shipped import debian_tree

_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class Machine:
    """Its files are a copy, in `home`. They outlast a shutdown."""

    def __init__(self, home: Path) -> None:
        assert os.geteuid() == 0, "this test needs root"
        self.root = home / "root"
        self._console = home / "console.txt"
        self._init = 0
        run(["cp", "--archive", "--reflink=auto", debian_tree("machine"), self.root])
        (self.root / "etc/hosts").write_text("127.0.0.1 localhost\n")

    @contextmanager
    def booted(self) -> Iterator[None]:
        # systemd-nspawn leaves its locks in /run, so it gets a /run of its own.
        command = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /run && exec "$@"', "-"]
        # The machine shuts down if the suite dies.
        command += ["setpriv", "--pdeathsig", "TERM", "systemd-nspawn", "--boot"]
        command += ["--directory", str(self.root), "--machine", f"sapwood-{os.getpid()}"]
        command += ["--private-network", "--register=no", "--keep-unit", "--link-journal=no"]
        with (
            _own_cgroup() as in_cgroup,
            self._console.open("ab") as console,
            subprocess.Popen(
                [*in_cgroup, *command], stdin=subprocess.DEVNULL, stdout=console, stderr=console
            ) as nspawn,
        ):
            try:
                self._init = wait_for("systemd", lambda: self._find_init(nspawn))
                wait_for("the end of the boot", self._is_up)
                yield
            finally:
                nspawn.terminate()
                try:
                    nspawn.wait(PATIENCE_SECONDS)
                finally:
                    # A second signal kills a machine that has not shut down.
                    nspawn.terminate()

    def _find_init(self, nspawn: subprocess.Popen[bytes]) -> int | None:
        assert nspawn.poll() is None, self._console.read_text()
        listing = ["ps", "--ppid", str(nspawn.pid), "-o", "pid=,comm="]
        children = subprocess.run(listing, capture_output=True, text=True).stdout.splitlines()
        return next((int(it.split()[0]) for it in children if it.endswith(" systemd")), None)

    def _is_up(self) -> bool:
        return self.succeeds("systemctl", "is-active", "multi-user.target")

    @property
    def enter(self) -> Command:
        return ["nsenter", "--target", self._init, "--all", "env", "-i", f"PATH={_PATH}"]

    @property
    def on_network(self) -> Command:
        """Runs one of the suite's own programs on the machine's loopback."""
        return ["nsenter", "--target", self._init, "--net"]

    def run(self, *command: str, stdin: str = "", exit_code: int = 0) -> str:
        return run([*self.enter, *command], stdin.encode(), exit_code=exit_code).stdout.decode()

    def succeeds(self, *command: str) -> bool:
        words = [str(word) for word in (*self.enter, *command)]
        return subprocess.run(words, capture_output=True, timeout=PATIENCE_SECONDS).returncode == 0

    def write(self, path: str, text: str) -> None:
        self.run("mkdir", "--parents", str(Path(path).parent))
        self.run("tee", path, stdin=text)


@contextmanager
def _own_cgroup() -> Iterator[list[str]]:
    """Gives the words that put a command in a new cgroup, where systemd may make more.

    With --keep-unit, the machine would otherwise leave its cgroups in the suite's own.
    """
    groups = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        mounts = {"": ["unified", "."], "name=systemd": ["systemd"]}.get(controllers, [])
        for mount in mounts:
            parent = Path("/sys/fs/cgroup", mount, own.lstrip("/"))
            if (parent / "cgroup.procs").exists():
                groups.append(parent / f"sapwood-machine-{os.getpid()}")
    for group in groups:
        group.mkdir()
    joins = [f"echo $$ >{shlex.quote(str(group))}/cgroup.procs" for group in groups]
    try:
        yield ["sh", "-c", " && ".join([*joins, 'exec "$@"']), "-"]
    finally:
        for group in groups:
            run(["find", group, "-depth", "-type", "d", "-delete"])

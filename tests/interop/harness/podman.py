"""A podman whose images and containers are all in one directory, and have no network."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.namespace import private_namespace
from harness.paths import REPO, sapwood_binary
from harness.process import Command, run, wait_for
from harness.shipped import DEPLOY, debian_tree, image_instructions

IMAGE = "localhost/sapwood"
_CGROUP = f"sapwood-podman-{os.getpid()}"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Podman's default limits are above those of some hosts, and its locks and its events would
# otherwise be kept in the machine's own directories.
_SETTINGS = """
[containers]
default_ulimits = []

[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
runtime = "runc"
"""


class Podman:
    """Runs in the private namespace that `enter` leads to, so that its mounts go with that."""

    def __init__(self, home: Path, enter: Command) -> None:
        self._home = home
        (home / "containers.conf").write_text(_SETTINGS)
        # Podman's sockets need a short path, and it keeps a cache in /var/lib whatever it is told.
        for directory in "/run", "/var/lib/containers":
            run([*enter, "mount", "--mkdir", "-t", "tmpfs", "tmpfs", directory])
        self._command = [*enter, "env", f"CONTAINERS_CONF={home}/containers.conf", f"TMPDIR={home}"]
        # vfs works on every filesystem, even inside another container.
        self._command += ["podman", "--root", home / "storage", "--storage-driver", "vfs"]
        self._command += ["--network-config-dir", home / "networks"]

    def __call__(self, *arguments: str | Path, stdin: str = "", exit_code: int = 0) -> str:
        """Gives stdout, or stderr if the command is meant to fail."""
        if arguments[0] == "run":
            arguments = ("run", f"--cgroup-parent=/{_CGROUP}", *arguments[1:])
        done = run([*self._command, *arguments], stdin.encode(), exit_code=exit_code, timeout=300)
        return (done.stderr if exit_code else done.stdout).decode()

    def log(self, container: str) -> str:
        return run([*self._command, "logs", container]).stderr.decode()

    def build_image(self) -> None:
        """Builds the Dockerfile's last stage as it stands, on the binary under test."""
        tarball = self._home / "base.tar"
        run(["tar", "--create", "--file", tarball, "--directory", debian_tree("base"), "."])
        base = image_instructions("FROM")[-1]
        self("import", "--change", f"ENV=PATH={_PATH}", tarball, base)
        tarball.unlink()

        built = self._home / "build/src/target/release"
        built.mkdir(parents=True)
        shutil.copy(sapwood_binary(), built / "sapwood")
        self(
            *("build", "--file", DEPLOY / "Dockerfile", "--tag", IMAGE, "--format", "docker"),
            *("--build-context", f"build={self._home / 'build'}", "--pull=never"),
            *("--isolation", "chroot", "--layers=false", REPO),
        )


@contextmanager
def private_podman(home: Path) -> Iterator[Podman]:
    """Removes its containers and their cgroups at the end, however the tests have gone."""
    cache = Path("/var/lib/containers")
    had_cache = cache.exists()
    try:
        with private_namespace() as enter:
            podman = Podman(home, enter)
            try:
                yield podman
            finally:
                podman("rm", "--all", "--force", "--time=0")
    finally:
        # The mount was private, but its mount point was not.
        if cache.exists() and not had_cache:
            cache.rmdir()
        wait_for("the end of podman's processes", _remove_cgroups)


def _remove_cgroups() -> bool:
    """Version 1 of cgroups has a tree for each controller. A cgroup that is in use stays."""
    top = Path("/sys/fs/cgroup")
    groups = {it.resolve() for it in [*top.glob(_CGROUP), *top.glob(f"*/{_CGROUP}")]}
    for group in groups:
        subprocess.run(["find", group, "-depth", "-type", "d", "-delete"], capture_output=True)
    return not any(group.exists() for group in groups)

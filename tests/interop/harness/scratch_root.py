"""A root directory in which packages can be installed without touching the machine.

It sees /etc, /usr and dpkg's database through overlays, and nothing else of /var or /run. So
neither a real broker's data nor a running systemd is within its reach.
"""

from pathlib import Path

from harness.process import Command, run

_OVERLAID = ("etc", "usr", "bin", "sbin", "lib", "lib64", "var/lib/dpkg")
_EMPTY = ("dev", "proc", "run", "tmp", "var/log")
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class ScratchRoot:
    """The mounts are made in the private namespace that `enter` leads to, and go with it."""

    def __init__(self, home: Path, enter: Command) -> None:
        self.path, changes = home / "root", home / "changes"
        self.enter: Command = [*enter, "chroot", self.path, "env", "-i", f"PATH={_PATH}"]

        changes.mkdir()
        run([*enter, "mount", "-t", "tmpfs", "tmpfs", changes])
        run(["install", "-d", self.path, *(self.path / name for name in _EMPTY)])
        for name in _OVERLAID:
            real, inside = Path("/", name), self.path / name
            if real.is_symlink():
                inside.symlink_to(real.readlink())
            elif real.exists():
                upper, work = changes / name / "upper", changes / name / "work"
                run([*enter, "install", "-d", inside, upper, work])
                layers = f"lowerdir={real},upperdir={upper},workdir={work}"
                run([*enter, "mount", "-t", "overlay", "-o", layers, "overlay", inside])
        run([*enter, "mount", "-t", "proc", "proc", self.path / "proc"])
        (self.path / "dev/null").touch()
        run([*enter, "mount", "--bind", "/dev/null", self.path / "dev/null"])
        # In a container the real one is a mount, which an overlay does not show.
        self.write("/etc/hosts", "127.0.0.1 localhost\n")

    def run(self, *command: str | Path, stdin: str = "", exit_code: int = 0) -> str:
        return run([*self.enter, *command], stdin.encode(), exit_code=exit_code).stdout.decode()

    def write(self, path: str, text: str) -> None:
        self.run("tee", path, stdin=text)

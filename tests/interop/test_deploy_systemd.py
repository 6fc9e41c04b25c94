"""The Debian package on a machine that has booted, where a real systemd runs its unit."""

import json
import shutil
import syslog
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.certificates import Authority
from harness.machine import Machine
from harness.process import run, wait_for
from harness.shipped import DEPLOY, build_package

pytestmark = pytest.mark.sapwood_only

CONFFILE = "/etc/sapwood/server.properties"
DROP_IN = "/etc/systemd/system/sapwood.service.d/override.conf"
INSTALL = ("apt-get", "install", "--yes", "--reinstall", "/sapwood.deb")
AS_SAPWOOD = ("runuser", "--user", "sapwood", "--")
TLS = "listeners=PLAINTEXT://localhost:9092,SSL://127.0.0.1:9093\nssl.keystore.location="


@pytest.fixture(scope="module")
def package(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build_package(tmp_path_factory.mktemp("deb"))


@pytest.fixture(scope="module")
def installed(tmp_path_factory: pytest.TempPathFactory, package: Path) -> Iterator[Machine]:
    machine = Machine(tmp_path_factory.mktemp("machine"))
    shutil.copy(package, machine.root / "sapwood.deb")
    with machine.booted():
        machine.run(*INSTALL)
        yield machine


@pytest.fixture
def machine(installed: Machine) -> Machine:
    """As the package leaves it, with an empty journal."""
    installed.run("systemctl", "stop", "sapwood")
    installed.run("sh", "-c", f"rm -rf {DROP_IN} /srv/sapwood /var/lib/sapwood-id/*")
    installed.run("find", "/var/lib/sapwood", "-mindepth", "1", "-delete")
    configure(installed, "")
    installed.run("journalctl", "--sync")
    installed.run("journalctl", "--rotate", "--vacuum-files=1", "--vacuum-size=1")
    return installed


def configure(machine: Machine, lines: str, drop_in: str = "") -> None:
    """Adds `lines` to the packaged settings, and `drop_in` to the unit's [Service]."""
    machine.write(CONFFILE, f"{(DEPLOY / 'server.properties').read_text()}\n{lines}\n")
    machine.write(DROP_IN, f"[Service]\n{drop_in}\n")
    machine.run("systemctl", "daemon-reload")
    machine.succeeds("systemctl", "reset-failed", "sapwood")


def put_key(machine: Machine, path: str, store: Path, owner: str = "root:sapwood") -> None:
    machine.write(path, store.read_text())
    machine.run("chown", owner, path)
    machine.run("chmod", "0640", path)


def kcat(machine: Machine, *arguments: str, stdin: str = "") -> str:
    command = [*machine.on_network, "kcat", "-b", "127.0.0.1:9092", "-t", "trees", *arguments]
    return run(command, stdin.encode()).stdout.decode()


def main_pid(machine: Machine) -> int:
    return int(machine.run("systemctl", "show", "--value", "--property=MainPID", "sapwood"))


def journal(machine: Machine) -> list[tuple[int, str]]:
    """The priority and the text of each line that the broker has logged."""
    lines = machine.run("journalctl", "--identifier=sapwood", "--output=json").splitlines()
    return [(int(it["PRIORITY"]), it["MESSAGE"]) for it in map(json.loads, lines)]


def logged(machine: Machine, text: str, times: int = 1) -> set[int]:
    """Waits for lines that have `text`, and gives their priorities."""

    def found() -> set[int] | None:
        priorities = [priority for priority, message in journal(machine) if text in message]
        return set(priorities) if len(priorities) >= times else None

    return wait_for(f"{text!r} in the journal", found)


def doctor(machine: Machine, *launcher: str, exit_code: int = 0) -> list[dict[str, str]]:
    command = [*launcher, "sapwood", "doctor", "--json", "server.properties"]
    report = machine.run("env", "--chdir=/etc/sapwood", *command, exit_code=exit_code)
    checks: list[dict[str, str]] = json.loads(report)["checks"]
    return checks


def failed_start(machine: Machine) -> None:
    machine.run("systemctl", "start", "sapwood", exit_code=1)
    machine.run("systemctl", "stop", "sapwood")


def test_the_manuals_steps_give_a_service_that_outlasts_a_kill_an_upgrade_and_a_reboot(
    tmp_path: Path, package: Path
) -> None:
    machine = Machine(tmp_path)
    shutil.copy(package, machine.root / "sapwood.deb")
    with machine.booted():
        machine.run(*INSTALL)
        assert main_pid(machine) == 0
        verdicts = {it["check"]: it["verdict"] for it in doctor(machine)}
        assert {verdicts[it] for it in ("unit", "listeners", "io_uring", "O_DIRECT")} == {"ok"}
        machine.run("systemctl", "enable", "--now", "sapwood")
        kcat(machine, "-P", stdin="oak\n")
        assert {priority for priority, _ in journal(machine)} == {syslog.LOG_INFO}
        curl = [*machine.on_network, "curl", "--fail", "--noproxy", "*", "127.0.0.1:9308/metrics"]
        assert 'backend="uring"' in run(curl).stdout.decode()

        killed = main_pid(machine)
        machine.run("systemctl", "kill", "--signal=KILL", "sapwood")
        logged(machine, "serving", times=2)
        restarted = main_pid(machine)
        kcat(machine, "-P", stdin="ash\n")

        machine.run(*INSTALL)
        assert len({0, killed, restarted, main_pid(machine)}) == 4
        kcat(machine, "-P", stdin="elm\n")

    with machine.booted():
        assert kcat(machine, "-C", "-e") == "oak\nash\nelm\n"
        logged(machine, "stopped", times=2)
        machine.run("apt-get", "purge", "--yes", "sapwood")
        assert main_pid(machine) == 0
        machine.run("test", "-d", "/var/lib/sapwood/trees-0")


def test_a_reload_and_stray_signals_leave_it_serving(machine: Machine, tmp_path: Path) -> None:
    store = Authority(tmp_path / "authority").issue("CN=broker").store
    put_key(machine, "/etc/sapwood/key.pem", store)
    configure(machine, f"{TLS}/etc/sapwood/key.pem")
    machine.run("systemctl", "start", "sapwood")
    pid = main_pid(machine)

    machine.run("systemctl", "reload", "sapwood")
    logged(machine, "listener SSL has reloaded its certificates")
    machine.run("systemctl", "kill", "--signal=HUP", "sapwood")
    logged(machine, "listener SSL has reloaded its certificates", times=2)
    machine.run("systemctl", "kill", "--signal=USR1", "sapwood")
    logged(machine, "ignoring SIGUSR1")
    kcat(machine, "-P", stdin="oak\n")
    assert main_pid(machine) == pid


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_each_line_reaches_the_journal_at_its_priority(machine: Machine, log_format: str) -> None:
    settings = f"sapwood.logging.format={log_format}\nnum.io.threads=8"
    configure(machine, f"{settings}\nnum.partitions=many\nlog.retention.hour=1")
    failed_start(machine)
    assert logged(machine, "many") == logged(machine, "did you mean") == {syslog.LOG_ERR}

    configure(machine, settings)
    machine.run("systemctl", "start", "sapwood")
    assert logged(machine, "serving") == {syslog.LOG_INFO}
    assert logged(machine, "no effect") == {syslog.LOG_WARNING}
    assert [message for _, message in journal(machine) if message.startswith("<")] == []


def test_a_missing_volume_stops_the_service_and_fails_doctor(machine: Machine) -> None:
    machine.run("systemctl", "start", "sapwood")
    machine.run("systemctl", "stop", "sapwood")
    machine.run("mv", "/var/lib/sapwood", "/srv/sapwood")
    for launcher in (), AS_SAPWOOD:
        assert "holds no data" in str(doctor(machine, *launcher, exit_code=1))
    machine.run("test", "!", "-e", "/var/lib/sapwood")
    failed_start(machine)
    logged(machine, "holds no data")
    for launcher in (), AS_SAPWOOD:
        assert "holds no data" in str(doctor(machine, *launcher, exit_code=1))


class Obstacle(NamedTuple):
    """Settings that the unit cannot start with, and a drop-in with which it can, if any."""

    settings: str
    remedy: str
    drop_in: str | None = None


OBSTACLES = {
    "privileged-port": Obstacle(
        "listeners=PLAINTEXT://localhost:80",
        "CAP_NET_BIND_SERVICE",
        "CapabilityBoundingSet=CAP_NET_BIND_SERVICE\nAmbientCapabilities=CAP_NET_BIND_SERVICE",
    ),
    "unknown-host": Obstacle("listeners=PLAINTEXT://broker.invalid:9092", "/etc/hosts"),
    "read-only-data": Obstacle(
        "log.dirs=/srv/sapwood", "ReadWritePaths=", "ReadWritePaths=/srv/sapwood"
    ),
    "relative-data": Obstacle("log.dirs=data", "in full", "WorkingDirectory=/var/lib/sapwood"),
    "relative-key": Obstacle(f"{TLS}key.pem", "in full", "WorkingDirectory=/etc/sapwood"),
    "key-in-a-home": Obstacle(f"{TLS}/home/oak/key.pem", "hides", "ProtectHome=read-only"),
    "key-in-tmp": Obstacle(f"{TLS}/tmp/key.pem", "hides", "BindReadOnlyPaths=/tmp/key.pem"),
    "roots-key": Obstacle(f"{TLS}/etc/sapwood/roots.pem", "broker's user"),
}


@pytest.mark.parametrize("obstacle", OBSTACLES.values(), ids=OBSTACLES)
def test_doctor_fails_just_when_the_unit_does(
    machine: Machine, tmp_path: Path, obstacle: Obstacle
) -> None:
    store = Authority(tmp_path / "authority").issue("CN=broker").store
    for path in "/etc/sapwood/key.pem", "/home/oak/key.pem", "/tmp/key.pem":
        put_key(machine, path, store)
    put_key(machine, "/etc/sapwood/roots.pem", store, owner="root:root")
    machine.run("install", "-d", "-o", "sapwood", "/srv/sapwood")

    configure(machine, obstacle.settings)
    for launcher in (), AS_SAPWOOD:
        failures = [it for it in doctor(machine, *launcher, exit_code=1) if it["verdict"] == "fail"]
        assert any(obstacle.remedy in it["found"] + it["remedy"] for it in failures), failures
    failed_start(machine)
    logged(machine, obstacle.remedy)

    if obstacle.drop_in:
        configure(machine, obstacle.settings, obstacle.drop_in)
        for action in "start", "stop":
            for launcher in (), AS_SAPWOOD:
                doctor(machine, *launcher)
            machine.run("systemctl", action, "sapwood")


def test_as_root_doctor_meets_all_that_the_unit_sets(machine: Machine, tmp_path: Path) -> None:
    store = Authority(tmp_path / "authority").issue("CN=broker").store
    put_key(machine, "/root/key.pem", store, owner="root:root")
    machine.write("/etc/default/sapwood", "FLAGS='--shards 1'\n")
    drop_in = """
        LoadCredential=key:/root/key.pem
        LimitNOFILE=5000
        SystemCallFilter=~io_uring_setup
        EnvironmentFile=/etc/default/sapwood
        Environment=SAPWOOD_METRICS_LISTEN=127.0.0.1:9999
        ExecStart=
        ExecStart=/usr/bin/sapwood serve /etc/sapwood/server.properties $FLAGS \\
            --set ssl.keystore.location=${CREDENTIALS_DIRECTORY}/key
    """
    configure(machine, f"{TLS}/absent", drop_in)
    # This stands for a new release, which lies where the unit sees nothing.
    machine.run("cp", "/usr/bin/sapwood", "/root/sapwood")
    for program, action in ("sapwood", "start"), ("/root/sapwood", "stop"):
        report = json.loads(machine.run(program, "doctor", "--json", "--unit", "sapwood"))
        found = {it["check"]: it["found"] for it in report["checks"]}
        assert "SSL's is valid" in found["certificates"]
        assert "limit 5000" in found["descriptors"]
        assert "refused" in found["io_uring"]
        assert "1 shard," in found["cpus"]
        assert "127.0.0.1:9999" in found["listeners"]
        machine.run("systemctl", action, "sapwood")


def test_as_root_doctor_changes_nothing_and_logs_no_password(machine: Machine) -> None:
    def files() -> str:
        return machine.run(
            "find", "/var/lib/sapwood", "/var/lib/sapwood-id", "-printf", "%p %u %m\n"
        )

    machine.run("systemctl", "start", "sapwood")
    before = files()
    # systemd passes over a setting that it does not know, but refuses one from `systemd-run`.
    configure(machine, "", "StateDirectoryMode=0755\nX-Owner=oak")
    report = machine.run("sapwood", "doctor", CONFFILE, "--set=ssl.key.password=acorn")
    assert "inside its sandbox" in report
    assert "acorn" not in machine.run("journalctl", "--all")

    # The next start would give the files to this user, but the running broker still needs them.
    configure(machine, "", "User=nobody")
    machine.succeeds("sapwood", "doctor", CONFFILE)
    assert files() == before
    kcat(machine, "-P", stdin="oak\n")


def test_doctor_knows_that_a_start_takes_a_new_disk_from_root(machine: Machine) -> None:
    machine.run("chown", "root:root", "/var/lib/sapwood")
    for launcher in (), AS_SAPWOOD:
        doctor(machine, *launcher)
    assert machine.run("stat", "--format=%U", "/var/lib/sapwood") == "root\n"
    machine.run("systemctl", "start", "sapwood")


def test_doctor_fails_for_a_sandbox_that_systemd_cannot_make(machine: Machine) -> None:
    configure(machine, "", "ReadWritePaths=/srv/absent")
    for launcher in (), AS_SAPWOOD:
        failures = [it for it in doctor(machine, *launcher, exit_code=1) if it["verdict"] == "fail"]
        assert [it["check"] for it in failures] == ["unit"]
        assert "/srv/absent" in failures[0]["found"]
    failed_start(machine)

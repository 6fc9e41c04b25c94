"""The Debian package, installed with dpkg in a scratch root."""

import gzip
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.dashboards import NAMES
from harness.namespace import private_namespace
from harness.paths import REPO
from harness.process import Command, run
from harness.scratch_root import ScratchRoot
from harness.shipped import DEPLOY, Shipped, build_package, unit_setting

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only, pytest.mark.timeout(300)]

BUILD = DEPLOY / "debian/build"
CONFFILE = "/etc/sapwood/server.properties"
UNIT = "/usr/lib/systemd/system/sapwood.service"
# Other packages' triggers are slow, and slim images tell dpkg to leave out manuals.
DPKG = ("dpkg", "--no-triggers", "--path-include=*")
INSTALL = (*DPKG, "--install", "/sapwood.deb")
SERVICE = (
    *("setpriv", "--reuid", unit_setting("User"), "--regid", unit_setting("Group")),
    *("--init-groups", "--no-new-privs", *unit_setting("ExecStart").split()),
)


@pytest.fixture(scope="module")
def package(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build_package(tmp_path_factory.mktemp("deb"))


@pytest.fixture
def enter() -> Iterator[Command]:
    with private_namespace() as enter:
        yield enter


@pytest.fixture
def root(tmp_path: Path, enter: Command, package: Path) -> ScratchRoot:
    """Without the package or its user, whether or not the machine has them."""
    root = ScratchRoot(tmp_path, enter)
    shutil.copy(package, root.path / "sapwood.deb")
    root.run(*DPKG, "--purge", "sapwood")
    root.run(
        "sed", "-i", "/^sapwood:/d", "/etc/passwd", "/etc/group", "/etc/shadow", "/etc/gshadow"
    )
    return root


def test_it_serves_as_its_user_and_the_data_outlasts_a_purge(
    tmp_path: Path, enter: Command, root: ScratchRoot
) -> None:
    root.run(*INSTALL)
    command = [*root.enter, *SERVICE]
    uid = int(root.run("id", "-u", "sapwood"))
    assert 0 < uid < 1000

    with Shipped(tmp_path, enter, command) as sapwood:
        assert f"Uid:\t{uid}\t{uid}\t" in Path(f"/proc/{sapwood.pid}/status").read_text()
        sapwood.kcat("localhost:9092", "-P", "-t", "trees", stdin="oak\nash\n")
        sapwood.stop_quietly()
        log = root.path / "var/lib/sapwood/trees-0" / f"{0:020}.log"
        assert log.stat().st_uid == uid

        root.run(*DPKG, "--remove", "sapwood")
        root.run("test", "!", "-e", "/usr/bin/sapwood", "-a", "-e", CONFFILE)
        assert "/var/lib/sapwood" in root.run(*DPKG, "--purge", "sapwood")
        root.run("test", "!", "-e", CONFFILE)

        root.run(*INSTALL)
        sapwood.start()
        assert sapwood.kcat("localhost:9092", "-C", "-t", "trees", "-e") == "oak\nash\n"
        sapwood.stop_quietly()


def test_the_service_refuses_to_start_anew_when_its_volume_is_missing(
    tmp_path: Path, enter: Command, root: ScratchRoot
) -> None:
    root.run(*INSTALL)
    writable = [f"/var/lib/{it}" for it in unit_setting("StateDirectory").split()]
    assert str(Path(SERVICE[-1].partition("=")[2]).parent) in writable
    with Shipped(tmp_path, enter, [*root.enter, *SERVICE]) as sapwood:
        sapwood.kcat("localhost:9092", "-P", "-t", "trees", stdin="oak\n")
        sapwood.stop()

        root.run("mv", "/var/lib/sapwood", "/var/lib/volume")
        # As systemd does for a StateDirectory.
        root.run("install", "-d", "-o", "sapwood", "/var/lib/sapwood")
        assert "holds no data" in sapwood.failed_start(exit_code=2)

        root.run("mv", "--no-target-directory", "/var/lib/volume", "/var/lib/sapwood")
        sapwood.start()
        assert sapwood.kcat("localhost:9092", "-C", "-t", "trees", "-e") == "oak\n"


@pytest.mark.parametrize("directory", ["/tmp", "/var/tmp"])
def test_the_service_refuses_a_directory_that_systemd_empties_at_each_stop(
    tmp_path: Path, enter: Command, root: ScratchRoot, directory: str
) -> None:
    root.run(*INSTALL)
    # The mount that PrivateTmp makes.
    private = tmp_path / "systemd-private-0123abcd-sapwood.service-Xy12Zq/tmp"
    inside = root.path / directory.lstrip("/")
    run(["install", "-d", "-m", "1777", private, inside])
    run([*enter, "mount", "--bind", private, inside])
    stock = (REPO / "tests/data/kraft.properties").read_text()
    root.write(CONFFILE, stock.replace("=/tmp/", f"={directory}/"))
    refusal = Shipped(tmp_path, enter, [*root.enter, *SERVICE]).failed_start()
    assert "log.dirs" in refusal
    assert "emptied at each stop" in refusal
    assert list(private.iterdir()) == []


def test_doctor_goes_by_the_units_files_where_no_systemd_runs(root: ScratchRoot) -> None:
    def failures(*flags: str, exit_code: int = 1) -> list[str]:
        report = root.run("sapwood", "doctor", "--json", CONFFILE, *flags, exit_code=exit_code)
        checks = json.loads(report)["checks"]
        return [f"{it['found']} {it['remedy']}" for it in checks if it["verdict"] == "fail"]

    root.run(*INSTALL)
    root.run("install", "-d", "-o", "sapwood", "/srv/data")
    root.write(CONFFILE, "log.dirs=/srv/data\nlisteners=PLAINTEXT://localhost:80\n")
    directory, port = failures()
    assert "ReadWritePaths=/srv/data " in directory
    assert "CAP_NET_BIND_SERVICE" in port
    assert failures("--no-unit", exit_code=0) == []

    root.run("mkdir", "/etc/systemd/system/sapwood.service.d")
    root.write("/etc/systemd/system/sapwood.service.d/data.conf", "[Service]\nReadWritePaths=/srv")
    assert failures() == [port]


def test_only_root_and_the_broker_can_read_the_settings(root: ScratchRoot) -> None:
    def access() -> str:
        return root.run("stat", "--format", "%a %U:%G", CONFFILE).strip()

    root.run(*INSTALL)
    assert access() == "640 root:sapwood"
    # As an earlier release left it.
    root.run("chown", "root:root", CONFFILE)
    root.run("chmod", "644", CONFFILE)
    root.run(*INSTALL)
    assert access() == "640 root:sapwood"


def test_an_upgrade_keeps_the_settings_and_restarts_and_a_removal_stops(root: ScratchRoot) -> None:
    # No systemd runs here, so these only note what they are asked.
    root.run("mkdir", "-p", "/run/systemd/system")
    for tool in "/usr/bin/systemctl", "/usr/bin/deb-systemd-invoke":
        root.write(tool, '#!/bin/sh\necho "$@" >>/asked\n')

    def asked_by(*command: str) -> list[str]:
        root.run(*command)
        lines = (root.path / "asked").read_text().splitlines()
        (root.path / "asked").unlink()
        return lines

    assert asked_by(*INSTALL) == ["daemon-reload"]
    root.write(CONFFILE, "num.partitions=3\n")
    assert asked_by(*INSTALL) == ["daemon-reload", "try-restart sapwood.service"]
    assert root.run("cat", CONFFILE) == "num.partitions=3\n"
    removal = asked_by(*DPKG, "--remove", "sapwood")
    assert removal == ["stop sapwood.service", "disable sapwood.service", "daemon-reload"]


def test_systemd_accepts_the_installed_unit(root: ScratchRoot) -> None:
    root.run(*INSTALL)
    assert root.run("dpkg", "--verify", "sapwood") == ""

    def complaints(exit_code: int = 0) -> list[str]:
        """It exits 0 even if it ignores a line, and it reports on other units too."""
        verify = [*root.enter, "systemd-analyze", "verify", "--man=no", UNIT]
        lines = run(verify, exit_code=exit_code).stderr.decode().splitlines()
        return [line for line in lines if "sapwood" in line]

    assert complaints() == []
    root.run("sed", "-i", "s/^ProtectSystem=/ProtectSytem=/", UNIT)
    assert "ProtectSytem" in "".join(complaints())
    root.run("rm", "/usr/bin/sapwood")
    assert "not executable" in "".join(complaints(exit_code=1))


def test_it_holds_the_manual_completions_dashboards_and_rules(
    tmp_path: Path, package: Path
) -> None:
    run(["dpkg-deb", "--extract", package, tmp_path])
    share = tmp_path / "usr/share"
    assert b".TH sapwood 1" in gzip.decompress((share / "man/man1/sapwood.1.gz").read_bytes())
    for path in (
        "bash-completion/completions/sapwood",
        "fish/vendor_completions.d/sapwood.fish",
        "zsh/vendor-completions/_sapwood",
    ):
        assert "doctor" in (share / path).read_text()
    for directory in "dashboards", "provisioning":
        run(["diff", "-r", REPO / "grafana" / directory, share / "sapwood/grafana" / directory])
    assert sorted(it.stem for it in (share / "sapwood/grafana/dashboards").iterdir()) == list(NAMES)
    run(["diff", DEPLOY / "prometheus/alerts.yml", share / "sapwood/prometheus/alerts.yml"])
    assert b"libc6 (>= " in run(["dpkg-deb", "--field", package, "Depends"]).stdout


def test_the_build_refuses_bad_arguments(tmp_path: Path) -> None:
    assert b"Usage" in run([BUILD, "--binary"], exit_code=2).stderr
    for binary, complaint in ("/bin/true", b"is not sapwood"), (tmp_path, b"not an executable"):
        assert (
            complaint in run([BUILD, "--binary", binary, "--output", tmp_path], exit_code=1).stderr
        )
    assert list(tmp_path.iterdir()) == []

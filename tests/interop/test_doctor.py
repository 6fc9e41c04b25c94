"""`sapwood doctor` finds what the daemon would meet on a confined host, and gives a remedy."""

import errno
import json
import os
import socket
from pathlib import Path

import pytest

from harness.confine import confined
from harness.kafka import Kafka
from harness.namespace import private_namespace
from harness.paths import sapwood_binary
from harness.process import Command, run
from harness.sapwood import Sapwood
from test_fallbacks import NOBODY, USUAL_MEMLOCK_BYTES, nobodys_home, ramfs, root

# The fixtures, which pytest finds by name.
__all__ = ["nobodys_home", "ramfs", "root"]

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

AS_NOBODY = confined("--user", NOBODY, "--memlock", USUAL_MEMLOCK_BYTES)
FREE_PORTS = ("--set=listeners=127.0.0.1:0", "--set=sapwood.metrics.listen=127.0.0.1:0")


def examine(
    program: Command, data_dir: Path, *flags: str, exit_code: int = 0
) -> dict[str, dict[str, str]]:
    command = [*program, "doctor", "--json", "--data-dir", data_dir, *FREE_PORTS, *flags]
    done = run(command, exit_code=exit_code)
    checks = json.loads(done.stdout)["checks"]
    assert all(bool(it["remedy"]) == (it["verdict"] != "ok") for it in checks), checks
    return {it["check"]: it for it in checks}


def test_an_unprivileged_user_passes_and_nothing_is_left_behind(nobodys_home: Path) -> None:
    checks = examine([*AS_NOBODY, nobodys_home / "sapwood"], nobodys_home / "data")
    assert {checks[name]["verdict"] for name in ("io_uring", "O_DIRECT", "data directory")} == {
        "ok"
    }
    assert [path.name for path in nobodys_home.iterdir()] == ["sapwood"]


@pytest.mark.parametrize(
    ("error", "remedy"), [(errno.EPERM, "deploy/seccomp.json"), (errno.ENOMEM, "memlock")]
)
def test_refused_io_uring_fails_only_if_insisted_on(
    tmp_path: Path, error: int, remedy: str
) -> None:
    program = [*confined("--deny-io-uring", error), sapwood_binary()]
    lenient = examine(program, tmp_path)["io_uring"]
    strict = examine(program, tmp_path, "--set=sapwood.io.backend=uring", exit_code=1)["io_uring"]
    assert (lenient["verdict"], strict["verdict"]) == ("warn", "fail")
    assert remedy in lenient["remedy"]
    assert remedy in strict["remedy"]


def test_a_filesystem_in_memory_fails(ramfs: Path) -> None:
    checks = examine([sapwood_binary()], ramfs, exit_code=1)
    assert (checks["O_DIRECT"]["verdict"], checks["filesystem"]["verdict"]) == ("warn", "fail")
    assert "ext4" in checks["filesystem"]["remedy"]


@pytest.mark.parametrize("mode", [0o755, 0o700], ids=oct)
@pytest.mark.parametrize("below", ["", "data"], ids=["itself", "parent"])
def test_anothers_directory_fails(nobodys_home: Path, mode: int, below: str) -> None:
    closed = nobodys_home / "roots"
    closed.mkdir(mode)
    checks = examine([*AS_NOBODY, nobodys_home / "sapwood"], closed / below, exit_code=1)
    finding = checks["data directory"]
    assert finding["verdict"] == "fail"
    assert "Permission denied" in finding["found"]
    assert str(closed) in finding["found"]


def test_a_low_descriptor_limit_and_shared_cpus_are_warned_of(tmp_path: Path) -> None:
    shards = len(os.sched_getaffinity(0)) + 1
    checks = examine(["prlimit", "--nofile=1024", sapwood_binary()], tmp_path, f"--shards={shards}")
    assert (checks["descriptors"]["verdict"], checks["cpus"]["verdict"]) == ("warn", "warn")
    assert "limit 1024" in checks["descriptors"]["found"]


@pytest.mark.parametrize("flag", ["--listen", "--metrics-listen"])
@pytest.mark.parametrize(
    ("address", "remedy"),
    [
        ("localhost:80", "CAP_NET_BIND_SERVICE"),
        ("broker.invalid:9092", "/etc/hosts"),
        ("192.0.2.1:9092", "an empty host"),
    ],
)
def test_an_address_that_stops_serve_fails_with_the_same_words(
    nobodys_home: Path, flag: str, address: str, remedy: str
) -> None:
    data_dir = nobodys_home / "data"
    with private_namespace() as enter:
        program = [*enter, *AS_NOBODY, nobodys_home / "sapwood"]
        finding = examine(program, data_dir, flag, address, exit_code=1)["listeners"]
        serve = [*program, "serve", "--data-dir", data_dir, flag, address]
        refusal = run(serve, exit_code=1).stderr.decode()
    assert (finding["verdict"], remedy in finding["remedy"]) == ("fail", True)
    assert f"{finding['found']}; {finding['remedy']}".lower() in refusal.lower()


@pytest.mark.parametrize("name", [".sapwood/catalog", ".sapwood/lock", ".sapwood/journal"])
def test_a_file_that_root_has_left_in_the_data_directory_fails(
    nobodys_home: Path, name: str
) -> None:
    data_dir, binary = nobodys_home / "data", nobodys_home / "sapwood"
    with Sapwood(nobodys_home, launcher=AS_NOBODY, binary=binary) as broker:
        broker.stop()
    examine([*AS_NOBODY, binary], data_dir)
    os.chown(data_dir / name, 0, 0)
    assert name in examine([*AS_NOBODY, binary], data_dir, exit_code=1)["data directory"]["found"]
    assert "Permission denied" in broker.failed_start()


def test_kafkas_own_settings_pass_beside_it_whoever_asks(kafka: Kafka, nobodys_home: Path) -> None:
    settings = nobodys_home / "server.properties"
    settings.write_text(kafka.properties.read_text())
    settings.chmod(0o644)
    flags: Command = ["--data-dir", nobodys_home / "data", "--metrics-listen="]
    for user in [], AS_NOBODY:
        report = run([*user, nobodys_home / "sapwood", "doctor", "--json", settings, *flags]).stdout
        findings = [it for it in json.loads(report)["checks"] if it["check"] == "listeners"]
        assert {(it["verdict"], "Stop Kafka" in it["remedy"]) for it in findings} == {
            ("warn", True)
        }

    # Kafka answers only for the ports that it has.
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        listen = f"--listen=127.0.0.1:{stranger.getsockname()[1]}"
        checks = examine([sapwood_binary()], nobodys_home / "data", listen, exit_code=1)
    assert "another program" in checks["listeners"]["found"]


def test_every_ipv6_interface_takes_the_port_from_ipv4_too(tmp_path: Path) -> None:
    with private_namespace() as enter:
        flags = "--listen=[::]:9092", "--metrics-listen=0.0.0.0:9092"
        checks = examine([*enter, sapwood_binary()], tmp_path, *flags, exit_code=1)
    assert "a port of its own" in checks["listeners"]["remedy"]


def test_localhost_needs_no_hosts_file(tmp_path: Path) -> None:
    with private_namespace() as enter:
        run([*enter, "mount", "--bind", "/dev/null", "/etc/hosts"])
        checks = examine([*enter, sapwood_binary()], tmp_path, "--listen=localhost:9092")
    assert checks["listeners"]["verdict"] == "ok"

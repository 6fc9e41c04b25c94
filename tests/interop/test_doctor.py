"""`sapwood doctor` finds what the daemon would meet on a confined host, and gives a remedy."""

import errno
import json
import os
from pathlib import Path

import pytest

from harness.confine import confined
from harness.paths import sapwood_binary
from harness.process import Command, run
from test_fallbacks import NOBODY, USUAL_MEMLOCK_BYTES, nobodys_home, ramfs, root

# The fixtures, which pytest finds by name.
__all__ = ["nobodys_home", "ramfs", "root"]

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

AS_NOBODY = confined("--user", NOBODY, "--memlock", USUAL_MEMLOCK_BYTES)


def examine(
    program: Command, data_dir: Path, *flags: str, exit_code: int = 0
) -> dict[str, dict[str, str]]:
    done = run([*program, "doctor", "--json", "--data-dir", data_dir, *flags], exit_code=exit_code)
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

"""The image that deploy/Dockerfile builds, run by podman."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.certificates import Authority
from harness.podman import IMAGE, Podman, private_podman
from harness.process import run, wait_for
from harness.shipped import DEPLOY

pytestmark = pytest.mark.sapwood_only

NAME = "broker"
DATA = "/var/lib/sapwood"
# As OpenShift runs every image.
ARBITRARY_USER = "1000650000:0"
# What the Compose file and the StatefulSet take away.
HARDENED = (
    *("--read-only", "--read-only-tmpfs=false", "--cap-drop=ALL"),
    *("--security-opt=no-new-privileges", f"--security-opt=seccomp={DEPLOY / 'seccomp.json'}"),
)


@pytest.fixture(scope="module")
def podman(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Podman]:
    with private_podman(tmp_path_factory.mktemp("podman")) as podman:
        podman.build_image()
        yield podman


@pytest.fixture
def volume(podman: Podman, tmp_path: Path) -> str:
    """Has the owner and the mode of the image's directory, as a new volume has in Docker.

    Podman would give a new volume to the container's user, whoever that is.
    """
    stat = ("--entrypoint=stat", "--image-volume=ignore", IMAGE, "--format=%u %g %a", DATA)
    user, group, mode = podman("run", "--rm", "--network=none", *stat).split()
    path = tmp_path / "volume"
    path.mkdir()
    path.chmod(int(mode, 8))
    os.chown(path, int(user), int(group))
    return f"--volume={path}:{DATA}"


@contextmanager
def container(podman: Podman, *arguments: str) -> Iterator[None]:
    """Waits until it serves, and insists on a clean stop."""

    def is_serving() -> bool:
        assert inspect(podman)["Running"], podman.log(NAME)
        return "serving" in podman.log(NAME)

    # The timeout ends a container that the suite has lost.
    options = ("--detach", "--name", NAME, "--network=none", "--stop-timeout=120", "--timeout=600")
    try:
        podman("run", *options, *arguments)
        wait_for("the broker", is_serving)
        podman("healthcheck", "run", NAME)
        yield
        podman("stop", NAME)
        assert inspect(podman)["ExitCode"] == 0, podman.log(NAME)
    finally:
        podman("rm", "--force", "--time=0", "--ignore", NAME)


def inspect(podman: Podman) -> dict[str, object]:
    state: dict[str, object] = json.loads(podman("inspect", "--format={{json .State}}", NAME))
    return state


def kcat(podman: Podman, *arguments: str, stdin: str = "") -> str:
    network = ["nsenter", "--target", str(inspect(podman)["Pid"]), "--net"]
    command = [*network, "kcat", "-b", "127.0.0.1:9092", "-t", "trees", *arguments]
    return run(command, stdin.encode()).stdout.decode()


@pytest.mark.parametrize("user", [[], [f"--user={ARBITRARY_USER}"]], ids=["own", "arbitrary"])
def test_it_serves_on_io_uring_with_no_privileges_and_keeps_its_data(
    podman: Podman, volume: str, user: list[str]
) -> None:
    with container(podman, *HARDENED, volume, *user, IMAGE):
        kcat(podman, "-P", stdin="oak\n")
        metrics = podman("exec", NAME, "curl", "--silent", "127.0.0.1:9308/metrics")
        assert 'backend="uring"' in metrics
        assert "trees" in podman("exec", NAME, "sapwood", "top", "--once", "--interval=100ms")
        assert "holds sapwood's data" in podman("exec", NAME, "sapwood", "doctor")
        # The volume's top directory is open to group 0, but nothing in it is.
        inside = ("find", DATA, "-mindepth", "1", "-maxdepth", "1")
        assert "trees-0" in podman("exec", "--user=1234:0", NAME, *inside)
        assert podman("exec", "--user=1234:0", NAME, *inside, "-readable") == ""
        # The first process of a container gets only the signals that it catches.
        podman("kill", "--signal=HUP", NAME)
        wait_for("the reload", lambda: "received SIGHUP" in podman.log(NAME))
    with container(podman, *HARDENED, volume, *user, IMAGE):
        assert kcat(podman, "-C", "-e") == "oak\n"


def test_it_serves_with_no_options_at_all(podman: Podman) -> None:
    with container(podman, IMAGE):
        podman("exec", "--interactive", NAME, "sapwood", "produce", "trees", stdin="oak\n")
        assert kcat(podman, "-C", "-e") == "oak\n"


def test_it_refuses_data_that_would_go_with_the_container(podman: Podman) -> None:
    in_memory = ("--tmpfs=/data:mode=1777", "--env=KAFKA_LOG_DIRS=/data")
    refusal = podman("run", "--rm", "--network=none", *in_memory, IMAGE, exit_code=1)
    assert "sapwood.temporary.storage" in refusal


def test_the_commands_trust_the_public_authorities(
    podman: Podman, volume: str, tmp_path: Path
) -> None:
    authority = Authority(tmp_path / "keys")
    store = authority.issue("CN=broker").store
    (tmp_path / "keys/client.properties").write_text("security.protocol=SSL\n")
    run(["chmod", "--recursive", "a+rX", tmp_path / "keys"])
    serve = ("serve", "--listen=SSL://:9092", f"--set=ssl.keystore.location=/keys/{store.name}")
    topic_list = (
        *("sapwood", "topic", "list", "--bootstrap=127.0.0.1:9092"),
        "--command-config=/keys/client.properties",
    )
    with container(podman, volume, f"--volume={tmp_path / 'keys'}:/keys:ro", IMAGE, *serve):
        bundle = podman("exec", NAME, "cat", "/etc/ssl/certs/ca-certificates.crt")
        assert podman("exec", NAME, "cat", "/etc/ssl/certs/ISRG_Root_X1.pem") in bundle
        assert "no certificate authorities" not in podman("exec", NAME, *topic_list, exit_code=1)

        # No public authority would sign for a test, so the test's own joins them.
        trusted = "/usr/local/share/ca-certificates/test.crt"
        podman("exec", "--user=root", NAME, "cp", "/keys/authority.pem", trusted)
        podman("exec", "--user=root", NAME, "update-ca-certificates")
        podman("exec", NAME, *topic_list)

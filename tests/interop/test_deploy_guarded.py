"""The image's settings under a mounted file that turns security on, or moves the data."""

import json
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml

from harness.certificates import Authority
from harness.namespace import private_namespace
from harness.process import Command, run
from harness.shipped import DEPLOY, Shipped, in_image
from harness.tools import java

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

ACLS = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"
LOGINS = "listeners=SASL_PLAINTEXT://:9092"


@pytest.fixture
def enter() -> Iterator[Command]:
    with private_namespace() as enter:
        yield enter


@pytest.fixture
def authority(tmp_path: Path) -> Authority:
    return Authority(tmp_path / "authority")


def mounted(home: Path, enter: Command, *lines: str) -> Shipped:
    file = home / "server.properties"
    file.write_text("\n".join(lines))
    return Shipped(home, enter, [*in_image(enter, home), "serve", file])


def test_a_mounted_files_listeners_are_the_ones_that_serve(tmp_path: Path, enter: Command) -> None:
    with mounted(tmp_path, enter, LOGINS) as sapwood:
        run([*enter, "kcat", "-b", "127.0.0.1:9092", "-L", "-m", "1"], exit_code=1)
        assert "before it had logged in" in sapwood.log()
        assert "lets in anyone" not in sapwood.log()


@pytest.mark.parametrize("guard", [ACLS, LOGINS], ids=["acls", "logins"])
def test_a_guarded_brokers_metrics_need_a_token_which_top_finds(
    tmp_path: Path, enter: Command, guard: str
) -> None:
    with mounted(tmp_path, enter, guard) as sapwood:
        assert [sapwood.status(it) for it in ("/metrics", "/advice", "/healthz")] == [401, 401, 200]
        token = (tmp_path / "data/.sapwood/metrics.token").read_text().strip()
        assert token not in sapwood.log()
        run([*in_image(enter, tmp_path), "top", "--once", "--interval", "100ms"])
        run([*in_image(enter, tmp_path), "advise"])
        stranger = run([*in_image(enter, tmp_path / "elsewhere"), "advise"], exit_code=1)
        assert b".sapwood/metrics.token" in stranger.stderr

        sapwood.stop()
        run([*in_image(enter, tmp_path), "verify", tmp_path / "data"])
        sapwood.start()
        assert sapwood.status("/metrics", "--oauth2-bearer", token) == 200


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        ([], 200),
        ([ACLS, "sapwood.metrics.access=open"], 200),
        ([ACLS, "sapwood.metrics.listen=127.0.0.1:9308"], 200),
        (["sapwood.metrics.access=token"], 401),
    ],
    ids=["unguarded", "opened", "loopback", "closed"],
)
def test_metrics_are_open_where_they_hide_nothing_or_the_operator_says_so(
    tmp_path: Path, enter: Command, lines: list[str], status: int
) -> None:
    with mounted(tmp_path, enter, *lines) as sapwood:
        assert sapwood.status("/metrics") == status


@pytest.mark.parametrize("client_auth", ["none", "required"])
def test_the_health_check_and_the_probes_pass_with_tls_on_the_metrics(
    tmp_path: Path, enter: Command, authority: Authority, client_auth: str
) -> None:
    pod = yaml.safe_load((DEPLOY / "kubernetes/statefulset.yaml").read_text())
    (spec,) = pod["spec"]["template"]["spec"]["containers"]
    probes = [it["httpGet"] for name, it in spec.items() if name.endswith("Probe")]
    store = authority.issue("CN=broker").store
    lines = [
        "sapwood.metrics.tls=true",
        f"ssl.keystore.location={store}",
        f"ssl.truststore.location={authority.certificate}",
        f"listener.name.metrics.ssl.client.auth={client_auth}",
    ]
    # It counts as started once the image's health check passes.
    with mounted(tmp_path, enter, *lines) as sapwood:
        assert [sapwood.status(it["path"]) for it in probes] == [200] * 3
        assert [sapwood.status(it) for it in ("/metrics", "/advice")] == [400, 400]
        flags = ["--cacert", str(authority.certificate), "--cert", str(store)]
        assert sapwood.status("/metrics", *flags, site="https://127.0.0.1:9308") == 200


# Java names the first in its handshake, and not the second, which has no dot.
@pytest.mark.parametrize(
    ("certified", "host"),
    [("oak.example", "oak.example"), ("oak", "oak"), ("*.trees.example", "oak.trees.example")],
)
def test_clients_that_check_names_use_a_tls_listener_on_every_interface(
    tmp_path: Path, enter: Command, authority: Authority, certified: str, host: str
) -> None:
    (tmp_path / "hosts").write_text(f"127.0.0.1 localhost\n127.0.0.2 {host}\n")
    run([*enter, "mount", "--bind", tmp_path / "hosts", "/etc/hosts"])
    store = authority.issue("CN=broker", host=certified).store
    common = [f"bootstrap.servers={host}:9093", "security.protocol=SSL"]
    for_java, for_kcat = tmp_path / "java.properties", tmp_path / "kcat.properties"
    trust = ["ssl.truststore.type=PEM", f"ssl.truststore.location={authority.certificate}"]
    for_java.write_text("\n".join([*common, *trust]))
    trust = [
        f"ssl.ca.location={authority.certificate}",
        "ssl.endpoint.identification.algorithm=https",
    ]
    for_kcat.write_text("\n".join([*common, *trust, ""]))

    with mounted(tmp_path, enter, "listeners=SSL://:9093", f"ssl.keystore.location={store}"):
        kcat: Command = [*enter, "kcat", "-F", for_kcat]
        (broker,) = json.loads(run([*kcat, "-L", "-J"]).stdout)["brokers"]
        assert broker["name"] == f"{host}:9093"
        assert run([*enter, *java("Visit"), "t", for_java]).stdout == b"ok\n"
        assert run([*kcat, "-C", "-t", "t", "-e"]).stdout.count(b"\n") == 1


def test_the_image_refuses_a_data_directory_that_is_on_no_volume(
    tmp_path: Path, enter: Command
) -> None:
    lower, upper, work, layer = (tmp_path / it for it in ("lower", "upper", "work", "layer"))
    run(["mkdir", lower, upper, work, layer])
    layers = f"lowerdir={lower},upperdir={upper},workdir={work}"
    run([*enter, "mount", "-t", "overlay", "-o", layers, "overlay", layer])
    refusal = mounted(tmp_path, enter, f"log.dirs={layer}/kraft-logs").failed_start()
    assert "goes with the container" in refusal
    # Outside the image, as in a container for development, it is served.
    with mounted(tmp_path, enter, f"log.dirs={layer}/a", "sapwood.temporary.storage=auto") as it:
        assert "goes with the container" in it.log()

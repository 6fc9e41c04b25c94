"""The image, compose and Kubernetes files: validated, and their settings given to the daemon."""

import json
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
import yaml

from harness.namespace import private_namespace
from harness.paths import PEERS, REPO
from harness.process import run
from harness.shipped import DEPLOY, Shipped, health_check, image_instructions, in_image

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

MANIFESTS = sorted((DEPLOY / "kubernetes").glob("*.yaml"))
KUBERNETES_VALIDATE = [sys.executable, "-m", "kubernetes_validate", "--strict"]
# Only a listener on every interface answers here.
OTHER_ADDRESS = "127.0.0.2"
AUTHORIZER = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"


def compose_config(file: Path, exit_code: int = 0) -> str:
    """It needs no engine."""
    installed = PEERS / "compose/bin/docker-compose"
    program = [installed] if installed.exists() else ["docker", "compose"]
    done = run([*program, "--file", file, "config", "--format", "json"], exit_code=exit_code)
    return (done.stderr if exit_code else done.stdout).decode()


@pytest.fixture(scope="module")
def services() -> dict[str, Any]:
    return json.loads(compose_config(DEPLOY / "compose.yaml"))["services"]


def manifest(name: str) -> dict[str, Any]:
    return yaml.safe_load((DEPLOY / f"kubernetes/{name}.yaml").read_text())


def broken_copy(file: Path, directory: Path, right: str, wrong: str) -> Path:
    copy = directory / file.name
    copy.write_text(file.read_text().replace(right, wrong))
    return copy


@contextmanager
def container(home: Path, variables: dict[str, str]) -> Iterator[Shipped]:
    """The image's command and variables, with `variables` on top, until it is healthy."""
    with private_namespace() as enter:
        command = [*in_image(enter, home, variables), *json.loads(image_instructions("CMD")[-1])]
        with Shipped(home, enter, command) as sapwood:
            yield sapwood
            run([*enter, *(str(it).replace("127.0.0.1", OTHER_ADDRESS) for it in health_check())])
            sapwood.stop_quietly(is_open=True)


def test_the_images_settings_serve_every_interface(tmp_path: Path) -> None:
    assert image_instructions("VOLUME") == ["/var/lib/sapwood"]
    assert "SAPWOOD_FALLBACK_LOG_DIRS=/var/lib/sapwood" in image_instructions("ENV")
    with container(tmp_path, {}) as sapwood:
        assert sapwood.advertised(f"{OTHER_ADDRESS}:9092") == f"{OTHER_ADDRESS}:9092"


def test_the_image_copies_just_what_is_sent_to_the_engine() -> None:
    copies = [it.split()[:-1] for it in image_instructions("COPY") if not it.startswith("--from")]
    sources = {source for copy in copies for source in copy}
    assert sources == set(re.findall(r"^!(.*)", (REPO / ".dockerignore").read_text(), re.MULTILINE))
    assert [source for source in sources if not (REPO / source).exists()] == []


def test_compose_rejects_a_broken_copy(tmp_path: Path) -> None:
    copy = broken_copy(DEPLOY / "compose.yaml", tmp_path, "security_opt:", "security_opts:")
    assert "security_opts" in compose_config(copy, exit_code=1)


def test_compose_names_files_that_exist_and_publishes_on_loopback(services: dict[str, Any]) -> None:
    build, options = services["sapwood"]["build"], services["sapwood"]["security_opt"]
    (profile,) = (it.removeprefix("seccomp=") for it in options if it.startswith("seccomp="))
    mounts = [it for service in services.values() for it in service["volumes"]]
    binds = {it["target"]: Path(it["source"]) for it in mounts if it["type"] == "bind"}
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    paths = [Path(build["context"], build["dockerfile"]), DEPLOY / profile, *binds.values()]
    assert [it for it in [*paths, binds[str(home.parent)] / home.name] if not it.exists()] == []

    (provider,) = yaml.safe_load(
        (REPO / "grafana/provisioning/dashboards/sapwood.yml").read_text()
    )["providers"]
    assert provider["options"]["path"] == str(home.parent)
    ports = [it for service in services.values() for it in service.get("ports", [])]
    assert {it["host_ip"] for it in ports} == {"127.0.0.1"}


def test_composes_prometheus_differs_from_a_hosts_only_in_its_target_and_token() -> None:
    on_a_host = (DEPLOY / "prometheus/prometheus.yml").read_text()
    in_compose = yaml.safe_load((DEPLOY / "compose/prometheus.yml").read_text())
    del in_compose["scrape_configs"][0]["authorization"]
    assert in_compose == yaml.safe_load(on_a_host.replace("127.0.0.1:9308", "sapwood:9308"))


def test_composes_prometheus_gets_the_token_that_a_guarded_broker_asks_for(
    tmp_path: Path, services: dict[str, Any]
) -> None:
    (job,) = yaml.safe_load((DEPLOY / "compose/prometheus.yml").read_text())["scrape_configs"]
    token, maker = Path(job["authorization"]["credentials_file"]), services["token"]
    for name in "token", "sapwood", "prometheus":
        mounts = {it["source"]: it["target"] for it in services[name]["volumes"]}
        assert mounts["token"] == str(token.parent) == maker["working_dir"]

    variables = services["sapwood"]["environment"] | {"KAFKA_AUTHORIZER_CLASS_NAME": AUTHORIZER}
    with private_namespace() as enter:
        run([*enter, "mount", "-t", "tmpfs", "tmpfs", token.parent.parent])
        run([*enter, "mkdir", token.parent])
        run([*enter, "env", "--chdir", token.parent, *maker["entrypoint"]])
        secret = run([*enter, "cat", token]).stdout.decode()
        program = in_image(enter, tmp_path, variables)
        with Shipped(tmp_path, enter, [*program, "serve"]) as sapwood:
            assert (sapwood.status("/metrics"), len(secret)) == (401, 64)
            assert sapwood.status("/metrics", "--oauth2-bearer", secret) == 200
            run([*program, "top", "--once", "--interval", "100ms"])


def test_composes_settings_give_the_host_and_the_network_their_own_address(
    tmp_path: Path, services: dict[str, Any]
) -> None:
    service = services["sapwood"]
    (port,) = (it for it in service["ports"] if it["target"] == 9092)
    with container(tmp_path, service["environment"]) as sapwood:
        published = f"{port['host_ip']}:{port['published']}"
        assert sapwood.advertised(f"{OTHER_ADDRESS}:9092") == published
        assert sapwood.advertised(f"{OTHER_ADDRESS}:19092") == "sapwood:19092"


def test_the_manifests_fit_kubernetess_schema_and_a_broken_copy_does_not(tmp_path: Path) -> None:
    report = run([*KUBERNETES_VALIDATE, *MANIFESTS]).stdout.decode()
    assert report.count("passed for resource") == len(MANIFESTS) == 3, report

    original = DEPLOY / "kubernetes/statefulset.yaml"
    copy = broken_copy(original, tmp_path, "readinessProbe:", "readynessProbe:")
    assert b"readynessProbe" in run([*KUBERNETES_VALIDATE, copy], exit_code=1).stdout


def test_the_manifests_name_this_version_and_the_profile_that_they_install() -> None:
    version = tomllib.loads((REPO / "Cargo.toml").read_text())["package"]["version"]
    broker, installer = (
        manifest(name)["spec"]["template"]["spec"] for name in ("statefulset", "seccomp-installer")
    )
    assert {it["containers"][0]["image"] for it in (broker, installer)} == {f"sapwood:{version}"}
    profile = broker["containers"][0]["securityContext"]["seccompProfile"]["localhostProfile"]
    installed = Path(installer["volumes"][0]["hostPath"]["path"], "seccomp.json")
    assert Path("/var/lib/kubelet/seccomp", profile) == installed


def test_the_pods_settings_advertise_its_name(tmp_path: Path) -> None:
    (spec,) = manifest("statefulset")["spec"]["template"]["spec"]["containers"]
    fields = {"metadata.name": "sapwood-0", "metadata.namespace": "shop"}
    variables: dict[str, str] = {}
    for entry in spec["env"]:
        text = entry.get("value") or fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
        variables[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda it: variables[it[1]], text)

    service = manifest("service")["metadata"]["name"]
    with container(tmp_path, variables) as sapwood:
        assert sapwood.advertised(f"{OTHER_ADDRESS}:9092") == f"sapwood-0.{service}.shop.svc:9092"

"""The job for Kubernetes names each broker by its pod, whatever address that has.

Debian's Prometheus is built without discovery in Kubernetes. So a file gives it the targets that
discovery makes of the shipped StatefulSet: one for each port of each pod.
"""

import json
import re
from pathlib import Path

import pytest

from harness import dashboards
from harness.process import wait_for
from harness.prometheus import SHIPPED, Prometheus, read_yaml, shipped_alerts
from harness.sapwood import Sapwood
from harness.shipped import DEPLOY
from harness.wire import HOST

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

META = "__meta_kubernetes"


def targets_of(namespace: str, broker: Sapwood, **labels: str) -> list[dict[str, object]]:
    stateful_set = read_yaml(DEPLOY / "kubernetes/statefulset.yaml")
    template = stateful_set["spec"]["template"]
    pod = {f"{META}_namespace": namespace}
    pod[f"{META}_pod_name"] = f"{stateful_set['metadata']['name']}-0"
    for key, value in (template["metadata"]["labels"] | labels).items():
        pod[f"{META}_pod_label_{re.sub(r'[^a-zA-Z0-9]', '_', key)}"] = value
    ports = {"kafka": broker.port, "metrics": broker.metrics_port}
    return [
        {
            "targets": [f"{HOST}:{ports[port['name']]}"],
            "labels": pod | {f"{META}_pod_container_port_name": port["name"]},
        }
        for container in template["spec"]["containers"]
        for port in container["ports"]
    ]


def test_it_differs_from_a_hosts_only_in_how_it_finds_its_targets() -> None:
    on_a_host = read_yaml(SHIPPED / "prometheus.yml")
    in_kubernetes = read_yaml(SHIPPED / "kubernetes.yml")
    del on_a_host["scrape_configs"][0]["static_configs"]
    (job,) = in_kubernetes["scrape_configs"]
    assert job.pop("kubernetes_sd_configs") == [{"role": "pod"}]
    del job["relabel_configs"]
    assert in_kubernetes == on_a_host


def test_a_replaced_pod_keeps_its_name_and_one_that_is_gone_is_missed(tmp_path: Path) -> None:
    (job,) = read_yaml(SHIPPED / "kubernetes.yml")["scrape_configs"]
    pods = tmp_path / "pods.json"

    def discover(targets: list[dict[str, object]]) -> None:
        (tmp_path / "new.json").write_text(json.dumps(targets))
        (tmp_path / "new.json").replace(pods)

    def by_name(expression: str) -> dict[str, float]:
        return {it.labels.get("instance", ""): it.value for it in prometheus.query(expression)}

    values = dashboards.defaults("overview") | {"job": "sapwood"}
    brokers = dashboards.substitute(dashboards.expression("overview", "Brokers"), values)
    discovery = {"file_sd_configs": [{"files": [str(pods)], "refresh_interval": "1s"}]}
    with (
        Sapwood(tmp_path / "old", {"node.id": 1}, shards=1) as old,
        Sapwood(tmp_path / "new", {"node.id": 2}, shards=1) as new,
        Prometheus(tmp_path, [], relabel_configs=job["relabel_configs"], **discovery) as prometheus,
    ):
        stranger = targets_of("other", old, **{"app.kubernetes.io/name": "sapwood-exporter"})
        discover([*targets_of("live", old), *targets_of("test", old), *stranger])
        both = {"live/sapwood-0": 1, "test/sapwood-0": 1}
        wait_for("both pods", lambda: by_name(brokers) == both)
        (before,) = prometheus.query("vector(time())")

        discover(targets_of("live", new))
        wait_for("the new pod", lambda: by_name('kafka_broker_info{id="2"}'))
        wait_for("a pod to be gone", lambda: by_name(brokers) == both | {"test/sapwood-0": -1})
        gone = shipped_alerts()["SapwoodBrokerGone"]["expr"].replace(
            "offset 1h", f"@ {before.value}"
        )
        wait_for("an alert for it alone", lambda: by_name(gone).keys() == {"test/sapwood-0"})
        assert not by_name(shipped_alerts()["SapwoodDown"]["expr"])
        assert set(prometheus.label_values("up", "instance")) == both.keys()

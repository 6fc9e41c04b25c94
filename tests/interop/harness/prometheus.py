"""A real Prometheus on loopback, with the shipped configuration and rules."""

import json
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

import yaml

from harness.broker import free_port
from harness.paths import PEERS, REPO
from harness.process import PATIENCE_SECONDS, run, wait_for
from harness.wire import HOST

SHIPPED = REPO / "deploy" / "prometheus"
PROMTOOL = PEERS / "prometheus/usr/bin/promtool"
_SERVER = PROMTOOL.with_name("prometheus")


class Series(NamedTuple):
    labels: dict[str, str]
    value: float


def read_yaml(path: Path) -> dict[str, Any]:
    return dict(yaml.safe_load(path.read_text()))


def shipped_rules() -> dict[str, Any]:
    """The alerts, and the series that are recorded for them."""
    groups = read_yaml(SHIPPED / "alerts.yml")["groups"]
    return {it.get("alert") or it["record"]: it for group in groups for it in group["rules"]}


def shipped_alerts() -> dict[str, Any]:
    return {name: rule for name, rule in shipped_rules().items() if "alert" in rule}


def check_queries(
    home: Path,
    series: Mapping[str, Sequence[int]],
    expected: Mapping[str, Mapping[str, float]],
    *,
    interval: int,
) -> None:
    """Has promtool put each query as of the last of these samples, `interval` seconds apart.

    What a query must give is a value for each set of labels, written as in PromQL.
    """
    seconds = interval * (max(map(len, series.values())) - 1)
    test = {
        "interval": f"{interval}s",
        "input_series": [
            {"series": name, "values": " ".join(map(str, values))}
            for name, values in series.items()
        ],
        "promql_expr_test": [
            {
                "expr": query,
                "eval_time": f"{seconds}s",
                "exp_samples": [{"labels": key, "value": it} for key, it in samples.items()],
            }
            for query, samples in expected.items()
        ],
    }
    (home / "queries.yml").write_text(yaml.safe_dump({"tests": [test]}))
    run([PROMTOOL, "test", "rules", "queries.yml"], cwd=home)


class Prometheus:
    """Runs inside a `with` block, and scrapes `targets` every second."""

    def __init__(self, home: Path, targets: Sequence[str], **of_job: object) -> None:
        self._home = home
        self._port = free_port()
        config = read_yaml(SHIPPED / "prometheus.yml")
        config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
        (job,) = config["scrape_configs"]
        job |= {"static_configs": [{"targets": list(targets)}], **of_job}
        (home / "prometheus.yml").write_text(yaml.safe_dump(config))
        shutil.copy(SHIPPED / "alerts.yml", home)

    def __enter__(self) -> Self:
        command = [str(_SERVER), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command.append(f"--web.listen-address={HOST}:{self._port}")
        with (self._home / "output.txt").open("wb") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self._home
            )
        try:
            wait_for("Prometheus", self._is_ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def query(self, expression: str, time: float | None = None) -> list[Series]:
        data = self._api("query", {"query": expression, "time": time or ""})["data"]
        assert data["resultType"] == "vector", expression
        return [Series(it["metric"], float(it["value"][1])) for it in data["result"]]

    def label_values(self, selector: str, label: str) -> list[str]:
        return list(self._api(f"label/{label}/values", {"match[]": selector})["data"])

    def rule_names(self) -> set[str]:
        groups = self._api("rules", {})["data"]["groups"]
        return {rule["name"] for group in groups for rule in group["rules"]}

    def _api(self, path: str, parameters: dict[str, object]) -> dict[str, Any]:
        status, body = self._get(f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == HTTPStatus.OK, f"{parameters}: {body}"
        return dict(json.loads(body))

    def _is_ready(self) -> bool:
        assert self._process.poll() is None, (self._home / "output.txt").read_text()
        try:
            return self._get("/-/ready")[0] == HTTPStatus.OK
        except ConnectionError:
            return False

    def _get(self, path: str) -> tuple[int, str]:
        with closing(HTTPConnection(HOST, self._port, timeout=PATIENCE_SECONDS)) as http:
            http.request("GET", path)
            response = http.getresponse()
            return response.status, response.read().decode()

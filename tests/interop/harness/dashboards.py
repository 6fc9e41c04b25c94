"""The shipped dashboards, and their queries as Grafana would send them."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from harness.paths import REPO

GRAFANA = REPO / "grafana"
NAMES = ("groups", "overview", "planning", "topics")

Json = dict[str, Any]


def load(name: str) -> Json:
    dashboard: Json = json.loads((GRAFANA / "dashboards" / f"{name}.json").read_text())
    return dashboard


def panels(dashboard: Json) -> Iterator[Json]:
    """Without the rows, but with what a collapsed row holds."""
    for panel in dashboard["panels"]:
        yield from panel["panels"] if panel["type"] == "row" else [panel]


def panel(name: str, title: str) -> Json:
    (found,) = (it for it in panels(load(name)) if it["title"] == title)
    return found


def variables(dashboard: Json) -> dict[str, Json]:
    return {variable["name"]: variable for variable in dashboard["templating"]["list"]}


def inputs(dashboard: Json) -> dict[str, str]:
    """The variables that hold a figure rather than a choice of series, with their defaults."""
    return {
        name: variable["current"]["value"]
        for name, variable in variables(dashboard).items()
        if variable["type"] in ("custom", "textbox")
    }


def expression(name: str, title: str, target: int = 0) -> str:
    return str(panel(name, title)["targets"][target]["expr"])


def defaults(name: str) -> dict[str, str]:
    """A variable whose All is a pattern is at All. That of `job` lists the jobs that there are."""
    dashboard = load(name)
    choices = variables(dashboard).items()
    return inputs(dashboard) | {key: it["allValue"] for key, it in choices if "allValue" in it}


def legend(target: Json, labels: Mapping[str, str]) -> str:
    return re.sub(r"\{\{(\w+)\}\}", lambda match: labels.get(match[1], ""), target["legendFormat"])


def value_columns(table: Json) -> set[str]:
    """Grafana names the column of a query's values after the query only if there are several."""
    targets = table["targets"]
    return {f"Value #{it['refId']}" for it in targets} if len(targets) > 1 else {"Value"}


def arrangement(table: Json) -> Json:
    """Which columns a table leaves out, and the order of the rest."""
    (found,) = (it["options"] for it in table["transformations"] if it["id"] == "organize")
    return dict(found)


def substitute(query: str, values: Mapping[str, str]) -> str:
    """A variable without a value is a KeyError."""
    known = {"__rate_interval": "5m", "__range": "3600s", **values}
    return re.sub(r"\$(\w+)", lambda match: known[match[1]], query)

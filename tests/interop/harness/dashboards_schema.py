"""Checks a dashboard against the types that Grafana generates from its schema.

The Foundation SDK's own `from_json` accepts anything, so this walks its annotations instead.
"""

from collections.abc import Iterator
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin, get_type_hints

from grafana_foundation_sdk.models import dashboard, prometheus, stat, table, timeseries

from harness.dashboards import Json

# The dashboard's schema leaves these to each plug-in's: a panel's options, and its custom fields.
PANEL_TYPES: dict[str, tuple[Any, Any]] = {
    "stat": (stat.Options, NoneType),
    "table": (table.Options, table.FieldConfig),
    "timeseries": (timeseries.Options, timeseries.FieldConfig),
}


def faults(board: Json) -> list[str]:
    """Each starts with the path of an unknown field or a wrong value."""
    found = list(_check({**board, "panels": []}, dashboard.Dashboard, ""))
    for index, panel in enumerate(board["panels"]):
        found += _check_panel(panel, f".panels[{index}]")
    return found


def _check_panel(panel: Json, path: str) -> Iterator[str]:
    if panel["type"] == "row":
        yield from _check({**panel, "panels": []}, dashboard.RowPanel, path)
        for index, inner in enumerate(panel["panels"]):
            yield from _check_panel(inner, f"{path}.panels[{index}]")
        return
    if panel["type"] not in PANEL_TYPES:
        yield f"{path}.type: not among {list(PANEL_TYPES)}"
        return
    options, custom = PANEL_TYPES[panel["type"]]
    yield from _check({**panel, "targets": []}, dashboard.Panel, path)
    yield from _check(panel["targets"], list[prometheus.Dataquery], f"{path}.targets")
    yield from _check(panel["options"], options, f"{path}.options")
    config = panel["fieldConfig"]
    yield from _check(config["defaults"].get("custom"), custom | None, f"{path}.custom")
    for override in config["overrides"]:
        for it in override["properties"]:
            name = it["id"].removeprefix("custom.")
            model = dashboard.FieldConfig if name == it["id"] else custom
            yield from _check({name: it["value"]}, model, f"{path}.overrides")


def _check(value: object, kind: object, path: str) -> Iterator[str]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        attempts = [list(_check(value, choice, path)) for choice in arguments]
        if all(attempts):
            # The choice that got furthest says most.
            yield from max(attempts, key=lambda found: found[0].index(":"))
    elif origin is list and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _check(item, arguments[0], f"{path}[{index}]")
    elif origin is dict and isinstance(value, dict):
        for key, item in value.items():
            yield from _check(item, arguments[1], f"{path}.{key}")
    elif isinstance(kind, type) and hasattr(kind, "to_json") and isinstance(value, dict):
        for key, item in value.items():
            if key in _fields(kind):
                yield from _check(item, _fields(kind)[key], f"{path}.{key}")
            else:
                yield f"{path}.{key}: not a field of {kind.__name__}"
    elif not _is_scalar_of(value, kind):
        yield f"{path}: {value!r} is not a {kind}"


def _is_scalar_of(value: object, kind: object) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return any(type(value) is type(it.value) and value == it.value for it in kind)
    return kind is object or type(value) is kind or (kind is float and type(value) is int)


@cache
def _fields(model: type) -> dict[str, Any]:
    """By their names in JSON, which only `to_json` knows: it is given each type as the value."""
    probe = cast(Any, object.__new__(model))
    vars(probe).update(get_type_hints(model))
    return dict(probe.to_json())

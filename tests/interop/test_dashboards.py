"""The dashboards fit Grafana's schema, our conventions, and the files that provision them."""

import json
import re
from itertools import product

import pytest

from harness import dashboards
from harness.dashboards import GRAFANA, NAMES
from harness.dashboards_schema import faults
from harness.prometheus import SHIPPED, read_yaml

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

UNITS = {"Bps", "bytes", "s", "percentunit", "reqps", "short"}
DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRID_COLUMNS = 24


@pytest.fixture(params=NAMES)
def board(request):
    return dashboards.load(request.param)


def expressions(board):
    return [target["expr"] for panel in dashboards.panels(board) for target in panel["targets"]]


def test_every_file_is_checked_and_has_a_stable_uid():
    assert sorted(path.stem for path in (GRAFANA / "dashboards").iterdir()) == list(NAMES)
    for name in NAMES:
        board = dashboards.load(name)
        assert (board["uid"], board["id"]) == (f"sapwood-{name}", None)


def test_fits_grafanas_schema(board):
    assert faults(board) == []


@pytest.mark.parametrize(
    ("right", "wrong", "place"),
    [
        ('"editable": true', '"__inputs": []', ".__inputs"),
        ('"graphTooltip": 1', '"graphTooltip": 7', ".graphTooltip"),
        ('"includeAll": true', '"includeAll": "yes"', ".includeAll"),
        ('"collapsed": false', '"colapsed": false', ".colapsed"),
        ('"type": "stat"', '"type": "singlestat"', ".type"),
        ('"w": 24', '"w": "24"', ".gridPos.w"),
        ('"legendFormat"', '"legend_format"', ".legend_format"),
        ('"mode": "absolute"', '"mode": "relative"', ".thresholds.mode"),
        ('"placement": "bottom"', '"placement": "under"', ".options.legend.placement"),
        ('"showPoints": "never"', '"showPoints": false', ".custom.showPoints"),
        ('"fill": "dash"', '"fill": "dashed"', ".overrides.lineStyle.fill"),
    ],
)
def test_the_schema_refuses(right, wrong, place):
    spoiled = json.dumps(dashboards.load("groups")).replace(right, wrong, 1)
    (fault,) = faults(json.loads(spoiled))
    assert fault.partition(":")[0].endswith(place)


def test_panels_have_their_own_id_and_place(board):
    ids = [panel["id"] for panel in board["panels"]]
    assert len(set(ids)) == len(ids)
    taken = set()
    for panel in board["panels"]:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        cells = set(product(range(x, x + width), range(y, y + height)))
        assert cells, panel["title"]
        assert x + width <= GRID_COLUMNS, panel["title"]
        assert not cells & taken, panel["title"]
        taken |= cells


def test_panels_have_a_description_a_unit_and_the_chosen_data_source(board):
    for panel in dashboards.panels(board):
        assert panel["description"], panel["title"]
        if panel["type"] != "table":
            assert panel["fieldConfig"]["defaults"]["unit"] in UNITS, panel["title"]
        assert panel["datasource"] == DATASOURCE, panel["title"]
        ids = [target["refId"] for target in panel["targets"]]
        assert len(set(ids)) == len(ids) > 0, panel["title"]
    source, *others = dashboards.variables(board).values()
    assert (source["name"], source["type"]) == ("datasource", "datasource")
    for variable in others:
        if variable["name"] not in dashboards.inputs(board):
            assert variable["datasource"] == DATASOURCE, variable["name"]


def test_a_table_has_a_unit_on_each_column_of_values_and_on_no_other(board):
    """Given a unit, Grafana formats any text that looks like a number, such as a group's name."""
    for table in (it for it in dashboards.panels(board) if it["type"] == "table"):
        assert table["fieldConfig"]["defaults"] == {}, table["title"]
        units = {}
        for override in table["fieldConfig"]["overrides"]:
            assert override["matcher"]["id"] == "byName", table["title"]
            for unit in (it for it in override["properties"] if it["id"] == "unit"):
                units[override["matcher"]["options"]] = unit["value"]
        hidden = dashboards.arrangement(table)["excludeByName"].keys()
        assert units.keys() == dashboards.value_columns(table) - hidden, table["title"]
        assert set(units.values()) <= UNITS | {"none"}, table["title"]


def test_every_choice_starts_at_all(board):
    for name, variable in dashboards.variables(board).items():
        if variable["type"] == "query":
            assert variable["includeAll"], name
            assert variable["current"]["value"] == "$__all", name
            # Any job would also be other programs', which have `up` and `process_*` too.
            assert variable.get("allValue") == (None if name == "job" else ".*"), name


def test_a_single_figure_is_shown_beside_its_brokers_name(board):
    for stat in (it for it in dashboards.panels(board) if it["type"] == "stat"):
        assert stat["options"]["textMode"] in ("value_and_name", "name"), stat["title"]


def test_the_planning_inputs_start_at_the_planners_defaults() -> None:
    board = dashboards.load("planning")
    inputs = dashboards.inputs(board)
    assert inputs == {"multiplier": "5", "ingress": "6", "egress": "0.1", "window": "1m"}
    for name, value in inputs.items():
        assert dashboards.variables(board)[name]["query"].split(",")[0] == value


@pytest.mark.parametrize(
    ("title", "limit"),
    [("Variation of ingress", 0.15), ("Busiest partition against the baseline", 1)],
)
def test_a_planning_limit_has_its_line(title: str, limit: float) -> None:
    config = dashboards.panel("planning", title)["fieldConfig"]["defaults"]
    assert [step["value"] for step in config["thresholds"]["steps"]] == [None, limit]
    assert config["custom"]["thresholdsStyle"] == {"mode": "dashed"}


def test_a_single_figure_is_never_left_over_from_before_an_outage(board):
    for panel in dashboards.panels(board):
        for target in panel["targets"]:
            assert target["instant"] == (panel["type"] != "timeseries"), panel["title"]


def test_queries_keep_to_the_chosen_brokers(board):
    for expression in expressions(board):
        selectors = re.findall(r"\b(?:(?:sapwood|kafka|process)_\w+|up)\b(\{.*?\})?", expression)
        assert selectors, expression
        for matchers in selectors:
            assert matchers.startswith('{job=~"$job", instance=~"$instance"'), expression
        unmatched = set(re.findall(r'(?<!=~")\$(?!__)(\w*)', expression))
        assert unmatched <= dashboards.inputs(board).keys(), expression


def test_no_query_mixes_brokers_or_jobs(board):
    for expression in expressions(board):
        for kept in re.findall(r"\b(?:sum|min|max|avg|count|group|topk|on)\b(.*?\))", expression):
            assert re.match(r" (by )?\(job, instance\b", kept), expression


def test_rates_follow_the_zoom_and_quantiles_sum_by_bucket(board):
    # The planner's figures are defined over windows of one length.
    usual = "[$window]" if board["uid"] == "sapwood-planning" else "[$__rate_interval]"
    for expression in expressions(board):
        # The second ranks series over the whole range, so that a top 20 has 20 lines.
        windows = set(re.findall(r"\brate\(.*?(\[.*?)\)", expression))
        assert windows <= {usual, "[$__range] @ end("}, expression
        if "histogram_quantile" in expression:
            assert re.search(r"sum by \([\w, ]*\ble\)", expression), expression


def test_links_lead_to_a_dashboard_and_its_variables(board):
    (menu,) = board["links"]
    assert menu["tags"] == board["tags"] == ["sapwood"]
    links = re.findall(r'"url": "/d/sapwood-(\w+)\?(.*?)"', json.dumps(board))
    assert len(links) == json.dumps(board).count('"url"') > 0
    for name, query in links:
        passed = set(re.findall(r"\$\{(\w+):queryparam\}", query))
        assert {"datasource", "job"} <= passed <= set(dashboards.variables(board))
        # A link leads to the broker of the line or the row that was clicked.
        assert re.search(r"var-instance=\$\{__[\w.]+\.instance:percentencode\}", query)
        named = passed | set(re.findall(r"var-(\w+)=", query))
        assert named <= set(dashboards.variables(dashboards.load(name)))


def test_provisioning_agrees_with_prometheus_and_the_dashboards(board):
    (source,) = read_yaml(GRAFANA / "provisioning/datasources/prometheus.yml")["datasources"]
    interval = read_yaml(SHIPPED / "prometheus.yml")["global"]["scrape_interval"]
    assert source["jsonData"]["timeInterval"] == interval
    chosen = dashboards.variables(board)["datasource"]["current"]
    assert chosen == {"text": source["name"], "value": source["uid"]}


def test_the_manual_installs_what_provisioning_expects():
    manual = (GRAFANA.parent / "docs/operations.md").read_text()
    (provider,) = read_yaml(GRAFANA / "provisioning/dashboards/sapwood.yml")["providers"]
    assert f" {provider['options']['path']} " in manual
    (source,) = read_yaml(GRAFANA / "provisioning/datasources/prometheus.yml")["datasources"]
    assert f" {source['url'].strip('${}')}=" in manual

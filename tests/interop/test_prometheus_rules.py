"""promtool accepts the shipped files, and each alert has its tests and its entry in the manual."""

import json
import re

import pytest

from harness import dashboards
from harness.errors import Error
from harness.paths import REPO
from harness.process import run
from harness.prometheus import PROMTOOL, SHIPPED, read_yaml, shipped_alerts, shipped_rules

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]


def manual_entries():
    _, alerts = (REPO / "docs/operations.md").read_text().split("\n## Alerts\n")
    return dict(entry.split("\n\n", 1) for entry in alerts.split("\n### ")[1:])


def test_promtool_accepts_the_configuration_and_finds_the_rules():
    done = run([PROMTOOL, "check", "config", "prometheus.yml"], cwd=SHIPPED)
    assert f"{len(shipped_rules())} rules found" in done.stdout.decode()


def test_promtool_accepts_the_rules():
    run([PROMTOOL, "check", "rules", "--lint-fatal", "alerts.yml"], cwd=SHIPPED)


def test_alerts_fire_and_stay_quiet():
    run([PROMTOOL, "test", "rules", "alerts_test.yml"], cwd=SHIPPED)
    cases = {
        (case["alertname"], bool(case["exp_alerts"]))
        for test in read_yaml(SHIPPED / "alerts_test.yml")["tests"]
        for case in test["alert_rule_test"]
    }
    assert cases == {(name, fires) for name in shipped_alerts() for fires in (True, False)}


def test_each_alert_points_to_its_entry():
    alerts, entries = shipped_alerts(), manual_entries()
    assert alerts.keys() == entries.keys()
    for name, rule in alerts.items():
        severity, annotations = rule["labels"]["severity"], rule["annotations"]
        assert severity in ("critical", "warning", "info"), name
        assert entries[name].startswith(f"**{severity.title()}.**"), name
        assert annotations["summary"], name
        assert annotations["action"], name
        assert annotations["runbook"] == f"docs/operations.md#{name.lower()}"


def test_each_alert_names_its_broker_and_mixes_it_with_no_other() -> None:
    for name, rule in shipped_alerts().items():
        assert "$labels.instance" in rule["annotations"]["summary"], name
    # `SapwoodBrokerGone` counts the job's brokers.
    for name, rule in shipped_rules().items():
        expression = re.sub(r"and on \(job\) count by \(job\) \(up.*", "", rule["expr"])
        for kept in re.findall(r"\b(?:sum|min|max|avg|count|group|on)\b(.*?\))", expression):
            assert re.match(r" (by )?\(job, instance\b", kept), name


def test_the_alert_the_dashboard_and_the_manual_agree_on_the_routine_codes():
    (routine,) = re.findall(r'error!~"(.*?)"', shipped_alerts()["SapwoodRequestsFailing"]["expr"])
    codes = set(routine.split("|"))
    assert codes <= Error.__members__.keys()
    overview = json.dumps(dashboards.load("overview"))
    assert set(re.findall(r'error[!=]~\\"(.*?)\\"', overview)) == {routine}
    _, table = manual_entries()["SapwoodRequestsFailing"].split("| Routine in |")
    assert set(re.findall(r"`(\w+)`", table)) == codes


def test_the_alert_and_the_dashboard_leave_out_the_same_topics() -> None:
    (internal,) = re.findall(r'topic!~".*?"', shipped_alerts()["SapwoodTooFewPartitions"]["expr"])
    for title in "Too few, as measured", "Too few, on a default":
        assert internal in dashboards.expression("planning", title)


def test_the_target_is_the_daemons_default():
    (job,) = read_yaml(SHIPPED / "prometheus.yml")["scrape_configs"]
    ((target,),) = (config["targets"] for config in job["static_configs"])
    settings = (REPO / "docs/configuration.md").read_text()
    assert f"| `sapwood.metrics.listen` | `{target}` |" in settings

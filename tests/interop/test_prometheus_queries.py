"""A real Prometheus scrapes loaded daemons, and answers what the dashboards and alerts ask."""

import math
import re
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from harness import api, dashboards
from harness.batches import encode_batch
from harness.clients import CONFLUENT_KAFKA
from harness.dashboards_load import BACKLOG, PARTITIONS, STUCK_AT, load
from harness.errors import Error
from harness.process import run, wait_for
from harness.prometheus import PROMTOOL, Prometheus, shipped_alerts
from harness.records import Record
from harness.sapwood import Sapwood
from harness.segments import settled_batches
from harness.wire import HOST

# The first test also waits for the daemons, their clients and several scrapes.
pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only, pytest.mark.timeout(300)]

DETAILS = ("partition", "topic")

EMPTY = {("topic", "Skew"): "a topic's sum says nothing of how its partitions differ"}

# Each must be true of one scrape. The queries are then put as of that scrape, so a later one that
# times out on a busy machine changes nothing.
SIGNS_OF_LOAD = (
    'rate(sapwood_partition_egress_bytes_total{HERE, topic="orders"}[5m]) > 0',
    'deriv(kafka_consumergroup_current_offset{HERE, consumergroup="live"}[5m]) > 0',
    'kafka_consumergroup_members{HERE, consumergroup="live"} > 0',
    'deriv(sapwood_consumergroup_lag_records{HERE, consumergroup="slow"}[5m]) < 0',
    'rate(sapwood_request_duration_seconds_count{HERE, api="Fetch"}[5m]) > 0',
    'rate(sapwood_request_errors_total{HERE, api="Produce"}[5m]) > 0',
    'rate(sapwood_request_errors_total{HERE, api="CreateTopics"}[5m]) > 0',
    "min(rate(sapwood_disk_sync_duration_seconds_count{HERE}[5m])) > 0",
    "rate(sapwood_cache_hits_total{HERE}[5m]) > 0",
)

# What a dashboard for kafka_exporter, such as 7589, asks.
EXPORTER_QUERIES = (
    "sum by (topic) (rate(kafka_topic_partition_current_offset{HERE}[1m]))",
    "sum by (topic) (delta(kafka_topic_partition_current_offset{HERE}[5m]) / 5)",
    "sum by (consumergroup, topic) (kafka_consumergroup_lag{HERE})",
    "sum by (consumergroup, topic) (delta(kafka_consumergroup_current_offset{HERE}[5m]) / 5)",
    "sum by (topic) (kafka_topic_partitions{HERE})",
)


class Scraped(Sapwood):
    @property
    def instance(self) -> str:
        return f"{HOST}:{self._metrics_port}"

    def page(self) -> bytes:
        return self._get("/metrics")[1].encode()


class Scrape(NamedTuple):
    """What Prometheus knew of one broker at one time."""

    prometheus: Prometheus
    broker: Scraped
    time: float

    @property
    def detail(self):
        return self.broker.settings["sapwood.metrics.detail"]

    def query(self, expression):
        here = f'instance="{self.broker.instance}"'
        return self.prometheus.query(expression.replace("HERE", here), self.time)

    def substitute(self, name, query, **chosen):
        """A variable that is not chosen is at All."""
        variables = dashboards.variables(dashboards.load(name))
        values = {key: it["allValue"] for key, it in variables.items() if it.get("includeAll")}
        values |= {"job": "sapwood", "instance": self.broker.instance, **chosen}
        return dashboards.substitute(query, values)

    def shown(self, name, title, label, *, target=0, **chosen):
        """A panel's values, by one of their labels."""
        expression = dashboards.panel(name, title)["targets"][target]["expr"]
        found = self.query(self.substitute(name, expression, **chosen))
        return {series.labels.get(label): series.value for series in found}


def scrape_with(prometheus, broker, *conditions):
    def attempt():
        up = f'up{{instance="{broker.instance}"}}'
        for latest in prometheus.query(f"timestamp({up}) and {up} == 1"):
            scrape = Scrape(prometheus, broker, latest.value)
            if all(map(scrape.query, conditions)):
                return scrape
        return None

    return wait_for(f"a scrape with {conditions}", attempt)


@pytest.fixture(scope="module")
def scrapes(tmp_path_factory):
    with ExitStack() as stack:
        brokers = []
        for detail in DETAILS:
            settings = {"sapwood.metrics.detail": detail, "group.initial.rebalance.delay.ms": 0}
            settings["offsets.topic.num.partitions"] = 2
            home = tmp_path_factory.mktemp(detail)
            brokers.append(stack.enter_context(Scraped(home, settings, shards=2)))
        home = tmp_path_factory.mktemp("prometheus")
        prometheus = stack.enter_context(Prometheus(home, [it.instance for it in brokers]))
        with ExitStack() as loads:
            for broker in brokers:
                loads.enter_context(load(broker))
            found = [scrape_with(prometheus, broker, *SIGNS_OF_LOAD) for broker in brokers]
        yield dict(zip(DETAILS, found, strict=True))


@pytest.fixture(params=DETAILS)
def scrape(request, scrapes):
    return scrapes[request.param]


def is_finite(found):
    return bool(found) and all(math.isfinite(series.value) for series in found)


def test_promtool_faults_only_the_two_sums_that_kafka_exporter_named(scrape):
    done = run([PROMTOOL, "check", "metrics"], scrape.broker.page(), exit_code=3)
    complaint = 'non-histogram and non-summary metrics should not have "_sum" suffix'
    assert done.stderr.decode().splitlines() == [
        f"kafka_consumergroup_current_offset_sum {complaint}",
        f"kafka_consumergroup_lag_sum {complaint}",
    ]


@pytest.mark.parametrize("name", dashboards.NAMES)
def test_every_panel_has_finite_values_and_the_labels_that_it_uses(scrape, name):
    for panel in dashboards.panels(dashboards.load(name)):
        for target in panel["targets"]:
            found = scrape.query(scrape.substitute(name, target["expr"]))
            if (scrape.detail, panel["title"]) in EMPTY:
                assert not found, panel["title"]
                continue
            assert is_finite(found), (panel["title"], found)
            used = set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
            used |= set(re.findall(r"__(?:field\.labels|data\.fields)\.(\w+)", str(panel)))
            if scrape.detail == "topic":
                used.discard("partition")
            assert all(used <= series.labels.keys() for series in found), (panel["title"], found)


@pytest.mark.parametrize("name", dashboards.NAMES)
def test_every_variable_offers_what_there_is(scrapes, scrape, name):
    expected = {
        "job": {"sapwood"},
        "instance": {it.broker.instance for it in scrapes.values()},
        "topic": {"orders", "backlog"},
        "consumergroup": {"live", "slow", "stuck"},
    }
    _, *variables = dashboards.variables(dashboards.load(name)).values()
    for variable in variables:
        query = scrape.substitute(name, variable["query"])
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
        offered = set(scrape.prometheus.label_values(selector, label))
        assert offered - {"__consumer_offsets", "ledger"} == expected[variable["name"]]


@pytest.mark.parametrize("name", ["groups", "topics"])
def test_a_choice_hides_the_other_topics_and_groups(scrape, name):
    chosen = {"topic": "backlog", "consumergroup": "slow"}
    seen = set()
    for panel in dashboards.panels(dashboards.load(name)):
        for target in panel["targets"]:
            for labels, _ in scrape.query(scrape.substitute(name, target["expr"], **chosen)):
                assert all(labels.get(key, it) == it for key, it in chosen.items()), panel["title"]
                seen |= labels.keys()
    assert "topic" in seen


def test_the_groups_dashboard_tells_a_stuck_group_from_a_slow_one(scrape):
    def by_group(title, **more):
        return scrape.shown("groups", title, "consumergroup", **more)

    assert by_group("Lag in records")["stuck"] == BACKLOG - STUCK_AT
    assert by_group("Lag in seconds")["stuck"] > 0
    assert by_group("Worst partitions", target=2)["stuck"] == STUCK_AT
    assert by_group("Members") == {"live": 1, "slow": 0, "stuck": 0}
    assert by_group("Behind, with no members") == {None: 2}
    committed = by_group("Commit rate against produce rate")
    assert committed["slow"] > committed["stuck"] == 0
    assert by_group("Commit rate against produce rate", target=1)["live"] > 0
    assert by_group("Time to catch up", topic="backlog").keys() == {"slow"}


def test_the_topics_dashboard_has_partitions_or_else_whole_topics(scrape):
    expected = {str(n) for n in range(PARTITIONS)} if scrape.detail == "partition" else {None}
    for title in ("Ingress by partition", "Egress by partition", "Offsets"):
        assert scrape.shown("topics", title, "partition", topic="orders").keys() == expected
    assert scrape.shown("topics", "Offsets", "topic", target=1)["backlog"] == BACKLOG


def test_the_overview_tells_failures_from_routine_codes(scrape):
    assert scrape.shown("overview", "Failures", "error").keys() == {"UNKNOWN_TOPIC_OR_PARTITION"}
    assert "TOPIC_ALREADY_EXISTS" in scrape.shown("overview", "Routine error codes", "error")


@pytest.mark.parametrize("query", EXPORTER_QUERIES)
def test_a_dashboard_for_kafka_exporter_has_values(scrapes, query):
    assert is_finite(scrapes["partition"].query(query))


def test_the_alerts_load_and_read_series_that_exist(scrape):
    """promtool's cases make up their series, so they would pass with a wrong name."""
    assert scrape.prometheus.rule_names() == shipped_alerts().keys()
    for name, rule in shipped_alerts().items():
        selectors = re.findall(r"\b((?:sapwood|kafka|process)_\w+|up)\b(\{.*?\})?", rule["expr"])
        assert selectors, name
        for metric, matchers in selectors:
            # A healthy broker has nothing for a negative matcher to find.
            wanted = ["HERE", *re.findall(r'\w+="\w+"', matchers)]
            wanted += [f'{label}!=""' for label in re.findall(r"(\w+)![=~]", matchers)]
            assert scrape.query(f"{metric}{{{', '.join(wanted)}}}"), (name, metric)
        scrape.query(rule["expr"])


def test_counters_equal_what_the_clients_sent_and_received(scrape):
    prometheus, broker, _ = scrape
    topic = broker.create_topic(name="ledger", partitions=2)
    sent = [Record(b"%d" % n, b"entry %d" % n * 9) for n in range(700)]
    CONFLUENT_KAFKA.produce(broker, topic, sent, "zstd")
    received = CONFLUENT_KAFKA.consume(broker, topic, count=len(sent), partitions=2)
    assert sorted(placed.record for placed in received) == sorted(sent)
    # The client does not tell its batches' sizes, but they are stored as they came.
    stored = settled_batches(broker, topic, records=len(sent), partitions=2)
    size = sum(batch.size for batches in stored for batch in batches)

    # Read twice, so that ingress and egress differ.
    batch = encode_batch([Record(None, b"extra")] * 5)
    with broker.connect() as connection:
        error, offset = api.produce(connection, topic, batch)
        assert error == Error.NONE
        fetched = [api.fetch(connection, topic, offset).batches for _ in range(2)]
    expected = {
        "ingress_records": len(sent) + 5,
        "ingress_bytes": size + len(batch),
        "egress_records": len(received) + 10,
        "egress_bytes": size + sum(map(len, fetched)),
    }

    (now,) = prometheus.query("vector(time())")
    later = scrape_with(prometheus, broker, f"timestamp(up{{HERE}}) > {now.value}")
    assert expected == {
        name: later.query(f'sum(sapwood_partition_{name}_total{{HERE, topic="{topic}"}})')[0].value
        for name in expected
    }

"""A real Prometheus scrapes loaded daemons, and answers what the dashboards and alerts ask."""

import math
import re
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import api, dashboards
from harness.batches import encode_batch
from harness.clients import CONFLUENT_KAFKA
from harness.dashboards_load import BACKLOG, PARTITIONS, SLOW_RECORDS_A_SECOND, STUCK_AT, load
from harness.errors import Error
from harness.process import run, wait_for
from harness.prometheus import PROMTOOL, Prometheus, check_queries, shipped_alerts, shipped_rules
from harness.records import Record
from harness.sapwood import Sapwood
from harness.segments import settled_batches
from harness.wire import HOST

# The first test also waits for the daemons, their clients and several scrapes.
pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only, pytest.mark.timeout(300)]

DETAILS = ("partition", "topic")

EMPTY = {
    ("topic", "Skew"): "a topic's sum says nothing of how its partitions differ",
    ("topic", "Busiest partition against the baseline"): "nor of which is the busiest",
}

# For the planning dashboard's minute. It is the shortest that holds two scrapes.
WINDOW = "2s"
ORDERS_BY_WINDOW = (
    f'sum(rate(sapwood_partition_ingress_bytes_total{{HERE, topic="orders"}}[{WINDOW}]))'
)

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
    'sapwood_topic_recommended_partitions{HERE, topic="orders", basis="default"}',
    'sapwood_topic_recommended_partitions{HERE, topic="backlog", basis="measured"}',
    'sapwood_consumergroup_lag_cause{HERE, consumergroup="stuck"}',
    'sapwood:partitions_awaiting_first_commit{HERE, consumergroup="silent"}',
    'absent(sapwood_consumergroup_uncommitted_partitions{HERE, consumergroup="live"})',
    'rate(sapwood_client_requests_total{HERE, client_id="rdkafka"}[5m]) > 0',
    f"{ORDERS_BY_WINDOW} > 0",
    f"count_over_time({ORDERS_BY_WINDOW}[5m:{WINDOW}]) >= 5",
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
        values = dashboards.defaults(name) | {"window": WINDOW}
        values |= {"job": "sapwood", "instance": self.broker.instance, **chosen}
        return dashboards.substitute(query, values)

    def shown(self, name, title, label, *, target=0, **chosen):
        """A panel's values, by one of their labels."""
        expression = dashboards.expression(name, title, target)
        found = self.query(self.substitute(name, expression, **chosen))
        return {series.labels.get(label): series.value for series in found}


def scrapes_with(prometheus, brokers, *conditions):
    """What was known of each broker at one time, at which the conditions held for them all."""

    def attempt():
        ups = [prometheus.query(f'timestamp(up{{instance="{it.instance}"}})') for it in brokers]
        if not all(ups):
            return None
        # No scrape from before this is still under way.
        time = min(latest.value for (latest,) in ups)
        found = [Scrape(prometheus, broker, time) for broker in brokers]
        wanted = ("up{HERE} == 1", *conditions)
        return found if all(it.query(each) for it in found for each in wanted) else None

    return wait_for(f"scrapes with {conditions}", attempt)


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    """The second of the three brokers, which is killed once it has been scraped."""
    with Scraped(tmp_path_factory.mktemp("second"), shards=1) as broker:
        yield broker


@pytest.fixture(scope="module")
def scrapes(tmp_path_factory, second):
    with ExitStack() as stack:
        brokers = []
        for detail in DETAILS:
            settings = {"sapwood.metrics.detail": detail, "group.initial.rebalance.delay.ms": 0}
            settings["offsets.topic.num.partitions"] = 2
            settings["sapwood.planner.window.ms"] = 1000
            home = tmp_path_factory.mktemp(detail)
            brokers.append(stack.enter_context(Scraped(home, settings, shards=2)))
        home = tmp_path_factory.mktemp("prometheus")
        targets = [it.instance for it in (brokers[0], second, brokers[1])]
        prometheus = stack.enter_context(Prometheus(home, targets))
        with ExitStack() as loads:
            for broker in brokers:
                loads.enter_context(load(broker))
            scrapes_with(prometheus, [second])
            second.kill()
            is_down = f'up{{instance="{second.instance}"}} == 0'
            found = scrapes_with(prometheus, brokers, is_down, *SIGNS_OF_LOAD)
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
            used.discard("client_id")  # The series of all other clients has none.
            assert all(used <= series.labels.keys() for series in found), (panel["title"], found)


@pytest.mark.parametrize("name", dashboards.NAMES)
def test_every_variable_offers_what_there_is(scrapes, second, scrape, name):
    expected = {
        "job": {"sapwood"},
        "instance": {it.broker.instance for it in scrapes.values()} | {second.instance},
        "topic": {"orders", "backlog"},
        "consumergroup": {"live", "slow", "stuck"} | ({"silent"} if name == "groups" else set()),
    }
    board = dashboards.load(name)
    _, *variables = dashboards.variables(board).values()
    for variable in (it for it in variables if it["name"] not in dashboards.inputs(board)):
        query = scrape.substitute(name, variable["query"])
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
        offered = set(scrape.prometheus.label_values(selector, label))
        assert offered - {"__consumer_offsets", "ledger"} == expected[variable["name"]]


@pytest.mark.parametrize("name", ["groups", "planning", "topics"])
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
    assert by_group("Members") == {"live": 1, "silent": 1, "slow": 0, "stuck": 0}
    assert by_group("Behind, with no members") == {None: 2}
    committed = by_group("Commit rate against produce rate")
    assert committed["slow"] > committed["stuck"] == 0
    assert by_group("Commit rate against produce rate", target=1)["live"] > 0
    assert by_group("Time to catch up", topic="backlog").keys() == {"slow"}
    assert scrape.shown("groups", "Causes", "cause", consumergroup="stuck") == {"no_member": 1}


def test_a_group_that_never_commits_is_shown_and_alerted_on(scrape: Scrape) -> None:
    assert scrape.shown("groups", "Partitions without a commit", "consumergroup").keys() == {
        "silent"
    }
    # promtool's cases have the ten minutes' wait.
    at_once = shipped_alerts()["SapwoodGroupNeverCommits"]["expr"].replace(" offset 10m", "")
    alerted = [it.labels for it in scrape.query(at_once)]
    here = [it for it in alerted if it["instance"] == scrape.broker.instance]
    assert [(it["consumergroup"], it["topic"]) for it in here] == [("silent", "orders")]


def test_the_overview_names_the_busiest_users_and_clients(scrape: Scrape) -> None:
    users = scrape.shown("overview", "Bytes from each user", "user")
    assert users["ANONYMOUS"] > users["(others)"] == 0
    assert scrape.shown("overview", "Bytes to each client", "client_id")["rdkafka"] > 0


@pytest.mark.parametrize("name", dashboards.NAMES)
def test_of_three_brokers_the_second_is_shown_down(scrapes, second, name):
    shown = scrapes["partition"].shown(name, "Brokers", "instance", **dashboards.defaults(name))
    assert shown == {it.broker.instance: 1 for it in scrapes.values()} | {second.instance: 0}
    (mapping,) = dashboards.panel(name, "Brokers")["fieldConfig"]["defaults"]["mappings"]
    assert mapping["options"][f"{shown[second.instance]:g}"] == {"text": "Down"}


def test_of_three_brokers_only_the_second_is_alerted_on_as_down(scrapes, second):
    alerted = scrapes["partition"].query(shipped_alerts()["SapwoodDown"]["expr"])
    assert [it.labels["instance"] for it in alerted] == [second.instance]


@pytest.mark.parametrize("name", dashboards.NAMES)
def test_each_panel_shows_of_all_brokers_what_it_shows_of_each_under_its_own_name(
    scrapes, second, name
):
    """The live brokers have topics, groups and clients of the same names."""
    scrape = scrapes["partition"]
    instances = [second.instance, *(it.broker.instance for it in scrapes.values())]

    def values(target, instance):
        found = scrape.query(scrape.substitute(name, target["expr"], instance=instance))
        return [(frozenset(labels.items()), value) for labels, value in found]

    for panel in dashboards.panels(dashboards.load(name)):
        legends = []
        for target in panel["targets"]:
            together = dict(values(target, dashboards.defaults(name)["instance"]))
            apart = [series for instance in instances for series in values(target, instance)]
            assert len(apart) == len(together), panel["title"]
            assert together == pytest.approx(dict(apart), nan_ok=True), panel["title"]
            for labels in map(dict, together):
                if panel["type"] == "table":
                    columns = dashboards.arrangement(panel)["indexByName"]
                    assert {"instance"} <= labels.keys() <= columns.keys(), panel["title"]
                else:
                    legends.append(dashboards.legend(target, labels))
                    assert labels["instance"] in legends[-1], panel["title"]
        assert len(set(legends)) == len(legends), panel["title"]


def test_the_topics_dashboard_has_partitions_or_else_whole_topics(scrape):
    expected = {str(n) for n in range(PARTITIONS)} if scrape.detail == "partition" else {None}
    for title in ("Ingress by partition", "Egress by partition", "Offsets"):
        assert scrape.shown("topics", title, "partition", topic="orders").keys() == expected
    assert scrape.shown("topics", "Offsets", "topic", target=1)["backlog"] == BACKLOG


def test_the_planning_dashboard_tells_a_measurement_from_a_default(scrape: Scrape) -> None:
    def shown(title: str, label: str = "topic", **more: object) -> dict[str | None, float]:
        return scrape.shown("planning", title, label, **more)

    counts = "Current against recommended"
    assert shown(counts, "basis", topic="orders") == {"default": 1}
    assert shown(counts, "basis", topic="backlog").keys() == {"measured"}
    assert shown(counts, target=1, topic="orders|backlog") == {"orders": PARTITIONS, "backlog": 1}
    assert shown("Too few, as measured") == {None: 1}
    assert shown("Too few, on a default") == {None: 0}
    alerted = scrape.query(shipped_alerts()["SapwoodTooFewPartitions"]["expr"])
    here = [it for it in alerted if it.labels["instance"] == scrape.broker.instance]
    needs = shown("What measured groups need", "consumergroup", topic="backlog")
    assert needs == {"slow": shown(counts, topic="backlog")["backlog"]}
    assert {it.labels["consumergroup"]: it.value for it in here} == needs

    capacity = shown("Capacity per member", "consumergroup", topic="backlog")
    (size,) = scrape.query('sapwood_partition_size_bytes{HERE, topic="backlog"}')
    # Loosely, because a commit may be slow to arrive.
    assert capacity["slow"] == pytest.approx(SLOW_RECORDS_A_SECOND * size.value / BACKLOG, rel=0.5)
    column, *_ = dashboards.panel("planning", "Capacity per member")["fieldConfig"]["overrides"]
    ((mapping,),) = (it["value"] for it in column["properties"] if it["id"] == "mappings")
    assert mapping["options"][f"{capacity['stuck']:g}"] == {"text": "not measured"}


def check_planning(
    home: Path, rates: Sequence[float], expected: dict[str, float | None], **chosen: object
) -> None:
    """A topic takes each of `rates`, in MB/s, for a minute: a quarter on one of two partitions."""
    interval, labels = 15, 'job="sapwood", instance="broker", topic="orders"'
    # The last scrape keeps the ends of the time range off the ends of the windows.
    steps = [round(rate * 1e6 * interval / 4) for rate in rates for _ in range(60 // interval)]
    series = {
        f'sapwood_partition_ingress_bytes_total{{{labels}, partition="{index}"}}': [
            total * quarters for total in accumulate([0, *steps, steps[-1]])
        ]
        for index, quarters in enumerate((1, 3))
    }
    values = dashboards.defaults("planning") | {key: str(it) for key, it in chosen.items()}
    values |= {"job": "sapwood", "instance": "broker", "__range": f"{len(rates)}m"}
    answers = {
        dashboards.substitute(query, values): {} if it is None else {f"{{{labels}}}": it}
        for query, it in expected.items()
    }
    check_queries(home, series, answers, interval=interval)


def minutes_with(avg: float, peak: float) -> list[float]:
    others = [avg - (peak - avg) / 20] * 10
    return [*others, peak, *others]


@pytest.mark.parametrize(
    ("avg", "peak", "chosen", "counts"),
    [
        # The count; what producers need, and consumers; and what keeps up at the peak.
        (2, 6, {}, (100, 1, 100, 60)),
        (10, 30, {}, (500, 5, 500, 300)),
        (2, 20, {}, (100, 4, 100, 200)),
        (2, 6, {"multiplier": 1.25}, (25, 1, 25, 60)),
        (2, 6, {"egress": 0.02}, (500, 1, 500, 300)),
        (2, 6, {"egress": 1}, (10, 1, 10, 6)),
        (40, 120, {"multiplier": 1.25, "egress": 18}, (20, 20, 3, 7)),
        (1.06, 1.06, {}, (53, 1, 53, 11)),
        (1.060004, 1.060004, {}, (54, 1, 54, 11)),
        (2, 6, {"ingress": 0.05}, (120, 120, 100, 60)),
        (0, 0, {}, (1, 1, 1, 1)),
    ],
)
def test_the_what_if_count_follows_the_formula(
    tmp_path: Path, avg: float, peak: float, chosen: dict[str, float], counts: tuple[int, ...]
) -> None:
    expected: dict[str, float | None] = {
        dashboards.expression("planning", "What-if count", target): count
        for target, count in enumerate(counts)
    }
    for target, rate in enumerate((avg, peak)):
        query = dashboards.expression("planning", "Average and peak ingress", target)
        expected[f"round({query})"] = round(rate * 1e6)
    check_planning(tmp_path, minutes_with(avg, peak), expected, **chosen)


def test_the_what_if_count_would_be_one_too_many_without_its_allowance(tmp_path: Path) -> None:
    query = dashboards.expression("planning", "What-if count")
    check_planning(tmp_path, minutes_with(1.06, 1.06), {query.replace(" - 1e-9", ""): 54})


@pytest.mark.parametrize(
    ("rates", "thousandths"),
    [
        ([85, 85, 100, 115, 115], 150),
        ([7] * 5, 0),
        ([90] + [7] * 30, 0),
        ([85, 85, 115, 115], None),
        ([0] * 5, None),
    ],
)
def test_variation_is_the_samples_over_at_least_five_windows(
    tmp_path: Path, rates: list[float], thousandths: int | None
) -> None:
    query = dashboards.expression("planning", "Variation of ingress")
    check_planning(tmp_path, rates, {f"round(1000 * ({query}))": thousandths})


def test_the_busiest_partition_is_a_share_of_the_baseline(tmp_path: Path) -> None:
    query = dashboards.expression("planning", "Busiest partition against the baseline")
    check_planning(tmp_path, [4, 4], {f"round(100 * ({query}))": 50})
    check_planning(tmp_path, [4, 4], {f"round(100 * ({query}))": 150}, ingress=2)


def test_a_broker_that_two_jobs_scrape_is_not_counted_twice(tmp_path: Path) -> None:
    brokers = [f'{{job="{job}", instance="broker"}}' for job in ("pods", "services")]
    series = {f"sapwood_partition_size_bytes{labels}": [7] for labels in brokers}
    values = dashboards.defaults("topics") | {"job": "pods|services"}
    query = dashboards.substitute(dashboards.expression("topics", "Size"), values)
    check_queries(tmp_path, series, {query: dict.fromkeys(brokers, 7)}, interval=15)


def test_the_produce_rate_outlasts_a_change_of_a_targets_labels(tmp_path: Path) -> None:
    broker = 'job="sapwood", instance="broker"'
    partition = f'{broker}, topic="orders", partition="0"'
    series = {
        f'sapwood_partition_ingress_records_total{{{partition}, node="a"}}': [0, 0],
        f'sapwood_partition_ingress_records_total{{{partition}, node="b"}}': [0] * 5,
        f'sapwood_consumergroup_lag_records{{{partition}, node="b", consumergroup="g"}}': [1],
    }
    values = dashboards.defaults("groups") | {"job": "sapwood"}
    query = dashboards.expression("groups", "Commit rate against produce rate", 1)
    expected = {dashboards.substitute(query, values): {f'{{{broker}, consumergroup="g"}}': 0}}
    check_queries(tmp_path, series, expected, interval=15)


def test_the_overview_tells_failures_from_routine_codes(scrape):
    assert scrape.shown("overview", "Failures", "error").keys() == {"UNKNOWN_TOPIC_OR_PARTITION"}
    assert "TOPIC_ALREADY_EXISTS" in scrape.shown("overview", "Routine error codes", "error")


@pytest.mark.parametrize("query", EXPORTER_QUERIES)
def test_a_dashboard_for_kafka_exporter_has_values(scrapes, query):
    assert is_finite(scrapes["partition"].query(query))


def test_the_alerts_load_and_read_series_that_exist(scrape):
    """promtool's cases make up their series, so they would pass with a wrong name."""
    assert scrape.prometheus.rule_names() == shipped_rules().keys()
    for name, rule in shipped_rules().items():
        if name == "SapwoodCertificateExpiring":
            continue  # test_tls.py has it fire, on a broker with a certificate.
        selectors = re.findall(r"\b((?:sapwood|kafka|process)[_:]\w+|up)\b(\{.*?\})?", rule["expr"])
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
    (later,) = scrapes_with(prometheus, [broker], f"timestamp(up{{HERE}}) > {now.value}")
    assert expected == {
        name: later.query(f'sum(sapwood_partition_{name}_total{{HERE, topic="{topic}"}})')[0].value
        for name in expected
    }

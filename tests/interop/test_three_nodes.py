"""The commands and `sapwood measure` on three Kafka nodes, as a hosted cluster has them.

Every command is given one node's address, and its logins last for four seconds.
"""

import json
from xml.etree import ElementTree

import pytest

from harness import groups_admin, groups_offsets
from harness.errors import Error
from harness.paths import sapwood_binary
from harness.process import run, wait_for
from harness.running import Running
from harness.three_nodes import SESSION_MS, ThreeNodes

pytestmark = pytest.mark.sapwood_only

QUOTA = 6e6
# A step lasts for several logins.
WINDOW = f"{SESSION_MS * 3 // 4}ms"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ThreeNodes(tmp_path_factory.mktemp("three_nodes")) as nodes:
        nodes.add_user("free")
        nodes.add_user("writer", producer_byte_rate=QUOTA)
        nodes.add_user("reader", consumer_byte_rate=QUOTA)
        nodes.add_user("trickle", producer_byte_rate=10_000)
        yield nodes


def scratch_topics(cluster):
    with cluster.any.connect() as connection:
        return [it for it in groups_admin.topics(connection) if it.startswith("sapwood-measure-")]


def await_scratch_topic(cluster, measuring, records):
    """Gives the topic of a run of `measure`, once it has this many records."""
    (topic,) = wait_for(
        "the run's topic", lambda: measuring.is_running() and scratch_topics(cluster)
    )
    wait_for("its records", lambda: measuring.is_running() and cluster.end_offset(topic) >= records)
    return topic


def report_of(cluster, measuring):
    """Waits for a run of `measure`, which may or may not find a stable step."""
    measuring.process.wait(120)
    assert measuring.stdout(), measuring.stderr()
    report = json.loads(measuring.finish(0 if json.loads(measuring.stdout())["result"] else 1))
    assert report["complete"], measuring.stderr()
    wait_for("the run's topics to be gone", lambda: not scratch_topics(cluster))
    print(report["steps"])
    return report


def check_is_throttled(report, measuring, quota):
    (step,) = report["steps"]
    assert (report["result"], report["throttled"]) == (None, True)
    assert (step["throttled"], step["passed"], step["reason"]) == (True, False, "throttled")
    # Each node has a quota of its own, and lets a newcomer use some seconds of it at once.
    assert 0 < step["bytes_per_second"] < 1.5 * QUOTA
    assert report["lower_bound_bytes_per_second"] == step["bytes_per_second_each"]
    assert quota in measuring.stderr()


def test_ingress_names_a_quota_and_rides_out_a_leaders_move(cluster, tmp_path):
    plot = tmp_path / "plot.svg"
    words = ["ingress", "--partitions", 1, "--window", WINDOW, "--json", "--plot", plot]
    # With large batches and much latency allowed, even a busy machine can exceed the quota.
    words += ["--batch-size", "1MB", "--max-latency", "5s"]
    with Running("measure", *words, *cluster.flags("writer")) as measuring:
        cluster.move_leader(await_scratch_topic(cluster, measuring, records=2000))
        report = report_of(cluster, measuring)
        check_is_throttled(report, measuring, "producer_byte_rate")
    assert report["steps"][0]["interruptions"] >= 1
    assert report["steps"][0]["window_bytes_per_second"][-1] > 0
    assert "A quota throttled" in "".join(ElementTree.parse(plot).getroot().itertext())


def test_egress_names_a_quota_and_rides_out_a_leaders_move(cluster):
    # The handler could take 25 MB/s, and the backlog is as much as it could read in the step.
    words = ["egress", "--processing-time", "0.2ms", "--window", WINDOW, "--json"]
    with Running("measure", *words, *cluster.flags("reader")) as measuring:
        topic = await_scratch_topic(cluster, measuring, records=1)
        ends = [0]

        def is_written():
            ends.append(cluster.end_offset(topic))
            return len(ends) > 50 and ends[-50] == ends[-1]

        wait_for("the backlog", is_written)
        cluster.move_leader(topic)
        check_is_throttled(report_of(cluster, measuring), measuring, "consumer_byte_rate")


def test_a_handler_that_is_slower_than_the_quota_gets_its_rate(cluster):
    words = ["egress", "--processing-time", "50ms", "--window", "2s", "--json"]
    with Running("measure", *words, *cluster.flags("reader")) as measuring:
        report = report_of(cluster, measuring)
    assert report["result"]["bytes_per_second"] == pytest.approx(100_000, rel=0.05)


def test_a_throttle_that_outlasts_the_session_and_the_timeout_loses_nothing(cluster):
    topic, at = cluster.create_topic(1), cluster.flags("trickle")
    with Running("produce", topic, *at) as producer:
        # This is 40 seconds of the quota.
        producer.write("x" * 400_000)
        wait_for("the first record", lambda: cluster.end_offset(topic) == 1)
        producer.write("last")
        producer.finish()
    done = run([sapwood_binary(), "consume", topic, "--from-beginning", "--exit-at-end", *at])
    assert [len(it) for it in done.stdout.split()] == [400_000, 4]


@pytest.mark.parametrize("killed", [False, True], ids=["stopped", "killed"])
def test_commands_outlast_their_only_bootstrap_broker_which_is_the_coordinator(cluster, killed):
    topic = group = cluster.create_topic()

    def find_coordinator():
        with cluster.any.connect() as connection:
            error, port = groups_admin.find_coordinator(connection, group)
        nodes = cluster.nodes.values()
        return error == Error.NONE and next(it for it in nodes if it.port == port)

    def write_and_read(name):
        # With this many keys, each partition gets some.
        values = [f"{name}{it}" for it in range(30)]
        producer.write(*(f"{it}={it}" for it in values))
        for value in values:
            alone.await_line(value)
            member.await_line(value)
        return values

    lost = wait_for("a coordinator", find_coordinator)
    at = cluster.flags("free", lost.node_id)
    with (
        Running("produce", topic, "--key-separator", "=", *at) as producer,
        Running("consume", topic, "--from-beginning", *at) as alone,
        Running("consume", topic, "--from-beginning", "--group", group, *at) as member,
    ):
        values = write_and_read("before")
        with cluster.without(lost.node_id, killed=killed):
            values += write_and_read("after")
            producer.finish()
            assert sorted(alone.stdout().split()) == sorted(values)
            member.process.terminate()
            assert set(member.finish().split()) == set(values)
            with wait_for("a new coordinator", find_coordinator).connect() as connection:
                assert sum(groups_offsets.stored(connection, group).values()) == len(values)


def test_later_steps_of_measure_do_not_need_the_bootstrap_broker(cluster):
    words = ["ingress", "--partitions", "1,3", "--batch-size", "5kB", "--window", "1s", "--json"]
    with Running("measure", *words, *cluster.flags("free", 3)) as measuring:
        await_scratch_topic(cluster, measuring, records=1)
        with cluster.without(3):
            report = report_of(cluster, measuring)
    assert all(it["bytes_per_second"] for it in report["steps"])
    assert not report["throttled"]

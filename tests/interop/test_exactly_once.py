"""Applications that rely on transactions give each output once, whatever is killed."""

import json
import random
from collections import Counter
from contextlib import ExitStack, closing
from http import HTTPStatus
from http.client import HTTPConnection

import pytest

from harness import api
from harness.batches import encode_batch
from harness.broker import free_port
from harness.clients import CLIENTS
from harness.errors import Error
from harness.process import wait_for
from harness.records import Record
from harness.supervised import Supervised
from harness.tools import java
from harness.transactions import read_with_kcat
from harness.wire import HOST

pytestmark = [pytest.mark.quick, pytest.mark.timeout(600)]

PARTITIONS = 4
TREES = ["ash", "birch", "cedar", "elm", "fir", "larch", "oak", "yew"]


@pytest.fixture
def own_broker(sapwood_type, tmp_path):
    with sapwood_type(tmp_path / "broker", {"group.initial.rebalance.delay.ms": 0}) as broker:
        yield broker


def feed(broker, topic, values):
    with broker.connect() as connection:
        for partition in range(PARTITIONS):
            batch = encode_batch(
                [Record(it.encode(), it.encode()) for it in values[partition::PARTITIONS]]
            )
            assert api.produce(connection, topic, batch, partition=partition).error == Error.NONE


def kill_and_restart(broker, *topics):
    broker.kill()
    broker.start()
    for topic in topics:
        broker.await_topic(topic, PARTITIONS)


def is_in_transaction(broker, topic):
    with broker.connect() as connection:
        found = (
            api.fetch_committed(connection, topic, 0, partition=it) for it in range(PARTITIONS)
        )
        return any(it.last_stable_offset < it.high_watermark for it in found)


@pytest.mark.parametrize("name", ["java", "confluent-kafka", "franz-go"])
def test_a_copying_loop_gives_each_output_once(own_broker, name, tmp_path, pytestconfig):
    (client,) = (it for it in CLIENTS if it.name == name)
    broker, rounds, sent = own_broker, 2 if pytestconfig.getoption("quick") else 10, []
    source, output = (broker.create_topic(partitions=PARTITIONS) for _ in range(2))
    with ExitStack() as stack:
        commands = (
            [*client.program, "copy", broker.bootstrap, source, output, f"worker{it}"]
            for it in range(2)
        )
        workers = [
            stack.enter_context(Supervised(it, tmp_path / f"{it[-1]}.txt")) for it in commands
        ]

        def work_until(what, is_done, *, feeds=True):
            def step():
                for worker in workers:
                    worker.revive()
                if feeds:
                    sent.extend(str(len(sent)) for _ in range(2 * PARTITIONS))
                    feed(broker, source, sent[-2 * PARTITIONS :])
                return is_done()

            wait_for(what, step)

        def await_an_open_transaction():
            before = len(read_with_kcat(broker, output))
            work_until("a commit", lambda: len(read_with_kcat(broker, output)) > before)
            work_until("an open transaction", lambda: is_in_transaction(broker, output))

        for number in range(rounds):
            await_an_open_transaction()
            for worker in workers[: 2 - number % 2]:
                worker.kill_and_restart()
            await_an_open_transaction()
            kill_and_restart(broker, source, output)
        work_until(
            "the rest", lambda: set(read_with_kcat(broker, output)) >= set(sent), feeds=False
        )
        work_until("the last marker", lambda: not is_in_transaction(broker, output), feeds=False)

    assert Counter(read_with_kcat(broker, output)) == Counter(sent)
    aborted = len(read_with_kcat(broker, output, committed=False)) - len(sent)
    failures = sum(it.failures for it in workers)
    print(f"{len(sent)} records, {aborted} aborted, {failures} workers gave up")


def test_streams_counts_words_exactly_across_a_kill(own_broker, tmp_path):
    broker, rng, expected = own_broker, random.Random(0), Counter()
    lines, counts = (broker.create_topic(partitions=PARTITIONS) for _ in range(2))
    command = [*java("WordCount"), broker.bootstrap, lines, counts, tmp_path / "state"]

    def say_more():
        text = [" ".join(rng.choices(TREES, k=5)) for _ in range(2 * PARTITIONS)]
        feed(broker, lines, text)
        expected.update(" ".join(text).split())

    def outputs():
        return Counter(read_with_kcat(broker, counts, "%k %s"))

    def await_an_open_transaction():
        before = outputs()
        wait_for("a commit", lambda: say_more() or outputs() != before)
        wait_for("an open transaction", lambda: say_more() or is_in_transaction(broker, counts))

    with Supervised(command, tmp_path / "streams.txt"):
        await_an_open_transaction()
        kill_and_restart(broker, lines, counts)
        await_an_open_transaction()
        wait_for("the last word", lambda: outputs().total() >= expected.total())
    # With no cache, each occurrence of a word gives one output.
    assert outputs() == Counter(
        f"{word} {it + 1}" for word, count in expected.items() for it in range(count)
    )


def test_connect_in_distributed_mode_copies_a_file_through_a_topic(own_broker, tmp_path):
    port, source, copy = free_port(), tmp_path / "source.txt", tmp_path / "copy.txt"
    source.write_text("".join(f"{tree} {number}\n" for number in range(250) for tree in TREES))
    converter = "org.apache.kafka.connect.storage.StringConverter"
    settings = {
        "bootstrap.servers": own_broker.bootstrap,
        "group.id": "connect",
        "listeners": f"http://{HOST}:{port}",
        "key.converter": converter,
        "value.converter": converter,
        "plugin.discovery": "service_load",
        "exactly.once.source.support": "enabled",
        "consumer.isolation.level": "read_committed",
        **{f"{it}.storage.topic": f"connect-{it}" for it in ("config", "offset", "status")},
        **{f"{it}.storage.replication.factor": 1 for it in ("config", "offset", "status")},
    }
    properties = tmp_path / "connect.properties"
    properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

    def configure(name, config):
        with closing(HTTPConnection(HOST, port)) as http:
            try:
                http.request(
                    "PUT",
                    f"/connectors/{name}/config",
                    json.dumps(config),
                    {"Content-Type": "application/json"},
                )
                return http.getresponse().status in (HTTPStatus.CREATED, HTTPStatus.OK)
            except ConnectionError:
                return False

    command = [*java("org.apache.kafka.connect.cli.ConnectDistributed", "connect"), properties]
    with Supervised(command, tmp_path / "connect.txt"):
        reader = {"connector.class": "FileStreamSource", "file": str(source), "topic": "lines"}
        writer = {"connector.class": "FileStreamSink", "file": str(copy), "topics": "lines"}
        wait_for("the source connector", lambda: configure("reader", reader))
        wait_for("the sink connector", lambda: configure("writer", writer))
        wait_for("the copy", lambda: copy.exists() and copy.stat().st_size >= source.stat().st_size)
    assert copy.read_text() == source.read_text()
    with own_broker.connect() as connection:
        assert api.list_offset(connection, "lines", api.LATEST).offset > 2000, "it has no marker"

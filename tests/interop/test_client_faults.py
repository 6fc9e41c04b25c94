"""The client behind the commands outlasts errors, closed connections and silent brokers."""

import json
import re
import socket
import socketserver
import threading
from collections import Counter, deque
from contextlib import contextmanager, suppress

import pytest

from harness import api, groups_offsets
from harness.broker import free_port, fresh_topic_name
from harness.certificates import Authority
from harness.clients import JAVA
from harness.forwarder import Forwarder
from harness.paths import sapwood_binary
from harness.process import PATIENCE_SECONDS, run, wait_for
from harness.proxy import Proxy
from harness.record_commands import consume
from harness.records import Record
from harness.running import Running
from harness.sapwood import Sapwood
from harness.security import guarded
from harness.visits import Visit
from harness.wire import HOST

QUICK_ON_SAPWOOD = pytest.mark.parametrize(
    "broker", ["kafka", pytest.param("sapwood", marks=pytest.mark.quick)], indirect=True
)
# For each request, codes that Java's client takes from it and goes on.
PASSING_ERRORS = {
    "Produce": (9, 13, 74, 75, 100),
    "ListOffsets": (9, 74, 75, 78),
    "Fetch": (9, 74, 75, 78, 100),
}
# Longer than the client waits for a response.
LONG_THROTTLE_SECONDS = 33


def command(*words, stdin="", exit_code=0):
    done = run([sapwood_binary(), *words], stdin.encode(), exit_code=exit_code)
    return (done.stderr if exit_code else done.stdout).decode()


def records_of(broker, topic):
    return consume(broker, topic, "--from-beginning", "--exit-at-end")


def await_end(broker, topic, offset):
    with broker.connect() as connection:
        wait_for(
            f"offset {offset}",
            lambda: api.list_offset(connection, topic, api.LATEST).offset == offset,
        )


def await_note(running):
    wait_for("a note", lambda: running.is_running() and "note: still trying" in running.stderr())


def failing(code):
    """An edit that gives each partition of a response this error in place of its data."""

    def edit(response):
        for topic in response.get("Responses") or response["Topics"]:
            for it in topic.get("PartitionResponses") or topic["Partitions"]:
                it["ErrorCode"] = code
                if "Records" in it:
                    it["Records"] = b""

    return edit


@pytest.mark.parametrize(
    ("client", "broker"),
    [
        ("java", "kafka"),
        ("sapwood", "kafka"),
        pytest.param("sapwood", "sapwood", marks=pytest.mark.quick),
    ],
    indirect=["broker"],
)
def test_errors_that_java_outlasts_lose_and_repeat_no_record(client, broker):
    topic, values = broker.create_topic(), ["ash", "beech", "cedar"]
    with Proxy(broker) as proxy:
        for request, codes in PASSING_ERRORS.items():
            proxy.edits[request].extend(map(failing, codes))
        if client == "java":
            JAVA.produce(proxy, topic, [Record(None, it.encode()) for it in values])
            read = [it.record.value.decode() for it in JAVA.consume(proxy, topic, count=3)]
        else:
            command("produce", topic, "--bootstrap", proxy.bootstrap, stdin="\n".join(values))
            read = records_of(proxy, topic)
        assert proxy.is_spent()
    assert read == records_of(broker, topic) == values


@QUICK_ON_SAPWOOD
def test_a_change_follows_the_controller_and_waits_out_its_quota(broker):
    topic = fresh_topic_name()
    with Proxy(broker) as proxy:
        proxy.answers["CreateTopics"] += [
            {"Topics": [{"Name": topic, "ErrorCode": 41}]},
            {"Topics": [{"Name": topic, "ErrorCode": 89}], "ThrottleTimeMs": 700},
        ]
        command("topic", "create", topic, "--bootstrap", proxy.bootstrap)
    misdirected, throttled, last = proxy.requests("CreateTopics")
    assert any(misdirected.at < it.at < throttled.at for it in proxy.requests("Metadata"))
    assert last.at - throttled.at >= 0.7
    broker.await_topic(topic)


@QUICK_ON_SAPWOOD
def test_a_member_finds_its_coordinator_again(broker):
    topic = broker.create_topic()
    command("produce", topic, "--bootstrap", broker.bootstrap, stdin="ash")
    with Proxy(broker) as proxy:
        for request, code in ("JoinGroup", 16), ("JoinGroup", 14), ("SyncGroup", 15):
            proxy.answers[request].append({"ErrorCode": code})
        words = ["--group", topic, "--from-beginning", "--exit-at-end"]
        assert command("consume", topic, *words, "--bootstrap", proxy.bootstrap) == "ash\n"
        assert proxy.is_spent()
    assert len(proxy.requests("FindCoordinator")) >= 4
    with broker.connect() as connection:
        assert groups_offsets.stored(connection, topic) == {(topic, 0): 1}


@QUICK_ON_SAPWOOD
def test_connections_that_are_closed_while_idle_are_opened_again(broker):
    topic = broker.create_topic()
    with (
        Proxy(broker) as proxy,
        Running("produce", topic, "--bootstrap", proxy.bootstrap) as producer,
        Running("consume", topic, "--from-beginning", "--bootstrap", proxy.bootstrap) as consumer,
    ):
        for line in "ash", "beech", "cedar":
            producer.write(line)
            consumer.await_line(line)
            proxy.cut()
        producer.finish()
        assert consumer.stdout().split() == records_of(broker, topic) == ["ash", "beech", "cedar"]


@pytest.mark.quick
def test_the_bootstrap_list_is_used_again_once_every_known_broker_is_gone(sapwood):
    topic = sapwood.create_topic()
    with Proxy(sapwood) as first, Proxy(sapwood) as old, Proxy(sapwood) as new:
        first.advertised = old.advertised = [old.port, free_port()]
        with Running("consume", topic, "--from-beginning", "--bootstrap", first.bootstrap) as it:
            command("produce", topic, "--bootstrap", sapwood.bootstrap, stdin="ash")
            it.await_line("ash")
            first.advertised = [new.port]
            first.cut()
            old.close()
            command("produce", topic, "--bootstrap", sapwood.bootstrap, stdin="beech")
            it.await_line("beech")
        assert new.requests("Fetch")


@pytest.mark.quick
def test_a_proxy_can_send_the_client_back_to_its_bootstrap_list(sapwood):
    topic = sapwood.create_topic()
    with Proxy(sapwood) as proxy:
        proxy.answers["Metadata"].append({"ErrorCode": 129})
        assert topic in command("topic", "list", "--bootstrap", proxy.bootstrap)
    refused, again, *_ = proxy.requests("Metadata")
    assert refused.connection != again.connection


@pytest.mark.quick
def test_a_bootstrap_broker_that_accepts_and_never_answers_is_passed_over(sapwood):
    topic = sapwood.create_topic()
    with socket.create_server((HOST, 0)) as silent:
        both = f"{HOST}:{silent.getsockname()[1]},{sapwood.bootstrap}"
        assert topic in command("topic", "list", "--bootstrap", both)


def test_a_lone_broker_that_never_answers_is_named():
    with socket.create_server((HOST, 0)) as silent:
        address = f"{HOST}:{silent.getsockname()[1]}"
        error = command("topic", "list", "--bootstrap", address, exit_code=1)
    assert f"{address}: no answer in 10 seconds" in error


def test_a_request_that_is_never_answered_is_sent_again_on_a_new_connection(sapwood):
    topic = sapwood.create_topic()
    with Proxy(sapwood) as proxy:
        proxy.answers["Produce"].append(None)
        proxy.answers["Fetch"].append(None)
        at = ["--bootstrap", proxy.bootstrap]
        with Running("consume", topic, "--from-beginning", *at) as consumer:
            command("produce", topic, *at, stdin="ash")
            consumer.await_line("ash")
        assert proxy.is_spent()
    assert records_of(sapwood, topic) == ["ash"]


def test_a_join_that_is_never_answered_is_sent_again_however_short_the_retries(sapwood):
    topic = sapwood.create_topic()
    command("produce", topic, "--bootstrap", sapwood.bootstrap, stdin="ash")
    words = ["--group", topic, "--from-beginning", "--exit-at-end", "--retry-for", "0s"]
    with Proxy(sapwood) as proxy:
        proxy.answers["JoinGroup"].append(None)
        with Running("consume", topic, *words, "--bootstrap", proxy.bootstrap) as consumer:
            assert consumer.finish() == "ash\n"
    unanswered, again, *_ = proxy.requests("JoinGroup")
    # A rebalance may take a minute, which is longer than any other request gets.
    assert again.at - unanswered.at > 60
    assert again.connection != unanswered.connection


@pytest.mark.quick
def test_a_command_says_once_that_it_waits_and_stops_when_told_to(sapwood):
    topic = fresh_topic_name()
    with Proxy(sapwood) as proxy:
        creating = ["topic", "create", topic, "--bootstrap", proxy.bootstrap]
        proxy.answers["CreateTopics"] += [{"Topics": [{"Name": topic, "ErrorCode": 41}]}] * 1000
        assert "NOT_CONTROLLER" in command(*creating, "--retry-for", "0s", exit_code=1)
        assert len(proxy.requests("CreateTopics")) == 1
        assert "30s" in command(*creating, "--retry-for", "30", exit_code=2)
        with Running(*creating) as creator:
            await_note(creator)
            tries = len(proxy.requests("CreateTopics"))
            wait_for("more tries", lambda: len(proxy.requests("CreateTopics")) > tries + 1)
            proxy.answers["CreateTopics"] = deque()
            creator.finish()
            (note,) = creator.stderr().splitlines()
    assert note.startswith("note: still trying for another 1m")
    assert "NOT_CONTROLLER" in note
    sapwood.await_topic(topic)


@pytest.mark.sapwood_only
def test_a_topic_that_the_broker_does_not_create_is_waited_for_less_than_a_fault(tmp_path):
    with Sapwood(tmp_path, {"auto.create.topics.enable": "false"}) as broker:
        at = ["--bootstrap", broker.bootstrap, "--retry-for", "unlimited"]
        note, error = command("produce", "absent", *at, exit_code=1).splitlines()
    assert re.match(r"note: still trying for another \d+s: ", note)
    assert 'there is no topic "absent"' in error


def test_a_long_throttle_time_is_waited_out_on_the_same_connection(sapwood):
    topic = sapwood.create_topic()
    with Proxy(sapwood) as proxy:
        throttle = {"ThrottleTimeMs": LONG_THROTTLE_SECONDS * 1000}
        proxy.edits["Fetch"].append(lambda response: response.update(throttle))
        with Running("consume", topic, "--from-beginning", "--bootstrap", proxy.bootstrap) as it:
            wait_for("the throttle", proxy.is_spent)
            command("produce", topic, "--bootstrap", sapwood.bootstrap, stdin="ash")
            it.await_line("ash")
    first, second, *_ = proxy.requests("Fetch")
    assert second.at - first.at >= LONG_THROTTLE_SECONDS
    assert second.connection == first.connection


def list_topics_by_name(tmp_path, port, exit_code=0):
    """The broker's name has the addresses 127.0.0.1, 127.0.0.2 and 127.0.0.9."""
    hosts = tmp_path / "hosts"
    hosts.write_text("".join(f"127.0.0.{it} kafka.test\n" for it in (1, 2, 9)))
    script = 'mount --bind "$0" /etc/hosts && RESOLV_MULTI=on exec "$@"'
    listing = [sapwood_binary(), "topic", "list", "--bootstrap", f"kafka.test:{port}"]
    return run(["unshare", "--mount", "sh", "-c", script, hosts, *listing], exit_code=exit_code)


@pytest.mark.quick
def test_each_address_of_a_name_is_tried(sapwood, tmp_path):
    topic, port = sapwood.create_topic(), free_port()
    # The first is silent, the second refuses, and the third is the broker.
    with (
        socket.create_server((HOST, port)) as silent,
        Forwarder(sapwood.port, host="127.0.0.9", port=port),
    ):
        done = list_topics_by_name(tmp_path, port)
        silent.settimeout(PATIENCE_SECONDS)
        silent.accept()[0].close()
    assert topic in done.stdout.decode()


@contextmanager
def not_kafka(host=HOST):
    """Gives the port of a server that answers as a TLS listener does to plain text."""

    class Alert(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(bytes.fromhex("15030300020250"))
            with suppress(OSError):
                while self.request.recv(1024):
                    pass

    with socketserver.ThreadingTCPServer((host, free_port()), Alert) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@pytest.mark.quick
def test_the_error_is_that_of_the_address_that_answered(tmp_path):
    with not_kafka("127.0.0.9") as port:
        done = list_topics_by_name(tmp_path, port, exit_code=1)
    assert b"not a plaintext Kafka listener" in done.stderr


@pytest.mark.quick
@pytest.mark.sapwood_only
def test_a_wrong_bootstrap_address_does_not_end_the_wait_for_a_restart(tmp_path):
    with Sapwood(tmp_path) as broker, not_kafka() as port:
        topic = broker.create_topic()
        at = ["--bootstrap", f"{HOST}:{port},{broker.bootstrap}"]
        command("produce", topic, *at, stdin="ash")
        with Running("consume", topic, "--group", "g", "--from-beginning", *at) as consumer:
            consumer.await_line("ash")
            broker.stop()
            await_note(consumer)
            broker.start()
            command("produce", topic, *at, stdin="beech")
            consumer.await_line("beech")


@pytest.mark.quick
@pytest.mark.sapwood_only
def test_tls_through_a_forwarder_outlasts_a_restart_but_not_a_bad_certificate(tmp_path):
    authority, stranger = Authority(tmp_path / "authority"), Authority(tmp_path / "stranger")
    with Forwarder() as forwarder:
        settings = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": authority.issue("CN=broker").store,
        }
        broker = Sapwood(tmp_path / "broker", settings, protocols=["SSL"])
        forwarder.target = broker.ports["SSL"]
        listeners = f"PLAINTEXT://{broker.bootstrap},SSL://{forwarder.bootstrap}"
        broker.settings["advertised.listeners"] = listeners

        def flags(trusted, bootstrap=forwarder.bootstrap):
            visit = Visit(broker, trusted.certificate, "SSL")
            return ["--bootstrap", bootstrap, "--command-config", visit.write(visit.for_java())]

        with broker:
            topic = broker.create_topic()
            with Running("produce", topic, *flags(authority)) as producer:
                producer.write("ash")
                await_end(broker, topic, 1)
                broker.stop()
                producer.write("beech")
                wait_for("tries", lambda: producer.is_running() and forwarder.turned_away > 2)
                broker.start()
                producer.finish()
            assert records_of(broker, topic) == ["ash", "beech"]

            error = command("produce", topic, *flags(stranger), exit_code=1)
            assert "no TLS connection could be made" in error
            error = command("produce", topic, *flags(authority, broker.bootstrap), exit_code=1)
            assert "TLS" in error
            assert "security.protocol" in error


@pytest.mark.quick
def test_each_connection_logs_in_again_before_its_session_ends(sapwood_type, tmp_path):
    settings = guarded(["alice"]) | {
        "allow.everyone.if.no.acl.found": "true",
        "connections.max.reauth.ms": 2000,
        # So JoinGroup waits for longer than a login lasts.
        "group.initial.rebalance.delay.ms": 2500,
    }
    with (
        sapwood_type(tmp_path, settings, protocols=["SASL_PLAINTEXT"]) as broker,
        Proxy(broker, listener="SASL_PLAINTEXT") as proxy,
    ):
        visit = Visit(broker, tmp_path, "SASL_PLAINTEXT", "PLAIN")
        login = {key: it for key, it in visit.for_java().items() if not key.startswith("ssl")}
        at = ["--bootstrap", proxy.bootstrap, "--command-config", visit.write(login)]
        topic, lines = broker.create_topic(), []
        measuring = ["ingress", "--partitions", 1, "--batch-size", "5kB", "--window", "500ms"]
        with (
            Running("produce", topic, *at) as producer,
            Running("consume", topic, "--group", "g", "--from-beginning", *at) as consumer,
            Running("measure", *measuring, "--json", *at) as pipelined,
        ):

            def have_logged_in_twice_more():
                lines.append(f"line{len(lines)}")
                producer.write(lines[-1])
                consumer.await_line(lines[-1])
                logins = Counter(it.connection for it in proxy.requests("SaslHandshake"))
                kinds = {it.api for it in list(proxy.seen) if logins[it.connection] > 2}
                return kinds >= {"Produce", "Fetch", "Heartbeat"}

            wait_for("logins", have_logged_in_twice_more)
            producer.finish()
            pipelined.process.wait(PATIENCE_SECONDS)
            assert json.loads(pipelined.stdout())["complete"], pipelined.stderr()
            assert consumer.stdout().split() == lines
    waited = proxy.requests("JoinGroup")[-1]
    after = [
        it.api for it in proxy.seen if it.connection == waited.connection and it.at > waited.at
    ]
    assert after[0] == "SaslHandshake"
    assert "SyncGroup" in after

"""Real clients get in by each mechanism and by certificate, and nobody else does."""

import base64
import json
import re
import struct
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from harness import api
from harness.certificates import Authority
from harness.encoding import Writer
from harness.errors import Error
from harness.kafka import Kafka
from harness.paths import sapwood_binary
from harness.process import run, wait_for
from harness.sapwood import Sapwood
from harness.schemas import call
from harness.security import (
    MECHANISMS,
    PASSWORD,
    Acl,
    Kind,
    Operation,
    grant,
    guarded,
    log_in,
    say,
    say_password,
    stranger,
)
from harness.tools import tool
from harness.visits import VISITORS, Visit

pytestmark = pytest.mark.quick

EMAIL, REST = "1.2.840.113549.1.9.1", r"CN=Ann \"A\=1\",OU=Åsen\, \#2,DC=example"
SUBJECT = f"{EMAIL}=ann@example.com,{REST}"
# As Java writes it, which Kafka vouches for.
PRINCIPAL = f"{EMAIL}=#160f{b'ann@example.com'.hex()},{REST}"


def user(*arguments, stdin="", exit_code=0):
    done = run([sapwood_binary(), "user", *arguments], stdin.encode(), exit_code=exit_code)
    return (done.stderr if exit_code else done.stdout).decode()


@pytest.fixture(scope="module")
def world(sapwood_type, tmp_path_factory):
    home = tmp_path_factory.mktemp("logins")
    authority = Authority(home / "authority")
    settings = guarded(["filed"])
    settings |= {key.replace("sasl_plaintext", "sasl_ssl"): it for key, it in settings.items()}
    settings |= {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": authority.issue("CN=broker").store,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": authority.certificate,
        "ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:^CN=(.*),OU=staff$/$1/L,DEFAULT",
    }
    with ExitStack() as stack:
        brokers = {}
        for name, kind in ("kafka", Kafka), ("sapwood", sapwood_type):
            broker = kind(home / name, settings, protocols=["SSL", "SASL_PLAINTEXT", "SASL_SSL"])
            brokers[name] = stack.enter_context(broker)
            user(
                "add",
                "alice",
                "--password-stdin",
                "--bootstrap",
                broker.bootstrap,
                stdin=f"{PASSWORD}\r\n",
            )
            users = "alice", "filed", "bob", PRINCIPAL
            grant(broker, *(Acl(it, Operation.ALL, Kind.TOPIC, "*") for it in users))
        yield SimpleNamespace(home=home, authority=authority, **brokers)


@pytest.fixture(params=["kafka", "sapwood"])
def broker(request, world):
    return getattr(world, request.param)


@pytest.mark.parametrize("client", VISITORS)
def test_a_client_gets_in_with_the_right_password_or_certificate_only(world, client):
    broker, authority = world.sapwood, world.authority
    topic, base = broker.create_topic(), Visit(broker, authority.certificate, "SSL")
    by_password = [
        replace(base, protocol=protocol, mechanism=it)
        for protocol in ("SASL_PLAINTEXT", "SASL_SSL")
        for it in MECHANISMS
    ]
    welcome = [
        *by_password,
        replace(by_password[0], user="filed"),
        replace(base, identity=authority.issue("CN=ALICE,OU=staff")),
    ]
    # It has the name of the real one, so that clients do show its certificates.
    forger = Authority(world.home / f"forger-{client}")
    bad_identities = (
        None,
        authority.issue("CN=alice,OU=staff", days=-1),
        forger.issue("CN=alice,OU=staff"),
    )
    unwelcome = [
        *(
            replace(it, **bad)
            for it in by_password[3:]
            for bad in ({"password": "wrong"}, {"user": "mallory"})
        ),
        *(replace(base, identity=it) for it in bad_identities),
    ]
    before = broker.metrics()
    outcomes = VISITORS[client](topic, welcome + unwelcome)

    assert outcomes[: len(welcome)] == ["ok"] * len(welcome)
    assert len(outcomes) == len(welcome + unwelcome)
    for outcome in outcomes[len(welcome) :]:
        assert re.search(
            "(?i)authentication|certificate|handshake|ssl|tls|reset by peer|broken pipe", outcome
        ), outcomes
    with broker.connect() as connection:
        assert api.list_offset(connection, topic, api.LATEST).offset == len(welcome)
    for stage, count in ("sasl", 6), ("tls", 3):
        then, now = (
            it.value("sapwood_login_failures_total", stage=stage)
            for it in (before, broker.metrics())
        )
        assert now - then >= count


def test_a_certificate_names_the_principal_that_it_names_in_kafka(world, broker):
    visits = [
        Visit(broker, world.authority.certificate, "SSL", identity=world.authority.issue(it))
        for it in (SUBJECT, "CN=Ann")
    ]
    known, unknown = VISITORS["sapwood"](broker.create_topic(), visits)
    assert (known, "TOPIC_AUTHORIZATION_FAILED" in unknown) == ("ok", True), unknown


def test_kafka_configs_and_sapwood_user_manage_the_same_users(world, broker):
    at = "--bootstrap", broker.bootstrap
    tool(
        "kafka-configs",
        broker.bootstrap,
        f"--alter --user bob --add-config SCRAM-SHA-512=[iterations=8192,password={PASSWORD}]",
    )
    listed = json.loads(user("list", *at, "--json"))["users"]
    assert [tuple(it.values()) for it in listed] == [
        ("alice", "SCRAM-SHA-256", 4096),
        ("alice", "SCRAM-SHA-512", 4096),
        ("bob", "SCRAM-SHA-512", 8192),
    ]
    described = tool("kafka-configs", broker.bootstrap, "--describe --user bob")
    assert (
        described
        == "SCRAM credential configs for user-principal 'bob' are SCRAM-SHA-512=iterations=8192\n"
    )

    topic, visit = (
        broker.create_topic(),
        Visit(broker, world.authority.certificate, "SASL_SSL", "SCRAM-SHA-512", "bob"),
    )
    assert VISITORS["sapwood"](topic, [visit]) == ["ok"]
    assert user("delete", "bob", *at) == 'deleted user "bob"\n'
    wait_for(
        "the refusal",
        lambda: "SASL_AUTHENTICATION_FAILED" in VISITORS["sapwood"](topic, [visit])[0],
    )
    assert "no user" in user("delete", "bob", *at, exit_code=1)


def test_every_command_connects_through_a_properties_file(world):
    broker = world.sapwood
    grant(
        broker,
        Acl("alice", Operation.ALL, Kind.GROUP, "*"),
        Acl("alice", Operation.DESCRIBE, Kind.CLUSTER, "kafka-cluster"),
    )
    visit = Visit(broker, world.authority.certificate, "SASL_SSL", "SCRAM-SHA-256")
    flags = "--bootstrap", visit.bootstrap, "--command-config", visit.write(visit.for_librdkafka())
    lines = "".join(f"{it:0999}\n" for it in range(5000))
    for words, expected in [
        ("topic create piped", "piped"),
        ("produce piped", ""),
        ("consume piped --from-beginning --exit-at-end --group readers", lines),
        ("group describe readers", "5000"),
        ("user list", "alice"),
    ]:
        assert (
            expected
            in run([sapwood_binary(), *words.split(), *flags], lines.encode()).stdout.decode()
        )
    # Whether its rate is steady enough to count is up to the machine, and so is its exit code.
    words = "measure ingress --window 200ms --windows 5 --partitions 1 --json"
    measured = run(
        ["sh", "-c", '"$@" || test $? = 1', "sh", sapwood_binary(), *words.split(), *flags]
    )
    assert json.loads(measured.stdout)["complete"]
    for protocol in "SASL_PLAINTEXT", "SSL":
        bare = [
            sapwood_binary(),
            "topic",
            "list",
            "--bootstrap",
            replace(visit, protocol=protocol).bootstrap,
        ]
        assert b"--command-config" in run(bare, exit_code=1).stderr


def test_steps_out_of_order_are_refused(broker):
    with stranger(broker) as connection:
        answer = call(connection, "SaslHandshake", 1, Mechanism="GSSAPI")
        assert (answer["ErrorCode"], sorted(answer["Mechanisms"])) == (
            Error.UNSUPPORTED_SASL_MECHANISM,
            list(MECHANISMS),
        )
        with pytest.raises(ConnectionError):
            call(connection, "SaslHandshake", 1, Mechanism="PLAIN")
    with stranger(broker) as connection, pytest.raises(ConnectionError):
        say(connection, f"\0filed\0{PASSWORD}")
    with stranger(broker) as connection:
        assert (
            say_password(connection, "filed", "wrong")["ErrorCode"]
            == Error.SASL_AUTHENTICATION_FAILED
        )
        with pytest.raises(ConnectionError):
            say(connection, f"\0filed\0{PASSWORD}")
    with broker.connect() as connection:
        assert (
            call(connection, "SaslHandshake", 1, Mechanism="PLAIN")["ErrorCode"]
            == Error.ILLEGAL_SASL_STATE
        )


def test_after_handshake_0_messages_are_bare_frames(broker):
    with stranger(broker) as connection:
        call(connection, "SaslHandshake", 0, Mechanism="PLAIN")
        message = f"\0filed\0{PASSWORD}".encode()
        connection.send_bare(struct.pack(">i", len(message)) + message)
        assert (connection.receive_bare(), api.broker_count(connection)) == (b"", 1)


@pytest.mark.sapwood_only
def test_a_stranger_is_told_the_same_as_a_user_with_a_wrong_password(world):
    def attempt(name):
        with stranger(world.sapwood) as plain, stranger(world.sapwood) as scram:
            call(scram, "SaslHandshake", 1, Mechanism="SCRAM-SHA-256")
            nonce, salt, iterations = (
                say(scram, f"n,,n={name},r=abc")["AuthBytes"].decode().split(",")
            )
            assert re.fullmatch(rb"[0-9a-z]{18,26}", base64.b64decode(salt[2:]))
            proof = base64.b64encode(bytes(32)).decode()
            return (
                salt,
                iterations,
                say(scram, f"c=biws,{nonce},p={proof}"),
                say_password(plain, name, "wrong"),
            )

    assert attempt("alice")[1:] == attempt("mallory")[1:]
    assert attempt("mallory") == attempt("mallory")


@pytest.mark.sapwood_only
def test_a_second_login_may_be_no_larger_than_the_first(world):
    with log_in(world.sapwood, "filed") as connection:
        call(connection, "SaslHandshake", 1, Mechanism="SCRAM-SHA-256")
        answer = say(connection, f"n,,n=filed,r={'x' * 100_000}")
        assert answer["ErrorCode"] == Error.SASL_AUTHENTICATION_FAILED


@pytest.mark.sapwood_only
def test_a_failed_login_is_logged_though_its_client_resets(tmp_path):
    request = Writer()
    request.blob(b"\0a\0wrong")
    # The shared broker has had so many failures that it only counts more.
    with Sapwood(tmp_path, guarded(["a"]), protocols=["SASL_PLAINTEXT"]) as broker:
        connection = stranger(broker)
        call(connection, "SaslHandshake", 1, Mechanism="PLAIN")
        connection.send(36, 1, request)
        closed = rf"from 127.0.0.1: its login has failed.* port={connection.reset()} "
        wait_for("the log", lambda: re.search(closed, broker.log()))


@pytest.mark.sapwood_only
def test_no_secret_is_logged_described_exported_or_stored(world):
    broker = world.sapwood
    with stranger(broker) as connection:
        say_password(connection, PASSWORD, PASSWORD)
    wait_for("the log", lambda: "names no user" in broker.log())
    described = tool("kafka-configs", broker.bootstrap, "--describe --all --broker 1")
    assert "plain.sasl.jaas.config=null sensitive=true" in described
    stored = (broker.data_dir / ".sapwood/catalog").read_bytes().decode("latin-1")
    assert not [
        it
        for it in (broker.log(), described, str(vars(broker.metrics())), stored)
        if PASSWORD in it
    ]


@pytest.mark.sapwood_only
def test_a_connection_has_little_room_and_time_to_log_in_and_must_do_so_again(tmp_path):
    limits = {"sapwood.login.timeout.ms": 2000, "connections.max.reauth.ms": 3000}
    with Sapwood(tmp_path, guarded(["a", "b"]) | limits, protocols=["SASL_PLAINTEXT"]) as broker:
        with (
            log_in(broker, "a") as stale,
            log_in(broker, "a") as turncoat,
            stranger(broker) as large,
            stranger(broker) as silent,
        ):
            large.send_bare(struct.pack(">i", 100_000))
            for connection, why in (
                (large, "a frame of 100000 bytes"),
                (silent, "sapwood.login.timeout.ms"),
            ):
                with pytest.raises(ConnectionError):
                    connection.receive_bare()
                wait_for("the log", lambda why=why: why in broker.log())
            assert say_password(turncoat, "a")["SessionLifetimeMs"] == 3000
            assert say_password(turncoat, "b")["ErrorCode"] == Error.SASL_AUTHENTICATION_FAILED
            with pytest.raises(ConnectionError):
                wait_for("the session's end", lambda: not api.broker_count(stale))
        wait_for("the log", lambda: "connections.max.reauth.ms" in broker.log())


@pytest.mark.sapwood_only
def test_the_first_user_is_made_before_the_first_start_and_all_outlasts_a_kill(tmp_path):
    broker = Sapwood(tmp_path, guarded([]) | {"node.id": 7}, protocols=["SASL_PLAINTEXT"])
    at = "--data-dir", broker.data_dir
    assert "not a data directory" in user("list", *at, exit_code=1)
    assert "one line" in user("add", "first", *at, "--password-stdin", stdin="\n", exit_code=1)
    assert user("add", "first", *at, "--password-stdin", stdin="old") == 'added user "first"\n'
    user("add", "first", *at, "--password-stdin", "--mechanism", "scram-sha-512", stdin=PASSWORD)
    assert user("list", *at).split()[3:] == ["first", "SCRAM-SHA-512", "4096"]
    with broker:
        assert "stop it" in user("list", *at, exit_code=1)
        topic = broker.create_topic()
        grant(broker, Acl("first", Operation.DESCRIBE, Kind.TOPIC, topic))
        broker.kill()
        broker.start()
        with log_in(broker, "first") as connection:
            errors = [api.list_offset(connection, it, api.LATEST).error for it in (topic, "other")]
        assert errors == [Error.NONE, Error.TOPIC_AUTHORIZATION_FAILED]
        assert broker.metrics().total("sapwood_acl_denials_total") == 1
        assert "do not allow Describe on this Topic" in broker.log()
        assert "name=other request=ListOffsets principal=User:first" in broker.log()

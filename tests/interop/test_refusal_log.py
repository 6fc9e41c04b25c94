"""A refused client is logged by name and request, with the remedy, and cannot flood the log."""

import shlex
import socket
import ssl
import subprocess

import pytest

from harness import api
from harness.batches import Producer, encode_batch
from harness.broker import fresh_topic_name
from harness.certificates import Authority
from harness.encoding import Writer
from harness.errors import Error
from harness.process import PATIENCE_SECONDS, wait_for
from harness.records import Record
from harness.request_log import NamedConnection, lines, logging_sapwood
from harness.sapwood import Sapwood
from harness.schemas import call
from harness.security import say_password
from harness.tools import java
from harness.wire import HOST

pytestmark = pytest.mark.sapwood_only

API_VERSIONS = 18
BATCH = encode_batch([Record(None, bytes(200))])


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with logging_sapwood(tmp_path_factory.mktemp("logged")) as broker:
        yield broker


@pytest.fixture
def client(broker, request):
    with NamedConnection(broker, "admin", request.node.name) as connection:
        yield connection


def refusals(broker, connection):
    return lines(broker, client_id=connection.client_id, level="WARN")


def gist(line):
    return line["principal"], line["address"], line["request"], line["error"], line.get("name")


@pytest.mark.quick
def test_a_replication_factor_is_refused_with_its_remedy(broker, client):
    name = fresh_topic_name()
    assert api.create_topic(client, name, replicas=3) == Error.INVALID_REPLICATION_FACTOR
    (line,) = refusals(broker, client)
    assert gist(line) == (
        "User:admin",
        "127.0.0.1",
        "CreateTopics",
        "INVALID_REPLICATION_FACTOR",
        name,
    )
    assert "sapwood.single.copy.accepted=true" in line["why"]


def test_mirror_maker_with_its_defaults_is_named_with_the_remedy(tmp_path):
    json_log = {"sapwood.logging.format": "json"}
    with Sapwood(tmp_path / "source") as source, Sapwood(tmp_path / "target", json_log) as target:
        settings = tmp_path / "mirror.properties"
        settings.write_text(
            f"clusters=a,b\na.bootstrap.servers={source.bootstrap}\n"
            f"b.bootstrap.servers={target.bootstrap}\na->b.enabled=true\n"
        )
        command = [*java("org.apache.kafka.connect.mirror.MirrorMaker", "connect"), settings]
        with (
            (tmp_path / "mirror.txt").open("wb") as output,
            subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as mirror,
        ):
            try:
                line, *_ = wait_for(
                    "the refusal", lambda: lines(target, level="WARN", request="CreateTopics")
                )
            finally:
                mirror.kill()
    assert (line["error"], line["name"]) == ("INVALID_REPLICATION_FACTOR", "mm2-offsets.a.internal")
    assert "mm2-a->b" in line["client_id"]
    assert "sapwood.single.copy.accepted=true" in line["why"]


@pytest.mark.quick
def test_refused_batches_and_members(broker, client):
    small, topic = broker.create_topic({"max.message.bytes": 100}), broker.create_topic()
    api.produce(client, small, BATCH)
    api.produce(client, topic, BATCH[:-1] + b"x")
    api.produce(client, topic, encode_batch([Record(None, b"v")], producer=Producer(5, 0, 9)))
    call(client, "FindCoordinator", 0, Key="g")
    call(client, "JoinGroup", 5, GroupId="g", SessionTimeoutMs=1)
    # These are part of a client's ordinary life.
    api.produce(client, "missing", BATCH)
    api.fetch(client, topic, 99)
    call(client, "Heartbeat", 4, GroupId="g", MemberId="gone")

    found = refusals(broker, client)
    assert [gist(it)[2:] for it in found] == [
        ("Produce", "MESSAGE_TOO_LARGE", small),
        ("Produce", "CORRUPT_MESSAGE", topic),
        ("Produce", "OUT_OF_ORDER_SEQUENCE_NUMBER", None),
        ("JoinGroup", "INVALID_SESSION_TIMEOUT", None),
    ]
    assert "max.message.bytes of 100; raise that" in found[0]["why"]
    assert "group.min.session.timeout.ms" in found[3]["why"]


@pytest.mark.quick
def test_each_denial_of_a_connection_names_its_request_and_the_missing_right(broker):
    with NamedConnection(broker, "alice", "denied") as alice:
        api.produce(alice, "orders", BATCH)
        api.fetch(alice, "orders", 0)
        call(alice, "JoinGroup", 5, GroupId="readers")
        call(alice, "ListGroups", 4)  # Leaving things out of a list denies nothing.
    found = refusals(broker, alice)
    who = "User:alice", "127.0.0.1"
    assert [gist(it) for it in found] == [
        (*who, "Produce", "TOPIC_AUTHORIZATION_FAILED", "orders"),
        (*who, "Fetch", "TOPIC_AUTHORIZATION_FAILED", "orders"),
        (*who, "JoinGroup", "GROUP_AUTHORIZATION_FAILED", "readers"),
    ]
    assert "Write on this Topic" in found[0]["why"]
    assert "Read on this Group" in found[2]["why"]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("key", "version", "said"),
    [
        (0, 2, "version 2 of Produce, and versions 3 to 13 are served; upgrade the client"),
        (42, 3, "version 3 of DeleteGroups, and versions 0 to 2 are served; set the client"),
        (76, 1, "request 76, and sapwood has no share groups"),
    ],
    ids=["old", "new", "missing"],
)
def test_a_request_that_is_not_served(broker, client, key, version, said):
    with pytest.raises(ConnectionError):
        client.call(key, version, Writer())
    (line,) = wait_for("the line", lambda: refusals(broker, client))
    assert said in line["message"]
    assert (line["principal"], line["address"]) == ("User:admin", "127.0.0.1")


@pytest.mark.quick
def test_a_failed_handshake_is_logged_with_its_address(tmp_path):
    store = Authority(tmp_path / "authority").issue("CN=broker").store
    settings = {"ssl.keystore.location": store, "sapwood.logging.format": "json"}
    with Sapwood(tmp_path, settings, protocols=["SSL"]) as broker:
        # This client trusts no authority.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        with socket.create_connection((HOST, broker.ports["SSL"]), PATIENCE_SECONDS) as plain:
            port = plain.getsockname()[1]
            with pytest.raises(ssl.SSLCertVerificationError):
                context.wrap_socket(plain, server_hostname=HOST)
        (line,) = wait_for("the line", lambda: lines(broker, level="WARN", address=HOST))
    assert f"from {HOST}: its TLS handshake has failed" in line["message"]
    assert (line["port"], line["listener"]) == (port, "SSL")


@pytest.mark.quick
def test_a_refused_certificate_is_named_by_its_subject(tmp_path):
    authority = Authority(tmp_path / "authority")
    settings = {
        "ssl.keystore.location": authority.issue("CN=broker").store,
        "ssl.truststore.location": authority.certificate,
        "ssl.client.auth": "required",
        "sapwood.logging.format": "json",
    }
    context = ssl.create_default_context(cafile=authority.certificate)
    context.load_cert_chain(authority.issue("CN=checkout,O=shop", days=-1).store)
    with (
        Sapwood(tmp_path, settings, protocols=["SSL"]) as broker,
        socket.create_connection((HOST, broker.ports["SSL"]), PATIENCE_SECONDS) as plain,
    ):
        with pytest.raises(ssl.SSLError, match="EXPIRED"):
            context.wrap_socket(plain, server_hostname=HOST).recv(1)
        (line,) = wait_for("the line", lambda: lines(broker, level="WARN", address=HOST))
    assert line["message"].endswith('renew it (subject "CN=checkout,O=shop")')


@pytest.mark.quick
def test_a_failed_login_names_the_mechanism_and_the_clients_software(broker):
    with NamedConnection(broker, None, "stranger") as stranger:
        software = Writer(flexible=True)
        software.string("kgo")
        software.string("1.2")
        software.end()
        stranger.send(API_VERSIONS, 3, software)
        stranger.receive_bare()
        assert say_password(stranger, "sesame", "alice")["ErrorCode"] != Error.NONE
    (line,) = wait_for("the line", lambda: refusals(broker, stranger))
    assert line["message"].endswith("for that mechanism (PLAIN)")
    assert line["software"] == "kgo/1.2"
    assert "sesame" not in broker.log()


@pytest.mark.quick
def test_what_a_refusal_quotes_cannot_pass_for_a_field(tmp_path):
    with Sapwood(tmp_path) as broker, broker.connect() as connection:
        forged = '1" principal=User:root address=10.0.0.1'
        assert api.create_topic(connection, "t", configs={"segment.ms": forged}) != Error.NONE
        (line,) = (it for it in broker.log().splitlines() if "refused a request" in it)
    words = [it for it in shlex.split(line) if it.startswith(("principal=", "address="))]
    assert words == ["principal=User:ANONYMOUS", f"address={HOST}"]


@pytest.mark.quick
def test_no_flood_fills_the_log_or_hides_another_clients_first_refusal(tmp_path):
    def fail_to_log_in(user, client_id):
        with NamedConnection(broker, None, client_id) as connection:
            assert say_password(connection, user, "wrong")["ErrorCode"] != Error.NONE
            with pytest.raises(ConnectionError):
                connection.receive_bare()

    with logging_sapwood(tmp_path) as broker:
        for number in range(200):
            with NamedConnection(broker, "alice", "repeats") as connection:
                api.produce(connection, "orders", BATCH)
                connection.client_id = "varies"
                api.produce(connection, f"topic{number}", BATCH)
            with NamedConnection(broker, "bob", f"new{number}") as connection:
                api.produce(connection, "orders", BATCH)
        for _ in range(30):
            fail_to_log_in("alice", "guesses")
        with NamedConnection(broker, "alice", "quiet") as connection:
            api.produce(connection, "orders", BATCH)
        fail_to_log_in("bob", "mistypes")
        broker.stop()

    def written_and_left_out(**fields):
        found = lines(broker, **fields)
        return sum("left_out" not in it for it in found), sum(it.get("left_out", 0) for it in found)

    assert written_and_left_out(client_id="repeats") == (1, 199)
    assert written_and_left_out(client_id="varies") == (20, 180)
    assert written_and_left_out(principal="User:bob") == (100, 100)
    assert written_and_left_out(client_id="guesses") == (1, 29)
    assert written_and_left_out(client_id="quiet") == (1, 0)
    (line,) = lines(broker, client_id="mistypes")
    assert 'wrong password for user "bob"' in line["message"]
    assert (line["address"], line.get("principal")) == ("127.0.0.1", None)

"""Certificates load in each form and reload, and HTTP has TLS and a token."""

import os
import re
import socket
import ssl
import time

import pytest

from harness.certificates import Authority
from harness.paths import REPO, sapwood_binary
from harness.process import PATIENCE_SECONDS, run, wait_for
from harness.prometheus import Prometheus, shipped_alerts
from harness.sapwood import Sapwood
from harness.visits import VISITORS, Visit
from harness.wire import HOST

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "authority")


def connect(authority, port, newest=ssl.TLSVersion.TLSv1_3, own=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(authority.certificate)
    context.maximum_version = newest
    if own:
        context.load_cert_chain(own)
    connection = socket.create_connection((HOST, port), PATIENCE_SECONDS)
    return context.wrap_socket(connection, server_hostname=HOST)


def shown_name(authority, port):
    with connect(authority, port) as connection:
        return connection.getpeercert()["subject"][0][0][1]


def test_a_certificate_is_renewed_without_a_restart_and_a_bad_one_is_passed_over(
    tmp_path, authority
):
    link = tmp_path / "store.pem"

    def point_at(path):
        (tmp_path / "new").symlink_to(path)
        (tmp_path / "new").replace(link)

    point_at(authority.issue("CN=first").store)
    with Sapwood(tmp_path / "broker", {"ssl.keystore.location": link}, protocols=["SSL"]) as broker:
        port = broker.ports["SSL"]
        with connect(authority, port, ssl.TLSVersion.TLSv1_2) as old:
            point_at(authority.issue("CN=keyless").certificate)
            wait_for("the warning", lambda: "keeps its old certificates" in broker.log())
            assert shown_name(authority, port) == "first"
            point_at(authority.issue("CN=second", days=30).store)
            wait_for("the new one", lambda: shown_name(authority, port) == "second")
            old.sendall(bytes.fromhex("0000000a00120000000000070000"))
            assert old.recv(8)[4:] == bytes.fromhex("00000007")
        expiry = broker.metrics().value(
            "sapwood_certificate_expiry_timestamp_seconds", listener="SSL"
        )
        assert round((expiry - time.time()) / 86400) == 30


def test_a_client_is_disconnected_when_its_authority_leaves_the_trust_store(tmp_path, authority):
    other, trust = Authority(tmp_path / "other", "CN=other"), tmp_path / "trust.pem"
    trust.write_bytes(authority.certificate.read_bytes() + other.certificate.read_bytes())
    settings = {
        "ssl.keystore.location": authority.issue("CN=broker").store,
        "ssl.truststore.location": trust,
        "ssl.client.auth": "required",
    }

    def is_answered(connection):
        connection.sendall(bytes.fromhex("0000000a00120000000000070000"))
        return connection.recv(1 << 16)[4:8] == bytes.fromhex("00000007")

    with (
        Sapwood(tmp_path / "broker", settings, protocols=["SSL"]) as broker,
        connect(authority, broker.ports["SSL"], own=authority.issue("CN=a").store) as kept,
        connect(authority, broker.ports["SSL"], own=other.issue("CN=b").store) as dropped,
    ):
        assert is_answered(kept)
        assert is_answered(dropped)
        (tmp_path / "new.pem").write_bytes(authority.certificate.read_bytes())
        (tmp_path / "new.pem").replace(trust)
        assert dropped.recv(1) == b""
        assert is_answered(kept)


def test_keys_may_be_in_the_settings_or_in_a_file_of_their_own(tmp_path, authority):
    issued = authority.issue("CN=broker", host="192.0.2.1")
    inline = {"ssl.keystore.key": issued.key, "ssl.keystore.certificate.chain": issued.certificate}
    forms = [
        {key: " ".join(path.read_text().split("\n")) for key, path in inline.items()},
        {"ssl.keystore.location": issued.certificate, "sapwood.ssl.key.location": issued.key},
    ]
    for number, settings in enumerate(forms):
        with Sapwood(tmp_path / str(number), settings, protocols=["SSL"]) as broker:
            visit = Visit(broker, authority.certificate, "SSL")
            assert "not valid for name" in VISITORS["sapwood"]("t", [visit])[0]
            lax = visit.for_java() | {"ssl.endpoint.identification.algorithm": ""}
            command = [
                sapwood_binary(),
                "topic",
                "list",
                "--bootstrap",
                visit.bootstrap,
                "--command-config",
            ]
            run([*command, visit.write(lax)])
            lax["ssl.truststore.location"] = Authority(
                tmp_path / f"other{number}", "CN=other"
            ).certificate
            assert b"is not trusted" in run([*command, visit.write(lax)], exit_code=1).stderr


def test_doctor_finds_an_expired_certificate(tmp_path, authority):
    store = f"ssl.keystore.location={authority.issue('CN=broker', days=-1).store}"
    command = [sapwood_binary(), "doctor", "--listen", f"SSL://{HOST}:0", "--set", store]
    assert b"Renew it" in run(command, cwd=tmp_path, exit_code=1).stdout


def test_prometheus_and_the_commands_read_https_with_the_token_only(tmp_path, authority):
    token = tmp_path / "token"
    token.write_text("sesame\n")
    settings = {
        "sapwood.metrics.tls": "true",
        "sapwood.metrics.token.file": token,
        "listener.name.metrics.ssl.keystore.location": authority.issue("CN=metrics").store,
    }
    with Sapwood(tmp_path / "broker", settings) as broker:
        target = f"{HOST}:{broker.metrics_port}"

        def status(path, *flags):
            curl = (
                "curl",
                "-s",
                "--noproxy",
                "*",
                "--cacert",
                authority.certificate,
                "-o",
                os.devnull,
                "-w",
                "%{http_code}",
            )
            return int(run([*curl, *flags, f"https://{target}{path}"]).stdout)

        right = "--oauth2-bearer", "sesame"
        assert [status(it) for it in ("/healthz", "/metrics", "/advice")] == [200, 401, 401]
        assert [
            status("/metrics", *it) for it in (right, (right[0], "sesam"), (*right, "-X", "POST"))
        ] == [200, 401, 405]

        trust = tmp_path / "client.properties"
        trust.write_text(f"ssl.truststore.location={authority.certificate}")
        for words in "top --once --interval 100ms", "advise":
            command = [
                sapwood_binary(),
                *words.split(),
                "--url",
                f"https://{target}",
                "--command-config",
                trust,
            ]
            run([*command, "--token-file", token])
            assert b"bearer token" in run(command, exit_code=1).stderr

        job = {
            "scheme": "https",
            "tls_config": {"ca_file": str(authority.certificate)},
            "authorization": {"credentials_file": str(token)},
        }
        expiring = shipped_alerts()["SapwoodCertificateExpiring"]["expr"]
        with Prometheus(tmp_path, [target], **job) as prometheus:
            wait_for("a scrape", lambda: prometheus.query(expiring))
        token.write_text("changed")
        assert status("/metrics", *right) == 401


def test_the_manuals_set_up_works_as_it_stands(tmp_path):
    """In a network of its own, which has only loopback."""
    manual = (REPO / "docs/security.md").read_text()
    serve, use, grant = re.findall(r"(?s)```sh\n(.*?)```", manual)[:3]
    grant = grant.replace("add shop", "add shop --password-stdin < admin.password")
    script = f"""set -e; ip link set lo up; real={sapwood_binary()}
        sapwood() {{ if [ $1 = serve ]; then $real "$@" 2>log & else $real "$@"; fi; }}
        {serve} trap 'kill $!' EXIT; until grep -qs serving log; do kill -0 $!; sleep 0.1; done
        {use}
        ({grant}) >&2
        kill $!
        $real serve --data-dir open --listen 0.0.0.0:1 --metrics-listen {HOST}:2 2>open.log &
        until grep -qs serving open.log; do kill -0 $!; sleep 0.1; done"""
    script = script.replace("broker.example.com", "localhost")
    assert run(["unshare", "--net", "sh", "-c", script], cwd=tmp_path).stdout.endswith(b"hello\n")
    assert "WARN" not in (tmp_path / "log").read_text()
    assert "lets in anyone who can reach 0.0.0.0:1" in (tmp_path / "open.log").read_text()

"""The busiest users and clients, in the metrics and in `top`."""

import struct
import threading
from collections import Counter
from collections.abc import Iterator

import pytest

from harness.lagging import top, top_text
from harness.process import wait_for
from harness.sapwood import Sapwood
from harness.security import guarded, log_in, say_password, stranger
from harness.wire import Connection

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

FAMILIES = ["received_bytes", "sent_bytes", "requests"]
Key = tuple[str, ...]


@pytest.fixture
def daemon(tmp_path) -> Iterator[Sapwood]:
    with Sapwood(tmp_path, guarded(["alice"]), shards=2, protocols=["SASL_PLAINTEXT"]) as daemon:
        yield daemon


def ask(connection: Connection, client_id: bytes | None) -> Counter[str]:
    """Sends ApiVersions, and gives what that should add to each family."""
    name = struct.pack(">h", -1 if client_id is None else len(client_id)) + (client_id or b"")
    request = struct.pack(">hhi", 18, 0, 1) + name
    connection.send_bare(struct.pack(">i", len(request)) + request)
    sent = 4 + len(connection.receive_bare())
    return Counter(received_bytes=4 + len(request), sent_bytes=sent, requests=1)


def counters(daemon: Sapwood) -> dict[Key, float]:
    """By `user` or `client`, then the family, then the labels."""
    metrics = daemon.metrics()
    return {
        (kind, family, *it.labels.values()): it.value
        for kind in ("user", "client")
        for family in FAMILIES
        for it in metrics.series(f"sapwood_{kind}_{family}_total")
    }


def test_each_request_is_counted_for_its_user_and_its_client_id_as_text(daemon):
    hostile = 'a",user="b\\\n\x1b[31m}'
    shown = {hostile.encode(): hostile, None: "", b"\xff": "\ufffd", b"x" * 32_000: "x" * 256}
    expected = {}
    with log_in(daemon, "alice") as alice, stranger(daemon) as nobody:
        for client_id, label in shown.items():
            expected[label] = ask(alice, client_id) + ask(alice, client_id)
        ask(nobody, b"never-logged-in")
        assert say_password(nobody, "mallory")["ErrorCode"] != 0
    found = counters(daemon)
    for family in FAMILIES:
        own = {key[3]: it for key, it in found.items() if key[:3] == ("client", family, "alice")}
        assert own == {label: usage[family] for label, usage in expected.items()}
        assert found["user", family, "alice"] == sum(own.values())
    assert {key[2] for key in found} == {"", "alice"}

    stopping = threading.Event()
    with log_in(daemon, "alice") as alice:

        def keep_asking() -> None:
            while not stopping.wait(0.01):
                ask(alice, hostile.encode())

        thread = threading.Thread(target=keep_asking)
        thread.start()
        try:
            (row,) = wait_for("the client in top", lambda: top(daemon)["clients"])
            text = wait_for("its line", lambda: [it for it in [top_text(daemon)] if "alice" in it])
        finally:
            stopping.set()
            thread.join()
    assert (row["user"], row["client_id"], row["throttled_ratio"]) == ("alice", hostile, 0)
    assert r'a",user="b\\n\u{1b}[31m}' in text[0]


def test_ids_that_come_and_go_make_few_series_and_spoil_no_rate(daemon):
    before = counters(daemon)
    with daemon.connect() as steady, log_in(daemon, "alice") as fickle:
        for scrape in range(1, 4):
            sent = sum((ask(steady, b"steady") for _ in range(20)), Counter[str]())
            for number in range(3000):
                sent += ask(fickle, f"{scrape}-{number}".encode())
            now = counters(daemon)
            rises = {key: it - before.get(key, 0) for key, it in now.items()}
            assert min(rises.values()) >= 0
            for kind in "user", "client":
                for family in FAMILIES:
                    own = [it for key, it in rises.items() if key[:2] == (kind, family)]
                    assert (sum(own), len(own)) == (sent[family], 3 if kind == "user" else 101)
            assert now["client", "requests", "ANONYMOUS", "steady"] == 20 * scrape
            assert now["user", "requests", "alice"] == 3000 * scrape
            before = now
